"""Let scikit-learn answer the rows in which our code had to choose among equals.

Which of several equal neighbours or scores wins depends on scikit-learn's algorithm and
on its rounding, so nothing but its own method can tell.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import is_classifier

from ..._arrays._move import move
from ..._arrays._operations import Array, detach, dtype_of, has_graph, replicated
from ..._arrays._placement import HOST, locate, shares_host_memory
from ..._arrays._transfers._observers import timed_as_host
from ..._follow.interface import (
    TRAINING_X,
    Dtypes,
    PrecisionError,
    build_tree,
    search_state,
    without_names,
)
from ._math import Selection
from ._prepared import copies_of
from ._specs import covered_class
from ._training_rows import as_in_whole_search

_GRID = 256
# BLAS rounds a row according to its position. Beyond this share of tied rows, the host
# gets them all, so that each has the position that it has in scikit-learn's own call.
MANY_TIES = 0.25
_BY_CHANCE = 0.01  # the largest share of rows whose ties may be due to rounding


def settle_ties(
    estimator: Any,
    method: str,
    X: Array,
    arguments: Mapping[str, Any],
    dtypes: Dtypes,
    results: list[Array],
    tied: Array,
) -> list[Array]:
    """Return the results with scikit-learn's own answers in the tied rows."""
    place, chosen = locate(X), Selection(tied)
    share = chosen.count / X.shape[0]
    if share > MANY_TIES:
        chosen = Selection(place.xp.ones_like(tied))
    rows = move(chosen.take(replicated(detach(X))), HOST, "tied rows of X")
    require_unrounded(rows, share, dtypes)
    model = host_model(estimator)
    padded = as_in_whole_call(as_given(model, rows, dtypes), X.shape[0])

    def settled(result: Array, answers: Any) -> Array:
        answers = answers[: len(rows)].astype(dtype_of(result))
        result = replicated(result)
        new = chosen.put(move(answers, place, "answers for tied rows"), detach(result))
        # The gradient stays that of our own choice.
        return new + (result - detach(result)) if has_graph(result) else new

    with as_in_whole_search(model, X.shape[0]):
        return list(map(settled, results, _on_host(model, method, padded, arguments)))


def as_given(model: Any, rows: Any, dtypes: Dtypes) -> Any:
    """Give NumPy rows the dtype in which scikit-learn's method would get them."""
    # Its k-means takes no other dtype than that of its centres.
    dtype = dtype_of(getattr(model, "cluster_centers_", None)) or str(dtypes.given)
    return rows.astype(dtype)


def as_in_whole_call(rows: Any, n_rows: int) -> Any:
    """Repeat a lone one of ``n_rows`` rows, for which BLAS has another routine."""
    return np.resize(rows, (max(len(rows), min(2, n_rows)), rows.shape[1]))


def is_on_grid(xp: Any, rows: Array) -> Array:
    """Tell whether floats are multiples of a power of two, as whole numbers are."""
    return xp.all(rows * _GRID == xp.round(rows * _GRID))


def require_unrounded(rows: Any, share: float, dtypes: Dtypes) -> None:
    """Raise if many rows are tied, and have lost the digits that decide on NumPy."""
    is_rounded = dtypes.narrowed and dtypes.given == "float64"
    if is_rounded and share > _BY_CHANCE and not is_on_grid(np, rows):
        reason = "X has ties that the last digits of float64 decide"
        raise PrecisionError(reason, "Use float64 on a device that has it.")


def has_host_model(estimator: Any) -> bool:
    """Tell whether ``host_model`` has no training rows to download."""
    return shares_host_memory(locate(getattr(estimator, TRAINING_X, None)))


def host_model(estimator: Any) -> Any:
    """Return a copy that runs scikit-learn's methods on the host, and no override.

    Training rows that are on a device are downloaded, once until they change.
    """
    model = without_names(estimator, covered_class(type(estimator)))
    rows = getattr(model, TRAINING_X, None)
    if locate(rows) is not HOST:
        copies = copies_of(estimator)
        with copies.lock:
            if HOST not in copies.values:
                setattr(model, TRAINING_X, move(rows, HOST, "training rows with ties"))
                build_tree(model)
                copies.values[HOST] = search_state(model)
            vars(model).update(copies.values[HOST])
    return model


def _on_host(model: Any, method: str, X: Any, arguments: Mapping[str, Any]) -> Any:
    with timed_as_host(), config_context(array_api_dispatch=False):
        answers = getattr(model, method)(X, **arguments)
    if method == "predict" and is_classifier(model):
        order = np.argsort(model.classes_)
        return [order[np.searchsorted(model.classes_, answers, sorter=order)]]
    return answers if isinstance(answers, tuple) else [np.asarray(answers)]
