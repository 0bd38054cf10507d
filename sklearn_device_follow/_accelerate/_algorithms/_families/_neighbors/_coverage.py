"""Which searches for neighbours we cover, and how long they take."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from ....._arrays._placement import HOST, locate
from ....._follow.interface import (
    FITS,
    TRAINING_X,
    pairwise,
)
from ..._resources._search_cache import SHARED_PARAMETERS, current_search
from ..._specs import (
    declare,
    is_on_host,
)
from ..._work import Size, Work


def search_work(model: Any, method: str, size: Size) -> Work:
    """Estimate a search of each row's neighbours among the training rows."""
    n, d = size.n_rows, size.n_columns
    n_points = n if method in FITS else getattr(model, "n_samples_fit_", n)
    product = 0.05 * d if size.is_single else 0.1 * d
    is_cosine = asked_metric(model) == "cosine"
    theirs = n * n_points * (18 + product if is_cosine else 5 + 0.11 * d)
    has_tree = algorithm_for(model, (n_points, d), is_cosine) != "brute"
    if has_tree:
        theirs = min(theirs, n * _ROWS_PER_CELL * 2.0 ** min(d, 60))
    # A search within a radius is taken to find one training row in a hundred.
    k = most_neighbors(getattr(model, "n_neighbors", None)) or n_points / 100
    product = 0.055 * d if n_points >= 2000 else 1.1 * product  # which is in float32
    rest = 4 * d if asked_metric(model) == "manhattan" else 5 + 8 * (d <= 16)
    ours = n * (n_points * (product + rest) + (k + 8) * (500 + 5 * d))
    if not hasattr(model, "n_neighbors") and method in FITS:  # half mirrors the rest
        ours = n * n_points * (product + rest + 1) / 2
    # The training rows are read a few times, also by the trial.
    fixed = 2e7 + n_points * d * (300 if has_tree and method in FITS else 40)
    return Work(theirs, _share_of_search(model) * ours, fixed, is_single=size.is_single)


def _share_of_search(model: Any) -> float:
    """Return one over the number of a search's candidates that share neighbours."""
    search = current_search()
    if search is None or not hasattr(model, "weights"):
        return 1
    return 1 / math.prod(len(search.values_of(n)) or 1 for n in SHARED_PARAMETERS)


def most_neighbors(k: Any) -> Any:
    """Return how many neighbours to find, so that they serve a search's candidates."""
    search = current_search()
    asked = search.values_of("n_neighbors") if search and k else []
    return max([k, *(int(n) for n in asked if isinstance(n, Integral))])


def _copies(model: Any) -> float:
    """Count the training rows as seen from their mean, in float32, or as directions."""
    return 5 if asked_metric(model) == "cosine" else 1.5


declare(
    """
    KNeighborsClassifier: algorithm leaf_size metric metric_params n_jobs n_neighbors p
        weights
    KNeighborsRegressor: algorithm leaf_size metric metric_params n_jobs n_neighbors p
        weights
    KNeighborsTransformer: algorithm leaf_size metric metric_params mode n_jobs
        n_neighbors p
    NearestNeighbors: algorithm leaf_size metric metric_params n_jobs n_neighbors p
        radius
    RadiusNeighborsClassifier: algorithm leaf_size metric metric_params n_jobs
        outlier_label p radius weights
    RadiusNeighborsRegressor: algorithm leaf_size metric metric_params n_jobs p radius
        weights
    RadiusNeighborsTransformer: algorithm leaf_size metric metric_params mode n_jobs p
        radius
    """,
    work=search_work,
    trial_share=_share_of_search,
    model_copies=_copies,
    needs_all_rows=True,
    only_keeps_X=True,
)
declare(
    """
    LocalOutlierFactor: algorithm contamination leaf_size metric metric_params n_jobs
        n_neighbors novelty p
    """,
    work=search_work,
    trial_share=_share_of_search,
    fit_copies=2,
    model_copies=_copies,
    needs_all_rows=True,
)


BY_COUNT = (
    "KNeighborsClassifier KNeighborsRegressor KNeighborsTransformer LocalOutlierFactor"
)
BY_RADIUS = (
    "RadiusNeighborsClassifier RadiusNeighborsRegressor RadiusNeighborsTransformer"
)
SEARCH_DTYPE = pairwise(TRAINING_X)
METRICS = {
    **dict.fromkeys(["euclidean", "l2"], "euclidean"),
    **dict.fromkeys(["manhattan", "l1", "cityblock"], "manhattan"),
    "cosine": "cosine",
}
_ROWS_PER_CELL = 2500
_MINKOWSKI = {1: "manhattan", 2: "euclidean"}


_MOST_COLUMNS_OF_TREE = 15


def asked_metric(model: Any) -> str | None:
    """Return "euclidean", "manhattan" or "cosine", or None for any other metric."""
    return _canonical(model.metric, model.metric_params, model.p)


def fitted_metric(model: Any) -> str | None:
    asked = asked_metric(model)
    if not hasattr(model, "effective_metric_"):
        return asked
    fitted = _canonical(model.effective_metric_, model.effective_metric_params_, None)
    return asked if asked == fitted else None  # they differ after set_params


def _canonical(name: Any, options: Any, p: Any) -> str | None:
    options = dict(options or {})
    if not (isinstance(name, str) and isinstance(p, Real | None)):
        return None
    if name == "minkowski":
        p, weights = options.pop("p", p), options.pop("w", None)
        return None if options or weights is not None else _MINKOWSKI.get(p)
    return None if options else METRICS.get(name)


def _n_neighbors(model: Any, arguments: Mapping[str, Any]) -> Any:
    k = arguments.get("n_neighbors")
    return model.n_neighbors if k is None else k


def has_covered_search(model: Any) -> bool:
    """Tell whether the metric is covered, and any training rows are dense numbers."""
    rows = getattr(model, TRAINING_X, None)
    return fitted_metric(model) is not None and (
        is_on_host(rows) or locate(rows) is not HOST
    )


def algorithm_for(model: Any, shape: tuple[int, ...], is_cosine: bool) -> str:
    """Return the algorithm that a fit takes, for a metric that we cover."""
    if model.algorithm != "auto":
        return str(model.algorithm)
    wants_many = (getattr(model, "n_neighbors", None) or -1) >= shape[0] // 2
    is_brute = is_cosine or wants_many or shape[1] > _MOST_COLUMNS_OF_TREE
    return "brute" if is_brute else "kd_tree"


def why_tree_is_faster(model: Any, shape: tuple[int, ...]) -> str | None:
    """Say so if a model would search such training rows with a tree, and gain by it.

    A tree's time for a query about doubles with each column, and that of brute force
    grows with the rows. The two meet here for a GPU that ranks 1e10 pairs a second.
    """
    n_rows, n_columns = shape
    if math.log2(n_rows / _ROWS_PER_CELL) < n_columns:
        return None
    if algorithm_for(model, shape, asked_metric(model) == "cosine") == "brute":
        return None
    return (
        f"a tree searches {n_rows:,} rows of {n_columns} columns faster than brute "
        "force on any device"
    )


def can_search(model: Any, arguments: Mapping[str, Any]) -> bool:
    """Tell whether the search for the nearest neighbours is covered."""
    k = _n_neighbors(model, arguments)
    n_points = getattr(model, "n_samples_fit_", k)
    fits = isinstance(k, Integral) and 0 < int(k) <= n_points
    return fits and has_covered_search(model)
