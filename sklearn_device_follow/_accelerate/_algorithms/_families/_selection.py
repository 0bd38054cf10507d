"""Feature selectors."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special
from sklearn.utils import get_tags

from ...._arrays._operations import Array, example_shape, take
from ...._follow.interface import Dtypes, PrecisionError, as_given, is_sklearns
from .._batches import Batches
from .._precision import require_stable_sums
from .._prepared import positions
from .._sklearn_fits import with_methods
from .._solving import blank, check_y, fits, in_float64, rows_by_class, solve
from .._specs import (
    Answer,
    covered_class,
    declare,
    find,
    in_fit,
    overrides,
    prepares,
    register,
)
from .._summaries._blocks import computes_in
from .._summaries._columns import Moments, column_extremes, column_moments, column_sums

declare("""
    GenericUnivariateSelect: mode param score_func
    RFE: estimator importance_getter n_features_to_select step verbose
    RFECV: cv estimator importance_getter min_features_to_select n_jobs scoring step
        verbose
    SelectFdr: alpha score_func
    SelectFpr: alpha score_func
    SelectFromModel: estimator importance_getter max_features norm_order prefit
        threshold
    SelectFwe: alpha score_func
    SelectKBest: k score_func
    SelectPercentile: percentile score_func
    SequentialFeatureSelector: cv direction estimator n_features_to_select n_jobs
        scoring tol
    """)
declare("VarianceThreshold: threshold", asks_for_floats=in_fit)


_SELECTORS = """
    GenericUnivariateSelect RFE RFECV SelectFdr SelectFpr SelectFromModel SelectFwe
    SelectKBest SelectPercentile SequentialFeatureSelector VarianceThreshold
"""
_ARRAYS = "scores_ pvalues_ support_ variances_"
_NONE_SELECTED = (
    "No features were selected: either the data is too noisy or the selection test too "
    "strict."
)


def _support(model: Any) -> Any:
    return model.get_support()


def _refuses_nan(model: Any) -> bool:
    """Tell whether a selector checks values. If it allows NaN, infinity passes too."""
    return not get_tags(model).input_tags.allow_nan


@prepares(_ARRAYS, support=_support)
def _selected(model: Any, dtypes: Dtypes) -> tuple[Array, int]:
    return positions(np.flatnonzero(model.support)), len(model.support)


@register(_SELECTORS, "transform", _selected, as_given, finite=_refuses_nan)
def _select(xp: Any, model: tuple[Array, int], X: Array) -> Answer:
    columns, width = model
    if example_shape(X)[1] != width:  # with a prefit model, nothing else has checked
        raise ValueError(f"X has {X.shape[1]} columns, not {width}.")
    if example_shape(columns) == (0,):
        return Answer(X[:, :0], warning=_NONE_SELECTED)
    return Answer(take(X, columns, 1))


@prepares(_ARRAYS, support=_support)
def _sources(model: Any, dtypes: Dtypes) -> Array:
    return positions(np.where(model.support, np.cumsum(model.support), 0))


@register(
    _SELECTORS,
    "inverse_transform",
    _sources,
    as_given,
    width=lambda model: int(_support(model).sum()),
)
def _fill_with_zeros(xp: Any, sources: Array, X: Array) -> Array:
    return take(xp.concat([xp.zeros_like(X[:, :1]), X], axis=1), sources, 1)


def _inner(model: Any) -> Any:
    return getattr(model, "estimator_", model.estimator)


def _register_delegation(method: str) -> None:
    """Cover a method that recursive feature elimination hands to its estimator."""

    def is_covered(model: Any, arguments: Mapping[str, Any]) -> bool:
        inner = _inner(model)
        cls = covered_class(type(inner))
        if cls is None or overrides(inner, cls, {method}):
            return False
        return find(inner, method, arguments) is not None

    options: Any = {"when": is_covered, "finite": _refuses_nan, "then": _inner}
    register("RFE RFECV", method, _selected, as_given, **options)(_select)


for _method in "predict", "predict_proba", "predict_log_proba", "decision_function":
    _register_delegation(_method)


@fits("VarianceThreshold")
def _variance_threshold(selector: Any, X: Batches, y: Any) -> None:
    X = in_float64(X)
    (moments,) = column_moments(X, missing=math.nan)
    variances = np.where(moments.weight > 0, moments.variance, np.nan)
    if selector.threshold == 0 and np.nanmax(variances, initial=0) > 4:
        # scikit-learn keeps the range where that is less, which needs a range over 4.
        ranges = np.where(moments.n_missing, np.nan, np.ptp(column_extremes(X), axis=0))
        variances = np.fmin(variances, ranges)
    # Rows of which it keeps the same columns, for its error if it keeps none.
    is_kept = variances > selector.threshold
    rows = np.outer([0, 1][: X.shape[0]], is_kept * 4 * (selector.threshold + 1))
    solve(selector, np.where(np.isnan(variances), np.nan, rows))
    selector.variances_ = variances


def _with_exact_ties(X: Batches, scores: Array) -> Array:
    """Equate scores that differ by rounding, since discrete columns tie in NumPy."""
    order = np.argsort(scores)
    ordered = scores[order]
    tolerance = 1e-12 if computes_in(X) == "float64" else 1e-6
    roots = np.sqrt(ordered)  # a score is the square of a difference that is rounded
    is_new = ~np.isclose(roots[1:], roots[:-1], tolerance, tolerance)
    firsts = np.maximum.accumulate(np.arange(len(scores)) * np.append(True, is_new))
    return ordered[firsts][np.argsort(order)]


def _f_classif(X: Batches, y: Array) -> tuple[Array, Array]:
    found = column_moments(X, groups=rows_by_class(y)[1])
    mean, variance = (whole := Moments.merge(found)).mean, whole.variance
    require_stable_sums(mean**2, variance)  # scikit-learn does not centre X
    between = sum(each.weight * (each.mean - mean) ** 2 for each in found)
    within = sum(each.weight * each.variance for each in found)
    freedoms = len(found) - 1, len(y) - len(found)
    between, within = between / np.float64(freedoms[0]), within / freedoms[1]
    if not (np.all(between) or np.all(within)):
        message = f"Features {np.flatnonzero(within == 0)} are constant."
        warnings.warn(message, UserWarning, stacklevel=2)
    scores = _with_exact_ties(X, between / within)
    return scores, special.fdtrc(*freedoms, scores)


def _f_regression(X: Batches, y: Array) -> tuple[Array, Array]:
    X, y = in_float64(X), y.astype(np.float64) - y[0]
    y -= y.mean()
    (moments,) = column_moments(X, y=y / (np.linalg.norm(y) or 1))
    require_stable_sums(moments.mean**2, moments.variance)
    squares = moments.weight * moments.variance
    explained = np.minimum(moments.product**2 / np.where(squares == 0, 1, squares), 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = _with_exact_ties(X, explained / (1 - explained) * (len(y) - 2))
    pvalues = special.fdtrc(1, len(y) - 2, scores)
    return np.nan_to_num(scores), np.where(np.isnan(scores), 1.0, pvalues)


def _chi2(X: Batches, y: Array) -> tuple[Array, Array]:
    from sklearn.feature_selection import chi2

    classes, groups = rows_by_class(y)
    observed, least = column_sums(X, None, groups)
    chi2(np.full((len(classes), 1), min(least, 1.0) or 1.0), classes)  # for its errors
    expected = np.outer([len(rows) / len(y) for rows in groups], observed.sum(axis=0))
    with np.errstate(invalid="ignore"):
        scores = np.sum((observed - expected) ** 2 / expected, axis=0)
    scores = scores if len(classes) > 1 else scores * np.nan
    return scores, special.chdtrc(len(classes) - 1, scores)


_TESTS = {"f_classif": _f_classif, "f_regression": _f_regression, "chi2": _chi2}


def _test_obstacle(selector: Any, shape: tuple[int, ...]) -> str | None:
    test = selector.score_func
    if getattr(test, "__name__", None) in _TESTS and is_sklearns(test):
        return None
    return "score_func is none of f_classif, f_regression and chi2"


@fits(
    "SelectKBest SelectPercentile SelectFpr SelectFdr SelectFwe "
    "GenericUnivariateSelect",
    obstacle=_test_obstacle,
)
def _univariate(selector: Any, X: Batches, y: Any) -> None:
    name = selector.score_func.__name__
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        raise PrecisionError("y has several columns", "Use one.")
    result = _TESTS[name](X, check_y(selector, X, y, y_numeric=name == "f_regression"))
    with with_methods(selector, score_func=lambda X, y: result):
        solve(selector, blank(X, 1), [0])
