"""A minimum spanning tree of the rows, with memory that is linear in their number.

Prim's algorithm grows the tree one row at a time, and the order of its steps decides
among equal edges. To take scikit-learn's steps without a product for each, the host
runs it on the graph of nearest neighbours. Any other edge of a row is at least as long
as the distance of its last neighbour. Only when the tree needs an edge that long does
the device measure the other edges, of all the rows that have joined since it last did.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...._arrays._move import move
from ...._arrays._operations import Array, astype, take_in_rows, take_rows
from ...._arrays._placement import HOST, compiles_shapes, locate
from ...._follow.interface import Dtypes
from .._distances import from_differences, prepare_points
from .._kernel_functions import for_distances, with_norms
from .._math import in_chunks, rows_per_product, rows_that_fit
from .._prepared import Split
from .._search import nearest
from ._pairs import FEW_COLUMNS, in_order

_SPARE_NEIGHBORS = 12


def spanning_tree(
    rows: Array,
    origin: Array,
    first_copies: Array,
    manhattan: bool,
    min_samples: int,
    alpha: float,
) -> tuple[Array, Array, Array]:
    """Return the source, the new row and the length of each of Prim's edges, in NumPy.

    ``rows`` are float64 on a device, and ``origin`` is a NumPy point amid them.
    ``first_copies`` gives the first row that equals each. An edge is as long as the
    largest of its distance over ``alpha`` and the *core distances* of its two rows. A
    core distance is that of the ``min_samples``-th nearest row.
    """
    n_rows = rows.shape[0]
    measured, indices = _neighbors(rows, manhattan, min_samples + _SPARE_NEIGHBORS)
    shortest_edges = _edges_from(
        rows, origin, manhattan, measured[:, min_samples - 1].copy(), alpha
    )
    lengths = measured if manhattan else np.sqrt(measured, out=measured)
    cores = lengths[:, min_samples - 1].copy()
    lengths /= alpha
    bounds = np.maximum(cores, lengths[:, -1] * (1 - 1e-12))
    np.maximum(lengths, cores[:, None], out=lengths)
    np.maximum(lengths, cores[indices], out=lengths)
    # An edge also leads from each neighbour back to its row.
    back = np.split(
        np.argsort(indices, axis=None, kind="stable"),
        np.cumsum(np.bincount(indices.ravel(), minlength=n_rows))[:-1],
    )
    has_copies = np.bincount(first_copies)[first_copies] > 1

    # The shortest known edge to each row outside the tree, and the step of its source.
    reach, steps = np.full(n_rows, np.inf), np.zeros(n_rows, np.intp)
    is_outside = np.ones(n_rows, bool)
    joined, edges = np.zeros(n_rows, np.intp), np.empty(n_rows)
    row, n_measured, bound = 0, 0, np.inf
    for step in range(n_rows - 1):
        is_outside[row], reach[row], bound = False, np.inf, min(bound, bounds[row])
        heads = np.concatenate([indices[row], back[row] // indices.shape[1]])
        known = np.concatenate([lengths[row], lengths.take(back[row])])
        is_shorter = (known < reach[heads]) & is_outside[heads]
        nearer = heads[is_shorter]
        reach[nearer], steps[nearer] = known[is_shorter], step
        if has_copies[row]:  # there may be more of them than it has neighbours
            copies = (first_copies == first_copies[row]) & is_outside
            nearer = copies & (cores[row] < reach)
            reach[nearer], steps[nearer] = cores[row], step
        row = int(reach.argmin())
        if reach[row] >= bound:
            found, positions = shortest_edges(joined[n_measured : step + 1])
            positions = positions + n_measured
            # Of two equal edges, that of the earlier row wins.
            wins = (found < reach) | ((found == reach) & (positions < steps))
            wins &= is_outside
            reach[wins], steps[wins] = found[wins], positions[wins]
            row, n_measured, bound = int(reach.argmin()), step + 1, np.inf
        if has_copies[row]:  # scikit-learn takes the first of them
            first = int(np.argmax((first_copies == first_copies[row]) & is_outside))
            reach[first], steps[first], row = reach[row], steps[row], first
        joined[step + 1], edges[step + 1] = row, reach[row]
    return joined[steps[joined[1:]]], joined[1:], edges[1:]


def _neighbors(rows: Array, manhattan: bool, k: int) -> tuple[Array, Array]:
    """Return the Manhattan or squared distances of each row's k nearest, and those."""
    (n_rows, n_columns), xp = rows.shape, locate(rows).xp
    k, points = min(k, n_rows), prepare_points(rows, Dtypes("float64"))
    all_distances, all_indices = np.empty((n_rows, k)), np.empty((n_rows, k), np.int32)

    def measure(some: Array, chosen: Array) -> tuple[Array]:
        return (in_order(xp, some[:, None, :], take_rows(rows, chosen), manhattan),)

    step = rows_that_fit(rows, 32 * k)
    for start in range(0, n_rows, step):
        some = slice(start, min(start + step, n_rows))
        distances, indices, *_ = nearest(xp, rows[some, :], points, k, manhattan)
        if n_columns <= FEW_COLUMNS:
            fewer = rows_that_fit(rows, k * (n_columns + 3))
            (distances,) = in_chunks(measure, fewer, rows[some, :], indices)
        distances, indices = (move(a, HOST, "neighbours") for a in (distances, indices))
        order = np.argsort(distances, axis=1, kind="stable")
        all_distances[some] = np.take_along_axis(distances, order, 1)
        all_indices[some] = np.take_along_axis(indices, order, 1)
    return all_distances, all_indices


def _edges_from(
    rows: Array, origin: Array, manhattan: bool, cores: Array, alpha: float
) -> Callable[[Array], tuple[Array, Array]]:
    """Return a function that finds the shortest edge from some rows to each row.

    It returns their lengths, and the positions of their sources among the given rows.
    Euclidean ``cores`` are squared. The host takes the roots, as not every library
    rounds those as NumPy does.
    """
    place, (n_rows, n_columns) = locate(rows), rows.shape
    xp, there = place.xp, move(cores, place, "core distances")
    root: Any = np.asarray if manhattan else np.sqrt
    is_quick = not manhattan and n_columns > FEW_COLUMNS
    shift = move(origin, place, "the origin")
    factors = for_distances(xp, rows - shift) if is_quick else None
    step = rows_per_product(rows, 5 * n_rows)

    def distances_from(some: Array) -> Array:
        if n_columns <= FEW_COLUMNS:
            return in_order(xp, rows[:, None, :], some[None, :, :], manhattan)
        if is_quick:
            return factors @ with_norms(xp, some - shift).T
        return from_differences(xp, rows, Split(some, None), manhattan)

    def of_chunk(sources: Array) -> Array:
        if compiles_shapes(place):
            sources = np.resize(sources, 1 << (len(sources) - 1).bit_length())
        sources = move(sources, place, "a choice of rows")
        distances = distances_from(take_rows(rows, sources))
        found = (
            distances if alpha == 1 else distances / (alpha if manhattan else alpha**2)
        )
        found = xp.maximum(xp.maximum(found, take_rows(there, sources)), there[:, None])
        winners = xp.argmin(found, axis=1, keepdims=True)
        best = [
            take_in_rows(distances, winners)[:, 0],
            astype(winners[:, 0], "float64"),
        ]
        return move(xp.stack(best), HOST, "edges")

    def shortest(sources: Array) -> tuple[Array, Array]:
        lengths, positions = np.full(n_rows, np.inf), np.zeros(n_rows, np.intp)
        for start in range(0, len(sources), step):
            found, where = of_chunk(sources[start : start + step])
            where = start + where.astype(np.intp)
            found = np.maximum(
                root(abs(found)) / alpha, root(np.maximum(cores, cores[sources[where]]))
            )
            wins = found < lengths
            lengths[wins], positions[wins] = found[wins], where[wins]
        return lengths, positions

    return shortest
