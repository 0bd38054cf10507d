"""Find the user's line behind a call, and point warnings at it."""

import functools
import re
import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

# fmt: off
_PLUMBING = sys.stdlib_module_names | {
    "array_api_compat", "array_api_strict", "cupy", "dask", "dpctl", "dpnp", "imblearn",
    "jax", "jaxlib", "joblib", "numpy", "pandas", "scipy", "sklearn",
    "sklearn_device_follow", "skorch", "torch",
}
# fmt: on


class Caller(NamedTuple):
    """A line of the user's code."""

    filename: str
    lineno: int

    def __str__(self) -> str:
        return f"{self.filename}:{self.lineno}"


class Submitter(NamedTuple):
    """What a joblib task knows of the call that it works for."""

    caller: Caller
    entry: FrameType  # the task's first frame: below it lies only the worker's loop
    outbox: list[Callable[[], None]]  # what the submitter is to do on our return


SUBMITTER: ContextVar[Submitter | None] = ContextVar(
    "sklearn_device_follow.submitter", default=None
)


def _users_frame() -> FrameType | None:
    submitter = SUBMITTER.get()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not (submitter and frame is submitter.entry):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _PLUMBING:
            return frame
        frame = frame.f_back
    return None


def find_caller() -> Caller:
    """Return the innermost line that is not ours, Python's or a numerical library's."""
    if frame := _users_frame():
        return Caller(frame.f_code.co_filename, frame.f_lineno)
    submitter = SUBMITTER.get()
    return submitter.caller if submitter else Caller("<unknown>", 0)


def left_for_submitter(action: Callable[[], None]) -> bool:
    """In a joblib task, hand an action to the caller, where the user can see it."""
    submitter = SUBMITTER.get()
    if submitter is not None:
        submitter.outbox.append(action)
    return submitter is not None


def warn_user(
    message: str, category: type[Warning], caller: Caller | None = None
) -> None:
    """Warn at the user's line, each time: the default filter would show only one."""
    caller = caller or find_caller()
    if not left_for_submitter(functools.partial(warn_user, message, category, caller)):
        frame = _users_frame()
        module = str(frame.f_globals.get("__name__")) if frame else ""
        warnings.warn_explicit(message, category, *caller, module=module)


def would_raise(message: str, warning: type[Warning]) -> bool:
    """Tell whether the user's filters make an error of a warning."""
    for action, pattern, category, module, line in warnings.filters:
        matches = pattern is None or re.match(pattern, message)
        decides = action == "error" or not (module or line)
        if matches and decides and issubclass(warning, category):
            return action == "error"
    return False
