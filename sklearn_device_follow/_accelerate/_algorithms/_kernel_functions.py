"""Kernel functions, such as the RBF, and sums of them over a model's rows."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._operations import Array, example_shape
from ..._follow.interface import Dtypes
from ._distances import (
    from_differences,
    prepare_points,
    require_range,
    require_unblurred,
    squared_distances,
)
from ._math import (
    divide_by_norms,
    eps_of,
    in_chunks,
    rows_per_product,
    sqrt,
    squared_norms,
    tiny_norm,
)
from ._precision import TOLERANCE, UNNOTICED, require_finite_model
from ._specs import Answer

# What each kernel is a function of.
MEASURES = {
    **dict.fromkeys(["linear", "poly", "polynomial", "sigmoid"], "product"),
    "cosine": "cosine",
    "laplacian": "manhattan",
    "rbf": "squared",
}
# The error that an RBF's exponent may get from one matrix product.
EXPONENT_ERROR = {"float64": 1e-10, "float32": 1e-5}


def is_covered(name: Any) -> bool:
    """Tell whether an estimator's ``kernel`` parameter names one of ours."""
    return isinstance(name, str) and name in MEASURES


class KernelFunction(NamedTuple):
    """One of scikit-learn's named kernels, with its parameters."""

    name: str
    gamma: float
    coef0: float = 1.0
    degree: float = 3.0

    @classmethod
    def of(cls, model: Any, gamma: Any, n_columns: int) -> "KernelFunction":
        """Return the kernel of an estimator that has the usual parameters."""
        gamma = 1 / n_columns if gamma is None else gamma
        return cls(model.kernel, float(gamma), float(model.coef0), float(model.degree))

    def __call__(self, xp: Any, measured: Array) -> Array:
        """Turn the products or distances of some pairs into their kernel."""
        if self.name in ("rbf", "laplacian"):
            return xp.exp(-self.gamma * measured)
        if self.name in ("cosine", "linear"):
            return measured
        scaled = self.gamma * measured + self.coef0
        return xp.tanh(scaled) if self.name == "sigmoid" else power(scaled, self.degree)


def power(values: Array, degree: float) -> Array:
    """Raise to a power. A whole one takes products, which are far quicker than pow."""
    if degree < 2 or degree % 1:
        return values if degree == 1 else values**degree
    root = power(values, degree // 2)
    return root * root * values if degree % 2 else root * root


def with_norms(xp: Any, X: Array) -> Array:
    """Return ``[X, |X|², 1]``, with which one product gives squared distances."""
    norms = squared_norms(xp, X)[:, None]
    return xp.concat([X, norms, xp.ones_like(norms)], axis=1)


def for_distances(xp: Any, Y: Array) -> Array:
    """Return what ``with_norms`` is multiplied by, for the distances to some rows."""
    norms = squared_norms(xp, Y)[:, None]
    return xp.concat([-2 * Y, xp.ones_like(norms), norms], axis=1)


class KernelRows(NamedTuple):
    """A model's rows, ready for their kernel with any others."""

    function: KernelFunction
    rows: Any  # Points, if exact distances are needed. None stands for the identity.
    origin: Array | None  # given if one product gives the RBF's exponents
    tiny: float

    def __call__(self, xp: Any, X: Array) -> Array:
        name, Y = self.function.name, self.rows
        if Y is None:
            return X
        if name == "rbf":
            return xp.exp(self.exponents(xp, X))
        if name == "laplacian":
            return self.function(xp, from_differences(xp, X, Y.exact, manhattan=True))
        if name == "cosine":
            X, Y = (
                divide_by_norms(xp, A, sqrt(xp, squared_norms(xp, A)), self.tiny)
                for A in (X, Y)
            )
        return self.function(xp, X @ Y.T)

    def exponents(self, xp: Any, X: Array) -> Array:
        """Return the logarithm of an RBF."""
        if self.origin is None:
            return -self.function.gamma * squared_distances(xp, X, self.rows)
        return with_norms(xp, X - self.origin) @ self.rows.T


def kernel_rows(
    function: KernelFunction,
    rows: Array,
    dtypes: Dtypes,
    exact: bool = False,
    by_products: bool = True,
) -> KernelRows:
    """Prepare NumPy rows. ``exact`` asks for distances that keep all their digits.

    ``by_products`` says that scikit-learn's distances come from a matrix product.
    """
    require_finite_model(rows)
    if function.name == "rbf" and by_products:
        require_unblurred_rbf(function.gamma, rows)
    tiny = tiny_norm(dtypes)
    if function.name == "rbf" and not exact:
        require_range(float(np.abs(rows).max(initial=0)), str(dtypes.compute))
        origin = rows.mean(axis=0, dtype=float).astype(dtypes.compute)
        factors = -function.gamma * for_distances(np, rows - origin.astype(float))
        error = -4 * factors[:, -1].min() * np.finfo(str(dtypes.compute)).eps
        if error < EXPONENT_ERROR[str(dtypes.compute)]:
            return KernelRows(function, factors, origin, tiny)
    is_distance = function.name in ("rbf", "laplacian")
    return KernelRows(
        function, prepare_points(rows, dtypes) if is_distance else rows, None, tiny
    )


class KernelSum(NamedTuple):
    """The map ``kernel(X, rows) @ weights + offset``.

    If there are several groups of rows, each gives columns of its own.
    """

    kernel: KernelRows
    weights: Array
    offset: Array | float
    ends: tuple[int, ...]  # of the groups
    largest_weight: float
    narrowed: bool
    scale: float  # of the sums, where those of one call happen to be near zero

    def with_terms(self, xp: Any, X: Array) -> tuple[Array, ...]:
        """Return the sums, and for each row the size of what their rounding scales."""

        def add_up(X: Array) -> tuple[Array, Array]:
            values = self.kernel(xp, X)
            sums = [
                values[:, start:end] @ self.weights[start:end, ...]
                for start, end in itertools.pairwise((0, *self.ends))
            ]
            terms = 16 * self.largest_weight * xp.linalg.vector_norm(values, axis=1)
            return (
                xp.concat(sums, axis=1) if sums[1:] else sums[0]
            ) + self.offset, terms

        width = 3 * self.ends[-1] + 2 * example_shape(X)[1]
        return in_chunks(add_up, rows_per_product(X, width), X)

    def checked(self, xp: Any, X: Array) -> Answer:
        """Apply the map, and tell whether float32 has lost digits that matter."""
        sums, terms = self.with_terms(xp, X)
        return Answer(sums, imprecise=self.is_lost(xp, sums, terms))

    def is_lost(self, xp: Any, sums: Array, terms: Array) -> Array | None:
        """Tell whether float32's rounding of large terms shows in their sums."""
        if not self.narrowed:
            return None
        scale = xp.clip(xp.max(xp.abs(sums)), self.scale)
        return xp.max(terms) * eps_of(sums) > TOLERANCE * scale


def kernel_sum(
    function: KernelFunction,
    rows: Array,
    weights: Array,
    dtypes: Dtypes,
    offset: Any = 0.0,
    ends: Any = None,
    scale: float = 0.0,
    by_products: bool = True,
) -> KernelSum:
    """Prepare a ``KernelSum`` from NumPy arrays."""
    if function.name == "linear" and ends is None:
        # The rows' terms may cancel, so the host adds them up once, in float64.
        weights = rows.T @ weights.astype(np.float64)
        require_finite_model(weights)
        kernel = KernelRows(function, None, None, 0.0)
    else:
        kernel = kernel_rows(function, rows, dtypes, by_products=by_products)
    return KernelSum(
        kernel,
        weights,
        offset,
        (len(weights),) if ends is None else tuple(map(int, ends)),
        float(np.max(np.abs(weights), initial=0)),
        dtypes.narrowed,
        scale,
    )


def require_unblurred_rbf(gamma: float, rows: Array) -> None:
    """Raise if scikit-learn's own rounding shows in the RBF of some NumPy rows."""
    require_unblurred(rows, UNNOTICED / gamma if gamma else math.inf)
