"""The private steps of scikit-learn's Gaussian mixtures."""

import copy
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .._arrays._operations import Array
from .redirects import with_methods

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
