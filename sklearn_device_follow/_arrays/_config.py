"""Our settings, kept apart from scikit-learn's: an unknown key there breaks fits."""

from collections.abc import Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

import numpy as np

DEFAULTS: Mapping[str, Any] = MappingProxyType(
    {
        "y_follows_X": False,
        "warn_on_move": False,
        "host_fallback": "warn",
        "fitted_attributes": "device",
        "accelerate": True,
        "offload_to": None,  # a Placement other than the host, or None
        "offload_as_given": None,  # what get_config reports for offload_to
        "offload_min_bytes": None,  # None leaves it to the cost model
    }
)
CHOICES: Mapping[str, tuple[Any, ...]] = MappingProxyType(
    {
        "y_follows_X": (True, False),
        "warn_on_move": (True, False),
        "host_fallback": ("warn", "allow", "raise"),
        "fitted_attributes": ("device", "host"),
        "accelerate": (True, False),
    }
)

# What holds in a thread without a block of its own.
PROCESS: dict[str, Any] = dict(DEFAULTS)
OVERRIDES: ContextVar[Mapping[str, Any]] = ContextVar(
    "sklearn_device_follow.overrides", default=MappingProxyType({})
)


def setting(key: str) -> Any:
    """Return the value that holds in this thread or task."""
    overrides = OVERRIDES.get()
    return overrides[key] if key in overrides else PROCESS[key]


def settings() -> dict[str, Any]:
    """Return every value that holds in this thread or task."""
    return {**PROCESS, **OVERRIDES.get()}


def is_switched_on() -> bool:
    """Tell whether every estimator is followed: by the switch, or to offload it."""
    overrides = OVERRIDES.get()
    if not overrides:
        return PROCESS["y_follows_X"] or PROCESS["offload_to"] is not None
    return setting("y_follows_X") or setting("offload_to") is not None


def switches_on(values: Mapping[str, Any]) -> bool:
    """Tell whether some settings need the patches of scikit-learn."""
    return bool(values.get("y_follows_X") or values.get("offload_to"))


def check_flag(name: str, value: Any) -> None:
    """Raise unless an argument is a boolean."""
    if not isinstance(value, bool | np.bool):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
