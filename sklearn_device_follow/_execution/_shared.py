"""Move an X that several calls will use only once.

A search hands each fit a fold: some rows of X. If a step needs its fold elsewhere, the
whole X goes there once, and each fold is then gathered from that copy.
"""

import hashlib
import threading
import uuid
import weakref
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from .._arrays._errors import is_final, is_out_of_memory
from .._arrays._move import bring, move
from .._arrays._operations import Array, copy_of, shape_of
from .._arrays._placement import HOST, Placement, is_lazy, locate, made_current
from .._arrays._sparse import is_sparse
from .._models._source import Source
from ..exceptions import DeviceTransferError

_MAX_FOLDS = 100  # whose summaries are kept. Leave-one-out has one for each row.
_MAX_INDEX_ARRAYS = 20  # the training and test rows of ten folds
# Folds cross by themselves until they add up to this share of X's rows, so that a job
# that needs only a few rows does not move them all.
_WORTH_THE_WHOLE = 0.25

Selection = tuple[Array, ...]  # NumPy indices for the rows, and for a kernel's columns


class SharedX:
    """An array, with the copies of it that a job has made in other places.

    Parameters
    ----------
    array : array-like
        The array, in any place and container.
    name : str
        Its name in the log of transfers.
    outer : tuple of SharedX
        Those of the enclosing calls, of which this array may be a fold.
    test_folds_intact : bool
        False if code of the user's gets the test folds first, and so may change them.
    edited : bool
        Whether estimators will be given host copies of it with a few columns changed.
    """

    def __init__(
        self,
        array: Any,
        name: str = "X",
        outer: "tuple[SharedX, ...]" = (),
        *,
        test_folds_intact: bool = True,
        edited: bool = False,
    ) -> None:
        self.array = array
        self.name = name
        self.place = locate(array)
        self.shape = shape_of(array)
        self.test_folds_intact = test_folds_intact
        self.edited = edited
        self.token = uuid.uuid4().hex  # by which a worker knows it again
        self._outer = outer
        self._copies: dict[tuple[Placement, str | None], Array] = {}
        self._folds: dict[int, tuple[weakref.ref[Any], Selection]] = {}
        self._indices: dict[tuple[Placement, bytes], Array] = {}
        self._summaries: dict[Hashable, dict[Hashable, Any]] = {}  # for each fold
        self._rows_sent = 0
        self._keeps_copies = True
        self._lock = threading.RLock()

    def at(self, place: Placement, dtype: str | None = None) -> Array:
        """Return the whole array in a place, which it reaches once for all who ask."""
        if place is self.place and dtype is None and not self._is_frame():
            return self.array
        with self._lock:
            copy = self._copies.get((place, dtype))
            if copy is None:
                copy = fetch(self._outer, self.array, place, self.name, dtype, True)
                if self._keeps_copies or place is HOST:
                    self._copies[place, dtype] = copy
            return copy

    def _is_frame(self) -> bool:
        return self.place is HOST and not isinstance(self.array, np.ndarray)

    def add_copy(self, array: Array) -> None:
        """Keep a copy that exists already."""
        self._copies[locate(array), None] = array

    def select(self, selection: Selection) -> Array:
        """Return some rows of a device array, on its device."""
        fold = self._gather(self.array, selection)
        self.add_fold(fold, selection)
        return fold

    def add_fold(self, fold: Any, selection: Selection) -> None:
        """Note which rows an array was made of."""
        with self._lock:
            self._folds = {k: v for k, v in self._folds.items() if v[0]() is not None}
            with suppress(TypeError):  # a library whose arrays have slots
                self._folds[id(fold)] = weakref.ref(fold), selection

    def selection_of(self, array: Any, fits: bool) -> Selection | None:
        """Return the rows that an array holds: () for all, None if it is unrelated."""
        if array is self.array:
            return ()
        found = self._folds.get(id(array))
        if found and found[0]() is array and (fits or self.test_folds_intact):
            return found[1]
        return None

    def has_copy_at(self, place: Placement) -> bool:
        """Tell whether the values can be had in a place without a move."""
        return self.place is place or (place, None) in self._copies

    def summaries_of(
        self, selection: Selection, create: bool = True
    ) -> dict[Hashable, Any]:
        """Return the dict in which all the fits on a fold keep what they summarise."""
        key = tuple(hashlib.sha256(part.tobytes()).digest() for part in selection)
        with self._lock:
            if not create or len(self._summaries) >= _MAX_FOLDS:
                return self._summaries.get(key, {})
            return self._summaries.setdefault(key, {})

    def forget(self, array: Any) -> None:
        """Stop relying on an array that a call may have written to."""
        with self._lock:
            self._folds.pop(id(array), None)
            if array is self.array:
                self._copies.clear()
                self._folds.clear()
                self._summaries.clear()

    def release(self) -> bool:
        """Give up the copies on devices for good. Tell whether there were any."""
        with self._lock:
            self._keeps_copies = False
            count = len(self._copies) + len(self._indices)
            self._copies = {k: v for k, v in self._copies.items() if k[0] is HOST}
            self._indices = {}
            return len(self._copies) < count

    def close(self) -> None:
        """Drop all copies, whoever may still refer to this object."""
        self.release()
        self._copies.clear()
        self._summaries.clear()

    def fold_at(
        self, selection: Selection, place: Placement, dtype: str | None
    ) -> Array | None:
        """Return a fold in a place, or None if it had better move by itself."""
        with self._lock:
            if (place, dtype) not in self._copies:
                self._rows_sent += len(selection[0])
                few = self._rows_sent < _WORTH_THE_WHOLE * self.shape[0]
                if few or not (self._keeps_copies or place is HOST):
                    return None
            whole = self.at(place, dtype)
        return self._gather(whole, selection)

    def edited_at(self, X: Any, place: Placement, dtype: str | None) -> Array | None:
        """Return an edited host copy on a device, sending only the columns changed."""
        if getattr(X, "shape", None) != self.shape or len(self.shape) != 2:
            return None
        edited, original = move(X, HOST, self.name), self.at(HOST)
        if edited.dtype != original.dtype or edited.dtype.kind not in "biuf":
            return None
        bits = f"u{edited.itemsize}"  # so that NaN equals NaN
        changed = np.flatnonzero((edited.view(bits) != original.view(bits)).any(axis=0))
        if not self._keeps_copies or len(changed) > max(2, self.shape[1] // 4):
            return None
        xp, result = place.xp, self.at(place, dtype)
        if not len(changed):  # the estimator may write to what it gets
            return copy_of(result)
        columns = xp.arange(self.shape[1], device=place.device)
        for index in changed.tolist():
            column = edited[:, index : index + 1]
            if (column.view(bits) == column[:1].view(bits)).all():
                column = column[:1]
            values = move(column, place, self.name, dtype)
            result = xp.where(columns == index, values, result)
        return result

    def _gather(self, whole: Array, selection: Selection) -> Array:
        place = locate(whole)
        with made_current(place):
            for axis, indices in enumerate(selection):
                whole = place.xp.take(whole, self._beside(indices, place), axis=axis)
        return whole

    def _beside(self, indices: Array, place: Placement) -> Array:
        if place is HOST or is_lazy(place):  # a graph is planned on the host
            return indices
        narrow = indices.astype(np.min_scalar_type(-max(self.shape)))
        key = place, narrow.tobytes()
        moved = self._indices.get(key)
        if moved is None:
            moved = move(narrow, place, "indices", "int64")
            if self._keeps_copies and len(self._indices) < _MAX_INDEX_ARRAYS:
                self._indices[key] = moved
        return moved


def can_share(X: Any) -> bool:
    """Tell whether X is dense, and has rows that could be gathered from a copy."""
    has_rows = len(getattr(X, "shape", None) or ()) > 0
    return has_rows and not (is_sparse(X) or isinstance(X, Source))


def fetch(
    shared: Iterable[SharedX],
    X: Any,
    place: Placement,
    name: str,
    dtype: str | None,
    fits: bool,
) -> Array:
    """Move X, or the less that is needed if a copy of its source is in that place."""
    for source in reversed(tuple(shared)) if locate(X) is not place else ():
        selection = source.selection_of(X, fits)
        try:
            if selection == ():
                return source.at(place, dtype)
            if selection is not None:
                found = source.fold_at(selection, place, dtype)
            elif source.edited and place is not HOST and locate(X) is HOST:
                found = source.edited_at(X, place, dtype)
            else:
                continue
        except Exception as error:
            # The whole X may be too large, or hold a bad value outside this fold.
            refused = isinstance(error, DeviceTransferError) and not is_final(error)
            if not (refused or is_out_of_memory(error)):
                raise
            found = None
            source.release()
        if found is not None:
            return found
    return bring(X, place, name) if dtype is None else move(X, place, name, dtype)


def release(shared: Iterable[SharedX]) -> bool:
    """Give up all the copies on devices. Tell whether that freed any memory."""
    return any([source.release() for source in shared])  # noqa: C419
