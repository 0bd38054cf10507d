"""Generalised linear models, of which we fit logistic and Poisson regression.

scikit-learn's own fit with L-BFGS reads X only to get the loss and its gradient. Each
of those is one pass on the device, so scikit-learn is given zeros in the place of X.
"""

import functools
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_regressor

from ..._arrays._operations import Array, sum_rows
from ..._arrays._placement import locate
from ..._sklearn_compat.fitted import link_name
from ..._sklearn_compat.fitting import linear_loss_from
from .._dtypes import promoted, wide_float
from .._math import Affine, affine, log_expit, log_softmax
from .._precision import ROUNDING, Dtypes, PrecisionError, require_harmless_cast
from .._record import Answer, always, declare, in_fit, prepares, products, register
from .._solving import WEIGHTS, check_weights, check_y, fits, is_single, solve
from .._source import Source
from .._summaries._blocks import is_narrowed, require_finite
from .._summaries._columns import column_extremes
from .._summaries._passes import Passes
from ._linear import (
    COEFFICIENTS,
    LINEAR_DTYPE,
    PROBABILITIES,
    coefficients,
    predict_probabilities,
    register_classifiers,
)

declare(
    """
    GammaRegressor: alpha fit_intercept l1_ratio max_iter solver tol verbose warm_start
    PoissonRegressor: alpha fit_intercept l1_ratio max_iter solver tol verbose
        warm_start
    TweedieRegressor: alpha fit_intercept l1_ratio link max_iter power solver tol
        verbose warm_start
    """,
    work=products,
    asks_for_floats=always,
)
declare(
    """
    LogisticRegression: C alpha class_weight dual fit_intercept intercept_scaling
        l1_ratio max_iter n_jobs penalty random_state solver tol verbose warm_start
    LogisticRegressionCV: Cs alphas class_weight cv dual fit_intercept intercept_scaling
        l1_ratios max_iter n_jobs penalty random_state refit scoring solver tol
        use_legacy_attributes verbose
    """,
    work=products,
    asks_for_floats=in_fit,
)


# Beyond these sizes of X, the solver's steps in float32 stall before it has converged.
_SMALLEST, _LARGEST = 1e-3, 130


def _binomial(xp: Any, scores: Array, y: Array) -> tuple[Array, Array]:
    """Return each row's loss, and its derivative by the row's score."""
    signs = 1 - 2 * y[:, None]
    logs = log_expit(xp, -signs * scores)  # of the probability of the row's own class
    return -logs, -signs * xp.expm1(logs)


def _multinomial(xp: Any, scores: Array, y: Array) -> tuple[Array, Array]:
    classes = xp.arange(scores.shape[1], dtype=y.dtype, device=locate(y).device)
    is_own, logs = y[:, None] == classes, log_softmax(xp, scores)
    return xp.where(is_own, -logs, 0.0), xp.exp(logs) - xp.astype(is_own, y.dtype)


def _poisson(xp: Any, scores: Array, y: Array) -> tuple[Array, Array]:
    means = xp.exp(scores)
    return means - y[:, None] * scores, means - y[:, None]


_LOSSES = {
    "HalfBinomialLoss": _binomial,
    "HalfMultinomialLoss": _multinomial,
    "HalfPoissonLoss": _poisson,
}


def _sums(
    loss: Any, xp: Any, coef: Array, X: Array, y: Array, weights: Array | None
) -> Array:
    """Return the gradient of a batch, with a last row that adds up to its loss.

    ``coef`` has a column for each class, and the intercepts in its last row.
    """
    losses, slopes = loss(xp, X @ coef[:-1, :] + coef[-1, :], y)
    if weights is not None:
        losses, slopes = losses * weights[:, None], slopes * weights[:, None]
    return xp.concat([(slopes.T @ X).T, xp.stack([sum_rows(slopes), sum_rows(losses)])])


def _without_rounding(
    loss: float, gradient: Array, at: Array, last: list[Any]
) -> float:
    """Return a float32 loss with the digits that the line search needs near its end.

    Over a short step, the mean of the two gradients tells the change of the loss better
    than the two losses do. ``last`` keeps the previous evaluation.
    """
    if last:
        step = float(np.sum((gradient + last[1]) / 2 * (at - last[2])))
        if abs(last[0] + step - loss) < 16 * ROUNDING * abs(loss):
            loss = last[0] + step
    last[:] = loss, gradient, at
    return loss


def _obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    return (
        None if model.solver == "lbfgs" else f"solver={model.solver!r} is not covered"
    )


@fits("LogisticRegression PoissonRegressor", accepts=WEIGHTS, obstacle=_obstacle)
def _fit(model: Any, X: Source, y: Any, sample_weight: Any = None) -> None:
    require_finite(X)
    y = check_y(model, X, y, y_numeric=is_regressor(model))
    check_weights(X, sample_weight)
    if is_narrowed(X) and not _SMALLEST < abs(column_extremes(X)).max() < _LARGEST:
        raise PrecisionError("X is too large or too small to converge in float32")
    if is_narrowed(X) and is_regressor(model):
        require_harmless_cast([y], "y")
    passes: list[Passes] = []
    last: list[Any] = []

    def mean_loss(
        loss: Any, coef: Array, intercept: Array, targets: Array, weights: Array | None
    ) -> tuple[float, Array, Array]:
        if not passes:  # only now has scikit-learn encoded y, and weighted the classes
            passes.append(Passes(X, y=targets, sample_weight=weights))
        rows = np.atleast_2d(coef)
        parameters = np.vstack([rows.T, np.broadcast_to(intercept, len(rows))])
        function = functools.partial(_sums, _LOSSES[type(loss).__name__])
        total = len(targets) if weights is None else weights.sum()
        means = passes[0].sum(function, parameters, 8 * len(rows)) / total
        value = float(means[-1].sum())
        if is_narrowed(X):
            value = _without_rounding(value, means[:-1], parameters, last)
        gradient = means[:-2].T.reshape(coef.shape)
        return value, gradient, means[-2].reshape(coef.shape[:-1])

    # The system gives these zeros no memory, since nothing reads or writes them.
    zeros = np.zeros(X.shape, np.float32 if is_single(X) else np.float64)
    with linear_loss_from(mean_loss), sklearn.config_context(assume_finite=True):
        solve(model, zeros, y, sample_weight)


_LOGISTIC = "LogisticRegression LogisticRegressionCV"
register_classifiers(_LOGISTIC)
register(_LOGISTIC, PROBABILITIES, coefficients, LINEAR_DTYPE)(predict_probabilities)


@prepares(COEFFICIENTS, link=link_name)
def _with_link(model: Any, dtypes: Dtypes) -> tuple[Affine, str]:
    return affine(dtypes, model.coef_.T, model.intercept_), model.link


@register(
    "GammaRegressor PoissonRegressor TweedieRegressor",
    "predict",
    _with_link,
    promoted(COEFFICIENTS, wide_float),
    when=lambda model, _: link_name(model) in (None, "log", "identity"),
)
def _regress_with_link(xp: Any, model: tuple[Affine, str], X: Array) -> Answer:
    linear, link = model
    scores = linear.checked(xp, X)
    return scores._replace(result=xp.exp(scores.result)) if link == "log" else scores
