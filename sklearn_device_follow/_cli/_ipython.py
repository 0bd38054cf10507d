"""The hooks of ``%load_ext sklearn_device_follow``."""

from typing import Any

from .._settings import set_config


def load_ipython_extension(ipython: Any) -> None:
    """Set ``offload_to="auto"``, as ``%load_ext sklearn_device_follow`` asks."""
    set_config(offload_to="auto")


def unload_ipython_extension(ipython: Any) -> None:
    """Stop offloading, as ``%unload_ext sklearn_device_follow`` asks."""
    set_config(offload_to=None)
