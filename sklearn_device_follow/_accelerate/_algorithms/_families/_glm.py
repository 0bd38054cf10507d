"""Generalised linear models: logistic, Poisson, gamma and Tweedie regression.

scikit-learn's own fit with L-BFGS reads X only to get the loss and its gradient. Each
of those is one pass on the device, so scikit-learn is given zeros in the place of X.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_regressor

from ...._arrays._operations import Array, sum_rows
from ...._arrays._placement import locate
from ...._arrays._utils._reversible import NOTHING, with_attributes
from ...._follow.interface import (
    FITS,
    GLM_DTYPE,
    IS_1_9,
    LINEAR_DTYPE,
    Dtypes,
    PrecisionError,
    has_l1_penalty,
    require_harmless_cast,
)
from .._batches import Batches
from .._math import Affine, affine, log_expit, log_softmax
from .._precision import ROUNDING, HostRoundingError
from .._sklearn_fits import redirected
from .._solving import (
    WEIGHTS,
    check_weights,
    check_y,
    fits,
    in_float64,
    is_single,
    solve,
    zeros_like,
)
from .._specs import Answer, always, declare, in_fit, prepares, register
from .._summaries._blocks import is_narrowed, largest_value
from .._summaries._passes import Passes
from .._work import TYPICAL_ITERATIONS, Size, Work, iterations, products
from ._linear import (
    COEFFICIENTS,
    PROBABILITIES,
    coefficients,
    predict_probabilities,
    register_classifiers,
)
from ._linear_cv import splitter_obstacle


def _work(model: Any, method: str, size: Size) -> Work:
    if method not in FITS:
        return products(model, method, size)
    count = min(TYPICAL_ITERATIONS, model.max_iter) * (
        20 if hasattr(model, "cv") else 1
    )
    return iterations(size.values * (1 if size.is_single else 2), size, count=count)


declare(
    """
    GammaRegressor: alpha fit_intercept l1_ratio max_iter solver tol verbose warm_start
    PoissonRegressor: alpha fit_intercept l1_ratio max_iter solver tol verbose
        warm_start
    TweedieRegressor: alpha fit_intercept l1_ratio link max_iter power solver tol
        verbose warm_start
    """,
    work=_work,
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
    work=_work,
    asks_for_floats=in_fit,
)


# Beyond these sizes of X, the solver's steps in float32 stall before it has converged.
_SMALLEST, _LARGEST = 1e-3, 130
_UNSCALED = 1e6  # from here on, rounding steers the solver in float64 too
_LEAST_TOL = 1e-6  # and so they do for a smaller gradient


_LOSS = "linear_model._linear_loss.LinearModelLoss.loss_gradient"
# `f(X, coef.T, ...)` is how a linear classifier multiplies.
_PRODUCT = "linear_model._base.safe_sparse_dot"


def _binomial(xp: Any, scores: Array, y: Array) -> tuple[Array, Array]:
    """Return each row's loss, and its derivative by the row's score."""
    signs = 1 - 2 * y[:, None]
    logs = log_expit(xp, -signs * scores)  # of the probability of the row's own class
    return -logs, -signs * xp.expm1(logs)


def _multinomial(xp: Any, scores: Array, y: Array) -> tuple[Array, Array]:
    classes = xp.arange(scores.shape[1], dtype=y.dtype, device=locate(y).device)
    is_own, logs = y[:, None] == classes, log_softmax(xp, scores)
    return xp.where(is_own, -logs, 0.0), xp.exp(logs) - xp.astype(is_own, y.dtype)


def _tweedie(
    power: float, is_log: bool, xp: Any, scores: Array, y: Array
) -> tuple[Array, Array]:
    """Return half the deviance, less its terms in y alone, as scikit-learn does."""
    y = y[:, None]
    if not is_log:  # and the power is 0
        return (scores - y) ** 2 / 2, scores - y
    first = 1.0 if power == 2 else xp.exp((2 - power) * scores)
    second = y if power == 1 else y * xp.exp((1 - power) * scores)
    losses = scores if power == 2 else first / (2 - power)
    return losses - (y * scores if power == 1 else second / (1 - power)), first - second


def _loss_function(loss: Any) -> Callable[..., tuple[Array, Array]]:
    name = type(loss).__name__
    if name in ("HalfBinomialLoss", "HalfMultinomialLoss"):
        return _binomial if name == "HalfBinomialLoss" else _multinomial
    power = {"HalfPoissonLoss": 1, "HalfGammaLoss": 2}.get(name) or loss.closs.power
    return functools.partial(_tweedie, power, not name.endswith("Identity"))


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
    if model.solver not in ("lbfgs", "auto"):
        return f"solver={model.solver!r} has no device version"
    if model.solver == "auto" and has_l1_penalty(model):
        return "an L1 penalty has no device version"
    if getattr(model, "link", None) != "log" and getattr(model, "power", 0) != 0:
        is_identity = model.link == "identity" or not model.power > 0
        return (
            "link='identity' has a device version only for power=0"
            if is_identity
            else None
        )
    scoring = getattr(model, "scoring", None)
    if callable(scoring) and not hasattr(scoring, "_score_func"):
        return "its scoring function would be given X"
    return splitter_obstacle(getattr(model, "cv", None))


class _Loss:
    """The mean loss and its gradient over the rows that scikit-learn is fitting on."""

    def __init__(self, X: Batches) -> None:
        self.X, self.passes = X, Passes(X)
        self._targets: Array | None = None
        self._last: list[Any] = []

    def loss_gradient(
        self, objective: Any, coef: Array, *args: Any
    ) -> tuple[float, Array]:
        """Stand in for the method of scikit-learn's ``LinearModelLoss``."""
        # From 1.10 on, the strength of an L1 penalty comes before that of the L2.
        X, y, sample_weight, *_, l2_reg_strength, _n_threads = args
        # Each fold comes with a new y, which is encoded, and with its classes weighted.
        if y is not self._targets:
            self._start(X, y, sample_weight)
        weights, intercept = objective.weight_intercept(coef)
        rows = np.atleast_2d(weights)
        parameters = np.vstack([rows.T, np.broadcast_to(intercept, len(rows))])
        function = functools.partial(_sums, _loss_function(objective.base_loss))
        means = self._fold.sum(function, parameters, 8 * len(rows)) / self._total
        loss, gradient = float(means[-1].sum()), means[:-1].copy()
        if is_narrowed(self.X):
            loss = _without_rounding(loss, means[:-1], parameters, self._last)
        loss += objective.l2_penalty(weights, l2_reg_strength)
        gradient[:-1] += l2_reg_strength * rows.T
        return loss, gradient.astype(weights.dtype).ravel()[: coef.size]

    def _start(self, stand_in: Array, y: Array, weights: Array | None) -> None:
        self._targets, self._last = y, []
        self._total = len(y) if weights is None else weights.sum()
        if stand_in[:2, 0].any():  # the rows outside a fold get no weight
            rows, n_rows = _positions(stand_in), self.X.shape[0]
            weights, y = np.bincount(rows, weights, n_rows), np.zeros(n_rows)
            y[rows] = self._targets
        self._fold = self.passes.with_targets(y=y, sample_weight=weights)

    def product(self, stand_in: Array, coef: Array, **unused: Any) -> Array:
        """Return the scores of a fold's test rows, less the intercept."""
        scores = self.passes.map(lambda xp, coef, X: X @ coef, coef, coef.shape[-1])
        return scores[_positions(stand_in)].astype(stand_in.dtype)


def _positions(stand_in: Array) -> Array:
    return stand_in[:, 0].astype(np.intp) - 1


@fits(
    "GammaRegressor LogisticRegression LogisticRegressionCV PoissonRegressor "
    "TweedieRegressor",
    accepts=WEIGHTS,
    obstacle=_obstacle,
)
def _fit(model: Any, X: Batches, y: Any, sample_weight: Any = None) -> None:
    largest = largest_value(X)
    if largest > _UNSCALED:
        raise HostRoundingError
    y = check_y(model, X, y, y_numeric=is_regressor(model))
    check_weights(X, sample_weight)
    if is_narrowed(X) and not _SMALLEST < largest < _LARGEST:
        raise PrecisionError("X is too large or too small to converge in float32")
    if is_narrowed(X) and model.tol < _LEAST_TOL:
        raise PrecisionError("float32 cannot reach its tol", f"Use tol={_LEAST_TOL}.")
    if is_narrowed(X) and is_regressor(model):
        require_harmless_cast([y], "y")
    stand_in, changes = zeros_like(X), {}
    if hasattr(model, "cv"):  # the first column tells which rows a fold has
        if X.shape[0] >= 2**24 and is_single(X):
            raise PrecisionError("float32 cannot number the rows of X", "Use float64.")
        stand_in[:, 0], changes = np.arange(1, X.shape[0] + 1), {"n_jobs": 1}
        X = in_float64(X) if IS_1_9 else X  # later releases keep float32
    loss = _Loss(X)
    with (
        redirected({_LOSS: loss.loss_gradient}),
        redirected({_PRODUCT: loss.product}) if hasattr(model, "cv") else NOTHING,
        with_attributes(model, **changes),
        sklearn.config_context(assume_finite=True),
    ):
        solve(model, stand_in, y, sample_weight)


_LOGISTIC = "LogisticRegression LogisticRegressionCV"
register_classifiers(_LOGISTIC)
register(_LOGISTIC, PROBABILITIES, coefficients, LINEAR_DTYPE)(predict_probabilities)


def _link_name(glm: Any) -> str | None:
    """Return "log" or "identity" for a generalized linear model, if it is fitted."""
    if not hasattr(glm, "_base_loss"):
        return None
    return type(glm._base_loss.link).__name__.removesuffix("Link").lower()


@prepares(COEFFICIENTS, link=_link_name)
def _with_link(model: Any, dtypes: Dtypes) -> tuple[Affine, str]:
    return affine(dtypes, model.coef_.T, model.intercept_), model.link


@register(
    "GammaRegressor PoissonRegressor TweedieRegressor",
    "predict",
    _with_link,
    GLM_DTYPE,
    when=lambda model, _: _link_name(model) in (None, "log", "identity"),
)
def _regress_with_link(xp: Any, model: tuple[Affine, str], X: Array) -> Answer:
    linear, link = model
    scores = linear.checked(xp, X)
    return scores._replace(result=xp.exp(scores.result)) if link == "log" else scores
