"""Gaussian mixtures."""

from typing import Any

import numpy as np

from .._arrays._backends import Array
from ._call import Call, Split
from ._math import classify, differences, logsumexp, mean, squared_norms
from ._precision import PrecisionError
from ._table import register

_ARRAYS = "means_", "precisions_cholesky_", "weights_"
_MATRICES = "full", "tied"


def _components(
    call: Call, means: Any, cholesky: Any, weights: Any, kind: str
) -> tuple[Split, list[Array], Array]:
    """Return each component's mean, whitening factor, and log density at the mean."""
    n_components, n_features = means.shape
    if kind in _MATRICES:
        diagonals = np.diagonal(cholesky, axis1=-2, axis2=-1)
    else:
        diagonals = cholesky = cholesky.reshape(n_components, -1)
    log_det = np.log(np.broadcast_to(diagonals, means.shape), dtype=float).sum(axis=1)
    constant = np.log(weights) + log_det - n_features * np.log(2 * np.pi) / 2
    factors = call.upload(cholesky)
    each = [factors if kind == "tied" else factors[i, ...] for i in range(n_components)]
    return call.upload_split(means), each, call.upload(constant)


def _weighted_log_densities(call: Call) -> Array:
    xp, model = call.xp, call.estimator
    X = call.validate(
        call.promote(model.means_, model.precisions_cholesky_, model.weights_)
    )
    has_matrices = model.covariance_type in _MATRICES
    if has_matrices and call.input_dtype.kind != "f":
        raise PrecisionError(
            "scikit-learn truncates this mixture's distances when X holds integers",
            "Convert X to floats.",
        )
    means, factors, constant = call.cached(_components, *_ARRAYS, "covariance_type")
    squares = [
        squared_norms(xp, difference @ factor if has_matrices else difference * factor)
        for difference, factor in zip(differences(X, means), factors, strict=True)
    ]
    return constant - xp.stack(squares, axis=1) / 2


@register("GaussianMixture", "predict predict_proba", _ARRAYS)
def _assign(call: Call) -> Array:
    return classify(call, _weighted_log_densities(call))


@register("GaussianMixture", "score_samples", _ARRAYS)
def _score_samples(call: Call) -> Array:
    return logsumexp(call.xp, _weighted_log_densities(call))


@register("GaussianMixture", "score", _ARRAYS, accepts=["y"])
def _score(call: Call) -> float:
    return mean(call, _score_samples(call))
