"""Nearest neighbours by brute force, whichever algorithm the model was fitted with."""

from ._coverage import (
    METRICS,
    algorithm_for,
    asked_metric,
    search_work,
    why_tree_is_faster,
)
from ._fit import fit_search, search_like, search_obstacle, valid_rows
from ._nearest import directions
from ._searches import radius_graph, run_with_search

__all__ = [
    "METRICS",
    "algorithm_for",
    "asked_metric",
    "directions",
    "fit_search",
    "radius_graph",
    "run_with_search",
    "search_like",
    "search_obstacle",
    "search_work",
    "valid_rows",
    "why_tree_is_faster",
]
