"""Bring the arguments of a call to the place where its estimator computes."""

from typing import Any

import numpy as np

from .._arrays._containers import read_container
from .._arrays._errors import Refusal
from .._arrays._frames import library_of
from .._arrays._move import move
from .._arrays._placement import HOST, Placement, locate
from ._calls import Call, on_host
from ._classes import Labels
from ._home import learnt_state
from ._traits import Role, Traits


def arguments_at(
    call: Call, place: Placement, traits: Traits, tags: Any, labels: Labels | None
) -> dict[str, Any]:
    """Return the call's arguments, with X and what follows it in one place."""
    X = call.X_at(place)
    values = call.with_X(X)
    settled = {call.X_key}
    if _ignores_y(call, traits, tags):
        settled.add(call.y_key)
    elif labels is not None and (call.fits or call.method.name == "score"):
        labels.move_targets(values, traits.native)
        settled |= {call.y_key, "classes"}
    for name, value in values.items():
        if name in settled:
            continue
        if locate(value) is not HOST:
            values[name] = call.carry(value, place, name)
        elif place is HOST:
            values[name] = on_host(value, name)
        elif _is_numeric_data(value, name in (call.y_key, "sample_weight"), X):
            values[name] = call.carry(value, place, name)
    return values


def _ignores_y(call: Call, traits: Traits, tags: Any) -> bool:
    return traits.role is Role.APPLIES or (
        traits.leaf
        and traits.optional_y
        and (call.fits or hasattr(call.estimator, "transform"))
        and not tags.target_tags.required
        and not hasattr(call.estimator, "get_support")  # uses y if there is one
    )


def _is_numeric_data(value: Any, is_target: bool, X: Any) -> bool:
    """Tell whether a host argument is an array of numbers, which should follow X."""
    if isinstance(value, list | tuple):
        # A short list is more likely an option, such as the sizes of layers.
        if not is_target and (len(value),) != tuple(getattr(X, "shape", ()))[:1]:
            return False
    elif not (isinstance(value, np.ndarray) or library_of(value)):
        return False
    if getattr(getattr(value, "dtype", None), "kind", "O") in "biufc":
        return True
    try:
        read_container(value, numeric=True)
    except Refusal:
        return False
    return True


def promoted(estimator: Any, X: Any, place: Placement) -> tuple[dict[str, Any], Any]:
    """Give X and a linear model's arrays the dtype that NumPy would multiply them in.

    Other libraries refuse to multiply float32 by float64, or by integers.
    """
    arrays = {k: v for k, v in learnt_state(estimator).items() if locate(v) is place}
    weights = arrays.get("coef_", arrays.get("components_"))
    if weights is None or weights.dtype == X.dtype:
        return {}, X
    names = [place._backend.dtype_name(array.dtype) for array in (weights, X)]
    dtype = np.result_type(*names).name
    floats = {k: v for k, v in arrays.items() if v.dtype == weights.dtype}
    changes = {k: move(v, place, k, dtype) for k, v in floats.items()}
    return changes, move(X, place, "X", dtype)
