"""PCA and ridge regression on more columns than rows.

These models do not change if X is rotated. The device computes the Gram matrix of the
rows, which gives their coordinates along no more axes than there are rows. scikit-learn
fits on those coordinates, and the device turns its weights back into X's columns.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ...._arrays._move import move
from ...._arrays._operations import Array, astype, detach, replicated
from ...._arrays._placement import HOST, nearest_dtype
from ...._arrays._utils._reversible import with_attributes
from ...._follow.interface import PrecisionError, pca_solver
from .._batches import Batches
from .._precision import require_stable_sums
from .._solving import WEIGHTS, fits, is_single, narrow, solve
from .._summaries._blocks import cached
from .._summaries._columns import column_moments
from .._summaries._pairs import all_pairs
from ._decomposition import SPECTRUM, is_exact

# The error that the rounding of the Gram matrix may cause in a model.
_TOLERANCE = {"float64": 1e-7, "float32": 1e-3}


class _Rotation(NamedTuple):
    """X in other axes: ``X - mean`` is ``coordinates @ axes``, for orthonormal axes."""

    mean: Array
    coordinates: Array  # with a column more than rows, so that they are still wide
    pivots: Array  # the rows that span the axes. Their coordinates are triangular.
    least: float  # the smallest squared length along an axis that has its digits

    def weights(self, X: Batches, rotated: Array) -> Array:
        """Return ``rotated @ axes``: weights of the coordinates, as weights of X."""
        rank, dtype = len(self.pivots), nearest_dtype(X.place, "float64")
        triangle, rows = self.coordinates[self.pivots, :rank], np.atleast_2d(rotated)
        dual = np.zeros((len(rows), X.shape[0]), dtype)
        dual[:, self.pivots] = linalg.solve_triangular(
            triangle, rows[:, :rank].T, "T", True
        ).T
        mean = move(self.mean.astype(dtype), X.place, "the model")
        total = sum(
            move(np.array(dual[:, some]), X.place, "the model")
            @ (astype(replicated(detach(batch)), dtype) - mean)
            for some, batch in X.batches()
        )
        found = np.array(move(total, HOST, "the model"), np.float64)
        return found.reshape(*rotated.shape[:-1], X.shape[1])


@cached
def _rotation(X: Batches, centred: bool) -> _Rotation:
    n_rows, dtype = X.shape[0], nearest_dtype(X.place, "float64")
    mean = column_moments(X)[0].mean * centred  # which checks X too
    gram = all_pairs(X, "product", mean)
    if centred:  # take out what rounding has left of the mean
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
    noise = np.finfo(dtype).eps * np.linalg.norm(gram)
    if not np.finfo(dtype).tiny < noise < np.inf:
        raise PrecisionError(
            "the squares of X's values do not fit in the device's floats"
        )
    root, order, rank, _ = linalg.lapack.dpstrf(gram, 16 * noise, lower=True)
    coordinates = np.zeros((n_rows, n_rows + 1))
    coordinates[order - 1, :rank] = np.tril(root[:, :rank])
    return _Rotation(mean, coordinates, order[:rank] - 1, noise / _TOLERANCE[dtype])


def _require_digits(rotation: _Rotation, smallest: float) -> None:
    if smallest < rotation.least:
        reason = "X's rows are too nearly dependent for their Gram matrix"
        raise PrecisionError(reason, "Use fewer components, or a larger alpha.")


def _pca_obstacle(method: str, pca: Any, shape: tuple[int, ...]) -> str | None:
    solver = pca_solver(pca.svd_solver, pca.n_components, shape)
    if solver == "covariance_eigh":
        return "svd_solver='covariance_eigh' needs the covariance of all columns"
    if method == "fit_transform" and pca.copy and is_exact(pca, shape):
        return "fit and transform do the same, and can pass batches on"
    return None


def _fit_pca(method: str, pca: Any, X: Batches, y: Any) -> Array:
    rotation, n_rows = _rotation(X, True), X.shape[0]
    solver = pca_solver(pca.svd_solver, pca.n_components, X.shape)
    with with_attributes(pca, svd_solver=solver, copy=True):
        scores = solve(pca, rotation.coordinates, method=method)
    rank = min(len(rotation.pivots), pca.n_components_)
    # Beyond the rank, any direction will do. But whitening would divide by its zero.
    last = pca.n_components_ if pca.whiten or rank < n_rows - 1 else rank
    _require_digits(rotation, pca.singular_values_[:last].min(initial=np.inf) ** 2)
    if pca.n_components_ < n_rows - 1:  # noise_variance_ is the mean of the others
        _require_digits(rotation, pca.noise_variance_ * (n_rows - 1))
    axes = rotation.weights(X, pca.components_[:rank])
    if rank < pca.n_components_:  # an offset would give the last one its direction
        moments = column_moments(X)[0]
        require_stable_sums(moments.mean**2, moments.variance)
        other = np.random.default_rng(0).normal(size=X.shape[1])
        other -= (axes @ other) @ axes
        axes = np.vstack([axes, other / np.linalg.norm(other)])
    signs = np.where(axes.max(axis=1) >= -axes.min(axis=1), 1.0, -1.0)  # as svd_flip
    axes *= signs[:, None]
    pca.components_ = axes
    pca.mean_ = rotation.mean.copy()
    pca.n_features_in_ = X.shape[1]
    narrow(pca, X, f"{SPECTRUM} mean_ noise_variance_")
    if method == "fit":
        return None
    return (np.asarray(scores) * signs).astype("float32" if is_single(X) else float)


for _method in "fit", "fit_transform":
    fits("PCA", _method, obstacle=functools.partial(_pca_obstacle, _method), wide=True)(
        functools.partial(_fit_pca, _method)
    )


def _ridge_obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    if getattr(model, "positive", False):
        return "positive=True has no device version for more columns than rows"
    if getattr(model, "solver", None) in ("sag", "saga"):
        return f"solver={model.solver!r} visits the rows one by one"
    if getattr(model, "cv", None) is not None:
        return "its parameter cv has no device version"
    return None


@fits(
    "Ridge RidgeClassifier RidgeCV RidgeClassifierCV",
    accepts=WEIGHTS,
    obstacle=_ridge_obstacle,
    wide=True,
)
def _fit_ridge(model: Any, X: Batches, y: Any, sample_weight: Any = None) -> None:
    rotation = _rotation(X, bool(model.fit_intercept))
    rank, rows = len(rotation.pivots), rotation.coordinates.copy()
    is_full = rank >= len(rows) - model.fit_intercept and sample_weight is None
    smallest = rows[rotation.pivots[-1], rank - 1] ** 2 if is_full else 0.0
    alpha = float(np.min(model.alphas if hasattr(model, "alphas") else model.alpha))
    _require_digits(rotation, (smallest + alpha) * (alpha > 0))
    solve(model, rows, y, sample_weight)
    model.coef_, model.n_features_in_ = rotation.weights(X, model.coef_), X.shape[1]
    if model.fit_intercept:
        model.intercept_ = model.intercept_ - model.coef_ @ rotation.mean
    narrow(model, X, "coef_ intercept_ cv_results_", half=hasattr(model, "alphas"))
