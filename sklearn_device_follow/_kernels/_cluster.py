"""Models that compare each row with a few centres: k-means and nearest centroid."""

from typing import Any

import numpy as np

from .._arrays._backends import Array
from .._arrays._move import move
from ._call import FLOAT64, Call, Split
from ._distances import Points, nearest, squared_distances, upload_points
from ._math import classify, differences, scalar, sqrt, squared_norms
from ._table import register

_KMEANS = "KMeans MiniBatchKMeans"
_CENTROIDS = "centroids_", "within_class_std_dev_", "class_prior_"


def _input_and_centers(call: Call, name: str) -> tuple[Array, Points]:
    X = call.validate(call.pairwise_dtype(getattr(call.estimator, name)))
    return X, call.cached(upload_points, name)


@register(_KMEANS, "predict", ["cluster_centers_"])
def _assign(call: Call) -> Array:
    _, indices = nearest(call, *_input_and_centers(call, "cluster_centers_"), k=1)
    return call.astype(indices[:, 0], np.int32)


@register(_KMEANS, "transform", ["cluster_centers_"])
def _transform(call: Call) -> Array:
    X, centers = _input_and_centers(call, "cluster_centers_")
    return sqrt(call.xp, squared_distances(call, X, centers))


@register(_KMEANS, "score", ["cluster_centers_"], accepts=["y", "sample_weight"])
def _score(call: Call) -> float:
    xp = call.xp
    squares = nearest(call, *_input_and_centers(call, "cluster_centers_"), k=1)[0][:, 0]
    weights = call.arguments.get("sample_weight")
    if weights is not None:
        weights = move(weights, call.place, "sample_weight", call.dtype)
        fits = tuple(weights.shape) in ((), tuple(squares.shape))
        if not (fits and xp.all(xp.isfinite(weights)) & xp.any(weights != 0)):
            raise ValueError("sample_weight is not a finite weight for each row.")
        squares = squares * weights
    return -scalar(xp.sum(squares))


def _classes(
    call: Call, centroids: Any, std: Any, prior: Any
) -> tuple[Split, Any, Any]:
    scale = call.upload(1 / np.where(std == 0, 1.0, std))
    return call.upload_split(centroids), scale, call.upload(2 * np.log(prior))


def _discriminant(call: Call) -> Array:
    xp, X = call.xp, call.validate(FLOAT64)
    centroids, scale, constant = call.cached(_classes, *_CENTROIDS)
    offsets = (difference * scale for difference in differences(X, centroids))
    if call.estimator.metric == "manhattan":
        squares = [xp.sum(xp.abs(offset), axis=1) ** 2 for offset in offsets]
    else:
        squares = [squared_norms(xp, offset) for offset in offsets]
    return constant - xp.stack(squares, axis=1)


@register(
    "NearestCentroid",
    "predict",
    _CENTROIDS,
    when=lambda model, _: model.metric in ("euclidean", "manhattan"),
)
def _nearest_centroid(call: Call) -> Array:
    model = call.estimator
    if not np.allclose(model.class_prior_, 1 / len(model.classes_)):
        return classify(call, _discriminant(call))
    X, centroids = _input_and_centers(call, "centroids_")
    return nearest(call, X, centroids, 1, model.metric == "manhattan")[1][:, 0]


@register(
    "NearestCentroid",
    "decision_function predict_proba predict_log_proba",
    _CENTROIDS,
    when=lambda model, _: model.metric == "euclidean",
)
def _centroid_scores(call: Call) -> Array:
    scores = _discriminant(call)
    if call.method != "decision_function":
        return classify(call, scores)
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores
