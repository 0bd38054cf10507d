"""Test that an estimator follows X, with or without a GPU.

With pytest, the plugin adds the fixtures ``placement``, ``placement_pair`` and
``transfer_budget``, a marker of that last name, and the option ``--require-device``.
"""

from .._arrays._simulation import SimulatedAccelerator
from ._budget import transfer_budget
from ._checks import assert_close, check_y_follows_X, parametrize_with_devices
from ._devices import (
    DEVICES,
    DeviceUnavailableError,
    available_devices,
    get_device,
    present_devices,
)

__all__ = [
    "DEVICES",
    "DeviceUnavailableError",
    "SimulatedAccelerator",
    "assert_close",
    "available_devices",
    "check_y_follows_X",
    "get_device",
    "parametrize_with_devices",
    "present_devices",
    "transfer_budget",
]
