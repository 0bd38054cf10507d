"""What a method will return, told without running it."""

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import sklearn
from sklearn.utils import _safe_indexing
from sklearn.utils._indexing import _get_column_indices

from .classes import FITS, TRANSFORMS

# The first of these that is an integer gives the width of a transform's output.
_FITTED_WIDTHS = ("n_output_features_", "n_components_")
_ASKED_WIDTHS = ("n_components", "n_clusters", "n_features_to_select", "k")
_SAME_WIDTH = {"OneToOneFeatureMixin", "SimpleImputer", "FunctionTransformer"}
_VECTORIZERS = {"CountVectorizer", "FeatureHasher", "HashingVectorizer"}


def _class_names(estimator: Any) -> set[str]:
    return {base.__name__ for base in type(estimator).__mro__}


def outputs_frames(estimator: Any) -> bool:
    """Tell whether ``set_output`` or the config asks a transformer for data frames."""
    own = getattr(estimator, "_sklearn_output_config", {})
    kind = own.get("transform") or sklearn.get_config()["transform_output"]
    return kind != "default" and all(
        hasattr(estimator, name) for name in ("transform", "get_feature_names_out")
    )


def outputs_sparse(estimator: Any, is_sparse: bool) -> bool:
    """Foretell whether a transformer's output is sparse, given whether its input is."""
    state, names = getattr(estimator, "__dict__", {}), _class_names(estimator)
    if names & {*_VECTORIZERS, "KNeighborsTransformer", "RadiusNeighborsTransformer"}:
        return True
    if "KBinsDiscretizer" in names:
        return bool(state.get("encode") == "onehot")
    if "sparse_output" in state or "DictVectorizer" in names:
        return bool(state.get("sparse_output", state.get("sparse")))
    # What projects X gives dense output. What scales or selects columns keeps its kind.
    return is_sparse and "ClassNamePrefixFeaturesOutMixin" not in names


def output_width(estimator: Any, method: str, n_columns: int) -> int | None:
    """Return the width of a method's output, or None if only a fit can tell."""
    state = getattr(estimator, "__dict__", {})
    if method not in TRANSFORMS:
        classes = getattr(state.get("classes_"), "shape", None) or (1,)
        return int(classes[0])
    if method == "inverse_transform":
        return state.get("n_features_in_")
    names = _class_names(estimator)
    if names & _SAME_WIDTH:
        return n_columns
    for name in _ASKED_WIDTHS if method in FITS else _FITTED_WIDTHS + _ASKED_WIDTHS:
        if isinstance(state.get(name), Integral):
            return int(min(state[name], n_columns) if name == "k" else state[name])
    if "PolynomialFeatures" in names and isinstance(state["degree"], Integral):
        degrees = range(not state["include_bias"], int(state["degree"]) + 1)
        repeats = not state["interaction_only"]
        return sum(math.comb(n_columns + repeats * max(d - 1, 0), d) for d in degrees)
    if "PCA" in names and state["n_components"] is None:
        return n_columns
    return None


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
