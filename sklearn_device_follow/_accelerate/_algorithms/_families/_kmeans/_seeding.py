"""The seeding of k-means++.

The random numbers are drawn as scikit-learn draws them, so a seed gives its clusters.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ....._arrays._move import move
from ....._arrays._operations import (
    Array,
    astype,
    dtype_of,
    replicated,
    take_rows,
)
from ....._arrays._placement import (
    HOST,
    nearest_dtype,
)
from ....._follow.interface import (
    IS_1_9,
)
from ..._distances import (
    product_error,
)
from ..._math import (
    Selection,
    eps_of,
    in_chunks,
    rows_that_fit,
)
from ._rows import Rows, norms_of_chunk

# Before 1.10, k-means++ adds up float32 distances in float32, not in float64.
_SUMS_IN_FLOAT32 = IS_1_9


class _Float32Draws:
    """Draws rows in proportion to their squared distances, for a float32 X.

    The rounding of a running sum in float32 is large enough to decide which row is
    drawn. So the host keeps the distances, and is sent those that a new centre changes.
    """

    def __init__(self, X: Rows, weights: Any) -> None:
        self.X, self.weights = X, weights
        self.closest = np.full(len(weights), np.inf, np.float32)
        # scikit-learn centres X in float32, and then measures in float64.
        self._mean, self._rest = X.upload(X.mean), X.upload(X.mean - X.origin)
        self._wide = nearest_dtype(X.place, "float64")

    def add_center(self, center: Array, may_be_nearer: Array) -> None:
        """Measure the distances to a new centre, for the rows that a mask picks."""
        X = self.X
        center = astype(center - self._rest, self._wide)

        def measure(batch: Array, chosen: Array) -> tuple[Array]:
            offsets = astype(X.cast(take_rows(batch, chosen)) - self._mean, self._wide)
            offsets -= center
            return (astype(X.xp.linalg.vector_norm(offsets, axis=1) ** 2, "float32"),)

        for rows, batch in X.X.batches():
            chosen = Selection(move(may_be_nearer[rows], X.place, "a choice of rows"))
            if not chosen.count:
                continue
            step = rows_that_fit(center, 2 * batch.shape[1], streams=True)
            (squares,) = in_chunks(
                partial(measure, replicated(batch)), step, chosen.rows
            )
            where = rows.start + move(astype(chosen.rows, "int32"), HOST, "distances")
            squares = move(squares, HOST, "distances")
            self.closest[where] = np.minimum(self.closest[where], squares)

    def draw(self, uniform: Any, trial: int | None) -> Any:
        """Return rows for some uniform numbers. ``trial`` gave the last centre."""
        if not _SUMS_IN_FLOAT32:
            sums = np.cumsum(self.weights * self.closest, dtype=np.float64)
            return np.searchsorted(sums[:-1], uniform * sums[-1])
        if trial is None:
            total = self.closest[None] @ self.weights
        else:  # BLAS rounds the product of a row according to its place in the matrix
            trials = np.zeros((self.X.n_trials, len(self.closest)), np.float32)
            trials[trial] = self.closest
            total = (trials @ self.weights[:, None])[trial]
        sums = np.cumsum(self.weights * self.closest)
        return np.searchsorted(sums[:-1], uniform * total)


def _running_totals(xp: Any, values: Array) -> Array:
    """Return the cumulative sums of numbers of 0 or more, the same in every run.

    On CUDA, the order of a cumulative sum of floats varies. So each value is rounded to
    a multiple of one power of two, of which every partial sum is exact.
    """
    if dtype_of(values) != "float64":  # which CUDA has
        return xp.cumulative_sum(values)
    total = xp.sum(values) + 1e-280
    unit = 2.0 ** xp.ceil(xp.log2(total)) * eps_of(values)
    return xp.cumulative_sum(xp.round(values / unit))


def seeds(X: Rows, n_clusters: int, weights: Any, random_state: Any) -> Array:
    """Return the rows that greedy k-means++ chooses. For float64 nothing waits."""
    store, n_rows = X.store, len(weights)
    xp, wide = store.xp, nearest_dtype(store, "float64")
    first = random_state.choice(n_rows, p=weights / weights.sum())
    uniform = random_state.uniform(size=(n_clusters - 1, X.n_trials))
    rounds_sums = _SUMS_IN_FLOAT32 or wide == "float32"
    on_host = (
        _Float32Draws(X, weights) if X.dtype == "float32" and rounds_sums else None
    )
    draws: Array = (
        None if on_host else move(uniform.astype(wide), store, "random numbers")
    )
    weights = X.upload(weights, store)
    norms = xp.concat([*map(X.stored, X.map(norms_of_chunk))])

    def squared_distances(points: Array) -> Iterator[tuple[slice, Array]]:
        own_norms, doubled = X.xp.sum(points * points, axis=1)[:, None], -2 * points

        def measure(rows: slice, chunk: Array) -> tuple[slice, Array]:
            return rows, xp.abs(X.stored(doubled @ chunk.T + own_norms) + norms[rows])

        return X.map(measure)

    center, best = X.at(np.array([first])), None
    chosen = [move(np.array([first]), store, "indices of the centres")]
    closest = xp.concat([part[0, :] for _, part in squared_distances(center)])
    may_be_nearer = xp.ones_like(closest, dtype=xp.bool)
    for i in range(n_clusters - 1):
        if on_host:
            on_host.add_center(center, may_be_nearer)
            picks = on_host.draw(uniform[i], None if best is None else int(best[0]))
        else:
            totals = _running_totals(xp, astype(closest * weights, wide))
            picks = xp.searchsorted(totals[:-1], draws[i, :] * totals[-1])
        trials, parts, potentials = X.at(picks), [], 0.0
        for rows, part in squared_distances(trials):
            parts.append(part)
            # Only the changes are summed, since the totals may agree to seven digits.
            changes = xp.minimum(part, closest[rows]) - closest[rows]
            potentials = potentials + changes @ weights[rows]
        best = xp.reshape(xp.argmin(potentials), (1,))
        to_best = xp.concat([take_rows(part, best)[0, :] for part in parts])
        if on_host:
            error = 8 * product_error(trials) * (norms + closest)
            may_be_nearer = to_best <= closest + error
        closest = xp.minimum(closest, to_best)
        center = take_rows(trials, move(best, X.place, "the best centre"))
        picks = move(picks, store, "indices of the centres")
        chosen.append(xp.astype(take_rows(picks, best), chosen[0].dtype))
    return xp.concat(chosen)
