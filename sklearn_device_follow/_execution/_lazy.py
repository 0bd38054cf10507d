"""An X that is uploaded, or computed by earlier steps, only as its rows are read."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from .._arrays._devices import compiles_shapes, made_current
from .._arrays._errors import is_out_of_memory
from .._arrays._move import move
from .._arrays._operations import Array, is_array
from .._arrays._placement import HOST, Placement, locate
from .._kernels._batches import Batches
from .._policy._facts import Data


@dataclass(eq=False, kw_only=True)
class LazyX(Batches):
    """Batches that a step of a pipeline can hand to the next in place of an array.

    A batch then goes through all such steps before the next is read, and a step that
    finds its summary in ``cache`` reads none. A slice that ends beyond the last row
    is filled with copies of that row, so that JAX sees few shapes.

    Attributes
    ----------
    on_host : callable
        Returns the whole on the host, without using the device.
    streams : bool
        Whether each batch is uploaded as it is read.
    """

    on_host: Callable[[], Any]
    streams: bool = False

    def moved_to(self, place: Placement) -> "LazyX":
        """Return batches that go on to another device as they are read."""
        if place is self.place:
            return self

        def read(rows: slice) -> Array:
            return move(self.read(rows), place, "X")

        return replace(self, place=place, read=read, cache={})

    def at(self, place: Placement) -> Array:
        """Return the whole in a place."""
        if place is not self.place:
            whole = self.on_host()
            return whole if place is HOST else move(whole, place, "X")
        parts = [batch for _, batch in self]
        return parts[0] if len(parts) == 1 else place.xp.concat(parts)


def lazy_copy(
    X: Any,
    data: Data,
    batch_size: int,
    *,
    streams: bool,
    X_at: Callable[[Placement], Array],
    cache: dict[Hashable, Any] | None,
    cast: str | None = None,
) -> LazyX:
    """Return X as it would be in ``data.place``.

    ``X_at`` moves the whole of X. Unless X ``streams``, that is done when the first
    batch is read. ``cast`` is the dtype that it gives X, if any.
    """
    place = data.place
    whole = functools.cache(lambda: X_at(place))
    may_move_whole = [not streams or locate(X) is place]

    def read(rows: slice) -> Array:
        # Slicing on the device would compile a program for the shape of this X.
        is_odd = rows.stop > data.shape[0] or (
            rows.stop == 1 and compiles_shapes(place)
        )
        if may_move_whole[0] and not (is_odd and locate(X) is HOST):
            try:
                array = whole()
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                may_move_whole[0] = False
            else:
                return rows_of(array, rows)
        return move(rows_of(X, rows), place, "X", cast)

    return LazyX(
        place,
        data.shape,
        str(data.dtype),
        batch_size,
        read,
        {} if cache is None else cache,
        on_host=lambda: X_at(HOST),
        original=None if cast else X,
        streams=streams and locate(X) is HOST,
    )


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
