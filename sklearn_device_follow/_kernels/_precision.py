"""The dtypes that stand in for NumPy's, and whether they will do for some values.

Each check makes the host wait for the device once. They are made only where NumPy would
compute in float64 and the device does not.
"""

import functools
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._arrays._devices import dtype_mode, has_float64, nearest_dtype
from .._arrays._dtypes import DTYPES
from .._arrays._operations import Array, astype, detach, dtype_of, has_values
from .._arrays._placement import Placement, locate
from .._sklearn_compat.arithmetic import Sensitivity, degree_of, gamma_of

_WIDER = "or use float64 on a device that has it."
RESCALE = f"Rescale the data first, {_WIDER}"
CENTRE = f"Subtract each column's offset first, {_WIDER}"
FEWER_COMPONENTS = f"Use fewer components, {_WIDER}"


class Dtypes(NamedTuple):
    """How a device stands in for NumPy's arithmetic."""

    compute: str | None = None  # None leaves the data as they are
    result: str | None = None  # None leaves the result as it is
    narrowed: bool = False  # NumPy would use float64, and the device float32
    # The dtypes that X, the arithmetic and the result have on NumPy. Only a kernel
    # needs the first two.
    given: str | None = None
    in_numpy: str | None = None
    result_in_numpy: str | None = None


def dtypes_on(
    place: Placement,
    compute: str,
    result: str | None = None,
    sums_in_float64: bool = False,
    only_on_numpy: bool = False,
) -> Dtypes:
    """Return what stands in for NumPy's dtypes of the arithmetic and of its result.

    The last two parameters are those of ``Arithmetic``.
    """
    mode = dtype_mode(place)
    return _dtypes_on(place, mode, compute, result, sums_in_float64, only_on_numpy)


@functools.cache
def _dtypes_on(
    place: Placement,
    mode: Hashable,
    wanted: str,
    result: str | None,
    sums_in_float64: bool,
    only_on_numpy: bool,
) -> Dtypes:
    compute = nearest_dtype(place, wanted)
    result = result and nearest_dtype(place, result)
    needs_float64 = wanted == "float64" or sums_in_float64
    uses_float64 = has_float64(place) and (compute == "float64" or not only_on_numpy)
    narrowed = needs_float64 and not uses_float64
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
# The columns' standard deviations are not computed, but taken as this share of a range.
_DEVIATION = 0.25
_SMALLEST, _LARGEST = 1e-17, 1e19  # the squares of these just fit in float32
_RATIO = 2000  # of two columns' spreads, from which a covariance loses the smaller
_UNLIKE = "the scales of {}'s columns differ too much for float32"
_LINEAR = (Sensitivity.CENTRES, Sensitivity.FOURTH_POWERS, Sensitivity.SCALES)
_PROBLEMS = (
    ("the products of {}'s values do not fit in float32", RESCALE),
    ("{} is too far from zero, for its spread, to compute in float32", CENTRE),
    ("{} is too large or too small for this solver to converge in float32", RESCALE),
    (_UNLIKE, RESCALE),
)


def require_precision(
    groups: Mapping[str, tuple[list[Array], Sensitivity]], parameters: Mapping[str, Any]
) -> None:
    """Raise unless float32 will do for each named group of arrays.

    The arrays of a group have the same columns, and are not yet cast.
    """
    names, flags = [], []
    for name, (arrays, sensitivity) in groups.items():
        widths = {array.shape[1:] for array in arrays}
        if len(widths) > 1 or any(0 in a.shape or not a.ndim for a in arrays):
            continue  # for scikit-learn to refuse
        if extremes := [found for found in map(_extremes, arrays) if found]:
            xp = locate(arrays[0]).xp
            names.append(name)
            flags += _flags(xp, extremes, arrays[0].shape[0], sensitivity, parameters)
    if flags and xp.any(raised := xp.stack(flags)):
        group, problem = divmod(int(xp.nonzero(raised)[0][0]), len(_PROBLEMS))
        text, remedy = _PROBLEMS[problem]
        raise PrecisionError(text.format(names[group]), remedy)


def _extremes(array: Array) -> tuple[Array, Array, Array] | None:
    """Return each column's least and greatest values, and whether float32 rounds it."""
    xp, kind = locate(array).xp, DTYPES[str(dtype_of(array))].kind
    if kind == "b" or not has_values(array):
        return None
    array = detach(array)
    if kind == "u":  # for which torch has no min
        array = astype(array, "float32")
    if kind == "f":  # what is not finite is for scikit-learn to judge
        is_finite = xp.isfinite(array)
        low = xp.min(xp.where(is_finite, array, math.inf), axis=0)
        high = xp.max(xp.where(is_finite, array, -math.inf), axis=0)
        low, high = xp.where(low > high, 0.0, low), xp.where(low > high, 0.0, high)
    else:
        low, high = xp.min(array, axis=0), xp.max(array, axis=0)
    varies = (low < high) | (kind == "u")
    low, high = astype(low, "float32"), astype(high, "float32")
    size = xp.maximum(-low, high)
    is_rounded = size >= 1 / ROUNDING
    if kind == "f":
        is_rounded = (is_rounded | (size < UNDERFLOW)) & (dtype_of(array) == "float64")
    return low, high, is_rounded & varies


def _flags(
    xp: Any,
    extremes: list[tuple[Array, Array, Array]],
    n_rows: int,
    sensitivity: Sensitivity,
    parameters: Mapping[str, Any],
) -> list[Array]:
    """Return whether each of the problems arises."""
    lows, highs, rounded = (xp.stack(part) for part in zip(*extremes, strict=True))
    low, high = xp.min(lows, axis=0), xp.max(highs, axis=0)
    size = xp.maximum(-low, high)
    largest = xp.max(size)
    spread = _DEVIATION * (high - low)
    is_rounded = xp.any(rounded, axis=0)
    varies = (spread > 0) | is_rounded
    if sensitivity in (*_LINEAR, Sensitivity.SQUARES, Sensitivity.STEPS):
        is_small = xp.where(spread > 0, spread, size) < _SMALLEST
        too_small, n_terms = xp.any(varies & is_small), n_rows
    else:
        too_small = ((largest > 0) | xp.any(is_rounded)) & (largest < _SMALLEST)
        n_terms = max(n_rows if size.ndim == 0 else 1, math.prod(size.shape))
    degree = 2 if sensitivity is Sensitivity.FOURTH_POWERS else degree_of(parameters)
    too_large = largest > _LARGEST ** (1 / degree) / math.sqrt(n_terms)

    allowed = TOLERANCE / ROUNDING
    if sensitivity in _LINEAR:
        lost = varies & (size > allowed * spread)
    elif sensitivity in (Sensitivity.SQUARES, Sensitivity.STEPS):
        lost = varies & (size > math.sqrt(allowed) * spread)
    elif sensitivity is Sensitivity.DIFFERENCES:
        error = xp.sum(xp.where(is_rounded, size, 0.0))
        lost = error > allowed * xp.sum(spread)
    elif sensitivity is Sensitivity.DISTANCES:
        lost = xp.any(varies) & (xp.sum(size**2) > allowed * xp.sum(spread**2))
    elif sensitivity is Sensitivity.GAUSSIAN:
        lost = gamma_of(parameters, math.prod(size.shape)) * xp.sum(size**2) > allowed
    else:
        is_large = xp.any(is_rounded) | xp.any(rounded)
        lost = is_large & (sensitivity is Sensitivity.EXACT)
    stalls = (largest > math.sqrt(allowed)) | ((largest > 0) & (largest < TOLERANCE))
    return [
        too_small | too_large,
        xp.any(lost),
        stalls & (sensitivity is Sensitivity.STEPS),
        _are_unlike(xp, spread) & (sensitivity is Sensitivity.SCALES),
    ]


def _are_unlike(xp: Any, spread: Array) -> Array:
    return xp.any((spread > 0) & (spread * _RATIO < xp.max(spread)))


def require_finite(arrays: Iterable[Array]) -> None:
    """Raise if float32 has overflowed in some results."""
    flags = []
    for array in arrays:
        xp = locate(array).xp
        if dtype_of(array) == "float32" and has_values(array):
            flags.append(xp.any(xp.isinf(array)))
    if flags and xp.any(xp.stack(flags)):
        raise PrecisionError("the result overflows float32")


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


def require_large_values(X: Array, least: float) -> None:
    """Raise if a solver would take X for zero, since its cut-off is absolute."""
    xp = locate(X).xp
    if 0 < float(xp.maximum(xp.max(detach(X)), -xp.min(detach(X)))) < least:
        reason = "X is too small for the solver that scikit-learn uses on devices"
        raise PrecisionError(reason, "Rescale the data first.")


def require_safe_gram(X: Array, alpha: Any, centred: bool) -> None:
    """Raise if a ridge regression through X's Gram matrix has lost too many digits."""
    xp = locate(X).xp
    squares = xp.linalg.svdvals(X - xp.mean(X, axis=0) if centred else X) ** 2
    least = squares[max(min(X.shape[0] - centred, X.shape[1]) - 1, 0)]
    ridge = float(locate(alpha).xp.min(alpha))
    if squares[0] * ROUNDING > TOLERANCE / 10 * (least + ridge):
        raise PrecisionError("X's columns are too nearly collinear for float32")


def require_little_cancellation(ratios: Array) -> None:
    """Raise if some variances are differences of sums that are this much larger."""
    if locate(ratios).xp.max(ratios) * ROUNDING > TOLERANCE / 10:  # sums round often
        reason = "a component is too narrow, for its distance from zero, for float32"
        raise PrecisionError(reason, CENTRE)


def require_like_scales(eigenvalues: Array, X: Array) -> None:
    """Raise if the columns' scales have put some eigenvalues below float32's rounding.

    A covariance that is simply singular has such eigenvalues in float64 too.
    """
    xp = locate(X).xp
    has_small = eigenvalues.shape[0] and eigenvalues[-1] < 1e-6 * eigenvalues[0]
    if has_small and _are_unlike(xp, xp.max(X, axis=0) - xp.min(X, axis=0)):
        raise PrecisionError(_UNLIKE.format("X"))
