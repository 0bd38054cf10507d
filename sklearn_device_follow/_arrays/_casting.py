"""Casts that never change an integer, never overflow, and report rounding."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._backends import Array, Backend
from ._dtypes import DTYPES, holds
from ._errors import Refusal

_TOLERANCE = 1e-4  # of the values' spread
_BLOCK = 1 << 18  # elements inspected at once, so that temporaries stay small
_SHORT = 10_000  # below this length, argmin is several times quicker than min
# With fewer rows, a column's values are often close by chance.
_ROWS_FOR_COLUMNS = 16


def cast(backend: Backend, array: Array, dtype: str, losses: list[str]) -> Array:
    """Return a new array of ``dtype``, and note in ``losses`` rounding that matters."""
    have = backend._dtype_name(array.dtype)
    if have == dtype or holds(dtype, have):
        return backend.astype(array, dtype)
    old, new = DTYPES[have].kind, DTYPES[dtype].kind
    if old == "c" and new != "c":
        raise Refusal(
            f"{dtype} would drop the imaginary part of {have} values. Take the real "
            "part first, or pass a complex dtype."
        )
    if old == new == "f" and type(array) is np.ndarray:
        result, is_safe = _round_on_host(array, dtype)
        if is_safe:
            return result
    else:
        with np.errstate(all="ignore"):
            result = backend.astype(array, dtype)
    with np.errstate(all="ignore"), backend.entered(backend.device_of(array)):
        if not backend._has_values(array, exact=old in "iu" or new in "biu"):
            return result
        if 0 in backend._shape(array):
            return result
        xp, source = backend._inspectable(array)
        if new in "biu":
            _check_whole(xp, source, have, dtype)
        elif old in "iu":
            _check_exact(xp, source, have, dtype)
        else:
            rounded = backend._inspectable(result)[1]
            for part in (xp.real, xp.imag) if old == "c" else (None,):
                before = part(source) if part else source
                after = (part or xp.real)(rounded) if new == "c" else rounded
                losses.extend(_rounding(xp, before, after, dtype))
    return result


def check_integers(integers: Array, dtype: str) -> None:
    """Refuse a float dtype that would change any of these NumPy integers."""
    if integers.size and not holds(dtype, integers.dtype.name):
        with np.errstate(all="ignore"):
            _check_exact(np, integers, integers.dtype.name, dtype)


def _blocks(array: Array) -> Iterator[Array]:
    if array.ndim == 0:
        yield array
        return
    rows = array.shape[0]
    step = max(1, _BLOCK // math.prod(array.shape[1:]))
    for start in range(0, rows, step):
        yield array[start : min(start + step, rows), ...]


def _check_whole(xp: Any, values: Array, have: str, dtype: str) -> None:
    if DTYPES[have].kind == "f":
        whole = [xp.all(xp.isfinite(b) & (xp.floor(b) == b)) for b in _blocks(values)]
        if not xp.all(xp.stack(whole)):
            raise Refusal(
                f"it has fractions, NaN or infinity, which {dtype} cannot hold. Round "
                "or fill them first, or pass a float dtype."
            )
    for value in int(xp.min(values)), int(xp.max(values)):
        if not DTYPES[dtype].low <= value <= DTYPES[dtype].high:
            raise Refusal(
                f"the integer {value} does not fit in {dtype}. Use a device and dtype "
                "that hold it, or move_labels_to if the values are labels."
            )


def _check_exact(xp: Any, values: Array, have: str, dtype: str) -> None:
    info = DTYPES[dtype]
    largest = max(-int(xp.min(values)), int(xp.max(values)))
    limit = 2**info.digits
    if largest <= min(limit, info.high):
        return
    # An integer is exact if it is in range and its odd part fits in the mantissa.
    # `v & -v` is its lowest set bit, for negative and unsigned integers too.
    exact = largest <= info.high
    if exact:
        extremes = []
        for block in _blocks(values):
            lowest = block & (~block + 1)
            odd = block // xp.where(lowest == 0, xp.ones_like(lowest), lowest)
            extremes += [xp.min(odd), xp.max(odd)]
        odd = xp.stack(extremes)
        exact = max(-int(xp.min(odd)), int(xp.max(odd))) <= limit
    if not exact:
        raise Refusal(
            f"{dtype} would change some of its {have} values, which reach {largest}. "
            "Use a wider dtype, fill any missing values, or convert to float yourself "
            "if rounding is acceptable."
        )


@np.errstate(all="ignore")
def _round_on_host(array: Array, dtype: str) -> tuple[Array, bool]:
    """Cast NumPy floats, and tell quickly if they spread too far for it to matter."""
    result = array.astype(dtype)
    if result.ndim == 1 and 0 < len(result) < _SHORT:
        low, high = result.item(result.argmin()), result.item(result.argmax())
        worst = _worst_rounding(max(-low, high), dtype)
        return result, 2 * worst < _TOLERANCE * (high - low)
    if result.size == 0:
        return result, True
    axis = 0 if _by_column(result) else None
    low = result.min(axis).astype(array.dtype)
    high = result.max(axis).astype(array.dtype)
    worst = _worst_rounding(np.maximum(-low, high), dtype)
    return result, bool(np.all(2 * worst < _TOLERANCE * (high - low)))


def _by_column(array: Array) -> bool:
    return bool(array.ndim == 2 and array.shape[0] >= _ROWS_FOR_COLUMNS)


def _worst_rounding(size: Array, dtype: str) -> Array:
    """Bound the error in values up to this size, those that underflow included."""
    info = DTYPES[dtype]
    return (size + 4 / info.high) * 2.0**-info.digits


def _rounding(xp: Any, before: Array, after: Array, dtype: str) -> list[str]:
    """Judge a cast between floats. The host waits for the device twice at the most."""
    axis = 0 if _by_column(before) else None

    # Usually the minimum and maximum are enough to show that rounding is harmless.
    low, high = xp.min(before, axis=axis), xp.max(before, axis=axis)
    size = xp.maximum(xp.abs(low), xp.abs(high))
    worst = 2 * _worst_rounding(size, dtype)
    in_range = size < DTYPES[dtype].high  # false for NaN
    doubtful = (size > 0) & ~(worst < _allowance(xp, low, high))
    if xp.all(in_range & ~doubtful):
        return []

    lows, highs, errors = [], [], []
    for old, new in zip(_blocks(before), _blocks(after), strict=True):
        finite = xp.isfinite(old)
        error = xp.abs(old - xp.astype(new, old.dtype))
        endless = xp.full_like(old, math.inf)
        lows.append(xp.min(xp.where(finite, old, endless), axis=axis))
        highs.append(xp.max(xp.where(finite, old, -endless), axis=axis))
        errors.append(xp.max(xp.where(finite, error, xp.zeros_like(old)), axis=axis))
    low = xp.min(xp.stack(lows), axis=0)
    high = xp.max(xp.stack(highs), axis=0)
    error = xp.max(xp.stack(errors), axis=0)
    harmless = xp.isfinite(error) & ~(error > _allowance(xp, low, high))
    largest = float(xp.max(xp.where(harmless, xp.zeros_like(error), error)))
    if not math.isfinite(largest):
        raise Refusal(
            f"some of its values overflow {dtype}, whose largest is "
            f"{DTYPES[dtype].high:.3g}. Rescale them, or use a wider dtype."
        )
    if largest == 0:
        return []
    return [
        f"{dtype} rounds its values by up to {largest:.3g}, over 0.01% of their "
        "spread. Centre or rescale them first, or use a wider dtype."
    ]


def _allowance(xp: Any, low: Array, high: Array) -> Array:
    # Equal values have no spread. They stay equal, so only losing half their size (to
    # underflow) matters.
    return xp.where(high > low, _TOLERANCE * (high - low), xp.abs(high) / 2)
