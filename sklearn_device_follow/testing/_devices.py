"""The devices to test on, by name."""

from collections import UserDict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from .._arrays._names import (
    CATALOGUE,
    find_device,
    full_name,
    is_simulator_off,
    will_exist,
)
from .._arrays._placement import Placement

# Why each device that a test has wanted is absent, for pytest's report.
ABSENT: dict[str, str] = {}
_NOT_ASKED_FOR = "it is simulated only on request, as by --require-device"

#: The name of every device that the fixtures and checks use where it is present.
DEVICES: tuple[str, ...] = tuple(CATALOGUE)


class DeviceUnavailableError(RuntimeError):
    """A device, or its library, is not on this machine.

    Examples
    --------
    >>> from sklearn_device_follow.testing import DeviceUnavailableError, get_device
    >>> try:
    ...     device = get_device("torch-mps")
    ... except DeviceUnavailableError:
    ...     device = get_device("strict-no_float64")
    """


def get_device(name: str) -> Placement:
    """Return a test device, after enabling it if it is a simulated one.

    JAX's extra CPU devices can be enabled only before JAX makes its first array. The
    ``sim-*`` devices stay for the rest of the process, as torch's accelerator.

    Parameters
    ----------
    name : str
        One of :data:`DEVICES`, or ``"torch-meta"``. ``"cuda"`` and ``"mps"`` mean
        torch's, and ``"device1"`` array-api-strict's.

    Returns
    -------
    placement : Placement
        The device.

    Raises
    ------
    DeviceUnavailableError
        If the device is not present. The message says what is missing.

    Examples
    --------
    >>> from sklearn_device_follow.testing import get_device
    >>> get_device("strict-device1")
    Placement('array_api_strict', 'device1')
    """
    name = full_name(name)
    found = find_device(name)
    if isinstance(found, str):
        raise DeviceUnavailableError(f"{name} is missing: {_in_short(found)}")
    return found


def _in_short(why: str) -> str:
    """Leave out the library's own error, which ``check`` prints."""
    return why.partition(" (")[0]


def present_devices(names: Iterable[str] = DEVICES) -> list[str]:
    """Return those of these devices that are present, to make test cases of.

    The ``sim-*`` devices are present once one has been asked for by :func:`get_device`
    or ``--require-device``. pytest lists the absent devices at the end of its report.

    Parameters
    ----------
    names : list of str, default=DEVICES
        Names that :func:`get_device` takes.

    Returns
    -------
    present : list of str
        The names of the devices present, in their order.

    Examples
    --------
    >>> from sklearn_device_follow.testing import present_devices
    >>> present_devices(["numpy", "strict-device1"])
    ['numpy', 'strict-device1']
    """
    present = []
    for name in names:
        full = full_name(name)
        is_off = is_simulator_off(full)
        found = _NOT_ASKED_FOR if is_off else find_device(full)
        if isinstance(found, str):
            ABSENT[full] = _in_short(found)
        else:
            ABSENT.pop(full, None)
            present.append(name)
    return present


class _Devices(UserDict[str, Any]):
    """Placements by name, each found only when it is read."""

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(name) or get_device(name)

    def __repr__(self) -> str:
        return f"<devices {', '.join(self)}>"


def available_devices() -> Mapping[str, Placement]:
    """Return the test devices that are present.

    This does not start JAX, which would take most of a GPU's memory. Reading one of
    JAX's devices from the result does, and only from then on is ``"jax-gpu"`` listed.
    The ``sim-*`` devices are listed once one has been asked for.

    Returns
    -------
    devices : mapping
        A :class:`~sklearn_device_follow.Placement` for each name.

    Examples
    --------
    >>> from sklearn_device_follow.testing import available_devices
    >>> available_devices()["numpy"]
    Placement('numpy', 'cpu')
    """
    present = _Devices()
    for name in CATALOGUE:
        if is_simulator_off(name):
            continue
        with suppress(Exception):  # a library that is missing, or its driver
            foreseen = will_exist(name)
            if foreseen is not False:
                present[name] = None if foreseen else get_device(name)
    return present
