"""Distances to a model's points, accurate even where their dtype is narrow.

The quick way to a squared distance is ``|x|² - 2 x·y + |y|²``, one matrix product. Its
error grows with the distance of x and y from the origin, so we use it only where that
error is known not to matter. The other distances come from the differences ``x - y``.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config

from .._arrays._backends import Array
from .._arrays._dtypes import DTYPES
from ._call import Call, Split
from ._math import squared_norms
from ._precision import PrecisionError

_SPARE_CANDIDATES = 8
_DIFFERENCES = 32  # MiB at a time. Larger temporaries only outgrow the caches.
# A squared distance below this share of |x|² + |y|² has lost over two digits.
_CANCELLATION = 1e-2


class Points(NamedTuple):
    """Rows to measure distances to, also as seen from an origin near them."""

    exact: Split
    origin: Array | None  # None if the true origin is near enough
    shifted: Array
    squared_norms: Array  # of `shifted`


def upload_points(call: Call, rows: Any) -> Points:
    """Copy rows to the device. For ``Call.cached``."""
    largest, limit = max(float(rows.max()), -float(rows.min())), DTYPES[call.dtype].high
    if largest and not limit**-0.3 < largest < limit**0.45:
        raise PrecisionError(f"squares of {largest:.3g} do not fit in {call.dtype}")
    exact = call.upload_split(rows)
    mean = rows.mean(axis=0, dtype=np.float64)
    # Shifting takes a second copy, which pays only if the mean outweighs the spread.
    mean_square = np.einsum("ij,ij->", rows, rows, dtype=np.float64) / len(rows)
    is_far = mean @ mean > 0.9 * mean_square
    return _seen_from(call, exact, call.upload(mean) if is_far else None)


def _seen_from(call: Call, exact: Split, origin: Array | None) -> Points:
    shifted = exact.high
    if origin is not None:
        shifted = shifted - origin
        shifted = shifted if exact.low is None else shifted + exact.low
    return Points(exact, origin, shifted, call.xp.vecdot(shifted, shifted))


def in_chunks(
    call: Call,
    function: Callable[[Array], tuple[Array, ...]],
    X: Array,
    width: int,
    most: float = math.inf,
) -> tuple[Array, ...]:
    """Apply a function to as many rows at a time as ``working_memory`` allows.

    ``width`` is how many numbers the function holds at once for each row. ``most`` is
    a further limit, in MiB.
    """
    n_rows, step = X.shape[0], _rows_that_fit(call, width, most)
    if step >= n_rows:
        return function(X)
    X = _whole(call, X)
    parts = [
        function(X[i : min(i + step, n_rows), ...]) for i in range(0, n_rows, step)
    ]
    return tuple(call.xp.concat(arrays) for arrays in zip(*parts, strict=True))


def _rows_that_fit(call: Call, width: int, most: float) -> int:
    budget = min(get_config()["working_memory"], most) * 2**20
    return max(1, int(budget // (width * DTYPES[call.dtype].size)))


def _whole(call: Call, X: Array) -> Array:
    """Give each device all rows of a sharded array, so that any can be selected."""
    return call.backend.to_device(X, call.place.device, None) if call.is_sharded else X


def _from_differences(call: Call, X: Array, rows: Split, manhattan: bool) -> Array:
    """Return all Manhattan or squared Euclidean distances, the slow and exact way."""
    xp, (n_points, n_features) = call.xp, rows.high.shape
    step = min(n_points, _rows_that_fit(call, 4 * n_features, _DIFFERENCES))

    def to_block(X: Array, start: int) -> Array:
        block = rows.map(lambda part: part[start : min(start + step, n_points), :])
        offsets = block.subtracted_from(X[:, None, :])
        return xp.sum(xp.abs(offsets) if manhattan else offsets * offsets, axis=2)

    def to_all(X: Array) -> tuple[Array]:
        return (xp.concat([to_block(X, i) for i in range(0, n_points, step)], axis=1),)

    return in_chunks(call, to_all, X, 4 * n_points * n_features, _DIFFERENCES)[0]


def _to_chosen(call: Call, X: Array, rows: Split, chosen: Array) -> Array:
    """Return exact squared distances from each row of X to its own choice of points."""
    picked = rows.map(lambda part: gather(call.xp, part, chosen))
    return squared_norms(call.xp, picked.subtracted_from(X[:, None, :]))


def gather(xp: Any, values: Array, indices: Array) -> Array:
    """Return ``values[indices]``."""
    rows = xp.take(values, xp.reshape(indices, (-1,)), axis=0)
    return xp.reshape(rows, (*indices.shape, *values.shape[1:]))


def manhattan_distances(call: Call, X: Array, points: Points) -> Array:
    """Return the Manhattan distance from each row of X to each point."""
    return _from_differences(call, X, points.exact, manhattan=True)


def squared_distances(call: Call, X: Array, points: Points) -> Array:
    """Return the squared Euclidean distance from each row of X to each point."""
    xp, (n_points, n_features) = call.xp, points.shifted.shape
    positions = xp.arange(n_points, device=call.place.device)

    def measure(X: Array) -> tuple[Array]:
        shifted = X if points.origin is None else X - points.origin
        sizes = squared_norms(xp, shifted)[:, None] + points.squared_norms
        squares = sizes - 2 * (shifted @ points.shifted.T)
        # Usually at most the nearest point is so close that its distance is inexact.
        nearest = xp.argmin(squares, axis=1, keepdims=True)
        is_nearest = nearest == positions
        if not xp.all(is_nearest | (squares >= _CANCELLATION * sizes)):
            return (_from_differences(call, X, points.exact, manhattan=False),)
        exact = _to_chosen(call, X, points.exact, nearest)
        return (xp.where(is_nearest, exact, squares),)

    return in_chunks(call, measure, _whole(call, X), 5 * (n_points + n_features))[0]


def nearest(
    call: Call, X: Array, points: Points, k: int, manhattan: bool = False
) -> tuple[Array, Array]:
    """Return the distances and positions of the k nearest points, nearest first.

    Euclidean distances are squared.
    """
    xp, X = call.xp, _whole(call, X)

    def search_manhattan(X: Array) -> tuple[Array, Array]:
        distances = manhattan_distances(call, X, points)
        chosen = call.backend.smallest(distances, k)
        return _best(xp, xp.take_along_axis(distances, chosen, axis=1), chosen, k)

    if manhattan:
        width = 4 * math.prod(points.shifted.shape)
        distances, indices = in_chunks(call, search_manhattan, X, width)
    else:
        distances, indices = _search(call, X, points, k, k + min(k, _SPARE_CANDIDATES))
    if not get_config()["assume_finite"] and not xp.all(xp.isfinite(distances)):
        raise PrecisionError(f"the distances overflow {call.dtype}")
    return distances, indices


def _best(xp: Any, distances: Array, indices: Array, k: int) -> tuple[Array, Array]:
    """Keep the k smallest distances of each row. Among ties, low indices go first."""
    by_index = xp.argsort(indices, axis=1)
    distances = xp.take_along_axis(distances, by_index, axis=1)
    indices = xp.take_along_axis(indices, by_index, axis=1)
    order = xp.argsort(distances, axis=1, stable=True)[:, :k]
    return (
        xp.take_along_axis(distances, order, axis=1),
        xp.take_along_axis(indices, order, axis=1),
    )


def _search(
    call: Call, X: Array, points: Points, k: int, n_candidates: int
) -> tuple[Array, Array]:
    """Pick candidates by a lower bound on the distance, and then measure them exactly.

    A row is done if no other point's bound is below its k-th distance. The rest are
    searched again, with more candidates and with the origin moved to one of them.
    """
    xp, (n_points, n_features) = call.xp, points.shifted.shape
    n_candidates, device = min(n_candidates, n_points), call.place.device
    # The matrix product's error, relative to |x|² + |y|², with a wide margin.
    error = (8 + 2 * math.sqrt(n_features)) * float(np.finfo(call.dtype).eps)
    point_terms = (1 - error) * points.squared_norms

    def search_chunk(X: Array) -> tuple[Array, Array, Array]:
        shifted = X if points.origin is None else X - points.origin
        bounds = (-2 * shifted) @ points.shifted.T
        bounds += point_terms
        chosen = call.backend.smallest(bounds, n_candidates)
        beyond = xp.max(xp.take_along_axis(bounds, chosen, axis=1), axis=1)
        beyond = beyond + (1 - error) * squared_norms(xp, shifted)
        squares, chosen = _best(
            xp, _to_chosen(call, X, points.exact, chosen), chosen, k
        )
        last = squares[:, k - 1]
        # Distances that agree to within the error are ties.
        return squares, chosen, ~((last * (1 - 4 * error) <= beyond) | (last == 0))

    width = 3 * n_points + 5 * n_candidates * n_features
    squares, indices, unsure = in_chunks(call, search_chunk, X, width)
    if n_candidates == n_points or not xp.any(unsure):
        return squares, indices

    # JAX compiles for each shape, so the first row is repeated up to a power of two.
    first = xp.argsort(call.astype(~unsure, np.int8), stable=True)
    count = int(xp.count_nonzero(unsure))
    slots = xp.arange(min(1 << (count - 1).bit_length(), X.shape[0]), device=device)
    X_again = xp.take(X, xp.take(first, xp.where(slots < count, slots, 0)), axis=0)
    points = _seen_from(call, points.exact, X_again[0, :])
    new_squares, new_indices = _search(call, X_again, points, k, 4 * n_candidates)
    rank = xp.cumulative_sum(call.astype(unsure, np.int64))
    rows = xp.clip(rank - 1, 0, None)
    return (
        xp.where(unsure[:, None], xp.take(new_squares, rows, axis=0), squares),
        xp.where(unsure[:, None], xp.take(new_indices, rows, axis=0), indices),
    )
