"""Devices by name, and the accelerators of this machine."""

import functools
import importlib.util
from typing import Any

from ._backends import HOST_MEMORY, backend_named
from ._errors import summary
from ._placement import Placement

CATALOGUE: dict[str, tuple[str, Any]] = {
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
    "sim-0": ("torch", "sim:0"),
    "sim-1": ("torch", "sim:1"),
    "sim-no_float64": ("torch", "sim:2"),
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
# Each library's best accelerator, in the order in which "auto" tries them.
ACCELERATORS = {"torch": "auto", "cupy": "auto", "jax": "auto", "dpnp": "gpu"}


def full_name(name: str) -> str:
    """Return the name under which a device is listed."""
    known = CATALOGUE | _EXTRA
    name = _ALIASES.get(name, name)
    if name not in known:
        raise ValueError(f"{name!r} is not a test device. Use one of {list(known)}.")
    return name


def find_device(name: str) -> Placement | str:
    """Return the device of a full name, or else why it is missing."""
    return _find(*(CATALOGUE | _EXTRA)[name])


@functools.cache
def _find(namespace: str, device: str | None) -> Placement | str:
    try:
        backend = backend_named(namespace)
        backend.simulate_devices(device or "")
        backend.start_for_tests()
        return Placement(namespace, device)
    except Exception as error:  # drivers fail in ways of their own
        return str(error)


def device_named(name: str) -> Placement:
    """Return a listed device such as ``cuda``, or any such as ``torch/cuda:1``."""
    library, slash, device = name.partition("/")
    if not slash and _ALIASES.get(name, name) not in CATALOGUE | _EXTRA:
        raise ValueError(
            f"{name!r} is no device's name. Use library/device, as in torch/cuda:1, or "
            f"one of {', '.join(CATALOGUE)}."
        )
    found = _find(library, device) if slash else find_device(full_name(name))
    if isinstance(found, str):
        raise ValueError(f"{name} is missing: {found}")
    return found


def is_accelerator(place: Placement) -> bool:
    """Tell whether a device is hardware other than the CPU."""
    simulated = place.namespace == "array_api_strict" or place._device_name.startswith(
        ("lazy", "sim", "meta")
    )
    return place._memory != HOST_MEMORY and not simulated


def best_of(library: str) -> tuple[Placement | None, str]:
    """Return a library's best accelerator if it has one, and what the library said."""
    if importlib.util.find_spec(library) is None:
        return None, "not installed"
    try:
        backend = backend_named(library)
        backend.start_for_tests()
        place = Placement(library, ACCELERATORS[library])
        names = ", ".join(map(backend.device_name, backend.devices()))
    except Exception as error:  # drivers fail in ways of their own
        return None, summary(error)
    return place if is_accelerator(place) else None, names
