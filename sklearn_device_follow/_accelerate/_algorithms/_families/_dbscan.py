"""DBSCAN, from the neighbours that the device finds within a radius."""

from typing import Any

import numpy as np

from ...._arrays._dtypes import in_numpy
from ...._arrays._move import move
from ...._arrays._operations import replicated, take_rows
from ...._follow.interface import checked_weights
from .._batches import Batches
from .._specs import declare, register_fit
from ._neighbors import (
    radius_graph,
    search_like,
    search_obstacle,
    search_work,
    valid_rows,
)

declare(
    "DBSCAN: algorithm eps leaf_size metric metric_params min_samples n_jobs p",
    work=search_work,
    fit_copies=2,
    needs_all_rows=True,
)


@register_fit("DBSCAN", accepts=["sample_weight"], obstacle=search_obstacle)
def _dbscan(model: Any, X: Batches, y: Any = None, sample_weight: Any = None) -> None:
    (rows, _), given = valid_rows(model, X), in_numpy(X.dtype)
    search = search_like(model, rows, given)
    graph = radius_graph(search, None, given, model.eps, measures=False)
    neighborhoods = np.split(graph.points, np.cumsum(graph.counts)[:-1])
    model.labels_, core = _labels(neighborhoods, model.min_samples, sample_weight)
    model.core_sample_indices_ = core
    model.components_ = np.empty((0, X.shape[1]))
    if len(core):
        model.components_ = take_rows(
            replicated(rows), move(core, X.place, "core rows")
        )


def _labels(
    neighborhoods: list[Any], min_samples: int, sample_weight: Any
) -> tuple[Any, Any]:
    """Return DBSCAN's labels and its core rows, given the neighbours of each row."""
    from sklearn.cluster._dbscan_inner import dbscan_inner

    n_rows = len(neighborhoods)
    # A row of zeros is at a cosine distance of one from all rows but itself.
    own = (n if len(n) else np.array([i]) for i, n in enumerate(neighborhoods))
    neighbors = np.fromiter(own, object, n_rows)
    if sample_weight is None:
        sizes = [len(rows) for rows in neighbors]
    else:
        weights = checked_weights(sample_weight, np.empty((n_rows, 0)))
        sizes = [weights[rows].sum() for rows in neighbors]
    is_core, labels = np.greater_equal(sizes, min_samples), np.full(n_rows, -1, np.intp)
    dbscan_inner(is_core.view(np.uint8), neighbors, labels)
    return labels, np.flatnonzero(is_core)
