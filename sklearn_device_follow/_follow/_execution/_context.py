"""What a running call tells the calls that it makes, and a step tells the next."""

import itertools
import logging
import uuid
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from ..._arrays._config import is_switched_on
from ..._arrays._placement import Placement
from ..._arrays._transfers._observers import ESTIMATOR, OBSERVERS
from ..._arrays._utils._reversible import SharedPatch, replaced
from .._hooks import SEARCH
from .._policy._kinds import step_calls
from .._sklearn_compat.patch_targets import DISPATCH_CHECK, find
from .._sklearn_compat.runtime import thread_config
from ._source import Sources


class PipelineState:
    """What the steps of one pipeline call share. It ends with the call.

    Attributes
    ----------
    defers : bool
        Whether a step's output may wait outside its place.
    joins : bool
        Whether the steps are the branches of a union, which joins them on a device.
    narrowed : bool
        Whether the float32 arrays on a device would be float64 in NumPy.
    moved : dict
        Targets that have crossed, as ``{(id, place): (source, result)}``.
    sources : Sources
        Those of the steps' outputs that are not in their logical places yet.
    """

    def __init__(
        self,
        defers: bool,
        outer: "PipelineState | None" = None,
        pipeline: Any = None,
        method: str = "",
    ) -> None:
        self.pipeline, self.method = pipeline, method
        self.defers, self.joins = defers, False
        self.narrowed: bool = outer.narrowed if outer else False
        self.moved: dict[Any, tuple[Any, Any]] = outer.moved if outer else {}
        self._calls: list[tuple[str, Any, str]] = []
        self.sources: Sources = Sources(outer.sources if outer and defers else {})

    def calls(self) -> list[tuple[str, Any, str]]:
        """Return the name, the estimator and the method of each step, in order."""
        # A fit replaces the steps with clones, if the pipeline has a cache.
        if self.pipeline is not None and not (self._calls and self.defers):
            self._calls = step_calls(self.pipeline, self.method)
        return self._calls

    def calls_from(self, estimator: Any) -> list[tuple[str, Any, str]]:
        """Return a step's call and those that follow, unless it has none or several."""
        calls = self.calls()
        found = [i for i, call in enumerate(calls) if call[1] is estimator]
        if not (found or self.defers):  # a pipeline with a cache fits clones
            alike = [i for i, c in enumerate(calls) if type(c[1]) is type(estimator)]
            found = [i for i in alike if repr(calls[i][1]) == repr(estimator)]
        return calls[found[0] :] if len(found) == 1 else []

    def calls_after(self, estimator: Any) -> list[tuple[str, Any, str]] | None:
        """Return the calls that follow a step's, or None if they are unknown."""
        calls = self.calls_from(estimator)
        return calls[1:] if calls else None


# Where predictions go: to a place, to where X was (None), or nowhere.
OutputDevice: TypeAlias = Placement | Literal["unchanged"] | None
# Array API dispatch for a call: on, off, the user's own setting, or the caller's.
Dispatch: TypeAlias = bool | Literal["user", "inherit"]

_JOB_IDS = itertools.count(uuid.uuid4().int)  # distinct from other processes' too


class Job:
    """What lives as long as the outermost call."""

    __slots__ = ("failures", "id", "log_level", "refusals")

    def __init__(self) -> None:
        self.id = next(_JOB_IDS)
        # Why calls have failed on a device, so that the next fold does not try again.
        # No later job trusts these, since a failure may be due to the data.
        self.failures: dict[Hashable, str] = {}
        # The fallbacks that were refused, which a search's error_score must not hide.
        self.refusals: list[str] = []
        # In another process, the level from which the submitter's logger wants records.
        self.log_level = logging.CRITICAL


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
        self.job: Job = parent.job if parent and parent is not SUSPENDED else Job()
        # The SharedSource of each enclosing search or union.
        self.shared: tuple[Any, ...] = parent.shared if parent else ()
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
                self._before, config["array_api_dispatch"] = current, wanted
        self._token = CONTEXT.set(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        CONTEXT.reset(self._token)
        if self._before is not None:
            thread_config()["array_api_dispatch"] = self._before


CONTEXT: ContextVar[CallContext | None] = ContextVar(
    "sklearn_device_follow.context", default=None
)
# A matrix of finite numbers, in the dtype that the running method computes in.
VALID_X: ContextVar[Any] = ContextVar("sklearn_device_follow.valid_X", default=None)
# For a call that has only host data, and no sub-estimators to pass it to.
SUSPENDED = CallContext(None, suspended=True)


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
            ours: list[ContextVar[Any]] = [
                CONTEXT,
                ESTIMATOR,
                OBSERVERS,
                SEARCH,
                VALID_X,
            ]
            for variable in ours:
                variable.set(variables.run(variable.get))
            np.seterr(**variables.run(np.geterr))
            config.update(array_api_dispatch=dispatch, assume_finite=assume_finite)
        raise


def users_dispatch() -> bool:
    """Return the dispatch setting that would hold without us."""
    context = CONTEXT.get()
    if context is not None and context.users_dispatch is not None:
        return context.users_dispatch
    return bool(thread_config()["array_api_dispatch"])


def _check_outside_calls() -> AbstractContextManager[None]:
    owner, name = find(DISPATCH_CHECK)
    check = getattr(owner, name)

    def unless_allowed(dispatch: bool) -> None:
        if CONTEXT.get() is None and not DISPATCH_ALLOWED.is_in_force:
            check(dispatch)

    return replaced(owner, name, unless_allowed)


# With dispatch on, scikit-learn insists on SCIPY_ARRAY_API=1. Setting that would change
# SciPy in each process that starts meanwhile, so we skip the check instead: in our own
# calls, or everywhere once the user has turned dispatch on through our settings.
DISPATCH_IN_CALLS = SharedPatch(_check_outside_calls)
DISPATCH_ALLOWED = SharedPatch(lambda: DISPATCH_IN_CALLS.held("the settings"))
