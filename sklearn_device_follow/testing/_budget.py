"""A limit on the transfers of a block, taken together."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from .._arrays._transfers._log import TransferLog
from .._follow._accounting import record_transfers


@contextmanager
def transfer_budget(
    max_bytes: float = math.inf, max_transfers: float = math.inf
) -> Iterator[TransferLog]:
    """Fail at the end of a block that transferred too much.

    Parameters
    ----------
    max_bytes : int, default=inf
        The most bytes for all transfers together.
    max_transfers : int, default=inf
        The most transfers.

    Yields
    ------
    log : TransferLog
        The transfers so far.

    Raises
    ------
    AssertionError
        If either limit is passed. The message shows the log.

    Examples
    --------
    >>> from sklearn_device_follow import move_to
    >>> from sklearn_device_follow.testing import get_device, transfer_budget
    >>> with transfer_budget(max_bytes=16, max_transfers=1):
    ...     y = move_to(get_device("strict-device1"), [1.0, 2.0])
    """
    if not (max_bytes >= 0 and max_transfers >= 0) or (
        max_bytes == max_transfers == math.inf
    ):
        raise ValueError(
            "A transfer budget needs max_bytes or max_transfers, of 0 or more. Got "
            f"max_bytes={max_bytes!r}, max_transfers={max_transfers!r}."
        )
    with record_transfers() as log:
        yield log
    if log.nbytes > max_bytes or len(log) > max_transfers:
        raise AssertionError(
            f"Over the budget of {max_bytes} bytes in {max_transfers} transfers:\n{log}"
        )
