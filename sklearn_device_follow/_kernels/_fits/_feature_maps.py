"""Feature maps that need little of X but its shape, or a sample of its rows."""

from typing import Any

import numpy as np
import sklearn
from sklearn.utils import check_random_state

from ..._arrays._dtypes import in_numpy
from ..._arrays._operations import Array
from .._batches import Batches
from .._precision import require_conditioning
from .._summaries import column_moments, is_narrowed, require_finite, some_rows
from ._solving import blank, fits, is_single, narrow, parameters, solve


@fits("PolynomialFeatures Normalizer Binarizer")
@fits("GaussianRandomProjection SparseRandomProjection")
def _from_shape(estimator: Any, X: Batches, y: Any) -> None:
    require_finite(X)
    zero = np.float32(0) if is_single(X) else 0.0  # which no check would cast and copy
    with sklearn.config_context(assume_finite=True):
        solve(estimator, np.broadcast_to(zero, X.shape))


@fits("RBFSampler")
def _rbf_sampler(sampler: Any, X: Batches, y: Any) -> None:
    if sampler.gamma != "scale":
        _from_shape(sampler, X, y)
        return
    (moments,) = column_moments(X)
    variance = moments.variance.mean() + np.var(moments.mean - moments.mean[0])
    with parameters(sampler, gamma=1 / (X.shape[1] * variance) if variance else 1.0):
        solve(sampler, blank(X, 1))
    narrow(sampler, X, "_gamma", half=True)


class _Unshuffled(np.random.RandomState):
    """A generator for rows that have been drawn already."""

    def permutation(self, x: Any) -> Array:
        return np.arange(x)


def _nystroem_obstacle(nystroem: Any, shape: tuple[int, ...]) -> str | None:
    if nystroem.kernel == "precomputed":
        return "X is a kernel"
    if isinstance(nystroem.n_components, int) and nystroem.n_components >= shape[0]:
        return "it keeps all of X"
    return None


@fits("Nystroem", obstacle=_nystroem_obstacle)
def _nystroem(nystroem: Any, X: Batches, y: Any) -> None:
    if is_narrowed(X):
        column_moments(X)  # raises if float32 has blurred the rows
    else:
        require_finite(X)
    shuffled = check_random_state(nystroem.random_state).permutation(X.shape[0])
    drawn = shuffled[: nystroem.n_components].astype(np.int64)
    rows = some_rows(X, drawn)
    with parameters(nystroem, random_state=_Unshuffled(0)):
        solve(nystroem, rows.astype(in_numpy(X.dtype)))
    nystroem.component_indices_ = drawn
    if is_narrowed(X):
        require_conditioning(nystroem.normalization_)
