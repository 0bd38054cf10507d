"""The way in from a patch: whether to follow a call, and by which handler."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._arrays._placement import HOST
from .._config import OVERRIDES, PROCESS
from .._policy._fit_info import FIT_INFO
from .._policy._kinds import Kind, Traits, kind_of, state_of, sub_estimators, traits_of
from .._sklearn_compat.classes import PREDICTIONS
from .._transfers._observers import ESTIMATOR, OBSERVERS
from . import _pipelines
from ._call import Call, Method
from ._compute import compute
from ._containers import all_on_host
from ._context import CONTEXT, SUSPENDED, CallContext, PipelineState
from ._meta import run_meta
from ._outputs import move_output
from ._profiling import is_profiling, profiled

_HANDLERS: Mapping[Kind, Callable[[Call], Any]] = {
    Kind.COMPUTES: compute,
    Kind.FUNCTION: compute,
    Kind.PIPELINE: _pipelines.run_pipeline,
    Kind.UNION: _pipelines.run_union,
    Kind.META: run_meta,
    Kind.FROZEN: _pipelines.relay,
    Kind.WRAPPER: _pipelines.relay,
    Kind.MOVER: _pipelines.run_mover,
}

# The wrappers that exist, and the steps that they have fitted, by id. These are
# followed with the switch off, and so is an estimator that holds one.
WRAPPED: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def is_wrapped(estimator: Any, _seen: frozenset[int] = frozenset()) -> bool:
    """Tell whether an estimator is, or holds, a wrapper or one of its fitted steps."""
    if id(estimator) in WRAPPED:
        return True
    traits = traits_of(type(estimator))
    if (traits.is_sklearns and not traits.has_sub_estimators) or id(estimator) in _seen:
        return False
    seen = _seen | {id(estimator)}
    return any(is_wrapped(part, seen) for part in sub_estimators(estimator, False))


def applies(estimator: Any, third_party: bool) -> bool:
    """Tell whether to follow a call of an estimator's method. None is any estimator."""
    context = CONTEXT.get()
    if context is None:
        if OVERRIDES.get().get("y_follows_X", PROCESS["y_follows_X"]):
            return True
        return estimator is not None and bool(WRAPPED) and is_wrapped(estimator)
    if estimator is context.estimator is not None:
        return third_party != context.third_party
    return not context.suspended


def follow(
    method: Method, estimator: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    """Run an estimator's method where it should run."""
    parent, traits = CONTEXT.get(), traits_of(type(estimator))
    if method.third_party and parent and parent.call and estimator is parent.estimator:
        # scikit-learn's method may run on a stand-in that has codes for its labels.
        estimator = parent.call.estimator
    context = _short_cut(method, estimator, traits, args, kwargs, parent)
    if context is not None:
        token = CONTEXT.set(context)
        try:
            result = method.function(estimator, *args, **kwargs)
        finally:
            CONTEXT.reset(token)
        if type(result) is np.ndarray or method.name not in PREDICTIONS:
            return result
        unchanged = parent is not None and parent.output == "unchanged"
        return result if unchanged else move_output(result, HOST, "predictions")

    kind = kind_of(type(estimator), method.owner, method.third_party)
    call = Call(method, estimator, args, kwargs, parent)
    if kind is Kind.PIPELINE:  # its steps say who moves what
        return run(_pipelines.run_pipeline, call, kind)
    token_ = ESTIMATOR.set(type(estimator).__name__)
    try:
        return run(_HANDLERS[kind], call, kind)
    finally:
        ESTIMATOR.reset(token_)


def run(handler: Callable[[Call], Any], call: Call, kind: Kind | None = None) -> Any:
    """Give a call to its handler, timing it if a profile is open."""
    if OBSERVERS.get() and is_profiling():
        return profiled(handler, call, kind)
    return handler(call)


def _short_cut(
    method: Method,
    estimator: Any,
    traits: Traits,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    parent: CallContext | None,
) -> CallContext | None:
    """Return the context for a call with nothing to move, so that it costs little."""
    if not all_on_host(args) or (kwargs and not all_on_host(kwargs.values())):
        return None
    if OBSERVERS.get() and is_profiling():
        return None
    if parent is not None and (
        parent.shared
        or parent.users_dispatch is not None
        or parent.output not in (None, HOST, "unchanged")
        or (parent.pipeline is not None and parent.pipeline.deferred)
    ):
        return None
    if traits.kind is Kind.COMPUTES:
        state = state_of(estimator)
        if FIT_INFO in state or not all_on_host(state.values()):
            return None
        if traits.is_sklearns and not traits.has_sub_estimators:
            return SUSPENDED
        return CallContext(parent, None, estimator, method.third_party)
    if parent is None and traits.kind is Kind.PIPELINE and method.name in PREDICTIONS:
        pipeline = PipelineState(estimator.memory is None)
        pipeline.steps, pipeline.method = estimator.steps, method.name
        return CallContext(
            None, None, estimator, method.third_party, output=HOST, pipeline=pipeline
        )
    return None
