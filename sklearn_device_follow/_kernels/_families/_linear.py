"""Linear regressors and classifiers, and linear discriminant analysis."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._operations import Array, example_shape
from ..._sklearn_compat.fitted import LDA_COMPONENTS, is_multilabel, link_name
from .._math import (
    Affine,
    affine,
    affine_around,
    as_positions,
    choose,
    log_expit,
    log_softmax,
    tie_tolerance,
)
from .._precision import Dtypes
from .._promotion import FLOAT64, promoted, wide_float
from .._table import Answer, prepares, register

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
    {_LOGISTIC} LinearSVC PassiveAggressiveClassifier Perceptron RidgeClassifier
    RidgeClassifierCV SGDClassifier
"""
_PROBABILITIES = "predict_proba predict_log_proba"
_ARRAYS = "coef_ intercept_"
_DTYPE = promoted(_ARRAYS)


@prepares(_ARRAYS)
def _linear(model: Any, dtypes: Dtypes) -> Affine:
    return affine(dtypes, model.coef_.T, model.intercept_)


@prepares(f"{_ARRAYS} X_offset_")
def _bayesian(model: Any, dtypes: Dtypes) -> Affine:
    return affine_around(dtypes, model.coef_, model.intercept_, model.X_offset_)


@prepares(f"{_ARRAYS} means_")
def _lda(model: Any, dtypes: Dtypes) -> Affine:
    center = model.means_.mean(axis=0)
    return affine_around(dtypes, model.coef_, model.intercept_, center)


@prepares(f"{_ARRAYS} means_")
def _relative_lda(model: Any, dtypes: Dtypes) -> Affine:
    """Leave out the large part that the scores of all classes share."""
    coef, intercept = model.coef_.astype(float), model.intercept_.astype(float)
    if len(coef) > 1:  # a class whose prior is zero has an infinite intercept
        coef = coef - coef.mean(axis=0)
        intercept = intercept - intercept.mean(where=np.isfinite(intercept))
    return affine_around(dtypes, coef, intercept, model.means_.mean(axis=0))


@prepares("scalings_ xbar_", f"solver {LDA_COMPONENTS}")
def _lda_projection(model: Any, dtypes: Dtypes) -> Affine:
    weights = model.scalings_[:, : getattr(model, LDA_COMPONENTS)]
    return affine(
        dtypes, weights, center=model.xbar_ if model.solver == "svd" else None
    )


@register(
    _LDA,
    "transform",
    _lda_projection,
    promoted("scalings_ xbar_"),
    when=lambda model, _: model.solver in ("svd", "eigen"),
)
@register(
    "ARDRegression BayesianRidge",
    "predict",
    _bayesian,
    _DTYPE,
    accepts=["return_std"],
    when=lambda model, arguments: arguments.get("return_std", False) is False,
)
@register(_REGRESSORS, "predict", _linear, _DTYPE)
def _regress(xp: Any, model: Affine, X: Array, return_std: bool = False) -> Answer:
    return model.checked(xp, X)


@prepares(_ARRAYS, link=link_name)
def _with_link(model: Any, dtypes: Dtypes) -> tuple[Affine, str]:
    return affine(dtypes, model.coef_.T, model.intercept_), model.link


@register(
    "GammaRegressor PoissonRegressor TweedieRegressor",
    "predict",
    _with_link,
    promoted(_ARRAYS, wide_float),
    when=lambda model, _: link_name(model) in (None, "log", "identity"),
)
def _regress_with_link(xp: Any, model: tuple[Affine, str], X: Array) -> Answer:
    linear, link = model
    scores = linear.checked(xp, X)
    return scores._replace(result=xp.exp(scores.result)) if link == "log" else scores


@register(_LDA, "decision_function", _lda, _DTYPE)
@register(_CLASSIFIERS, "decision_function", _linear, _DTYPE)
def _scores(xp: Any, model: Affine, X: Array) -> Answer:
    answer = model.checked(xp, X)
    if example_shape(answer.result)[1:] == (1,):
        return answer._replace(result=answer.result[:, 0])
    return answer


@register(_LDA, "predict", _relative_lda, _DTYPE)
@register(
    _CLASSIFIERS, "predict", _linear, _DTYPE, when=lambda m, _: not is_multilabel(m)
)
def _classify(xp: Any, model: Affine, X: Array) -> Answer:
    scores, _, imprecise, _ = _scores(xp, model, X)
    # With NumPy's own formula and dtype, equal scores stay equal, and the first wins.
    is_numpys = model.center is None and not model.dtypes.narrowed
    if scores.ndim == 2 and is_numpys:
        return Answer(xp.argmax(scores, axis=1))
    if scores.ndim == 2:
        return choose(xp, scores, model.terms(xp, X))._replace(imprecise=imprecise)
    tied = (
        None if is_numpys else xp.abs(scores) <= tie_tolerance(X) * model.terms(xp, X)
    )
    return Answer(as_positions(scores > 0), tied, imprecise)


def _probabilities(xp: Any, scores: Array, method: str, dtypes: Dtypes) -> Array:
    """Return the softmax of scores, or its logarithm. One score is for two classes."""
    limits = np.finfo(str(dtypes.in_numpy))
    if scores.ndim == 2:
        logs = log_softmax(xp, scores)
    else:
        logs = log_expit(xp, xp.stack([-scores, scores], axis=1))
    if method == "predict_proba":
        return xp.exp(logs)
    if scores.ndim == 1:
        # scikit-learn gets the first probability by subtraction, so it is soon zero.
        if dtypes.narrowed:
            first = xp.where(scores > -math.log(limits.eps / 2), -math.inf, logs[:, 0])
        else:
            first = xp.log(1 - 1 / (1 + xp.exp(-scores)))
        logs = xp.stack([first, logs[:, 1]], axis=1)
    return xp.where(logs < math.log(limits.smallest_subnormal), -math.inf, logs)


@register(_LOGISTIC, _PROBABILITIES, _linear, _DTYPE)
def _logistic(xp: Any, model: Affine, X: Array, method: str) -> Answer:
    scores = _scores(xp, model, X)
    result = _probabilities(xp, scores.result, method, model.dtypes)
    return scores._replace(result=result)


@register(_LDA, _PROBABILITIES, _relative_lda, _DTYPE)
def _lda_probabilities(xp: Any, model: Affine, X: Array, method: str) -> Answer:
    answer = _logistic(xp, model, X, method)
    if method == "predict_proba":
        return answer
    floor = math.log(np.finfo(str(model.dtypes.in_numpy)).smallest_normal)
    logs = answer.result
    return answer._replace(result=xp.where(logs == -math.inf, floor, logs))


class _SGD(NamedTuple):
    linear: Affine
    loss: str


@prepares(_ARRAYS, "loss")
def _sgd(model: Any, dtypes: Dtypes) -> _SGD:
    return _SGD(affine(dtypes, model.coef_.T, model.intercept_), model.loss)


def _has_probabilities(model: Any, arguments: Mapping[str, Any]) -> bool:
    return model.loss in ("log_loss", "modified_huber")


def _sgd_result(model: Any, given: Any) -> Any:
    is_binary = len(getattr(model, "classes_", ())) == 2
    return FLOAT64 if is_binary and model.loss != "log_loss" else _DTYPE(model, given)


@register(
    "SGDClassifier",
    _PROBABILITIES,
    _sgd,
    _DTYPE,
    result=_sgd_result,
    when=_has_probabilities,
)
def _sgd_probabilities(xp: Any, model: _SGD, X: Array, method: str) -> Answer:
    scores, _, imprecise, _ = _scores(xp, model.linear, X)
    dtypes = model.linear.dtypes
    if model.loss == "log_loss":
        if scores.ndim == 2:
            # Each class is fitted against the rest. If all round to 0, they are equal.
            logs, limit = log_expit(xp, scores), np.finfo(str(dtypes.in_numpy)).max
            all_zero = xp.all(logs < -math.log(limit), axis=1, keepdims=True)
            scores = xp.where(all_zero, 0.0, logs)
        return Answer(_probabilities(xp, scores, method, dtypes), imprecise=imprecise)
    shares = (xp.clip(scores, -1.0, 1.0) + 1) / 2
    if scores.ndim == 1:
        shares = xp.stack([1 - shares, shares], axis=1)
    else:
        shares = xp.where(xp.all(shares == 0, axis=1, keepdims=True), 1.0, shares)
        shares = shares / xp.sum(shares, axis=1, keepdims=True)
    result = shares if method == "predict_proba" else xp.log(shares)
    return Answer(result, imprecise=imprecise)
