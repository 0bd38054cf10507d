"""The k nearest neighbours of each row, and the predictions made from them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ....._arrays._dtypes import DTYPES
from ....._arrays._operations import (
    Array,
    astype,
    dtype_of,
    example_shape,
    has_graph,
    has_values,
    replicated,
    take_in_rows,
    take_rows,
)
from ....._arrays._placement import HOST, locate
from ....._follow.interface import (
    FLOAT64,
    IS_1_9,
    TRAINING_X,
    Dtypes,
    any_float,
    float64,
    require_harmless_cast,
)
from ..._distances import Points, host_error, prepare_points, require_range
from ..._math import (
    choose,
    eps_of,
    in_chunks,
    rows_that_fit,
    sqrt,
    squared_norms,
    tiny_norm,
)
from ..._precision import EPS64, UNNOTICED
from ..._prepared import Typed, positions
from ..._resources._search_cache import SHARED_PARAMETERS, current_search
from ..._search import Nearest, nearest
from ..._specs import (
    Answer,
    prepares,
    register,
)
from ..._training_rows import training_rows
from ._coverage import (
    SEARCH_DTYPE,
    algorithm_for,
    can_search,
    fitted_metric,
    most_neighbors,
)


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


def error_on_host(xp: Any, model: _Index, X: Array) -> Any:
    """Return how far scikit-learn's distances from some queries may be off."""
    if model.metric == "cosine" or not model.host_eps:
        return 8 * model.host_eps  # whose rows have unit length
    return host_error(xp, X, model.host_eps)


INDEX = prepares(
    "_y",
    "algorithm n_neighbors weights",
    **{TRAINING_X: training_rows},
    kind=fitted_metric,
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
        most = min(most_neighbors(k), points.exact.high.shape[0])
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
    error = error_on_host(xp, model, replicated(X))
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
    return SEARCH_DTYPE(model, given) if fitted_metric(model) == "cosine" else FLOAT64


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
