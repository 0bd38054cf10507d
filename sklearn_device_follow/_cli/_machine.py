"""The versions and devices of this machine, as a bug report needs them."""

import importlib.metadata
import importlib.util
import os
import platform
import re
from contextlib import suppress

from .._arrays._backends import HOST_MEMORY, backend_named
from .._arrays._errors import summary
from .._arrays._placement import HOST, Placement
from ..testing import DEVICES, DeviceUnavailableError, get_device

_PACKAGES = re.compile(
    r"array.api.(compat|strict)|cudf.*|cupy.*|dask|dpnp|jax.*|joblib|numpy|scikit.learn"
    r"|scipy|sklearn.device.follow|torch"
)
_ACCELERATORS = {"torch": "auto", "cupy": "auto", "jax": "auto", "dpnp": "gpu"}
_STAND_INS = ("torch-cpu", "jax-cpu0", "strict-device1")


def versions() -> str:
    """Describe the system, and the installed packages that bear on a result."""
    found = {str(p.name).lower(): p for p in importlib.metadata.distributions()}
    names = sorted(filter(_PACKAGES.fullmatch, found))
    packages = [f"{name} {found[name].version}" for name in names]
    system = f"Python {platform.python_version()} on {platform.platform()}"
    return f"{system}, {os.cpu_count()} CPU cores\n{', '.join(packages)}"


def device_named(name: str) -> Placement:
    """Return a test device such as ``cuda``, or any such as ``torch/cuda:1``."""
    library, slash, device = name.partition("/")
    if slash:
        return Placement(library, device)
    try:
        return get_device(name)
    except ValueError:
        raise ValueError(
            f"{name!r} is no device's name. Use library/device, as in torch/cuda:1, or "
            f"one of {', '.join(DEVICES)}."
        ) from None


def accelerators(named: list[Placement]) -> tuple[list[Placement], list[str]]:
    """Return each library's best accelerator, and what each library said.

    If devices were named, other libraries are left unstarted.
    """
    found, lines = [], []
    for library, device in _ACCELERATORS.items():
        if named and all(place.namespace != library for place in named):
            continue
        if importlib.util.find_spec(library) is None:
            lines.append(f"{library}: not installed")
            continue
        try:
            backend_named(library).start_for_tests()
            place = Placement(library, device)
            names = map(place._backend.device_name, place._backend.devices())
        except Exception as error:  # drivers fail in ways of their own
            lines.append(f"{library}: {summary(error)}")
            continue
        lines.append(f"{library}: {', '.join(names)}")
        if is_real(place):
            found.append(place)
    return found, lines


def is_real(place: Placement) -> bool:
    """Tell whether a device is hardware other than the CPU."""
    simulated = place.namespace == "array_api_strict" or place._device_name.startswith(
        ("lazy", "sim")
    )
    return place._memory != HOST_MEMORY and not simulated


def stand_in() -> Placement:
    """Return the most telling device of a machine that has no accelerator."""
    for name in _STAND_INS:
        with suppress(DeviceUnavailableError):
            return get_device(name)
    return HOST


def describe(place: Placement) -> list[str]:
    """Return a device's model, and what it lacks."""
    backend, device = place._backend, place.device
    facts = {
        "Model": backend.device_model(device),
        "Missing dtypes": {"float64", "int64"} - backend.dtypes(device),
        "Missing linear algebra": backend.missing_operations(device),
        "Linear algebra done on the CPU": backend.host_operations(device),
    }
    return [
        f"{label}: {fact if isinstance(fact, str) else ', '.join(sorted(fact))}"
        for label, fact in facts.items()
        if fact
    ]
