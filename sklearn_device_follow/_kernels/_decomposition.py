"""Linear projections: PCA, truncated SVD and random projection."""

from numbers import Integral
from typing import Any

import numpy as np
import scipy.linalg

from .._arrays._backends import Array
from ._call import Call, Split
from ._math import Affine, affine
from ._table import register

_PCA = "components_", "mean_", "explained_variance_"
_RANDOM = "GaussianRandomProjection"


def is_exact(pca: Any) -> bool:
    """Tell whether ``fit_transform`` projects X, whatever X the PCA is fitted on.

    It returns the solver's own factors, which the randomized solver approximates. It
    also whitens components without variance differently from ``transform``.
    """
    if pca.whiten:
        return False
    if pca.svd_solver == "auto":
        return not isinstance(pca.n_components, Integral)
    return pca.svd_solver in ("full", "covariance_eigh")


def _projection(
    call: Call, components: Any, mean: Any, variance: Any, whiten: bool
) -> Affine:
    weights = components.T.astype(np.float64)
    if whiten:
        scale = np.sqrt(variance)
        weights /= np.maximum(scale, np.finfo(scale.dtype).eps)
    return Affine(call.upload(weights), center=call.upload_split(mean))


@register("IncrementalPCA PCA", "transform", _PCA)
def _pca_transform(call: Call) -> Array:
    X = call.validate(call.promote(call.wide_float, call.estimator.components_))
    return call.cached(_projection, *_PCA, "whiten")(X)


def _reconstruction(
    call: Call, components: Any, mean: Any, variance: Any, whiten: bool
) -> tuple[Array, Split]:
    weights = np.sqrt(variance)[:, None] * components if whiten else components
    return call.upload(weights), call.upload_split(mean)


@register("IncrementalPCA PCA", "inverse_transform", _PCA)
def _pca_inverse(call: Call) -> Array:
    model = call.estimator
    dtype = call.promote(call.wide_float, model.components_, model.mean_)
    X = call.validate(dtype, n_features=len(model.components_))
    weights, mean = call.cached(_reconstruction, *_PCA, "whiten")
    return mean.added_to(X @ weights)


@register("TruncatedSVD", "transform", ["components_"])
def _svd_transform(call: Call) -> Array:
    X = call.validate(call.promote(call.estimator.components_))
    return X @ call.fitted("components_").T


@register("TruncatedSVD", "inverse_transform", ["components_"])
def _svd_inverse(call: Call) -> Array:
    components = call.estimator.components_
    X = call.validate(call.promote(components), n_features=len(components))
    return X @ call.fitted("components_")


@register(_RANDOM, "transform", ["components_"])
def _random_transform(call: Call) -> Array:
    X = call.validate(call.promote(call.wide_float, call.estimator.components_))
    return call.cached(affine, "components_")(X)


def _pseudo_inverse(call: Call, components: Any) -> Affine:
    return affine(call, scipy.linalg.pinv(components))


@register(_RANDOM, "inverse_transform", ["components_", "inverse_components_"])
def _random_inverse(call: Call) -> Array:
    components = call.estimator.components_
    dtype = call.promote(call.wide_float, components)
    X = call.validate(dtype, n_features=len(components))
    if call.estimator.compute_inverse_components:
        return call.cached(affine, "inverse_components_")(X)
    return call.cached(_pseudo_inverse, "components_")(X)
