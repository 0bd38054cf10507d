"""Linear projections: PCA, truncated SVD, random projection, partial least squares."""

import math
from typing import Any

import numpy as np
import scipy.linalg

from ...._arrays._operations import Array
from ...._arrays._utils._reversible import with_attributes
from ...._follow.interface import (
    FITS,
    PCA_DTYPE,
    PROJECTION_DTYPE,
    Dtypes,
    PrecisionError,
    pca_solver,
    promoted,
)
from .._batches import Batches
from .._math import Affine, affine
from .._precision import require_stable_sums
from .._prepared import Split
from .._solving import fit_from_shape, fits, in_float64, narrow, solve, too_wide
from .._specs import Answer, always, declare, in_fit, prepares, register, set_work
from .._summaries._blocks import Block, computes_in, map_blocks, reduce_blocks
from .._summaries._factor import Accuracy, Factor, factors
from .._work import Size, Work, from_gram_of_rows, from_summary, products
from ._covariance import Gaussian, gaussian, log_densities, mean_log_density
from ._linear import Problem

declare(
    """
    IncrementalPCA: batch_size copy n_components whiten
    PCA: copy iterated_power n_components n_oversamples power_iteration_normalizer
        random_state svd_solver tol whiten
    """,
    work=products,
    asks_for_floats=always,
)
declare(
    "PLSRegression: copy max_iter n_components scale tol",
    work=products,
    asks_for_floats=in_fit,
)
declare(
    """
    TruncatedSVD: algorithm n_components n_iter n_oversamples power_iteration_normalizer
        random_state tol
    """,
    work=products,
)
declare(
    """
    GaussianRandomProjection: compute_inverse_components eps n_components random_state
    """,
    asks_for_floats=always,
)
declare(
    """
    SparseRandomProjection: compute_inverse_components dense_output density eps
        n_components random_state
    """,
    asks_for_floats=in_fit,
)


def _pca_work(pca: Any, method: str, size: Size) -> Work:
    solver = pca_solver(pca.svd_solver, pca.n_components, size[:2])
    if method not in FITS or solver == "covariance_eigh":
        return products(pca, method, size)
    per_column = 0.6 if solver == "full" else 0.0
    if size.n_columns > size.n_rows:
        return from_gram_of_rows(size, 70, 1.5 * per_column)
    return from_summary(70, per_column, 1.5, passes=1.3)(pca, method, size)


set_work("PCA", _pca_work)
set_work("TruncatedSVD", from_summary(70, 0, 0.5))


_PCA = "IncrementalPCA PCA"
_PCA_ARRAYS = "components_ mean_ explained_variance_"
_RANDOM = "GaussianRandomProjection"
_AS_GIVEN = promoted("components_")


def is_exact(pca: Any, shape: tuple[int, ...] | None) -> bool:
    """Tell whether ``fit_transform`` projects an X of this shape, or else of any.

    It returns the solver's own factors, which the randomized solver approximates. It
    also whitens components without variance differently from ``transform``.
    """
    if pca.whiten:
        return False
    if shape is None or len(shape) != 2:
        shape = 2**31, 2**31  # for which "auto" approximates whenever it can
    solver = pca_solver(pca.svd_solver, pca.n_components, shape)
    return solver in ("full", "covariance_eigh")


def _width(model: Any) -> int:
    return len(model.components_)


@prepares(_PCA_ARRAYS, "whiten")
def _pca(model: Any, dtypes: Dtypes) -> Affine:
    weights = model.components_.T.astype(np.float64)
    if model.whiten:
        scale = np.sqrt(model.explained_variance_)
        weights /= np.maximum(scale, np.finfo(scale.dtype).eps)
    return affine(dtypes, weights, center=model.mean_)


@prepares("components_")
def _projection(model: Any, dtypes: Dtypes) -> Affine:
    return affine(dtypes, model.components_.T)


@prepares("components_ inverse_components_", "compute_inverse_components")
def _pseudo_inverse(model: Any, dtypes: Dtypes) -> Affine:
    if model.compute_inverse_components:
        return affine(dtypes, model.inverse_components_.T)
    return affine(dtypes, scipy.linalg.pinv(model.components_).T)


@register(_PCA, "transform", _pca, PROJECTION_DTYPE)
@register("TruncatedSVD", "transform", _projection, _AS_GIVEN)
@register(_RANDOM, "transform", _projection, PROJECTION_DTYPE)
@register(_RANDOM, "inverse_transform", _pseudo_inverse, PROJECTION_DTYPE, width=_width)
def _project(xp: Any, model: Affine, X: Array) -> Answer:
    return model.checked(xp, X)


@register("TruncatedSVD", "inverse_transform", _projection, _AS_GIVEN, width=_width)
def _svd_inverse(xp: Any, model: Affine, X: Array) -> Array:
    return X @ model.weights.T


@prepares(_PCA_ARRAYS, "whiten")
def _reconstruction(model: Any, dtypes: Dtypes) -> tuple[Array, Split]:
    scale = np.sqrt(model.explained_variance_)[:, None] if model.whiten else 1
    return scale * model.components_, Split.of(model.mean_, dtypes)


@register(
    _PCA,
    "inverse_transform",
    _reconstruction,
    PCA_DTYPE,
    width=_width,
)
def _pca_inverse(xp: Any, model: tuple[Array, Split], X: Array) -> Array:
    weights, mean = model
    return mean.added_to(X @ weights)


@prepares(
    "mean_ components_ explained_variance_ noise_variance_", "whiten n_components_"
)
def _pca_gaussian(model: Any, dtypes: Dtypes) -> Gaussian:
    return gaussian(model.mean_, np.asarray(model.get_precision()), dtypes)


register("PCA", "score_samples", _pca_gaussian, PCA_DTYPE)(log_densities)
register("PCA", "score", _pca_gaussian, PCA_DTYPE, accepts=["y"])(mean_log_density)


_MOST_TARGETS = 64  # of PLS, whose factor grows with their square
SPECTRUM = "components_ explained_variance_ explained_variance_ratio_ singular_values_"


def _unbiased_rows(factor: Factor) -> Array:
    """Return rows that have the data's covariance with Bessel's correction."""
    return factor.rows((factor.n_rows - 1) * factor.weight / (factor.weight - 1))


@fits("PCA", obstacle=too_wide)
def _fit_pca_alone(pca: Any, X: Batches, y: Any) -> None:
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
    from sklearn.decomposition._pca import _infer_dimension

    n_rows, n_components = X.shape[0], pca.n_components
    solver = pca_solver(pca.svd_solver, n_components, X.shape)
    accuracy = Accuracy.GRAM if solver == "covariance_eigh" else Accuracy.COLUMNS
    (factor,) = factors(X, accuracy=accuracy)
    if solver == "covariance_eigh":  # which takes out the mean after the product
        variances = np.diagonal(factor.covariance())
        require_stable_sums(np.max(factor.mean**2 + variances), variances)
    rows = _unbiased_rows(factor)
    if n_components == "mle" and solver in ("full", "covariance_eigh"):
        with with_attributes(pca, svd_solver=solver, n_components=None, copy=True):
            solve(pca, rows)
        n_components = _infer_dimension(pca.explained_variance_, n_rows)
    with with_attributes(pca, svd_solver=solver, n_components=n_components, copy=True):
        result = solve(pca, rows, method=method)
    pca.mean_, pca.n_samples_ = factor.mean.copy(), n_rows
    pca.singular_values_ *= math.sqrt((n_rows - 1) / (len(rows) - 1))
    if pca.whiten and pca.n_components_:  # divides by the least singular value kept
        factor.check_conditioning_for_float32(X, pca.singular_values_[-1] ** 2)
    narrow(pca, X, f"{SPECTRUM} mean_ noise_variance_")
    return factor.mean, rows, result


def _svd_obstacle(estimator: Any, shape: tuple[int, ...]) -> str | None:
    return "X has one column" if shape[1] == 1 else too_wide(estimator, shape)


@fits("TruncatedSVD", obstacle=_svd_obstacle)
def _truncated_svd(svd: Any, X: Batches, y: Any) -> None:
    (factor,) = factors(X)
    solve(svd, factor.mean + factor.rows(factor.n_rows))
    svd.singular_values_ = svd.singular_values_ * math.sqrt(X.shape[0] / factor.n_rows)
    narrow(svd, X, SPECTRUM)


@fits("PLSRegression", obstacle=too_wide)
def _partial_least_squares(pls: Any, X: Batches, y: Any) -> None:
    X = in_float64(X)
    problem = Problem.checked(pls, X, y, None)
    if problem.targets.shape[1] > max(X.shape[1], _MOST_TARGETS):
        raise PrecisionError("y has many more columns than X", "Use fewer targets.")
    (factor,) = factors(X, problem.targets, joint=True)
    solve(pls, *problem.split(_unbiased_rows(factor)))
    x_mean, y_mean = np.split(factor.mean, [X.shape[1]])
    pls._x_mean, pls._y_mean = x_mean.copy(), y_mean.copy()
    pls.intercept_ = pls._y_mean

    # The model keeps the scores of its training rows, which take a second pass.
    rotations = pls.x_rotations_ / pls._x_std[:, None]

    def project(block: Block) -> Array:
        return block.minus(x_mean) @ block.upload(rotations)

    x_scores = np.vstack(reduce_blocks(X, project, width=pls.n_components)[0])
    # Each score of y is that of the residual which the earlier components leave.
    squares = np.sum(pls.y_weights_**2, axis=0)
    weights = pls.y_weights_ / np.where(squares == 0, 1, squares)
    explained = x_scores @ np.triu(pls.y_loadings_.T @ weights, 1)
    y_scores = (problem.targets - y_mean) / pls._y_std @ weights - explained
    pls.x_scores_ = pls._x_scores = x_scores
    pls.y_scores_ = pls._y_scores = y_scores


fits("GaussianRandomProjection SparseRandomProjection")(fit_from_shape)
