"""Run one of scikit-learn's own fits, with its heavy function answered by us."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from .._arrays._operations import Array
from .._reversible import SharedPatch, assigned, replaced
from .patch_targets import Function, find

# `f(X, min_samples=, alpha=, ...)` return HDBSCAN's tree. The second divides the core
# distances by alpha too.
TREE_BY_PRIM = "cluster._hdbscan.hdbscan._hdbscan_prims"
TREE_BY_BRUTE_FORCE = "cluster._hdbscan.hdbscan._hdbscan_brute"
# `f(X, resp, reg_covar, covariance_type)` returns the sizes, means and covariances.
MIXTURE_STATISTICS = (
    "mixture._gaussian_mixture._estimate_gaussian_parameters",
    "mixture._bayesian_mixture._estimate_gaussian_parameters",
)
SPECTRAL_GRAPH = "cluster._spectral.kneighbors_graph"
SPECTRAL_KERNEL = "cluster._spectral.pairwise_kernels"
ISOMAP_GRAPH = "manifold._isomap.kneighbors_graph"
TSNE_SEARCH = "manifold._t_sne.NearestNeighbors"
# `f(X, coef.T, ...)` is how a linear classifier multiplies.
LINEAR_PRODUCT = "linear_model._base.safe_sparse_dot"
_LINEAR_LOSS = "linear_model._linear_loss.LinearModelLoss.loss_gradient"

_ANSWERS: ContextVar[Mapping[str, Function]] = ContextVar("answers", default={})  # noqa: B039


@functools.cache
def _patch(path: str) -> SharedPatch:
    def apply() -> AbstractContextManager[None]:
        owner, name = find(path)
        original = getattr(owner, name)

        @functools.wraps(original, updated=())
        def choose(*args: Any, **kwargs: Any) -> Any:
            return _ANSWERS.get().get(path, original)(*args, **kwargs)

        return replaced(owner, name, choose)

    return SharedPatch(apply)


@contextmanager
def redirected(path: str, answer: Function) -> Iterator[None]:
    """Have ``answer`` called in place of a function, in this thread alone."""
    with _patch(path).held(), assigned(_ANSWERS, {**_ANSWERS.get(), path: answer}):
        yield


@contextmanager
def with_methods(estimator: Any, **methods: Function) -> Iterator[None]:
    """Give one estimator other methods for the length of a block."""
    vars(estimator).update(methods)
    try:
        yield
    finally:
        for name in methods:
            del vars(estimator)[name]


def linear_loss_from(mean_loss: Callable[..., Any]) -> AbstractContextManager[None]:
    """Make the L-BFGS fits of linear models get their loss from a function.

    That is given the loss object, the weights, the intercept, X, the encoded targets
    and any sample weights. It returns the mean loss, and its two gradients.
    """
    signature = inspect.signature(getattr(*find(_LINEAR_LOSS)))

    def loss_gradient(self: Any, coef: Array, *args: Any, **kwargs: Any) -> Any:
        given = signature.bind(self, coef, *args, **kwargs).arguments
        (weights, intercept), l2 = self.weight_intercept(coef), given["l2_reg_strength"]
        data = (given[name] for name in ("X", "y", "sample_weight"))
        loss, *gradients = mean_loss(self.base_loss, weights, intercept, *data)
        parts = [gradients[0] + l2 * weights, gradients[1][..., None]]
        gradient = np.concatenate(parts[: 1 + self.fit_intercept], axis=-1)
        loss += self.l2_penalty(weights, l2)
        return loss, gradient.astype(weights.dtype).ravel(order="F")

    return redirected(_LINEAR_LOSS, loss_gradient)


_STARTS = "weights_init", "means_init", "precisions_init"


def log_peaks(mixture: Any) -> Array:
    """Return each component's weighted log density at its own mean."""
    centred = copy.copy(mixture)
    centred.means_ = np.zeros(mixture.means_.shape)
    return centred._estimate_weighted_log_prob(centred.means_[:1])[0]


def steps_taken_by(mixture: Any, steps: Any) -> AbstractContextManager[None]:
    """Return a block in which the steps of a fit that read X are those of ``steps``."""
    cls, entropy = type(mixture), [0.0]
    is_bayesian = hasattr(mixture, "mean_prior")
    vars(mixture).pop("lower_bounds_", None)  # which a fit sets as it ends

    def check_parameters(X: Array, xp: Any = None) -> None:
        # A Bayesian mixture takes its priors from the mean and the covariance of X.
        cls._check_parameters(mixture, steps.rows_like_X() if is_bayesian else X, xp=xp)
        if is_bayesian and mixture.mean_prior is None:
            mixture.mean_prior_ = mixture.mean_prior_.astype(X.dtype)
        if is_bayesian and not (
            steps.has_matrices or mixture.covariance_prior is not None
        ):
            mixture.covariance_prior_ = mixture.covariance_prior_.astype(X.dtype)

    def initialize(X: Array, random_state: Any, xp: Any = None) -> None:
        is_given = all(getattr(mixture, name, None) is not None for name in _STARTS)
        if is_given or mixture.init_params != "kmeans":
            cls._initialize_parameters(mixture, X, random_state, xp=xp)
        else:
            labels = steps.labels_of_kmeans(random_state)
            mixture._initialize(X, labels[:, None] == np.arange(mixture.n_components))

    def e_step(X: Array, xp: Any = None) -> tuple[Any, Array]:
        """Return the mean log density, and one row in place of the responsibilities."""
        mean = None
        if "lower_bounds_" not in vars(mixture):  # else only the labels are wanted
            mean, entropy[0] = steps.e_step()
        return mean, np.zeros((1, mixture.n_components), X.dtype)

    def lower_bound(*arguments: Any) -> Any:
        bound = cls._compute_lower_bound(mixture, *arguments)
        return bound + float(entropy[0]) if is_bayesian else bound

    return with_methods(
        mixture,
        _check_parameters=check_parameters,
        _initialize_parameters=initialize,
        _e_step=e_step,
        _compute_lower_bound=lower_bound,
    )
