"""The way in from a patch: whether to follow a call, and by which handler."""

from collections.abc import Callable, Mapping
from typing import Any

from sklearn.pipeline import Pipeline

from .._config import OVERRIDES, PROCESS
from .._execution._call import Call, Method
from .._execution._compute import compute
from .._execution._context import CONTEXT
from .._policy._kinds import (
    PLAIN_CLASSES,
    Kind,
    Traits,
    kind_of,
    sub_estimators,
    traits_of,
)
from .._transfers._observers import ESTIMATOR, OBSERVERS
from . import _pipelines, _short_cuts
from ._meta import run_meta
from ._profiling import is_profiling, profiled
from ._short_cuts import NOT_TAKEN

_PLAIN = ("predict", "transform")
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
WRAPPED: set[int] = set()


def is_wrapped(estimator: Any, _outer: tuple[int, ...] = ()) -> bool:
    """Tell whether an estimator is, or holds, a wrapper or one of its fitted steps."""
    key = id(estimator)
    if key in WRAPPED:
        return True
    if type(estimator) is Pipeline and type(estimator.steps) is list:  # in short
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
        overrides = OVERRIDES.get()
        if (overrides if "y_follows_X" in overrides else PROCESS)["y_follows_X"]:
            return True
        if type(estimator) in PLAIN_CLASSES or not WRAPPED:
            return id(estimator) in WRAPPED
        return estimator is not None and is_wrapped(estimator)
    if estimator is context.estimator is not None:
        return third_party != context.third_party
    return not context.suspended


def follow(
    method: Method,
    estimator: Any,
    traits: Traits,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> Any:
    """Run an estimator's method where it should run."""
    parent = CONTEXT.get()
    if method.third_party and parent and parent.call and estimator is parent.estimator:
        # scikit-learn's method may run on a stand-in that has codes for its labels.
        estimator = parent.call.estimator
    result = _short_cuts.on_host(method, estimator, traits, args, kwargs, parent)
    if result is NOT_TAKEN and len(args) == 1 and not kwargs and method.name in _PLAIN:
        result = _short_cuts.at_fitted_device(
            method, estimator, traits, args[0], parent
        )
    if result is not NOT_TAKEN:
        return result

    kind = kind_of(type(estimator), method.owner, method.name, method.third_party)
    call = Call(method, estimator, args, kwargs, parent)
    if kind is Kind.PIPELINE:  # its steps say who moves what
        return run(_pipelines.run_pipeline, call, kind)
    token = ESTIMATOR.set(type(estimator).__name__)
    try:
        return run(_HANDLERS[kind], call, kind)
    finally:
        ESTIMATOR.reset(token)


def run(handler: Callable[[Call], Any], call: Call, kind: Kind | None = None) -> Any:
    """Give a call to its handler, timing it if a profile is open."""
    if OBSERVERS.get() and is_profiling():
        return profiled(handler, call, kind)
    return handler(call)
