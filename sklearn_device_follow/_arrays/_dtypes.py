"""Dtypes by name, so that every library's can be compared."""

import functools
from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from ._errors import Refusal


class DType(NamedTuple):
    """What we need to know of a dtype."""

    kind: str  # NumPy's letters: b, i, u, f, c
    size: int
    digits: int  # binary digits of precision
    low: float
    high: float


def _describe(name: str) -> DType:
    dtype = np.dtype(name)
    if dtype.kind in "iu":
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        return DType(dtype.kind, dtype.itemsize, high.bit_length(), low, high)
    info = np.finfo(dtype)
    limit = float(info.max)
    return DType(dtype.kind, dtype.itemsize, int(info.nmant) + 1, -limit, limit)


INTEGERS = tuple(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))
STANDARD = frozenset(
    {"bool", *INTEGERS, "float32", "float64", "complex64", "complex128"}
)
NUMPY = STANDARD | {
    "float16",
    np.dtype(np.longdouble).name,
    np.dtype(np.clongdouble).name,
}
DTYPES = {
    **{name: _describe(name) for name in NUMPY - {"bool"}},
    "bool": DType("b", 1, 1, 0, 1),
    "bfloat16": DType("f", 2, 8, -3.3895313892515355e38, 3.3895313892515355e38),
    "float8_e4m3fn": DType("f", 1, 4, -448.0, 448.0),
    "float8_e5m2": DType("f", 1, 3, -57344.0, 57344.0),
    "complex32": DType("c", 4, 11, -65504.0, 65504.0),
}


def dtype_name(dtype: Any) -> str:
    """Return the name of a dtype of any library, or of a name such as ``"double"``."""
    if isinstance(dtype, str | type | np.dtype):
        try:
            return str(np.dtype(dtype).name)
        except (TypeError, ValueError):
            pass
    return str(dtype).rpartition(".")[2]


@functools.cache
def holds(wide: str, narrow: str) -> bool:
    """Tell whether every value of one dtype is also a value of another."""
    a, b = DTYPES[wide], DTYPES[narrow]
    rank = {"b": 0, "u": 0, "i": 0, "f": 1, "c": 2}
    return (
        rank[a.kind] >= rank[b.kind]
        and a.digits >= b.digits
        and a.low <= b.low
        and a.high >= b.high
    )


def in_numpy(name: str) -> str:
    """Return a dtype if NumPy has it, else a 32-bit one that holds it exactly."""
    if name in NUMPY:
        return name
    return "complex64" if DTYPES[name].kind == "c" else "float32"


def dtype_on(available: Set[str], name: str) -> str:
    """Return a dtype if a device has it, else the device's widest of that kind."""
    if name in available:
        return name
    kind = DTYPES[name].kind
    kinds = "iu" if kind in "bu" else kind
    # Long double is wider, but no device computes in it.
    if options := [n for n in available & STANDARD if DTYPES[n].kind in kinds]:
        return max(options, key=lambda n: DTYPES[n].digits)
    raise Refusal(
        f"the device has no dtype like {name}. Pass a dtype= that it has, or use "
        "another device."
    )
