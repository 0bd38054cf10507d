"""Carry the caller's settings and X to joblib's workers, and what they did back.

Left alone, joblib would pickle a device array for each task: a download and an upload
that no log sees. Instead it is downloaded once, joblib shares the NumPy array as it
does any other, and a worker keeps its upload for the job's other tasks.
"""

import functools
import gc
import os
import sys
import threading
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, ExitStack
from contextvars import Context, copy_context
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import joblib

from ..._arrays._config import DEFAULTS, OVERRIDES, settings, switches_on
from ..._arrays._move import move
from ..._arrays._operations import dtype_of, is_array
from ..._arrays._placement import (
    HOST,
    SHARING_DEVICES,
    Placement,
    is_lazy,
    locate,
    release_cached_memory,
)
from ..._arrays._transfers._callers import SUBMITTER, Caller, Submitter, find_caller
from ..._arrays._transfers._observers import (
    ESTIMATOR,
    OBSERVERS,
    Observer,
    open_observers,
)
from ..._arrays._utils._reversible import SharedPatch, replaced
from ..._arrays._watch import observing
from .._execution._context import CONTEXT, DISPATCH_ALLOWED, CallContext, Job
from .._execution._executor import LOGGER
from .._execution._shared import SharedSource, can_share, find_source
from .._execution._source import Source
from .._hooks import N_WORKERS
from .._policy._kinds import SUBMITTED, portable_declarations
from .._sklearn_compat.runtime import count_processes, thread_config
from ._descriptors import MethodPatch
from ._table import SKLEARN, applied

# A worker is not told when a job ends. It lets go once it has been idle for this long.
_IDLE_SECONDS = 1.0


class _PackedX(NamedTuple):
    """A shared X on its way to a worker."""

    token: str
    values: Any  # on the host
    place: Placement
    dtype: str | None
    name: str
    options: tuple[Any, ...]
    reusable: bool
    is_stand_in: bool  # the task was given the source itself, and not its array


class Packer:
    """Replaces the shared and device arrays among the arguments of tasks."""

    def __init__(self, shared: Iterable[SharedSource]) -> None:
        self._reusable = tuple(shared)
        self._others: list[SharedSource] = []

    def pack(self, value: Any) -> Any:
        """Pack an array that should cross only once. Return any other value."""
        source = value if type(value) is SharedSource else self._source_of(value)
        if source is None:
            return value
        values, dtype = source.value, None
        if source.place is not HOST:
            values, dtype = source.at(HOST), dtype_of(source.value)
        return _PackedX(
            source.token,
            values,
            source.place,
            dtype,
            source.name,
            source.options,
            source in self._reusable,
            source is value,
        )

    def _source_of(self, value: Any) -> SharedSource | None:
        for source in (*reversed(self._reusable), *self._others):
            if source.value is value:
                return source
        if not is_array(value) or locate(value) is HOST or not can_share(value):
            return None
        if is_lazy(locate(value)):  # a Dask graph pickles without its data
            return None
        outer = find_source(self._reusable, value, True) or Source.of(value)
        self._others = [*self._others[-7:], SharedSource(outer)]
        return self._others[-1]


class WorkerMemory:
    """What a worker process keeps from one task of a job to the next."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._job: Job | None = None
        self._sources: dict[str, SharedSource] = {}
        self._timer: threading.Timer | None = None

    def failures(self, job: Job) -> dict[Hashable, str]:
        """Return the failures known of a job, and forget any other job."""
        with self._lock:
            if self._job is None or self._job.id != job.id:
                self._job, self._sources = job, {}
            self._job.failures.update(job.failures)
            return self._job.failures

    def unpack(self, value: Any, shared: list[SharedSource]) -> Any:
        """Return what a packed X stands for, and list its source in ``shared``."""
        if type(value) is not _PackedX:
            return value
        source = self._sources.get(value.token)
        if source is None:
            array = value.values
            if value.place is not HOST:
                array = move(array, value.place, value.name, value.dtype, copy=True)
            source = SharedSource(Source.of(array, name=value.name), *value.options)
            if value.place is not HOST:
                source.add_copy(value.values)
            self._sources = {
                **dict(list(self._sources.items())[-1:]),
                value.token: source,
            }
        if value.reusable:
            shared.append(source)
        return source if value.is_stand_in else source.value

    def start_task(self) -> None:
        """Stop the wait that ``end_task`` began."""
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()

    def end_task(self) -> None:
        """Start the wait after which an idle worker gives its device memory back."""
        with self._lock:
            self._timer = threading.Timer(_IDLE_SECONDS, self._release)
            self._timer.daemon = True
            self._timer.start()

    def _release(self) -> None:
        self._sources.clear()
        gc.collect()
        release_cached_memory()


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
    n_workers: int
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


def _caller_state(observers: list[Observer], n_processes: int) -> _CallerState:
    crosses = n_processes > 1
    context = current = CONTEXT.get()
    if current is not None:  # a copy without the call, which holds arrays
        context = CallContext(
            current, output=current.output, suspended=current.suspended
        )
        if crosses:
            context.shared, context.job = (), Job()
            context.job.id = current.job.id
            context.job.failures = dict(current.job.failures)
            context.job.log_level = min(
                LOGGER.getEffectiveLevel(), current.job.log_level
            )
    wrap, declarations = joblib.wrap_non_picklable_objects, portable_declarations()
    return _CallerState(
        _process(),
        threading.get_ident(),
        settings(),
        context,
        DISPATCH_ALLOWED.is_in_force,
        [_empty(replace(o, allow=o.allow and wrap(o.allow))) for o in observers],
        ESTIMATOR.get(),
        find_caller(),
        N_WORKERS.get() * n_processes,
        wrap(declarations, keep_wrapper=False) if crosses and declarations else None,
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
        N_WORKERS.set(state.n_workers)
        SUBMITTER.set(Submitter(state.caller, sys._getframe(), outcome.outbox))
        if state.process != _process():
            SUBMITTED.update(state.declarations or {})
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
    if parallel.n_jobs == 1 and parallel._effective_n_jobs() == 1:  # there are none
        return False
    if open_observers() or CONTEXT.get() is not None or settings() != DEFAULTS:
        return True
    return DISPATCH_ALLOWED.is_in_force and bool(thread_config()["array_api_dispatch"])


def _parallel() -> AbstractContextManager[None]:
    call = vars(joblib.Parallel)["__call__"]

    @functools.wraps(call)
    def call_with_state(parallel: Any, iterable: Iterable[Any]) -> Any:
        observers = open_observers()
        context = CONTEXT.get()
        n_processes = count_processes(parallel)
        packer = Packer(context.shared) if context and n_processes > 1 else None
        tasks: Iterable[Any] = _tasks(
            iterable, _caller_state(observers, n_processes), packer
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
