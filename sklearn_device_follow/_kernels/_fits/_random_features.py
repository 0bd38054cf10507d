"""Random feature maps, which need little of X but its shape."""

from typing import Any

import numpy as np
import sklearn

from .._batches import Batches
from .._summaries import column_moments, column_sums
from ._solving import blank, fits, is_single, narrow, parameters, solve


@fits("RBFSampler")
def _rbf_sampler(sampler: Any, X: Batches, y: Any) -> None:
    gamma = sampler.gamma
    if gamma == "scale":
        (moments,) = column_moments(X)
        variance = moments.variance.mean() + np.var(moments.mean - moments.mean[0])
        gamma = 1 / (X.shape[1] * variance) if variance else 1.0
    else:
        column_sums(X, None, [None])  # refuses NaN
    with parameters(sampler, gamma=gamma):
        solve(sampler, blank(X, 1))
    if sampler.gamma == "scale":
        narrow(sampler, X, "_gamma", half=True)


@fits("GaussianRandomProjection SparseRandomProjection")
def _random_projection(projection: Any, X: Batches, y: Any) -> None:
    column_sums(X, None, [None])  # refuses NaN
    dtype = np.float32 if is_single(X) else np.float64  # so that nothing is copied
    with sklearn.config_context(assume_finite=True):
        solve(projection, np.broadcast_to(dtype(0), X.shape))
