"""Prepare a fitted model, and keep its arrays on the device until it changes.

The copies live here, not on the estimator, so pickling and cloning never meet them.
NumPy does not count writes to an array. To notice one, we keep the bytes that a copy
was made from, and compare them on each use. Of training rows that are on a device, we
keep and compare a weighted sum of each row, which shows any edit beyond its rounding.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._config import setting
from ..._arrays._move import move
from ..._arrays._operations import Array, as_plain_array, has_values, row_checksums
from ..._arrays._placement import (
    HOST,
    Placement,
    dtype_mode,
    is_immutable,
    locate,
    outside_trace,
    shares_host_memory,
)
from ..._arrays._utils._by_id import ById, keep_for
from ..._follow.interface import TRAINING_X, Dtypes, PrecisionError
from ._precision import leaves_float32
from ._resources._memory import NEGLIGIBLE, admit, discharge, host_bytes
from ._specs import Preparation, covered_class

_SMALL = 1 << 14  # bytes. Up to here, copying an array is quicker than viewing it.
_SAMPLE = 64  # values, which are enough to tell a model's arrays apart


class Copies:
    """The device copies of one estimator. Hold ``lock`` while using them."""

    def __init__(self) -> None:
        self._snapshots: dict[str, tuple[Any, Any]] = {}
        self._row_sums: Array | None = None
        self.lock = threading.RLock()
        self.values: dict[Hashable, Any] = {}
        self.nbytes = 0

    def drop_if_changed(self, sources: Mapping[str, Any]) -> None:
        """Drop every copy if one of these attributes is not as it was last seen."""
        seen = self._snapshots
        rows = sources.get(TRAINING_X)
        is_edited = False
        if locate(rows) is not HOST:
            sources = {**sources, TRAINING_X: id(rows)}
            is_edited = self._is_edited(rows)
        if is_edited or not all(
            _matches(value, *seen[name])
            for name, value in sources.items()
            if name in seen
        ):
            self.drop()

    def watch(self, sources: Mapping[str, Any]) -> None:
        """Keep what it takes to tell later whether these attributes have changed."""
        for name in sources.keys() - self._snapshots.keys():
            value = sources[name]
            is_there = locate(value) is not HOST
            self._snapshots[name] = _snapshot(id(value) if is_there else value)

    def drop(self) -> None:
        """Drop every copy."""
        self.values, self._snapshots, self.nbytes = {}, {}, 0
        discharge(self)

    def _is_edited(self, rows: Array) -> bool:
        """Tell whether rows on a device have changed since the last call of this."""
        place = locate(rows)
        if is_immutable(place):
            return False
        with outside_trace(place):
            before, now = self._row_sums, row_checksums(rows)
            self._row_sums = now
            if before is None or locate(before) is not place:
                return before is not None
            return before.shape != now.shape or bool(place.xp.any(before != now))


_COPIES: ById[Copies] = {}


def copies_of(estimator: Any) -> Copies:
    """Return the copies of an estimator, which die with it."""
    found = _COPIES.get(id(estimator))
    return found[0] if found else keep_for(estimator, _COPIES, Copies())


def forget(estimator: Any) -> None:
    """Drop the device copies of an estimator."""
    _COPIES.pop(id(estimator), None)


def forget_all() -> int:
    """Drop the device copies of every estimator, and return how many bytes."""
    dropped = list(_COPIES.values())
    _COPIES.clear()
    return sum(copies.nbytes for copies, _ in dropped)


def _layout(array: Any) -> Hashable:
    return array.dtype, array.shape, array.flags.fnc


def _snapshot(value: Any) -> tuple[Any, Any]:
    if isinstance(value, np.ndarray):
        return _layout(value), value.tobytes("A")
    return type(value), repr(value)  # unlike ==, this finds NaN equal to itself


def _matches(value: Any, layout: Any, content: Any) -> bool:
    if isinstance(value, np.ndarray) and value.nbytes > _SMALL and value.flags.forc:
        flat = value.ravel("A")
        return bool(_layout(value) == layout and content.startswith(flat.data))
    return _snapshot(value) == (layout, content)


_ABSENT = object()


class Typed(NamedTuple):
    """An array to upload in a dtype of its own, and not in the one to compute in."""

    values: Any
    dtype: str


def positions(values: Any) -> Any:
    """Mark an array as indices."""
    return Typed(np.asarray(values), "int64")


class Split(NamedTuple):
    """Numbers held as a sum of two arrays, for twice the precision of their dtype."""

    high: Array
    low: Array | None  # None if `high` is exact

    @classmethod
    def of(cls, values: Any, dtypes: Dtypes) -> "Split":
        """Split NumPy numbers into what the dtype to compute in keeps, and the rest."""
        values = np.asarray(values)
        high = values.astype(dtypes.compute, copy=False)
        if high is values:
            return cls(values, None)
        lost = np.nan_to_num(values - high, posinf=0, neginf=0)
        return cls(values, lost if lost.any() else None)  # the upload rounds `values`

    def subtracted_from(self, X: Array) -> Array:
        difference = X - self.high
        return difference if self.low is None else difference - self.low

    def added_to(self, X: Array) -> Array:
        return (X if self.low is None else X + self.low) + self.high

    def map(self, function: Callable[[Array], Array]) -> "Split":
        """Select or reshape both parts alike."""
        low = None if self.low is None else function(self.low)
        return Split(function(self.high), low)


def prepared(preparation: Preparation, estimator: Any, X: Array, dtypes: Dtypes) -> Any:
    """Return what a preparation makes of a model, on the device of X."""
    derived = {name: get(estimator) for name, get in preparation.derived.items()}
    names = *preparation.arrays, *preparation.constants
    state = {name: getattr(estimator, name, _ABSENT) for name in names} | derived
    place, copies = locate(X), copies_of(estimator)
    key = preparation.function, place, dtype_mode(place), dtypes
    with copies.lock:
        copies.drop_if_changed(state)
        if (found := copies.values.get(key)) is not None:
            return found
        is_kept = _may_keep(copies, place, host_bytes(list(state.values())))
        model: Any = object.__new__(covered_class(type(estimator)) or object)
        given = {k: v for k, v in state.items() if v is not _ABSENT}
        vars(model).update({k: as_plain_array(v) for k, v in given.items()})
        label = partial(_name_of, type(estimator).__name__, given)
        sent: list[Array] = []
        # A tensor made in torch's inference mode could never serve a gradient.
        ordinary = getattr(place.xp, "inference_mode", nullcontext)(False)
        with outside_trace(place), ordinary:
            on_host = preparation.function(model, dtypes)
            found = upload(on_host, place, str(dtypes.compute), label, sent, is_kept)
        # `outside_trace` cannot stop every tracer, and nothing may outlive its trace.
        if is_kept and all(map(has_values, sent)):
            copies.watch(state)
            copies.values[key] = found
            copies.nbytes += sum(getattr(array, "nbytes", 0) for array in sent)
        return found


def _name_of(owner: str, attributes: Mapping[str, Any], array: Array) -> str:
    """Name the attribute whose values an array has, if it is not made of several."""
    for name, value in attributes.items():
        is_numeric = isinstance(value, np.ndarray | np.number | float)
        if is_numeric and np.size(value) == array.size:
            orders = array.flat, array.T.flat
            start = np.asarray(value).flat[:_SAMPLE]
            if any(np.array_equal(start, order[:_SAMPLE]) for order in orders):
                return f"{owner}.{name}"
    return "the model"


def _may_keep(copies: Copies, place: Placement, n_bytes: int) -> bool:
    """Tell whether to keep a copy of a model, which takes memory on the host too."""
    if n_bytes <= NEGLIGIBLE / 4:
        return True
    if not shares_host_memory(place):
        return admit(copies, n_bytes)
    # A script that we offload to the CPU has not asked for its memory to be doubled.
    return place is not setting("offload_to") and admit(copies, 4 * n_bytes)


def upload(
    value: Any,
    place: Placement,
    dtype: str,
    label: Callable[[Array], str],
    sent: list[Any],
    copy: bool = True,
) -> Any:
    """Copy each NumPy array in nested tuples to a place, and append it to ``sent``."""
    if isinstance(value, Typed):
        return upload(value.values, place, value.dtype, label, sent, copy)
    if isinstance(value, tuple):
        parts = (upload(part, place, dtype, label, sent, copy) for part in value)
        return getattr(value, "_make", tuple)(parts)
    if not isinstance(value, np.ndarray):
        return value
    name = label(value)
    if dtype == "float32" != value.dtype.name and leaves_float32(value):
        raise PrecisionError(f"the values of {name} are out of the range of {dtype}")
    # `move` would warn of rounding, which is judged for data and not for weights.
    sent.append(move(np.asarray(value, dtype), place, name, copy=copy or None))
    return sent[-1]
