"""The dtypes that stand in for NumPy's, and whether they will do for some values.

Where NumPy would compute in float64 and the device cannot, our own array code goes on
in float32 if that keeps the detail of each column. scikit-learn's runs on the host.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._arrays._operations import Array
from .._arrays._placement import (
    Placement,
    locate,
    nearest_dtype,
)

_WIDER = "or use float64 on a device that has it."
RESCALE = f"Rescale the data first, {_WIDER}"
CENTRE = f"Subtract each column's offset first, {_WIDER}"
FEWER_COMPONENTS = f"Use fewer components, {_WIDER}"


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


class PrecisionError(ArithmeticError):
    """The device's arithmetic cannot give NumPy's answer for these values.

    The message and the remedy become those of a fallback.
    """

    def __init__(self, reason: str, remedy: str = RESCALE) -> None:
        super().__init__(reason)
        self.remedy = remedy


ROUNDING = 2.0**-24  # of float32
UNDERFLOW = 2.0**-126  # below this float32 loses digits, and a GPU may take it for zero
TOLERANCE = 1e-3  # of the scale of a result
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


def require_finite_model(*arrays: Any) -> None:
    """Raise if a formula that is rearranged would treat infinities differently."""
    if not all(np.isfinite(array).all() for array in arrays):
        reason = "the fitted arrays are not finite"
        raise PrecisionError(reason, "Fit it on data that leaves them finite.")


def require_conditioning(inverse_root: Array) -> None:
    """Raise if the inverse square root of a kernel matrix amplifies its rounding."""
    xp = locate(inverse_root).xp
    values = xp.linalg.svdvals(inverse_root)
    if not xp.max(values) * ROUNDING < TOLERANCE * xp.min(values):
        reason = "the kernel of the components is too near singular for float32"
        raise PrecisionError(reason, FEWER_COMPONENTS)
