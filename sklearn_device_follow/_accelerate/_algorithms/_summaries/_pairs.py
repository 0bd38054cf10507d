"""Products, distances or kernel values of all pairs of rows, a block at a time."""

import functools
import math
from collections.abc import Callable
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
from .._math import divide_by_norms, rows_per_product, slices_of, squared_norms
from .._prepared import Split
from .._resources._memory import NEGLIGIBLE, Cached, admit
from .._resources._search_cache import current_search
from .._resources._threads import map_on_threads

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


def for_blocks_of_pairs(
    X: Batches,
    measure: str,
    origin: Array | None,
    use: Callable[[slice, slice, Array], None],
) -> None:
    """Give ``use`` rows, columns and their block on the device, on any thread.

    The blocks cover the upper triangle. ``measure`` is "product", "cosine", "squared"
    or "manhattan". The rows are measured from a NumPy ``origin``, in the device's
    widest float.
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

    def with_earlier_rows(columns: slice, batch: Array) -> None:
        own, first, stop = ready(batch), columns.start, columns.stop
        Y = for_distances(xp, own) if measure == "squared" else own
        step = rows_per_product(own, 4 * (stop - first + X.shape[1]))
        step = min(step, math.ceil(X.shape[0] / _FEWEST_BLOCKS))
        for rows in slices_of(first, step):
            use(rows, columns, between(ready(X.read(rows)), Y))

        def within(rows: slice) -> None:
            skipped = 0 if compiles_shapes(X.place) else rows.start
            block = between(own[rows, :], Y[skipped:, :])
            rows = slice(first + rows.start, first + rows.stop)
            use(rows, slice(first + skipped, stop), block)

        map_on_threads(within, slices_of(stop - first, step), X.place)

    for columns, batch in X.batches():
        with_earlier_rows(columns, batch)


def all_pairs(
    X: Batches, measure: str, origin: Array | None, kernel: KernelFunction | None = None
) -> Array:
    """Return the symmetric matrix of a measure, or of a kernel of it, on the host."""
    matrix = np.empty((X.shape[0], X.shape[0]))

    def keep(rows: slice, columns: slice, block: Array) -> None:
        block = block if kernel is None else kernel(X.place.xp, block)
        block = move(block, HOST, "pairs of rows")
        matrix[rows, columns], matrix[columns, rows] = block, block.T

    with np.errstate(all="ignore"):  # some libraries compute with NumPy
        for_blocks_of_pairs(X, measure, origin, keep)
    if measure in ("squared", "manhattan"):
        np.fill_diagonal(matrix, kernel is not None)
    return matrix


@timed_as_host(-1)
def kernel_matrix(X: Batches, rows: Array, kernel: KernelFunction) -> Array:
    """Return the kernel of all pairs on the host, given X's valid ``rows`` there too.

    A search keeps a fold's distances or products, which serve all its candidates.
    """
    measure, origin = MEASURES[kernel.name], checked_origin(X, rows, kernel)
    kept = X.cache.setdefault(("pairs", measure), Cached())
    if (measured := kept.value) is None:
        if not (is_reused(X) and admit(kept, 8 * len(rows) ** 2)):
            return all_pairs(X, measure, origin, kernel)
        measured = kept.value = all_pairs(X, measure, origin)
    matrix = np.empty_like(measured)  # solvers write to it

    def apply(some: slice) -> None:
        matrix[some] = kernel(np, measured[some])

    step = max(1, NEGLIGIBLE // measured[0].nbytes)
    map_on_threads(apply, slices_of(len(matrix), step), HOST)
    return matrix


def is_reused(X: Batches) -> bool:
    """Tell whether X is a fold on which a search will fit other candidates."""
    search = current_search()
    return X.is_fold and search is not None and search.n_candidates > 1


def checked_origin(X: Batches, rows: Array, kernel: KernelFunction) -> Array | None:
    """Return the origin for a kernel of NumPy rows, or raise if rounding would show."""
    origin = middle_of(rows) if MEASURES[kernel.name] == "squared" else None
    if nearest_dtype(X.place, "float64") == "float32":
        _require_range_of_float32(rows if origin is None else rows - origin, kernel)
    if kernel.name == "rbf":
        require_unblurred_rbf(kernel.gamma, rows)
    return origin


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
