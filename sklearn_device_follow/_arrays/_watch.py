"""Watch every array library in use for the length of a block."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

from ..exceptions import DeviceTransferWarning
from ._backends import KNOWN, LATE_WATCH, Backend, backends_in_use
from ._transfers._callers import warn_user
from ._transfers._observers import OBSERVERS, Observer, everywhere, open_observers
from ._utils._reversible import assigned


def _libraries_imported() -> set[str]:
    """Name the array libraries that have been imported, known to us or not."""
    return {backend.name for backend in backends_in_use()} | {
        name
        for name, module in list(sys.modules.items())
        if "." not in name
        and isinstance(module, ModuleType)
        and "__array_namespace_info__" in vars(module)
    }


@contextmanager
def observing(
    *observers: Observer, in_task: bool = False, all_threads: bool = False
) -> Iterator[None]:
    """Open observers, and have the libraries in use announce transfers to them."""
    watched: set[str] = set()
    missed: set[str] = set()
    outer, thread = LATE_WATCH.get(), threading.get_ident()

    def watch(backend: Backend) -> None:
        if not backend.watchable:
            missed.add(backend.name)
        elif backend.name not in watched:
            with assigned(OBSERVERS, ()):
                stack.enter_context(backend.watch.held())
                stack.enter_context(backend._watch_thread())
                if all_threads:
                    stack.enter_context(backend._watch_other_threads())
            watched.add(backend.name)

    def watch_late(backend: Backend) -> None:
        if is_open and threading.get_ident() == thread:
            if outer is not None:
                outer(backend)
            watch(backend)

    is_open = True
    # A joblib task warns only of libraries that it imports. Its caller does the rest.
    excused = _libraries_imported() if in_task else set()
    with ExitStack() as stack:
        for backend in backends_in_use():
            watch(backend)
        covering = (*open_observers(), *observers)
        for observer in observers if all_threads else ():
            stack.enter_context(everywhere(observer))
        try:
            with (
                assigned(LATE_WATCH, watch_late),
                assigned(OBSERVERS, covering),
            ):
                yield
        finally:
            is_open = False
            for observer in observers:
                observer.is_open = False
    if missed := ((missed | _libraries_imported()) - watched) - excused:
        warn_user(
            f"Transfers made directly through {', '.join(sorted(missed))} were not "
            f"seen in this block. Only {', '.join(sorted(KNOWN))} can be watched, if "
            "imported before the block. Moves made by move_to are always seen.",
            DeviceTransferWarning,
        )
