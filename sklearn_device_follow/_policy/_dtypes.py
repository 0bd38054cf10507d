"""The dtype in which a device computes."""

from .._arrays._dtypes import DTYPES, dtype_on
from .._arrays._placement import Placement

_AS_THEY_ARE = frozenset({"float32", "float64", None})


def compute_dtype(dtype: str | None, place: Placement) -> str | None:
    """Return what X must be cast to for NumPy's answer, or None to leave it.

    On NumPy, scikit-learn computes in float64 unless X is float32. On a device it would
    take the library's default float, or stay in half precision.
    """
    if dtype in _AS_THEY_ARE or dtype not in DTYPES:
        return None
    wanted = "float32" if dtype == "bfloat16" else "float64"  # as it reaches NumPy
    return dtype_on(place._backend.dtypes(place.device), wanted)
