"""The versions and devices of this machine, as a bug report needs them."""

import importlib.metadata
import importlib.util
import os
import platform
import re
from contextlib import suppress

from .._arrays._names import ACCELERATORS, best_of
from .._arrays._placement import HOST, Placement
from ..testing import DeviceUnavailableError, get_device

_PACKAGES = re.compile(
    r"array.api.(compat|strict)|cudf.*|cupy.*|dask|dpnp|jax.*|joblib|numpy|scikit.learn"
    r"|scipy|sklearn.device.follow|torch"
)
_STAND_INS = ("torch-cpu", "jax-cpu0", "strict-device1")


def versions() -> str:
    """Describe the system, and the installed packages that bear on a result."""
    found = {str(p.name).lower(): p for p in importlib.metadata.distributions()}
    names = sorted(filter(_PACKAGES.fullmatch, found))
    packages = [f"{name} {found[name].version}" for name in names]
    system = f"Python {platform.python_version()} on {platform.platform()}"
    return f"{system}, {os.cpu_count()} CPU cores\n{', '.join(packages)}"


def accelerators(named: list[Placement]) -> tuple[list[Placement], list[str]]:
    """Return each library's best accelerator, and what each library said.

    If devices were named, other libraries are left unstarted.
    """
    found, lines = [], []
    for library in ACCELERATORS:
        if not named or any(place.namespace == library for place in named):
            place, said = best_of(library)
            lines.append(f"{library}: {said}")
            found += [place] if place else []
    return found, lines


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
