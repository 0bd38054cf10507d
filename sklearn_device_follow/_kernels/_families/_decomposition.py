"""Linear projections: PCA, truncated SVD and random projection."""

from typing import Any

import numpy as np
import scipy.linalg

from ..._arrays._operations import Array
from ..._sklearn_compat.fitting import pca_solver
from .._math import Affine, affine
from .._precision import Dtypes
from .._promotion import promoted, wide_float
from .._table import Answer, prepares, register
from .._upload import Split

_PCA = "IncrementalPCA PCA"
_PCA_ARRAYS = "components_ mean_ explained_variance_"
_RANDOM = "GaussianRandomProjection"
_AS_GIVEN, _WIDE = promoted("components_"), promoted("components_", wide_float)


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


@register(_PCA, "transform", _pca, _WIDE)
@register("TruncatedSVD", "transform", _projection, _AS_GIVEN)
@register(_RANDOM, "transform", _projection, _WIDE)
@register(_RANDOM, "inverse_transform", _pseudo_inverse, _WIDE, width=_width)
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
    promoted("components_ mean_", wide_float),
    width=_width,
)
def _pca_inverse(xp: Any, model: tuple[Array, Split], X: Array) -> Array:
    weights, mean = model
    return mean.added_to(X @ weights)
