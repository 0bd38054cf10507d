"""Run scikit-learn's methods on the host, with their search answered by the device.

These are the methods that give ragged or sparse results.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
from sklearn import config_context

from ....._arrays._move import move
from ....._arrays._operations import (
    Array,
    as_plain_array,
    detach,
    replicated,
    take_in_rows,
    take_rows,
)
from ....._arrays._placement import HOST, compiles_shapes, locate
from ....._arrays._utils._reversible import with_attributes
from ....._follow.interface import (
    TRAINING_X,
    Dtypes,
    cast_X,
    without_names,
)
from ..._math import (
    as_positions,
    tie_tolerance,
)
from ..._precision import UNNOTICED, HostRoundingError
from ..._prepared import prepared
from ..._resources._threads import one_thread
from ..._resources._trial import is_optional, require_gain
from ..._run import apply_method
from ..._search import Graph, pairs_within
from ..._sklearn_fits import must_be_called
from ..._specs import (
    SPECS,
    covered_class,
    register,
)
from ..._ties import as_in_whole_call, has_host_model, host_model, require_unrounded
from ..._training_rows import as_in_whole_search, training_rows
from ._coverage import (
    BY_COUNT,
    BY_RADIUS,
    SEARCH_DTYPE,
    algorithm_for,
    asked_metric,
    can_search,
    has_covered_search,
)
from ._nearest import INDEX, as_queries, error_on_host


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
        served(model, estimator, X, given, method == "radius_neighbors"),
        config_context(array_api_dispatch=False, assume_finite=True),
    ):
        queries = None if X is None else _stand_in(X, given)
        return getattr(model, method)(queries, **arguments)


def _stand_in(X: Array, dtype: str) -> Any:
    return np.broadcast_to(np.zeros((), dtype), tuple(X.shape))


@contextmanager
def served(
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
    error = error_on_host(xp, index, queries)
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


_register_searches(
    f"NearestNeighbors {BY_COUNT}", "kneighbors_graph", "n_neighbors mode"
)
_register_searches(
    f"NearestNeighbors {BY_RADIUS}",
    "radius_neighbors radius_neighbors_graph",
    "radius return_distance mode sort_results",
)
_register_searches("KNeighborsTransformer RadiusNeighborsTransformer", "transform")
_register_searches(
    "LocalOutlierFactor", "predict decision_function score_samples", ignores_names=True
)
_register_searches("RadiusNeighborsClassifier", "predict predict_proba")
_register_searches("RadiusNeighborsRegressor", "predict")
