"""Run a task where it was decided to run. This is the only place that falls back."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from sklearn.exceptions import NotFittedError

from .. import _kernels
from .._arrays._errors import is_final, is_out_of_memory, note_device_loss, summary
from .._arrays._placement import HOST, Placement
from .._config import setting
from .._kernels._precision import PrecisionError
from .._policy._decision import fallback
from .._policy._facts import Decision
from .._sklearn_compat.runtime import is_bad_input
from ..exceptions import DeviceTransferError
from . import _fallback
from ._shared import SharedX, release
from ._snapshot import Snapshot

# Marks an error that the host has given, so that no enclosing call tries the host.
_FROM_HOST = "_device_follow_from_host"
_NEGLIGIBLE = 1 << 16  # bytes, far less than the blocks in which a GPU allocates


class Task:
    """Something to run, with the decision of where."""

    subject: Any  # the class or function, for messages
    method: str
    device: Placement  # the one that a fallback gives up
    decision: Decision
    shared: tuple[SharedX, ...] = ()
    afterwards: list[Callable[[], Any]]  # what to do when all attempts are over

    def run(self, decision: Decision, snapshot: Snapshot) -> Any:
        """Run it once, having saved in ``snapshot`` what the attempt may change."""
        raise NotImplementedError

    def after_failure(self, reason: str) -> Decision:
        """Decide anew, once the device has failed."""
        return fallback(reason)

    def last_resorts(self) -> list[Decision]:
        """Return other ways to run on the device, for when the host is no option."""
        return []

    def remember_failure(self, reason: str) -> None:
        """Note that the device failed and the host then worked."""


class _Failure(NamedTuple):
    """An attempt that raised, and that has been undone."""

    error: Exception


def execute(task: Task) -> tuple[Any, Decision]:
    """Return a task's result, and the decision that gave it."""
    task.afterwards = []
    try:
        return _execute(task)
    finally:
        while task.afterwards:
            task.afterwards.pop()()


def _execute(task: Task) -> tuple[Any, Decision]:
    decision, cause = task.decision, None
    if decision.place is not HOST:
        result = _attempt(task, decision, None)
        if type(result) is not _Failure:
            return result, decision
        cause, decision = result.error, _after_failure(task, result.error)
        del result
    policy = setting("host_fallback") if decision.fallback else "allow"
    if policy == "raise":
        found = _first_that_works(task, task.last_resorts())
        return found or _fallback.refuse(task.subject, task.device, decision, cause)

    # What is due to the values foretells nothing of other calls.
    failed = cause is not None and not isinstance(cause, PrecisionError)
    cause = None  # its frames hold device memory
    # Code that fails on NumPy as well may only have been unable to take the labels.
    resorts = [d for d in task.last_resorts() if d.codes] if failed else []
    result = _attempt(task, decision, bool(resorts))
    if type(result) is _Failure:
        wrong_type = isinstance(result.error, TypeError | AttributeError)
        if wrong_type and (found := _first_that_works(task, resorts)):
            return found
        _raise_from_host(result.error)
    if failed:
        task.remember_failure(decision.reason)
    if policy == "warn":  # only now, so that a call that fails on the host gives none
        _fallback.warn(task.subject, task.device, decision)
    return result, decision


def _after_failure(task: Task, error: Exception) -> Decision:
    if isinstance(error, PrecisionError):
        return task.after_failure(str(error))._replace(remedy=error.remedy)
    return task.after_failure(summary(error))


def _first_that_works(
    task: Task, decisions: list[Decision]
) -> tuple[Any, Decision] | None:
    for decision in decisions:
        result = _attempt(task, decision, decision is not decisions[-1])
        if type(result) is not _Failure:
            return result, decision
    return None


def _attempt(task: Task, decision: Decision, more: bool | None) -> Any:
    """Run a task once. If it fails in a way that another place might not, undo it.

    ``more`` says whether another attempt could follow. None leaves that to be seen.
    """
    _fallback.log(task.subject, task.method, decision)
    on_host = decision.place is HOST
    if more is None:
        more = setting("host_fallback") != "raise" or (
            not decision.known and bool(task.last_resorts())
        )
    snapshot = Snapshot(keeps_input=more or (bool(task.shared) and not on_host))
    while True:
        try:
            return task.run(decision, snapshot)
        except BaseException as error:
            note_device_loss(error)
            held = snapshot.nbytes
            exact = snapshot.restore(task.afterwards)
            if not isinstance(error, Exception):
                raise
            if not is_out_of_memory(error):
                if _is_settled(error):
                    raise
                if on_host and not (more and exact):
                    _raise_from_host(error)
                if more and not exact:
                    raise _not_retried(task, error) from error
                return _Failure(error)
            # What we keep for reuse or for a retry must not be the cause.
            held += _kernels.forget_all()
            if on_host or not ((release(task.shared) or held > _NEGLIGIBLE) and exact):
                raise
        snapshot = Snapshot(keeps_input=snapshot.keeps_input, may_copy=False)


def _is_settled(error: Exception) -> bool:
    """Tell whether an error is the call's answer, wherever it might run."""
    return (
        isinstance(error, NotFittedError | FutureWarning | DeprecationWarning)
        or is_final(error)
        or is_bad_input(error)
        or _FROM_HOST in vars(error)
    )


def _raise_from_host(error: Exception) -> NoReturn:
    vars(error)[_FROM_HOST] = True
    raise error


def _not_retried(task: Task, cause: Exception) -> DeviceTransferError:
    name = task.subject.__name__
    error = DeviceTransferError(
        f"{name}.{task.method} failed on {task.device} ({summary(cause)}). It was not "
        "run again on the host, since the attempt may have changed X or the estimator, "
        "and no copy of them was kept. Start again, having declared where it runs: "
        f'register_estimator({name}, runs_on="host"). Or move X to the host first.'
    )
    vars(error)[_FROM_HOST] = True
    return error


class _HostTask(Task):
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def run(self, decision: Decision, snapshot: Snapshot) -> Any:
        return self._function()


def run_on_host(
    subject: Any, device: Placement, decision: Decision, function: Callable[[], Any]
) -> Any:
    """Call a function that has no way to work on a device, if the user allows that."""
    task = _HostTask(function)
    task.subject, task.method = subject, subject.__name__
    task.device, task.decision = device, decision
    return execute(task)[0]
