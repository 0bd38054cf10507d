"""Find the nearest points by brute force, and tell which of them are tied."""

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..._arrays._move import move
from ..._arrays._operations import (
    Array,
    astype,
    detach,
    dtype_of,
    example_shape,
    has_values,
    replicated,
    smallest,
    take_in_rows,
    take_rows,
)
from ..._arrays._placement import (
    HOST,
    has_float64,
    locate,
    shares_host_memory,
)
from ..._follow.interface import PrecisionError, is_finite
from ._distances import (
    Points,
    coarse_lower_bounds,
    from_differences,
    lower_bounds,
    product_error,
    to_chosen,
)
from ._math import (
    Selection,
    in_chunks,
    rows_per_product,
    rows_that_fit,
    slices_of,
    tie_tolerance,
)
from ._resources._threads import map_on_threads, one_thread
from ._specs import Answer

_SPARE_CANDIDATES = 8
_DENSE = 0.1  # of all pairs
_POINTS_AT_ONCE = 8000
# The memory of `smallest` for k of n columns, as a multiple of sqrt(n k) numbers. A
# library that selects by sorting, as CuPy does, takes 11 for each that it sorts.
_SELECTION = 44


class Nearest(NamedTuple):
    """The k nearest points of each row, nearest first."""

    distances: Array  # Euclidean ones are squared
    indices: Array
    ties: Array  # whether each is as far as the next, which may be the (k + 1)-th
    scale: Array = None  # a column: the size of the distances that matter


def nearest(
    xp: Any, X: Array, points: Points, k: int, manhattan: bool = False, error: Any = 0.0
) -> Nearest:
    """Return the k nearest points of each row.

    ``error`` is that of scikit-learn's distances, as a number or a column. Distances
    that are within it of each other are tied.
    """
    X = replicated(X)
    n_points = example_shape(points.exact.high)[0]
    n_candidates = min(k + min(k + 1, _SPARE_CANDIDATES), n_points)
    if has_values(X):
        distances, indices = _by_bounds(xp, X, points, k, n_candidates, manhattan, True)
    else:  # the quick way needs a look at its result
        distances, indices = _by_differences(xp, X, points, n_candidates, manhattan)
    if not is_finite(distances):
        raise PrecisionError(f"the distances overflow {dtype_of(X)}")
    ties = _ties(xp, distances, k, error)
    if dtype_of(X) == "float32" and has_values(X) and xp.any(ties):
        close = Nearest(distances, indices, ties)
        indices, ties = _in_float64(xp, X, points, close, manhattan, error)
    # The nearest distance sets the scale, unless it is that of a row from itself.
    scale = xp.maximum(distances[:, :1], 1e-4 * distances[:, -1:])
    return Nearest(distances[:, :k], indices[:, :k], ties, scale)


def _ties(xp: Any, distances: Array, k: int, error: Any) -> Array:
    last = min(k, example_shape(distances)[1] - 1)
    following = distances[:, 1 : last + 1]
    ties = distances[:, :last] >= following * (1 - tie_tolerance(distances)) - error
    if last == k:
        return ties
    return xp.concat([ties, xp.zeros_like(distances[:, :1], dtype=xp.bool)], axis=1)


def _sorted(xp: Any, distances: Array, indices: Array) -> tuple[Array, Array]:
    order = xp.argsort(distances, axis=1, stable=True)
    return (
        take_in_rows(distances, order),
        take_in_rows(indices, order),
    )


def _by_differences(
    xp: Any, X: Array, points: Points, k: int, manhattan: bool
) -> tuple[Array, Array]:
    distances = from_differences(xp, X, points.exact, manhattan)
    chosen = smallest(distances, k)
    return _sorted(xp, take_in_rows(distances, chosen), chosen)


def _by_bounds(
    xp: Any,
    X: Array,
    points: Points,
    k: int,
    n_candidates: int,
    manhattan: bool,
    is_first: bool = False,
) -> tuple[Array, Array]:
    """Pick candidates by a lower bound on the distance, and then measure them exactly.

    A row is done if no other point can be nearer than its k-th. The rest are searched
    again, with more candidates and with the origin moved to one of them.
    """
    coarse = coarse_lower_bounds(xp, points) if is_first and not manhattan else None
    bound, error = coarse or lower_bounds(xp, points, manhattan), product_error(X)
    n_points, n_features = points.exact.high.shape
    n_candidates = min(n_candidates, n_points)

    # A CPU gains by reading only some of the points for each product.
    span = max(_POINTS_AT_ONCE, 64 * n_candidates)
    n_spans = max(n_points // span, 1) if shares_host_memory(locate(X)) else 1
    ends = [n_points * i // n_spans for i in range(n_spans + 1)]

    def candidates(X: Array, start: int, stop: int) -> tuple[Array, Array]:
        bounds, row_terms = bound(X, slice(start, stop))
        chosen = smallest(bounds, n_candidates)
        return take_in_rows(
            bounds, chosen
        ) + row_terms, chosen + start if start else chosen

    def search(X: Array) -> tuple[Array, Array, Array]:
        found = [candidates(X, *some) for some in itertools.pairwise(ends)]
        bounds, chosen = found[0]
        if found[1:]:
            bounds, chosen = (
                xp.concat(parts, axis=1) for parts in zip(*found, strict=True)
            )
            best = smallest(bounds, n_candidates)
            bounds, chosen = take_in_rows(bounds, best), take_in_rows(chosen, best)
        beyond = xp.max(bounds, axis=1)
        if coarse:  # whose products may overflow
            beyond = xp.where(xp.isfinite(beyond), beyond, 0.0)
        exact = to_chosen(xp, X, points.exact, chosen, manhattan)
        exact, chosen = _sorted(xp, exact, chosen)
        last = exact[:, k - 1]
        is_clear = last * (1 + 2 * tie_tolerance(X)) < beyond
        # If all the spare candidates tie with the k-th, more would hardly end the tie.
        is_tied = last >= exact[:, -1] * (1 - tie_tolerance(X))
        is_tied &= (last * (1 - 4 * error) <= beyond) | (last == 0)
        return exact, chosen, ~(is_clear | is_tied)

    selection = _SELECTION * math.sqrt(ends[1] * n_candidates)
    width = (4 if manhattan else 2) * ends[1] + selection
    step = rows_per_product(X, width + 8 * n_candidates + 2 * n_features)
    distances, indices, unsure = in_chunks(search, step, X)
    if n_candidates == n_points or not xp.any(unsure):
        return distances, indices
    again = Selection(unsure)
    X = again.take(X)
    points = points if manhattan else points.seen_from(xp, detach(X[0, :]))
    found = _by_bounds(xp, X, points, k, 4 * n_candidates, manhattan)
    return (
        again.put(found[0][:, :n_candidates], distances),
        again.put(found[1][:, :n_candidates], indices),
    )


class Graph(NamedTuple):
    """Pairs of a row and a point, in NumPy and in order."""

    counts: Any  # of the pairs of each row
    points: Any
    distances: Any  # None unless they were asked for

    def rows(self) -> Any:
        """Return the row of each pair."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def rows_at(self, positions: Any) -> Any:
        """Return the rows of some pairs."""
        return np.searchsorted(np.cumsum(self.counts), positions, side="right")

    def is_dense(self, n_points: int) -> bool:
        """Tell whether the pairs are so many that copying them takes most time."""
        return len(self.points) > _DENSE * len(self.counts) * n_points

    def without(self, positions: Any) -> "Graph":
        """Return the graph without some of its pairs."""
        if not len(positions):
            return self
        lost = np.bincount(self.rows_at(positions), minlength=len(self.counts))
        rest = (None if a is None else np.delete(a, positions) for a in self[1:])
        return Graph(self.counts - lost, *rest)


def pairs_within(
    xp: Any,
    X: Array,
    points: Points,
    limit: float,
    margin: float,
    manhattan: bool,
    measures: bool,
    mirrors: bool = False,
) -> tuple[Graph, Any]:
    """Find the pairs of a row and a point that are at most a limit and a margin apart.

    Return them, with their distances if ``measures``, and the positions of those that
    are within the margin of the limit. Euclidean distances are squared. ``mirrors``
    says that the rows are the points, so that half of the pairs give the others.
    """
    bound = lower_bounds(xp, points, manhattan)
    n_points, n_features = points.exact.high.shape
    measures_all = measures or (manhattan and points.exact.low is not None)

    def search(some: slice, is_half: bool = False) -> tuple[Graph, Any]:
        rows, first = X[some, :], some.start if is_half else 0
        bounds, row_terms = bound(rows, slice(first, n_points))
        width = n_points - first
        bounds += row_terms
        is_candidate = in_doubt = bounds <= limit + 2 * margin
        if not measures_all:  # a distance exceeds its bound by this much at the most
            excess = 8 * product_error(X) * (row_terms + limit)
            in_doubt = is_candidate & (bounds >= limit - margin - excess)
        del bounds

        def measure(pairs: Array) -> tuple[Array]:
            own, others = (
                take_rows(rows, pairs // width),
                pairs[:, None] % width + first,
            )
            return (to_chosen(xp, own, points.exact, others, manhattan)[:, 0],)

        (pairs,) = xp.nonzero(xp.reshape(in_doubt, (-1,)))
        step = rows_that_fit(X, 5 * n_features, streams=True)
        exact = move(in_chunks(measure, step, pairs)[0], HOST, "neighbours")
        found = doubtful = move(astype(pairs, "int32"), HOST, "neighbours")
        if not measures_all:
            found = _true_positions(xp, is_candidate)
        row_starts = np.arange(rows.shape[0] + 1) * width
        counts = np.diff(np.searchsorted(found, row_starts))
        columns = found - np.repeat((row_starts[:-1] - first).astype(np.int32), counts)
        positions, is_out = np.searchsorted(found, doubtful), exact > limit + margin
        unsure = (positions - np.cumsum(is_out))[~is_out & (exact >= limit - margin)]
        graph = Graph(counts, columns, exact if measures else None)
        return graph.without(positions[is_out]), unsure

    step = min(
        rows_per_product(X, 6 * n_points), max(1, 2**30 // n_points)
    )  # for int32
    start, *rest = slices_of(X.shape[0], step)
    with one_thread():
        chunks = [search(start)]
    is_half = mirrors and not chunks[0][0].is_dense(n_points)
    chunks += map_on_threads(partial(search, is_half=is_half), rest, locate(X))
    graphs, own = zip(*chunks, strict=True)
    counts, columns, distances = zip(*graphs, strict=True)
    starts = np.cumsum([0, *map(len, columns[:-1])])
    unsure = np.concatenate([a + b for a, b in zip(starts, own, strict=True)])
    graph = Graph(
        np.concatenate(counts),
        np.concatenate(columns, dtype=np.int32 if is_half else np.intp),
        np.concatenate(distances) if measures else None,
    )
    del chunks, graphs, columns
    return _mirrored(graph, unsure) if is_half else (graph, unsure)


def _mirrored(half: Graph, unsure: Any) -> tuple[Graph, Any]:
    """Add the mirror image of each pair, and return where the unsure ones then are."""
    marks = np.ones(len(half.points), np.int8)
    marks[unsure] = 2
    starts = np.append(0, np.cumsum(half.counts))
    starts = starts.astype(np.int32) if len(marks) < 2**30 else starts
    matrix = csr_array((marks, half.points, starts), (len(half.counts),) * 2)
    matrix = matrix.maximum(matrix.T)
    graph = Graph(np.diff(matrix.indptr), matrix.indices.astype(np.intp), None)
    return graph, np.flatnonzero(matrix.data == 2)


def _true_positions(xp: Any, mask: Array) -> Any:
    """Return a mask's flat positions in NumPy, by whichever way moves fewer bytes."""
    flat = xp.reshape(mask, (-1,))
    if 4 * int(xp.count_nonzero(flat)) > flat.shape[0]:
        return np.flatnonzero(move(flat, HOST, "neighbours"))
    return move(astype(xp.nonzero(flat)[0], "int32"), HOST, "neighbours")


def _in_float64(
    xp: Any, X: Array, points: Points, found: Nearest, manhattan: bool, error: Any
) -> tuple[Array, Array]:
    """Order again the candidates that float32 could not tell apart.

    Among many queries some distances always agree to seven digits, and each real tie
    costs a search on the host. Return the new indices, and the ties that remain.
    """
    place, k = locate(X), found.ties.shape[1]
    close = Selection(xp.any(found.ties, axis=1))
    (n_points, _), n_candidates = points.exact.high.shape, found.indices.shape[1]
    wide = place if has_float64(place) else HOST
    n_numbers = close.count * n_candidates
    most = max(n_points, X.shape[0]) * (1 if wide is HOST else max(1, n_candidates / 4))
    if n_numbers > most:  # these ties are real
        return found.indices, found.ties

    def widened(array: Array) -> Array:
        return astype(move(detach(array), wide, "nearly tied rows"), "float64")

    def measure(queries: Array, chosen: Array) -> tuple[Array]:
        rows = points.exact.map(lambda part: widened(take_rows(part, chosen)))
        offsets = rows.subtracted_from(widened(queries)[:, None, :])
        return (wide.xp.sum(wide.xp.abs(offsets) if manhattan else offsets**2, axis=2),)

    chosen = close.take(found.indices)
    step = rows_that_fit(X, 8 * n_candidates * X.shape[1])
    (sizes,) = in_chunks(measure, step, close.take(X), chosen)
    order = wide.xp.argsort(sizes, axis=1)
    error = error if isinstance(error, float) else widened(close.take(error))
    ties = _ties(wide.xp, take_in_rows(sizes, order), k, error)
    order, ties = (move(a, place, "order of nearly tied rows") for a in (order, ties))
    if n_candidates < n_points:  # a tie may go on among points that are no candidates
        distances = close.take(found.distances)
        goes_on = distances[:, k - 1 : k] >= distances[:, -1:] * (1 - tie_tolerance(X))
        ties = ties | goes_on
    indices = close.put(take_in_rows(chosen, order), found.indices)
    return indices, close.put(ties, found.ties)


def closest(
    xp: Any, X: Array, points: Points, manhattan: bool = False, error: Any = 0.0
) -> Answer:
    """Return the position of each row's nearest point."""
    found = nearest(xp, X, points, 1, manhattan, error)
    return Answer(found.indices[:, 0], tied=found.ties[:, 0])
