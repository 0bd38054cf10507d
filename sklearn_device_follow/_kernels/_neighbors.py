"""Nearest neighbours by brute force, whichever algorithm the model was fitted with."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from .._arrays._backends import Array
from .._sklearn_compat.fitted import (
    TRAINING_X,
    TRAINING_Y,
    WEIGHTED_NEIGHBORS_KEEP_FLOAT32,
)
from ._call import FLOAT64, Call
from ._distances import Points, gather, in_chunks, nearest, upload_points
from ._math import sqrt, squared_norms
from ._table import register

_METRICS = {
    **dict.fromkeys(["euclidean", "l2"], "euclidean"),
    **dict.fromkeys(["manhattan", "l1", "cityblock"], "manhattan"),
    "cosine": "cosine",
}
_MINKOWSKI = {1: "manhattan", 2: "euclidean"}


def _metric(model: Any) -> str | None:
    """Return "euclidean", "manhattan" or "cosine", or None for any other metric."""
    asked = _canonical(model.metric, model.metric_params, model.p)
    if not hasattr(model, "effective_metric_"):
        return asked
    fitted = _canonical(model.effective_metric_, model.effective_metric_params_, None)
    return asked if asked == fitted else None  # they differ after set_params


def _canonical(name: Any, options: Any, p: Any) -> str | None:
    options = dict(options or {})
    if not isinstance(name, str):
        return None
    if name == "minkowski":
        p, weights = options.pop("p", p), options.pop("w", None)
        return None if options or weights is not None else _MINKOWSKI.get(p)
    return None if options else _METRICS.get(name)


def _n_neighbors(model: Any, arguments: Mapping[str, Any]) -> Any:
    k = arguments.get("n_neighbors")
    return model.n_neighbors if k is None else k


def _can_search(model: Any, arguments: Mapping[str, Any]) -> bool:
    k = _n_neighbors(model, arguments)
    n_points = getattr(model, "n_samples_fit_", k)
    fits = isinstance(k, Integral) and 0 < int(k) <= n_points
    return fits and _metric(model) is not None


def _can_predict(model: Any, arguments: Mapping[str, Any]) -> bool:
    return (
        model.weights in (None, "uniform", "distance")
        and not getattr(model, "outputs_2d_", False)  # a classifier's
        and _can_search(model, arguments)
    )


def _directions(xp: Any, rows: Array, tiny: float, is_query: bool) -> Array:
    """Scale rows to unit length. Half their squared distance is the cosine distance.

    A zero row is at distance 1 from all others. So it points along a further axis, of
    which the queries and the training rows have one each.
    """
    norms = sqrt(xp, squared_norms(xp, rows))[:, None]
    is_zero = norms < tiny
    own_axis = xp.astype(is_zero, rows.dtype)
    axes = [own_axis, xp.zeros_like(own_axis)][:: 1 if is_query else -1]
    return xp.concat([rows / xp.where(is_zero, 1.0, norms), *axes], axis=1)


def _tiny(call: Call) -> float:
    return 10 * float(np.finfo(call.result_dtype).eps)


def _upload_directions(call: Call, rows: Any) -> Points:
    directions = _directions(np, rows.astype(np.float64), _tiny(call), is_query=False)
    return upload_points(call, directions.astype(call.dtype))


def _search(call: Call) -> tuple[Array, Array]:
    xp, model = call.xp, call.estimator
    metric, k = _metric(model), int(_n_neighbors(model, call.arguments))
    X = call.validate(call.pairwise_dtype(getattr(model, TRAINING_X)))
    if metric == "cosine":
        X = _directions(xp, X, _tiny(call), is_query=True)
        squares, indices = nearest(
            call, X, call.cached(_upload_directions, TRAINING_X), k
        )
        # Rounding in the scaling must not part a row from its duplicate.
        noise = (4 * float(np.finfo(call.dtype).eps)) ** 2
        return xp.where(squares < noise, 0.0, squares / 2), indices
    call.result_dtype = FLOAT64  # even where the distances come from float32
    points = call.cached(upload_points, TRAINING_X)
    distances, indices = nearest(call, X, points, k, metric == "manhattan")
    return distances if metric == "manhattan" else sqrt(xp, distances), indices


@register(
    "KNeighborsClassifier KNeighborsRegressor KNeighborsTransformer NearestNeighbors",
    "kneighbors",
    [TRAINING_X],
    accepts=["n_neighbors", "return_distance"],
    when=_can_search,
)
def _kneighbors(call: Call) -> Any:
    distances, indices = _search(call)
    if call.arguments.get("return_distance", True):
        return distances, indices
    return indices


def _weights(call: Call, distances: Array) -> Array:
    """Return the weight of each neighbour. Those at distance zero share all of it."""
    xp = call.xp
    if call.estimator.weights != "distance":
        return xp.ones_like(distances)
    is_zero = distances == 0
    inverse = 1 / xp.where(is_zero, 1.0, distances)
    return xp.where(is_zero[:, :1], xp.astype(is_zero, inverse.dtype), inverse)


@register(
    "KNeighborsClassifier",
    "predict predict_proba",
    [TRAINING_X, TRAINING_Y],
    when=_can_predict,
)
def _vote(call: Call) -> Array:
    xp, n_classes = call.xp, len(call.estimator.classes_)
    distances, indices = _search(call)
    labels = gather(xp, call.cached(Call.upload_indices, TRAINING_Y), indices)
    classes = xp.arange(n_classes, device=call.place.device)
    call.compute_in(FLOAT64)
    weights = _weights(call, call.astype(distances, FLOAT64))

    def count(rows: Array) -> tuple[Array]:
        matches = gather(xp, labels, rows)[:, :, None] == classes
        shares = gather(xp, weights, rows)[:, :, None]
        votes = xp.sum(xp.where(matches, shares, 0.0), axis=1)
        if call.method == "predict":
            return (xp.argmax(votes, axis=1),)
        return (votes / xp.sum(votes, axis=1, keepdims=True),)

    rows = xp.arange(labels.shape[0], device=call.place.device)
    return in_chunks(call, count, rows, 2 * labels.shape[1] * n_classes)[0]


@register("KNeighborsRegressor", "predict", [TRAINING_X, TRAINING_Y], when=_can_predict)
def _average(call: Call) -> Array:
    xp, y = call.xp, getattr(call.estimator, TRAINING_Y)
    distances, indices = _search(call)
    if call.estimator.weights != "distance":
        call.compute_in(y.dtype if y.dtype.kind == "f" else FLOAT64)
    elif WEIGHTED_NEIGHBORS_KEEP_FLOAT32:
        call.compute_in(np.result_type(y, call.result_dtype))
    else:
        call.compute_in(FLOAT64)
    weights = _weights(call, call.astype(distances, call.dtype))
    weights = weights if y.ndim == 1 else weights[:, :, None]
    targets = gather(xp, call.fitted(TRAINING_Y), indices)
    return xp.sum(targets * weights, axis=1) / xp.sum(weights, axis=1)
