"""The entrance to the rule: decide whether it applies, and in which form."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.metrics import d2_tweedie_score

from .._arrays._placement import HOST, locate
from .._config import OVERRIDES, PROCESS
from .._reversible import assigned
from . import _composites
from ._answers import deliver
from ._calls import PREDICTIONS, Call, Method, all_on_host
from ._computing import compute
from ._dispatch import USERS_DISPATCH
from ._fallback import FRAME_OUTPUT, falling_back
from ._home import NOTE, state_of
from ._scope import SCOPE, SUSPENDED, Flow, Scope
from ._traits import Role, Traits, holds_wrapper, traits_of

_HANDLERS: Mapping[Role, Callable[[Call, Traits], Any]] = {
    Role.COMPUTES: compute,
    Role.APPLIES: compute,
    Role.PIPELINE: _composites.run_pipeline,
    Role.UNION: _composites.run_union,
    Role.DRIVER: _composites.run_driver,
    Role.FROZEN: _composites.relay,
    Role.WRAPPER: _composites.relay,
    Role.MOVER: _composites.run_mover,
}
_MIXIN_SCORES = ("ClassifierMixin.score", "RegressorMixin.score")

WRAPPERS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def is_on(parent: Scope | None) -> bool:
    """Tell whether the switch, or a call that is already being followed, says yes."""
    if parent is not None:
        return not parent.suspended
    return bool(OVERRIDES.get().get("y_follows_X", PROCESS["y_follows_X"]))


def applies(estimator: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    """Tell whether to follow this call of an estimator's method."""
    parent = SCOPE.get()
    if is_on(parent):
        return parent is None or parent.owner is not estimator
    if parent is not None or not WRAPPERS:
        return False
    # With the switch off, what holds a wrapper is followed where it would need to be.
    needs_us = traits_of(type(estimator)).is_search or not (
        all_on_host(args) and all_on_host(kwargs.values())
    )
    return needs_us and holds_wrapper(estimator)


def follow(
    method: Method,
    estimator: Any,
    traits: Traits,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> Any:
    """Run an estimator's method under the rule."""
    parent = SCOPE.get()
    if (
        scope := _short_cut(method, estimator, traits, args, kwargs, parent)
    ) is not None:
        token = SCOPE.set(scope)
        try:
            result = method.function(estimator, *args, **kwargs)
        finally:
            SCOPE.reset(token)
        if type(result) is np.ndarray or method.name not in PREDICTIONS:
            return result
        unchanged = parent is not None and parent.answers == "unchanged"
        return result if unchanged else deliver(result, HOST, "predictions")

    call = Call(method, estimator, args, kwargs, parent)
    if traits.role is Role.COMPUTES and method.name == "score":
        if method.function.__qualname__ in _MIXIN_SCORES:
            # Only the predictions need to meet y, and the metric sees to the rest.
            scope = Scope(parent, None, locate(call.values.get(call.y_key)), call.flow)
            return call.run(estimator, call.values, scope)
        if traits.native and type(estimator).__name__ == "PoissonRegressor":
            return _poisson_score(call)
    if (frame := _composites.frame_behind(call)) is not None:
        with falling_back(type(estimator), locate(call.X), FRAME_OUTPUT):
            call.values[call.X_key] = call.X = frame
            call.origin = HOST
            return _HANDLERS[traits.role](call, traits)
    return _HANDLERS[traits.role](call, traits)


def _poisson_score(call: Call) -> float:
    """Compute D squared from predictions, which keeps X on its device.

    The estimator's own way needs SciPy's ``xlogy`` there, which SciPy offers only if
    its flag was set before it was imported.
    """
    with assigned(SCOPE, Scope(call.parent, None, HOST, call.flow)):
        predictions = call.estimator.predict(call.X)
        y, weights = call.values["y"], call.values.get("sample_weight")
        return float(d2_tweedie_score(y, predictions, sample_weight=weights, power=1))


def _short_cut(
    method: Method,
    estimator: Any,
    traits: Traits,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    parent: Scope | None,
) -> Scope | None:
    """Return the scope for a call that has nothing to move, so that it costs little."""
    if not all_on_host(args) or (kwargs and not all_on_host(kwargs.values())):
        return None
    if parent is not None and (
        parent.answers not in (None, HOST, "unchanged")
        or (parent.flow is not None and parent.flow.debts)
    ):
        return None
    if traits.leaf or traits.role is Role.COMPUTES:
        state = state_of(estimator)
        if NOTE in state or USERS_DISPATCH.get() is not None:
            return None
        if all_on_host(state.values()):
            return SUSPENDED if traits.leaf else Scope(parent, estimator)
    elif parent is None and traits.role is Role.PIPELINE and method.name in PREDICTIONS:
        return Scope(None, estimator, HOST, Flow(estimator.memory is None))
    return None
