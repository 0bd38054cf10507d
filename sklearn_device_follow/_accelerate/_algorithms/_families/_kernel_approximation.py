"""Feature maps that approximate a kernel."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from ...._arrays._dtypes import in_numpy
from ...._arrays._operations import Array
from ...._arrays._utils._reversible import with_attributes
from ...._follow.interface import (
    FLOAT32,
    NYSTROEM_DTYPE,
    Dtypes,
    PrecisionError,
    promoted,
)
from .._batches import Batches
from .._kernel_functions import KernelFunction, KernelRows, is_covered, kernel_rows
from .._math import eps_of
from .._precision import FEWER_COMPONENTS, TOLERANCE, require_conditioning
from .._solving import blank, fit_from_shape, fits, narrow, solve
from .._specs import Answer, declare, prepares, register
from .._summaries._blocks import is_narrowed, require_finite, some_rows
from .._summaries._columns import column_moments
from .._work import products

declare(
    """
    Nystroem: coef0 degree gamma kernel kernel_params n_components n_jobs random_state
    RBFSampler: gamma n_components random_state
    """,
    work=products,
)


# Beyond this, the normalization magnifies float32's rounding to about 0.1%.
_MAX_CONDITION = 1e5


class _Waves(NamedTuple):
    weights: Array
    offset: Array
    amplitude: float
    narrowed: bool


@prepares("random_weights_ random_offset_", "n_components")
def _waves(model: Any, dtypes: Dtypes) -> _Waves:
    amplitude = float(2 / model.n_components) ** 0.5
    weights, offset = model.random_weights_, model.random_offset_
    return _Waves(weights, offset, amplitude, dtypes.narrowed)


@register("RBFSampler", "transform", _waves, promoted("random_weights_"))
def _random_features(xp: Any, model: _Waves, X: Array) -> Answer:
    phases = X @ model.weights + model.offset
    answer = Answer(xp.cos(phases) * model.amplitude)
    if not model.narrowed:
        return answer
    return answer._replace(imprecise=xp.max(xp.abs(phases)) * eps_of(X) > TOLERANCE)


@prepares("components_ normalization_", "kernel kernel_params gamma coef0 degree")
def _nystroem(model: Any, dtypes: Dtypes) -> tuple[KernelRows, Array]:
    def parameter(name: str, default: float) -> float:
        given = getattr(model, name), (model.kernel_params or {}).get(name), default
        return float(next(value for value in given if value is not None))

    rows, normalization = model.components_, model.normalization_
    loses_digits = dtypes.narrowed and normalization.dtype != FLOAT32
    if loses_digits and np.linalg.cond(normalization) > _MAX_CONDITION:
        raise PrecisionError(
            f"the kernel of the components is too near singular for {dtypes.compute}",
            FEWER_COMPONENTS,
        )
    numbers = (
        parameter("gamma", 1 / rows.shape[1]),
        parameter("coef0", 1),
        parameter("degree", 3),
    )
    function = KernelFunction(model.kernel, *numbers)
    return kernel_rows(function, rows, dtypes, exact=True), normalization.T


@register(
    "Nystroem",
    "transform",
    _nystroem,
    NYSTROEM_DTYPE,
    when=lambda model, _: is_covered(model.kernel),
)
def _embed(xp: Any, model: tuple[KernelRows, Array], X: Array) -> Array:
    kernel, normalization = model
    return kernel(xp, X) @ normalization


@fits("RBFSampler")
def _rbf_sampler(sampler: Any, X: Batches, y: Any) -> None:
    if sampler.gamma != "scale":
        fit_from_shape(sampler, X, y)
        return
    (moments,) = column_moments(X)
    variance = moments.variance.mean() + np.var(moments.mean - moments.mean[0])
    with with_attributes(
        sampler, gamma=1 / (X.shape[1] * variance) if variance else 1.0
    ):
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
def _fit_nystroem(nystroem: Any, X: Batches, y: Any) -> None:
    if is_narrowed(X):
        column_moments(X)  # raises if float32 has blurred the rows
    else:
        require_finite(X)
    shuffled = check_random_state(nystroem.random_state).permutation(X.shape[0])
    drawn = shuffled[: nystroem.n_components].astype(np.int64)
    rows = some_rows(X, drawn)
    with with_attributes(nystroem, random_state=_Unshuffled(0)):
        solve(nystroem, rows.astype(in_numpy(X.dtype)))
    nystroem.component_indices_ = drawn
    if is_narrowed(X):
        require_conditioning(nystroem.normalization_)
