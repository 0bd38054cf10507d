"""X in batches of rows, so that it need not be on the device whole."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._backends._base import Array
from ..._arrays._move import move
from ..._arrays._operations import take
from ..._arrays._placement import HOST, Placement, locate, made_current
from ..._follow.interface import Data, DeferredSource, rows_of


class Staging(NamedTuple):
    """What the accelerator adds to a description of X, as ``Data.staging``.

    The caller has *offloaded* data on the host, and we may send it to a device. Inside
    the accelerator its description has that device as its place. Outside, its place is
    the host, and ``held_at`` names the device on which an earlier step has left it.
    """

    batch_size: int | None = None  # X is computed this many rows at a time
    offloaded: bool = False
    held_at: Placement | None = None


_UNSTAGED = Staging()


def staging_of(X: Data | None) -> Staging:
    """Return how X is staged."""
    return (X and X.staging) or _UNSTAGED


def is_offloaded(X: Data | None) -> bool:
    """Tell whether X is host data, described as it would be on a device."""
    return staging_of(X).offloaded


def in_batches_of(X: Data, batch_size: int | None) -> Data:
    """Describe X as computed this many rows at a time."""
    return X._replace(staging=staging_of(X)._replace(batch_size=batch_size))


@dataclass(eq=False, slots=True)
class Batches(DeferredSource):
    """A matrix whose rows are moved or computed as they are read. Each fit gets one.

    A batch can go through several steps of a pipeline before the next batch is read.

    Attributes
    ----------
    read : callable
        Given a slice of the rows, it returns them in ``place``. They may be a view of
        the caller's array, so nothing writes to them. A slice that ends beyond the last
        row is filled with copies of that row, so that JAX sees few shapes. Without
        float64, the rows of a float64 X are float32.
    batch_size : int
        The most rows to read at once.
    is_fold : bool
        Whether a search may fit on these rows again, and so keeps the ``cache``.
    cache : dict
        What has been computed from these rows. A key must cover all else that its
        value depends on, such as ``y`` and the weights.
    """

    read: Any = None
    batch_size: int = 0
    is_fold: bool = False
    cache: dict[Hashable, Any] = field(default_factory=dict)

    def describe(self) -> Data:
        is_host_data = self.logical_place is HOST
        staging = Staging(self.batch_size, held_at=self.place if is_host_data else None)
        place = HOST if is_host_data else self.place
        return Data(place, self.dtype, self.shape, arrived=False, staging=staging)

    def _values(self) -> Array:
        parts = [batch for _, batch in self.batches()]
        return parts[0] if len(parts) == 1 else self.place.xp.concat(parts)

    def slices(self) -> list[slice]:
        """Return the rows of each batch."""
        n_rows, size = self.shape[0], self.batch_size
        return [slice(i, min(i + size, n_rows)) for i in range(0, n_rows, size)]

    def batches(self) -> Iterator[tuple[slice, Array]]:
        """Yield the rows of each batch, with its values. Each pass reads them anew."""
        return ((rows, self.read(rows)) for rows in self.slices())

    def with_rows(self, rows: Array) -> "Batches":
        """Return other rows in their stead, which are uploaded from NumPy when read."""
        rows = rows.astype("float32", copy=False) if self.dtype == "float32" else rows

        def read(some: slice) -> Array:
            return move(rows[some], self.place, self.name)

        return replace(self, read=read, shape=rows.shape, is_fold=False, cache={})

    def moved_to(self, place: Placement) -> "Batches":
        """Return batches that go on to a device as they are read."""
        if place is self.place:
            return self

        def read(rows: slice) -> Array:
            return move(self.read(rows), place, self.name)

        return replace(self, place=place, read=read, cache={})


def padded_rows_of(X: Any, rows: slice) -> Any:
    """Return a slice of an array or a frame, filled out with its last row."""
    place, n_rows = locate(X), X.shape[0]
    if rows.stop <= n_rows:
        return rows_of(X, rows)
    if place is HOST:
        positions = np.minimum(np.arange(rows.start, rows.stop), n_rows - 1)
        rest = move(rows_of(X, slice(rows.start, n_rows)), HOST, "X")
        return rest[positions - rows.start]
    with made_current(place):
        xp, count = place.xp, rows.stop - rows.start
        positions = xp.arange(count, device=place.device) + rows.start
        return take(X, xp.minimum(positions, n_rows - 1), 0)
