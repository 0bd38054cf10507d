"""What a running call tells the calls that it makes."""

import itertools
import logging
import uuid
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from .._arrays._placement import Placement
from .._config import is_switched_on
from .._reversible import SharedPatch, replaced
from .._sklearn_compat.patch_targets import DISPATCH_CHECK, find
from .._sklearn_compat.runtime import thread_config
from .._transfers._observers import ESTIMATOR, OBSERVERS
from ._handoffs import PipelineState
from ._shared import SharedX

# Where predictions go: to a place, to where X was (None), or nowhere.
OutputDevice: TypeAlias = Placement | Literal["unchanged"] | None
# Array API dispatch for a call: on, off, the user's own setting, or the caller's.
Dispatch: TypeAlias = bool | Literal["user", "inherit"]

_JOB_IDS = itertools.count(uuid.uuid4().int)  # distinct from other processes' too


class Job:
    """What lives as long as the outermost call."""

    __slots__ = ("allowance", "failures", "id", "log_level", "refusals")

    def __init__(self) -> None:
        self.id = next(_JOB_IDS)
        # Why calls have failed on a device, so that the next fold does not try again.
        # No later job trusts these, since a failure may be due to the data.
        self.failures: dict[Hashable, str] = {}
        # The fallbacks that were refused, which a search's error_score must not hide.
        self.refusals: list[str] = []
        # In another process, the level from which the submitter's logger wants records.
        self.log_level = logging.CRITICAL
        self.allowance: AbstractContextManager[None] | None = None

    def allow_dispatch(self) -> None:
        """Let scikit-learn dispatch without its environment variable, for this job."""
        if self.allowance is None:
            self.allowance = DISPATCH_ALLOWED.held()
            self.allowance.__enter__()

    def end(self) -> None:
        """Put scikit-learn's check of the environment back."""
        allowance, self.allowance = self.allowance, None
        if allowance is not None:
            allowance.__exit__(None, None, None)


class CallContext:
    """One running call, as a ``with`` block. Inside it, calls are followed.

    Parameters
    ----------
    parent : CallContext or None
        The context of the call that made this one.
    call : Call
        The call, if it is that of a method.
    estimator : estimator
        The object that the method runs on: the call's estimator, or a stand-in for it.
    third_party : bool
        Whose method it is. Its calls of the estimator's other methods are followed only
        if those are the other party's. With None, all of them are.
    suspended : bool
        Whether other calls are left alone, as inside an estimator of scikit-learn's
        that has no sub-estimators.
    """

    __slots__ = (
        "_before",
        "_dispatch",
        "_is_outermost",
        "_token",
        "call",
        "estimator",
        "job",
        "narrowed",
        "output",
        "pipeline",
        "recording",
        "shared",
        "suspended",
        "third_party",
        "users_dispatch",
    )

    def __init__(
        self,
        parent: "CallContext | None",
        call: Any = None,
        estimator: Any = None,
        third_party: bool | None = False,
        *,
        output: OutputDevice = None,
        pipeline: PipelineState | None = None,
        suspended: bool = False,
        dispatch: Dispatch = "inherit",
    ) -> None:
        # Unrelated calls share SUSPENDED, so a call inside it starts a new job.
        self._is_outermost = parent is None or parent.job is _NO_JOB
        self.job: Job = parent.job if parent and not self._is_outermost else Job()
        self.shared: tuple[SharedX, ...] = parent.shared if parent else ()
        # The user's own dispatch setting, once ours has replaced it.
        self.users_dispatch: bool | None = parent.users_dispatch if parent else None
        self.narrowed: bool = parent.narrowed if parent else False  # see PipelineState
        # Given a handler and a call that this one makes, it runs the one on the other.
        self.recording: Callable[[Any, Any], Any] | None = None
        self.call = call
        self.estimator = estimator
        self.third_party = third_party
        self.output = output
        self.pipeline = pipeline
        self.suspended = suspended
        self._dispatch = dispatch
        self._before: bool | None = None

    def __enter__(self) -> Self:
        wanted = self._dispatch
        if wanted == "user":
            # Host calls get it, since dispatch is slower and can change results.
            wanted = "inherit" if self.users_dispatch is None else self.users_dispatch
        if wanted != "inherit":
            config = thread_config()
            current = config["array_api_dispatch"]
            users = current if self.users_dispatch is None else self.users_dispatch
            self.users_dispatch = None if wanted == users else users
            if wanted != current:
                self.job.allow_dispatch()
                self._before, config["array_api_dispatch"] = current, wanted
        self._token = CONTEXT.set(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        CONTEXT.reset(self._token)
        if self._before is not None:
            thread_config()["array_api_dispatch"] = self._before
        if self._is_outermost:
            self.job.end()


CONTEXT: ContextVar[CallContext | None] = ContextVar(
    "sklearn_device_follow.context", default=None
)
# For a call that has only host data, and no sub-estimators to pass it to.
SUSPENDED = CallContext(None, suspended=True)
_NO_JOB = SUSPENDED.job


def is_following() -> bool:
    """Tell whether the switch, or a call that is being followed, says to follow."""
    context = CONTEXT.get()
    if context is not None:
        return not context.suspended
    return is_switched_on()


def interruptible(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call a function, and leave this thread's settings as they were after Ctrl-C.

    An interrupt can arrive between a change and the ``try`` that would undo it, or in
    the middle of undoing it.
    """
    config, variables = thread_config(), copy_context()
    dispatch, assume_finite = config["array_api_dispatch"], config["assume_finite"]
    try:
        return function(*args)
    except BaseException as error:
        if not isinstance(error, Exception):
            ours: list[ContextVar[Any]] = [CONTEXT, ESTIMATOR, OBSERVERS]
            for variable in ours:
                variable.set(variables.run(variable.get))
            DISPATCH_ALLOWED.unlock()
            np.seterr(**variables.run(np.geterr))
            config.update(array_api_dispatch=dispatch, assume_finite=assume_finite)
        raise


def users_dispatch() -> bool:
    """Return the dispatch setting that would hold without us."""
    context = CONTEXT.get()
    if context is not None and context.users_dispatch is not None:
        return context.users_dispatch
    return bool(thread_config()["array_api_dispatch"])


# With dispatch on, scikit-learn insists on SCIPY_ARRAY_API=1. Setting that would change
# SciPy in each process that starts meanwhile, so we turn the check off instead.
DISPATCH_ALLOWED = SharedPatch(lambda: replaced(*find(DISPATCH_CHECK), bool))
