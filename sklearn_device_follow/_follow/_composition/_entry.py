"""The way in from a patch: whether to follow a call, and by which handler."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from ..._arrays._config import is_switched_on
from ..._arrays._placement import HOST
from ..._arrays._transfers._observers import ESTIMATOR, OBSERVERS
from ..._arrays._utils._by_id import ById
from ..._arrays._utils._reversible import assigned
from .._execution._call import Call, Method
from .._execution._compute import compute
from .._execution._context import CONTEXT, SUSPENDED, CallContext, interruptible
from .._execution._outputs import move_output
from .._policy._facts import overwrites
from .._policy._kinds import PLAIN_CLASSES, Kind, kind_of, sub_estimators, traits_of
from .._policy._moving_steps import raise_if_device_is_missing, record_move
from .._sklearn_compat.classes import PREDICTIONS
from ._host_calls import has_idle_parts, has_only_host_data, stays_on_host
from ._meta import run_meta
from ._pipelines import relay, run_mover, run_pipeline
from ._profiling import decision_for_host_call, is_profiling, profiled
from ._unions import run_union

_HANDLERS: Mapping[Kind, Callable[[Call], Any]] = {
    Kind.COMPUTES: compute,
    Kind.FUNCTION: compute,
    Kind.PIPELINE: run_pipeline,
    Kind.UNION: run_union,
    Kind.META: run_meta,
    Kind.FROZEN: relay,
    Kind.WRAPPER: relay,
    Kind.MOVER: run_mover,
}

# The wrappers that exist, and the steps that they have fitted. These are followed
# with the switch off, and so is an estimator that holds one.
WRAPPED: ById[None] = {}


def is_wrapped(estimator: Any, _outer: tuple[int, ...] = ()) -> bool:
    """Tell whether an estimator is, or holds, a wrapper or one of its fitted steps."""
    key = id(estimator)
    if key in WRAPPED:
        return True
    if type(estimator) is Pipeline and type(estimator.steps) is list:  # for speed
        parts: Any = [step[-1] for step in estimator.steps if type(step) is tuple]
    elif traits_of(type(estimator)).is_plain:
        return False
    else:
        parts = sub_estimators(estimator, ensembles=False)
    for part in parts:
        if id(part) in WRAPPED or (
            type(part) not in PLAIN_CLASSES
            and id(part) not in _outer
            and is_wrapped(part, (*_outer, key))
        ):
            return True
    return False


def applies(third_party: bool, estimator: Any) -> bool:
    """Tell whether to follow a call of an estimator's method. None is any estimator."""
    context = CONTEXT.get()
    if context is SUSPENDED:  # as for each tree of a forest
        return False
    if context is None:
        if estimator is None and third_party:
            return False  # a tool such as autoreload must get the class's own function
        if is_switched_on():
            return True
        if type(estimator) in PLAIN_CLASSES or not WRAPPED:
            return id(estimator) in WRAPPED
        return estimator is not None and is_wrapped(estimator)
    if estimator is context.estimator is not None:
        return third_party != context.third_party
    return not context.suspended


def follow(
    method: Method, estimator: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    """Run an estimator's method where it should run."""
    parent = CONTEXT.get()
    if method.third_party and parent and estimator is parent.estimator:
        # scikit-learn's prediction may run on a copy that has codes for its labels.
        is_copy = parent.call is not None and not parent.call.fits
        estimator = parent.call.estimator if is_copy else estimator
    call = method, estimator, args, kwargs, parent
    if not has_only_host_data(args, kwargs, parent):
        return _follow(*call) if parent else interruptible(_follow, *call)

    traits, X = traits_of(type(estimator)), args[0] if args else kwargs.get("X")
    is_profiled = bool(OBSERVERS.get()) and is_profiling()
    computes = traits.kind is Kind.COMPUTES
    # A profile wants a row for each step of a pipeline or a search.
    stays = stays_on_host(estimator, method.name, X) if computes else not is_profiled
    is_shared = parent is not None and bool(parent.shared)
    is_idle = stays and (
        traits.is_plain or has_idle_parts(estimator, method.name, X, is_shared)
    )
    if is_shared and (not is_idle or overwrites(estimator, kwargs)):
        stays = is_idle = False  # a search must hear of a call that could change its X
    if is_idle and not is_profiled:
        # The copy of the variables is dropped afterwards, even after Ctrl-C.
        return copy_context().run(_run_suspended, method, estimator, args, kwargs)
    handler = partial(_run_on_host, is_idle) if stays and computes else _follow
    return handler(*call) if parent else interruptible(handler, *call)


def _run_suspended(
    method: Method, estimator: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    CONTEXT.set(SUSPENDED)
    return method.function(estimator, *args, **kwargs)


def _follow(
    method: Method,
    estimator: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    parent: CallContext | None,
) -> Any:
    kind = kind_of(estimator, method.owner, method.name, method.third_party)
    call = Call(method, estimator, args, kwargs, parent)
    if kind is Kind.PIPELINE:  # its steps say who moves what
        return run(run_pipeline, call, kind)
    token = ESTIMATOR.set(type(estimator).__name__)
    try:
        result = run(_HANDLERS[kind], call, kind)
    except Exception as error:
        if not call.fits:
            raise_if_device_is_missing(estimator, call.step_name, error)
        raise
    finally:
        ESTIMATOR.reset(token)
    if method.name == "fit_transform":
        record_move(estimator, call.origin, result)
    return result


def run(handler: Callable[[Call], Any], call: Call, kind: Kind | None = None) -> Any:
    """Give a call to its handler, timing it if a profile is open."""
    if OBSERVERS.get() and is_profiling():
        handler = partial(profiled, handler, kind=kind)
    if call.parent is not None and call.parent.recording is not None:
        return call.parent.recording(handler, call)
    return handler(call)


def _run_on_host(
    is_idle: bool,
    method: Method,
    estimator: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    parent: CallContext | None,
) -> Any:
    """Run the method on its own arguments. Only its sub-estimators are followed."""

    def run_untouched(call: Call | None) -> Any:
        context = SUSPENDED
        if not is_idle:
            context = CallContext(parent, call, estimator, method.third_party)
        with assigned(CONTEXT, context):
            return method.function(estimator, *args, **kwargs)

    if OBSERVERS.get() and is_profiling():
        call = Call(method, estimator, args, kwargs, parent)
        call.decision = decision_for_host_call(call)
        result = profiled(run_untouched, call, Kind.COMPUTES)
    else:
        result = run_untouched(None)
    if type(result) is np.ndarray:
        return result
    if method.name == "fit_transform":
        record_move(estimator, HOST, result)
    if method.name not in PREDICTIONS:
        return result
    unchanged = parent is not None and parent.output == "unchanged"
    return result if unchanged else move_output(result, HOST, "predictions")
