"""Models that compare each row with a few centres: k-means and nearest centroid."""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays._devices import nearest_dtype
from ..._arrays._move import move
from ..._arrays._operations import (
    Array,
    astype,
    detach,
    dtype_of,
    example_shape,
    has_values,
)
from ..._arrays._placement import locate
from .._distances import Points, prepare_points, product_error, squared_distances
from .._math import classify, differences, in_chunks, rows_that_fit, sqrt, squared_norms
from .._precision import Dtypes
from .._promotion import FLOAT64, float64, pairwise
from .._search import nearest
from .._table import Answer, prepares, register
from .._upload import Split

_KMEANS = "KMeans MiniBatchKMeans"
_DTYPE = pairwise("cluster_centers_")
_CENTROIDS = "centroids_ within_class_std_dev_ class_prior_"
_FEW = 0.01  # of the rows. If more are in doubt, the cause is rounding and not ties.


@prepares("cluster_centers_")
def _centers(model: Any, dtypes: Dtypes) -> Points:
    return prepare_points(model.cluster_centers_, dtypes)


def _closest(xp: Any, X: Array, points: Points, manhattan: bool = False) -> Answer:
    found = nearest(xp, X, points, 1, manhattan)
    return Answer(found.indices[:, 0], tied=found.ties[:, 0])


@register(_KMEANS, "predict", _centers, _DTYPE)
def _assign(xp: Any, centers: Points, X: Array) -> Answer:
    """Return the label of each row, and whether rounding may have decided it."""
    X, weights = detach(X), -2 * centers.shifted()
    n_centers, place = example_shape(weights)[0], locate(X)
    labels = astype(xp.arange(n_centers, device=place.device), dtype_of(X))
    counters, half = -xp.stack([labels, xp.ones_like(labels)]), labels[0] + 0.5

    def assign(X: Array) -> tuple[Array, Array]:
        # With a column for each row of X, the reductions run along long vectors.
        shifted = centers.shift(X)
        scores = weights @ shifted.T
        scores += centers.squared_norms[:, None]
        sizes = xp.linalg.vector_norm(shifted, axis=1) ** 2
        least = xp.min(scores, axis=0)
        # A rival centre c is about as near as the nearest, which bounds |c|².
        limit = least + product_error(X) * (5 * sizes + 2 * xp.abs(least))
        scores -= limit
        # On a CPU this is faster than argmin, or than a comparison and a cast.
        is_near = xp.copysign(half, scores)
        is_near -= half  # -1 or 0
        sums = counters @ is_near
        return sums[0, :], (sums[1, :] != 1) | ~xp.isfinite(limit)

    if has_values(X):
        step = rows_that_fit(X, 2 * n_centers + X.shape[1], streams=True)
        answer = Answer(*in_chunks(assign, step, X))
    if not has_values(X) or xp.count_nonzero(answer.tied) > int(_FEW * X.shape[0]):
        answer = _closest(xp, X, centers)
    return answer._replace(result=astype(answer.result, nearest_dtype(place, "int32")))


@register(_KMEANS, "transform", _centers, _DTYPE)
def _transform(xp: Any, centers: Points, X: Array) -> Array:
    return sqrt(xp, squared_distances(xp, X, centers))


@register(_KMEANS, "score", _centers, _DTYPE, accepts=["y", "sample_weight"])
def _score(xp: Any, centers: Points, X: Array, sample_weight: Any = None) -> Array:
    squares = nearest(xp, X, centers, 1).distances[:, 0]
    if sample_weight is not None:
        weights = move(sample_weight, locate(X), "sample_weight", dtype_of(X))
        is_valid = tuple(weights.shape) in ((), tuple(squares.shape))
        if is_valid and has_values(weights):
            is_valid = xp.all(xp.isfinite(weights)) & xp.any(weights != 0)
        if not is_valid:
            raise ValueError("sample_weight is not a finite weight for each row.")
        squares = squares * weights
    return -xp.sum(squares)


class _Classes(NamedTuple):
    centroids: Split
    scale: Array
    constants: Array
    manhattan: bool


@prepares(_CENTROIDS, "metric")
def _classes(model: Any, dtypes: Dtypes) -> _Classes:
    std = model.within_class_std_dev_
    return _Classes(
        Split.of(model.centroids_, dtypes),
        1 / np.where(std == 0, 1.0, std),
        2 * np.log(model.class_prior_),
        model.metric == "manhattan",
    )


@register(
    "NearestCentroid",
    "decision_function predict_proba predict_log_proba",
    _classes,
    float64,
    when=lambda model, _: model.metric == "euclidean",
)
def _discriminate(xp: Any, model: _Classes, X: Array, method: str) -> Any:
    offsets = (offset * model.scale for offset in differences(X, model.centroids))
    if model.manhattan:
        squares = [xp.sum(xp.abs(offset), axis=1) ** 2 for offset in offsets]
    else:
        squares = [squared_norms(xp, offset) for offset in offsets]
    scores = model.constants - xp.stack(squares, axis=1)
    if method != "decision_function":
        return classify(xp, scores, method, model.constants)
    return scores[:, 1] - scores[:, 0] if len(squares) == 2 else scores


def _has_equal_priors(model: Any) -> bool:
    priors = getattr(model, "class_prior_", None)
    return priors is not None and np.allclose(priors, 1 / len(priors))


@prepares(_CENTROIDS, "metric")
def _centroids(model: Any, dtypes: Dtypes) -> Any:
    if not _has_equal_priors(model):
        return _classes.function(model, dtypes)
    return prepare_points(model.centroids_, dtypes), model.metric == "manhattan"


def _centroid_dtype(model: Any, given: Any) -> Any:
    return pairwise("centroids_")(model, given) if _has_equal_priors(model) else FLOAT64


@register(
    "NearestCentroid",
    "predict",
    _centroids,
    _centroid_dtype,
    when=lambda model, _: model.metric in ("euclidean", "manhattan"),
)
def _nearest_centroid(xp: Any, model: Any, X: Array) -> Any:
    if isinstance(model, _Classes):
        return _discriminate(xp, model, X, "predict")
    return _closest(xp, X, *model)
