"""The one decision: where a call runs, by which route, in which dtype, and why.

It is a pure function of facts. Execution, ``explain``, ``profile``, the warnings and
the support table all read it. It never asks whether NumPy could read X, so a run on CPU
tensors foretells one on a GPU.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..._arrays._config import setting
from ..._arrays._operations import dtype_of, has_graph, is_sparse, is_traced
from ..._arrays._placement import (
    HOST,
    Placement,
    dtype_mode,
    free_memory,
    has_float64,
    is_lazy,
    is_lost_in_fork,
    locate,
)
from .._hooks import accelerator
from .._sklearn_compat import dispatch
from .._sklearn_compat.classes import PREDICTIONS, TRANSFORMS
from ._accelerated import FUNCTIONS, without_accelerator
from ._arithmetic import function_dtypes, with_dtypes
from ._facts import Data, Decision, Facts, Route, fallback, overwrites
from ._fit_info import FIT_INFO, fit_info_of, weights_of
from ._kinds import PLAIN_CLASSES, Kind, declaration_for, tags_of, traits_of
from ._routing import (
    NO_FLOAT64,
    ON_HOST,
    SUPPORTED,
    choose_route,
)
from ._support import (
    NO_SUPPORT,
    advice_for_third_party,
    function_obstacle,
    lack_of_memory,
    unfitted,
)

FORKED = fallback(
    "this process is a fork of one that has used the device",
    'Start the processes with "spawn", or with joblib.',
)


def decide(facts: Facts, call: Any = None) -> Decision:
    """Decide how one call of an estimator's method runs. A plan has no ``call``."""
    if is_lost_in_fork(facts.device):
        return _on_host(facts, FORKED)
    decision = accelerator(facts.device).offer(facts, call)
    decision = decision or completed(facts, choose_route(facts))
    if decision.place is HOST:
        return _on_host(facts, decision)
    if facts.failure and decision.route is not Route.PARTS:
        return after_failure(facts, facts.failure)
    return decision


def completed(facts: Facts, decision: Decision) -> Decision:
    """Add the dtypes to a decision to run the method itself on a device."""
    if decision.place is HOST:
        return decision
    decision = with_dtypes(facts, decision)
    is_direct = decision.route is Route.METHOD and _is_direct(facts, decision)
    return decision._replace(route=Route.DIRECT) if is_direct else decision


def _is_direct(facts: Facts, decision: Decision) -> bool:
    """Tell whether a model and an X that are in one place need nothing of us."""
    X, estimator = facts.X, facts.estimator
    if facts.method not in ("predict", "transform") or facts.arguments or X is None:
        return False
    if not (X.arrived and X.place is facts.fitted_device) or X.frame or X.traced:
        return False
    info = fit_info_of(estimator)
    return (
        traits_of(type(estimator)).is_plain
        and not (info is None or info["labels"] or facts.overwrites or X.wants_gradient)
        and not decision.dtypes.result
        and decision.dtypes.compute == X.dtype
        and dtype_of(weights_of(estimator)) in (None, X.dtype)
    )


def _on_host(facts: Facts, decision: Decision) -> Decision:
    """Say what a call on the host gives up."""
    X, estimator, method = facts.X, facts.estimator, facts.method
    if facts.device is HOST:  # the caller has put nothing on a device
        return decision._replace(fallback=False) if decision.fallback else decision
    if not (X and X.wants_gradient and is_differentiable(estimator, method)):
        return decision
    hooks = accelerator(X.place)
    if method == "fit_transform" and hooks.covers(unfitted(estimator), "transform"):
        return decision  # its transform then supplies the gradient
    return gradient_cut(decision)


def gradient_cut(decision: Decision) -> Decision:
    """Make a fallback of a decision for the host, since autograd cannot follow."""
    reason = f"{decision.reason}, so the gradient of X is cut"
    return fallback(reason, decision.remedy or "If you need none, detach X.")


def is_differentiable(estimator: Any, method: str) -> bool:
    """Tell whether a method returns numbers that vary with X, and not labels."""
    if method in ("predict", "fit_predict"):
        return bool(tags_of(estimator).estimator_type == "regressor")
    return method in PREDICTIONS or method in TRANSFORMS


def after_failure(facts: Facts, reason: str, remedy: str = "") -> Decision:
    """Decide where a call goes once it has failed on the device."""
    if facts.fitted_device is HOST:  # the model has always been there
        return _on_host(facts, Decision(HOST, reason, remedy))
    if traits_of(type(facts.estimator)).kind is Kind.FUNCTION:
        remedy = remedy or "Write the function with the array API."
    elif facts.third_party and not remedy:
        remedy = advice_for_third_party(facts.estimator, facts.owner, facts.method)
    return _on_host(facts, fallback(reason, remedy))


def after_lack_of_memory(facts: Facts, decision: Decision) -> Decision:
    """Decide for the host, once the device has run out of memory."""
    reason = lack_of_memory(decision.peak_memory, free_memory(decision.place))
    return _on_host(facts, fallback(*reason))


def with_dispatch(facts: Facts, failed: Decision) -> Decision:
    """Decide to run undeclared code with dispatch, where it has failed without."""
    reason = "it runs only with array API dispatch"
    return completed(facts, Decision(failed.place, reason, known=False))


def decide_move(
    X: Data, place: Placement, densify: bool, needs_room: bool = True
) -> Decision:
    """Decide whether X can follow a ``MoveTo`` to its place, and whether whole."""
    if is_lost_in_fork(place) and X.place is not place:
        return FORKED
    if X.sparse and place is not HOST and not densify:
        return fallback(
            "X is sparse, and is never made dense silently",
            "Use MoveTo(..., densify=True), which sends only the entries.",
        )
    decision = Decision(place, "it moves X there")
    if place is HOST or not X.is_matrix or (X.place is place and X.arrived):
        return decision
    if X.dtype == "float64" and not has_float64(place):
        X = X._replace(dtype="float32")
    decision = decision._replace(peak_memory=X.nbytes)
    offer = accelerator(place).offer_move(X, decision) if needs_room else None
    return offer or decision


def decide_function(
    name: str,
    X: Data,
    arguments: Mapping[str, Any],
    dtypes: tuple[str, ...],
    *,
    is_metric: bool,
    trusted: bool,
) -> Decision:
    """Decide where one of scikit-learn's functions runs.

    ``dtypes`` are those of its data. ``trusted`` means that the user has turned on
    dispatch, and so vouches for it.
    """
    if X.place is HOST:
        return ON_HOST
    supported = (
        dispatch.METRICS_ON_DEVICE if is_metric else dispatch.FUNCTIONS_ON_DEVICE
    )
    if is_lost_in_fork(X.place):
        return FORKED._replace(fallback=not is_metric)
    if X.is_complex:
        return Decision(HOST, "X is complex")
    if not (name in supported or trusted):
        reason = NO_SUPPORT
    elif X.sparse:
        reason = "X is sparse"
    elif is_lazy(X.place) and not is_metric:
        reason = "scikit-learn does not support lazy arrays"
    elif not (reason := function_obstacle(name, arguments, X.place) or ""):
        decision = Decision(X.place, SUPPORTED, known=not overwrites(None, arguments))
        # The rounding of a float64 Y beside a float32 X is judged as it moves.
        judged = dtypes if is_metric else (str(X.dtype),)
        if not function_dtypes(name, arguments, judged, X.place).narrowed:
            return decision._replace(
                dtypes=function_dtypes(name, arguments, dtypes, X.place)
            )
        reason = NO_FLOAT64.reason
    # A metric's arrays are small, and its answer is wanted on the host.
    decision = Decision(HOST, reason, fallback=not is_metric)
    return without_accelerator(decision) if name in FUNCTIONS else decision


_MAX_DECISIONS = 1000
_MAX_MEMORY = 1 << 20  # bytes. A larger call can afford to ask if the device has room.
_CHOICES = frozenset({str, bool, np.str_, np.bool})
_DECISIONS: dict[Hashable, Decision] = {}


def cached_decision(
    estimator: Any, owner: type, method: str, X: Any
) -> tuple[Hashable, Decision | None]:
    """Return the key of a call whose only argument is X, and any decision for it.

    The key holds each fact that a ``Route.DIRECT`` decision depends on. It is None for
    a call that cannot have that route.
    """
    cls = type(estimator)
    if cls not in PLAIN_CLASSES:
        return None, None
    state = vars(estimator)
    info = state.get(FIT_INFO)
    weights: Any = state.get("coef_", state.get("components_", state.get("scale_")))
    if info is None or info["labels"] or type(weights) is not type(X):
        return None, None
    place = locate(X)
    if locate(weights) is not place:
        return None, None
    if has_graph(X) or is_sparse(X) or is_traced(X):
        return None, None
    arrays = place, dtype_mode(place), X.dtype, X.shape, weights.dtype
    # A parameter such as `kernel` or `copy` can change the dtype or the route.
    choices = tuple([v if type(v) in _CHOICES else type(v) for v in state.values()])
    declared = declaration_for(cls, owner)
    key: Any = cls, method, arrays, choices, declared, setting("accelerate")
    return key, _DECISIONS.get(key)


def remember_decision(key: Hashable, decision: Decision) -> None:
    """Keep a decision for the next call that has its key."""
    if decision.route is Route.DIRECT and (decision.peak_memory or 0) <= _MAX_MEMORY:
        if len(_DECISIONS) >= _MAX_DECISIONS:
            _DECISIONS.clear()
        _DECISIONS[key] = decision
