"""Time a call and count its bytes, for the profiles that are open."""

import sys
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

from ..._arrays._config import setting
from ..._arrays._placement import HOST, wait_for
from ..._arrays._transfers._observers import OBSERVERS, Observer, open_observers
from .._execution._call import Call
from .._execution._compute import MethodTask
from .._policy._facts import Decision
from .._policy._kinds import Kind, is_estimator, learnt_state, state_of
from .._policy._routing import ON_HOST
from ._plan import Step, Surroundings, plan, plan_candidates
from ._report import Row

_COMPUTING = (Kind.COMPUTES, Kind.FUNCTION, Kind.MOVER)
_HANDS_ON = Decision(HOST, "it hands X to other estimators, and does the rest itself")


def is_profiling() -> bool:
    """Tell whether a ``profile`` block is open."""
    return any(o.rows is not None for o in open_observers())


def profiled(handler: Callable[[Call], Any], call: Call, kind: Kind | None) -> Any:
    """Run a call, and add its row and those of the calls inside it to the profiles."""
    if (outer := call.enclosing and call.enclosing.call) and kind in _COMPUTING:
        result = handler(call)  # super(), or a part of a mixin's method: one row
        _pass_decision_up(call, outer)
        return result

    before, observers = OBSERVERS.get(), open_observers()
    profiles = [o for o in observers if o.rows is not None]
    inner: list[Row] = []
    own = Observer(rows=inner)
    if call.origin is not None and call.origin is not HOST:
        wait_for(
            call.origin, call.X
        )  # so that earlier work is not put down to this call
    start = time.perf_counter()
    try:
        OBSERVERS.set([*(o for o in observers if o.rows is None), own])
        result = handler(call)
        place = call.decision.place if call.decision else call.origin
        if place is not None and place is not HOST:
            wait_for(place, [result, *learnt_state(call.estimator).values()])
        return result
    finally:
        OBSERVERS.set(before)
        seconds = time.perf_counter() - start
        rows = _rows(call, kind, inner, seconds, sum(t.nbytes for t in own.transfers))
        if own.host_seconds > 0 and rows and rows[-1].placement is not HOST:
            rows[-1] = replace(rows[-1], _host_seconds=own.host_seconds)
        for profile in profiles:
            assert profile.rows is not None
            profile.rows.extend(rows)


def _pass_decision_up(call: Call, parent: Call) -> None:
    """Let a row show where the real work was done: on the host, if any of it was."""
    inner, outer = _shown(call), parent.inner_decision
    if outer is not None and outer.is_trivial:
        outer = None
    if inner is not None and (outer is None or (inner.fallback and not outer.fallback)):
        parent.inner_decision = inner


def _shown(call: Call) -> Decision | None:
    if call.decision is not None and call.decision.fallback:
        return call.decision
    return call.inner_decision or call.decision


def _rows(
    call: Call, kind: Kind | None, inner: list[Row], seconds: float, nbytes: int
) -> list[Row]:
    decision = _shown(call)
    hands_on = kind not in _COMPUTING and (decision is None or bool(inner))
    if kind is Kind.COMPUTES and decision is not None and decision.place is HOST:
        is_same = ON_HOST.reason, decision.reason  # as for the trees of a forest
        inner = [row for row in inner if row.nbytes or row.reason not in is_same]
    elif kind is Kind.META or (kind is None and inner):
        inner = _as_planned(call, inner)
    # The time of a pipeline or a scorer is counted in the row of what called it.
    has_own_work = kind is Kind.META or (kind is None and _is_outermost(call))
    if hands_on and not (nbytes or has_own_work):
        return inner
    if hands_on:
        decision = _HANDS_ON
    elif decision is None:
        raised = call.X is not None and sys.exception() is not None
        reason = "it raised an error" if raised else "it has no X to move"
        decision = Decision(call.origin or HOST, reason)
    seconds = max(0.0, seconds - sum(row.seconds or 0 for row in inner))
    batches = decision.batches((getattr(call.X, "shape", None) or (0,))[0])
    name, method = _name(call, kind), call.method.name
    owner = name if kind is None else type(call.estimator).__name__
    row = Row(name, method, *decision[:3], seconds, nbytes, batches, estimator=owner)
    return [*inner, row]


def _is_outermost(call: Call) -> bool:
    return call.parent is None or call.parent.call is None


def _is_idle(row: Row) -> bool:
    return row.reason == ON_HOST.reason and not row.nbytes


def _as_planned(call: Call, rows: list[Row]) -> list[Row]:
    """Give the steps that a meta-estimator ran on host data their real reasons.

    Its own helpers, such as a label encoder, are left out.
    """
    data, estimator = call.data(), call.values.get("estimator")
    if data is None or not any(map(_is_idle, rows)):
        return rows
    steps: Iterator[Step]
    if is_estimator(call.estimator):
        steps = plan(call.estimator, "fit", data, Surroundings())
    elif is_estimator(estimator):
        steps = plan_candidates(estimator, [], data, Surroundings())
    else:
        return rows
    planned: dict[str, Decision] = {}
    for step in steps:
        if step.name not in planned or step.decision.place is HOST:
            planned[step.name] = step.decision
    found = []
    for row in rows:
        decision = planned.get(row.step)
        if _is_idle(row) and decision is not None and decision.place is HOST:
            row = replace(row, reason=decision.reason, remedy=decision.remedy)
        if decision is not None or not _is_idle(row):
            found.append(row)
    return found


def _name(call: Call, kind: Kind | None) -> str:
    if kind is None:
        return call.method.function.__qualname__.partition(".")[0]
    return call.step_name or type(call.estimator).__name__


_SCALARS = frozenset({bool, float, int, str})
_DECISIONS: dict[Hashable, Decision] = {}
_MOST_DECISIONS = 1000


def decision_for_host_call(call: Call) -> Decision:
    """Return the decision that ``explain`` has, for a call that was not worth one.

    Deciding takes as long as such a call, so calls that are alike share a decision.
    """
    if setting("offload_to") is None:
        return ON_HOST
    X, shape = call.X, tuple(getattr(call.X, "shape", None) or (0,))
    data = type(X), int(shape[0]).bit_length(), shape[1:], getattr(X, "dtype", None)
    parameters = [
        value if type(value) in _SCALARS else type(value)
        for name, value in state_of(call.estimator).items()
        if name[-1] != "_"
    ]
    limits = tuple(map(setting, ("offload_to", "offload_min_bytes", "accelerate")))
    key: Any = (
        type(call.estimator),
        call.method.name,
        data,
        limits,
        *call.values,
        *parameters,
    )
    if (decision := _DECISIONS.get(key)) is None:
        if len(_DECISIONS) > _MOST_DECISIONS:
            _DECISIONS.clear()
        decision = _DECISIONS[key] = MethodTask(call).decision
    return decision
