"""Carry the caller's settings to joblib's workers, and what they did back."""

import functools
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, ExitStack
from contextvars import Context, copy_context
from dataclasses import dataclass, field, replace
from typing import Any

import joblib

from .._arrays._devices import SHARING_DEVICES
from .._arrays._watch import observing
from .._config import DEFAULTS, OVERRIDES, settings, switches_on
from .._execution._context import CONTEXT, DISPATCH_ALLOWED, CallContext, Job
from .._execution._fallback import LOGGER
from .._policy._registry import DECLARATIONS
from .._reversible import SharedPatch, replaced
from .._sklearn_compat.runtime import thread_config, uses_processes
from .._transfers._callers import SUBMITTER, Caller, Submitter, find_caller
from .._transfers._observers import ESTIMATOR, OBSERVERS, Observer, open_observers
from ._descriptors import MethodPatch
from ._table import SKLEARN, applied
from ._workers import Packer, WorkerMemory

_RESULT = "_device_follow_report"  # the attribute that carries it on an exception
_MACHINE = uuid.uuid4().hex
_MEMORY = WorkerMemory()


def _process() -> tuple[str, int]:
    return _MACHINE, os.getpid()


@dataclass
class _CallerState:
    """What a task needs to know of the call that submitted it."""

    process: tuple[str, int]
    thread: int
    settings: dict[str, Any]
    context: CallContext | None
    allows_dispatch: bool
    observers: list[Observer]  # an empty one for each open block
    estimator: str | None
    caller: Caller
    declarations: Any = None  # only for another process

    @property
    def needs_patches(self) -> bool:
        return self.context is not None or switches_on(self.settings)


@dataclass
class _TaskResult:
    """What a task hands back."""

    observers: list[Observer]
    outbox: list[Callable[[], None]] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    result: Any = None


def _caller_state(observers: list[Observer], crosses: bool) -> _CallerState:
    context = current = CONTEXT.get()
    if current is not None:  # a copy without the call, which holds arrays
        context = CallContext(
            current, output=current.output, suspended=current.suspended
        )
        if crosses:
            context.shared, context.job = (), Job()
            context.job.id, context.job.failures = (
                current.job.id,
                dict(current.job.failures),
            )
            context.job.log_level = min(
                LOGGER.getEffectiveLevel(), current.job.log_level
            )
    wrap = joblib.wrap_non_picklable_objects
    return _CallerState(
        _process(),
        threading.get_ident(),
        settings(),
        context,
        DISPATCH_ALLOWED.is_in_force,
        [_empty(replace(o, allow=o.allow and wrap(o.allow))) for o in observers],
        ESTIMATOR.get(),
        find_caller(),
        wrap(dict(DECLARATIONS), keep_wrapper=False)
        if crosses and DECLARATIONS
        else None,
    )


def _empty(observer: Observer) -> Observer:
    rows: Any = None if observer.rows is None else []
    return Observer(observer.max_bytes, observer.allow, rows=rows)


class _Task:
    """A function, to be run as if by the thread that submitted it."""

    def __init__(self, function: Callable[..., Any], state: _CallerState) -> None:
        self.function = function
        self.state = state
        self.crosses = False  # whether its arguments may hold a packed X
        self.__name__ = getattr(function, "__name__", "task")  # for Dask's dashboard

    def __reduce__(self) -> tuple[Any, ...]:
        return _arriving_task, (self.state.needs_patches,), vars(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        state = self.state
        is_here = (state.process, state.thread) == (
            _process(),
            threading.get_ident(),
        )
        if is_here and not self.crosses:
            return self.function(*args, **kwargs)
        return Context().run(self._run, args, kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _TaskResult:
        state = self.state
        observers = list(map(_empty, state.observers))
        outcome = _TaskResult(
            [replace(o, max_bytes=None, allow=None) for o in observers]
        )
        OVERRIDES.set(state.settings)
        # A recorder for all threads gets this task's transfers from the outcome. It
        # must not also see them directly.
        OBSERVERS.set(())
        ESTIMATOR.set(state.estimator)
        SUBMITTER.set(Submitter(state.caller, sys._getframe(), outcome.outbox))
        if isinstance(state.declarations, dict):
            DECLARATIONS.update(state.declarations)
        with ExitStack() as stack:
            stack.callback(SUBMITTER.set, None)  # it holds this frame, and so the data
            self._hold_patches(stack)
            if state.process != _process():
                _MEMORY.start_task()
                stack.callback(_MEMORY.end_task)
            try:
                if observers:
                    stack.enter_context(observing(*observers, in_task=True))
                args, kwargs = self._enter_context(stack, outcome, args, kwargs)
                outcome.result = self.function(*args, **kwargs)
            except Exception as error:
                for observer in outcome.observers:  # a cycle would not pickle
                    observer.violations = [
                        type(v)(*v.args) for v in observer.violations
                    ]
                vars(error)[_RESULT] = outcome
                raise
        return outcome

    def _hold_patches(self, stack: ExitStack) -> None:
        state = self.state
        stack.enter_context(JOBLIB.held())
        if state.process != _process():
            stack.enter_context(SHARING_DEVICES.held())
            SHARING_DEVICES.release("arriving task")
        if state.needs_patches:
            stack.enter_context(SKLEARN.held())
        if state.allows_dispatch:
            stack.enter_context(DISPATCH_ALLOWED.held())

    def _enter_context(
        self, stack: ExitStack, outcome: _TaskResult, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """Set the call context, and return the arguments unpacked."""
        theirs = self.state.context
        if theirs is None:
            return args, kwargs
        context = CallContext(theirs, output=theirs.output, suspended=theirs.suspended)
        CONTEXT.set(context)
        # A task may outlive its submitter's call, so it has a job of its own.
        context.job = job = Job()
        job.id, job.log_level = theirs.job.id, theirs.job.log_level
        job.failures = (
            _MEMORY.failures(theirs.job) if self.crosses else theirs.job.failures
        )
        job.refusals = outcome.refusals
        stack.callback(job.end)
        if self.crosses:
            shared = list(context.shared)
            args = [_MEMORY.unpack(value, shared) for value in args]
            kwargs = {k: _MEMORY.unpack(value, shared) for k, value in kwargs.items()}
            context.shared = tuple(shared)
        return args, kwargs


def _arriving_task(needs_patches: bool) -> _Task:
    """Make a task in a worker, before its arrays and its classes are unpickled."""
    SHARING_DEVICES.hold("arriving task")
    if needs_patches:
        SKLEARN.hold("worker")  # for good, so that the next task need not patch again
    return _Task.__new__(_Task)


def _receive(outcome: Any, observers: list[Observer], job: Job | None) -> Any:
    if type(outcome) is not _TaskResult:
        return outcome
    for ours, theirs in zip(observers, outcome.observers, strict=True):
        ours.transfers += theirs.transfers
        ours.violations += theirs.violations
        if ours.rows is not None:
            ours.rows += theirs.rows or ()
    if job is not None:
        job.refusals += outcome.refusals
    for action in outcome.outbox:
        action()
    return outcome.result


def _receive_all(
    outcomes: Iterable[Any], receive: Callable[[Any], Any]
) -> Iterator[Any]:
    try:
        yield from map(receive, outcomes)
    except Exception as error:
        receive(vars(error).pop(_RESULT, None))
        raise


def _tasks(
    iterable: Iterable[Any], state: _CallerState, packer: Packer | None
) -> Iterator[Any]:
    # joblib asks for most tasks from a thread of its own, outside the caller's blocks.
    callers = copy_context()

    def prepare(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        task = _Task(function, state)
        if packer is not None:
            task.crosses = True
            args = tuple(map(packer.pack, args))
            kwargs = {name: packer.pack(value) for name, value in kwargs.items()}
        return task, args, kwargs

    return (callers.run(prepare, *item) for item in iterable)


def _has_state(parallel: Any) -> bool:
    """Tell whether workers would behave differently without the caller's state."""
    if open_observers() or CONTEXT.get() is not None or settings() != DEFAULTS:
        return True
    return DISPATCH_ALLOWED.is_in_force and bool(thread_config()["array_api_dispatch"])


def _parallel() -> AbstractContextManager[None]:
    call = vars(joblib.Parallel)["__call__"]

    @functools.wraps(call)
    def call_with_state(parallel: Any, iterable: Iterable[Any]) -> Any:
        observers = open_observers()
        context = CONTEXT.get()
        crosses = uses_processes(parallel)
        packer = Packer(context.shared) if context and crosses else None
        tasks: Iterable[Any] = _tasks(
            iterable, _caller_state(observers, crosses), packer
        )
        if isinstance(iterable, Sized):  # joblib reports progress against a length
            tasks = list(tasks)
        receive = functools.partial(
            _receive, observers=observers, job=context.job if context else None
        )
        try:
            outcomes = call(parallel, tasks)
        except Exception as error:
            receive(vars(error).pop(_RESULT, None))
            raise
        received = _receive_all(outcomes, receive)
        return list(received) if isinstance(outcomes, list) else received

    patch = MethodPatch(call, lambda: call_with_state, _has_state)
    return replaced(joblib.Parallel, "__call__", patch)


# In force while any setting of ours is changed, or a recorder is open.
JOBLIB = SharedPatch(functools.partial(applied, {"joblib.Parallel": _parallel}))
