"""Scalers, and the other transformers of ``sklearn.preprocessing``."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._operations import Array, astype
from ..._sklearn_compat.fitted import POLYNOMIAL_DEGREES
from .._math import divide_by_norms, sqrt, squared_norms, tiny_norm
from .._precision import Dtypes, require_finite_model
from .._promotion import any_float, as_given
from .._table import prepares, register
from .._upload import Split, positions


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
    + " ".join(POLYNOMIAL_DEGREES)
)
def _factors(model: Any, dtypes: Dtypes) -> tuple[Array, ...]:
    """Return the column of the first factor of each term, of the second, and so on.

    A term of lower degree is filled up with the column of ones, which follows X.
    """
    low, high = (getattr(model, name) for name in POLYNOMIAL_DEGREES)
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
    product = xp.take(X, factors[0], axis=1)
    for columns in factors[1:]:
        product = product * xp.take(X, columns, axis=1)
    return product
