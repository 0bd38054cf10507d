"""Models that describe the data as one Gaussian: covariance estimators, and PCA."""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays._operations import Array
from ..._sklearn_compat.fitted import COVARIANCE_SCORE
from .._math import Affine, affine
from .._precision import Dtypes, PrecisionError
from .._promotion import float64, promoted, wide_float
from .._table import prepares, register

_ESTIMATORS = "EmpiricalCovariance LedoitWolf OAS ShrunkCovariance"
_PCA_DTYPE = promoted("mean_ components_", wide_float)


class _Gaussian(NamedTuple):
    """A Gaussian along its own axes, where no terms of a distance cancel."""

    rotate: Affine
    precisions: Array
    log_density_at_mean: float


def _gaussian(location: Any, precision: Any, dtypes: Dtypes) -> _Gaussian:
    eps = np.finfo(np.result_type(precision, np.float32)).eps
    precision = precision.astype(np.float64)
    values, axes = np.linalg.eigh((precision + precision.T) / 2)
    if not values[0] > values[-1] * len(values) * float(eps):
        raise PrecisionError(
            "the covariance is singular, so rounding decides the result",
            "Drop the columns that the others determine.",
        )
    constant = (np.log(values).sum() - len(values) * np.log(2 * np.pi)) / 2
    return _Gaussian(affine(dtypes, axes, center=location), values, float(constant))


@prepares(
    "mean_ components_ explained_variance_ noise_variance_", "whiten n_components_"
)
def _pca(model: Any, dtypes: Dtypes) -> _Gaussian:
    return _gaussian(model.mean_, np.asarray(model.get_precision()), dtypes)


@prepares("location_ covariance_ precision_", "store_precision")
def _covariance(model: Any, dtypes: Dtypes) -> _Gaussian:
    return _gaussian(model.location_, np.asarray(model.get_precision()), dtypes)


@register(_ESTIMATORS, "mahalanobis", _covariance, float64)
def _mahalanobis(xp: Any, model: _Gaussian, X: Array) -> Array:
    return model.rotate(X) ** 2 @ model.precisions


@register("PCA", "score_samples", _pca, _PCA_DTYPE)
def _log_densities(xp: Any, model: _Gaussian, X: Array) -> Array:
    return model.log_density_at_mean - _mahalanobis(xp, model, X) / 2


@register("PCA", "score", _pca, _PCA_DTYPE, accepts=["y"])
@register(
    _ESTIMATORS,
    "score",
    _covariance,
    promoted("location_"),
    accepts=["y"],
    score_type=COVARIANCE_SCORE,
)
def _score(xp: Any, model: _Gaussian, X: Array) -> Array:
    return xp.mean(_log_densities(xp, model, X))
