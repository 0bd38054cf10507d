"""Check a fit by scikit-learn's own code, where a device rounds more than NumPy."""

from typing import Any

import numpy as np

from ..._arrays._move import move
from ..._arrays._operations import Array, dtype_of
from ..._arrays._placement import HOST, locate
from .._policy._precision import PrecisionError

# A variance this many times smaller than the largest keeps three digits in float32.
_WIDEST_RATIO = 1e4


def require_well_conditioned(name: str, model: Any, X: Array) -> None:
    """Raise if float32 has lost the small variances that a ``PCA`` finds on NumPy.

    NumPy decomposes a float32 covariance in float64, and a device does not. That shows
    only if the columns differ in scale. Otherwise the covariance's own rounding is as
    large.
    """
    if name != "PCA" or dtype_of(X) != "float32" or not model.n_components_:
        return
    solver = model._fit_svd_solver
    # The randomized solver rounds only the noise variance, and may have overwritten X.
    if not (solver == "covariance_eigh" or (solver == "randomized" and model.copy)):
        return
    variances, xp = model.explained_variance_, locate(X).xp
    least = variances[-1]
    if model.n_components_ < min(X.shape):
        least = xp.minimum(least, xp.asarray(model.noise_variance_))
    if variances[0] <= _WIDEST_RATIO * least:
        return
    columns = move(xp.var(X - X[0, :], axis=0), HOST, "variances of X")
    if columns.max() > _WIDEST_RATIO * np.min(columns[columns > 0], initial=np.inf):
        raise PrecisionError("the columns differ too much in scale for float32")
