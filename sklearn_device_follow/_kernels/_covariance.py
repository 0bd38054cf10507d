"""Models that describe the data as one Gaussian: covariance estimators, and PCA."""

from typing import Any, NamedTuple

import numpy as np

from .._arrays._backends import Array
from ._call import FLOAT64, Call
from ._math import Affine, mean
from ._precision import PrecisionError
from ._table import register

_ESTIMATORS = "EmpiricalCovariance LedoitWolf OAS ShrunkCovariance"
_COVARIANCE = "location_", "covariance_", "precision_"
_PCA = "mean_", "components_", "explained_variance_", "noise_variance_"


class _Gaussian(NamedTuple):
    """A Gaussian along its own axes, where no terms of a distance cancel."""

    rotate: Affine
    precisions: Array
    log_density_at_mean: float

    def mahalanobis(self, X: Array) -> Array:
        return self.rotate(X) ** 2 @ self.precisions

    def log_density(self, X: Array) -> Array:
        return self.log_density_at_mean - self.mahalanobis(X) / 2


def _gaussian(call: Call, location: Any, *_: Any) -> _Gaussian:
    precision = np.asarray(call.estimator.get_precision())
    eps = np.finfo(np.result_type(precision, np.float32)).eps
    precision = precision.astype(np.float64)
    values, axes = np.linalg.eigh((precision + precision.T) / 2)
    if not values[0] > values[-1] * len(values) * float(eps):
        raise PrecisionError(
            "the covariance is singular, so rounding decides the result",
            "Drop the columns that the others determine.",
        )
    constant = (np.log(values).sum() - len(values) * np.log(2 * np.pi)) / 2
    rotate = Affine(call.upload(axes), center=call.upload_split(location))
    return _Gaussian(rotate, call.upload(values), float(constant))


@register("PCA", "score_samples", _PCA)
def _pca_score_samples(call: Call) -> Array:
    model = call.estimator
    X = call.validate(call.promote(call.wide_float, model.mean_, model.components_))
    return call.cached(_gaussian, *_PCA, "whiten").log_density(X)


@register("PCA", "score", _PCA, accepts=["y"])
def _pca_score(call: Call) -> float:
    return mean(call, _pca_score_samples(call))


@register(_ESTIMATORS, "mahalanobis", _COVARIANCE)
def _mahalanobis(call: Call) -> Array:
    X = call.validate(FLOAT64)
    return call.cached(_gaussian, *_COVARIANCE, "store_precision").mahalanobis(X)


@register(_ESTIMATORS, "score", _COVARIANCE, accepts=["y"])
def _score(call: Call) -> float:
    X = call.validate(call.promote(call.estimator.location_))
    gaussian = call.cached(_gaussian, *_COVARIANCE, "store_precision")
    return mean(call, gaussian.log_density(X))
