"""Reversible changes to other libraries, in force only while someone needs them."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of a class or module, and put back what it had."""
    missing = object()
    before = vars(owner).get(name, missing)
    setattr(owner, name, value)
    try:
        yield
    finally:
        # If someone has patched over us, undoing our change would undo theirs.
        if vars(owner).get(name) is value:
            if before is missing:
                delattr(owner, name)
            else:
                setattr(owner, name, before)


@contextmanager
def assigned(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable for the length of a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class SharedPatch:
    """A process-wide change, made for its first holder and undone after its last."""

    def __init__(self, apply: Callable[[], AbstractContextManager[Any]]) -> None:
        self._apply = apply
        self._holders: set[object] = set()
        self._undo: ExitStack | None = None
        self._new_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = threading.Lock()

    def hold(self, holder: object) -> None:
        """Put the change in force until ``holder`` is released."""
        with self._lock:
            if self._undo is None:
                undo = ExitStack()
                undo.enter_context(self._apply())
                self._undo = undo
            self._holders.add(holder)

    def release(self, holder: object, *, wait: bool = True) -> None:
        """Drop a holder.

        A finalizer may interrupt the thread that has the lock, so it must not wait.
        The change then stays until the next release.
        """
        self._holders.discard(holder)
        if self._lock.acquire(blocking=wait):
            try:
                if not self._holders and self._undo is not None:
                    undo, self._undo = self._undo, None
                    undo.close()
            finally:
                self._lock.release()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the change in force for the length of a block."""
        holder = object()
        self.hold(holder)
        try:
            yield
        finally:
            self.release(holder)
