"""Products, distances or kernel values of all pairs of rows, a block at a time."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...._arrays._move import move
from ...._arrays._operations import Array, astype, detach, replicated
from ...._arrays._placement import HOST, compiles_shapes, nearest_dtype
from ...._arrays._transfers._observers import timed_as_host
from ...._follow.interface import CENTRE, PrecisionError
from .._batches import Batches
from .._distances import from_differences
from .._kernel_functions import (
    EXPONENT_ERROR,
    MEASURES,
    KernelFunction,
    for_distances,
    require_unblurred_rbf,
    with_norms,
)
from .._math import divide_by_norms, rows_per_product, squared_norms
from .._prepared import Split
from .._resources._memory import NEGLIGIBLE, Cached, admit
from .._resources._search_cache import current_search

_FEWEST_BLOCKS = 4  # so that most of the lower triangle is spared
# Up to here, adding up the columns in order costs little more than a product.
FEW_COLUMNS = 16


def middle_of(rows: Array) -> Array:
    """Return a point amid NumPy rows. Subtracting it leaves whole numbers whole."""
    sample = np.sort(rows[:: max(1, len(rows) // 100)], axis=0)
    return sample[len(sample) // 2].astype(np.float64)


def in_order(xp: Any, A: Array, B: Array, manhattan: bool) -> Array:
    """Return Manhattan or squared distances, adding one column after another."""
    offsets = (A[..., c] - B[..., c] for c in range(A.shape[-1]))
    return sum(xp.abs(part) if manhattan else part * part for part in offsets)


@functools.cache
def host_adds_in_order() -> bool:
    """Tell whether scikit-learn's trees round a distance as ``in_order`` does.

    They do not if the compiler has fused each product with its sum, as it does on ARM.
    """
    from sklearn.metrics import DistanceMetric

    rows = np.random.default_rng(0).normal(size=(30, 3))
    ours = np.sqrt(in_order(np, rows[:, None], rows[None], manhattan=False))
    return np.array_equal(ours, DistanceMetric.get_metric("euclidean").pairwise(rows))


def blocks_of_pairs(
    X: Batches, measure: str, origin: Array | None = None
) -> Iterator[tuple[slice, slice, Array]]:
    """Yield rows, columns and their block on the device, to cover the upper triangle.

    ``measure`` is "product", "cosine", "squared" or "manhattan". The rows are measured
    from a NumPy ``origin``, in the device's widest float.
    """
    xp, dtype = X.place.xp, nearest_dtype(X.place, "float64")
    shift = (
        None if origin is None else move(origin.astype(dtype), X.place, "the origin")
    )

    def ready(rows: Array) -> Array:
        rows = astype(replicated(detach(rows)), dtype)
        if measure == "cosine":
            return divide_by_norms(xp, rows, xp.sqrt(squared_norms(xp, rows)), 1e-15)
        return rows if shift is None else rows - shift

    def between(A: Array, B: Array) -> Array:
        if measure == "manhattan":
            return from_differences(xp, A, Split(B, None), manhattan=True)
        return (with_norms(xp, A) if measure == "squared" else A) @ B.T

    for columns, batch in X.batches():
        own, first, stop = ready(batch), columns.start, columns.stop
        Y = for_distances(xp, own) if measure == "squared" else own
        step = rows_per_product(own, 4 * (stop - first + X.shape[1]))
        step = min(step, math.ceil(X.shape[0] / _FEWEST_BLOCKS))
        for start in range(0, first, step):
            rows = slice(start, min(start + step, first))
            yield rows, columns, between(ready(X.read(rows)), Y)
        for start in range(0, stop - first, step):
            end = min(start + step, stop - first)
            skipped = 0 if compiles_shapes(X.place) else start
            block = between(own[start:end, :], Y[skipped:, :])
            yield slice(first + start, first + end), slice(first + skipped, stop), block


def all_pairs(
    X: Batches, measure: str, origin: Array | None, kernel: KernelFunction | None = None
) -> Array:
    """Return the symmetric matrix of a measure, or of a kernel of it, on the host."""
    matrix = np.empty((X.shape[0], X.shape[0]))
    with np.errstate(all="ignore"):  # some libraries compute with NumPy
        for rows, columns, block in blocks_of_pairs(X, measure, origin):
            block = block if kernel is None else kernel(X.place.xp, block)
            block = move(block, HOST, "pairs of rows")
            matrix[rows, columns], matrix[columns, rows] = block, block.T
    if measure in ("squared", "manhattan"):
        np.fill_diagonal(matrix, kernel is not None)
    return matrix


@timed_as_host(-1)
def kernel_matrix(X: Batches, rows: Array, kernel: KernelFunction) -> Array:
    """Return the kernel of all pairs on the host, given X's valid ``rows`` there too.

    A search keeps a fold's distances or products, which serve all its candidates.
    """
    measure, dtype = MEASURES[kernel.name], nearest_dtype(X.place, "float64")
    origin = middle_of(rows) if measure == "squared" else None
    if dtype == "float32":
        _require_range_of_float32(rows if origin is None else rows - origin, kernel)
    if kernel.name == "rbf":
        require_unblurred_rbf(kernel.gamma, rows)
    kept, search = X.cache.setdefault(("pairs", measure), Cached()), current_search()
    is_reused = X.is_fold and search is not None and search.n_candidates > 1
    if (measured := kept.value) is None:
        if not (is_reused and admit(kept, 8 * len(rows) ** 2)):
            return all_pairs(X, measure, origin, kernel)
        measured = kept.value = all_pairs(X, measure, origin)
    matrix = np.empty_like(measured)  # solvers write to it
    step = max(1, NEGLIGIBLE // measured[0].nbytes)
    for start in range(0, len(matrix), step):
        matrix[start : start + step] = kernel(np, measured[start : start + step])
    return matrix


def _require_range_of_float32(rows: Array, kernel: KernelFunction) -> None:
    squares = np.einsum("ij,ij->i", rows, rows, dtype=float)
    eps, largest = np.finfo("float32").eps, float(squares.max())
    if kernel.name == "rbf":
        is_safe = kernel.gamma * largest * eps < EXPONENT_ERROR["float32"]
    else:  # the products must not be nearly equal, nor overflow
        spread = squares.mean() - np.sum(rows.mean(axis=0, dtype=float) ** 2)
        is_safe = largest * eps < 1e-4 * spread
        is_safe = is_safe and abs(kernel(np, np.float64(largest))) < 1e30
    if not (is_safe and 1e-30 < largest < 1e30):
        raise PrecisionError("float32 would blur the kernel of X's rows", CENTRE)
