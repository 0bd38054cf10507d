"""Keep the device copies of each model, for as long as the model is unchanged.

The copies live here, not on the estimator, so pickling and cloning never meet them.
NumPy does not count writes to an array. To notice one, we keep the bytes that a copy
was made from, and compare them on each use. Of training rows that are on a device, we
keep and compare a weighted sum of each row, which shows any edit beyond its rounding.
"""

import threading
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from .._arrays._devices import is_immutable, outside_trace
from .._arrays._operations import Array, row_checksums
from .._arrays._placement import HOST, locate
from .._by_id import ById, keep_for
from .._sklearn_compat.neighbors import TRAINING_X

_SMALL = 1 << 14  # bytes. Up to here, copying an array is quicker than viewing it.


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
            self.values.clear()
            self.nbytes = 0
            seen.clear()
        for name in sources.keys() - seen.keys():
            seen[name] = _snapshot(sources[name])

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
