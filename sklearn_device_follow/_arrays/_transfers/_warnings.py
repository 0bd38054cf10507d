"""The warnings of ``warn_on_move``."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...exceptions import DeviceTransferWarning
from .._utils._reversible import assigned
from ._callers import warn_user, would_raise
from ._observers import Transfer

# For each subject, origin and target: the first move, the count and the total bytes.
_Totals = dict[tuple[str, str, str], tuple[Transfer, int, int]]
_PENDING: ContextVar[_Totals | None] = ContextVar(
    "sklearn_device_follow.pending_warnings", default=None
)


def warn_of_move(transfer: Transfer) -> None:
    """Warn of a move, now or at the end of the enclosing ``moves_counted`` block."""
    message, totals = f"Moved {transfer}.", _PENDING.get()
    if totals is None or would_raise(message, DeviceTransferWarning):
        warn_user(message, DeviceTransferWarning)
        return
    key = transfer.subject, transfer.origin, transfer.target
    first, count, nbytes = totals.get(key, (transfer, 0, 0))
    totals[key] = first, count + 1, nbytes + transfer.nbytes


@contextmanager
def moves_counted() -> Iterator[None]:
    """Give one warning for the moves that a block repeats, as a solver does."""
    totals: _Totals = {}
    try:
        with assigned(_PENDING, totals):
            yield
    finally:
        for (subject, origin, target), (first, count, nbytes) in totals.items():
            repeated = (
                f"{subject} from {origin} to {target} {count} times: {nbytes} bytes "
                "in all"
            )
            message = f"Moved {repeated if count > 1 else first}."
            warn_user(message, DeviceTransferWarning, first.caller)
