"""What the fits from a summary need of scikit-learn's private code."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import sklearn
from sklearn.utils import validation
from sklearn.utils.parallel import _get_threadpool_controller

from .._arrays._operations import Array
from .._reversible import NOTHING, SharedPatch
from .redirects import with_methods

# LogisticRegressionCV keeps float32 from 1.10 on.
CV_FITS_IN_FLOAT64 = sklearn.__version__.startswith("1.9.")
_MOST_ENTRIES_FOR_ONE_THREAD = 1 << 18
_ONE_THREAD = SharedPatch(
    lambda: _get_threadpool_controller().limit(limits=1, user_api="blas")
)


def threads_for(n_entries: int) -> AbstractContextManager[Any]:
    """Return a block for linear algebra on a matrix, with one thread if it is small.

    More would gain nothing, and would then spin on the cores that the device's library
    needs for its next call.
    """
    return _ONE_THREAD.held() if n_entries <= _MOST_ENTRIES_FOR_ONE_THREAD else NOTHING


def validate_parameters(estimator: Any, method: str) -> None:
    """Check an estimator's parameters if this method of scikit-learn's would."""
    continues = method == "partial_fit" and validation._is_fitted(estimator)
    if not (continues or sklearn.get_config()["skip_parameter_validation"]):
        estimator._validate_params()


def has_callbacks(estimator: Any) -> bool:
    """Tell whether ``set_callbacks`` has given the estimator code that sees X."""
    return bool(getattr(estimator, "_skl_callbacks", None))


def check_sample_weight(sample_weight: Any, X: Array, non_negative: bool) -> Array:
    """Return a weight for each row in float64, or raise scikit-learn's error."""
    return validation._check_sample_weight(
        sample_weight, X, dtype=X.dtype, ensure_non_negative=non_negative
    )


def nonzero_scale(scale: Array) -> Array:
    """Put ones where a scaler would not divide by the scale."""
    from sklearn.preprocessing._data import _handle_zeros_in_scale

    return _handle_zeros_in_scale(scale)


def standard_scale(variance: Array, mean: Array, n_samples: Any) -> Array:
    """Return the ``scale_`` of a ``StandardScaler``."""
    from sklearn.preprocessing._data import _handle_zeros_in_scale, _is_constant_feature

    is_constant = _is_constant_feature(variance, mean, n_samples)
    return _handle_zeros_in_scale(variance**0.5, constant_mask=is_constant)


def ridge_targets(
    classifier: Any, X: Array, y: Any, sample_weight: Any
) -> tuple[Array, Array]:
    """Set a ridge classifier's classes, and return its targets and its weights."""
    _, _, weights, targets = classifier._prepare_data(X, y, sample_weight, "auto")
    return targets, weights


def pca_solver(solver: str, n_components: Any, shape: tuple[int, ...]) -> str:
    """Return the solver that ``PCA`` picks for a dense X."""
    n_rows, n_columns = shape
    if solver != "auto":
        return solver
    if n_columns <= min(1000, n_rows / 10):
        return "covariance_eigh"
    if max(shape) <= 500 or n_components in (None, "mle"):
        return "full"
    return "randomized" if 1 <= n_components < 0.8 * min(shape) else "full"


def most_likely_dimension(spectrum: Array, n_samples: int) -> Any:
    """Return the number of components that ``PCA(n_components="mle")`` keeps."""
    from sklearn.decomposition._pca import _infer_dimension

    return _infer_dimension(spectrum, n_samples)


def set_covariance(estimator: Any, covariance: Array) -> None:
    """Give a covariance estimator its ``covariance_`` and its ``precision_``."""
    estimator._set_covariance(covariance)


def set_pls_scores(pls: Any, x_scores: Array, y_scores: Array) -> None:
    """Give a ``PLSRegression`` the scores of its training rows."""
    pls.x_scores_ = pls._x_scores = x_scores
    pls.y_scores_ = pls._y_scores = y_scores


def set_pls_means(pls: Any, x_mean: Array, y_mean: Array) -> None:
    """Give a ``PLSRegression`` that was fitted on centred rows the data's means."""
    pls._x_mean, pls._y_mean = x_mean.copy(), y_mean.copy()
    pls.intercept_ = pls._y_mean


def pls_scales(pls: Any) -> tuple[Array, Array]:
    """Return what a ``PLSRegression`` divides the columns of X and of y by."""
    return pls._x_std, pls._y_std


def libsvm_with_kernel(
    svm: Any, kernel_of: Callable[[Array, Array, float], Array | None]
) -> AbstractContextManager[None]:
    """Return a block in which a fit gives libsvm ``kernel_of(X, y, gamma)``, if any."""
    dense_fit = svm._dense_fit

    def fit(
        X: Array, y: Array, weights: Array, solver: int, kernel: str, **seed: Any
    ) -> None:
        if (matrix := kernel_of(X, y, svm._gamma)) is None:
            dense_fit(X, y, weights, solver, kernel, **seed)
            return
        dense_fit(matrix, y, weights, solver, "precomputed", **seed)
        # libsvm numbers the rows after it has dropped those that have no weight.
        svm.support_vectors_ = (X[weights > 0] if len(weights) else X)[svm.support_]

    return with_methods(svm, _dense_fit=fit)


def share_of_support_vectors(svm: Any, X: Array, y: Array, n_rows: int) -> float:
    """Return that of a trial fit on some rows, while the model is being fitted."""
    from sklearn.svm._base import LIBSVM_IMPL

    rows = np.argsort(y, kind="stable")[np.linspace(0, len(y) - 1, n_rows).astype(int)]
    trial = copy.copy(svm)
    trial.verbose, trial._effective_probability, trial.max_iter = 0, False, 20 * n_rows
    trial._warn_from_fit_status = lambda: None
    if hasattr(svm, "classes_"):
        trial.class_weight_ = svm.class_weight_[np.unique(y[rows]).astype(int)]
    solver = LIBSVM_IMPL.index(svm._impl)
    type(svm)._dense_fit(trial, X[rows], y[rows], np.empty(0), solver, svm.kernel, 0)
    return len(trial.support_) / n_rows


def has_l1_penalty(model: Any) -> bool:
    """Tell whether the parameters of a linear model ask for any L1 penalty."""
    ratios = getattr(model, "l1_ratio", getattr(model, "l1_ratios", None))
    is_named = getattr(model, "penalty", None) in ("l1", "elasticnet")
    return is_named or (not isinstance(ratios, str) and bool(np.any(ratios)))


def reads_X(scoring: Any) -> bool:
    """Tell a scorer of the user's from one that only calls the model's methods."""
    return callable(scoring) and not hasattr(scoring, "_score_func")
