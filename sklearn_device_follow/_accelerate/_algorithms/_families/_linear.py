"""Linear models: their predictions, and least squares with any penalty."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...._arrays._operations import Array, example_shape
from ...._arrays._utils._reversible import with_attributes
from ...._follow.interface import (
    FLOAT64,
    LINEAR_DTYPE,
    Dtypes,
    PrecisionError,
)
from .._batches import Batches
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
from .._solving import (
    WEIGHTS,
    cast,
    check_weights,
    check_y,
    fits,
    is_single,
    narrow,
    one_column,
    solve,
    too_wide,
)
from .._specs import Answer, declare, in_fit, prepares, register, set_work
from .._summaries._blocks import computes_in
from .._summaries._factor import Accuracy, Factor, factors
from .._work import from_summary, products

declare(
    """
    ARDRegression: alpha_1 alpha_2 compute_score copy_X fit_intercept lambda_1 lambda_2
        max_iter threshold_lambda tol verbose
    HuberRegressor: alpha epsilon fit_intercept max_iter tol warm_start
    Lars: copy_X eps fit_intercept fit_path jitter n_nonzero_coefs precompute
        random_state verbose
    LarsCV: copy_X cv eps fit_intercept max_iter max_n_alphas n_jobs precompute verbose
    LassoLars: alpha copy_X eps fit_intercept fit_path jitter max_iter positive
        precompute random_state verbose
    LassoLarsCV: copy_X cv eps fit_intercept max_iter max_n_alphas n_jobs positive
        precompute verbose
    LassoLarsIC: copy_X criterion eps fit_intercept max_iter noise_variance positive
        precompute verbose
    LinearRegression: copy_X fit_intercept n_jobs positive tol
    LinearSVC: C class_weight dual fit_intercept intercept_scaling loss max_iter
        multi_class penalty random_state tol verbose
    LinearSVR: C dual epsilon fit_intercept intercept_scaling loss max_iter random_state
        tol verbose
    OrthogonalMatchingPursuitCV: copy cv fit_intercept max_iter n_jobs verbose
    PassiveAggressiveClassifier: C average class_weight early_stopping fit_intercept
        loss max_iter n_iter_no_change n_jobs random_state shuffle tol
        validation_fraction verbose warm_start
    PassiveAggressiveRegressor: C average early_stopping epsilon fit_intercept loss
        max_iter n_iter_no_change random_state shuffle tol validation_fraction verbose
        warm_start
    Perceptron: alpha class_weight early_stopping eta0 fit_intercept l1_ratio max_iter
        n_iter_no_change n_jobs penalty random_state shuffle tol validation_fraction
        verbose warm_start
    QuantileRegressor: alpha fit_intercept quantile solver solver_options
    RidgeClassifier: alpha class_weight copy_X fit_intercept max_iter positive
        random_state solver tol
    SGDClassifier: alpha average class_weight early_stopping epsilon eta0 fit_intercept
        l1_ratio learning_rate loss max_iter n_iter_no_change n_jobs penalty power_t
        random_state shuffle tol validation_fraction verbose warm_start
    SGDRegressor: alpha average early_stopping epsilon eta0 fit_intercept l1_ratio
        learning_rate loss max_iter n_iter_no_change penalty power_t random_state
        shuffle tol validation_fraction verbose warm_start
    TheilSenRegressor: fit_intercept max_iter max_subpopulation n_jobs n_subsamples
        random_state tol verbose
    """,
    work=products,
)
declare(
    """
    BayesianRidge: alpha_1 alpha_2 alpha_init compute_score copy_X fit_intercept
        lambda_1 lambda_2 lambda_init max_iter tol verbose
    ElasticNet: alpha copy_X fit_intercept l1_ratio max_iter positive precompute
        random_state selection tol warm_start
    Lasso: alpha copy_X fit_intercept max_iter positive precompute random_state
        selection tol warm_start
    MultiTaskElasticNet: alpha copy_X fit_intercept l1_ratio max_iter random_state
        selection tol warm_start
    MultiTaskLasso: alpha copy_X fit_intercept max_iter random_state selection tol
        warm_start
    OrthogonalMatchingPursuit: fit_intercept n_nonzero_coefs precompute tol
    Ridge: alpha copy_X fit_intercept max_iter positive random_state solver tol
    """,
    work=products,
    asks_for_floats=in_fit,
)
set_work("LinearRegression", from_summary(90, 0.1, 4))
set_work("Ridge RidgeClassifier", from_summary(18, 0.04, 0.25))
set_work("ElasticNet Lasso", from_summary(17, 0.01, 0.25))
set_work("BayesianRidge", from_summary(170, 0.2, 1.5, passes=1.3))


_REGRESSORS = """
    ElasticNet HuberRegressor Lars LarsCV Lasso LassoLars LassoLarsCV LassoLarsIC
    LinearRegression LinearSVR MultiTaskElasticNet MultiTaskLasso
    OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV PassiveAggressiveRegressor
    QuantileRegressor Ridge SGDRegressor TheilSenRegressor
"""
PROBABILITIES = "predict_proba predict_log_proba"
COEFFICIENTS = "coef_ intercept_"


@prepares(COEFFICIENTS)
def coefficients(model: Any, dtypes: Dtypes) -> Affine:
    """Prepare the map from a row to its scores."""
    return affine(dtypes, model.coef_.T, model.intercept_)


@prepares(f"{COEFFICIENTS} X_offset_")
def _bayesian(model: Any, dtypes: Dtypes) -> Affine:
    return affine_around(dtypes, model.coef_, model.intercept_, model.X_offset_)


@register(
    "ARDRegression BayesianRidge",
    "predict",
    _bayesian,
    LINEAR_DTYPE,
    accepts=["return_std"],
    when=lambda model, arguments: arguments.get("return_std", False) is False,
)
@register(_REGRESSORS, "predict", coefficients, LINEAR_DTYPE)
def predict_values(
    xp: Any, model: Affine, X: Array, return_std: bool = False
) -> Answer:
    """Return the linear function of each row."""
    return model.checked(xp, X)


def decision_scores(xp: Any, model: Affine, X: Array) -> Answer:
    """Return a score for each class, or one score for two classes."""
    answer = model.checked(xp, X)
    if example_shape(answer.result)[1:] == (1,):
        return answer._replace(result=answer.result[:, 0])
    return answer


def predict_classes(xp: Any, model: Affine, X: Array) -> Answer:
    """Return the position of the class with the highest score."""
    scores, _, imprecise, _ = decision_scores(xp, model, X)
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


def _is_multilabel(ridge_classifier: Any) -> bool:
    """Tell whether a ridge classifier was fitted on several labels for each row."""
    binarizer = getattr(ridge_classifier, "_label_binarizer", None)
    return binarizer is not None and bool(binarizer.y_type_.startswith("multilabel"))


def register_classifiers(classes: str) -> None:
    """Give linear classifiers their ``decision_function`` and ``predict``."""
    register(classes, "decision_function", coefficients, LINEAR_DTYPE)(decision_scores)
    register(
        classes,
        "predict",
        coefficients,
        LINEAR_DTYPE,
        when=lambda model, _: not _is_multilabel(model),
    )(predict_classes)


register_classifiers(
    "LinearSVC PassiveAggressiveClassifier Perceptron RidgeClassifier SGDClassifier"
)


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


def predict_probabilities(xp: Any, model: Affine, X: Array, method: str) -> Answer:
    """Return the softmax of the scores, or its logarithm."""
    scores = decision_scores(xp, model, X)
    result = _probabilities(xp, scores.result, method, model.dtypes)
    return scores._replace(result=result)


class _SGD(NamedTuple):
    linear: Affine
    loss: str


@prepares(COEFFICIENTS, "loss")
def _sgd(model: Any, dtypes: Dtypes) -> _SGD:
    return _SGD(affine(dtypes, model.coef_.T, model.intercept_), model.loss)


def _has_probabilities(model: Any, arguments: Mapping[str, Any]) -> bool:
    return model.loss in ("log_loss", "modified_huber")


def _sgd_result(model: Any, given: Any) -> Any:
    is_binary = len(getattr(model, "classes_", ())) == 2
    return (
        FLOAT64
        if is_binary and model.loss != "log_loss"
        else LINEAR_DTYPE(model, given)
    )


@register(
    "SGDClassifier",
    PROBABILITIES,
    _sgd,
    LINEAR_DTYPE,
    result=_sgd_result,
    when=_has_probabilities,
)
def _sgd_probabilities(xp: Any, model: _SGD, X: Array, method: str) -> Answer:
    scores, _, imprecise, _ = decision_scores(xp, model.linear, X)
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
        factor.check_conditioning_for_float32(
            X, 0.0, estimator.tol, estimator.fit_intercept
        )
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
    factor.check_conditioning_for_float32(
        problem.X, ridge, centred=estimator.fit_intercept
    )
    return factor


def classification_problem(
    classifier: Any, X: Batches, y: Any, weights: Any
) -> Problem:
    """Set a ridge classifier's classes, and return the regression that it solves."""
    _, _, weights, targets = classifier._prepare_data(one_column(X), y, weights, "auto")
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
    with with_attributes(estimator, alpha=estimator.alpha * ratio):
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
        picked.check_conditioning_for_float32(X, centred=estimator.fit_intercept)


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
    factor.check_conditioning_for_float32(X, ridge, centred=estimator.fit_intercept)
    if estimator.fit_intercept:
        estimator.X_offset_ = factor.mean[:-1].copy()
    problem.finish(
        estimator, factor, "X_offset_ X_scale_ alpha_ lambda_ sigma_ scores_"
    )
