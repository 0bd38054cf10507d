"""Run a script or a module as Python would."""

import atexit
import builtins
import importlib.machinery
import os
import pkgutil
import re
import runpy
import sys
import threading
from contextlib import ExitStack
from types import ModuleType, TracebackType
from typing import Any

from .._follow.interface import by_estimator, profile

_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# A frame of ours with its indented source, in the text of a worker's traceback.
_FRAME = re.compile(rf'^  File "{re.escape(_FOLDER)}.*\n(    .*\n)*', re.MULTILINE)


def run(program: list[str], profiled: bool) -> int:
    """Run a script, ``-m module``, ``-c code`` or ``-``, and then its arguments."""
    if program[0] not in ("-m", "-c", "-") and not os.path.exists(program[0]):
        path = os.path.abspath(program[0])
        print(
            f"{sys.executable}: can't open file {path!r}: no such file", file=sys.stderr
        )
        return 2
    if profiled:
        _profile_until_exit()
    _hide_frames_in_threads()
    # Never restored: threads, exit handlers and pickle need it after the last line.
    main = sys.modules["__main__"] = ModuleType("__main__")
    if "__mp_main__" in sys.modules:  # by which a spawned child's results name it
        sys.modules["__mp_main__"] = main
    vars(main).update(__builtins__=builtins, __annotations__={})
    try:
        _execute(program, main)
    except BaseException as error:
        if not isinstance(error, SystemExit):
            _hide_frames_when_printed(error)
        raise  # so that Python chooses the exit status, also for Ctrl-C
    return 0


def _execute(program: list[str], main: ModuleType) -> None:
    # Python itself calls this. runpy's public functions use a temporary __main__.
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
    if program[0] == "-m":
        sys.argv = ["-m", *program[2:]]
        run_module(program[1])
        return
    if program[0] in ("-c", "-"):
        is_code = program[0] == "-c"
        sys.argv = [program[0], *program[1 + is_code :]]
        sys.path[: not sys.flags.safe_path] = [] if sys.flags.safe_path else [""]
        name = "<string>" if is_code else "<stdin>"
        vars(main).update(__loader__=importlib.machinery.BuiltinImporter)
        vars(main).update({} if is_code else {"__file__": name, "__cached__": None})
        source = program[1] if is_code else sys.stdin.buffer.read()
        exec(compile(source, name, "exec", dont_inherit=True), vars(main))
        return
    sys.argv, path = list(program), os.path.join(os.getcwd(), program[0])
    has_folder = not sys.flags.safe_path  # at the start of sys.path
    if pkgutil.get_importer(path) is not None:  # a folder or a zip file
        sys.path[:has_folder] = [path]
        run_module("__main__", False)
        return
    if has_folder:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def _profile_until_exit() -> None:
    block, process = ExitStack(), os.getpid()
    report = block.enter_context(profile(all_threads=True))

    @atexit.register  # which runs after the script's threads and its own exit handlers
    def show() -> None:
        if os.getpid() == process:  # and not in a child that the script forked
            block.close()
            text: Any = by_estimator(report)
            text = text if text or text._notes else "The script called no estimator."
            print(text, file=sys.__stderr__)


def _hide_frames_when_printed(error: BaseException) -> None:
    hook, frames = sys.excepthook, _hide_frames(error)

    def without_launcher(kind: Any, value: BaseException, _: Any) -> None:
        hook(kind, value.with_traceback(frames), frames)

    sys.excepthook = without_launcher


def _hide_frames_in_threads() -> None:
    hook = threading.excepthook

    def without_ours(failure: Any) -> None:
        kind, error, _, thread = failure
        hook(threading.ExceptHookArgs([kind, error, _hide_frames(error), thread]))

    threading.excepthook = without_ours


def _hide_frames(error: BaseException) -> TracebackType | None:
    """Drop our frames from an exception and from those that are printed with it."""
    pending: list[Any] = [error]
    seen = set()
    while pending:
        one = pending.pop()
        if one is not None and id(one) not in seen:
            seen.add(id(one))
            one.__traceback__ = _without_ours(one.__traceback__)
            if type(one).__name__ == "_RemoteTraceback":  # from a worker of joblib's
                one.tb = _FRAME.sub("", one.tb)
            pending += [one.__cause__, one.__context__]
            pending += one.exceptions if isinstance(one, BaseExceptionGroup) else ()
    return error.__traceback__


def _without_ours(first: TracebackType | None) -> TracebackType | None:
    kept = []
    while first is not None:
        if not first.tb_frame.f_code.co_filename.startswith(_FOLDER):
            kept.append(first)
        first = first.tb_next
    for entry in reversed(kept):
        first = TracebackType(first, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return first
