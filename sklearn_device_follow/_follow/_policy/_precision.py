"""The dtypes that scikit-learn has on NumPy, and those that stand in for them.

Where NumPy would compute in float64 and the device cannot, a call is *narrowed*. It
goes on in float32 only if that keeps the detail of each column.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._operations import Array
from ..._arrays._placement import Placement, nearest_dtype
from .._sklearn_compat.dtypes import FLOAT64, DtypeRule

WIDER = "or use float64 on a device that has it."
RESCALE = f"Rescale the data first, {WIDER}"
CENTRE = f"Subtract each column's offset first, {WIDER}"


class Dtypes(NamedTuple):
    """How a device stands in for NumPy's arithmetic."""

    compute: str | None = None  # None leaves the data as they are
    result: str | None = None  # None leaves the result as it is
    narrowed: bool = False  # NumPy would use float64, and the device float32
    # The dtypes that X, the arithmetic and the result have on NumPy.
    given: str | None = None
    in_numpy: str | None = None
    result_in_numpy: str | None = None


def dtypes_on(place: Placement, wanted: str, result: str | None = None) -> Dtypes:
    """Return what stands in for NumPy's dtypes of the arithmetic and of its result."""
    compute = nearest_dtype(place, wanted)
    result = result and nearest_dtype(place, result)
    narrowed = wanted == "float64" != compute
    return Dtypes(compute, None if result == compute else result, narrowed)


def dtypes_by(
    rule: DtypeRule,
    result_rule: DtypeRule | None,
    estimator: Any,
    given: str,
    place: Placement,
) -> Dtypes:
    """Return what stands in for the dtypes of the arithmetic and of its result."""
    dtype = np.dtype(given)
    if dtype.kind == "c":  # which validation will refuse
        dtype = FLOAT64
    wanted = _name(rule(estimator, dtype))
    result = _name(result_rule(estimator, dtype)) if result_rule else wanted
    compute = "float32" if wanted == "float16" else wanted  # it overflows easily
    return Dtypes(*dtypes_on(place, compute, result)[:3], given, wanted, result)


@functools.cache
def _name(dtype: Any) -> str:
    return str(dtype.name)  # which NumPy works out anew each time


class PrecisionError(ArithmeticError):
    """The device's arithmetic cannot give NumPy's answer for these values.

    The message and the remedy become those of a fallback.
    """

    def __init__(self, reason: str, remedy: str = RESCALE) -> None:
        super().__init__(reason)
        self.remedy = remedy


_ROUNDING_ALLOWED = 5e-5  # of a column's range: half of what makes a move warn


def require_harmless_cast(blocks: Iterable[Array], name: str) -> None:
    """Raise if float32 would round away the detail of a column, judging by all rows.

    ``blocks`` are the rows of a NumPy array, a few at a time.
    """
    low, high, error = np.inf, -np.inf, 0.0
    with np.errstate(all="ignore"):
        for block in blocks:
            low = np.fmin(low, np.fmin.reduce(block))
            high = np.fmax(high, np.fmax.reduce(block))
            error = np.fmax(error, np.fmax.reduce(abs(block - block.astype("float32"))))
        is_lost = (error > _ROUNDING_ALLOWED * (high - low)) & (high > low)
    if np.any(is_lost):
        raise PrecisionError(f"float32 would round away the detail of {name}", CENTRE)
