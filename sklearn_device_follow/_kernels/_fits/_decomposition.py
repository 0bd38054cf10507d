"""PCA, truncated SVD and partial least squares."""

import math
from typing import Any

import numpy as np

from ..._arrays._operations import Array
from ..._sklearn_compat import fitting
from .._batches import Batches
from .._families._decomposition import is_exact
from .._precision import PrecisionError
from .._summaries import (
    Accuracy,
    Block,
    Factor,
    computes_in,
    factors,
    map_blocks,
    reduce_blocks,
)
from ._linear import Problem
from ._solving import fits, in_float64, narrow, parameters, solve, too_wide

_MOST_TARGETS = 64  # of PLS, whose factor grows with their square
_SPECTRUM = "components_ explained_variance_ explained_variance_ratio_ singular_values_"


def _unbiased_rows(factor: Factor) -> Array:
    """Return rows that have the data's covariance with Bessel's correction."""
    return factor.rows((factor.n_rows - 1) * factor.weight / (factor.weight - 1))


@fits("PCA", obstacle=too_wide)
def _pca(pca: Any, X: Batches, y: Any) -> None:
    _fit_pca(pca, X, "fit")


def _projection_obstacle(pca: Any, shape: tuple[int, ...]) -> str | None:
    if pca.copy and is_exact(pca, shape):
        return "fit and transform do the same, and can pass batches on"
    return too_wide(pca, shape)


@fits("PCA", "fit_transform", obstacle=_projection_obstacle)
def _pca_scores(pca: Any, X: Batches, y: Any) -> Array:
    """Return the solver's own scores, which are a linear function of each row."""
    mean, rows, scores = _fit_pca(pca, X, "fit_transform")
    cutoff = 16 * np.finfo(computes_in(X)).eps
    projection = np.linalg.lstsq(rows, np.asarray(scores), cutoff)[0]
    return map_blocks(X, lambda block: block.minus(mean) @ block.upload(projection))


def _fit_pca(pca: Any, X: Batches, method: str) -> tuple[Array, Array, Any]:
    """Return the mean, the rows that were fitted on, and the method's result."""
    n_rows, n_components = X.shape[0], pca.n_components
    solver = fitting.pca_solver(pca.svd_solver, n_components, X.shape)
    accuracy = Accuracy.GRAM if solver == "covariance_eigh" else Accuracy.COLUMNS
    (factor,) = factors(X, accuracy=accuracy)
    rows = _unbiased_rows(factor)
    if n_components == "mle" and solver in ("full", "covariance_eigh"):
        with parameters(pca, svd_solver=solver, n_components=None, copy=True):
            solve(pca, rows)
        n_components = fitting.most_likely_dimension(pca.explained_variance_, n_rows)
    with parameters(pca, svd_solver=solver, n_components=n_components, copy=True):
        result = solve(pca, rows, method=method)
    pca.mean_, pca.n_samples_ = factor.mean.copy(), n_rows
    pca.singular_values_ *= math.sqrt((n_rows - 1) / (len(rows) - 1))
    if pca.whiten and pca.n_components_:  # divides by the least singular value kept
        factor.require_decided(X, pca.singular_values_[-1] ** 2)
    narrow(pca, X, f"{_SPECTRUM} mean_ noise_variance_")
    return factor.mean, rows, result


def _svd_obstacle(estimator: Any, shape: tuple[int, ...]) -> str | None:
    return "X has one column" if shape[1] == 1 else too_wide(estimator, shape)


@fits("TruncatedSVD", obstacle=_svd_obstacle)
def _truncated_svd(svd: Any, X: Batches, y: Any) -> None:
    (factor,) = factors(X)
    solve(svd, factor.mean + factor.rows(factor.n_rows))
    svd.singular_values_ = svd.singular_values_ * math.sqrt(X.shape[0] / factor.n_rows)
    narrow(svd, X, _SPECTRUM)


@fits("PLSRegression", obstacle=too_wide)
def _partial_least_squares(pls: Any, X: Batches, y: Any) -> None:
    X = in_float64(X)
    problem = Problem.checked(pls, X, y, None)
    if problem.targets.shape[1] > max(X.shape[1], _MOST_TARGETS):
        raise PrecisionError("y has many more columns than X", "Use fewer targets.")
    (factor,) = factors(X, problem.targets, joint=True)
    solve(pls, *problem.split(_unbiased_rows(factor)))
    x_mean, y_mean = np.split(factor.mean, [X.shape[1]])
    fitting.set_pls_means(pls, x_mean, y_mean)

    # The model keeps the scores of its training rows, which take a second pass.
    x_scale, y_scale = fitting.pls_scales(pls)
    rotations = pls.x_rotations_ / x_scale[:, None]

    def project(block: Block) -> Array:
        return block.minus(x_mean) @ block.upload(rotations)

    x_scores = np.vstack(reduce_blocks(X, project, width=pls.n_components)[0])
    # Each score of y is that of the residual which the earlier components leave.
    squares = np.sum(pls.y_weights_**2, axis=0)
    weights = pls.y_weights_ / np.where(squares == 0, 1, squares)
    explained = x_scores @ np.triu(pls.y_loadings_.T @ weights, 1)
    y_scores = (problem.targets - y_mean) / y_scale @ weights - explained
    fitting.set_pls_scores(pls, x_scores, y_scores)
