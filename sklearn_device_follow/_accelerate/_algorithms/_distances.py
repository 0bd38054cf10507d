"""Distances to a model's points, accurate even where their dtype is narrow.

The quick way to a squared distance is ``|x|² - 2 x·y + |y|²``, one matrix product. Its
error grows with the distance of x and y from the origin, so we use it only where that
error is known not to matter. The other distances come from the differences ``x - y``.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._dtypes import DTYPES
from ..._arrays._move import move
from ..._arrays._operations import (
    Array,
    astype,
    detach,
    dtype_of,
    example_shape,
    has_values,
    manhattan_distances,
    replicated,
    take_rows,
)
from ..._arrays._placement import HOST, locate
from ..._follow.interface import Dtypes, PrecisionError
from ._math import eps_of, in_chunks, rows_that_fit, squared_norms
from ._precision import EPS64, HostRoundingError
from ._prepared import Split

# A squared distance below this share of |x|² + |y|² has lost over two digits.
_CANCELLATION = 1e-2
# Moving the origin takes a second copy, which pays if the mean is this share of |y|².
_OFFSET = 0.9


# Given rows and a slice of the points, it returns a matrix and a column to add to it.
Bound = Callable[[Array, slice], tuple[Array, Any]]


class Points(NamedTuple):
    """Rows to measure distances to, and an origin near them."""

    exact: Split
    origin: Array | None  # None if the true origin is near enough
    squared_norms: Array  # as seen from that origin

    def shift(self, X: Array) -> Array:
        """Return rows as seen from the origin."""
        return X if self.origin is None else X - self.origin

    def shifted(self) -> Array:
        """Return the points as seen from the origin."""
        high, low = self.shift(self.exact.high), self.exact.low
        return high if low is None or self.origin is None else high + low

    def seen_from(self, xp: Any, origin: Array | None) -> "Points":
        """Return the same points with another origin."""
        shifted = self._replace(origin=origin).shifted()
        return Points(self.exact, origin, xp.vecdot(shifted, shifted))


def prepare_points(rows: Any, dtypes: Dtypes) -> Points:
    """Prepare rows, in NumPy or on a device."""
    if locate(rows) is not HOST:
        return _points_on_device(astype(replicated(rows), dtypes.compute))
    require_range(max(float(rows.max()), -float(rows.min())), str(dtypes.compute))
    mean = rows.mean(axis=0, dtype=np.float64)
    squares = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    if not mean @ mean > _OFFSET * squares.mean():
        return Points(Split.of(rows, dtypes), None, squares)
    origin = mean.astype(dtypes.compute)
    shifted = rows - origin
    squares = np.einsum("ij,ij->i", shifted, shifted, dtype=np.float64)
    return Points(Split.of(rows, dtypes), origin, squares)


@np.errstate(all="ignore")  # some libraries compute with NumPy
def _points_on_device(rows: Array) -> Points:
    xp = locate(rows).xp
    points = Points(Split(rows, None), None, xp.linalg.vector_norm(rows, axis=1) ** 2)
    mean = xp.mean(rows, axis=0)
    sizes = [xp.max(rows), -xp.min(rows), mean @ mean, xp.mean(points.squared_norms)]
    high, low, offset, total = move(xp.stack(sizes), HOST, "scale of X").tolist()
    require_range(max(high, low), str(dtype_of(rows)))
    return points.seen_from(xp, mean) if offset > _OFFSET * total else points


def require_range(largest: float, dtype: str) -> None:
    """Raise unless sums of squares of numbers up to this size fit in a dtype."""
    limit = DTYPES[dtype].high
    if largest and not limit**-0.3 < largest < limit**0.45:
        raise PrecisionError(f"squares of {largest:.3g} do not fit in {dtype}")


def product_error(X: Array) -> float:
    """Bound the quick way's error, relative to ``|x|² + |y|²``, with a wide margin."""
    return (8 + 2 * math.sqrt(X.shape[1])) * eps_of(X)


def _reduced(xp: Any, offsets: Array, manhattan: bool) -> Array:
    return xp.sum(xp.abs(offsets) if manhattan else offsets * offsets, axis=2)


def from_differences(xp: Any, X: Array, rows: Split, manhattan: bool) -> Array:
    """Return all Manhattan or squared Euclidean distances, the slow and exact way."""
    if manhattan and rows.low is None and has_values(X):
        distances = manhattan_distances(X, rows.high)
        if distances is not None:
            return distances
    n_points, n_features = example_shape(rows.high)
    # Half of the memory is left for what the caller does with the distances.
    width = 2 * (2 if rows.low is None else 3) * n_features
    step = min(n_points, rows_that_fit(X, width, streams=True))

    def to_block(X: Array, start: int) -> Array:
        block = rows.map(lambda part: part[start : min(start + step, n_points), :])
        return _reduced(xp, block.subtracted_from(X[:, None, :]), manhattan)

    def to_all(X: Array) -> tuple[Array]:
        blocks = [to_block(X, i) for i in range(0, n_points, step)]
        return (xp.concat(blocks, axis=1) if blocks[1:] else blocks[0],)

    return in_chunks(to_all, rows_that_fit(X, width * n_points, streams=True), X)[0]


def to_chosen(
    xp: Any, X: Array, rows: Split, chosen: Array, manhattan: bool = False
) -> Array:
    """Return exact distances from each row of X to its own choice of points."""

    def measure(X: Array, chosen: Array) -> tuple[Array]:
        picked = rows.map(lambda part: take_rows(part, chosen))
        return (_reduced(xp, picked.subtracted_from(X[:, None, :]), manhattan),)

    width = 3 * example_shape(chosen)[1] * example_shape(X)[1]
    return in_chunks(measure, rows_that_fit(X, width, streams=True), X, chosen)[0]


def lower_bounds(xp: Any, points: Points, manhattan: bool) -> Bound:
    """Return a quick way to bound the distance from rows to each point.

    Euclidean distances are squared.
    """
    share = 1 - product_error(points.exact.high)
    if manhattan:
        high, low = points.exact
        rounding: Any = 0.0 if low is None else xp.sum(xp.abs(low), axis=1)

        def by_differences(X: Array, some: slice) -> tuple[Array, float]:
            bounds = from_differences(
                xp, detach(X), Split(high[some, :], None), manhattan
            )
            bounds *= share
            return bounds if low is None else bounds - rounding[some], 0.0

        return by_differences
    Y, point_terms = points.shifted(), share * points.squared_norms

    def by_products(X: Array, some: slice) -> tuple[Array, Array]:
        shifted = points.shift(detach(X))
        bounds = (-2 * shifted) @ Y[some, :].T
        bounds += point_terms[some]
        return bounds, share * squared_norms(xp, shifted)[:, None]

    return by_products


def coarse_lower_bounds(xp: Any, points: Points) -> Bound | None:
    """Return ``lower_bounds`` in float32 for float64 points, if that saves time."""
    n_points, n_columns = points.exact.high.shape
    if dtype_of(points.exact.high) != "float64" or n_columns <= 16 or n_points < 2000:
        return None
    if not 1e-15 < float(xp.max(points.squared_norms)) < 1e30:
        return None
    Y = astype(points.shifted(), "float32")
    share = 1 - 2 * product_error(Y)
    point_terms = astype(share * points.squared_norms, "float32")

    def by_products(X: Array, some: slice) -> tuple[Array, Array]:
        shifted = points.shift(detach(X))
        bounds = astype(-2 * shifted, "float32") @ Y[some, :].T
        bounds += point_terms[some]
        # The constant covers what has underflowed.
        return bounds, share * squared_norms(xp, shifted)[:, None] - 1e-30

    return by_products


def squared_distances(xp: Any, X: Array, points: Points) -> Array:
    """Return the squared Euclidean distance from each row of X to each point."""
    if not has_values(X):  # the quick way needs a look at its result
        return from_differences(xp, X, points.exact, manhattan=False)
    Y = points.shifted()
    columns = xp.arange(Y.shape[0], device=locate(X).device)

    def measure(X: Array) -> tuple[Array]:
        shifted = points.shift(X)
        sizes = squared_norms(xp, shifted)[:, None] + points.squared_norms
        squares = sizes - 2 * (shifted @ Y.T)
        # Usually at most the nearest point is so close that its distance is inexact.
        nearest = xp.argmin(squares, axis=1, keepdims=True)
        is_nearest = nearest == columns
        if not xp.all(is_nearest | (squares >= _CANCELLATION * sizes)):
            return (from_differences(xp, X, points.exact, manhattan=False),)
        return (xp.where(is_nearest, to_chosen(xp, X, points.exact, nearest), squares),)

    return in_chunks(measure, rows_that_fit(X, 5 * sum(Y.shape)), replicated(X))[0]


def host_error(xp: Any, X: Array, eps: float) -> Array:
    """Return how far scikit-learn's squared distances from each row may be off.

    It expands them as ``|x|² - 2 x·y + |y|²``, and does not move the origin first. So
    its error grows with the norms, where ours grows with the distance.
    """
    scale = math.sqrt(2 * (4 + math.sqrt(example_shape(X)[1])) * eps)
    return xp.linalg.vector_norm(detach(X) * scale, axis=1, keepdims=True) ** 2


def require_unblurred(rows: Any, tolerable: float) -> None:
    """Raise if scikit-learn's squared distances from NumPy rows may be further off."""
    with np.errstate(over="ignore"):
        largest = np.einsum("ij,ij->i", rows, rows, dtype=float).max(initial=0)
    if not 2 * (4 + math.sqrt(rows.shape[1])) * EPS64 * largest <= tolerable:
        raise HostRoundingError


def typical_square(rows: Any) -> float:
    """Return about the squared distance from a NumPy row to a near one, in a sample."""
    sample = rows[:: len(rows) // 32 + 1].astype(float)
    with np.errstate(all="ignore"):
        squares = np.sum((sample[:, None] - sample) ** 2, axis=2)
    return float(np.min(squares, where=squares > 0, initial=np.inf))
