"""The devices to test on, by name."""

import functools
from contextlib import suppress
from typing import Any

from .._arrays._backends import backend_named
from .._arrays._placement import Placement

_CATALOGUE: dict[str, tuple[str, Any]] = {
    "numpy": ("numpy", None),
    "strict-cpu": ("array_api_strict", "CPU_DEVICE"),
    "strict-device1": ("array_api_strict", "device1"),
    "strict-device2": ("array_api_strict", "device2"),
    "strict-no_float64": ("array_api_strict", "no_float64"),
    "strict-no_x64": ("array_api_strict", "no_x64"),
    "torch-cpu": ("torch", "cpu"),
    "torch-lazy": ("torch", "lazy"),
    "torch-cuda": ("torch", "cuda"),
    "torch-mps": ("torch", "mps"),
    "jax-cpu0": ("jax", "cpu:0"),
    "jax-cpu1": ("jax", "cpu:1"),
    "jax-mesh": ("jax", "cpu:0+cpu:1"),
    "jax-gpu": ("jax", "gpu"),
    "cupy": ("cupy", None),
    "dpnp": ("dpnp", None),
    "dask": ("dask", None),
}
# Known by name, but not in the list of all: a meta tensor has no values to compare.
_EXTRA = {"torch-meta": ("torch", "meta")}
_ALIASES = {"cuda": "torch-cuda", "mps": "torch-mps", "device1": "strict-device1"}

#: The name of every device that the fixtures and checks use where it is present.
DEVICES: tuple[str, ...] = tuple(_CATALOGUE)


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

    JAX's extra CPU devices can be enabled only before JAX makes its first array.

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
    known = _CATALOGUE | _EXTRA
    name = _ALIASES.get(name, name)
    if name not in known:
        raise ValueError(f"{name!r} is not a test device. Use one of {list(known)}.")
    found = _find(*known[name])
    if isinstance(found, str):
        raise DeviceUnavailableError(f"{name} is missing: {found}")
    return found


@functools.cache
def _find(namespace: str, device: Any) -> Placement | str:
    try:
        if namespace == "jax" or device == "lazy":
            backend_named(namespace).simulate_devices()
        return Placement(namespace, device)
    except Exception as error:  # drivers fail in ways of their own
        return str(error)


def available_devices() -> dict[str, Placement]:
    """Return the test devices that are present.

    Returns
    -------
    devices : dict
        A :class:`~sklearn_device_follow.Placement` for each name.

    Examples
    --------
    >>> from sklearn_device_follow.testing import available_devices
    >>> available_devices()["numpy"]
    Placement('numpy', 'cpu')
    """
    present = {}
    for name in DEVICES:
        with suppress(DeviceUnavailableError):
            present[name] = get_device(name)
    return present
