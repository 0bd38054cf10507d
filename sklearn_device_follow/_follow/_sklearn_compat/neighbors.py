"""Where a model keeps its training rows, and how it searches them on the host."""

from typing import Any

import numpy as np
import sklearn

from ..._arrays._placement import Placement, locate

TRAINING_X = "_fit_X"


def build_tree(model: Any) -> None:
    """Build the tree that a fit on a device left out, if the rows are on the host."""
    state = getattr(model, "__dict__", {})
    if "_tree" in state or not isinstance(state.get(TRAINING_X), np.ndarray):
        return
    from sklearn.neighbors import NearestNeighbors

    names = "n_neighbors", "algorithm", "leaf_size"
    if not all(name in state for name in (*names, "effective_metric_")):
        return  # another class that has an attribute of that name
    search = NearestNeighbors(**{name: state[name] for name in names})
    search.metric = state["effective_metric_"]
    with sklearn.config_context(array_api_dispatch=False):
        search._fit(state[TRAINING_X])
    state.update(search_state(search))


def search_state(model: Any) -> dict[str, Any]:
    """Return the attributes with which a fitted model searches."""
    return {name: getattr(model, name) for name in (TRAINING_X, "_tree", "_fit_method")}


def training_place(estimator: Any) -> Placement:
    """Return where a neighbours model keeps its training rows, and else the host."""
    return locate(getattr(estimator, "__dict__", {}).get(TRAINING_X))
