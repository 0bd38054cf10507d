"""Give the arrays of a call on a device the dtypes that NumPy would compute in."""

from typing import Any

import numpy as np

from .._arrays._move import move
from .._arrays._placement import Placement, locate
from .._policy._kinds import learnt_state, state_of


def promoted(estimator: Any, X: Any, place: Placement) -> tuple[dict[str, Any], Any]:
    """Give X and a linear model's arrays the dtype that NumPy would multiply them in.

    Other libraries refuse to multiply float32 by float64, or by integers.
    """
    state = state_of(estimator)
    weights: Any = state.get("coef_", state.get("components_"))
    if locate(weights) is not place or weights.dtype == X.dtype:
        return {}, X
    names = [place._backend.dtype_name(array.dtype) for array in (weights, X)]
    dtype = np.result_type(*names).name
    changes = {
        name: move(value, place, name, dtype)
        for name, value in learnt_state(estimator).items()
        if locate(value) is place and value.dtype == weights.dtype
    }
    return changes, move(X, place, "X", dtype)
