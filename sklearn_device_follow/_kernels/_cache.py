"""Keep the device copies of each model, for as long as the model is unchanged.

The copies live here, not on the estimator, so pickling and cloning never meet them.
NumPy does not count writes to an array. To notice one, we keep the bytes that a copy
was made from, and compare them on each use. Of a large training set we compare only a
sample, since the whole can take longer than the search on a GPU. Of one that is
on a device we compare the columns' checksums.
"""

import math
import threading
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from .._arrays._devices import outside_trace
from .._arrays._dtypes import DTYPES
from .._arrays._move import move
from .._arrays._operations import Array, astype, dtype_of
from .._arrays._placement import HOST, locate
from .._by_id import ById, keep_for
from .._sklearn_compat.neighbors import TRAINING_X

_LARGE = 1 << 24  # bytes. A training set up to this size is compared whole.
_SAMPLE = 1 << 14  # about as many entries of a larger one are compared
_SMALL = 1 << 14  # bytes. Up to here, copying an array is quicker than viewing it.


class Copies:
    """The device copies of one estimator. Hold ``lock`` while using them."""

    def __init__(self) -> None:
        self._snapshots: dict[str, tuple[Any, Any]] = {}
        self.lock = threading.RLock()
        self.values: dict[Hashable, Any] = {}
        self.nbytes = 0

    def drop_if_changed(self, sources: Mapping[str, Any]) -> None:
        """Drop every copy if one of these attributes is not as it was last seen."""
        seen = self._snapshots
        rows = sources.get(TRAINING_X)
        if isinstance(rows, np.ndarray) and rows.nbytes > _LARGE:
            where = rows.ctypes.data, rows.shape
            sources = {**sources, TRAINING_X: _sample(rows), "address": where}
        elif locate(rows) is not HOST:
            sources = {**sources, TRAINING_X: _checksums(rows), "address": id(rows)}
        for name, value in sources.items():
            if name in seen and not _matches(value, *seen[name]):
                self.values.clear()
                self.nbytes = 0
                seen.clear()
        for name in sources.keys() - seen.keys():
            seen[name] = _snapshot(sources[name])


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


def _sample(rows: Any) -> Any:
    """Return evenly spaced entries of a matrix, from each of its columns in turn."""
    step = max(1, rows.size // max(_SAMPLE, rows.shape[1]))
    while math.gcd(step, rows.shape[1]) > 1:
        step -= 1
    return rows.flat[::step]


def _checksums(rows: Array) -> Any:
    """Return a weighted sum of each column of a matrix that is on a device."""
    place = locate(rows)
    with outside_trace(place):
        rows = (
            rows if DTYPES[str(dtype_of(rows))].kind == "f" else astype(rows, "float32")
        )
        options = {"dtype": rows.dtype, "device": place.device}
        weights = place.xp.linspace(1, 2, rows.shape[0], **options)
        return move(weights @ rows, HOST, "checksums of the training rows")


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
