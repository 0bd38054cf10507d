"""Models that keep their training rows beside X, or are fitted from its neighbours."""

from types import FunctionType
from typing import Any

import numpy as np

from ..._arrays._dtypes import in_numpy
from ..._arrays._move import move
from ..._arrays._operations import Array, copy_of, detach, replicated, take_rows
from ..._sklearn_compat.classes import sklearn_class
from ..._sklearn_compat.fitting import validate_parameters
from ..._sklearn_compat.neighbors import (
    ONLY_KEEP_X,
    algorithm_for,
    dbscan_labels,
    keep_rows,
)
from .._batches import Batches
from .._families._neighbors import asked_metric, why_tree_is_faster
from .._graphs import kneighbors, radius_graph, serve_searches
from .._precision import dtypes_on
from .._summaries import column_extremes
from .._validation import validate_X, without_names
from ._register import register_fit

_MODELS = " ".join((*ONLY_KEEP_X, "LocalOutlierFactor"))
_TREES = "ball_tree", "kd_tree"
_ROWS_SAMPLED = 256


def _obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    added = {*type(model).__mro__} - {*sklearn_class(model).__mro__}
    members = (member for cls in added for member in vars(cls).values())
    if any(isinstance(member, FunctionType | property) for member in members):
        return "its class may read the training rows with NumPy"
    metric = asked_metric(model)
    if metric is None or model.metric_params or callable(getattr(model, "weights", 0)):
        return "its metric or its weights are not covered"
    if model.algorithm not in ("auto", "brute", *_TREES * (metric != "cosine")):
        return "its algorithm is not covered"
    return why_tree_is_faster(model, shape)


def _rows_of(model: Any, X: Batches) -> tuple[Array, bool]:
    """Return the valid rows of X, and whether they stand for float64 in float32."""
    validate_parameters(model, "fit")
    rows = detach(X.read(slice(0, X.shape[0])))
    validate_X(model, rows, reset=True)
    is_rounded = X.dtype == "float64" and dtypes_on(X.place, "float64").narrowed
    if is_rounded:
        column_extremes(X)  # which raises if float32 has blurred the rows
    return rows, is_rounded


def _fit_search(model: Any, rows: Array, given: str, y: Any = None) -> None:
    """Run scikit-learn's fit on one column, with any search answered by the device."""
    worker = without_names(model)
    worker.algorithm = "brute"
    stand_in = np.zeros((rows.shape[0], 1), given)
    if sklearn_class(model).__name__ == "LocalOutlierFactor":  # whose fit searches
        from sklearn.neighbors import NearestNeighbors

        names = "n_neighbors", "algorithm", "leaf_size", "metric", "p"
        search = NearestNeighbors(**{name: getattr(model, name) for name in names})
        _fit_search(search, rows, given)
        serve_searches(worker, search, None, given)
    worker.fit(stand_in, y)
    for name in "algorithm", "kneighbors", "radius_neighbors":
        vars(worker).pop(name, None)
    vars(model).update(vars(worker))
    keep_rows(model, rows)


@register_fit(_MODELS, obstacle=_obstacle)
def _keep(model: Any, X: Batches, y: Any = None) -> None:
    (rows, is_rounded), given = _rows_of(model, X), in_numpy(X.dtype)
    is_tree = algorithm_for(model, X.shape, asked_metric(model) == "cosine") in _TREES
    if is_tree and given != "float64":  # a tree has a copy, and so ignores later edits
        rows = copy_of(rows)
    _fit_search(model, rows, given, y)
    if getattr(model, "outputs_2d_", False) and model.n_neighbors:
        raise NotImplementedError("several outputs are not covered")
    if is_rounded and model.n_neighbors:  # which raises if rounding has broken ties
        sample = replicated(rows)[: min(_ROWS_SAMPLED, X.shape[0]), :]
        kneighbors(model, sample, given, min(model.n_neighbors, X.shape[0]))


@register_fit("DBSCAN", accepts=["sample_weight"], obstacle=_obstacle)
def _dbscan(model: Any, X: Batches, y: Any = None, sample_weight: Any = None) -> None:
    from sklearn.neighbors import NearestNeighbors

    (rows, _), given = _rows_of(model, X), in_numpy(X.dtype)
    names = "algorithm", "leaf_size", "metric", "p"
    search = NearestNeighbors(**{name: getattr(model, name) for name in names})
    _fit_search(search, rows, given)
    graph = radius_graph(search, None, given, model.eps, measures=False)
    neighborhoods = np.split(graph.points, np.cumsum(graph.counts)[:-1])
    model.labels_, core = dbscan_labels(neighborhoods, model.min_samples, sample_weight)
    model.core_sample_indices_ = core
    model.components_ = np.empty((0, X.shape[1]))
    if len(core):
        model.components_ = take_rows(
            replicated(rows), move(core, X.place, "core rows")
        )
