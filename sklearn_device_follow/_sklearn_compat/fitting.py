"""What the fits from a summary need of scikit-learn's private code."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import sklearn
from sklearn.utils import validation
from sklearn.utils.parallel import _get_threadpool_controller

from .._arrays._operations import Array
from .._reversible import NOTHING, SharedPatch, assigned, replaced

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


# Given a linear model's loss object, its weights and intercept, its encoded targets and
# any sample weights, it returns the mean loss and its gradients for those first two.
MeanLoss = Callable[
    [Any, Array, Array, Array, Array | None], tuple[float, Array, Array]
]
_MEAN_LOSS: ContextVar[MeanLoss | None] = ContextVar("mean loss", default=None)


def _patch_loss() -> AbstractContextManager[None]:
    from sklearn.linear_model._linear_loss import LinearModelLoss

    original = LinearModelLoss.loss_gradient
    signature = inspect.signature(original)

    @functools.wraps(original)
    def loss_gradient(self: Any, coef: Array, *args: Any, **kwargs: Any) -> Any:
        if (mean_loss := _MEAN_LOSS.get()) is None:
            return original(self, coef, *args, **kwargs)
        given = signature.bind(self, coef, *args, **kwargs).arguments
        (weights, intercept), l2 = self.weight_intercept(coef), given["l2_reg_strength"]
        loss, of_weights, of_intercept = mean_loss(
            self.base_loss, weights, intercept, given["y"], given["sample_weight"]
        )
        parts = [of_weights + l2 * weights, of_intercept[..., None]]
        gradient = np.concatenate(parts[: 1 + self.fit_intercept], axis=-1)
        loss += self.l2_penalty(weights, l2)
        return loss, gradient.astype(weights.dtype).ravel(order="F")

    return replaced(LinearModelLoss, "loss_gradient", loss_gradient)


_LOSS_PATCH = SharedPatch(_patch_loss)


@contextmanager
def linear_loss_from(mean_loss: MeanLoss) -> Iterator[None]:
    """Make the L-BFGS fits of linear models in this thread get their loss elsewhere."""
    with _LOSS_PATCH.held(), assigned(_MEAN_LOSS, mean_loss):
        yield
