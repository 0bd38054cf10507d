"""DBSCAN, from the neighbours that the device finds within a radius."""

from typing import Any

import numpy as np

from ..._arrays._dtypes import in_numpy
from ..._arrays._move import move
from ..._arrays._operations import replicated, take_rows
from ..._sklearn_compat.neighbors import dbscan_labels
from .._record import declare, register_fit
from .._source import Source
from ._neighbors import (
    fit_search,
    radius_graph,
    search_obstacle,
    search_work,
    valid_rows,
)

declare(
    "DBSCAN: algorithm eps leaf_size metric metric_params min_samples n_jobs p",
    work=search_work,
    needs_all_rows=True,
)


@register_fit("DBSCAN", accepts=["sample_weight"], obstacle=search_obstacle)
def _dbscan(model: Any, X: Source, y: Any = None, sample_weight: Any = None) -> None:
    from sklearn.neighbors import NearestNeighbors

    (rows, _), given = valid_rows(model, X), in_numpy(X.dtype)
    names = "algorithm", "leaf_size", "metric", "p"
    search = NearestNeighbors(**{name: getattr(model, name) for name in names})
    fit_search(search, rows, given)
    graph = radius_graph(search, None, given, model.eps, measures=False)
    neighborhoods = np.split(graph.points, np.cumsum(graph.counts)[:-1])
    model.labels_, core = dbscan_labels(neighborhoods, model.min_samples, sample_weight)
    model.core_sample_indices_ = core
    model.components_ = np.empty((0, X.shape[1]))
    if len(core):
        model.components_ = take_rows(
            replicated(rows), move(core, X.place, "core rows")
        )
