"""Run a task where it was decided to run. This is the only place that falls back."""

import functools
import logging
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from sklearn.exceptions import NotFittedError

from ..._arrays._config import setting
from ..._arrays._errors import is_final, is_out_of_memory, note_device_loss, summary
from ..._arrays._placement import HOST, Placement, free_memory
from ..._arrays._transfers._callers import (
    Caller,
    find_caller,
    left_for_submitter,
    warn_user,
    would_raise,
)
from ..._arrays._transfers._observers import is_violation, withdraw
from ..._arrays._transfers._warnings import moves_counted
from ...exceptions import (
    DeviceTransferError,
    ForbiddenTransferError,
    HostFallbackWarning,
)
from .._hooks import loaded_accelerator
from .._policy._facts import Decision, fallback
from .._policy._precision import PrecisionError
from .._policy._support import lack_of_memory
from .._sklearn_compat.runtime import is_bad_input, is_from_validation
from ._backup import Backup
from ._context import CONTEXT, Job

# Marks an error that the host has given, so that no enclosing call tries the host.
_FROM_HOST = "_device_follow_from_host"


class Task:
    """Something to run, with the decision of where."""

    subject: Any  # the class or function, for messages
    method: str
    device: Placement  # the one that a fallback gives up
    decision: Decision
    is_traced = False  # X has no values, so the host cannot have it
    has_freed_memory = False
    shared: tuple[Any, ...] = ()  # see CallContext

    def run(self, decision: Decision, backup: Backup) -> Any:
        """Run it once, having kept in ``backup`` what the attempt may change."""
        raise NotImplementedError

    def after_failure(self, reason: str, remedy: str) -> Decision:
        """Decide anew, once the device has failed."""
        return fallback(reason, remedy)

    def after_lack_of_memory(self, decision: Decision) -> Decision:
        """Decide for the host, once the device has run out of memory."""
        free = free_memory(decision.place)
        return self.after_failure(*lack_of_memory(decision.peak_memory, free))

    def retry(self, failed: Decision, error: Exception) -> Decision | None:
        """Return another attempt on the device. A chain of these must end."""
        return None

    def with_dispatch(self, failed: Decision) -> Decision | None:
        """Return another way to run on the device, for which dispatch is turned on."""
        return None

    def remember_failure(self, reason: str) -> None:
        """Note that the device failed and the host then worked."""


class _Failure(NamedTuple):
    """An attempt that raised, and after which all is as the caller had it."""

    error: Exception


def execute(task: Task) -> tuple[Any, Decision]:
    """Return a task's result, and the decision that gave it."""
    if setting("warn_on_move"):
        with moves_counted():
            return _execute(task)
    return _execute(task)


def _execute(task: Task) -> tuple[Any, Decision]:
    decision, cause = task.decision, None
    while decision.place is not HOST:
        result = _attempt(task, decision, setting("host_fallback") != "raise")
        if type(result) is not _Failure:
            return result, decision
        cause = result.error
        decision = _after_failure(task, decision, cause)
    if setting("host_fallback") != "raise":
        _drop_frames(cause)
    return _on_host(task, decision, cause)


def _after_failure(task: Task, decision: Decision, error: Exception) -> Decision:
    if (other := task.retry(decision, error)) is not None:
        withdraw(error)
        return other
    if is_out_of_memory(error):
        return task.after_lack_of_memory(decision)
    if isinstance(error, PrecisionError):
        return task.after_failure(str(error), error.remedy)
    return task.after_failure(summary(error), "")


def _on_host(
    task: Task, decision: Decision, cause: Exception | None
) -> tuple[Any, Decision]:
    """Run a task on the host, if the user allows that."""
    if task.is_traced:
        refuse_tracing(task.subject, task.method, decision, cause)
    policy = setting("host_fallback") if decision.fallback else "allow"
    if policy == "raise":
        refuse(task.subject, task.device, decision, cause)
    # These two depend on this X, so other folds of a search still try the device.
    failed = cause and not (
        isinstance(cause, PrecisionError) or is_out_of_memory(cause)
    )
    # Code that fails both ways may have been written for dispatch.
    may_need_dispatch = failed and not task.decision.dispatch
    last = task.with_dispatch(task.decision) if may_need_dispatch else None
    result = _attempt(task, decision, last is not None)
    if type(result) is _Failure:
        assert last is not None
        if type(with_dispatch := _attempt(task, last, False)) is _Failure:
            _raise_from_host(result.error)
        return with_dispatch, last
    if failed:
        task.remember_failure(decision.reason)
    if policy == "warn":  # only now, so that a call that fails on the host gives none
        warn(task.subject, task.device, decision)
    return result, decision


def _attempt(task: Task, decision: Decision, may_retry: bool) -> Any:
    """Run a task once. Return a ``_Failure`` if another attempt might do better."""
    log(task.subject, task.method, decision)
    on_host = decision.place is HOST
    backup = Backup(may_retry or (bool(task.shared) and not on_host))
    try:
        return task.run(decision, backup)
    except BaseException as error:
        note_device_loss(error)
        is_restored = backup.restore()
        if not isinstance(error, Exception):
            raise
        if is_violation(error) and task.retry(decision, error):
            return _Failure(error)
        if _is_settled(error):
            raise
        if is_out_of_memory(error) and (on_host or (may_retry and not is_restored)):
            keep_from_scores(task.subject, error)
        if on_host and (is_out_of_memory(error) or not (may_retry and is_restored)):
            _raise_from_host(error)
        if may_retry and not is_restored:
            raise _not_retried(task, decision.place, error) from error
        if not is_out_of_memory(error):
            return _Failure(error)
        _drop_frames(error)
        if not (is_restored and _free_memory(task)):
            return _Failure(error)
    return _attempt(task, decision, may_retry)


def _drop_frames(error: BaseException | None) -> None:
    """Free the device arrays that the frames of a failed attempt hold."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__


def _free_memory(task: Task) -> bool:
    """Give up what we keep for reuse, once. Tell whether a retry then has more room."""
    if task.has_freed_memory:
        return False
    task.has_freed_memory = True
    released = [source.release() for source in task.shared]
    return loaded_accelerator().release() or any(released)


def _is_settled(error: Exception) -> bool:
    """Tell whether an error is the call's answer, wherever it might run."""
    final = NotFittedError, FutureWarning, DeprecationWarning, ForbiddenTransferError
    return (
        isinstance(error, final)
        or (is_final(error) and not is_out_of_memory(error))
        or is_bad_input(error)
        or _FROM_HOST in vars(error)
    )


def _raise_from_host(error: Exception) -> NoReturn:
    vars(error)[_FROM_HOST] = True
    raise error


def _not_retried(task: Task, place: Placement, cause: Exception) -> DeviceTransferError:
    name = task.subject.__name__
    error = DeviceTransferError(
        f"{name}.{task.method} failed on {place} ({summary(cause)}). It was not "
        "run again on the host, since the attempt may have changed X, an iterator or "
        "the estimator. Start again, having declared where it runs: "
        f'register_estimator({name}, runs_on="host"). Or move X to the host first.'
    )
    vars(error)[_FROM_HOST] = True
    return error


class _HostTask(Task):
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def run(self, decision: Decision, backup: Backup) -> Any:
        return self._function()


def run_on_host(
    subject: Any, device: Placement, decision: Decision, function: Callable[[], Any]
) -> Any:
    """Call a function that has no way to work on a device, if the user allows that."""
    task = _HostTask(function)
    task.subject, task.method = subject, subject.__name__
    task.device, task.decision = device, decision
    return execute(task)[0]


def run_if_room(
    subject: Any, place: Placement, nbytes: int, run: Callable[[Placement], Any]
) -> Any:
    """Call a function of a place, such as a move. Fall back if memory runs out."""
    try:
        return run(place)
    except Exception as error:
        if place is HOST or _is_settled(error) or not is_out_of_memory(error):
            raise
    decision = fallback(*lack_of_memory(nbytes, free_memory(place)))
    return run_on_host(subject, place, decision, lambda: run(HOST))


LOGGER = logging.getLogger("sklearn_device_follow")
WARNED: set[tuple[str, str]] = set()


def log(subject: Any, method: str, decision: Decision) -> None:
    """Log a decision: a fallback at the level INFO, and any other at DEBUG."""
    level = logging.INFO if decision.fallback else logging.DEBUG
    context = CONTEXT.get()
    if LOGGER.isEnabledFor(level) or (context and context.job.log_level <= level):
        name = subject.__name__ + (f".{method}" if method != subject.__name__ else "")
        text = f"{name} runs on {decision.place}: {decision.reason}. {decision.remedy}"
        _log(level, text.strip())


def _log(level: int, text: str) -> None:
    if not left_for_submitter(functools.partial(_log, level, text)):
        LOGGER.log(level, "%s", text)


def _problem(subject: Any, place: Placement, decision: Decision) -> str:
    return f"{subject.__name__} cannot run on {place}: {decision.reason}."


def warn(subject: Any, place: Placement, decision: Decision) -> None:
    """Warn that a call ran on the host, once for each class and reason."""
    sentences = (
        _problem(subject, place, decision),
        "It ran on the host instead.",
        decision.remedy,
        "Set host_fallback='allow' to silence this, or 'raise' to forbid it.",
    )
    # Two reasons that differ only in their numbers count as one.
    reason = re.sub(r"0x[0-9a-f]+|\d[\d,]*", "", decision.reason)
    key = f"{subject.__module__}.{subject.__qualname__}", reason
    _warn_once(key, " ".join(filter(None, sentences)), find_caller())


def _warn_once(key: tuple[str, str], message: str, caller: Caller) -> None:
    if left_for_submitter(functools.partial(_warn_once, key, message, caller)):
        return
    if key not in WARNED or would_raise(message, HostFallbackWarning):
        warn_user(message, HostFallbackWarning, caller)
        WARNED.add(key)


def refuse(
    subject: Any, place: Placement, decision: Decision, cause: BaseException | None
) -> NoReturn:
    """Raise for a fallback under ``host_fallback="raise"``."""
    if cause is not None and is_from_validation(cause):
        raise cause
    sentences = (
        _problem(subject, place, decision),
        "host_fallback='raise' keeps it from the host.",
        decision.remedy,
        "To let it run there, move X to the host first, or set host_fallback to 'warn' "
        "or 'allow'.",
    )
    message = " ".join(filter(None, sentences))
    _note_refusal(message)
    raise ForbiddenTransferError(message) from cause


def refuse_tracing(
    subject: Any, method: str, decision: Decision, cause: BaseException | None
) -> NoReturn:
    """Raise for a call that needs the host while its X is being traced."""
    raise ForbiddenTransferError(
        f"{subject.__name__}.{method} cannot be traced, since it runs on the host: "
        f"{decision.reason}. Call it outside jit, vmap or export, and pass its result "
        f"in. {decision.remedy}".strip()
    ) from cause


def keep_from_scores(subject: Any, error: Exception) -> None:
    """Make a search raise a device's lack of memory, and not score it as NaN."""
    if not type(error).__module__.startswith(("builtins", "numpy")):  # the host's
        _note_refusal(
            f"{subject.__name__} ran out of memory on a device, and could not be run "
            f"again on the host ({summary(error)}). Move X with MoveTo, or free memory."
        )


def _note_refusal(message: str) -> None:
    if (context := CONTEXT.get()) is not None and not context.suspended:
        context.job.refusals.append(message)


@contextmanager
def refusals_raised(job: Job) -> Iterator[None]:
    """Fail a block in which a fallback was refused, even if ``error_score`` hid it."""
    count = len(job.refusals)
    try:
        yield
    except Exception as error:
        if len(job.refusals) == count or isinstance(error, ForbiddenTransferError):
            raise
    if len(job.refusals) > count:
        raise ForbiddenTransferError(job.refusals[count])
