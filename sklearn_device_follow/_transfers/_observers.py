"""Tell the open blocks of this thread or task about a transfer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .._reversible import assigned
from ..exceptions import ForbiddenTransferError
from ._record import Transfer


@dataclass(eq=False)
class Observer:
    """One open block: a recorder, or a guard if it has a limit."""

    max_bytes: float | None = None
    allow: Callable[[Transfer], object] | None = None
    transfers: list[Transfer] = field(default_factory=list)
    violations: list[ForbiddenTransferError] = field(default_factory=list)
    rows: list[Any] | None = None  # a profile's, which also records calls
    is_open: bool = True  # a task started inside a block can outlive it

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


OBSERVERS: ContextVar[tuple[Observer, ...]] = ContextVar(
    "sklearn_device_follow.observers", default=()
)
ESTIMATOR: ContextVar[str | None] = ContextVar(
    "sklearn_device_follow.estimator", default=None
)


@contextmanager
def announced(*transfers: Transfer) -> Iterator[None]:
    """Ask the guards, run the block unobserved, and record it if it succeeds."""
    observers = [observer for observer in OBSERVERS.get() if observer.is_open]
    with assigned(OBSERVERS, ()):
        for observer in reversed(observers):
            for transfer in transfers:
                observer.admit(transfer)
        yield
    for observer in observers:
        if observer.max_bytes is None:
            observer.transfers.extend(transfers)
