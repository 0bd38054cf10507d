"""The checks that send a call to the host if rounding would change its answer."""

from typing import Any

import numpy as np

from ..._arrays._backends._base import Array
from ..._arrays._placement import locate
from ..._follow.interface import WIDER, PrecisionError

FEWER_COMPONENTS = f"Use fewer components, {WIDER}"
ROUNDING = 2.0**-24  # of float32
UNDERFLOW = 2.0**-126  # below this float32 loses digits, and a GPU may take it for zero
TOLERANCE = 1e-3  # of the scale of a result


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


EPS32 = float(np.finfo(np.float32).eps)
EPS64 = float(np.finfo(float).eps)
UNNOTICED = 1e-6  # the share of a result that scikit-learn's rounding may be


class HostRoundingError(PrecisionError):
    """scikit-learn's own rounding decides its answer, so only it can give that."""

    def __init__(self) -> None:
        super().__init__(
            "X has values so large, beside its details, that scikit-learn's rounding "
            "decides the result",
            "Centre and scale the columns first.",
        )


def require_stable_sums(terms: Any, results: Any) -> None:
    """Raise if scikit-learn gets results other than zero from far larger terms."""
    if np.any((EPS64 * terms > UNNOTICED * results) & (results > 0)):
        raise HostRoundingError
