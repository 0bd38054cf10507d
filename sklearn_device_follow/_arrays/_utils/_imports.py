"""Import a module at its first use, without harm to a process that forks meanwhile."""

import importlib
import logging  # noqa: F401  (so that a fork takes our lock before logging's)
import os
import threading
from types import ModuleType

# A child that was forked during another thread's import would wait for that module for
# ever. So a fork waits for our imports.
_IMPORTING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_IMPORTING.acquire,
        after_in_parent=_IMPORTING.release,
        after_in_child=_IMPORTING.release,
    )


def imported(name: str) -> ModuleType:
    """Import a module by its full name."""
    with _IMPORTING:
        return importlib.import_module(name)
