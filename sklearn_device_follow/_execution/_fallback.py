"""Tell the user of a decision: log it, and warn of or refuse a fallback."""

import functools
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from .._arrays._errors import summary
from .._arrays._placement import Placement
from .._policy._facts import Decision
from .._sklearn_compat.runtime import is_from_validation
from .._transfers._callers import Caller, find_caller, left_for_submitter, warn_user
from ..exceptions import ForbiddenTransferError, HostFallbackWarning
from ._context import CONTEXT, Job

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
    if key not in WARNED or _would_raise(message):
        warn_user(message, HostFallbackWarning, caller)
        WARNED.add(key)


def _would_raise(message: str) -> bool:
    """Tell whether the user's filters make an error of this warning."""
    for action, pattern, category, module, line in warnings.filters:
        matches = pattern is None or re.match(pattern, message)
        decides = action == "error" or not (module or line)
        if matches and decides and issubclass(HostFallbackWarning, category):
            return action == "error"
    return False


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
