"""What the branches of a union are given and return, told without fitting it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing
from sklearn.utils._indexing import _get_column_indices

_ROWS_READ = 10_000


def branches_of(
    union: Any, shape: tuple[int, ...], X: Any
) -> Iterator[tuple[Any, int | None, Any]]:
    """Yield each branch that is not dropped, its number of columns, and their values.

    X is None unless it is on the host. What cannot be known is None too.
    """
    state = vars(union)
    n_columns = shape[1] if len(shape) == 2 else None
    for _, branch in state.get("transformer_list", ()):
        if not _is_dropped(branch):
            yield branch, n_columns, X
    remaining = set(range(n_columns or 0))
    listed = [
        (t, _positions(key, n_columns, X))
        for _, t, key in state.get("transformers", ())
    ]
    for _, positions in listed:
        remaining -= set(positions or ())
    for branch, positions in (
        *listed,
        (state.get("remainder", "drop"), sorted(remaining)),
    ):
        if _is_dropped(branch) or (positions == [] and n_columns):
            continue
        is_known = positions and X is not None
        values = _safe_indexing(X, positions, axis=1) if is_known else None
        yield branch, len(positions) if positions else n_columns, values


def _is_dropped(branch: Any) -> bool:
    return isinstance(branch, str) and branch == "drop"


def _positions(key: Any, n_columns: int | None, X: Any) -> list[int] | None:
    """Return the columns that a key selects, unless a function of the user's tells."""
    if callable(key) and type(key).__name__ != "make_column_selector":
        return None
    X = np.empty((0, n_columns or 0)) if X is None else X
    try:
        return list(_get_column_indices(X, key(X) if callable(key) else key))
    except (IndexError, TypeError, ValueError):  # for the fit to explain
        return None


def one_hot_width(branch: Any, X: Any) -> int | None:
    """Count the categories in the first rows, if a branch ends by encoding them."""
    *earlier, last = [step for _, step in getattr(branch, "steps", [(None, branch)])]
    names = {type(step).__name__ for step in earlier}
    if X is None or type(last).__name__ != "OneHotEncoder" or names - {"SimpleImputer"}:
        return None
    rows = np.asarray(X[:_ROWS_READ]).astype(str)
    most = last.max_categories or len(rows)
    return sum(min(len(np.unique(column)), most) for column in rows.T)


def is_sparse_enough(union: Any, entries: int, width: int) -> bool:
    """Tell whether a union that has a sparse block gives a sparse output."""
    threshold = vars(union).get("sparse_threshold")
    return threshold is None or entries < threshold * width
