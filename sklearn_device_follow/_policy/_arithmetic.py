"""The dtype in which a device computes."""

import functools
from collections.abc import Hashable

from .._arrays._dtypes import DTYPES, dtype_on, in_numpy
from .._arrays._placement import Placement
from .._kernels._precision import Dtypes
from .._sklearn_compat.arithmetic import Arithmetic, KeptDtypes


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
    keeps = arithmetic.kept
    if keeps is KeptDtypes.LABELS or not (given and set(given) <= set(DTYPES)):
        return Dtypes()
    names = [in_numpy(name) for name in given]
    floats = [name for name in names if DTYPES[name].kind == "f"]
    wanted = max(floats, key=lambda name: DTYPES[name].size, default="float64")
    if (
        keeps is KeptDtypes.FLOAT64
        or (keeps is KeptDtypes.WIDE_FLOATS and set(names) != {"float32"})
        or (keeps is KeptDtypes.WIDE_RESULTS and wanted == "float16")
    ):
        wanted = "float64"
    available = place._backend.dtypes(place.device)
    result = dtype_on(available, names[0]) if keeps is KeptDtypes.RESULTS else None
    if keeps is KeptDtypes.FLOAT_RESULTS and wanted == "float16":
        wanted, result = "float32", dtype_on(available, wanted)
    compute = dtype_on(available, wanted)
    needs_float64 = wanted == "float64" or arithmetic.sums_in_float64
    has_float64 = "float64" in available and (
        compute == "float64" or not arithmetic.only_on_numpy
    )
    narrowed = needs_float64 and not has_float64
    return Dtypes(compute, None if result == compute else result, narrowed)


def compute_dtype(dtype: str | None, place: Placement) -> str | None:
    """Return what most estimators cast X to for NumPy's answer, or None to leave it."""
    wanted = dtypes_for(Arithmetic(), (dtype,), place).compute
    return None if wanted == dtype else wanted
