"""The way in from a patch: whether to follow a call, and by which handler."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from ..._arrays._config import is_switched_on, setting
from ..._arrays._placement import HOST
from ..._arrays._transfers._observers import ESTIMATOR, OBSERVERS
from ..._arrays._utils._by_id import ById
from .._execution._call import Call, Method
from .._execution._compute import compute
from .._execution._context import CONTEXT, SUSPENDED, CallContext, interruptible
from .._execution._nested import all_on_host
from .._execution._outputs import move_output
from .._hooks import accelerator
from .._policy._facts import Decision, overwrites
from .._policy._fit_info import FIT_INFO
from .._policy._kinds import PLAIN_CLASSES, Kind, kind_of, sub_estimators, traits_of
from .._policy._moving_steps import MOVES_TO, raise_if_device_is_missing, record_move
from .._policy._routing import ON_HOST
from .._sklearn_compat.classes import PREDICTIONS
from ._meta import run_meta
from ._pipelines import relay, run_mover, run_pipeline
from ._profiling import is_profiling, profiled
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
    if CONTEXT.get() is None:
        return interruptible(_follow, method, estimator, args, kwargs)
    return _follow(method, estimator, args, kwargs)


def _follow(
    method: Method, estimator: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    parent = CONTEXT.get()
    if method.third_party and parent and estimator is parent.estimator:
        # scikit-learn's prediction may run on a copy that has codes for its labels.
        is_copy = parent.call is not None and not parent.call.fits
        estimator = parent.call.estimator if is_copy else estimator
    decision = host_decision(estimator, method.name, args, kwargs, parent)
    if decision is not None:
        if not (OBSERVERS.get() and is_profiling()):
            return run_untouched(method, estimator, args, kwargs, parent)
        call = Call(method, estimator, args, kwargs, parent)
        call.decision = decision
        return profiled(
            lambda call: run_untouched(method, estimator, args, kwargs, parent, call),
            call,
            Kind.COMPUTES,
        )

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


_HOST_OUTPUTS = frozenset({None, HOST, "unchanged"})


def host_decision(
    estimator: Any,
    method: str,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    parent: CallContext | None,
) -> Decision | None:
    """Return the decision for a call that needs nothing of us, and else None."""
    traits = traits_of(type(estimator))
    if not (traits.is_plain or traits.kind is Kind.COMPUTES) or not all_on_host(args):
        return None
    if kwargs and not all_on_host(kwargs.values()):
        return None
    if parent is not None and (
        # A search must hear of a call that could change the X that it shares.
        (parent.shared and (not traits.is_plain or overwrites(estimator, kwargs)))
        or parent.users_dispatch is not None
        or parent.output not in _HOST_OUTPUTS
        or (parent.pipeline is not None and parent.pipeline.sources)
    ):
        return None
    state = getattr(estimator, "__dict__", {})
    if FIT_INFO in state or MOVES_TO in state or not all_on_host(state.values()):
        return None
    if setting("offload_to") is None:
        return ON_HOST
    if OBSERVERS.get() and is_profiling():  # which wants the real reason
        return None
    X = args[0] if args else kwargs.get("X")
    reason = accelerator(HOST).why_not_asked(estimator, method, X)
    return None if reason is None else Decision(HOST, reason)


def run_untouched(
    method: Method,
    estimator: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    parent: CallContext | None,
    call: Call | None = None,
) -> Any:
    """Run the method on its own arguments. Only its sub-estimators are followed."""
    context = SUSPENDED
    if not traits_of(type(estimator)).is_plain:
        context = CallContext(parent, call, estimator, method.third_party)
    token = CONTEXT.set(context)
    try:
        result = method.function(estimator, *args, **kwargs)
    finally:
        CONTEXT.reset(token)
    if type(result) is np.ndarray:
        return result
    if method.name == "fit_transform":
        record_move(estimator, HOST, result)
    if method.name not in PREDICTIONS:
        return result
    unchanged = parent is not None and parent.output == "unchanged"
    return result if unchanged else move_output(result, HOST, "predictions")
