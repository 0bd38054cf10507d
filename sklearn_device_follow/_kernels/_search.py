"""Find the nearest points by brute force, and tell which of them are tied."""

from typing import Any, NamedTuple

from .._arrays._devices import has_float64
from .._arrays._move import move
from .._arrays._operations import (
    Array,
    astype,
    detach,
    dtype_of,
    has_values,
    replicated,
    smallest,
)
from .._arrays._placement import HOST, locate
from ._distances import Points, from_differences, product_error, to_chosen
from ._math import (
    Selection,
    gather,
    in_chunks,
    rows_that_fit,
    squared_norms,
    tie_tolerance,
)
from ._precision import PrecisionError
from ._validation import is_finite

_SPARE_CANDIDATES = 8
_SELECTION = 2  # the memory of `smallest`, in entries for each that it is given


class Nearest(NamedTuple):
    """The k nearest points of each row, nearest first."""

    distances: Array  # Euclidean ones are squared
    indices: Array
    ties: Array  # whether each is as far as the next, which may be the (k + 1)-th


def nearest(
    xp: Any, X: Array, points: Points, k: int, manhattan: bool = False
) -> Nearest:
    """Return the k nearest points of each row."""
    X = replicated(X)
    n_points = points.exact.high.shape[0]
    n_candidates = min(k + min(k + 1, _SPARE_CANDIDATES), n_points)
    if manhattan or not has_values(X):  # the quick way needs a look at its result
        found = _by_differences(xp, X, points, n_candidates, manhattan)
    else:
        found = _by_products(xp, X, points, k, n_candidates)
    distances, indices = found
    if not is_finite(distances):
        raise PrecisionError(f"the distances overflow {dtype_of(X)}")
    ties = _ties(xp, distances, k)
    if dtype_of(X) == "float32" and has_values(X) and xp.any(ties):
        close = Nearest(distances, indices, ties)
        indices, ties = _in_float64(xp, X, points, close, manhattan)
    return Nearest(distances[:, :k], indices[:, :k], ties)


def _ties(xp: Any, distances: Array, k: int) -> Array:
    last = min(k, distances.shape[1] - 1)
    following = distances[:, 1 : last + 1]
    ties = distances[:, :last] >= following * (1 - tie_tolerance(distances))
    if last == k:
        return ties
    return xp.concat([ties, xp.zeros_like(distances[:, :1], dtype=xp.bool)], axis=1)


def _sorted(xp: Any, distances: Array, indices: Array) -> tuple[Array, Array]:
    order = xp.argsort(distances, axis=1, stable=True)
    return (
        xp.take_along_axis(distances, order, axis=1),
        xp.take_along_axis(indices, order, axis=1),
    )


def _by_differences(
    xp: Any, X: Array, points: Points, n_candidates: int, manhattan: bool
) -> tuple[Array, ...]:
    def search(X: Array) -> tuple[Array, Array]:
        distances = from_differences(xp, X, points.exact, manhattan)
        chosen = smallest(distances, n_candidates)
        return _sorted(xp, xp.take_along_axis(distances, chosen, axis=1), chosen)

    # Half of the memory is left for the differences.
    width = 2 * (2 + _SELECTION) * points.exact.high.shape[0]
    return in_chunks(search, rows_that_fit(X, width), X)


def _by_products(
    xp: Any, X: Array, points: Points, k: int, n_candidates: int
) -> tuple[Array, Array]:
    """Pick candidates by a lower bound on the distance, and then measure them exactly.

    A row is done if no other point can be nearer than its k-th. The rest are searched
    again, with more candidates and with the origin moved to one of them.
    """
    Y, error = points.shifted(), product_error(X)
    n_points, n_features = Y.shape
    n_candidates = min(n_candidates, n_points)
    point_terms = (1 - error) * points.squared_norms

    def search(X: Array) -> tuple[Array, Array, Array]:
        shifted = points.shift(detach(X))
        bounds = (-2 * shifted) @ Y.T
        bounds += point_terms
        chosen = smallest(bounds, n_candidates)
        beyond = xp.max(xp.take_along_axis(bounds, chosen, axis=1), axis=1)
        beyond = beyond + (1 - error) * squared_norms(xp, shifted)
        squares, chosen = _sorted(xp, to_chosen(xp, X, points.exact, chosen), chosen)
        last = squares[:, k - 1]
        is_clear = last * (1 + 2 * tie_tolerance(X)) < beyond
        # If all the spare candidates tie with the k-th, more would hardly end the tie.
        is_tied = last >= squares[:, -1] * (1 - tie_tolerance(X))
        is_tied &= (last * (1 - 4 * error) <= beyond) | (last == 0)
        return squares, chosen, ~(is_clear | is_tied)

    width = (1 + _SELECTION) * n_points + 5 * n_candidates * n_features
    squares, indices, unsure = in_chunks(search, rows_that_fit(X, width), X)
    if n_candidates == n_points or not xp.any(unsure):
        return squares, indices
    again = Selection(unsure)
    X = again.take(X)
    points = points.seen_from(xp, detach(X[0, :]))
    new_squares, new_indices = _by_products(xp, X, points, k, 4 * n_candidates)
    return (
        again.put(new_squares[:, :n_candidates], squares),
        again.put(new_indices[:, :n_candidates], indices),
    )


def _in_float64(
    xp: Any, X: Array, points: Points, found: Nearest, manhattan: bool
) -> tuple[Array, Array]:
    """Order again the candidates that float32 could not tell apart.

    Among many queries some distances always agree to seven digits, and each real tie
    costs a search on the host. Return the new indices, and the ties that remain.
    """
    place, k = locate(X), found.ties.shape[1]
    close = Selection(xp.any(found.ties, axis=1))
    (n_points, _), n_candidates = points.exact.high.shape, found.indices.shape[1]
    if close.count * n_candidates > n_points:  # so many ties are real ones
        return found.indices, found.ties
    wide = place if has_float64(place) else HOST

    def widened(array: Array) -> Array:
        return astype(move(detach(array), wide, "nearly tied rows"), "float64")

    chosen = close.take(found.indices)
    rows = points.exact.map(lambda part: widened(gather(xp, part, chosen)))
    offsets = rows.subtracted_from(widened(close.take(X))[:, None, :])
    sizes = wide.xp.sum(wide.xp.abs(offsets) if manhattan else offsets**2, axis=2)
    order = move(wide.xp.argsort(sizes, axis=1), place, "order of nearly tied rows")
    ties = _ties(wide.xp, wide.xp.sort(sizes, axis=1), k)
    ties = move(ties, place, "order of nearly tied rows")
    if n_candidates < n_points:  # a tie may go on among points that are no candidates
        distances = close.take(found.distances)
        goes_on = distances[:, k - 1 : k] >= distances[:, -1:] * (1 - tie_tolerance(X))
        ties = ties | goes_on
    indices = close.put(xp.take_along_axis(chosen, order, axis=1), found.indices)
    return indices, close.put(ties, found.ties)
