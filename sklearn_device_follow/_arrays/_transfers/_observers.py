"""The record of a transfer, and how the open blocks of a thread are told of it."""

import itertools
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ...exceptions import ForbiddenTransferError
from .._utils._by_id import ById, keep_for
from .._utils._reversible import assigned
from ._callers import Caller


@dataclass(frozen=True, slots=True)
class Transfer:
    """One move of one array. It holds no reference to the array.

    Attributes
    ----------
    origin_namespace, target_namespace : str
        The array libraries, such as ``"numpy"`` and ``"torch"``.
    origin_device, target_device : str
        The devices, such as ``"cpu"`` and ``"cuda:0"``.
    shape : tuple of int
        The array's shape.
    dtype : str
        The dtype in which the values crossed.
    nbytes : int
        The bytes that crossed.
    route : str
        ``"asarray"``, ``"from_dlpack"`` or ``"host"`` for our moves. For those of
        other code, the function that it called.
    name : str or None
        The argument's name, where known.
    estimator : str or None
        The class of the estimator at work, where known.
    caller : tuple of (filename, lineno)
        The user's line. It prints as ``filename:lineno``.

    Examples
    --------
    >>> from sklearn_device_follow import Placement, move_to, record_transfers
    >>> with record_transfers() as log:
    ...     _ = move_to(Placement("array_api_strict", "device1"), [1.0, 2.0])
    >>> log[0].target_device, log[0].nbytes, log[0].route
    ('device1', 16, 'asarray')
    """

    origin_namespace: str
    origin_device: str
    target_namespace: str
    target_device: str
    shape: tuple[int, ...]
    dtype: str
    nbytes: int
    route: str
    name: str | None
    estimator: str | None
    caller: Caller
    _source: str | None = field(default=None, repr=False, compare=False)

    @property
    def origin(self) -> str:
        """The library and device that the array left."""
        return f"{self.origin_namespace}/{self.origin_device}"

    @property
    def target(self) -> str:
        """The library and device that the array reached."""
        return f"{self.target_namespace}/{self.target_device}"

    @property
    def subject(self) -> str:
        """The argument and its estimator, as far as they are known."""
        name = self.name or "an array"
        if self.estimator is None or name.startswith(f"{self.estimator}."):
            return name
        return f"{name} in {self.estimator}"

    def __str__(self) -> str:
        return (
            f"{self.subject} from {self.origin} to {self.target}: {self.nbytes} bytes "
            f"({self.dtype}, shape {self.shape}) by route {self.route}"
        )


_IDENTITIES: ById[str] = {}


def identity_of(source: Any) -> str | None:
    """Return a token for this very object which, unlike its id, is never reused."""
    if id(source) not in _IDENTITIES:
        try:
            keep_for(source, _IDENTITIES, uuid.uuid4().hex)
        except TypeError:  # lists and scalars
            return None
    return f"{os.getpid()}:{_IDENTITIES[id(source)][0]}"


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
