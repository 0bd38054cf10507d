"""What the searches for neighbours and for k-means' centres need of private code."""

from typing import Any

import numpy as np
import sklearn
from sklearn.utils.validation import _check_sample_weight, check_array

from .runtime import n_threads

TRAINING_X = "_fit_X"
TRAINING_Y = "_y"  # positions in classes_, or a regressor's targets

# Before 1.10, KNeighborsRegressor's distance-weighted mean is always float64.
WEIGHTED_NEIGHBORS_KEEP_FLOAT32 = not sklearn.__version__.startswith("1.9.")
# Before 1.10, k-means++ adds up float32 distances in float32, not in float64.
SEEDING_SUMS_IN_FLOAT32 = sklearn.__version__.startswith("1.9.")
_MOST_COLUMNS_OF_TREE = 15


def training_rows(model: Any) -> Any:
    """Return the rows that a neighbours model searches. A tree may have its own."""
    tree = getattr(model, "_tree", None)
    return getattr(model, TRAINING_X, None) if tree is None else np.asarray(tree.data)


def tree_order(model: Any) -> Any:
    """Return the training rows in the order in which a tree finds them, or None."""
    tree = getattr(model, "_tree", None)
    return None if tree is None else tree.get_arrays()[1]


def algorithm_for(model: Any, shape: tuple[int, ...], is_cosine: bool) -> str:
    """Return the algorithm that a fit takes, for a metric that we cover."""
    if model.algorithm != "auto":
        return str(model.algorithm)
    wants_many = (getattr(model, "n_neighbors", None) or -1) >= shape[0] // 2
    is_brute = is_cosine or wants_many or shape[1] > _MOST_COLUMNS_OF_TREE
    return "brute" if is_brute else "kd_tree"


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


def search_by_methods(model: Any, stand_in: Any) -> None:
    """Make a copy of a model get all neighbours from its own public methods."""
    model._fit_X, model._fit_method = stand_in, "kd_tree"  # brute force has short cuts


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


def dbscan_labels(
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
        weights = _check_sample_weight(sample_weight, np.empty((n_rows, 0)))
        sizes = [weights[rows].sum() for rows in neighbors]
    is_core, labels = np.greater_equal(sizes, min_samples), np.full(n_rows, -1, np.intp)
    dbscan_inner(is_core.view(np.uint8), neighbors, labels)
    return labels, np.flatnonzero(is_core)


def start_kmeans(kmeans: Any, stand_in: Any, sample_weight: Any) -> tuple[int, Any]:
    """Check the parameters against an X. Return the number of starts, and weights."""
    kmeans._check_params_vs_input(stand_in)
    kmeans._n_threads = n_threads()
    kmeans._n_features_out = kmeans.n_clusters
    return kmeans._n_init, _check_sample_weight(
        sample_weight, stand_in, dtype=stand_in.dtype
    )


def set_tolerance(kmeans: Any, tolerance: Any) -> None:
    """Note the total squared movement of the centres at which a fit has stopped."""
    kmeans._tol = tolerance


def kmeans_labels(rows: Any, positions: Any, n_rows: int, centers: Any) -> Any:
    """Label some of ``n_rows`` rows with the rounding of scikit-learn's k-means.

    That depends on a row's place in its chunk, and on the size of the chunk.
    """
    from sklearn.cluster._kmeans import CHUNK_SIZE, _labels_inertia

    chunks, slots = np.unique(positions // CHUNK_SIZE, return_inverse=True)
    slots = slots * CHUNK_SIZE + positions % CHUNK_SIZE
    last = min(CHUNK_SIZE, n_rows - chunks[-1] * CHUNK_SIZE)
    X = np.zeros(((len(chunks) - 1) * CHUNK_SIZE + last, rows.shape[1]), rows.dtype)
    X[slots] = rows
    weights = np.ones(len(X), X.dtype)
    return _labels_inertia(X, weights, centers, return_inertia=False)[slots]


def hdbscan_tree(sources: Any, rows: Any, lengths: Any) -> Any:
    """Return HDBSCAN's tree of single linkage, given the edges in Prim's order."""
    from sklearn.cluster._hdbscan.hdbscan import MST_edge_dtype, _process_mst

    edges = np.rec.fromarrays([sources, rows, lengths], dtype=MST_edge_dtype)
    return _process_mst(np.asarray(edges))


def single_linkage(rows: Any, lengths: Any) -> Any:
    """Return the tree of ``linkage="single"``, given the rows in Prim's order."""
    from sklearn.cluster._hierarchical_fast import single_linkage_label

    edges = np.column_stack([np.append(0, rows[:-1]), rows, lengths])
    return single_linkage_label(edges[np.argsort(lengths, kind="stable")])
