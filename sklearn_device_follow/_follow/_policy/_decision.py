"""The one decision: where a call runs, by which route, in which dtype, and why.

It is a pure function of facts. Execution, ``explain``, ``profile``, the warnings and
the support table all read it. It never asks whether NumPy could read X, so a run on CPU
tensors foretells one on a GPU.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..._accelerate import _algorithms
from ..._accelerate._algorithms._functions import function_work
from ..._accelerate._algorithms._specs import spec_of
from ..._accelerate._batch_sizes import (
    fits_whole,
    lack_of_memory,
    rows_that_fit,
    with_batches,
    with_smaller_batches,
)
from ..._accelerate._offloading import why_not_sent, why_not_worth_it
from ..._arrays._operations import dtype_of, has_graph, is_sparse, is_traced
from ..._arrays._placement import (
    HOST,
    Placement,
    dtype_mode,
    dtypes_at,
    free_memory,
    has_float64,
    is_lazy,
    is_lost_in_fork,
    locate,
    nearest_dtype,
)
from .._sklearn_compat import dispatch
from .._sklearn_compat.classes import FITS, PREDICTIONS, TRANSFORMS, is_selector
from .._sklearn_compat.outputs import outputs_frames
from ._arithmetic import function_dtypes, with_dtypes
from ._facts import Data, Decision, Facts, Route, fallback, overwrites
from ._fit_info import FIT_INFO, fit_info_of, weights_of
from ._kinds import PLAIN_CLASSES, Kind, declaration_for, tags_of, traits_of
from ._routing import (
    FITTED_ON_HOST,
    NO_FLOAT64,
    ON_HOST,
    SUPPORTED,
    choose_route,
    sklearns_own_route,
)
from ._support import NO_SUPPORT, function_obstacle, unfitted, why_always_on_host

FORKED = fallback(
    "this process is a fork of one that has used the device",
    'Start the processes with "spawn", or with joblib.',
)


def decide(facts: Facts) -> Decision:
    """Decide how one call of an estimator's method runs."""
    if is_lost_in_fork(facts.device):
        return _on_host(facts, FORKED)
    decision = choose_route(facts)
    if facts.X and facts.X.offloaded:
        decision = _offloaded(facts, decision)
    if decision.place is HOST:
        return _on_host(facts, decision)
    if facts.failure and decision.route is not Route.PARTS:
        return after_failure(facts, facts.failure)
    decision = _completed(facts, decision)
    if facts.X and facts.X.offloaded and _changes_dtype(facts, decision):
        return Decision(HOST, f"its output is {facts.X.dtype}, which the device lacks")
    return decision


def _changes_dtype(facts: Facts, decision: Decision) -> bool:
    """Tell whether a transform keeps a dtype of X that the device has replaced."""
    assert facts.X is not None
    given, dtypes = str(facts.X.dtype), decision.dtypes
    if facts.method not in TRANSFORMS or decision.route is Route.PARTS:
        return False
    if given == "float64" or given in dtypes_at(decision.place):
        return False
    return (dtypes.result or dtypes.compute) == nearest_dtype(decision.place, given)


def _completed(facts: Facts, decision: Decision) -> Decision:
    decision = with_batches(facts, with_dtypes(facts, decision))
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
        and not (decision.batch_size or decision.dtypes.result)
        and decision.dtypes.compute == X.dtype
        and dtype_of(weights_of(estimator)) in (None, X.dtype)
    )


def _offloaded(facts: Facts, decision: Decision) -> Decision:
    """Keep a call on host data there, unless it gains and the caller cannot tell."""
    if facts.method == "fit" and spec_of(facts.estimator).only_keeps_X:
        return Decision(HOST, "its fit only keeps X", is_trivial=True)
    if decision.place is HOST:
        return decision
    if facts.overwrites:
        return Decision(HOST, "it may work in place, which needs X on the host")
    if decision.route is Route.PARTS and facts.method == "score":
        return decision
    if _selects_from_frame(facts):
        return Decision(HOST, "it selects columns of a frame, which keep their dtypes")
    reason = why_not_worth_it(facts)
    return decision if reason is None else Decision(HOST, reason)


def _selects_from_frame(facts: Facts) -> bool:
    assert facts.X is not None
    is_selection = facts.method not in FITS and is_selector(facts.estimator)
    return is_selection and facts.X.frame and outputs_frames(facts.estimator)


def _on_host(facts: Facts, decision: Decision) -> Decision:
    """Say what a call on the host gives up."""
    X = facts.X
    is_kept = X is not None and (X.unsent or X.offloaded)
    if X and (X.unsent or decision.reason == FITTED_ON_HOST.reason):
        reason = why_always_on_host(facts) or X.unsent or decision.reason
        decision = decision._replace(reason=reason)
    if X is None or X.place is HOST or is_kept:
        return decision._replace(fallback=False) if is_kept else decision
    if facts.method == "fit_transform" and _algorithms.supports(
        unfitted(facts.estimator), "transform"
    ):
        return decision  # a kernel then supplies any gradient
    if X.wants_gradient and is_differentiable(facts.estimator, facts.method):
        return gradient_cut(decision)
    return decision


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
        remedy = (
            f"If it needs NumPy, register_estimator({facts.owner.__name__}, "
            'runs_on="host") spares the trial.'
        )
    return _on_host(facts, fallback(reason, remedy))


def after_lack_of_memory(facts: Facts, decision: Decision) -> Decision:
    """Decide how a call goes on once the device has run out of memory."""
    if decision.route is Route.DIRECT and (fresh := decide(facts)).batch_size:
        return fresh  # the first was cached, when there was more memory
    if smaller := with_smaller_batches(facts, decision):
        return smaller
    reason = lack_of_memory(decision.peak_memory, free_memory(decision.place))
    return _on_host(facts, fallback(*reason))


def with_dispatch(facts: Facts, failed: Decision) -> Decision | None:
    """Decide to run a method itself with dispatch, where our own way has failed."""
    decision = Decision(
        failed.place, "it runs only with array API dispatch", known=False
    )
    if failed.route is Route.FIT:
        decision = sklearns_own_route(facts, failed.place)
    return None if decision.place is HOST else _completed(facts, decision)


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
    X, free = X._replace(arrived=False), free_memory(place) if needs_room else None
    if X.dtype == "float64" and not has_float64(place):
        X = X._replace(dtype="float32")
    if fits_whole(X, free):
        return decision._replace(peak_memory=X.nbytes)
    row_bytes = X.nbytes // X.shape[0]
    rows = rows_that_fit(4 * row_bytes, free)  # the later steps need room too
    return decision._replace(
        batch_size=rows, streams=True, peak_memory=rows * row_bytes
    )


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
        return Decision(HOST, X.unsent) if X.unsent else ON_HOST
    supported = (
        dispatch.METRICS_ON_DEVICE if is_metric else dispatch.FUNCTIONS_ON_DEVICE
    )
    if is_lost_in_fork(X.place):
        return FORKED._replace(fallback=not (is_metric or X.offloaded))
    if X.is_complex:
        return Decision(HOST, "X is complex")
    reason: str | None
    narrowed = not has_float64(X.place)
    is_dense = not (X.sparse or X.traced or is_lazy(X.place))
    is_ours = is_dense and _algorithms.find_function(
        name, arguments, narrowed, X.offloaded
    )
    if X.offloaded:
        work = [function_work(name, arguments, X.shape, X.dtype)] if is_ours else []
        reason = why_not_sent(X, work) if work else f"{NO_SUPPORT} for these arguments"
        if reason is not None:
            return Decision(HOST, reason)
    if is_ours:
        return Decision(X.place, "our array code computes it there", route=Route.KERNEL)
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
    return Decision(HOST, reason, fallback=not is_metric)


_MAX_DECISIONS = 1000
_MAX_MEMORY = 1 << 20  # bytes. A larger call may need batches, and can afford to ask.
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
    key: Any = cls, method, arrays, choices, declaration_for(cls, owner)
    return key, _DECISIONS.get(key)


def remember_decision(key: Hashable, decision: Decision) -> None:
    """Keep a decision for the next call that has its key."""
    if decision.route is Route.DIRECT and (decision.peak_memory or 0) <= _MAX_MEMORY:
        if len(_DECISIONS) >= _MAX_DECISIONS:
            _DECISIONS.clear()
        _DECISIONS[key] = decision
