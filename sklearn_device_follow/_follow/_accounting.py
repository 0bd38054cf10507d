"""Blocks that record calls and transfers, or forbid transfers."""

import functools
import numbers
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from multiprocessing.process import BaseProcess

from .._arrays._config import check_flag
from .._arrays._transfers._log import TransferLog
from .._arrays._transfers._observers import Observer, Transfer
from .._arrays._utils._reversible import SharedPatch, replaced
from .._arrays._watch import observing
from ._composition._report import Report, Row
from ._patching._joblib import JOBLIB


@contextmanager
def _opened(observer: Observer, all_threads: bool) -> Iterator[None]:
    check_flag("all_threads", all_threads)
    with JOBLIB.held(), observing(observer, all_threads=all_threads):
        yield


@contextmanager
def record_transfers(*, all_threads: bool = False) -> Iterator[TransferLog]:
    """Record the transfers that any code makes in this thread or task.

    Those that joblib's workers make for it are included. Blocks nest.

    Parameters
    ----------
    all_threads : bool, default=False
        Whether the block also covers every other thread of the process, such as those
        of Optuna's ``n_jobs``. See :ref:`threads`.

    Yields
    ------
    log : TransferLog
        A sequence of :class:`Transfer`, which fills as the block runs.

    Warns
    -----
    DeviceTransferWarning
        If an array library was in use that could not be watched.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn_device_follow import record_transfers
    >>> X = xp.ones((10, 3), device=xp.Device("device1"))
    >>> with record_transfers() as log:
    ...     _ = X.to_device(xp.Device("device2"))
    >>> log[0].origin_device, log[0].target_device, log[0].nbytes
    ('device1', 'device2', 240)
    """
    recorder = Observer()
    with _opened(recorder, all_threads):
        yield TransferLog(recorder.transfers)


@contextmanager
def profile(*, all_threads: bool = False) -> Iterator[Report]:
    """Record where each step runs, for how long, and how many bytes it moves.

    It sees the calls that are followed in this thread or task, and in the joblib
    workers that work for it. It waits for an asynchronous device before and after each
    step, so that the time is the step's own. Blocks nest.

    Parameters
    ----------
    all_threads : bool, default=False
        Whether the block also covers every other thread of the process, such as those
        of Optuna's ``n_jobs``. See :ref:`threads`.

    Yields
    ------
    report : Report
        A row for each call, added as it ends. A search or the like has a row for
        its own work, such as scoring. A pipeline has one only if it moved bytes itself.

    See Also
    --------
    explain : Says where each step would run.
    record_transfers : Lists each transfer, with the line that caused it.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_device_follow import FollowXTransformer, profile
    >>> X = xp.asarray([[0.0], [1.0], [2.0]], device=xp.Device("device1"))
    >>> with profile() as report:
    ...     model = FollowXTransformer(Ridge(solver="svd")).fit(X, [0.0, 1.0, 2.0])
    >>> [(row.step, row.method, str(row.placement)) for row in report]
    [('Ridge', 'fit', 'array_api_strict/device1')]
    """
    rows: list[Row] = []
    report = Report(rows)
    _REPORTS.add(report)
    try:
        with _opened(Observer(rows=rows), all_threads), _PROCESS_STARTS.held():
            yield report
    finally:
        _REPORTS.discard(report)


def _noting_processes() -> AbstractContextManager[None]:
    start = BaseProcess.start

    @functools.wraps(start)
    def noted(process: BaseProcess) -> None:
        if not type(process).__module__.startswith("joblib"):
            for report in list(_REPORTS):
                report._notes[:] = [_OTHER_PROCESSES]
        start(process)

    return replaced(BaseProcess, "start", noted)


_REPORTS: set[Report] = set()  # those of the open profiles
_PROCESS_STARTS = SharedPatch(_noting_processes)
_OTHER_PROCESSES = (
    "Processes were started with multiprocessing. Their fits are not counted here, and "
    "are not offloaded. Those of joblib's workers are."
)


@contextmanager
def forbid_transfers(
    max_bytes: float = 0,
    allow: Callable[[Transfer], object] | None = None,
    *,
    all_threads: bool = False,
) -> Iterator[None]:
    """Raise at any line that would transfer an array, before it copies.

    The block fails even if the error is caught inside it, as a search's
    ``error_score`` would do.

    Parameters
    ----------
    max_bytes : int, default=0
        Transfers of at most this many bytes each are let through.
    allow : callable, default=None
        Given a :class:`Transfer`, it returns true to let it through.
    all_threads : bool, default=False
        Whether the block also covers every other thread of the process, such as those
        of Optuna's ``n_jobs``. See :ref:`threads`.

    Raises
    ------
    DeviceTransferError
        For the first transfer that is not let through.

    Warns
    -----
    DeviceTransferWarning
        If an array library was in use that could not be watched.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn_device_follow import forbid_transfers
    >>> X = xp.ones((10, 3), device=xp.Device("device1"))
    >>> with forbid_transfers(max_bytes=8):
    ...     float(xp.sum(X))
    30.0
    """
    if not isinstance(max_bytes, numbers.Real) or not float(max_bytes) >= 0:
        raise ValueError(
            f"max_bytes must be a number of bytes, 0 or more, not {max_bytes!r}."
        )
    if allow is not None and not callable(allow):
        raise TypeError(
            f"allow must be a function of a Transfer, not {allow!r}. For instance, "
            "allow=lambda transfer: transfer.name == 'y'."
        )
    guard = Observer(max_bytes, allow)
    try:
        with _opened(guard, all_threads):
            yield
    except Exception as error:
        if guard.violations and error not in guard.violations:
            raise guard.violations[0] from None
        raise
    if guard.violations:
        raise guard.violations[0]
