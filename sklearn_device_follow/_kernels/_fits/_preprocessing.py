"""Scalers and the simple imputer."""

import copy
import functools
import math
import numbers
from typing import Any

import numpy as np

from ..._arrays._dtypes import in_numpy
from ..._sklearn_compat import fitting
from .._batches import Batches
from .._summaries import (
    Moments,
    column_extremes,
    column_modes,
    column_moments,
    column_quantiles,
)
from ._solving import WEIGHTS, blank, check_weights, fits, in_float64, solve


def _float_dtype(X: Batches) -> Any:
    """Return the dtype in which a scaler reads X."""
    dtype = np.dtype(in_numpy(X.dtype))
    return dtype if dtype.kind == "f" else np.dtype(np.float64)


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
            scaler.scale_ = fitting.standard_scale(scaler.var_, mean, seen)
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

    solve(scaler, blank(X, 1))  # checks the range
    low, high = np.divide(scaler.quantile_range, 100)
    quantiles = column_quantiles(X, (low, 0.5, high), math.nan)
    solve(scaler, quantiles[1:2].astype(_float_dtype(X)))
    if scaler.with_scaling:
        spread = (quantiles[2] - quantiles[0]).astype(scaler.scale_.dtype)
        scaler.scale_ = fitting.nonzero_scale(spread)
        if scaler.unit_variance:
            scaler.scale_ = scaler.scale_ / (norm.ppf(high) - norm.ppf(low))


def _imputer_obstacle(imputer: Any, shape: tuple[int, ...]) -> str | None:
    if callable(imputer.strategy):
        return "its strategy is a function of each column"
    if not isinstance(imputer.missing_values, numbers.Real):
        return "missing_values is not a number"
    return None


@fits("SimpleImputer", obstacle=_imputer_obstacle)
def _simple_imputer(imputer: Any, X: Batches, y: Any) -> None:
    missing = float(imputer.missing_values)
    (moments,) = column_moments(X, missing=missing)
    # Two rows show scikit-learn which columns lack some values, and which lack all.
    is_present = np.array([moments.weight > 0, moments.n_missing == 0])
    rows = np.where(is_present, float(missing == 0), missing)
    solve(imputer, rows.astype(in_numpy(X.dtype)))
    if imputer.strategy == "constant":
        return
    if imputer.strategy == "mean":
        statistics = moments.mean
    elif imputer.strategy == "median":
        (statistics,) = column_quantiles(X, (0.5,), missing)
    else:
        statistics = column_modes(X, missing)
    np.copyto(imputer.statistics_, statistics, where=is_present[0])
