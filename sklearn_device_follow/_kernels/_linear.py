"""Linear regressors and classifiers, and linear discriminant analysis."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays._backends import Array
from .._sklearn_compat.fitted import LDA_COMPONENTS, is_multilabel, link_name
from ._call import FLOAT64, Call
from ._math import Affine, affine, log_expit, log_softmax
from ._table import covered_class, register

_REGRESSORS = """
    ElasticNet ElasticNetCV HuberRegressor Lars LarsCV Lasso LassoCV LassoLars
    LassoLarsCV LassoLarsIC LinearRegression LinearSVR MultiTaskElasticNet
    MultiTaskElasticNetCV MultiTaskLasso MultiTaskLassoCV OrthogonalMatchingPursuit
    OrthogonalMatchingPursuitCV PassiveAggressiveRegressor QuantileRegressor Ridge
    RidgeCV SGDRegressor TheilSenRegressor
"""
_LDA = "LinearDiscriminantAnalysis"
_LOGISTIC = "LogisticRegression LogisticRegressionCV"
_CLASSIFIERS = f"""
    {_LDA} {_LOGISTIC} LinearSVC PassiveAggressiveClassifier Perceptron RidgeClassifier
    RidgeClassifierCV SGDClassifier
"""
_PROBABILITIES = "predict_proba predict_log_proba"
_ARRAYS = "coef_", "intercept_"
_HUGE = 1e3


def _scores(call: Call, *operands: Any, **center: Any) -> Array:
    model = call.estimator
    X = call.validate(call.promote(model.coef_, model.intercept_, *operands))
    scores = call.cached(affine, *_ARRAYS, **center)(X)
    if call.narrowed and not center:
        # A huge intercept is there to cancel an offset in X, and digits cancel with it.
        size = float(np.max(np.abs(model.intercept_)))
        if size > _HUGE * min(1.0, np.max(np.abs(model.coef_))):
            call.require_precision(size, call.xp.max(call.xp.abs(scores)))
    return scores


@register(_REGRESSORS, "predict", _ARRAYS)
def _regress(call: Call) -> Array:
    return _scores(call)


@register(
    "ARDRegression BayesianRidge",
    "predict",
    (*_ARRAYS, "X_offset_"),
    accepts=["return_std"],
    when=lambda model, arguments: arguments.get("return_std", False) is False,
)
def _regress_bayesian(call: Call) -> Array:
    return _scores(call, X_offset_=call.estimator.X_offset_)


@register(
    "GammaRegressor PoissonRegressor TweedieRegressor",
    "predict",
    _ARRAYS,
    when=lambda model, _: link_name(model) in (None, "log", "identity"),
)
def _regress_with_link(call: Call) -> Array:
    scores = _scores(call, call.wide_float)
    return call.xp.exp(scores) if link_name(call.estimator) == "log" else scores


@register(_CLASSIFIERS, "decision_function", _ARRAYS)
def _decision_function(call: Call) -> Array:
    model = call.estimator
    if _is_lda(model):
        scores = _scores(call, center=model.means_.mean(axis=0))
    else:
        scores = _scores(call)
    return scores[:, 0] if scores.ndim == 2 and scores.shape[1] == 1 else scores


def _relative_scores(call: Call) -> Array:
    """Return the decision function, less any large part that all classes share."""
    model = call.estimator
    if not (_is_lda(model) and len(model.coef_) > 1):
        return _decision_function(call)
    X = call.validate(call.promote(model.coef_, model.intercept_))
    return call.cached(_without_common_part, *_ARRAYS, "means_")(X)


def _without_common_part(call: Call, coef: Any, intercept: Any, means: Any) -> Affine:
    coef, intercept = coef.astype(np.float64), intercept.astype(np.float64)
    center = means.mean(axis=0)
    return affine(call, coef - coef.mean(axis=0), intercept - intercept.mean(), center)


def _is_lda(model: Any) -> bool:
    return getattr(covered_class(type(model)), "__name__", None) == _LDA


@register(_CLASSIFIERS, "predict", _ARRAYS, when=lambda m, _: not is_multilabel(m))
def _classify(call: Call) -> Array:
    scores = _relative_scores(call)
    if scores.ndim == 1:
        return call.astype(scores > 0, np.int64)
    return call.xp.argmax(scores, axis=1)


def _probabilities(call: Call, scores: Array) -> Array:
    """Return the softmax of scores, or its logarithm. One score is for two classes."""
    xp = call.xp
    if scores.ndim == 2:
        return _from_logs(call, log_softmax(xp, scores))
    logs = log_expit(xp, xp.stack([-scores, scores], axis=1))
    if call.method == "predict_proba":
        return xp.exp(logs)
    # scikit-learn gets the first probability by subtraction, so it is soon zero.
    if call.narrowed:
        is_lost = scores > -math.log(np.finfo(call.result_dtype).eps / 2)
        first = xp.where(is_lost, -math.inf, logs[:, 0])
    else:
        first = xp.log(1 - 1 / (1 + xp.exp(-scores)))
    return _from_logs(call, xp.stack([first, logs[:, 1]], axis=1))


def _from_logs(call: Call, logs: Array) -> Array:
    if call.method == "predict_proba":
        return call.xp.exp(logs)
    underflows = logs < math.log(np.finfo(call.result_dtype).smallest_subnormal)
    return call.xp.where(underflows, -math.inf, logs)


@register(_LOGISTIC, _PROBABILITIES, _ARRAYS)
def _logistic_probabilities(call: Call) -> Array:
    return _probabilities(call, _relative_scores(call))


@register(_LDA, _PROBABILITIES, _ARRAYS)
def _lda_probabilities(call: Call) -> Array:
    result = _logistic_probabilities(call)
    if call.method == "predict_proba":
        return result
    floor = math.log(np.finfo(call.result_dtype).smallest_normal)
    return call.xp.where(result == -math.inf, floor, result)


def _has_probabilities(model: Any, arguments: Mapping[str, Any]) -> bool:
    return model.loss in ("log_loss", "modified_huber")


@register("SGDClassifier", _PROBABILITIES, _ARRAYS, when=_has_probabilities)
def _sgd_probabilities(call: Call) -> Array:
    xp, scores = call.xp, _decision_function(call)
    if call.estimator.loss == "log_loss":
        if scores.ndim == 1:
            return _probabilities(call, scores)
        # Each class is fitted against the rest. If all round to zero, they are equal.
        logs = log_expit(xp, scores)
        limit = -math.log(np.finfo(call.result_dtype).max)
        all_zero = xp.all(logs < limit, axis=1, keepdims=True)
        return _probabilities(call, xp.where(all_zero, 0.0, logs))
    shares = (xp.clip(scores, -1.0, 1.0) + 1) / 2
    if scores.ndim == 1:
        call.result_dtype = FLOAT64
        shares = xp.stack([1 - shares, shares], axis=1)
    else:
        shares = xp.where(xp.all(shares == 0, axis=1, keepdims=True), 1.0, shares)
        shares = shares / xp.sum(shares, axis=1, keepdims=True)
    return shares if call.method == "predict_proba" else xp.log(shares)


@register(
    _LDA,
    "transform",
    ("scalings_", "xbar_"),
    when=lambda model, _: model.solver in ("svd", "eigen"),
)
def _lda_transform(call: Call) -> Array:
    model = call.estimator
    xbar = model.xbar_ if model.solver == "svd" else None
    X = call.validate(call.promote(model.scalings_, 0.0 if xbar is None else xbar))
    return call.cached(_lda_projection, "scalings_", LDA_COMPONENTS, xbar=xbar)(X)


def _lda_projection(call: Call, scalings: Any, n_components: int, xbar: Any) -> Affine:
    center = None if xbar is None else call.upload_split(xbar)
    return Affine(call.upload(scalings[:, :n_components]), center=center)
