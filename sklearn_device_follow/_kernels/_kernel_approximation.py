"""Feature maps that approximate a kernel."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays._backends import Array
from ._call import FLOAT32, Call
from ._distances import manhattan_distances, squared_distances, upload_points
from ._math import divide_by_norms, sqrt, squared_norms
from ._precision import FEWER_COMPONENTS, PrecisionError
from ._table import register

_KERNELS = "cosine", "laplacian", "linear", "poly", "polynomial", "rbf", "sigmoid"
# Beyond this, the normalization magnifies float32's rounding to about 0.1%.
_MAX_CONDITION = 1e5


@register("RBFSampler", "transform", ["random_weights_", "random_offset_"])
def _random_features(call: Call) -> Array:
    model = call.estimator
    X = call.validate(call.promote(model.random_weights_))
    phases = X @ call.fitted("random_weights_") + call.fitted("random_offset_")
    if call.narrowed:
        call.require_precision(call.xp.max(call.xp.abs(phases)), 1.0)
    return call.xp.cos(phases) * float(2 / model.n_components) ** 0.5


def _has_known_kernel(model: Any, arguments: Mapping[str, Any]) -> bool:
    return model.kernel in _KERNELS


def _parameter(model: Any, name: str, default: float) -> float:
    given = getattr(model, name), (model.kernel_params or {}).get(name), default
    return float(next(value for value in given if value is not None))


def _kernel(call: Call, X: Array) -> Array:
    xp, model = call.xp, call.estimator
    gamma = _parameter(model, "gamma", 1 / X.shape[1])
    if model.kernel in ("rbf", "laplacian"):
        measure = squared_distances if model.kernel == "rbf" else manhattan_distances
        points = call.cached(upload_points, "components_")
        return xp.exp(-gamma * measure(call, X, points))
    Y = call.fitted("components_")
    if model.kernel == "cosine":
        X, Y = (
            divide_by_norms(call, A, sqrt(xp, squared_norms(xp, A))) for A in (X, Y)
        )
    products = X @ Y.T
    if model.kernel in ("cosine", "linear"):
        return products
    products = gamma * products + _parameter(model, "coef0", 1)
    if model.kernel == "sigmoid":
        return xp.tanh(products)
    return products ** _parameter(model, "degree", 3)


def _normalization(call: Call, normalization: Any) -> Array:
    loses_digits = call.narrowed and normalization.dtype != FLOAT32
    if loses_digits and np.linalg.cond(normalization) > _MAX_CONDITION:
        raise PrecisionError(
            f"the kernel of the components is too near singular for {call.dtype}",
            FEWER_COMPONENTS,
        )
    return call.upload(normalization.T)


@register(
    "Nystroem", "transform", ["components_", "normalization_"], when=_has_known_kernel
)
def _nystroem(call: Call) -> Array:
    model = call.estimator
    dtype = call.promote(call.pairwise_dtype(model.components_), model.normalization_)
    X = call.validate(dtype)
    return _kernel(call, X) @ call.cached(_normalization, "normalization_")
