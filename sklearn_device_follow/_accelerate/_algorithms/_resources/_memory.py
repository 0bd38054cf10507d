"""The one rule for host memory.

Beyond what scikit-learn's own call would take, all our running calls and all our caches
together hold at most ``working_memory``. They hold less if the process's limits leave
less. A call reserves what it needs before it starts, and a cache gives way to a call.
"""

import math
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ...._arrays._utils._reversible import assigned, undone_by
from ...._follow.interface import PrecisionError, thread_config
from ._memory_limits import memory_left

T = TypeVar("T")

NEGLIGIBLE = 2 << 20  # bytes, which are not counted
# Of the memory that is left, this much is for the buffers of BLAS, which crashes or
# hangs without them. Half of the rest is for the solver, and for errors in estimates.
_FOR_BLAS, _SHARE = 128 << 20, 0.5
_TEMPORARIES = 64 << 20  # what each thread on the CPU asks for, to compute in blocks


class Droppable(Protocol):
    def drop(self) -> None:
        """Let go of all that is cached."""


class _Reservation(NamedTuple):
    """What the running call has reserved."""

    total: float
    temporaries: float  # the part for the blocks of each thread
    n_threads: int


_NO_CALL = _Reservation(0, math.inf, 1)
_LOCK = threading.RLock()
_CALLS: dict[object, float] = {}  # the bytes that each running call has reserved
_CACHES: weakref.WeakKeyDictionary[Droppable, float] = weakref.WeakKeyDictionary()
_OWN: ContextVar[_Reservation] = ContextVar(
    "sklearn_device_follow.reserved", default=_NO_CALL
)


def _forget_other_threads() -> None:
    global _LOCK
    _LOCK = threading.RLock()
    _CALLS.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


def _limits() -> tuple[float, float]:
    """Return what ``working_memory`` allows, and what the process's limits do."""
    allowed = thread_config()["working_memory"] * 2**20
    return allowed, max(_SHARE * (memory_left() - _FOR_BLAS), 0)


def room() -> float:
    """Return the bytes that a call could reserve now, if all caches gave way."""
    others = sum(list(_CALLS.values())) - _OWN.get().total
    return max(min(_limits()) - others, 0)


def _unused() -> float:
    allowed, possible = _limits()  # which has counted the caches as used
    cached = sum(list(_CACHES.values()))
    return min(allowed - cached, possible) - sum(list(_CALLS.values()))


def why_no_room(n_bytes: float) -> tuple[str, str] | None:
    """Return the reason and the remedy, if a call cannot have this much more."""
    if n_bytes <= NEGLIGIBLE or n_bytes <= (free := room()):
        return None
    allowed, possible = _limits()
    reason = (
        f"our code would need {n_bytes / 1e6:,.0f} MB more of the host's memory, but "
        f"working_memory and the process's limits leave {free / 1e6:,.0f} MB"
    )
    if n_bytes > possible:
        return reason, "Give the process more memory, or use fewer workers."
    if n_bytes <= allowed:
        return reason, "Raise working_memory, or make fewer calls at once."
    return reason, f"Use set_config(working_memory={math.ceil(1.2 * n_bytes / 2**20)})."


@contextmanager
def reserved(
    n_bytes: float, temporaries: float | None, n_threads: int = 1
) -> Iterator[None]:
    """Reserve memory for a call on up to ``n_threads``, or raise its reason not to run.

    ``temporaries`` is None unless the device's arrays are in the host's memory too.
    The call then gets up to that much more, or else a usual amount.
    """
    call, spare = object(), math.inf
    with undone_by(lambda: _CALLS.pop(call, None)):
        with _LOCK:
            if why := why_no_room(n_bytes):
                raise PrecisionError(*why)
            if temporaries is not None or n_threads > 1:
                left = max(room() - n_bytes, NEGLIGIBLE)
                n_threads = max(1, min(n_threads, int(left // _TEMPORARIES)))
            if temporaries is not None:
                spare = min(max(temporaries, max(n_threads, 2) * _TEMPORARIES), left)
            total = _CALLS[call] = n_bytes + (0 if temporaries is None else spare)
            while total > NEGLIGIBLE and _CACHES and _unused() < 0:
                _CACHES.popitem()[0].drop()
        with assigned(_OWN, _Reservation(total, spare / n_threads, n_threads)):
            yield


@contextmanager
def reserved_for_threads(each: float, n_threads: int, held: float) -> Iterator[int]:
    """Reserve more for the running call, and yield for how many threads there is room.

    Each needs ``each`` bytes. The call has already reserved ``held`` for this purpose.
    """
    own = _OWN.get()
    with assigned(_OWN, own._replace(total=0)):  # so that it counts as taken
        n_threads = max(1, min(n_threads, int((room() + held) // each)))
        more = max(n_threads * each - held, 0)
        with (
            reserved(more, None),
            assigned(_OWN, own._replace(total=own.total + more)),
        ):
            yield n_threads


def threads_with_memory() -> int:
    """Return on how many threads the running call may compute its blocks."""
    return _OWN.get().n_threads


def room_for_temporaries() -> float:
    """Return the bytes that the running call may spend on a block in host memory."""
    return _OWN.get().temporaries


def admit(cache: Droppable, n_bytes: float) -> bool:
    """Count more bytes that a cache holds, or else tell that it must not take them."""
    if n_bytes <= NEGLIGIBLE / 16:
        return True
    with _LOCK:
        if n_bytes > _unused():
            return False
        _CACHES[cache] = _CACHES.get(cache, 0) + n_bytes
        return True


def discharge(cache: Droppable) -> None:
    """Stop counting a cache that has emptied itself."""
    _CACHES.pop(cache, None)


class Cached(Generic[T]):
    """A place for one value, which is None again once a call has needed its memory."""

    value: T | None = None

    def drop(self) -> None:
        self.value = None


def host_bytes(value: Any) -> int:
    """Return the size of the NumPy arrays in nested tuples and lists."""
    if isinstance(value, tuple | list):
        return sum(map(host_bytes, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0
