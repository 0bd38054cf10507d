"""X as a fit or a later step reads it: a batch of rows at a time, on a device."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from .._arrays._move import move
from .._arrays._operations import Array, dtype_of, is_array, shape_of
from .._arrays._placement import HOST, Placement, locate, made_current


@dataclass(eq=False)
class Source:
    """The rows of a dense matrix, which need not exist whole on the device.

    A step of a pipeline can hand it to the next in place of an array. A batch then goes
    through all such steps before the next is read, and a step that finds its summary in
    ``cache`` reads none. Each pass may upload the rows again.

    Attributes
    ----------
    place : Placement
        Where the batches are.
    shape : tuple of int
        That of the whole.
    dtype : str
        The dtype that the whole would have in NumPy. Without float64, the batches of
        a float64 matrix are float32.
    batch_size : int
        The most rows in a batch.
    read : callable
        Given a slice of the rows, it returns them on the device. They may be a view
        of the caller's array, so nothing writes to them. A slice that ends beyond the
        last row is filled with copies of that row, so that JAX sees few shapes.
    cache : dict
        Summaries of these rows, which a search keeps for all its candidates. A key
        must cover all else that its value depends on, such as ``y`` and the weights.
    original : array, data frame or None
        What the batches are copies of, unless they are computed or cast.
    on_host : callable or None
        It returns the whole on the host, without using the device.
    """

    place: Placement
    shape: tuple[int, ...]
    dtype: str
    batch_size: int
    read: Callable[[slice], Array]
    cache: dict[Hashable, Any] = field(default_factory=dict)
    original: Any = None
    on_host: Callable[[], Any] | None = None

    @classmethod
    def of(cls, X: Array, batch_size: int | None = None) -> "Source":
        """Return the batches of an array on its own device."""
        shape = shape_of(X)

        def read(rows: slice) -> Array:
            return X if rows == slice(0, shape[0]) else X[rows, ...]

        return cls(locate(X), shape, str(dtype_of(X)), batch_size or shape[0], read)

    def slices(self) -> list[slice]:
        """Return the rows of each batch."""
        n_rows, size = self.shape[0], self.batch_size
        return [slice(i, min(i + size, n_rows)) for i in range(0, n_rows, size)]

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        return ((rows, self.read(rows)) for rows in self.slices())

    def moved_to(self, place: Placement) -> "Source":
        """Return batches that go on to another device as they are read."""
        if place is self.place:
            return self

        def read(rows: slice) -> Array:
            return move(self.read(rows), place, "X")

        return replace(self, place=place, read=read, cache={})

    def at(self, place: Placement) -> Array:
        """Return the whole in a place."""
        if place is not self.place:
            whole = (
                self.on_host() if self.on_host else move(self.at(self.place), HOST, "X")
            )
            return whole if place is HOST else move(whole, place, "X")
        parts = [batch for _, batch in self]
        return parts[0] if len(parts) == 1 else place.xp.concat(parts)


def rows_of(X: Any, rows: slice) -> Any:
    """Return a slice of an array or a frame, filled out with its last row."""
    place, n_rows = locate(X), X.shape[0]
    if rows.stop <= n_rows:
        if rows == slice(0, n_rows):
            return X
        return X[rows, ...] if is_array(X) else _safe_indexing(X, rows)
    if place is HOST:
        positions = np.minimum(np.arange(rows.start, rows.stop), n_rows - 1)
        return move(rows_of(X, slice(rows.start, n_rows)), HOST, "X")[
            positions - rows.start
        ]
    with made_current(place):
        xp, count = place.xp, rows.stop - rows.start
        positions = xp.arange(count, device=place.device) + rows.start
        return xp.take(X, xp.minimum(positions, n_rows - 1), axis=0)
