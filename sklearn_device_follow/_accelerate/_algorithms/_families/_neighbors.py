"""Nearest neighbours by brute force, whichever algorithm the model was fitted with.

Some methods give ragged or sparse results. For those, scikit-learn's own method runs on
the host, and its search is answered by the device.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context

from ...._arrays._dtypes import DTYPES, in_numpy
from ...._arrays._move import move
from ...._arrays._operations import (
    Array,
    as_plain_array,
    astype,
    copy_of,
    detach,
    dtype_of,
    example_shape,
    has_graph,
    has_values,
    replicated,
    take_in_rows,
    take_rows,
)
from ...._arrays._placement import HOST, compiles_shapes, locate
from ...._arrays._utils._reversible import with_attributes
from ...._follow.interface import (
    FITS,
    FLOAT64,
    IS_1_9,
    TRAINING_X,
    Dtypes,
    any_float,
    cast_X,
    dtypes_on,
    float64,
    pairwise,
    require_harmless_cast,
    sklearn_class,
    validate_X,
    without_names,
)
from .._batches import Batches
from .._distances import Points, host_error, prepare_points, require_range
from .._math import (
    as_positions,
    choose,
    eps_of,
    in_chunks,
    rows_that_fit,
    sqrt,
    squared_norms,
    tie_tolerance,
    tiny_norm,
)
from .._precision import EPS64, UNNOTICED, HostRoundingError
from .._prepared import Typed, positions, prepared
from .._resources._search_cache import SHARED_PARAMETERS, current_search
from .._resources._threads import one_thread
from .._resources._trial import is_optional, require_gain
from .._run import apply_method
from .._search import Graph, Nearest, nearest, pairs_within
from .._sklearn_fits import must_be_called, validate_parameters
from .._specs import (
    SPECS,
    Answer,
    covered_class,
    declare,
    is_on_host,
    prepares,
    register,
    register_fit,
)
from .._summaries._columns import column_extremes
from .._ties import as_in_whole_call, has_host_model, host_model, require_unrounded
from .._training_rows import as_in_whole_search, keep_rows, training_rows
from .._work import Size, Work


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
    k = _most_neighbors(getattr(model, "n_neighbors", None)) or n_points / 100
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


def _most_neighbors(k: Any) -> Any:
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


def _metric(model: Any) -> str | None:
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
    return _metric(model) is not None and (is_on_host(rows) or locate(rows) is not HOST)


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


def _can_predict(model: Any, arguments: Mapping[str, Any]) -> bool:
    return (
        model.weights in (None, "uniform", "distance")
        and not getattr(model, "outputs_2d_", False)  # a classifier's
        and can_search(model, arguments)
    )


def directions(xp: Any, rows: Array, tiny: float, is_query: bool) -> Array:
    """Scale rows to unit length. Half their squared distance is the cosine distance.

    A zero row is at distance 1 from all others. So it points along a further axis, of
    which the queries and the training rows have one each.
    """
    norms = sqrt(xp, squared_norms(xp, rows))[:, None]
    is_zero = norms < tiny
    own_axis = xp.astype(is_zero, rows.dtype)
    axes = [own_axis, xp.zeros_like(own_axis)][:: 1 if is_query else -1]
    return xp.concat([rows / xp.where(is_zero, 1.0, norms), *axes], axis=1)


class _Index(NamedTuple):
    """A training set, ready to be searched."""

    points: Points
    metric: str
    tiny: float
    n_neighbors: int
    targets: Array | None  # positions in classes_, or a regressor's values
    n_classes: int
    by_distance: bool  # whether the neighbours are weighted
    result: str
    host_eps: float  # of scikit-learn's products, or zero if it takes differences


def _index(model: Any, dtypes: Dtypes) -> _Index:
    rows, tiny = getattr(model, TRAINING_X), tiny_norm(dtypes)
    if model.kind == "cosine":
        place = locate(rows)
        if place is HOST:
            require_range(float(np.abs(rows).max()), str(dtypes.in_numpy))
        rows = astype(rows, "float64" if place is HOST else dtypes.compute)
        rows = directions(place.xp, rows, tiny, is_query=False)
    result = str(dtypes.result or dtypes.compute)
    targets = getattr(model, "_y", None)
    if targets is not None:
        is_wide = DTYPES[result].size > DTYPES[str(dtypes.compute)].size
        dtype = result if is_wide else str(dtypes.compute)
        if not model.n_classes and dtype == "float32" != dtype_of(targets):
            require_harmless_cast([targets], "y")
        targets = positions(targets) if model.n_classes else Typed(targets, dtype)
    return _Index(
        prepare_points(rows, dtypes),
        model.kind,
        tiny,
        model.n_neighbors,
        targets,
        model.n_classes,
        getattr(model, "weights", None) == "distance",
        result,
        _host_eps(model, dtypes),
    )


def _host_eps(model: Any, dtypes: Dtypes) -> float:
    if model.kind == "cosine":
        return float(np.finfo(str(dtypes.in_numpy)).eps)
    is_brute = (
        algorithm_for(model, tuple(getattr(model, TRAINING_X).shape), False) == "brute"
    )
    return EPS64 * (is_brute and model.kind == "euclidean")


def _host_error(xp: Any, model: _Index, X: Array) -> Any:
    """Return how far scikit-learn's distances from some queries may be off."""
    if model.metric == "cosine" or not model.host_eps:
        return 8 * model.host_eps  # whose rows have unit length
    return host_error(xp, X, model.host_eps)


INDEX = prepares(
    "_y",
    "algorithm n_neighbors weights",
    **{TRAINING_X: training_rows},
    kind=_metric,
    n_classes=lambda model: len(getattr(model, "classes_", ())),
)(_index)


def as_queries(xp: Any, model: _Index, X: Array) -> Array:
    """Return rows whose distances from the model's points give those of its metric."""
    is_cosine = model.metric == "cosine"
    return directions(xp, X, model.tiny, is_query=True) if is_cosine else X


def _shared_search(xp: Any, model: _Index, X: Array, k: int, error: Any) -> Nearest:
    """Find neighbours, once for all the ``n_neighbors`` and ``weights`` of a search."""
    points, manhattan, search = (
        model.points,
        model.metric == "manhattan",
        current_search(),
    )
    is_plain = has_values(X) and not has_graph(X) and points.exact.low is None
    if search and is_plain and any(map(search.values_of, SHARED_PARAMETERS)):
        most = min(_most_neighbors(k), points.exact.high.shape[0])
        found = search.reused(
            (manhattan, most, model.host_eps),
            [X, points.exact.high],
            lambda X, _: nearest(xp, X, points, most, manhattan, error),
        )
        if found is not None:
            return Nearest(*(part[:, :k] for part in found))
    return nearest(xp, X, points, k, manhattan, error)


def _search(xp: Any, model: _Index, X: Array, k: int, measures: bool) -> Nearest:
    """Find neighbours. ``measures`` says that their distances are used too."""
    X = as_queries(xp, model, X)
    error = _host_error(xp, model, replicated(X))
    found = _shared_search(xp, model, X, int(k), error)
    if (
        measures and model.host_eps
    ):  # in float32, a cosine's rounding always shows a bit
        unnoticed = 0.1 if model.host_eps > EPS64 else UNNOTICED
        found = found._replace(ties=found.ties | (error > unnoticed * found.scale))
    if model.metric == "euclidean":
        return found._replace(distances=sqrt(xp, found.distances))
    if model.metric == "manhattan":
        return found
    # Rounding in the scaling must not part a row from its duplicate.
    is_same = found.distances < (4 * eps_of(X)) ** 2
    return found._replace(distances=xp.where(is_same, 0.0, found.distances / 2))


def _distance_dtype(model: Any, given: Any) -> Any:
    return SEARCH_DTYPE(model, given) if _metric(model) == "cosine" else FLOAT64


@register(
    "KNeighborsClassifier KNeighborsRegressor KNeighborsTransformer LocalOutlierFactor "
    "NearestNeighbors",
    "kneighbors",
    INDEX,
    SEARCH_DTYPE,
    result=_distance_dtype,
    accepts=["n_neighbors", "return_distance"],
    when=can_search,
)
def _kneighbors(
    xp: Any,
    model: _Index,
    X: Array,
    n_neighbors: int | None = None,
    return_distance: bool = True,
) -> Answer:
    k = n_neighbors or model.n_neighbors
    distances, indices, ties, _ = _search(xp, model, X, k, return_distance)
    result = (distances, indices) if return_distance else indices
    return Answer(result, tied=xp.any(ties, axis=1))


def _weights(xp: Any, model: _Index, distances: Array) -> Array:
    """Return the weight of each neighbour. Those at distance zero share all of it."""
    if not model.by_distance:
        return xp.ones_like(distances)
    is_zero = distances == 0
    inverse = 1 / xp.where(is_zero, 1.0, distances)
    return xp.where(is_zero[:, :1], xp.astype(is_zero, inverse.dtype), inverse)


@register(
    "KNeighborsClassifier",
    "predict predict_proba",
    INDEX,
    SEARCH_DTYPE,
    result=float64,
    when=_can_predict,
)
def _vote(xp: Any, model: _Index, X: Array, method: str) -> Answer:
    distances, indices, ties, _ = _search(
        xp, model, X, model.n_neighbors, model.by_distance
    )
    classes = xp.arange(model.n_classes, device=locate(X).device)[None, :]
    has_many_classes = model.n_classes > model.n_neighbors

    def count(labels: Array, weights: Array, tied: Array) -> tuple[Array, Array]:
        if method == "predict_proba":
            votes = _votes(xp, labels, weights, classes)
            return votes / xp.sum(votes, axis=1, keepdims=True), tied
        # Only a class that one of the neighbours has can win.
        rivals = xp.sort(labels, axis=1) if has_many_classes else classes
        votes = _votes(xp, labels, weights, rivals)
        if has_many_classes:
            is_repeat = rivals == xp.concat([rivals[:, :1] - 1, rivals[:, :-1]], axis=1)
            votes = xp.where(is_repeat, 0.0, votes)
        if model.by_distance:
            best = choose(xp, astype(votes, dtype_of(X)), xp.sum(weights, axis=1))
            winners, tied = best.result, tied | best.tied
        else:  # the counts are exact, and the first class wins
            winners = xp.argmax(votes, axis=1)
        if has_many_classes:
            winners = take_in_rows(rivals, winners[:, None])[:, 0]
        return winners, tied

    labels = take_rows(model.targets, indices)
    weights = _weights(xp, model, astype(distances, model.result))
    width = 2 * model.n_neighbors * min(model.n_neighbors, model.n_classes)
    width += 3 * model.n_classes * (method == "predict_proba")
    step = rows_that_fit(weights, width, streams=True)
    return Answer(*in_chunks(count, step, labels, weights, ties[:, -1]))


def _votes(xp: Any, labels: Array, weights: Array, classes: Array) -> Array:
    """Add up the weights of each row's neighbours that are in each of some classes."""
    n_neighbors = example_shape(labels)[1]
    if example_shape(classes)[1] <= n_neighbors:
        matches = labels[:, :, None] == classes[:, None, :]
        return xp.sum(xp.where(matches, weights[:, :, None], 0.0), axis=1)
    return sum(
        xp.where(labels[:, i : i + 1] == classes, weights[:, i : i + 1], 0.0)
        for i in range(n_neighbors)
    )


def _mean_dtype(model: Any, given: Any) -> Any:
    y = np.dtype(dtype_of(getattr(model, "_y", None)) or given)
    if model.weights != "distance":
        return any_float(model, y)
    return FLOAT64 if IS_1_9 else np.result_type(y, _distance_dtype(model, given))


@register(
    "KNeighborsRegressor",
    "predict",
    INDEX,
    SEARCH_DTYPE,
    result=_mean_dtype,
    when=_can_predict,
)
def _average(xp: Any, model: _Index, X: Array) -> Answer:
    distances, indices, ties, _ = _search(
        xp, model, X, model.n_neighbors, model.by_distance
    )
    targets = take_rows(model.targets, indices)
    weights = _weights(xp, model, astype(distances, dtype_of(targets)))
    weights = weights if targets.ndim == 2 else weights[:, :, None]
    means = xp.sum(targets * weights, axis=1) / xp.sum(weights, axis=1)
    return Answer(means, tied=ties[:, -1])


def run_with_search(
    estimator: Any,
    method: str,
    X: Array | None,
    arguments: Mapping[str, Any],
    given: str,
) -> Any:
    """Do a method for a valid X, or without one for the training rows on their device.

    The result is on the host, except that of ``kneighbors``.
    """
    if method == "kneighbors":
        return kneighbors(estimator, X, given, **arguments)
    model = without_names(estimator, covered_class(type(estimator)))
    model._fit_X = _stand_in(estimator._fit_X, given)
    model._fit_method = "kd_tree"  # since brute force would skip its own kneighbors
    with (
        _served(model, estimator, X, given, method == "radius_neighbors"),
        config_context(array_api_dispatch=False, assume_finite=True),
    ):
        queries = None if X is None else _stand_in(X, given)
        return getattr(model, method)(queries, **arguments)


def _stand_in(X: Array, dtype: str) -> Any:
    return np.broadcast_to(np.zeros((), dtype), tuple(X.shape))


@contextmanager
def _served(
    model: Any, fitted: Any, X: Array | None, given: str, is_order_seen: bool = False
) -> Iterator[None]:
    """Make a model on the host get the neighbours of X in a fitted one."""

    def nearest(_: Any = None, *args: Any, **kwargs: Any) -> Any:
        found = kneighbors(fitted, X, given, *args, **kwargs)
        if not isinstance(found, tuple):
            return move(found, HOST, "neighbours").astype(np.intp)
        distances, indices = (move(detach(a), HOST, "neighbours") for a in found)
        dtype = _dtype_of_distances(fitted, given)
        return distances.astype(dtype), indices.astype(np.intp)

    def within(_: Any = None, *args: Any, **kwargs: Any) -> Any:
        return radius_neighbors(fitted, X, given, is_order_seen, *args, **kwargs)

    with (
        must_be_called("its search", nearest, within) as (by_count, by_radius),
        with_attributes(model, kneighbors=by_count, radius_neighbors=by_radius),
    ):
        yield


def _dtype_of_distances(estimator: Any, given: str) -> Any:
    rule: Any = SPECS["NearestNeighbors"].methods["kneighbors"].result
    return rule(estimator, np.dtype(given))


def _queries(estimator: Any, X: Array | None, given: str) -> tuple[Array, Dtypes]:
    X = as_plain_array(getattr(estimator, TRAINING_X)) if X is None else X
    search = SPECS["NearestNeighbors"].methods["kneighbors"]
    return X, search.dtypes(estimator, given, locate(X))


def kneighbors(
    estimator: Any,
    X: Array | None,
    given: str,
    n_neighbors: Any = None,
    return_distance: bool = True,
) -> Any:
    """Find neighbours on the device. A training row is not its own neighbour."""
    k = estimator.n_neighbors if n_neighbors is None else n_neighbors
    arguments = {"n_neighbors": k + (X is None)}
    if not (k > 0 and can_search(estimator, arguments)):
        raise ValueError(f"{k!r} neighbours cannot be found.")
    queries, dtypes = _queries(estimator, X, given)
    search = SPECS["NearestNeighbors"].methods["kneighbors"]
    found = apply_method(
        search, estimator, "kneighbors", queries, arguments, dtypes, True
    )
    if X is None:
        xp, device = locate(queries).xp, locate(queries).device
        rows = xp.arange(queries.shape[0], device=device)
        is_own = replicated(found[1]) == rows[:, None]
        # If its duplicates have crowded a row out, the first of them is dropped.
        own = xp.argmax(as_positions(is_own), axis=1, keepdims=True)
        columns = xp.arange(k, device=device)
        columns = columns + as_positions(columns >= own)
        found = tuple(take_in_rows(replicated(part), columns) for part in found)
    return found if return_distance else found[1]


def radius_graph(
    estimator: Any, X: Array | None, given: str, radius: Any, measures: bool
) -> Graph:
    """Return the pairs of a row and a training row that are within a radius."""
    if not (isinstance(radius, Real) and 0 <= float(radius) < math.inf):
        raise ValueError(f"The radius {radius!r} is not one finite number.")
    is_self, (X, dtypes) = X is None, _queries(estimator, X, given)
    xp = locate(X).xp
    with one_thread():  # a trial may follow
        index = prepared(INDEX, estimator, X, dtypes)
    queries = as_queries(xp, index, cast_X(replicated(detach(X)), dtypes))
    is_cosine, manhattan = index.metric == "cosine", index.metric == "manhattan"
    limit = float(radius) * (2 if is_cosine else 1 if manhattan else float(radius))
    error = _host_error(xp, index, queries)
    error = error if isinstance(error, float) else float(xp.max(error))
    if error > (UNNOTICED if measures and not is_cosine else 1e-3) * limit > 0:
        raise HostRoundingError
    margin = 8 * tie_tolerance(queries) * max(limit, is_cosine) + error

    # The cosine of a row of zeros differs between a query and a training row.
    mirrors = is_self and not (measures or is_cosine or compiles_shapes(locate(X)))

    def search(rows: Array, mirrors: bool = False) -> tuple[Graph, Any]:
        options = limit, margin, manhattan, measures, mirrors
        return pairs_within(xp, rows, index.points, *options)

    def ours(rows: Array) -> float:
        graph, unsure = search(as_queries(xp, index, rows))
        if graph.is_dense(
            index.points.exact.high.shape[0]
        ):  # which takes as long to gather either way
            return 1
        return 2 * len(np.unique(graph.rows_at(unsure))) / int(rows.shape[0])

    def theirs(rows: Any) -> None:
        host_model(estimator).radius_neighbors(rows.astype(given), radius, measures)

    def key() -> Any:
        return radius, estimator.effective_metric_, estimator.algorithm

    if is_optional() and has_host_model(estimator):
        require_gain(
            cast_X(detach(X), dtypes), key, theirs, ours, 0.6 if mirrors else 1
        )
    graph, unsure = search(queries, mirrors)
    if measures:
        found = graph.distances
        found = found / 2 if is_cosine else found ** (1 if manhattan else 0.5)
        graph = graph._replace(
            distances=found.astype(_dtype_of_distances(estimator, given))
        )
    if not len(unsure):
        return graph
    # scikit-learn's rounding decides on the pairs that are as far apart as the radius.
    training = training_rows(estimator)
    some, some_rows = np.unique(graph.rows_at(unsure), return_inverse=True)
    others, other_rows = np.unique(graph.points[unsure], return_inverse=True)
    judged = _download_rows(X, some).astype(given)
    require_unrounded(judged, len(unsure) / len(graph.points), dtypes)
    from sklearn.neighbors import NearestNeighbors

    algorithm = algorithm_for(estimator, tuple(training.shape), is_cosine)
    judge = NearestNeighbors(algorithm=algorithm, metric=estimator.effective_metric_)
    with config_context(array_api_dispatch=False):
        judge.fit(_download_rows(training, others))
        verdict = judge.radius_neighbors_graph(judged, radius)
    return graph.without(unsure[np.ravel(verdict[some_rows, other_rows]) == 0])


def _download_rows(X: Array, rows: Any) -> Any:
    rows = move(rows, locate(X), "a choice of rows")
    return move(take_rows(replicated(detach(X)), rows), HOST, "tied rows of X")


def radius_neighbors(
    estimator: Any,
    X: Array | None,
    given: str,
    is_order_seen: bool,
    radius: Any = None,
    return_distance: bool = True,
    sort_results: bool = False,
) -> Any:
    """Return what scikit-learn's method of this name does, on the host.

    ``is_order_seen`` is false if the neighbours only vote, or fill a sparse matrix.
    """
    if sort_results and not return_distance:
        raise ValueError("The neighbours cannot be sorted without their distances.")
    radius = estimator.radius if radius is None else radius
    graph = radius_graph(estimator, X, given, radius, return_distance)
    rows, columns, distances = graph.rows(), graph.points, graph.distances
    queries, dtypes = _queries(estimator, X, given)
    order = np.arange(len(rows))
    if sort_results:
        order = np.lexsort((distances, rows))
    elif is_order_seen and (visits := _tree_order(estimator)) is not None:
        order = np.lexsort((np.argsort(visits)[columns], rows))
    rows, columns = rows[order], columns[order]
    distances = distances[order] if return_distance else distances
    if sort_results:
        tolerance = 1 - tie_tolerance(cast_X(queries[:1, :], dtypes))
        is_tied = (rows[1:] == rows[:-1]) & (
            distances[:-1] >= distances[1:] * tolerance
        )
        if len(tied := np.unique(rows[1:][is_tied])):
            model, values = host_model(estimator), _download_rows(queries, tied)
            values = as_in_whole_call(values.astype(given), queries.shape[0])
            with (
                as_in_whole_search(model, queries.shape[0]),
                config_context(array_api_dispatch=False),
            ):
                found = model.radius_neighbors(values, radius, True, True)
            columns[np.isin(rows, tied)] = np.concatenate(found[1][: len(tied)])
    kept = slice(None) if X is not None else rows != columns
    split = functools.partial(
        _ragged, np.bincount(rows[kept], minlength=queries.shape[0])
    )
    indices = split(columns[kept])
    return (split(distances[kept]), indices) if return_distance else indices


def _tree_order(estimator: Any) -> Any:
    """Return the order of scikit-learn's tree, which a fit on a device left out."""
    rows = getattr(estimator, TRAINING_X)
    is_cosine = asked_metric(estimator) == "cosine"
    has_tree = algorithm_for(estimator, tuple(rows.shape), is_cosine) != "brute"
    tree = getattr(host_model(estimator) if has_tree else estimator, "_tree", None)
    return None if tree is None else tree.get_arrays()[1]


def _ragged(counts: Any, values: Any) -> Any:
    return np.fromiter(np.split(values, np.cumsum(counts)[:-1]), object, len(counts))


def _register_searches(
    classes: str, methods: str, accepts: str = "", **options: Any
) -> None:
    register(
        classes,
        methods,
        INDEX,
        SEARCH_DTYPE,
        accepts.split(),
        when=lambda model, _: has_covered_search(model),
        ends_on_host=True,
        **options,
    )(run_with_search)


_K = "KNeighborsClassifier KNeighborsRegressor KNeighborsTransformer LocalOutlierFactor"
_RADIUS = (
    "RadiusNeighborsClassifier RadiusNeighborsRegressor RadiusNeighborsTransformer"
)
_register_searches(f"NearestNeighbors {_K}", "kneighbors_graph", "n_neighbors mode")
_register_searches(
    f"NearestNeighbors {_RADIUS}",
    "radius_neighbors radius_neighbors_graph",
    "radius return_distance mode sort_results",
)
_register_searches("KNeighborsTransformer RadiusNeighborsTransformer", "transform")
_register_searches(
    "LocalOutlierFactor", "predict decision_function score_samples", ignores_names=True
)
_register_searches("RadiusNeighborsClassifier", "predict predict_proba")
_register_searches("RadiusNeighborsRegressor", "predict")


_KEEP_ROWS = f"NearestNeighbors {_K} {_RADIUS}"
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
        with _served(worker, search_like(model, rows, given), None, given):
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
