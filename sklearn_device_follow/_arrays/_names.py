"""Devices by name, and the accelerators of this machine."""

import functools
import importlib.metadata
import importlib.util
import logging.handlers
import re
import sys
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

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
# These are known by name, but are not in the list of all. A meta tensor has no values
# to compare, and only offloaded calls see the arrays of "offload-cpu".
_EXTRA = {"torch-meta": ("torch", "meta"), "offload-cpu": ("offload", "cpu")}
_ALIASES = {
    "cpu": "offload-cpu",
    "cuda": "torch-cuda",
    "mps": "torch-mps",
    "device1": "strict-device1",
}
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
        backend._simulate_devices(device or "")
        backend._start_for_tests()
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


class Survey(NamedTuple):
    """What a library has to offer on this machine."""

    accelerator: Placement | None
    text: str  # its devices, or why it has none
    failed: bool = False  # it is installed, but it or its driver does not start


def survey(library: str) -> Survey:
    """Start a library, and find its best accelerator."""
    if importlib.util.find_spec(library) is None:
        return Survey(None, "not installed")
    if _is_built_for_cpu(library):
        # torch takes seconds to import, and a script cannot configure a started JAX.
        return Survey(None, "built for the CPU only")
    # When a driver fails, torch only warns and JAX may only log. Both go on without it.
    logger, log = logging.getLogger(library), logging.handlers.BufferingHandler(100)
    log.setLevel(logging.ERROR)
    logger.addHandler(log)
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            backend = backend_named(library)
            backend._start_for_tests()
            names = ", ".join(map(backend.device_name, backend.devices()))
            with suppress(ValueError):  # it has no such device
                if is_accelerator(place := Placement(library, ACCELERATORS[library])):
                    return Survey(place, names)
    except Exception as error:  # drivers fail in ways of their own
        return Survey(None, summary(error), failed=True)
    finally:
        logger.removeHandler(log)
    said = [str(w.message) for w in caught] + [r.getMessage() for r in log.buffer]
    if faults := [text for text in said if re.search("(?i)cuda|xpu|driver", text)]:
        return Survey(None, faults[0].partition("\n")[0], failed=True)
    return Survey(None, names or "no device")


def _is_built_for_cpu(library: str) -> bool:
    """Tell from a library's files alone that it cannot find an accelerator."""
    if library == "torch" and library not in sys.modules:
        builds = importlib.metadata.distributions(name=library)
        return any(build.version.endswith("+cpu") for build in builds)
    if library != "jax" or importlib.metadata.entry_points(group="jax_plugins"):
        return False
    return not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def is_simulator_off(name: str) -> bool:
    """Tell whether a device is the simulated accelerator's, which nobody asked for."""
    simulator = sys.modules.get(f"{backend_named.__module__}._torch_simulator")
    return name.startswith("sim-") and not (simulator and simulator.is_registered())


def will_exist(name: str) -> bool | None:
    """Tell whether a listed device will exist, if a look would start its library."""
    namespace, device = CATALOGUE[name]
    backend = backend_named(namespace)
    backend._simulate_devices(device or "")
    foreseen = backend._foreseen_devices()
    return None if foreseen is None else set(device.split("+")) <= set(foreseen)
