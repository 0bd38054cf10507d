"""X, wherever it is: the one form in which calls, steps and fits pass it on."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from ..._arrays._move import bring, move
from ..._arrays._operations import Array, is_array
from ..._arrays._placement import HOST, Placement, locate, made_current
from ..._arrays._utils._by_id import keep_for

# Given a place and a dtype, it returns X in that place, or None to have X moved there.
Fetch = Callable[[Placement, str | None], Any]


@dataclass(eq=False, slots=True)
class Source:
    """X, with what is known of where else its values can be had.

    A source either has a ``value``, or it is *lazy* and has ``read``. A lazy source
    need not exist whole on the device. A step of a pipeline can hand it to the next in
    place of an array, so that a batch goes through several steps before the next batch
    is read. Fits are always given a lazy source.

    Attributes
    ----------
    place : Placement
        Where the value is, or where ``read`` puts the rows.
    logical_place : Placement
        Where the caller expects X. The output of a step that fell back is expected on
        the device, but stays on the host until a step needs it.
    value : array, data frame, list or None
    name : str
        Its name in the log of transfers.
    layout : object or None
        How its rows are to be divided among the devices of its logical place.
    too_large : bool
        Whether it stays on the host because its logical place has no room for it.
    fetch : callable or None
        A way to get X that moves fewer bytes than moving the value.
    original : array, data frame or None
        The host data of which it is a copy, which a device may have rounded.
    whole : Source or None
        The X that a search or a union shares, if this is that X or a fold of it.
    is_fold : bool
        Whether a search may fit on these rows again, and so keeps the ``cache``.
    cache : dict
        What has been computed from these rows. A key must cover all else that its
        value depends on, such as ``y`` and the weights.
    read : callable or None
        Given a slice of the rows, it returns them on the device. They may be a view
        of the caller's array, so nothing writes to them. A slice that ends beyond the
        last row is filled with copies of that row, so that JAX sees few shapes.
    shape, dtype, batch_size
        The shape of a lazy source, the dtype that it would have in NumPy, and the most
        rows to read at once. Without float64, the rows of a float64 X are float32.
    """

    place: Placement
    logical_place: Placement
    value: Any = None
    name: str = "X"
    layout: Any = None
    too_large: bool = False
    fetch: Fetch | None = None
    original: Any = None
    whole: "Source | None" = None
    is_fold: bool = False
    cache: dict[Hashable, Any] = field(default_factory=dict)
    read: Any = None
    shape: tuple[int, ...] = ()
    dtype: str = ""
    batch_size: int = 0

    @classmethod
    def of(
        cls, X: Any, logical_place: Placement | None = None, **fields: Any
    ) -> "Source":
        """Return the source of an array or a frame, or change that of a lazy X."""
        if type(X) is Source:
            return replace(X, logical_place=logical_place or X.logical_place, **fields)
        place = locate(X)
        return Source(place, logical_place or place, X, **fields)

    def at(self, place: Placement, dtype: str | None = None) -> Any:
        """Return the whole of X in a place."""
        X = self.fetch(place, dtype) if self.fetch and place is not self.place else None
        if X is not None and dtype is None:
            return X
        if X is None:
            X = self.value if self.read is None else self._joined()
        layout = self.layout if place is self.logical_place else None
        if dtype is None:
            return bring(X, place, self.name, layout)
        return move(X, place, self.name, dtype, layout=layout)

    def _joined(self) -> Array:
        parts = [batch for _, batch in self.batches()]
        return parts[0] if len(parts) == 1 else self.place.xp.concat(parts)

    def has_copy_at(self, place: Placement) -> bool:
        """Tell whether a search or a union has these values in a place already."""
        return self.whole is not None and self.whole.has_copy_at(place)

    def slices(self) -> list[slice]:
        """Return the rows of each batch of a lazy source."""
        n_rows, size = self.shape[0], self.batch_size
        return [slice(i, min(i + size, n_rows)) for i in range(0, n_rows, size)]

    def batches(self) -> Iterator[tuple[slice, Array]]:
        """Yield the rows of each batch, with its values. Each pass reads them anew."""
        return ((rows, self.read(rows)) for rows in self.slices())

    def moved_to(self, place: Placement) -> "Source":
        """Return a lazy source whose batches go on to a device as they are read."""
        if place is self.place:
            return self

        def read(rows: slice) -> Array:
            return move(self.read(rows), place, self.name)

        return replace(self, place=place, read=read, cache={})


class Sources(dict[int, Any]):
    """The sources of some arrays, for code that is given only an array.

    An entry holds no reference to its array, and goes when the array does.
    """

    def add(self, source: Source) -> None:
        """Keep what a source says of its value."""
        self.forget(source.value)
        with suppress(TypeError):  # a library whose arrays have slots
            keep_for(source.value, self, replace(source, value=None))

    def find(self, X: Any) -> Source | None:
        """Return the source of an array, if it has been added."""
        found: Any = self.get(id(X))
        is_same = found is not None and found[1]() is X
        return replace(found[0], value=X) if is_same else None

    def forget(self, X: Any) -> None:
        """Drop what is known of an array."""
        self.pop(id(X), None)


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
