"""Imputation by a constant for each column."""

import numbers
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ...._arrays._dtypes import in_numpy
from ...._arrays._operations import Array, has_values, take
from ...._follow.interface import FLOAT64, Dtypes, any_float, float64
from .._batches import Batches
from .._prepared import positions
from .._solving import fits, solve
from .._specs import Answer, declare, prepares, register
from .._summaries._columns import column_moments
from .._summaries._order import column_modes, column_quantiles

declare(
    """
    SimpleImputer: add_indicator copy fill_value keep_empty_features missing_values
        strategy
    """,
    asks_for_floats=lambda imputer, method: imputer.strategy in ("mean", "median"),
)


class _Imputer(NamedTuple):
    marker: float | None  # None if no value of X can equal it
    fill: Array
    kept: Array | None  # the columns, if some are dropped
    indicated: Array | None  # the columns that get an indicator
    warning: str | None


def _is_numeric(model: Any, arguments: Mapping[str, Any]) -> bool:
    return (
        isinstance(model.missing_values, Real)
        and isinstance(model.fill_value, Real | None)
        and getattr(model, "_fit_dtype", FLOAT64).kind in "iuf"
        and isinstance(getattr(model, "statistics_", None), np.ndarray | None)
    )


def _kept_columns(model: Any) -> Any:
    has_value = model.statistics_ == model.statistics_
    return np.flatnonzero(has_value | model.keep_empty_features)


def _indicated(model: Any) -> Any:
    return model.indicator_.features_ if model.add_indicator else None


def _marker(marker: Any, dtypes: Dtypes) -> Any:
    if marker != marker:
        return marker
    in_numpy = np.asarray(marker).astype(dtypes.in_numpy)
    on_device = in_numpy.astype(dtypes.compute)
    # If X was rounded on its way here, so were the markers in it.
    is_held = on_device == in_numpy or dtypes.given == "float64"
    return on_device.item() if in_numpy == marker and is_held else None


@prepares(
    constants="statistics_ missing_values strategy keep_empty_features _fill_dtype",
    indicated=_indicated,
    names=lambda model: list(getattr(model, "feature_names_in_", ())),
)
def _imputer(model: Any, dtypes: Dtypes) -> _Imputer:
    dtype, fill_dtype = np.dtype(dtypes.in_numpy), model._fill_dtype
    if dtype.kind == "b" or (
        model.strategy == "constant" and not np.can_cast(fill_dtype, dtype, "same_kind")
    ):
        raise TypeError(f"Values of {fill_dtype} cannot fill an X of {dtype}.")
    kept, width, warning = _kept_columns(model), len(model.statistics_), None
    if len(kept) < width:
        names = np.array(model.names, object) if model.names else np.arange(width)
        warning = (
            f"Skipping features without any observed values: {np.delete(names, kept)}. "
            "At least one non-missing value is needed for imputation with "
            f"strategy='{model.strategy}'."
        )
    return _Imputer(
        _marker(model.missing_values, dtypes),
        model.statistics_[kept].astype(fill_dtype).astype(dtype),
        positions(kept) if warning else None,
        None if model.indicated is None else positions(model.indicated),
        warning,
    )


def _dtype(model: Any, given: Any) -> Any:
    keeps_integers = model.strategy in ("most_frequent", "constant")
    return given if keeps_integers else any_float(model, given)


@register(
    "SimpleImputer",
    "transform",
    _imputer,
    _dtype,
    when=_is_numeric,
    finite=lambda m: m.missing_values == m.missing_values or "allow-nan",
    in_place=True,
)
def _impute(xp: Any, model: _Imputer, X: Array) -> Answer:
    if model.marker is None:
        all_missing = xp.zeros_like(X, dtype=xp.bool)
    else:
        all_missing = xp.isnan(X) if model.marker != model.marker else model.marker == X
    missing = all_missing
    if model.kept is not None:
        X, missing = (take(array, model.kept, 1) for array in (X, missing))
    X = xp.where(missing, model.fill, X)
    if model.indicated is not None:
        indicator = take(all_missing, model.indicated, 1)
        X = xp.concat([X, xp.astype(indicator, X.dtype)], axis=1)
    return Answer(X, warning=model.warning)


def _is_invertible(model: Any, arguments: Mapping[str, Any]) -> bool:
    if not (model.add_indicator and _is_numeric(model, arguments)):
        return False
    is_fitted = hasattr(model, "statistics_")
    return not is_fitted or len(_kept_columns(model)) == len(model.statistics_)


@prepares(constants="statistics_ missing_values", indicated=_indicated)
def _indicator_columns(model: Any, dtypes: Dtypes) -> tuple[Array, float]:
    # A feature without an indicator looks at a further column, which is all False.
    sources = np.full(len(model.statistics_), len(model.indicated))
    sources[model.indicated] = np.arange(len(model.indicated))
    return positions(sources), float(model.missing_values)


@register(
    "SimpleImputer",
    "inverse_transform",
    _indicator_columns,
    float64,
    when=_is_invertible,
    finite=False,
    width=lambda model: len(model.statistics_) + len(_indicated(model)),
)
def _restore_missing(xp: Any, model: tuple[Array, float], X: Array) -> Array:
    columns, marker = model
    width = columns.shape[0]
    indicators = xp.concat([X, xp.zeros_like(X[:, :1])], axis=1)[:, width:] != 0
    missing = take(indicators, columns, 1)
    if has_values(X) and xp.any(xp.all(missing, axis=0)):
        raise ValueError(
            "scikit-learn shifts the columns after one that is all missing."
        )
    return xp.where(missing, marker, X[:, :width])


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
