"""The record of k-means, and the methods of a fitted model."""

from typing import Any

import numpy as np

from ....._arrays._move import move
from ....._arrays._operations import (
    Array,
    astype,
    detach,
    dtype_of,
    example_shape,
    has_values,
    replicated,
)
from ....._arrays._placement import (
    locate,
    nearest_dtype,
)
from ....._follow.interface import (
    FITS,
    IS_1_9,
    Dtypes,
    pairwise,
)
from ..._distances import (
    Points,
    host_error,
    prepare_points,
    product_error,
    squared_distances,
)
from ..._math import (
    in_chunks,
    rows_that_fit,
    sqrt,
)
from ..._precision import (
    EPS64,
    TOLERANCE,
    UNNOTICED,
    HostRoundingError,
)
from ..._search import closest, nearest
from ..._specs import Answer, always, declare, prepares, register
from ..._work import TYPICAL_ITERATIONS, Size, Work, iterations


def _work(kmeans: Any, method: str, size: Size) -> Work:
    k, n_rows = kmeans.n_clusters, size.n_rows
    each = k * (size.values * size.product + 3 * n_rows) + size.values
    if method not in FITS:
        return Work(each + 3 * size.values, 2 * each)
    work = iterations(each, size, 120, min(kmeans.max_iter, TYPICAL_ITERATIONS))
    if not (isinstance(kmeans.init, str) and kmeans.init == "k-means++"):
        return work
    # For each seed, scikit-learn 1.9 casts a float32 X to float64.
    theirs = k * ((2.2 if size.is_single and IS_1_9 else 1) * size.values + 40 * n_rows)
    ours = k * (size.values + 100 * n_rows + 2e6) + 4 * size.values
    return work._replace(
        theirs=work.theirs + theirs, ours=work.ours + ours, rounds=work.rounds + k / 4
    )


declare(
    """
    KMeans: algorithm copy_x init max_iter n_clusters n_init random_state tol verbose
    MiniBatchKMeans: batch_size compute_labels init init_size max_iter
        max_no_improvement n_clusters n_init random_state reassignment_ratio tol verbose
    """,
    work=_work,
    asks_for_floats=always,
)


_KMEANS = "KMeans MiniBatchKMeans"
_DTYPE = pairwise("cluster_centers_")
_FEW = 0.01  # of the rows. If more are in doubt, the cause is rounding and not ties.


@prepares("cluster_centers_")
def _centers(model: Any, dtypes: Dtypes) -> tuple[Points, float]:
    """Return the centres, and the precision in which scikit-learn compares them."""
    eps = float(np.finfo(str(dtypes.in_numpy)).eps)
    return prepare_points(model.cluster_centers_, dtypes), eps


@register(_KMEANS, "predict", _centers, _DTYPE)
def _predict(xp: Any, model: tuple[Points, float], X: Array) -> Answer:
    return _assign(xp, model[0], X, model[1])


def _assign(xp: Any, centers: Points, X: Array, host_eps: float = 0.0) -> Answer:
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
        if host_eps and centers.origin is not None:  # scikit-learn has no origin
            limit += host_error(xp, X, host_eps)[:, 0]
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
        error = host_error(xp, replicated(X), host_eps / 16)  # its usual size
        answer = closest(xp, X, centers, error=error)
    return answer._replace(result=astype(answer.result, nearest_dtype(place, "int32")))


@register(_KMEANS, "transform", _centers, _DTYPE)
def _transform(xp: Any, model: tuple[Points, float], X: Array) -> Answer:
    squares = squared_distances(xp, X, model[0])
    error = host_error(xp, replicated(X), EPS64)[:, 0]
    # A row that is a centre is no cause to ask the host.
    least = xp.min(xp.where(squares > 0, squares, xp.inf), axis=1)
    return Answer(sqrt(xp, squares), tied=error > UNNOTICED * least)


@register(_KMEANS, "score", _centers, _DTYPE, accepts=["y", "sample_weight"])
def _score(
    xp: Any, model: tuple[Points, float], X: Array, sample_weight: Any = None
) -> Array:
    squares = nearest(xp, X, model[0], 1).distances[:, 0]
    error = xp.sum(host_error(xp, X, model[1] / 16))
    if has_values(X) and error > TOLERANCE * xp.sum(squares):  # it mistakes the centre
        raise HostRoundingError
    if sample_weight is not None:
        weights = move(sample_weight, locate(X), "sample_weight", dtype_of(X))
        is_valid = tuple(weights.shape) in ((), tuple(squares.shape))
        if is_valid and has_values(weights):
            is_valid = xp.all(xp.isfinite(weights)) & xp.any(weights != 0)
        if not is_valid:
            raise ValueError("sample_weight is not a finite weight for each row.")
        squares = squares * weights
    return -xp.sum(squares)
