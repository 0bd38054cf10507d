"""Warn of, allow or refuse running on the host."""

import functools
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .._arrays._placement import Placement
from .._config import setting
from .._reversible import assigned
from .._transfers._callers import Caller, find_caller, left_for_submitter, warn_user
from ..exceptions import ForbiddenTransferError, HostFallbackWarning

NO_SUPPORT = "its tags declare no array API support"
FRAME_OUTPUT = "set_output asks it for a data frame, which lives on the host"

WARNED: set[str] = set()
_REFUSALS: ContextVar[list[str] | None] = ContextVar(
    "sklearn_device_follow.refusals", default=None
)


@contextmanager
def falling_back(
    subject: Any, place: Placement, reason: str, cause: Exception | None = None
) -> Iterator[None]:
    """Run a block on the host for a class or function, if the user lets us.

    The warning comes last, so that a call that fails on the host too gives none.
    """
    policy = setting("host_fallback")
    problem = f"{subject.__name__} cannot run on {place}: {reason}."
    if policy == "raise":
        if cause is not None and _is_users_mistake(cause):
            raise cause
        message = (
            f"{problem} host_fallback='raise' keeps it from the host. Choose an "
            "estimator or parameters that support the device, move X to the host "
            "first, or set host_fallback to 'warn' or 'allow'."
        )
        _note_refusal(message)
        raise ForbiddenTransferError(message) from cause
    yield
    if policy == "warn":
        _warn_once(
            f"{subject.__module__}.{subject.__qualname__}",
            f"{problem} It ran on the host instead. Set host_fallback='allow' to "
            "silence this, or 'raise' to forbid it.",
            find_caller(),
        )


@contextmanager
def refusals_raised() -> Iterator[None]:
    """Fail a block in which a fallback was refused, even if ``error_score`` hid it."""
    refusals: list[str] = []
    try:
        with assigned(_REFUSALS, refusals):
            yield
    except Exception as error:
        if not refusals:
            raise
        if isinstance(error, ForbiddenTransferError):
            _note_refusal(refusals[0])
            raise
    if refusals:
        _note_refusal(refusals[0])
        raise ForbiddenTransferError(refusals[0])


def _note_refusal(message: str) -> None:
    if (refusals := _REFUSALS.get()) is not None:
        refusals.append(message)
    else:
        left_for_submitter(functools.partial(_note_refusal, message))


def _is_users_mistake(error: Exception) -> bool:
    """Tell whether the host would raise this too."""
    if isinstance(error, FutureWarning | DeprecationWarning):  # under an error filter
        return True
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return isinstance(error, ValueError) and frame.f_globals.get("__name__") in (
        "sklearn.utils._param_validation",
        "sklearn.utils.multiclass",
        "sklearn.utils.validation",
    )


def _warn_once(key: str, message: str, caller: Caller) -> None:
    again = functools.partial(_warn_once, key, message, caller)
    if not left_for_submitter(again) and key not in WARNED:
        warn_user(message, HostFallbackWarning, caller)
        WARNED.add(key)  # only now: as an error, the warning must be raised each time
