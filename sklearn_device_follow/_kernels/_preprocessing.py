"""Scalers, and the other transformers of ``sklearn.preprocessing``."""

import itertools
from typing import Any

import numpy as np

from .._arrays._backends import Array
from .._sklearn_compat.fitted import POLYNOMIAL_DEGREES
from ._call import Call, Split
from ._math import divide_by_norms, sqrt, squared_norms
from ._table import register

_BOTH = "transform inverse_transform"


def _scaler_input(call: Call) -> Array:
    width = None if call.method == "transform" else call.estimator.n_features_in_
    return call.validate(call.any_float, finite="allow-nan", n_features=width)


def _standardize(call: Call, X: Array, center: Split | None, scale: Any) -> Array:
    if call.method == "transform":
        X = X if center is None else center.subtracted_from(X)
        return X if scale is None else X / scale
    X = X if scale is None else X * scale
    return X if center is None else center.added_to(X)


def _half_precision(call: Call, values: Any) -> Array:
    return call.upload(values.astype(np.float16))


@register("StandardScaler", _BOTH, ["mean_", "scale_"], accepts=["copy"])
def _standard(call: Call) -> Array:
    model, X = call.estimator, _scaler_input(call)
    # This scaler alone rounds its arrays to the dtype of X before it uses them.
    rounded = _half_precision if call.result_dtype == np.float16 else Call.upload
    center = None
    if model.with_mean and call.narrowed:
        center = call.cached(Call.upload_split, "mean_")
    elif model.with_mean:
        center = Split(call.cached(rounded, "mean_"), None)
    scale = call.cached(rounded, "scale_") if model.with_std else None
    return _standardize(call, X, center, scale)


@register("RobustScaler", _BOTH, ["center_", "scale_"])
def _robust(call: Call) -> Array:
    model, X = call.estimator, _scaler_input(call)
    center = call.cached(Call.upload_split, "center_") if model.with_centering else None
    scale = call.fitted("scale_") if model.with_scaling else None
    return _standardize(call, X, center, scale)


@register("MaxAbsScaler", _BOTH, ["scale_"])
def _max_abs(call: Call) -> Array:
    X = _standardize(call, _scaler_input(call), None, call.fitted("scale_"))
    clips = call.method == "transform" and call.estimator.clip
    return call.xp.clip(X, -1.0, 1.0) if clips else X


def _from_minimum(
    call: Call, scale: Any, shift: Any, minimum: Any
) -> tuple[Split, Array, Array]:
    """Write ``X * scale + shift`` as ``(X - minimum) * scale + start``."""
    dtype = np.result_type(scale, np.float64 if call.narrowed else call.dtype)
    start = shift + minimum.astype(dtype) * scale
    return call.upload_split(minimum), call.upload(scale), call.upload(start)


@register("MinMaxScaler", _BOTH, ["scale_", "min_", "data_min_"])
def _min_max(call: Call) -> Array:
    model, X = call.estimator, _scaler_input(call)
    minimum, scale, start = call.cached(_from_minimum, "scale_", "min_", "data_min_")
    if call.method == "inverse_transform":
        return minimum.added_to((X - start) / scale)
    X = minimum.subtracted_from(X) * scale + start
    return call.xp.clip(X, *map(float, model.feature_range)) if model.clip else X


@register(
    "Normalizer",
    "transform",
    accepts=["copy"],
    when=lambda model, _: model.norm in ("l1", "l2", "max"),
)
def _normalize(call: Call) -> Array:
    xp, norm, X = call.xp, call.estimator.norm, call.validate(call.any_float)
    if norm == "l2":
        return divide_by_norms(call, X, sqrt(xp, squared_norms(xp, X)))
    reduce = xp.sum if norm == "l1" else xp.max
    return divide_by_norms(call, X, reduce(xp.abs(X), axis=1))


@register(
    "Binarizer",
    "transform",
    accepts=["copy"],
    when=lambda model, _: (
        isinstance(model.threshold, int | float | np.number)
        and bool(np.isfinite(model.threshold))
    ),
)
def _binarize(call: Call) -> Array:
    X = call.validate(call.any_float)
    threshold = call.estimator.threshold
    exact = np.result_type(call.any_float, threshold).type(threshold)
    # Rounding the threshold down leaves the same values above it.
    rounded = exact.astype(call.dtype)
    if rounded > exact:
        rounded = np.nextafter(rounded, -np.inf)
    return call.astype(float(rounded) < X, call.input_dtype)


def _centering(call: Call, row_means: Any, overall_mean: Any) -> Split:
    return call.upload_split(row_means.astype(np.float64) - overall_mean)


@register("KernelCenterer", "transform", ["K_fit_rows_", "K_fit_all_"], ["copy"])
def _center_kernel(call: Call) -> Array:
    K = call.validate(call.any_float)
    center = call.cached(_centering, "K_fit_rows_", "K_fit_all_")
    return center.subtracted_from(K - call.xp.mean(K, axis=1, keepdims=True))


def _factors(
    call: Call, n_features: int, low: int, high: int, distinct: bool, bias: bool
) -> list[Array]:
    """Return the column of the first factor of each term, of the second, and so on.

    A term of lower degree is filled up with the column of ones, which follows X.
    """
    choose = (
        itertools.combinations if distinct else itertools.combinations_with_replacement
    )
    degrees = [0] * bias + list(range(max(low, 1), high + 1))
    terms = [
        term + (n_features,) * (max(high, 1) - degree)
        for degree in degrees
        for term in choose(range(n_features), degree)
    ]
    if len(terms) != call.estimator.n_output_features_:
        raise ValueError("The parameters were changed after fit.")
    return [call.upload_indices(columns) for columns in zip(*terms, strict=True)]


@register("PolynomialFeatures", "transform")
def _polynomial(call: Call) -> Array:
    xp, X = call.xp, call.validate(call.any_float)
    names = "n_features_in_", *POLYNOMIAL_DEGREES, "interaction_only", "include_bias"
    first, *others = call.cached(_factors, *names)
    X = xp.concat([X, xp.ones_like(X[:, :1])], axis=1)
    product = xp.take(X, first, axis=1)
    for columns in others:
        product = product * xp.take(X, columns, axis=1)
    return product
