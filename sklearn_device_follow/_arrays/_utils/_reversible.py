"""Reversible changes to other libraries, in force only while someone needs them.

Ctrl-C can arrive whenever a function starts or a call returns. So each change is made
inside the ``try`` that undoes it, and undoing is safe to repeat. If the interrupt keeps
a block's ``__exit__`` from running, the block is closed when its traceback is freed.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

T = TypeVar("T")

NOTHING: AbstractContextManager[None] = nullcontext()

# How to undo each step of the shared patch that this thread is applying.
_STEPS: ContextVar[list[Callable[[], object]] | None] = ContextVar(
    "sklearn_device_follow.steps", default=None
)


@contextmanager
def undone_by(undo: Callable[[], object]) -> Iterator[None]:
    """Call ``undo`` after a block that changes the process.

    A child that is forked half-way through a ``SharedPatch`` calls it too, so it must
    be harmless before the change, and a second time.
    """
    if (steps := _STEPS.get()) is not None:
        steps.append(undo)
    try:
        yield
    finally:
        try:
            undo()
        except KeyboardInterrupt:
            undo()
            raise


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of a class or module, and put back what it had."""
    missing = object()
    before = vars(owner).get(name, missing)

    def undo() -> None:
        # If someone has patched over us, undoing our change would undo theirs.
        if vars(owner).get(name, missing) is value:
            if before is missing:
                delattr(owner, name)
            else:
                setattr(owner, name, before)

    with undone_by(undo):
        setattr(owner, name, value)
        yield


@contextmanager
def with_attributes(owner: Any, **values: Any) -> Iterator[None]:
    """Give one object other parameters or methods for the length of a block."""
    state = vars(owner)
    before = {name: state[name] for name in values if name in state}
    try:
        state.update(values)
        yield
    finally:
        state.update(before)
        for name in values.keys() - before.keys():
            state.pop(name, None)


@contextmanager
def assigned(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable for the length of a block."""
    before = variable.get()
    try:
        variable.set(value)
        yield
    except GeneratorExit:  # closed late, perhaps inside another block or thread
        if variable.get() is not value:
            before = variable.get()
        raise
    finally:
        variable.set(before)


class _Block:
    """The holder for a ``with`` block, which ends with its thread."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()


class SharedPatch:
    """A process-wide change, made for its first holder and undone after its last.

    It survives a fork at any moment, if made with ``replaced`` or ``undone_by``.
    """

    def __init__(self, apply: Callable[[], AbstractContextManager[Any]]) -> None:
        self._apply = apply
        self._holders: set[object] = set()
        self._undo: ExitStack | None = None
        self._steps: list[Callable[[], object]] = []
        self._changes = 0  # odd from the start of applying to the end of undoing
        # Reentrant, so that a thread never waits for a lock that an interrupt has left
        # in its own hands.
        self._lock: Any = threading.RLock()
        self._applier: int | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_other_threads)

    @property
    def is_in_force(self) -> bool:
        """Whether the change has been made."""
        return self._undo is not None

    def hold(self, holder: object) -> None:
        """Put the change in force until ``holder`` is released."""
        with self._lock:
            if self._undo is None:
                undo = ExitStack()
                try:
                    self._changes += 1
                    self._applier = threading.get_ident()
                    copy_context().run(self._apply_in, undo)
                except BaseException:
                    self._undo_steps()
                    raise
                finally:
                    self._applier = None
                self._undo = undo
            self._holders.add(holder)

    def _apply_in(self, undo: ExitStack) -> None:
        _STEPS.set(self._steps)
        undo.enter_context(self._apply())

    def release(self, holder: object, *, wait: bool = True) -> None:
        """Drop a holder.

        A finalizer may interrupt the thread that has the lock, so it must not wait.
        The change then stays until the next release.
        """
        self._holders.discard(holder)
        if not wait and self._is_locked():
            return
        with self._lock:
            if not self._holders and self._undo is not None:
                undo, self._undo = self._undo, None
                try:
                    undo.close()
                    self._mark_undone()
                except BaseException:
                    self._undo_steps()
                    raise

    def _is_locked(self) -> bool:
        if self._lock._is_owned() or not self._lock.acquire(blocking=False):
            return True
        self._lock.release()
        return False

    @contextmanager
    def held(self, holder: object = None) -> Iterator[None]:
        """Keep the change in force for the length of a block.

        With a ``holder``, it stays in a forked child, whichever thread holds it.
        """
        holder = holder or _Block()
        with undone_by(lambda: self.release(holder)):
            self.hold(holder)
            yield

    def held_unless(self, needless: Callable[[], bool]) -> AbstractContextManager[None]:
        """Hold the change, unless the process is as we want it of its own accord."""
        # Another thread's hold can make `needless` true, and can end at any time.
        changes = self._changes
        if changes % 2 == 0 and needless() and changes == self._changes:
            return NOTHING
        return self.held()

    def _undo_steps(self) -> None:
        for undo in reversed(self._steps):
            undo()
        self._mark_undone()

    def _mark_undone(self) -> None:
        self._steps.clear()
        self._changes += self._changes % 2

    def _forget_other_threads(self) -> None:
        thread = threading.get_ident()
        if self._applier == thread:
            return
        self._lock = threading.RLock()
        if self._undo is None:  # another thread may have been half-way, in or out
            self._undo_steps()
        self._holders = {
            holder
            for holder in self._holders
            if not isinstance(holder, _Block) or holder.thread == thread
        }
        self.release(None)
