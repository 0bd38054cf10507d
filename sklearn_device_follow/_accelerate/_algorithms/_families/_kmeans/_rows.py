"""X as the fit of k-means reads it."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ....._arrays._move import move
from ....._arrays._operations import (
    Array,
    detach,
    is_sharded,
    replicated,
    sum_rows,
    take_rows,
)
from ....._arrays._placement import (
    HOST,
    free_memory,
    locate,
)
from ....._follow.interface import (
    CENTRE,
    PrecisionError,
    cast_X,
    dtypes_on,
    rows_of,
    validate_X,
)
from ..._batches import Batches
from ..._distances import (
    require_range,
)
from ..._math import (
    rows_that_fit,
    slices_of,
)
from ..._precision import (
    EPS32,
    TOLERANCE,
)
from ..._resources._threads import count_workers, map_on_threads
from ..._ties import is_on_grid

T = TypeVar("T")


def norms_of_chunk(rows: slice, chunk: Array) -> Array:
    return locate(chunk).xp.linalg.vector_norm(chunk, axis=1) ** 2


class Rows:
    """X in chunks of rows, in the dtype to compute in, and with the origin near it."""

    def __init__(self, kmeans: Any, X: Batches, is_centred: bool = False) -> None:
        self.X, self.place, self.xp = X, X.place, X.place.xp
        self.dtype = "float32" if X.dtype in ("float32", "bfloat16") else "float64"
        self.dtypes = dtypes_on(X.place, self.dtype)
        self.n_trials = 2 + int(math.log(kmeans.n_clusters))
        self._width = X.shape[1] + 3 * kmeans.n_clusters
        # Where the few numbers for each row are kept.
        free, needed = free_memory(X.place), 16 * (self.n_trials + 4) * X.shape[0]
        self.store = X.place if free is None or needed < free else HOST
        self._origin: Array | None = None  # `origin`, on the device
        self.origin = np.zeros(X.shape[1], self.dtype)
        self.mean = self.origin if is_centred else self._find_mean(kmeans)
        self._measure()

    def _find_mean(self, kmeans: Any) -> Any:
        sums = self.xp.stack([*self.map(lambda _, chunk: sum_rows(chunk))])
        sums = move(sums, HOST, "sums of X").sum(axis=0, dtype=np.float64)
        if not np.isfinite(sums).all():
            for _, batch in self.X.batches():
                validate_X(kmeans, batch, reset=True)
        if self.dtype == "float32" and isinstance(self.X.original, np.ndarray):
            # No device can repeat NumPy's rounding of this, on which the seeds depend.
            return np.ascontiguousarray(self.X.original).mean(axis=0)
        return (sums / self.X.shape[0]).astype(self.dtype)

    def _measure(self) -> None:
        xp, (n_rows, n_columns) = self.xp, self.X.shape
        if self.mean.any():
            self._move_origin(self.mean)
        total = xp.sum(xp.stack([xp.sum(part) for part in self.map(norms_of_chunk)]))
        on_grid = is_on_grid(xp, self.cast(self.X.read(slice(0, min(n_rows, 8)))))
        found = xp.stack([total, xp.astype(on_grid, total.dtype)])
        total, self.on_grid = move(found, HOST, "spread of X").tolist()
        self.spread = total / n_rows  # the mean squared distance from the mean
        require_range(math.sqrt(self.spread), str(self.dtypes.compute))
        offset = float(np.linalg.norm(self.mean))
        if self.dtypes.narrowed and offset * EPS32 > TOLERANCE * math.sqrt(self.spread):
            raise PrecisionError("X is too far from zero for float32", CENTRE)
        if offset**2 <= self.spread:  # no digits are lost, and a subtraction is spared
            self._origin, self.origin = None, np.zeros(n_columns, self.dtype)

    def _move_origin(self, origin: Any) -> None:
        self._origin = self.upload(origin)
        self.origin = origin.astype(self.dtypes.compute).astype(self.dtype)

    def cast(self, rows: Array) -> Array:
        """Return some rows in the dtype to compute in."""
        return cast_X(detach(rows), self.dtypes)

    def _shifted(self, rows: Array) -> Array:
        rows = self.cast(rows)
        return rows if self._origin is None else rows - self._origin

    def map(self, function: Callable[[slice, Array], T]) -> Iterator[T]:
        """Yield a function of each chunk's rows and values. Any thread may call it."""

        def of_chunk(first: int, batch: Array, some: slice) -> T:
            rows = slice(first + some.start, first + some.stop)
            return function(rows, self._shifted(rows_of(batch, some)))

        for rows, batch in self.X.batches():
            size, step = batch.shape[0], rows_that_fit(batch, self._width, streams=True)
            chunks = slices_of(size, size if is_sharded(batch) else step)
            task = partial(of_chunk, rows.start, batch)
            # Only the results of a few chunks are held at once.
            n_workers = count_workers(self.place) if chunks[1:] else 1
            for some in slices_of(len(chunks), 16 * n_workers if n_workers > 1 else 1):
                yield from map_on_threads(task, chunks[some], self.place)

    def upload(self, values: Any, place: Any = None) -> Array:
        """Copy numbers to the device, or to another place, rounding them silently."""
        values = np.asarray(values, self.dtypes.compute)
        return move(values, place or self.place, "the state of k-means")

    def stored(self, array: Array) -> Array:
        """Move numbers for each row to where they are kept."""
        return move(replicated(array), self.store, "distances to the centres")

    def at(self, indices: Array) -> Array:
        """Return some rows, with no wait if X is in one batch."""
        X = self.X
        if X.batch_size >= X.shape[0]:
            indices = move(indices, self.place, "indices of the centres")
            whole = X.read(slice(0, X.shape[0]))
            return self._shifted(replicated(take_rows(whole, indices)))
        starts = move(indices, HOST, "indices of the centres").tolist()
        return self._shifted(self.xp.concat([X.read(slice(i, i + 1)) for i in starts]))
