"""Where a model keeps its training rows, and how it searches them on the host."""

from typing import Any

import numpy as np
import sklearn
from sklearn.utils.validation import check_array

from .runtime import n_threads

TRAINING_X = "_fit_X"


def training_rows(model: Any) -> Any:
    """Return the rows that a neighbours model searches. A tree may have its own."""
    tree = getattr(model, "_tree", None)
    return getattr(model, TRAINING_X, None) if tree is None else np.asarray(tree.data)


def keep_rows(model: Any, rows: Any) -> None:
    """Give a model its training rows, on a device, and leave its tree to be built."""
    vars(model).pop("_tree", None)
    model._fit_X, model._fit_method = rows, "brute"
    model.n_features_in_ = rows.shape[1]


def keep_host_rows(model: Any, X: Any) -> None:
    """Give a model that was fitted beside a copy of X the rows of X itself."""
    if hasattr(model, TRAINING_X):
        keep_rows(model, check_array(X, order="C", ensure_all_finite=False))
        build_tree(model)
    elif len(core := getattr(model, "core_sample_indices_", ())):
        model.components_ = check_array(X, order="C", ensure_all_finite=False)[core]


def build_tree(model: Any) -> None:
    """Finish what ``keep_rows`` left out, if the rows are on the host by now."""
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


def rows_for_same_ties(model: Any, n_rows: int) -> int:
    """Return how many rows a call needs to order ties as a call of ``n_rows`` does.

    A search by brute force divides the queries among its threads if they are many, and
    otherwise the training rows. The two ways order equal distances differently.
    """
    if getattr(model, "_fit_method", None) != "brute":
        return 0
    chunk = sklearn.get_config()["pairwise_dist_chunk_size"]
    few = min(model.n_samples_fit_, 4 * chunk * n_threads())
    return int(few) + 1 if n_rows > few else 0
