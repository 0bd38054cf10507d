"""X, wherever it is: the one form in which calls and steps pass it on."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sklearn.utils import _safe_indexing

from ..._arrays._move import bring, move
from ..._arrays._operations import Array, is_array
from ..._arrays._placement import Placement, locate
from ..._arrays._utils._by_id import keep_for
from .._policy._facts import Data

# Given a place and a dtype, it returns X in that place, or None to have X moved there.
Fetch = Callable[[Placement, str | None], Any]
Selection = tuple[Array, ...]  # NumPy indices for the rows, and for a kernel's columns


@dataclass(eq=False, slots=True)
class Source:
    """X, with what is known of where else its values can be had.

    Attributes
    ----------
    place : Placement
        Where the value is.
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
    fold : tuple or None
        If it is a fold, the shared X that it was taken from, and the ``Selection``.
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
    fold: tuple[Any, Selection] | None = None

    @classmethod
    def of(
        cls, X: Any, logical_place: Placement | None = None, **fields: Any
    ) -> "Source":
        """Return the source of an array or a frame, or change a deferred one."""
        if isinstance(X, DeferredSource):
            return replace(X, logical_place=logical_place or X.logical_place, **fields)
        place = locate(X)
        return Source(place, logical_place or place, X, **fields)

    def at(self, place: Placement, dtype: str | None = None) -> Any:
        """Return the whole of X in a place."""
        X = self.fetch(place, dtype) if self.fetch and place is not self.place else None
        if X is not None and dtype is None:
            return X
        if X is None:
            X = self._values()
        layout = self.layout if place is self.logical_place else None
        if dtype is None:
            return bring(X, place, self.name, layout)
        return move(X, place, self.name, dtype, layout=layout)

    def _values(self) -> Any:
        return self.value

    def has_copy_at(self, place: Placement) -> bool:
        """Tell whether a search or a union has these values in a place already."""
        return self.whole is not None and self.whole.has_copy_at(place)


@dataclass(eq=False, slots=True)
class DeferredSource(Source):
    """An X that has no ``value`` until ``at`` computes it.

    A step of a pipeline can hand one to the next in place of an array. Only the
    accelerator makes them. ``dtype`` is the one that X would have in NumPy.
    """

    shape: tuple[int, ...] = ()
    dtype: str = ""

    def describe(self) -> Data:
        """Return what a decision may know of it."""
        raise NotImplementedError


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
    """Return a slice of the rows of an array or a frame."""
    if rows == slice(0, X.shape[0]):
        return X
    return X[rows, ...] if is_array(X) else _safe_indexing(X, rows)
