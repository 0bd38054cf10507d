"""Fit a model of neighbours, which keeps its training rows where they are."""

from types import FunctionType
from typing import Any

import numpy as np

from ....._arrays._dtypes import in_numpy
from ....._arrays._operations import (
    Array,
    copy_of,
    detach,
    replicated,
)
from ....._follow.interface import (
    dtypes_on,
    sklearn_class,
    validate_X,
    without_names,
)
from ..._batches import Batches
from ..._sklearn_fits import validate_parameters
from ..._specs import (
    register_fit,
)
from ..._summaries._columns import column_extremes
from ..._training_rows import keep_rows
from ._coverage import (
    BY_COUNT,
    BY_RADIUS,
    algorithm_for,
    asked_metric,
    why_tree_is_faster,
)
from ._searches import kneighbors, served

_KEEP_ROWS = f"NearestNeighbors {BY_COUNT} {BY_RADIUS}"
_TREES = "ball_tree", "kd_tree"
_ROWS_SAMPLED = 256


def search_obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    """Say why a model cannot keep and search its rows on a device, if so."""
    added = {*type(model).__mro__} - {*sklearn_class(model).__mro__}
    members = (member for cls in added for member in vars(cls).values())
    if any(isinstance(member, FunctionType | property) for member in members):
        return "its class may read the training rows with NumPy"
    metric = asked_metric(model)
    if metric is None or model.metric_params:
        return f"metric={model.metric!r:.40} has no device version with these options"
    if callable(getattr(model, "weights", None)):
        return "a function as its parameter weights has no device version"
    if model.algorithm not in ("auto", "brute", *_TREES * (metric != "cosine")):
        return f"algorithm={model.algorithm!r} has no device version"
    return why_tree_is_faster(model, shape)


def valid_rows(model: Any, X: Batches) -> tuple[Array, bool]:
    """Return the valid rows of X, and whether they stand for float64 in float32."""
    validate_parameters(model, "fit")
    rows = detach(X.read(slice(0, X.shape[0])))
    validate_X(model, rows, reset=True)
    is_rounded = X.dtype == "float64" and dtypes_on(X.place, "float64").narrowed
    if is_rounded:
        column_extremes(X)  # which raises if float32 has blurred the rows
    return rows, is_rounded


def fit_search(model: Any, rows: Array, given: str, y: Any = None) -> None:
    """Run scikit-learn's fit on one column, with any search answered by the device."""
    worker = without_names(model)
    worker.algorithm = "brute"
    stand_in = np.zeros((rows.shape[0], 1), given)
    if sklearn_class(model).__name__ == "LocalOutlierFactor":  # whose fit searches
        with served(worker, search_like(model, rows, given), None, given):
            worker.fit(stand_in, y)
    else:
        worker.fit(stand_in, y)
    del worker.algorithm
    vars(model).update(vars(worker))
    keep_rows(model, rows)


def search_like(model: Any, rows: Array, given: str) -> Any:
    """Return a fitted ``NearestNeighbors`` that has a model's ways of searching."""
    from sklearn.neighbors import NearestNeighbors

    names = vars(model).keys() & {
        "n_neighbors",
        "algorithm",
        "leaf_size",
        "metric",
        "p",
    }
    search = NearestNeighbors(**{name: getattr(model, name) for name in names})
    fit_search(search, rows, given)
    return search


@register_fit(_KEEP_ROWS, obstacle=search_obstacle)
def _keep(model: Any, X: Batches, y: Any = None) -> None:
    (rows, is_rounded), given = valid_rows(model, X), in_numpy(X.dtype)
    is_tree = algorithm_for(model, X.shape, asked_metric(model) == "cosine") in _TREES
    if is_tree and given != "float64":  # a tree has a copy, and so ignores later edits
        rows = copy_of(rows)
    fit_search(model, rows, given, y)
    if getattr(model, "outputs_2d_", False) and model.n_neighbors:
        raise NotImplementedError("several outputs are not covered")
    if is_rounded and model.n_neighbors:  # which raises if rounding has broken ties
        sample = replicated(rows)[: min(_ROWS_SAMPLED, X.shape[0]), :]
        kneighbors(model, sample, given, min(model.n_neighbors, X.shape[0]))
