"""Carry the caller's settings to joblib's workers, and their transfers back."""

import functools
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, ExitStack
from contextvars import Context
from dataclasses import dataclass
from typing import Any

import joblib

from .._arrays._watch import observing
from .._config import DEFAULTS, OVERRIDES, settings
from .._reversible import SharedPatch, replaced
from .._transfers._callers import SUBMITTER, Caller, Submitter, find_caller
from .._transfers._observers import ESTIMATOR, OBSERVERS, Observer
from ._dispatch import ENVIRONMENT, USERS_DISPATCH
from ._hooks import HOOKS
from ._internals import SCIPY_FLAG
from ._scope import SCOPE, Scope

_REPORT = "_device_follow_report"  # the attribute that carries it on an exception
_MACHINE = uuid.uuid4().hex


def _process() -> tuple[str, int]:
    return _MACHINE, os.getpid()


@dataclass
class _Briefing:
    """What a task needs to know of the call that submitted it."""

    process: tuple[str, int]
    thread: int
    settings: dict[str, Any]
    scope: Scope | None
    users_dispatch: bool | None
    needs_flag: bool
    limits: list[tuple[float | None, Any]]  # one for each open block
    estimator: str | None
    caller: Caller


@dataclass
class _Report:
    """What a task hands back."""

    observers: list[Observer]
    outbox: list[Callable[[], None]]
    result: Any = None


def _brief(observers: list[Observer]) -> _Briefing:
    scope = current = SCOPE.get()
    if current is not None:  # less its owner and arrays
        scope = Scope(current, answers=current.answers, suspended=current.suspended)
    limits = [
        (o.max_bytes, o.allow and joblib.wrap_non_picklable_objects(o.allow))
        for o in observers
    ]
    return _Briefing(
        _process(),
        threading.get_ident(),
        settings(),
        scope,
        USERS_DISPATCH.get(),
        os.environ.get(SCIPY_FLAG) == "1",
        limits,
        ESTIMATOR.get(),
        find_caller(),
    )


class _Task:
    """A function, to be run as if by the thread that submitted it."""

    def __init__(self, function: Callable[..., Any], briefing: _Briefing) -> None:
        self.function = function
        self.briefing = briefing
        self.__name__ = getattr(function, "__name__", "task")  # for Dask's dashboard

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        briefing = self.briefing
        if (briefing.process, briefing.thread) == (_process(), threading.get_ident()):
            return self.function(*args, **kwargs)
        return Context().run(self._run, args, kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Report:
        briefing = self.briefing
        observers = [Observer(*limit) for limit in briefing.limits]
        report = _Report(
            [Observer(None, None, o.transfers, o.violations) for o in observers], []
        )
        OVERRIDES.set(briefing.settings)
        SCOPE.set(briefing.scope)
        USERS_DISPATCH.set(briefing.users_dispatch)
        ESTIMATOR.set(briefing.estimator)
        SUBMITTER.set(Submitter(briefing.caller, sys._getframe(), report.outbox))
        with ExitStack() as stack:
            stack.callback(SUBMITTER.set, None)  # it holds this frame, and so the data
            stack.enter_context(JOBLIB.held())
            if briefing.scope is not None or briefing.settings["y_follows_X"]:
                if briefing.process != _process():
                    HOOKS.hold("worker")  # spares the next task the installation
                stack.enter_context(HOOKS.held())
            if briefing.needs_flag:
                stack.enter_context(ENVIRONMENT.held())
            try:
                if observers:
                    stack.enter_context(observing(*observers, in_task=True))
                report.result = self.function(*args, **kwargs)
            except Exception as error:
                for observer in report.observers:  # a cycle would not pickle
                    observer.violations = [
                        type(v)(*v.args) for v in observer.violations
                    ]
                vars(error)[_REPORT] = report
                raise
        return report


def _receive(outcome: Any, observers: list[Observer]) -> Any:
    if type(outcome) is not _Report:
        return outcome
    for ours, theirs in zip(observers, outcome.observers, strict=True):
        ours.transfers += theirs.transfers
        ours.violations += theirs.violations
    for action in outcome.outbox:
        action()
    return outcome.result


def _receive_lazily(
    outcomes: Iterable[Any], observers: list[Observer]
) -> Iterator[Any]:
    try:
        for outcome in outcomes:
            yield _receive(outcome, observers)
    except Exception as error:
        _receive(vars(error).pop(_REPORT, None), observers)
        raise


def _hook_parallel() -> AbstractContextManager[None]:
    call = joblib.Parallel.__call__

    @functools.wraps(call)
    def briefed(parallel: Any, iterable: Iterable[Any]) -> Any:
        observers = [observer for observer in OBSERVERS.get() if observer.is_open]
        if not observers and SCOPE.get() is None and settings() == DEFAULTS:
            return call(parallel, iterable)
        briefing = _brief(observers)
        tasks: Iterable[Any] = (
            (_Task(function, briefing), args, kwargs)
            for function, args, kwargs in iterable
        )
        if isinstance(iterable, Sized):  # joblib reports progress against a length
            tasks = list(tasks)
        try:
            outcomes = call(parallel, tasks)
        except Exception as error:
            _receive(vars(error).pop(_REPORT, None), observers)
            raise
        received = _receive_lazily(outcomes, observers)
        return list(received) if isinstance(outcomes, list) else received

    return replaced(joblib.Parallel, "__call__", briefed)


JOBLIB = SharedPatch(_hook_parallel)
