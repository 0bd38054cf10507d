"""The empirical covariance, and those that are shrunk toward the identity."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._arrays._dtypes import in_numpy
from ...._arrays._operations import Array
from ...._arrays._utils._reversible import with_attributes
from ...._follow.interface import (
    COVARIANCE_SCORE_DTYPE,
    IS_1_9,
    Dtypes,
    PrecisionError,
    float64,
)
from .._batches import Batches
from .._math import Affine, affine
from .._precision import require_stable_sums
from .._solving import fits, solve, too_wide
from .._specs import declare, prepares, register
from .._summaries._blocks import Block, Group, reduce_blocks
from .._summaries._factor import Factor, factors
from .._work import products

declare(
    """
    EmpiricalCovariance: assume_centered store_precision
    LedoitWolf: assume_centered block_size store_precision
    OAS: assume_centered store_precision
    ShrunkCovariance: assume_centered shrinkage store_precision
    """,
    work=products,
)


_COVARIANCES = "EmpiricalCovariance LedoitWolf OAS ShrunkCovariance"


class Gaussian(NamedTuple):
    """A Gaussian along its own axes, where no terms of a distance cancel."""

    rotate: Affine
    precisions: Array
    log_density_at_mean: float


def gaussian(location: Any, precision: Any, dtypes: Dtypes) -> Gaussian:
    """Prepare a Gaussian from its mean and the inverse of its covariance."""
    eps = np.finfo(np.result_type(precision, np.float32)).eps
    precision = precision.astype(np.float64)
    values, axes = np.linalg.eigh((precision + precision.T) / 2)
    if not values[0] > values[-1] * len(values) * float(eps):
        raise PrecisionError(
            "the covariance is singular, so rounding decides the result",
            "Drop the columns that the others determine.",
        )
    require_stable_sums(values[-1], values[0])  # eigh blurs the small values
    constant = (np.log(values).sum() - len(values) * np.log(2 * np.pi)) / 2
    return Gaussian(affine(dtypes, axes, center=location), values, float(constant))


@prepares("location_ covariance_ precision_", "store_precision")
def _covariance(model: Any, dtypes: Dtypes) -> Gaussian:
    return gaussian(model.location_, np.asarray(model.get_precision()), dtypes)


@register(_COVARIANCES, "mahalanobis", _covariance, float64)
def _mahalanobis(xp: Any, model: Gaussian, X: Array) -> Array:
    return model.rotate(X) ** 2 @ model.precisions


def log_densities(xp: Any, model: Gaussian, X: Array) -> Array:
    """Return the logarithm of the density at each row."""
    return model.log_density_at_mean - _mahalanobis(xp, model, X) / 2


@register(
    _COVARIANCES,
    "score",
    _covariance,
    COVARIANCE_SCORE_DTYPE,
    accepts=["y"],
    score_type=np.float64 if IS_1_9 else float,
)
def mean_log_density(xp: Any, model: Gaussian, X: Array) -> Array:
    """Return the mean of those logarithms."""
    return xp.mean(log_densities(xp, model, X))


def ledoit_wolf_shrinkages(
    X: Batches,
    groups: Sequence[Group],
    found: Sequence[Factor],
    scales: Sequence[Array],
) -> list[float]:
    """Return each group's shrinkage, for its columns divided by its scales.

    It depends on the fourth powers of the rows' norms, which take a pass.
    """
    matrices = [
        f.covariance() / np.outer(s, s) for f, s in zip(found, scales, strict=True)
    ]
    units = [np.trace(matrix) or 1.0 for matrix in matrices]  # a mean squared norm

    def reduce(block: Block) -> Array:
        deviations = block.minus(found[block.group].mean)
        deviations /= block.upload(scales[block.group] * units[block.group] ** 0.5)
        deviations *= deviations
        powers = block.xp.sum(deviations, axis=1) ** 2
        if block.weights is not None:
            powers *= block.weights_there()
        return block.xp.sum(powers)

    shrinkages = []
    for group, sums in enumerate(reduce_blocks(X, reduce, groups=groups)):
        matrix, n_rows = matrices[group] / units[group], found[group].weight
        error = (sum(sums) / n_rows - np.sum(matrix**2)) / n_rows
        distance = _distance_from_sphere(matrix)
        shrinkages.append(min(max(error, 0.0) / distance, 1.0) if distance else 0.0)
    return shrinkages


def _distance_from_sphere(matrix: Array) -> Any:
    """Return the squared distance from the identity's multiple of the same trace."""
    return np.sum((matrix - np.trace(matrix) / len(matrix) * np.eye(len(matrix))) ** 2)


def _oracle_shrinkage(covariance: Array, n_rows: int) -> Any:
    """Return the oracle approximating shrinkage, less its terms in 2 / n_features."""
    if len(covariance) == 1:
        return 0.0
    excess = np.sum(covariance**2) + np.trace(covariance) ** 2
    distance = (n_rows + 1) * _distance_from_sphere(covariance)
    return excess / distance if excess < distance else 1.0


@fits("EmpiricalCovariance ShrunkCovariance", obstacle=too_wide)
def _empirical(estimator: Any, X: Batches, y: Any) -> None:
    _set_covariance(
        estimator, X, _factor(estimator, X), getattr(estimator, "shrinkage", 0.0)
    )


@fits("LedoitWolf", obstacle=too_wide)
def _ledoit_wolf(estimator: Any, X: Batches, y: Any) -> None:
    factor = _factor(estimator, X)
    (shrinkage,) = ledoit_wolf_shrinkages(X, [None], [factor], [np.ones(X.shape[1])])
    _set_covariance(estimator, X, factor, shrinkage)


@fits("OAS", obstacle=too_wide)
def _oracle(estimator: Any, X: Batches, y: Any) -> None:
    factor = _factor(estimator, X)
    _set_covariance(
        estimator, X, factor, _oracle_shrinkage(factor.covariance(), X.shape[0])
    )


def _factor(estimator: Any, X: Batches) -> Factor:
    (factor,) = factors(X)
    return factor.about_zero() if estimator.assume_centered else factor


def shrunk(covariance: Array, shrinkage: float) -> Array:
    """Return a blend of a covariance and the identity's multiple of the same trace."""
    from sklearn.covariance import shrunk_covariance

    return shrunk_covariance(covariance, shrinkage)


def _set_covariance(
    estimator: Any, X: Batches, factor: Factor, shrinkage: float
) -> None:
    covariance = shrunk(factor.covariance(), shrinkage)
    if estimator.store_precision:
        ridge = shrinkage * factor.weight * np.trace(covariance) / len(covariance)
        factor.check_conditioning_for_float32(X, ridge)
    # Any rows show the attributes' types, if their shrinkage is not clipped at 0 or 1.
    rows = np.outer(np.arange(9), np.eye(1, X.shape[1])).astype(in_numpy(X.dtype))
    with with_attributes(estimator, store_precision=False):
        solve(estimator, rows)
    estimator.location_ = factor.mean.astype(estimator.location_.dtype)
    estimator._set_covariance(covariance.astype(estimator.covariance_.dtype))
    if hasattr(estimator, "shrinkage_"):
        estimator.shrinkage_ = type(estimator.shrinkage_)(shrinkage)
