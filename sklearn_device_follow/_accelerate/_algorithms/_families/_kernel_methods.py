"""Kernel ridge regression and kernel PCA, whose kernel the device computes."""

import functools
import itertools
from typing import Any

import numpy as np

from ...._arrays._operations import Array
from ...._follow.interface import FITS, FLOAT64, Dtypes, pairwise, promoted
from .._batches import Batches
from .._kernel_functions import KernelFunction, KernelSum, is_covered, kernel_sum
from .._sklearn_fits import with_methods
from .._solving import WEIGHTS, fit_on_host, fits
from .._specs import Answer, declare, in_full, prepares, register, unless_float32
from .._summaries._pairs import kernel_matrix
from .._work import Size, Work


def _work(model: Any, method: str, size: Size) -> Work:
    n, d = size.n_rows, size.n_columns
    if method in FITS:
        kernel, solver = n * n * (15 + 0.06 * d), n * n * (30 + 0.03 * n)
        return Work(kernel + solver, kernel, solver, 4 * n * n)
    n_rows = len(model.X_fit_) if hasattr(model, "X_fit_") else n
    each = 9 + (4 if model.kernel == "laplacian" else size.product) * d
    theirs = each + 3 if model.kernel == "rbf" else 0.6 * each
    return Work(n * n_rows * theirs, n * n_rows * each, 25 * n_rows * d)


declare(
    """
    KernelPCA: alpha coef0 copy_X degree eigen_solver fit_inverse_transform gamma
        iterated_power kernel kernel_params max_iter n_components n_jobs random_state
        remove_zero_eig tol
    KernelRidge: alpha coef0 degree gamma kernel kernel_params
    """,
    work=_work,
    trial_share=in_full,
    host_memory=lambda model, size: 8 * size.n_rows**2 * size.is_single,
    fit_copies=3,
    needs_float64=unless_float32,
)

_PARAMETERS = "kernel coef0 degree"


def kernel_obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    """Say why the device cannot compute a model's kernel of all pairs, if so."""
    if not is_covered(model.kernel):
        return f"kernel={model.kernel!r:.40} has no device version"
    return None


def _kernel_dtype(model: Any, given: Any) -> Any:
    return FLOAT64 if model.kernel == "laplacian" else pairwise("X_fit_")(model, given)


def _fit(
    method: str, model: Any, X: Batches, y: Any, sample_weight: Any = None
) -> Array:
    own_kernel, calls = model._get_kernel, itertools.count()

    def kernel(rows: Array) -> Array:
        if next(calls):  # that of KernelPCA's output, for its inverse transform
            return own_kernel(rows)
        function = KernelFunction.of(model, model.gamma, X.shape[1])
        dtype = own_kernel(rows[:1]).dtype
        return kernel_matrix(X, rows, function).astype(dtype, copy=False)

    weights = [] if sample_weight is None else [sample_weight]
    with with_methods(model, _get_kernel=kernel):
        return fit_on_host(model, X, y, *weights, method=method)


fits("KernelRidge", "fit", WEIGHTS, kernel_obstacle)(functools.partial(_fit, "fit"))
for _method in "fit", "fit_transform":
    fits("KernelPCA", _method, obstacle=kernel_obstacle)(
        functools.partial(_fit, _method)
    )


@prepares("X_fit_ dual_coef_", f"{_PARAMETERS} gamma")
def _regression(model: Any, dtypes: Dtypes) -> KernelSum:
    function = KernelFunction.of(model, model.gamma, model.X_fit_.shape[1])
    return kernel_sum(function, model.X_fit_, model.dual_coef_, dtypes)


@prepares(
    "X_fit_ eigenvalues_ eigenvectors_",
    f"{_PARAMETERS} gamma_",
    means=lambda pca: pca._centerer.K_fit_rows_,
)
def _projection(model: Any, dtypes: Dtypes) -> KernelSum:
    """Fold the centring of the kernel into the weights and the offset."""
    values = model.eigenvalues_.astype(float)
    weights = model.eigenvectors_ / np.sqrt(np.where(values == 0, np.inf, values))
    offset = (model.means.mean(dtype=float) - model.means) @ weights
    function = KernelFunction.of(model, model.gamma_, model.X_fit_.shape[1])
    centred = weights - weights.mean(axis=0)
    scale = float(values.max(initial=0) / len(weights)) ** 0.5
    return kernel_sum(function, model.X_fit_, centred, dtypes, offset, scale=scale)


@register(
    "KernelRidge",
    "predict",
    _regression,
    promoted("dual_coef_", _kernel_dtype),
    when=lambda model, _: is_covered(model.kernel),
)
@register(
    "KernelPCA",
    "transform",
    _projection,
    promoted("eigenvectors_", _kernel_dtype),
    when=lambda model, _: is_covered(model.kernel),
)
def _sum_of_kernels(xp: Any, model: KernelSum, X: Array) -> Answer:
    return model.checked(xp, X)
