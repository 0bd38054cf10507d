"""The hooks of ``%load_ext sklearn_device_follow``, and its cell magic."""

from typing import Any

from .._arrays._config import setting
from .._follow.interface import by_estimator, profile, set_config

# `%reload_ext` unloads the extension and loads it again, which must keep the device.
_LAST = {"offload_to": "auto"}


def load_ipython_extension(ipython: Any) -> None:
    """Start offloading, and add the magic ``%%sklearn_profile``."""
    set_config(offload_to=setting("offload_as_given") or _LAST["offload_to"])

    def sklearn_profile(line: str, cell: str) -> Any:
        """Run the cell, and show where each estimator ran and for how long."""
        with profile(all_threads=True) as report:
            ipython.run_cell(cell)
        return by_estimator(report)

    ipython.register_magic_function(sklearn_profile, "cell")


def unload_ipython_extension(ipython: Any) -> None:
    """Stop offloading, as ``%unload_ext sklearn_device_follow`` asks."""
    _LAST["offload_to"] = setting("offload_as_given") or "auto"
    set_config(offload_to=None)
