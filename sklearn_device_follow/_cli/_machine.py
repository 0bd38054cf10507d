"""The versions and devices of this machine, as a bug report needs them."""

import importlib.metadata
import os
import platform
import re
from contextlib import suppress

from .._arrays._devices import dtypes_at, host_operations, missing_operations
from .._arrays._names import ACCELERATORS, Survey, describe_device, survey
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


def libraries(named: list[Placement]) -> dict[str, Survey]:
    """Survey each library. If devices were named, leave the others unstarted."""
    wanted = {place.namespace for place in named} or ACCELERATORS
    return {name: survey(name) for name in ACCELERATORS if name in wanted}


def stand_in() -> Placement:
    """Return the most telling device of a machine that has no accelerator."""
    for name in _STAND_INS:
        with suppress(DeviceUnavailableError):
            return get_device(name)
    return HOST


def describe(place: Placement) -> list[str]:
    """Return a device's model, and what it lacks."""
    facts = {
        "Model": describe_device(place),
        "Missing dtypes": {"float64", "int64"} - dtypes_at(place),
        "Missing linear algebra": missing_operations(place),
        "Linear algebra done on the CPU": host_operations(place),
    }
    return [
        f"{label}: {fact if isinstance(fact, str) else ', '.join(sorted(fact))}"
        for label, fact in facts.items()
        if fact
    ]
