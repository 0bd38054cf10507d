"""Least squares with any penalty, which the factor of ``[X y]`` decides."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._arrays._operations import Array
from ..._sklearn_compat import fitting
from .._batches import Batches
from .._precision import PrecisionError
from .._summaries import Accuracy, Factor, computes_in, factors
from ._solving import (
    WEIGHTS,
    cast,
    check_weights,
    check_y,
    fits,
    is_single,
    narrow,
    one_column,
    parameters,
    solve,
    too_wide,
)


class Problem(NamedTuple):
    """A regression of some targets on X."""

    X: Batches
    y: Array
    weights: Array | None

    @classmethod
    def checked(
        cls, estimator: Any, X: Batches, y: Any, weights: Any, multi_output: bool = True
    ) -> "Problem":
        """Return the problem, or raise scikit-learn's error for y or the weights."""
        y = check_y(estimator, X, y, multi_output=multi_output, y_numeric=True)
        if sparse.issparse(y) or y.dtype.kind not in "biuf":
            raise PrecisionError("y is not an array of numbers", "Pass such an array.")
        return cls(X, y, check_weights(X, weights))

    @property
    def targets(self) -> Array:
        """A column of float64 for each target."""
        return np.asarray(self.y, np.float64).reshape(len(self.y), -1)

    def factor(self, accuracy: Accuracy) -> Factor:
        """Return the factor of all the rows."""
        return factors(self.X, self.targets, self.weights, accuracy=accuracy)[0]

    def split(self, rows: Array) -> tuple[Array, Array]:
        """Return rows of ``[X y]`` as an X, and a y shaped like the real one."""
        k = self.X.shape[1]
        return rows[:, :k], rows[:, k] if self.y.ndim == 1 else rows[:, k:]

    def rows(
        self, estimator: Any, factor: Factor, weight: float | None = None
    ) -> tuple[Array, Array]:
        """Return a small X and y that give an estimator the real coefficients."""
        factor = factor if estimator.fit_intercept else factor.about_zero()
        return self.split(factor.rows(weight))

    def finish(
        self, estimator: Any, factor: Factor, names: str = "", half: bool = False
    ) -> None:
        """Move the intercept from the centred rows to the data, and set the dtypes."""
        if estimator.fit_intercept:
            x_mean, y_mean = self.split(factor.mean[None])
            estimator.intercept_ = y_mean[0] - x_mean[0] @ estimator.coef_.T
        narrow(estimator, self.X, f"coef_ intercept_ {names}", half)


@fits("LinearRegression", accepts=WEIGHTS, obstacle=too_wide)
def _least_squares(
    estimator: Any, X: Batches, y: Any, sample_weight: Any = None
) -> None:
    weights = check_weights(X, sample_weight, non_negative=True)
    problem = Problem.checked(estimator, X, y, weights)
    factor = problem.factor(Accuracy.COLUMNS)
    if estimator.positive:
        _solve_greedily(estimator, X, factor, *problem.rows(estimator, factor))
    else:
        factor.require_decided(X, 0.0, estimator.tol, estimator.fit_intercept)
        solve(estimator, *problem.rows(estimator, factor))
    coef = estimator.coef_
    problem.finish(estimator, factor, half=estimator.fit_intercept)
    if X.dtype == "float16" or is_single(X):  # as SciPy's lstsq casts them
        cast(
            estimator,
            "singular_" if estimator.fit_intercept else "singular_ coef_",
            "f4",
        )
    if X.dtype == "float16" and weights is not None:  # which NumPy keeps in float64
        cast(estimator, "intercept_", "f8")
    if estimator.positive and not estimator.fit_intercept:
        estimator.coef_ = coef  # SciPy's nnls gives float64, and nothing casts it


def _ridge_obstacle(estimator: Any, shape: tuple[int, ...]) -> str | None:
    if estimator.solver in ("sag", "saga"):
        return f"solver={estimator.solver!r} visits the rows one by one"
    return too_wide(estimator, shape)


def ridge_factor(estimator: Any, problem: Problem, alpha: Any, solver: str) -> Factor:
    """Return the factor, if it decides a ridge regression with this penalty."""
    factor = problem.factor(Accuracy.COLUMNS if solver == "svd" else Accuracy.GRAM)
    ridge = max(float(np.min(alpha)), 0.0)
    factor.require_decided(problem.X, ridge, centred=estimator.fit_intercept)
    return factor


def classification_problem(
    classifier: Any, X: Batches, y: Any, weights: Any
) -> Problem:
    """Set a ridge classifier's classes, and return the regression that it solves."""
    targets, weights = fitting.ridge_targets(classifier, one_column(X), y, weights)
    classifier.n_features_in_ = X.shape[1]
    weights = None if np.all(weights == 1) else weights
    return Problem.checked(classifier, X, targets, weights)


@fits("Ridge", accepts=WEIGHTS, obstacle=_ridge_obstacle)
def _ridge(estimator: Any, X: Batches, y: Any, sample_weight: Any = None) -> None:
    problem = Problem.checked(estimator, X, y, sample_weight)
    factor = ridge_factor(estimator, problem, estimator.alpha, estimator.solver)
    solve(estimator, *problem.rows(estimator, factor))
    problem.finish(estimator, factor)


@fits("RidgeClassifier", accepts=WEIGHTS, obstacle=_ridge_obstacle)
def _ridge_classifier(
    estimator: Any, X: Batches, y: Any, sample_weight: Any = None
) -> None:
    from sklearn.linear_model import Ridge

    problem = classification_problem(estimator, X, y, sample_weight)
    factor = ridge_factor(estimator, problem, estimator.alpha, estimator.solver)
    ridge = Ridge()
    vars(ridge).update({name: getattr(estimator, name) for name in vars(ridge)})
    solve(ridge, *problem.rows(estimator, factor))
    for name in "coef_", "intercept_", "n_iter_", "solver_":
        setattr(estimator, name, getattr(ridge, name))
    problem.finish(estimator, factor)
    narrow(estimator, X, "coef_", half=estimator.fit_intercept)


def gram_obstacle(estimator: Any, shape: tuple[int, ...]) -> str | None:
    """Say why a model that may be given a Gram matrix is not covered, if it is not."""
    if not isinstance(getattr(estimator, "precompute", False), str | bool | np.bool):
        return "precompute is a Gram matrix"
    if getattr(estimator, "jitter", None) is not None:
        return "jitter adds noise to each row"
    return too_wide(estimator, shape)


def relative_weights(sample_weight: Any) -> Any:
    """Drop a single number, as the models that normalise their weights do."""
    return None if isinstance(sample_weight, numbers.Number) else sample_weight


@fits("Lasso ElasticNet", accepts=WEIGHTS, obstacle=gram_obstacle)
@fits("MultiTaskLasso MultiTaskElasticNet", accepts=WEIGHTS, obstacle=too_wide)
def _elastic_net(estimator: Any, X: Batches, y: Any, sample_weight: Any = None) -> None:
    problem = Problem.checked(estimator, X, y, relative_weights(sample_weight))
    factor = problem.factor(Accuracy.GRAM)
    cast(estimator, "coef_", np.float64)  # of a warm start
    # With the real sums of squares, a ConvergenceWarning has the real numbers.
    ratio = X.shape[0] / factor.n_rows
    with parameters(estimator, alpha=estimator.alpha * ratio):
        solve(estimator, *problem.rows(estimator, factor, X.shape[0]))
    estimator.dual_gap_ /= ratio
    problem.finish(estimator, factor, "dual_gap_")


def _solve_greedily(
    estimator: Any, X: Batches, factor: Factor, rows: Array, y: Array
) -> None:
    """Fit a model that picks one column after another."""
    # Equal columns are made exactly equal again, so that the solver sees their tie.
    norms = np.linalg.norm(rows, axis=0)
    for column, noise in enumerate(64 * np.finfo(computes_in(X)).eps * norms):
        alike = np.flatnonzero(np.abs(norms[:column] - norms[column]) <= noise)
        distances = np.linalg.norm(rows[:, alike] - rows[:, [column]], axis=0)
        if (equal := alike[distances <= noise]).size:
            rows[:, column] = rows[:, equal[0]]
    solve(estimator, rows, y)
    for is_picked in np.unique(np.atleast_2d(estimator.coef_) != 0, axis=0):
        mean, root = factor.mean[: X.shape[1]], factor.root[:, : X.shape[1]]
        picked = Factor(factor.weight, mean * is_picked, root * is_picked)
        picked.require_decided(X, centred=estimator.fit_intercept)


@fits("Lars LassoLars", obstacle=gram_obstacle)
def _least_angle(estimator: Any, X: Batches, y: Any) -> None:
    problem = Problem.checked(estimator, X, y, None)
    factor = problem.factor(Accuracy.COLUMNS)
    rows, targets = problem.rows(estimator, factor, factor.n_rows)
    norms = np.linalg.norm(rows, axis=0)
    values = np.linalg.svdvals(rows[:, norms > 0] / norms[norms > 0])
    if values.min(initial=1) < np.finfo(computes_in(X)).eps ** 0.5:
        reason = "X's columns are collinear, and rounding then decides the path"
        raise PrecisionError(reason, "Drop the redundant columns, or use Lasso.")
    solve(estimator, rows, targets)
    problem.finish(estimator, factor, "alphas_ coef_path_", half=True)


@fits("OrthogonalMatchingPursuit", obstacle=gram_obstacle)
def _matching_pursuit(estimator: Any, X: Batches, y: Any) -> None:
    problem = Problem.checked(estimator, X, y, None)
    factor = problem.factor(Accuracy.RESIDUALS)
    _solve_greedily(estimator, X, factor, *problem.rows(estimator, factor))
    problem.finish(estimator, factor, half=True)


@fits("BayesianRidge", accepts=WEIGHTS, obstacle=too_wide)
def _bayesian_ridge(
    estimator: Any, X: Batches, y: Any, sample_weight: Any = None
) -> None:
    problem = Problem.checked(estimator, X, y, sample_weight, multi_output=False)
    factor = problem.factor(Accuracy.RESIDUALS)
    # The first guess depends on the variance of y, even without an intercept.
    offset = 0.0 if estimator.fit_intercept else factor.mean
    rows = problem.split(factor.rows(factor.n_rows) + offset)
    solve(estimator, *rows, np.full(factor.n_rows, factor.weight / factor.n_rows))
    ridge = estimator.lambda_ / estimator.alpha_
    factor.require_decided(X, ridge, centred=estimator.fit_intercept)
    if estimator.fit_intercept:
        estimator.X_offset_ = factor.mean[:-1].copy()
    problem.finish(
        estimator, factor, "X_offset_ X_scale_ alpha_ lambda_ sigma_ scores_"
    )
