"""Kernel density estimates, summed over all the training rows."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...._arrays._operations import Array, example_shape, has_values
from ...._follow.interface import Dtypes, float64
from .._distances import prepare_points, squared_distances
from .._kernel_functions import KernelFunction, kernel_rows
from .._math import in_chunks, logsumexp, rows_per_product, sqrt, tie_tolerance
from .._precision import EPS64, UNNOTICED, HostRoundingError
from .._specs import Answer, declare, in_full, prepares, register
from .._work import Size, Work


def _work(model: Any, method: str, size: Size) -> Work:
    n_rows = model.tree_.data.shape[0] if hasattr(model, "tree_") else size.n_rows
    pairs, d = size.n_rows * n_rows, size.n_columns
    ours = 18 + 0.09 * d if model.kernel == "gaussian" else 60 + d
    return Work(pairs * (100 + 3 * d), pairs * ours, 25 * n_rows * d)


declare(
    """
    KernelDensity: algorithm atol bandwidth breadth_first kernel leaf_size metric
        metric_params rtol
    """,
    work=_work,
    trial_share=in_full,
)

# The kernels that end at the bandwidth, as functions of the distance in bandwidths.
_BOUNDED = {
    "tophat": lambda xp, u: xp.ones_like(u),
    "epanechnikov": lambda xp, u: 1 - u * u,
    "linear": lambda xp, u: 1 - u,
    "cosine": lambda xp, u: xp.cos(math.pi / 2 * u),
}


class _Density(NamedTuple):
    kernel: str
    rows: Any  # KernelRows for the Gaussian kernel, and else Points
    bandwidth: float
    shares: Array  # of the total weight
    log_shares: Array
    log_peak: float  # the density at a lone training row


def _weights(model: Any) -> Array | None:
    weights = model.tree_.sample_weight
    return None if weights is None else np.asarray(weights)


@prepares(
    "", "kernel bandwidth_", rows=lambda m: np.asarray(m.tree_.data), weights=_weights
)
def _density(model: Any, dtypes: Dtypes) -> _Density:
    from sklearn.neighbors import KDTree

    rows, width = model.rows, float(model.bandwidth_)
    weights = np.ones(len(rows)) if model.weights is None else model.weights
    shares, zero = weights / weights.sum(), np.zeros_like(rows[:1])
    peak = KDTree(zero).kernel_density(zero, width, model.kernel, return_log=True)
    points: Any
    if model.kernel != "gaussian":
        points = prepare_points(rows, dtypes)
    else:
        function = KernelFunction("rbf", 0.5 / width**2)
        points = kernel_rows(function, rows, dtypes, by_products=False)
    return _Density(model.kernel, points, width, shares, np.log(shares), float(peak[0]))


def _is_covered(model: Any, arguments: Mapping[str, Any]) -> bool:
    is_exact = model.atol == 0 and model.rtol == 0
    weights = _weights(model) if hasattr(model, "tree_") else None
    if weights is not None and not weights.all():  # scikit-learn warns of their log
        return False
    return is_exact and model.metric in ("euclidean", "l2") and not model.metric_params


@register("KernelDensity", "score_samples", _density, float64, when=_is_covered)
def _log_densities(xp: Any, model: _Density, X: Array) -> Answer:
    def add_up(X: Array) -> tuple[Array, ...]:
        if model.kernel == "gaussian":
            return (logsumexp(xp, model.rows.exponents(xp, X) + model.log_shares),)
        u = sqrt(xp, squared_distances(xp, X, model.rows)) / model.bandwidth
        if model.kernel == "exponential":
            return (logsumexp(xp, model.log_shares - u),)
        values = xp.where(u < 1, _BOUNDED[model.kernel](xp, u), 0.0)
        is_at_the_end = xp.any(xp.abs(u - 1) <= 8 * tie_tolerance(X), axis=1)
        return xp.log(values @ model.shares), is_at_the_end

    step = rows_per_product(X, 6 * example_shape(model.shares)[0])
    logs, *tied = in_chunks(add_up, step, X)
    # A tree subtracts bounds that are near the peak, so its rounding decides far below.
    is_far = logs < math.log(EPS64 / UNNOTICED)
    return Answer(logs + model.log_peak, tied[0] if tied else is_far)


@register(
    "KernelDensity",
    "score",
    _density,
    float64,
    accepts=["y"],
    when=lambda m, arguments: _is_covered(m, arguments) and m.kernel not in _BOUNDED,
    score_type=np.float64,
)
def _score(xp: Any, model: _Density, X: Array) -> Array:
    answer = _log_densities(xp, model, X)
    if has_values(X) and xp.any(answer.tied):
        raise HostRoundingError
    return xp.sum(answer.result)
