"""Find the caller's own name for a positional argument of ``move_to``."""

import ast
import dis
import itertools
import linecache
import sys
from types import FrameType

_PACKAGE = __name__.partition(".")[0]
_LOADS = "LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF"
_CONSTANTS = "LOAD_CONST", "LOAD_SMALL_INT"
_MAX_LENGTH = 40


def argument_name(position: int, default: str) -> str:
    """Return the spelling of a positional argument of the call that came to us."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] == _PACKAGE:
        frame = frame.f_back
    names = (_from_source(frame) or _from_bytecode(frame)) if frame else {}
    name = names.get(position, default)
    return name if len(name) <= _MAX_LENGTH else default


def _from_source(frame: FrameType) -> dict[int, str]:
    positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    first, last, start, end = next(positions)
    if first is None or last is None:
        return {}
    lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)
    source = [line.encode() for line in lines[first - 1 : last]]  # columns count bytes
    if not source:
        return {}
    source[-1] = source[-1][:end]
    try:
        call = ast.parse(b"(" + b"".join(source)[start:] + b")", mode="eval").body
    except (SyntaxError, ValueError):
        return {}
    if not isinstance(call, ast.Call) or "move_" not in ast.unparse(call.func):
        return {}
    plain = itertools.takewhile(lambda a: type(a) is not ast.Starred, call.args)
    return dict(enumerate(map(ast.unparse, plain)))


def _from_bytecode(frame: FrameType) -> dict[int, str]:
    """Name those of a call's last arguments that are variables, as at a prompt.

    Reading ``f_locals`` would be simpler. But before Python 3.13, that takes a snapshot
    which keeps deleted arrays alive.
    """
    code = frame.f_code
    if not any("move_" in name for name in code.co_names + code.co_freevars):
        return {}
    steps = [s for s in dis.get_instructions(code) if s.offset <= frame.f_lasti]
    if not steps or steps[-1].opname not in ("CALL", "CALL_KW"):
        return {}
    *earlier, call = steps
    position = call.argval + (call.opname == "CALL_KW")  # which loads the keywords too
    names, later = {}, call
    for step in reversed(earlier):
        if later.is_jump_target:
            break
        if step.opname.startswith(_LOADS):  # one step may load two variables
            pair = step.argval if type(step.argval) is tuple else (step.argval,)
            for name in reversed(pair):
                position -= 1
                names[position] = name
        elif step.opname in _CONSTANTS:
            position -= 1
        elif step.opname not in ("PRECALL", "KW_NAMES"):
            break  # an expression, which may take any number of steps
        later = step
    return names
