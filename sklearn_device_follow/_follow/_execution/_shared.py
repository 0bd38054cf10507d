"""Move an X that several calls will use only once.

A search hands each fit a fold: some rows of X. If a step needs its fold elsewhere, the
whole X goes there once, and each fold is then gathered from that copy.
"""

import threading
import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._arrays._errors import is_final, is_out_of_memory
from ..._arrays._move import move
from ..._arrays._operations import Array, copy_of, is_sparse, shape_of, take
from ..._arrays._placement import (
    HOST,
    Placement,
    free_memory,
    is_lazy,
    locate,
    made_current,
)
from ...exceptions import DeviceTransferError
from .._policy._facts import describe, fallback
from .._policy._support import lack_of_memory
from ._executor import run_on_host
from ._source import Selection, Source, Sources

_MAX_INDEX_ARRAYS = 20  # the training and test rows of ten folds
# Folds cross by themselves until they add up to this share of X's rows, so that a job
# that needs only a few rows does not move them all.
_WORTH_THE_WHOLE = 0.25


class SharedSource(Source):
    """A source that keeps its copies in other places, and knows its folds.

    It also stands in for a device X in a search, cross-validation and the like.
    scikit-learn then runs with dispatch off, so splitters, indices and ``y`` are as on
    the host. Selecting rows gives a real device array, and an estimator that is handed
    the whole takes the array back out.

    Parameters
    ----------
    outer : Source
        X as the enclosing calls know it. It may be a fold of theirs.
    user : class or function
        What is given this in the place of X, for messages.
    test_folds_intact : bool
        False if code of the user's gets the test folds first, and so may change them.
    edited : bool
        Whether estimators will be given host copies of it with a few columns changed.
    defer_fold : callable or None
        Given this and a selection, it returns what stands in for the fold, or None.
    """

    def __init__(
        self,
        outer: Source,
        user: Any = None,
        test_folds_intact: bool = True,
        edited: bool = False,
        defer_fold: Callable[..., Source | None] | None = None,
    ) -> None:
        super().__init__(outer.place, outer.place, outer.value, outer.name)
        self.shape = shape_of(self.value)
        self.ndim = len(self.shape)
        self.options = user, test_folds_intact, edited
        self.user, self._defer_fold = user, defer_fold
        # What has been computed from X. It goes if X changes.
        self.cache: dict[Hashable, Any] = {}
        self._test_folds_intact, self._edited = test_folds_intact, edited
        self.token = uuid.uuid4().hex  # by which a worker knows it again
        self._outer = outer
        self._copies: dict[tuple[Placement, str | None], Array] = {}
        self._folds = Sources()
        self._indices: dict[tuple[Placement, bytes], Array] = {}
        self._rows_sent = 0
        self._keeps_copies = True
        self._lock = threading.RLock()

    def at(self, place: Placement, dtype: str | None = None) -> Array:
        """Return the whole array in a place, which it reaches once for all who ask."""
        is_frame = self.place is HOST and not isinstance(self.value, np.ndarray)
        if place is self.place and dtype is None and not is_frame:
            return self.value
        with self._lock:
            copy = self._copies.get((place, dtype))
            if copy is None:
                copy = self._outer.at(place, dtype)
                if self._keeps_copies or place is HOST:
                    self._copies[place, dtype] = copy
            return copy

    def has_copy_at(self, place: Placement) -> bool:
        """Tell whether the values can be had in a place without a move."""
        is_kept = self.place is place or (place, None) in self._copies
        return is_kept or self._outer.has_copy_at(place)

    def add_copy(self, array: Array) -> None:
        """Keep a copy that exists already."""
        self._copies[locate(array), None] = array

    def add_fold(self, fold: Any, selection: Selection) -> None:
        """Note which rows an array was made of."""
        fetch = self._fetching(self._fold_at, selection)
        self._folds.add(
            Source.of(fold, fetch=fetch, whole=self, fold=(self, selection))
        )

    def source_of(self, X: Any, fits: bool) -> Source | None:
        """Return the source of this array, of a fold or of an edited copy of it."""
        if X is self.value:
            return replace(self._outer, fetch=self._fetching(self.at), whole=self)
        fold = self._folds.find(X) if fits or self._test_folds_intact else None
        if fold is None and self._edited and locate(X) is HOST:
            return Source.of(X, fetch=self._fetching(self._edited_at, X))
        return fold

    def forget(self, X: Any) -> None:
        """Stop relying on an array that a call may have written to."""
        with self._lock:
            self._folds.forget(X)
            if X is self.value:
                self._outer = Source.of(X, name=self.name)
                for kept in self._copies, self._folds, self.cache:
                    kept.clear()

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
        self.forget(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedSource, (Source.of(self.value, name=self.name), self.user)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return run_on_host(
            self.user,
            self.place,
            fallback("it reads X with NumPy"),
            lambda: np.array(self.at(HOST), dtype=dtype, copy=copy),
        )

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        keys = keys[:-1] if keys[-1] is Ellipsis else keys
        if not all(np.ndim(part) == len(keys) for part in keys):
            return self.value[key]
        # NumPy resolves masks and checks bounds. JAX would fill in NaN. More than one
        # key comes from np.ix_.
        selection = tuple(
            np.arange(length)[np.ravel(part)]
            for length, part in zip(self.shape, keys, strict=False)
        )
        deferred = self._defer_fold and self._defer_fold(self, selection)
        return deferred or self._select(selection)

    def _select(self, selection: Selection) -> Array:
        """Return some rows on their device, or on the host if there is no room."""
        try:
            fold = self.gather(self.value, selection)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        else:
            self.add_fold(fold, selection)
            return fold
        if self.release():
            return self._select(selection)
        needed = describe(self.value, self.place).nbytes * len(selection[0])
        reason = lack_of_memory(needed // len(self), free_memory(self.place))
        return run_on_host(
            self.user,
            self.place,
            fallback(*reason),
            lambda: self.at(HOST)[np.ix_(*selection)],
        )

    def fetching_copies(self) -> Callable[..., Any]:
        """Return a ``fetch`` of the whole, for calls that may write to their X."""
        return self._fetching(lambda place, dtype: copy_of(self.at(place, dtype)))

    def _fetching(self, get: Callable[..., Any], *given: Any) -> Callable[..., Any]:
        """Return a ``fetch`` that gives up if the whole X cannot go to the place."""

        def fetch(place: Placement, dtype: str | None) -> Array | None:
            try:
                return get(*given, place, dtype)
            except Exception as error:
                # The whole X may be too large, or hold a bad value outside this fold.
                refused = isinstance(error, DeviceTransferError) and not is_final(error)
                if not (refused or is_out_of_memory(error)):
                    raise
            self.release()
            return None

        return fetch

    def _fold_at(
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
        return self.gather(whole, selection)

    def _edited_at(self, X: Any, place: Placement, dtype: str | None) -> Array | None:
        """Return an edited host copy on a device, sending only the columns changed."""
        if getattr(X, "shape", None) != self.shape or self.ndim != 2:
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

    def gather(self, whole: Array, selection: Selection) -> Array:
        """Return a selection from X, or from a copy of it, beside that array."""
        place = locate(whole)
        with made_current(place):
            for axis, indices in enumerate(selection):
                whole = take(whole, self._beside(indices, place), axis)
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


def find_source(shared: Sequence[SharedSource], X: Any, fits: bool) -> Source | None:
    """Return what the innermost call that shares X, or the X that it is of, knows."""
    found = (whole.source_of(X, fits) for whole in reversed(shared))
    return next((source for source in found if source is not None), None)
