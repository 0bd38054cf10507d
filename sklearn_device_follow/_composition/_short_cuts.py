"""Run the calls that have nothing to move, at little cost.

A small ``predict`` takes a few hundred microseconds, and the general path would add
half as much again. A short cut does just what that path would do for such a call.
"""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays._backends import BY_TYPE
from .._arrays._errors import is_final, is_out_of_memory, note_device_loss
from .._arrays._placement import HOST, Placement, locate
from .._execution._call import Method
from .._execution._context import CONTEXT, SUSPENDED, CallContext, PipelineState
from .._execution._fallback import LOGGER
from .._execution._gradients import has_graph
from .._execution._nested import all_on_host
from .._execution._outputs import move_output
from .._policy._decision import decide
from .._policy._facts import Route
from .._policy._fit_info import FIT_INFO
from .._policy._gathering import describe, facts_of, overwrites
from .._policy._kinds import Kind, Traits, state_of
from .._policy._registry import DECLARATIONS
from .._sklearn_compat.classes import PREDICTIONS
from .._sklearn_compat.runtime import thread_config
from .._transfers._observers import OBSERVERS
from ._profiling import is_profiling

NOT_TAKEN = object()
_ON_HOST = frozenset({None, HOST, "unchanged"})

# For a class, a method, a device and a dtype: whether the decision is to run as it is.
_AS_IT_IS: dict[tuple[type, str, Placement, Any], bool] = {}


def on_host(
    method: Method,
    estimator: Any,
    traits: Traits,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    parent: CallContext | None,
) -> Any:
    """Run a call whose arguments and model are all on the host, if this is one."""
    if not all_on_host(args) or (kwargs and not all_on_host(kwargs.values())):
        return NOT_TAKEN
    if OBSERVERS.get() and is_profiling():
        return NOT_TAKEN
    if parent is not None and (
        (parent.shared and _may_write(estimator, traits, kwargs))
        or parent.users_dispatch is not None
        or parent.output not in _ON_HOST
        or (parent.pipeline is not None and parent.pipeline.deferred)
    ):
        return NOT_TAKEN
    if traits.is_plain or traits.kind is Kind.COMPUTES:
        state = getattr(estimator, "__dict__", {})
        if FIT_INFO in state or not all_on_host(state.values()):
            return NOT_TAKEN
        context = SUSPENDED
        if not traits.is_plain:
            context = CallContext(parent, None, estimator, method.third_party)
    elif traits.kind is Kind.PIPELINE and method.name in PREDICTIONS:
        if parent is not None and (parent.pipeline or parent.output == "unchanged"):
            return NOT_TAKEN
        pipeline = PipelineState(estimator.memory is None)
        pipeline.steps, pipeline.method = estimator.steps, method.name
        context = CallContext(
            parent, None, estimator, method.third_party, output=HOST, pipeline=pipeline
        )
    else:
        return NOT_TAKEN
    token = CONTEXT.set(context)
    try:
        result = method.function(estimator, *args, **kwargs)
    finally:
        CONTEXT.reset(token)
        if parent is None and context.job.flag is not None:
            context.job.end()
    if type(result) is np.ndarray or method.name not in PREDICTIONS:
        return result
    unchanged = parent is not None and parent.output == "unchanged"
    return result if unchanged else move_output(result, HOST, "predictions")


def _may_write(estimator: Any, traits: Traits, kwargs: Mapping[str, Any]) -> bool:
    """Tell whether a call could change an X that a search is sharing."""
    if traits.kind is Kind.PIPELINE:
        return not traits.is_sklearns
    return not traits.is_plain or overwrites(estimator, kwargs)


def at_fitted_device(
    method: Method, estimator: Any, traits: Traits, X: Any, parent: CallContext | None
) -> Any:
    """Run a plain model on an X of its own device and dtype, if this is such a call."""
    state, backend = state_of(estimator), BY_TYPE.get(type(X))
    info = state.get(FIT_INFO)
    if info is None or info["labels"] or backend is None or backend.is_sparse(X):
        return NOT_TAKEN
    if not traits.is_plain or state.get("copy") is False or has_graph(X):
        return NOT_TAKEN
    if OBSERVERS.get() or DECLARATIONS or LOGGER.isEnabledFor(logging.DEBUG):
        return NOT_TAKEN
    pipeline = parent.pipeline if parent else None
    if parent and parent.job.log_level <= logging.DEBUG:
        return NOT_TAKEN
    if pipeline is not None and pipeline.framed and "feature_names_in_" in state:
        return NOT_TAKEN
    weights: Any = state.get("coef_", state.get("components_", state.get("scale_")))
    place = locate(X)
    if type(weights) is not type(X) or locate(weights) is not place or place is HOST:
        return NOT_TAKEN
    if weights.dtype != X.dtype or not _runs_as_it_is(method, estimator, X, place):
        return NOT_TAKEN
    try:
        with (
            CallContext(parent, suspended=True, dispatch=True),
            backend.entered(place.device),
            backend.exact_arithmetic(place.device),
            np.errstate(all="ignore"),
        ):
            result = _run_if_finite(method, estimator, X, place)
    except Exception as error:  # it has changed nothing, so the general path can judge
        if is_final(error) and not is_out_of_memory(error):
            note_device_loss(error)
            raise
        return NOT_TAKEN
    if result is NOT_TAKEN or parent is None or method.name == "transform":
        return result
    return move_output(result, parent.output, "predictions")


def _run_if_finite(method: Method, estimator: Any, X: Any, place: Placement) -> Any:
    """Make scikit-learn's check for NaN and infinity for it, in a tenth of the time."""
    config = thread_config()
    assumed = config["assume_finite"]
    if not (assumed or math.isfinite(place.xp.sum(X))):
        return NOT_TAKEN
    config["assume_finite"] = True
    try:
        return method.function(estimator, X)
    finally:
        config["assume_finite"] = assumed


def _runs_as_it_is(method: Method, estimator: Any, X: Any, place: Placement) -> bool:
    key = type(estimator), method.name, place, X.dtype
    found = _AS_IT_IS.get(key)
    if found is None:
        data = describe(X, place)
        decision = decide(
            facts_of(estimator, method.name, method.owner, False, data, None, {})
        )
        is_plain = decision.route is Route.METHOD and decision.dtype is None
        found = _AS_IT_IS[key] = is_plain and decision.place is place
    return found
