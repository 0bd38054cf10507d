"""Imputation by a constant for each column."""

import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from .._arrays._backends import Array
from .._sklearn_compat.fitted import FILL_DTYPE, FIT_DTYPE
from ._call import FLOAT64, Call
from ._table import register


def _is_numeric(model: Any, arguments: Mapping[str, Any]) -> bool:
    return (
        isinstance(model.missing_values, Real)
        and isinstance(model.fill_value, Real | None)
        and getattr(model, FIT_DTYPE, FLOAT64).kind in "iuf"
        and isinstance(getattr(model, "statistics_", None), np.ndarray | None)
    )


def _find_missing(call: Call, X: Array) -> Array:
    marker = call.estimator.missing_values
    if marker != marker:
        return call.xp.isnan(X)
    in_numpy = np.asarray(marker).astype(call.result_dtype)
    on_device = in_numpy.astype(call.dtype)
    if in_numpy == marker and on_device == in_numpy:
        return on_device.item() == X
    return call.xp.zeros_like(X, dtype=call.xp.bool)  # no value of X can equal it


def _kept_columns(model: Any) -> Any:
    has_value = model.statistics_ == model.statistics_
    return np.flatnonzero(has_value | model.keep_empty_features)


@register("SimpleImputer", "transform", when=_is_numeric)
def _impute(call: Call) -> Array:
    xp, model = call.xp, call.estimator
    keeps_integers = model.strategy in ("most_frequent", "constant")
    dtype = call.input_dtype if keeps_integers else call.any_float
    marks_nan = model.missing_values != model.missing_values
    X = call.validate(dtype, finite="allow-nan" if marks_nan else True)
    fill_dtype = getattr(model, FILL_DTYPE)
    if dtype.kind == "b" or (
        model.strategy == "constant" and not np.can_cast(fill_dtype, dtype, "same_kind")
    ):
        raise TypeError(f"Values of {fill_dtype} cannot fill an X of {dtype}.")

    kept = _kept_columns(model)
    values = model.statistics_[kept].astype(fill_dtype).astype(dtype)
    # The values differ with the dtype of X, so each dtype has a name of its own.
    fill = call.cached(Call.upload, **{f"statistics_ as {dtype}": values})
    all_missing = missing = _find_missing(call, X)
    drops = len(kept) < X.shape[1]
    if drops:
        columns = call.cached(Call.upload_indices, columns=kept)
        X, missing = xp.take(X, columns, axis=1), xp.take(missing, columns, axis=1)
    X = xp.where(missing, fill, X)
    if model.add_indicator:
        columns = call.cached(
            Call.upload_indices, indicator_=model.indicator_.features_
        )
        indicator = xp.astype(xp.take(all_missing, columns, axis=1), X.dtype)
        X = xp.concat([X, indicator], axis=1)
    if drops:
        names = getattr(model, "feature_names_in_", np.arange(model.n_features_in_))
        warnings.warn(
            f"Skipping features without any observed values: {np.delete(names, kept)}. "
            "At least one non-missing value is needed for imputation with "
            f"strategy='{model.strategy}'.",
            stacklevel=1,
        )
    return X


def _is_invertible(model: Any, arguments: Mapping[str, Any]) -> bool:
    if not (model.add_indicator and _is_numeric(model, arguments)):
        return False
    is_fitted = hasattr(model, "statistics_")
    return not is_fitted or len(_kept_columns(model)) == len(model.statistics_)


@register("SimpleImputer", "inverse_transform", when=_is_invertible)
def _restore_missing(call: Call) -> Array:
    xp, model = call.xp, call.estimator
    width, features = len(model.statistics_), model.indicator_.features_
    total = width + len(features)
    X = call.validate(FLOAT64, finite=False, n_features=total)
    # A feature without an indicator looks at a further column, which is all False.
    sources = np.full(width, len(features))
    sources[features] = np.arange(len(features))
    indicators = xp.concat([X, xp.zeros_like(X[:, :1])], axis=1)[:, width:] != 0
    columns = call.cached(Call.upload_indices, indicator_columns=sources)
    missing = xp.take(indicators, columns, axis=1)
    if xp.any(xp.all(missing, axis=0)):
        raise ValueError(
            "scikit-learn shifts the columns after one that is all missing."
        )
    return xp.where(missing, float(model.missing_values), X[:, :width])
