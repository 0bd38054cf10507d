"""Tell the open blocks of this thread or task about a transfer."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .._reversible import assigned
from ..exceptions import ForbiddenTransferError
from ._record import Transfer

_SERIALS = itertools.count()


@dataclass(eq=False)
class Observer:
    """One open block: a recorder, or a guard if it has a limit."""

    max_bytes: float | None = None
    allow: Callable[[Transfer], object] | None = None
    transfers: list[Transfer] = field(default_factory=list)
    violations: list[ForbiddenTransferError] = field(default_factory=list)
    rows: list[Any] | None = None  # a profile's, which also records calls
    host_seconds: float = 0.0  # of a call on a device, which it has spent on the host
    is_open: bool = True  # a task started inside a block can outlive it
    serial: int = field(default_factory=_SERIALS.__next__)  # the order of opening

    def admit(self, transfer: Transfer) -> None:
        """Raise if this block forbids the transfer."""
        if self.max_bytes is None or transfer.nbytes <= self.max_bytes:
            return
        if self.allow is not None and self.allow(transfer):
            return
        error = ForbiddenTransferError(
            f"{transfer.caller}: forbid_transfers(max_bytes={self.max_bytes}) stopped "
            f"the move of {transfer}. Move the array before the block, raise "
            "max_bytes, or accept the transfer with allow=."
        )
        self.violations.append(error)
        raise error


# The blocks that cover every thread. As the default below, they cost nothing to find.
EVERYWHERE: list[Observer] = []
# Empty if nothing is watching. To list the blocks, call `open_observers`.
OBSERVERS: ContextVar[Sequence[Observer]] = ContextVar(
    "sklearn_device_follow.observers", default=EVERYWHERE
)
ESTIMATOR: ContextVar[str | None] = ContextVar(
    "sklearn_device_follow.estimator", default=None
)


@contextmanager
def timed_as_host(sign: int = 1) -> Iterator[None]:
    """Tell a profile that a block runs on the host, or with -1 that a part does not."""
    start = time.perf_counter()
    try:
        yield
    finally:
        for observer in OBSERVERS.get():
            observer.host_seconds += sign * (time.perf_counter() - start)


def open_observers() -> list[Observer]:
    """Return the open blocks that cover this thread or task."""
    observers = list(OBSERVERS.get())
    if observers and EVERYWHERE:  # some may have opened since this thread's own did
        latest = max(observer.serial for observer in observers)
        observers += [o for o in tuple(EVERYWHERE) if o.serial > latest]
    return [observer for observer in observers if observer.is_open]


def is_violation(error: BaseException) -> bool:
    """Tell whether an open guard has raised an error."""
    return any(error in observer.violations for observer in open_observers())


def withdraw(error: BaseException) -> None:
    """Let the guards forget a refusal, once the work is done without the transfer."""
    for observer in open_observers():
        observer.violations[:] = [e for e in observer.violations if e is not error]


@contextmanager
def everywhere(observer: Observer) -> Iterator[None]:
    """Let an observer cover every thread for the length of a block."""
    EVERYWHERE.append(observer)
    try:
        yield
    finally:
        EVERYWHERE.remove(observer)


@contextmanager
def announced(*transfers: Transfer) -> Iterator[None]:
    """Ask the guards, run the block unobserved, and record it if it succeeds."""
    observers = open_observers()
    with assigned(OBSERVERS, ()):
        for observer in reversed(observers):
            for transfer in transfers:
                observer.admit(transfer)
        yield
    for observer in observers:
        if observer.max_bytes is None:
            observer.transfers.extend(transfers)
