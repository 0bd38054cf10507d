"""Gaussian mixtures."""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays._operations import Array
from .._dtypes import promoted
from .._math import classify, differences, logsumexp, squared_norms
from .._precision import Dtypes, PrecisionError
from .._prepared import Split
from .._record import declare, in_fit, prepares, products, register

declare(
    """
    GaussianMixture: covariance_type init_params max_iter means_init n_components n_init
        precisions_init random_state reg_covar tol verbose verbose_interval warm_start
        weights_init
    """,
    work=products,
    asks_for_floats=in_fit,
)


_ARRAYS = "means_ precisions_cholesky_ weights_"
_DTYPE = promoted(_ARRAYS)
_MATRICES = "full", "tied"


class _Mixture(NamedTuple):
    kind: str  # the covariance_type
    means: Split
    factors: Array  # which whiten each component
    constants: Array  # each component's weighted log density at its mean


@prepares(_ARRAYS, "covariance_type")
def _mixture(model: Any, dtypes: Dtypes) -> _Mixture:
    kind, means, factors = (
        model.covariance_type,
        model.means_,
        model.precisions_cholesky_,
    )
    if kind not in _MATRICES:
        diagonals = factors = factors.reshape(len(means), -1)
    elif np.dtype(dtypes.given).kind == "f":
        diagonals = np.diagonal(factors, axis1=-2, axis2=-1)
    else:
        raise PrecisionError(
            "scikit-learn truncates this mixture's distances when X holds integers",
            "Convert X to floats.",
        )
    log_det = np.log(np.broadcast_to(diagonals, means.shape), dtype=float).sum(axis=1)
    constants = (
        np.log(model.weights_) + log_det - means.shape[1] * np.log(2 * np.pi) / 2
    )
    return _Mixture(kind, Split.of(means, dtypes), factors, constants)


def _weighted_log_densities(xp: Any, model: _Mixture, X: Array) -> Array:
    squares = []
    for i, difference in enumerate(differences(X, model.means)):
        factor = model.factors if model.kind == "tied" else model.factors[i, ...]
        whitened = difference @ factor if factor.ndim == 2 else difference * factor
        squares.append(squared_norms(xp, whitened))
    return model.constants - xp.stack(squares, axis=1) / 2


@register("GaussianMixture", "predict predict_proba", _mixture, _DTYPE)
def _assign(xp: Any, model: _Mixture, X: Array, method: str) -> Any:
    return classify(xp, _weighted_log_densities(xp, model, X), method, model.constants)


@register("GaussianMixture", "score_samples", _mixture, _DTYPE)
def _score_samples(xp: Any, model: _Mixture, X: Array) -> Array:
    return logsumexp(xp, _weighted_log_densities(xp, model, X))


@register("GaussianMixture", "score", _mixture, _DTYPE, accepts=["y"])
def _score(xp: Any, model: _Mixture, X: Array) -> Array:
    return xp.mean(_score_samples(xp, model, X))
