"""The dtypes that scikit-learn has on NumPy, and those that stand in for them.

Where NumPy would compute in float64 and the device cannot, our own array code goes on
in float32 if that keeps the detail of each column. scikit-learn's runs on the host.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._dtypes import in_numpy
from ..._arrays._operations import Array, dtype_of
from ..._arrays._placement import HOST, Placement, locate, nearest_dtype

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


# Given an estimator, which may be unfitted, and the dtype of X, it returns a dtype.
DtypeRule = Callable[[Any, np.dtype[Any]], np.dtype[Any]]
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")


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


def as_given(model: Any, given: Any) -> Any:
    """Keep the dtype of X."""
    return given


def float64(model: Any, given: Any) -> Any:
    """Convert every dtype."""
    return FLOAT64


def any_float(model: Any, given: Any) -> Any:
    """Keep all floats, and convert the rest."""
    return given if given.kind == "f" else FLOAT64


def wide_float(model: Any, given: Any) -> Any:
    """Keep float32, and convert the rest."""
    return FLOAT32 if given == FLOAT32 else FLOAT64


def promoted(names: str, first: DtypeRule = as_given) -> DtypeRule:
    """Return the rule for arithmetic between X and some attributes of the model."""
    attributes = names.split()

    def rule(model: Any, given: Any) -> Any:
        values = (getattr(model, name, None) for name in attributes)
        operands = [_operand(value) for value in values if value is not None]
        dtype = np.result_type(first(model, given), *operands)
        return any_float(model, dtype) if operands else wide_float(model, dtype)

    return rule


def _operand(value: Any) -> Any:
    """Return a fitted value, or for an array on a device the dtype it would have."""
    return value if locate(value) is HOST else in_numpy(str(dtype_of(value)))


def pairwise(name: str) -> DtypeRule:
    """Return the rule for distances or kernels between X and some rows of the model."""

    def rule(model: Any, given: Any) -> Any:
        is_narrow = dtype_of(getattr(model, name, None)) in (None, "float32")
        return wide_float(model, given) if is_narrow else FLOAT64

    return rule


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


def leaves_float32(values: Array) -> bool:
    """Tell whether NumPy floats would overflow in float32, or all be taken for zero."""
    largest = np.max(np.abs(values), where=np.isfinite(values), initial=0)
    return bool(largest and not UNDERFLOW <= largest <= np.finfo(np.float32).max)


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
