"""Steps in which the user's own code moves X, as in ``FunctionTransformer(to_gpu)``.

Only running such a step tells where X goes. So its fit leaves the attribute
``_device_follow_moves_to``, which holds ``(namespace, device)``.
"""

import functools
from inspect import isroutine
from typing import Any

from ..._arrays._placement import HOST, Placement, locate, portable
from ...exceptions import DeviceTransferError
from ._kinds import Kind, declaration_for, state_of, traits_of

MOVES_TO = "_device_follow_moves_to"
_HOST_LIBRARIES = "numpy", "pandas", "polars", "scipy", "sklearn"


def is_host_code(value: Any) -> bool:
    """Tell whether a function, a class or an object is from a library for the host."""
    named = value if isinstance(value, type) or isroutine(value) else type(value)
    library = str(named.__module__).partition(".")[0]
    return library in _HOST_LIBRARIES or named in (float, range)


def may_move_X(step: Any) -> bool:
    """Tell whether a transformer gives X to code that could return it on a device."""
    cls = type(step)
    traits = traits_of(cls)
    if traits.kind is Kind.FUNCTION and traits.is_sklearns:
        function = state_of(step).get("func")
        while isinstance(function, functools.partial):
            function = function.func
        return not (function is None or is_host_code(function))
    is_users = not traits.is_sklearns and traits.kind in (Kind.COMPUTES, Kind.FUNCTION)
    return is_users and hasattr(cls, "transform") and not declaration_for(cls, cls)


def record_move(step: Any, origin: Placement | None, output: Any) -> None:
    """Note whether a step's ``fit_transform`` has taken X to another device."""
    place = locate(output)
    if place is HOST or place is origin or not may_move_X(step):
        state_of(step).pop(MOVES_TO, None)
    else:
        state_of(step)[MOVES_TO] = portable(place)


def recorded_move(step: Any) -> tuple[str, Any] | None:
    """Return the namespace and the device to which a fitted step moves X, if any."""
    found: tuple[str, Any] | None = state_of(step).get(MOVES_TO)
    return found if found and may_move_X(step) else None


def destination(step: Any) -> Placement | None:
    """Return the place of that move, unless there is none or this machine lacks it."""
    try:
        return Placement(*found) if (found := recorded_move(step)) else None
    except (ImportError, ValueError):
        return None


def describe_move(step: Any, name: str | None) -> str:
    """Say which step moves X where, and how to do without that."""
    namespace, device = state_of(step)[MOVES_TO]
    what = type(step).__name__
    if (function := state_of(step).get("func")) is not None:
        what += f"({getattr(function, '__name__', '...')})"
    return (
        f"{f'The step {name!r}, {what},' if name else what} moves X to "
        f"{namespace}/{device} with code of its own. Use a MoveTo step instead. Or, if "
        f"it does nothing else, set that step of the fitted pipeline to 'passthrough'."
    )


def raise_if_device_is_missing(step: Any, name: str | None, cause: Exception) -> None:
    """Explain the error of a step that moves X to a device which is not here."""
    if recorded_move(step) and destination(step) is None:
        message = f"This machine lacks the model's device. {describe_move(step, name)}"
        raise DeviceTransferError(message) from cause
