"""Prepare a model for a kernel, and keep its arrays on the device."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from .._arrays._devices import dtype_mode, outside_trace
from .._arrays._move import move
from .._arrays._operations import Array, has_values
from .._arrays._placement import Placement, locate
from ._cache import copies_of
from ._precision import UNDERFLOW, Dtypes, PrecisionError
from ._table import Preparation, covered_class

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
        if key in copies.values:
            return copies.values[key]
        model: Any = object.__new__(covered_class(type(estimator)) or object)
        vars(model).update({k: v for k, v in state.items() if v is not _ABSENT})
        label = f"{type(estimator).__name__}.{next(iter(state), '')}"
        sent: list[Array] = []
        # A tensor made in torch's inference mode could never serve a gradient.
        ordinary = getattr(place.xp, "inference_mode", nullcontext)(False)
        with outside_trace(place), ordinary:
            on_host = preparation.function(model, dtypes)
            found = upload(on_host, place, str(dtypes.compute), label, sent)
        # `outside_trace` cannot stop every tracer, and nothing may outlive its trace.
        if all(map(has_values, sent)):
            copies.values[key] = found
            copies.nbytes += sum(getattr(array, "nbytes", 0) for array in sent)
        return found


def upload(
    value: Any, place: Placement, dtype: str, label: str, sent: list[Any]
) -> Any:
    """Copy each NumPy array in nested tuples to a place, and append it to ``sent``."""
    if isinstance(value, Typed):
        return upload(value.values, place, value.dtype, label, sent)
    if isinstance(value, tuple):
        parts = (upload(part, place, dtype, label, sent) for part in value)
        return getattr(value, "_make", tuple)(parts)
    if not isinstance(value, np.ndarray):
        return value
    # `move` would warn of rounding, which is judged for data and not for weights.
    rounded = value.astype(dtype, copy=False)
    if rounded is not value and np.any(np.isinf(rounded) & np.isfinite(value)):
        raise PrecisionError(f"{label} has values that overflow {dtype}")
    if rounded is not value and dtype == "float32" and _underflows(value):
        raise PrecisionError(f"the values of {label} are too small for {dtype}")
    sent.append(move(np.asarray(rounded), place, label, copy=True))
    return sent[-1]


def _underflows(array: Array) -> bool:
    return bool(array.dtype == float and 0 < np.abs(array).max(initial=0) < UNDERFLOW)
