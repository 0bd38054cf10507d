"""The dtype in which a device computes."""

import functools
from collections.abc import Hashable
from typing import NamedTuple

from .._arrays._dtypes import DTYPES, dtype_on, in_numpy
from .._arrays._placement import Placement
from .._sklearn_compat.dtypes import Arithmetic, Keeps


class Dtypes(NamedTuple):
    """How a device stands in for NumPy's arithmetic."""

    compute: str | None = None  # None leaves the data as they are
    result: str | None = None  # None leaves the result as it is
    narrowed: bool = False  # NumPy would use float64, which the device lacks


class PrecisionError(ArithmeticError):
    """A device without float64 cannot give NumPy's answer for these values.

    The message is the reason for a fallback.
    """

    def __init__(self, problem: str, remedy: str = "Rescale the data first") -> None:
        super().__init__(problem, remedy)
        self.remedy = f"{remedy}, or use a device that has float64."

    def __str__(self) -> str:
        return f"the device has no float64, and {self.args[0]}"


def dtypes_for(
    arithmetic: Arithmetic, given: tuple[str | None, ...], place: Placement
) -> Dtypes:
    """Return the dtypes that give NumPy's answer for data of the ``given`` dtypes.

    Left to itself on a device, scikit-learn would compute integers in the library's
    default float, and stay in half precision.
    """
    return _dtypes_for(arithmetic, given, place, place._backend.mode())


@functools.cache
def _dtypes_for(
    arithmetic: Arithmetic, given: tuple[str, ...], place: Placement, mode: Hashable
) -> Dtypes:
    keeps = arithmetic.keeps
    if keeps is Keeps.LABELS or not (given and set(given) <= set(DTYPES)):
        return Dtypes()
    names = [in_numpy(name) for name in given]
    floats = [name for name in names if DTYPES[name].kind == "f"]
    wanted = max(floats, key=lambda name: DTYPES[name].size, default="float64")
    if keeps is Keeps.FLOAT64 or (
        keeps is Keeps.WIDE_FLOATS and set(names) != {"float32"}
    ):
        wanted = "float64"
    available = place._backend.dtypes(place.device)
    result = dtype_on(available, names[0]) if keeps is Keeps.RESULTS else None
    if keeps is Keeps.FLOAT_RESULTS and wanted == "float16":
        wanted, result = "float32", dtype_on(available, wanted)
    compute = dtype_on(available, wanted)
    needs_float64 = wanted == "float64" or arithmetic.sums_in_float64
    narrowed = needs_float64 and "float64" not in available
    return Dtypes(compute, None if result == compute else result, narrowed)
