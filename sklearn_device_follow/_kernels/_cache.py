"""Keep the device copies of each model, for as long as the model is unchanged.

The copies live here, not on the estimator, so pickling and cloning never meet them.
NumPy does not count writes to an array. To notice one, we keep the bytes that a copy
was made from, and compare them on each use.
"""

import threading
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

_SMALL = 1 << 14  # bytes. Up to here, copying an array is quicker than viewing it.


class Copies:
    """The device copies of one estimator. Hold ``lock`` while using them."""

    def __init__(self, estimator: Any) -> None:
        key, registry = id(estimator), _COPIES
        self._owner = weakref.ref(estimator, lambda _: registry.pop(key, None))
        self._snapshots: dict[str, tuple[Any, Any]] = {}
        self.lock = threading.RLock()
        self.values: dict[Hashable, Any] = {}

    def drop_if_changed(self, sources: Mapping[str, Any]) -> None:
        """Drop every copy if one of these attributes is not as it was last seen."""
        seen = self._snapshots
        for name, value in sources.items():
            if name in seen and not _matches(value, *seen[name]):
                self.values.clear()
                seen.clear()
        for name in sources.keys() - seen.keys():
            seen[name] = _snapshot(sources[name])


_COPIES: dict[int, Copies] = {}  # by id, since an estimator need not be hashable


def copies_of(estimator: Any) -> Copies:
    """Return the copies of an estimator, which die with it."""
    found = _COPIES.get(id(estimator))
    return found or _COPIES.setdefault(id(estimator), Copies(estimator))


def forget(estimator: Any) -> None:
    """Drop the device copies of an estimator."""
    _COPIES.pop(id(estimator), None)


def forget_all() -> int:
    """Drop the device copies of every estimator, and return about how many bytes."""
    dropped = list(_COPIES.values())
    _COPIES.clear()
    return sum(len(seen[1]) for c in dropped for seen in list(c._snapshots.values()))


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
