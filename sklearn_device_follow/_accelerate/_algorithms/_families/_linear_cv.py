"""Linear models that choose their penalty by cross-validation."""

import math
import numbers
from typing import Any

import numpy as np

from ...._arrays._operations import Array
from ...._arrays._utils._reversible import with_attributes
from ...._follow.interface import LINEAR_DTYPE, PrecisionError, is_sklearns
from .._batches import Batches
from .._precision import require_stable_sums
from .._solving import WEIGHTS, blank, fits, in_float64, solve, too_wide
from .._specs import declare, in_fit, register, set_work
from .._summaries._blocks import Block, computes_in, reduce_blocks
from .._summaries._factor import Accuracy, Factor, factors
from .._work import from_summary, products
from ._linear import (
    Problem,
    classification_problem,
    coefficients,
    gram_obstacle,
    predict_values,
    register_classifiers,
    relative_weights,
    ridge_factor,
)

declare(
    """
    ElasticNetCV: alphas copy_X cv eps fit_intercept l1_ratio max_iter n_jobs positive
        precompute random_state selection tol verbose
    LassoCV: alphas copy_X cv eps fit_intercept max_iter n_jobs positive precompute
        random_state selection tol verbose
    MultiTaskElasticNetCV: alphas copy_X cv eps fit_intercept l1_ratio max_iter n_jobs
        random_state selection tol verbose
    MultiTaskLassoCV: alphas copy_X cv eps fit_intercept max_iter n_jobs random_state
        selection tol verbose
    RidgeCV: alpha_per_target alphas cv fit_intercept gcv_mode scoring store_cv_results
    """,
    work=products,
    asks_for_floats=in_fit,
)
declare(
    """
    RidgeClassifierCV: alphas class_weight cv fit_intercept scoring store_cv_results
    """,
    work=products,
)
set_work("ElasticNetCV LassoCV", from_summary(105, 0.2, 12))
set_work("RidgeCV RidgeClassifierCV", from_summary(55, 0.3, 5, passes=2.2))

_PATHS = "LassoCV ElasticNetCV MultiTaskLassoCV MultiTaskElasticNetCV"
register(f"{_PATHS} RidgeCV", "predict", coefficients, LINEAR_DTYPE)(predict_values)
register_classifiers("RidgeClassifierCV")

# The weight of rows that a fold is fitted on, and that must not count in the last fit.
_NEGLIGIBLE = 1e-60


def splitter_obstacle(cv: Any) -> str | None:
    """Say why the folds of a ``cv`` parameter cannot be had without X, if so."""
    if cv is None or isinstance(cv, numbers.Integral | list | tuple):
        return None
    return None if is_sklearns(type(cv)) else "cv may read X, or can be read only once"


def _fold_factors(problem: Problem, cv: Any) -> tuple[Factor, list[Factor]]:
    """Return the factor of all rows, then each fold's training and test set's."""
    from sklearn.model_selection import check_cv

    X, everything = problem.X, np.arange(problem.X.shape[0])
    splits = check_cv(cv).split(blank(X), problem.y)
    sets = []
    for train, test in splits:
        sets += [np.sort(everything[train]), np.sort(everything[test])]
        if len(sets) // 2 * X.shape[1] >= X.shape[0]:
            raise PrecisionError(
                "X has too few rows for so many folds", "Use fewer folds."
            )

    def summarise(groups: list[Any]) -> list[Factor]:
        return factors(X, problem.targets, problem.weights, groups, Accuracy.GRAM)

    def is_partition(groups: list[Array]) -> bool:
        return np.array_equal(np.sort(np.concatenate(groups)), everything)

    pairs = [sets[i : i + 2] for i in range(0, len(sets), 2)]
    if len(pairs) > 1 and all(map(is_partition, [sets[1::2], *pairs])):
        tests = summarise(sets[1::2])  # as in KFold, where each row is read once
        whole, found = Factor.merge(tests), []
        for i, test in enumerate(tests):
            found += [Factor.merge(tests[:i] + tests[i + 1 :]), test]
    else:
        whole, *found = summarise([None, *sets])
    if not (found and all(factor.weight for factor in found)):
        raise PrecisionError("a fold has no weight", "Use other folds.")
    return whole, found


def _stacked(problem: Problem, pieces: list[Array]) -> tuple[Array, Array, list[Any]]:
    """Return X and y for rows that end with each fold's two sets, and those folds."""
    rows = np.vstack(pieces)
    positions = np.split(np.arange(len(rows)), len(pieces))[len(pieces) % 2 :]
    folds = list(zip(positions[::2], positions[1::2], strict=True))
    return *problem.split(rows), folds


def _path_obstacle(estimator: Any, shape: tuple[int, ...]) -> str | None:
    return splitter_obstacle(estimator.cv) or gram_obstacle(estimator, shape)


@fits(_PATHS, accepts=WEIGHTS, obstacle=_path_obstacle)
def _elastic_net_cv(
    estimator: Any, X: Batches, y: Any, sample_weight: Any = None
) -> None:
    problem = Problem.checked(estimator, X, y, relative_weights(sample_weight))
    whole, sets = _fold_factors(problem, estimator.cv)
    origin = whole.mean if estimator.fit_intercept else 0.0
    pieces = [f.mean - origin + f.rows(f.n_rows) for f in (whole, *sets)]
    small_X, small_y, folds = _stacked(problem, pieces)
    weights = np.where(np.arange(len(small_X)) < whole.n_rows, 1.0, _NEGLIGIBLE)
    with with_attributes(estimator, cv=folds):
        solve(estimator, small_X, small_y, weights)
    if estimator.coef_.ndim == 1:
        problem = problem._replace(y=problem.y.ravel())  # it has warned of a column
    problem.finish(estimator, whole, "dual_gap_")


def _ridge_cv_obstacle(estimator: Any, shape: tuple[int, ...]) -> str | None:
    for name in "cv", "scoring", "store_cv_results":
        if getattr(estimator, name) not in (None, False):
            return f"its parameter {name} has no device version"
    return too_wide(estimator, shape)


@fits("RidgeCV", accepts=WEIGHTS, obstacle=_ridge_cv_obstacle)
def _ridge_cv(estimator: Any, X: Batches, y: Any, sample_weight: Any = None) -> None:
    _leave_one_out(estimator, Problem.checked(estimator, X, y, sample_weight))


@fits("RidgeClassifierCV", accepts=WEIGHTS, obstacle=_ridge_cv_obstacle)
def _ridge_classifier_cv(
    estimator: Any, X: Batches, y: Any, sample_weight: Any = None
) -> None:
    _leave_one_out(estimator, classification_problem(estimator, X, y, sample_weight))


def _refit(estimator: Any, problem: Problem, factor: Factor) -> None:
    """Solve for the penalty that has been chosen."""
    from sklearn.linear_model import Ridge

    alpha, centred = estimator.alpha_, estimator.fit_intercept
    factor.check_conditioning_for_float32(problem.X, np.min(alpha), centred=centred)
    X, y = problem.rows(estimator, factor)
    # Ridge's SVD drops singular values under 1e-15, which RidgeCV keeps.
    unit = float(np.clip(np.abs(X).max(), 1e-100, 1))
    ridge = Ridge(alpha / unit**2, fit_intercept=centred, solver="svd")
    solve(ridge, X / unit, y)
    estimator.coef_, estimator.intercept_ = ridge.coef_ / unit, ridge.intercept_
    problem.finish(estimator, factor, half=True)


def _leave_one_out(estimator: Any, problem: Problem) -> None:
    from sklearn.linear_model import RidgeCV

    k, by_target = problem.X.shape[1], getattr(estimator, "alpha_per_target", False)
    checker = RidgeCV(estimator.alphas)
    solve(checker, np.eye(3, 1), np.arange(3.0))  # for its errors about the alphas
    alphas = np.asarray(estimator.alphas, float).ravel()
    precise = problem._replace(X=in_float64(problem.X))
    factor = ridge_factor(estimator, precise, alphas, "svd")
    squares = np.sum(factor.root[:, :k] ** 2, axis=0)
    require_stable_sums(squares.max(), squares + alphas.min())  # in its Gram matrix
    scores = -_squared_errors_left_out(precise, factor, alphas, estimator.fit_intercept)
    if by_target and scores.shape[1] > 1:
        estimator.alpha_ = alphas[scores.argmax(axis=0)]
        estimator.best_score_ = scores.max(axis=0)
    else:
        best = scores.mean(axis=1).argmax()
        estimator.alpha_ = float(alphas[best])
        keeps_axis = by_target and problem.y.ndim == 2
        estimator.best_score_ = scores[best] if keeps_axis else scores[best].mean()
    estimator.n_features_in_ = k
    _refit(estimator, problem, factor)


def _squared_errors_left_out(
    problem: Problem, factor: Factor, alphas: Array, centred: bool
) -> Array:
    """Return the mean squared leave-one-out error of each alpha for each target.

    That error is a row's residual over one minus its leverage, so it takes a pass.
    """
    X, y, k = problem.X, problem.targets, problem.X.shape[1]
    factor = factor if centred else factor.about_zero()
    rows = factor.rows()
    left, values, right = np.linalg.svd(rows[:, :k], full_matrices=False)
    # In these units the device sees numbers near one, whatever the data's scale.
    norms = np.sqrt(values**2 + alphas.min())
    gains = norms[:, None] ** 2 / (values[:, None] ** 2 + alphas)
    y_units = np.linalg.norm(rows[:, k:], axis=0) / math.sqrt(len(y))
    y_units[y_units == 0] = 1
    projections = (values / norms)[:, None] * (left.T @ rows[:, k:]) / y_units
    coefs = (gains[:, :, None] * projections[:, None, :]).reshape(k, -1)
    shape = (-1, len(alphas), y.shape[1])

    def reduce(block: Block) -> Array:
        xp, targets = block.xp, (y[block.rows] - factor.mean[k:]) / y_units
        scores = block.minus(factor.mean[:k]) @ block.upload(right.T / norms)
        weights = np.ones(len(targets)) if block.weights is None else block.weights
        if block.weights is not None:
            scores *= block.upload(np.sqrt(weights)[:, None], "sample_weight")
            targets *= np.sqrt(weights)[:, None]
        errors = xp.reshape(scores @ block.upload(coefs), shape)
        errors -= block.upload(targets[:, None, :], "y")
        scores *= scores
        rest = 1 - centred * weights[:, None] / factor.weight
        rest = block.upload(rest, "sample_weight") - scores @ block.upload(gains)
        errors /= rest[:, :, None]
        errors *= errors
        return xp.concat(
            [xp.sum(errors, axis=0), xp.min(rest, axis=0)[:, None]], axis=1
        )

    width = len(alphas) * (y.shape[1] + 1)
    found = np.array(reduce_blocks(X, reduce, problem.weights, width=width)[0])
    if found[..., -1].min() < 1e3 * np.finfo(computes_in(X)).eps:
        raise PrecisionError(
            "a row's leverage is too near one for the device's floats",
            "Use larger alphas, or float64 on a device that has it.",
        )
    return found[..., :-1].sum(axis=0) * y_units**2 / len(y)
