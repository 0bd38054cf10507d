"""Nearest neighbours by brute force, whichever algorithm the model was fitted with."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._dtypes import DTYPES
from ..._arrays._operations import (
    Array,
    astype,
    dtype_of,
    example_shape,
    take_in_rows,
    take_rows,
)
from ..._arrays._placement import HOST, locate
from ..._sklearn_compat.neighbors import (
    TRAINING_X,
    TRAINING_Y,
    WEIGHTED_NEIGHBORS_KEEP_FLOAT32,
    algorithm_for,
    training_rows,
)
from .._distances import Points, prepare_points
from .._math import (
    choose,
    eps_of,
    in_chunks,
    rows_that_fit,
    sqrt,
    squared_norms,
    tiny_norm,
)
from .._precision import Dtypes, require_harmless_cast
from .._promotion import FLOAT64, any_float, float64, pairwise
from .._search import Nearest, nearest
from .._table import Answer, is_on_host, prepares, register
from .._upload import Typed, positions

SEARCH_DTYPE = pairwise(TRAINING_X)
METRICS = {
    **dict.fromkeys(["euclidean", "l2"], "euclidean"),
    **dict.fromkeys(["manhattan", "l1", "cityblock"], "manhattan"),
    "cosine": "cosine",
}
_ROWS_PER_CELL = 2500
_MINKOWSKI = {1: "manhattan", 2: "euclidean"}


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


def _index(model: Any, dtypes: Dtypes) -> _Index:
    rows, tiny = getattr(model, TRAINING_X), tiny_norm(dtypes)
    if model.kind == "cosine":
        place = locate(rows)
        rows = astype(rows, "float64" if place is HOST else dtypes.compute)
        rows = directions(place.xp, rows, tiny, is_query=False)
    result = str(dtypes.result or dtypes.compute)
    targets = getattr(model, TRAINING_Y, None)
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
    )


INDEX = prepares(
    TRAINING_Y,
    "n_neighbors weights",
    **{TRAINING_X: training_rows},
    kind=_metric,
    n_classes=lambda model: len(getattr(model, "classes_", ())),
)(_index)


def as_queries(xp: Any, model: _Index, X: Array) -> Array:
    """Return rows whose distances from the model's points give those of its metric."""
    is_cosine = model.metric == "cosine"
    return directions(xp, X, model.tiny, is_query=True) if is_cosine else X


def _search(xp: Any, model: _Index, X: Array, k: int) -> Nearest:
    X = as_queries(xp, model, X)
    found = nearest(xp, X, model.points, int(k), model.metric == "manhattan")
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
    distances, indices, ties = _search(xp, model, X, n_neighbors or model.n_neighbors)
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
    distances, indices, ties = _search(xp, model, X, model.n_neighbors)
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
    y = np.dtype(dtype_of(getattr(model, TRAINING_Y, None)) or given)
    if model.weights != "distance":
        return any_float(model, y)
    if WEIGHTED_NEIGHBORS_KEEP_FLOAT32:
        return np.result_type(y, _distance_dtype(model, given))
    return FLOAT64


@register(
    "KNeighborsRegressor",
    "predict",
    INDEX,
    SEARCH_DTYPE,
    result=_mean_dtype,
    when=_can_predict,
)
def _average(xp: Any, model: _Index, X: Array) -> Answer:
    distances, indices, ties = _search(xp, model, X, model.n_neighbors)
    targets = take_rows(model.targets, indices)
    weights = _weights(xp, model, astype(distances, dtype_of(targets)))
    weights = weights if targets.ndim == 2 else weights[:, :, None]
    means = xp.sum(targets * weights, axis=1) / xp.sum(weights, axis=1)
    return Answer(means, tied=ties[:, -1])
