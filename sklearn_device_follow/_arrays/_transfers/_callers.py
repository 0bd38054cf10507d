"""Find the user's line behind a call, and point warnings at it."""

import ast
import functools
import itertools
import linecache
import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple

# fmt: off
_PLUMBING = frozenset({
    "array_api_compat", "array_api_strict", "contextlib", "cupy", "dask", "dpctl",
    "dpnp", "functools", "imblearn", "jax", "jaxlib", "joblib", "numpy", "pandas",
    "scipy", "sklearn", "sklearn_device_follow", "skorch", "torch",
})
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
    """Return the innermost line that is neither ours nor a numerical library's."""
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


def argument_name(position: int, value: Any, default: str) -> str:
    """Return the user's spelling of a positional argument of the call to us."""
    frame = _users_frame()
    if frame is None:
        return default
    arguments = _call_arguments(frame)
    if position < len(arguments):
        text = ast.unparse(arguments[position])
        return text if len(text) <= 40 else default
    # No source, as at a prompt. A function's f_locals is left alone, since reading it
    # takes a snapshot that keeps deleted arrays alive before Python 3.13.
    if frame.f_code.co_name == "<module>":
        for name, candidate in list(frame.f_globals.items()):
            if candidate is value and not name.startswith("_"):
                return name
    return default


def _call_arguments(frame: FrameType) -> list[ast.expr]:
    positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    first, last, start, end = next(positions)
    if first is None or last is None:
        return []
    lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)
    source = [line.encode() for line in lines[first - 1 : last]]  # columns count bytes
    if not source:
        return []
    source[-1] = source[-1][:end]
    try:
        call = ast.parse(b"(" + b"".join(source)[start:] + b")", mode="eval").body
    except (SyntaxError, ValueError):
        return []
    if not isinstance(call, ast.Call) or "move_" not in ast.unparse(call.func):
        return []
    return list(itertools.takewhile(lambda a: type(a) is not ast.Starred, call.args))
