"""Scalers, and the other transformers of ``sklearn.preprocessing``."""

import copy
import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ...._arrays._dtypes import in_numpy
from ...._arrays._operations import Array, astype, take
from ...._follow.interface import FITS, Dtypes, any_float, as_given
from .._batches import Batches
from .._math import divide_by_norms, sqrt, squared_norms, tiny_norm
from .._precision import require_finite_model
from .._prepared import Split, positions
from .._solving import (
    WEIGHTS,
    blank,
    check_weights,
    fit_from_shape,
    fits,
    in_float64,
    solve,
)
from .._specs import always, declare, prepares, register
from .._summaries._columns import Moments, column_extremes, column_moments
from .._summaries._order import column_quantiles

declare("""
    Binarizer: copy threshold
    Normalizer: copy norm
    """)
declare(
    """
    KernelCenterer:
    MaxAbsScaler: clip copy
    MinMaxScaler: clip copy feature_range
    RobustScaler: copy quantile_range unit_variance with_centering with_scaling
    StandardScaler: copy with_mean with_std
    """,
    memory=lambda model, method, shape: shape[1] * (0.5 if method in FITS else 3),
    asks_for_floats=always,
)
declare(
    "PolynomialFeatures: degree include_bias interaction_only order",
    asks_for_floats=lambda model, method: method == "transform",
)


class _Scaler(NamedTuple):
    """The map ``(X - center) / scale + start``, clipped to ``limits``."""

    center: Split | None
    scale: Array | None
    start: Array | None = None
    limits: tuple[float, float] | None = None
    multiplies: bool = False  # by `scale`, instead of dividing


@prepares("mean_ scale_", "with_mean with_std")
def _standard(model: Any, dtypes: Dtypes) -> _Scaler:
    # This scaler alone rounds its arrays to the dtype of X before it uses them.
    mean = model.mean_.astype(dtypes.in_numpy) if model.with_mean else None
    scale = model.scale_.astype(dtypes.in_numpy) if model.with_std else None
    return _Scaler(None if mean is None else Split.of(mean, dtypes), scale)


@prepares("center_ scale_", "with_centering with_scaling")
def _robust(model: Any, dtypes: Dtypes) -> _Scaler:
    center = Split.of(model.center_, dtypes) if model.with_centering else None
    return _Scaler(center, model.scale_ if model.with_scaling else None)


@prepares("scale_", "clip")
def _max_abs(model: Any, dtypes: Dtypes) -> _Scaler:
    return _Scaler(None, model.scale_, limits=(-1.0, 1.0) if model.clip else None)


@prepares("scale_ min_ data_min_", "clip feature_range")
def _min_max(model: Any, dtypes: Dtypes) -> _Scaler:
    """Write ``X * scale_ + min_`` as ``(X - data_min_) * scale_ + start``."""
    require_finite_model(model.scale_[~np.isnan(model.scale_)])  # NaN: an empty column
    dtype = np.result_type(model.scale_, float if dtypes.narrowed else dtypes.compute)
    start = model.min_ + model.data_min_.astype(dtype) * model.scale_
    low, high = map(float, model.feature_range)
    limits = (low, high) if model.clip else None
    return _Scaler(Split.of(model.data_min_, dtypes), model.scale_, start, limits, True)


def _scale(xp: Any, model: _Scaler, X: Array) -> Array:
    center, scale, start, limits, multiplies = model
    if center is not None:
        X = center.subtracted_from(X)
    if scale is not None:
        X = X * scale if multiplies else X / scale
    if start is not None:
        X = X + start
    return X if limits is None else xp.clip(X, *limits)


def _unscale(xp: Any, model: _Scaler, X: Array) -> Array:
    center, scale, start, _, multiplies = model
    if start is not None:
        X = X - start
    if scale is not None:
        X = X / scale if multiplies else X * scale
    return X if center is None else center.added_to(X)


def _register_scaler(
    name: str, preparation: Any, accepts: tuple[str, ...] = ()
) -> None:
    options: Any = {"accepts": accepts, "finite": "allow-nan", "in_place": True}
    register(name, "transform", preparation, any_float, **options)(_scale)
    options["width"] = lambda model: model.n_features_in_
    register(name, "inverse_transform", preparation, any_float, **options)(_unscale)


_register_scaler("StandardScaler", _standard, ("copy",))
_register_scaler("RobustScaler", _robust)
_register_scaler("MaxAbsScaler", _max_abs)
_register_scaler("MinMaxScaler", _min_max)


@prepares(constants="norm")
def _norm(model: Any, dtypes: Dtypes) -> tuple[str, float]:
    return model.norm, tiny_norm(dtypes)


@register(
    "Normalizer",
    "transform",
    _norm,
    any_float,
    accepts=["copy"],
    when=lambda model, _: model.norm in ("l1", "l2", "max"),
    in_place=True,
)
def _normalize(xp: Any, model: tuple[str, float], X: Array) -> Array:
    norm, tiny = model
    if norm == "l2":
        return divide_by_norms(xp, X, sqrt(xp, squared_norms(xp, X)), tiny)
    reduce = xp.sum if norm == "l1" else xp.max
    return divide_by_norms(xp, X, reduce(xp.abs(X), axis=1), tiny)


@prepares(constants="threshold")
def _threshold(model: Any, dtypes: Dtypes) -> tuple[float, Dtypes]:
    exact = np.result_type(dtypes.in_numpy, model.threshold).type(model.threshold)
    # Rounding the threshold down leaves the same values above it. If X itself was
    # rounded, the threshold is rounded alike, so that values equal to it stay so.
    rounded = exact.astype(dtypes.compute)
    if rounded > exact and dtypes.given != "float64":
        rounded = np.nextafter(rounded, -np.inf)
    return float(rounded), dtypes


@register(
    "Binarizer",
    "transform",
    _threshold,
    any_float,
    result=as_given,
    accepts=["copy"],
    when=lambda model, _: (
        isinstance(model.threshold, int | float | np.number)
        and bool(np.isfinite(model.threshold))
    ),
    in_place=True,
)
def _binarize(xp: Any, model: tuple[float, Dtypes], X: Array) -> Array:
    threshold, dtypes = model
    return astype(threshold < X, dtypes.result or dtypes.compute)


@prepares("K_fit_rows_ K_fit_all_")
def _centering(model: Any, dtypes: Dtypes) -> Split:
    return Split.of(model.K_fit_rows_.astype(np.float64) - model.K_fit_all_, dtypes)


@register("KernelCenterer", "transform", _centering, any_float, ["copy"], in_place=True)
def _center_kernel(xp: Any, center: Split, K: Array) -> Array:
    return center.subtracted_from(K - xp.mean(K, axis=1, keepdims=True))


@prepares(
    constants="n_features_in_ n_output_features_ interaction_only include_bias "
    "_min_degree _max_degree"
)
def _factors(model: Any, dtypes: Dtypes) -> tuple[Array, ...]:
    """Return the column of the first factor of each term, of the second, and so on.

    A term of lower degree is filled up with the column of ones, which follows X.
    """
    low, high = model._min_degree, model._max_degree
    n_features, choose = model.n_features_in_, itertools.combinations_with_replacement
    degrees = [0] * model.include_bias + list(range(max(low, 1), high + 1))
    terms = [
        term + (n_features,) * (max(high, 1) - degree)
        for degree in degrees
        for term in (itertools.combinations if model.interaction_only else choose)(
            range(n_features), degree
        )
    ]
    if len(terms) != model.n_output_features_:
        raise ValueError("The parameters were changed after fit.")
    return tuple(map(positions, zip(*terms, strict=True)))


@register("PolynomialFeatures", "transform", _factors, any_float)
def _polynomial(xp: Any, factors: tuple[Array, ...], X: Array) -> Array:
    X = xp.concat([X, xp.ones_like(X[:, :1])], axis=1)
    product = take(X, factors[0], 1)
    for columns in factors[1:]:
        product = product * take(X, columns, 1)
    return product


def _float_dtype(X: Batches) -> Any:
    """Return the dtype in which a scaler reads X."""
    dtype = np.dtype(in_numpy(X.dtype))
    return dtype if dtype.kind == "f" else np.dtype(np.float64)


def standard_scale(variance: Array, mean: Array, n_samples: Any) -> Array:
    """Return the ``scale_`` of a ``StandardScaler``."""
    from sklearn.preprocessing._data import _handle_zeros_in_scale, _is_constant_feature

    is_constant = _is_constant_feature(variance, mean, n_samples)
    return _handle_zeros_in_scale(variance**0.5, constant_mask=is_constant)


def _standard_scaler(
    method: str, scaler: Any, X: Batches, y: Any, sample_weight: Any = None
) -> None:
    weights = check_weights(X, sample_weight)
    (moments,) = column_moments(in_float64(X), weights, missing=math.nan)
    zeros = np.zeros(X.shape[1])
    before = copy.deepcopy(vars(scaler)) if method == "partial_fit" else {}
    solve(scaler, blank(X, 1), method=method)  # checks the columns, and sets the rest
    seen = zeros + before.get("n_samples_seen_", 0)
    if scaler.with_mean or scaler.with_std:
        mean, variance = (before.get(name) for name in ("mean_", "var_"))
        known = np.nan_to_num([zeros if v is None else v for v in (mean, variance)])
        past = Moments(seen, known[0], known[1], zeros, zeros)
        seen, mean, variance, _, _ = Moments.merge([past, moments])
        with np.errstate(invalid="warn"):  # as NumPy does for a column of NaN
            mean = mean + 0 / seen
        scaler.mean_ = mean
        if scaler.with_std:
            scaler.var_ = np.where(seen == 0, np.nan, variance)
            scaler.scale_ = standard_scale(scaler.var_, mean, seen)
    else:
        dtype = np.int64 if weights is None else _float_dtype(X)
        seen = (seen + X.shape[0] - moments.n_missing).astype(dtype)
    scaler.n_samples_seen_ = seen[0] if np.all(seen == seen[0]) else seen


def _range_scaler(method: str, scaler: Any, X: Batches, y: Any) -> None:
    extremes = column_extremes(X).astype(_float_dtype(X))
    solve(scaler, extremes, method=method)
    scaler.n_samples_seen_ += X.shape[0] - len(extremes)


for _method in "fit", "partial_fit":
    fits("StandardScaler", _method, WEIGHTS)(
        functools.partial(_standard_scaler, _method)
    )
    fits("MinMaxScaler MaxAbsScaler", _method)(
        functools.partial(_range_scaler, _method)
    )


@fits("RobustScaler")
def _robust_scaler(scaler: Any, X: Batches, y: Any) -> None:
    from scipy.stats import norm
    from sklearn.preprocessing._data import _handle_zeros_in_scale

    solve(scaler, blank(X, 1))  # checks the range
    low, high = np.divide(scaler.quantile_range, 100)
    quantiles = column_quantiles(X, (low, 0.5, high), math.nan)
    solve(scaler, quantiles[1:2].astype(_float_dtype(X)))
    if scaler.with_scaling:
        spread = (quantiles[2] - quantiles[0]).astype(scaler.scale_.dtype)
        scaler.scale_ = _handle_zeros_in_scale(spread)
        if scaler.unit_variance:
            scaler.scale_ = scaler.scale_ / (norm.ppf(high) - norm.ppf(low))


fits("PolynomialFeatures Normalizer Binarizer")(fit_from_shape)
