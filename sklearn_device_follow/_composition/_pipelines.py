"""Run and plan pipelines, and the wrappers that only pass a call on."""

from typing import Any

from .._arrays._placement import HOST
from .._execution._call import Call
from .._execution._context import PipelineState
from .._execution._outputs import move_result, move_transformed, widened
from .._policy._kinds import Kind, state_of, step_calls, traits_of
from .._sklearn_compat.classes import FITS
from ._movers import narrows
from ._plan import Plan, Surroundings, Variants, plan, planner


def relay(call: Call) -> Any:
    """Run a method that only calls the same method of the estimator that it holds."""
    context = call.context(output=call.output, pipeline=call.pipeline)
    return call.run(call.values, context)


@planner(Kind.WRAPPER)
def _plan_wrapper(wrapper: Any, method: str, X: Variants, around: Surroundings) -> Plan:
    inner = wrapper.estimator if method in FITS else wrapper._active
    return plan(inner, method, X, around._replace(name=None))


@planner(Kind.FROZEN)
def _plan_frozen(frozen: Any, method: str, X: Variants, around: Surroundings) -> Plan:
    inner = state_of(frozen)["estimator"]
    if method in FITS:  # it is not fitted again, so what matters is its use
        method = "transform" if hasattr(inner, "transform") else "predict"
    return plan(inner, method, X, around._replace(name=None))


def run_pipeline(call: Call) -> Any:
    """Run a pipeline. Its steps take X and the targets from where they are."""
    pipeline, outer = call.estimator, call.pipeline
    # A step whose output is in the cache is not called, so it can leave no handoff.
    state = PipelineState(pipeline.memory is None, outer, pipeline, call.method.name)
    state.narrowed = call.narrowed
    values = call.values
    if not state.defers:
        if call.is_waiting:
            values = call.with_X(call.X_at(call.origin or HOST))
        state.narrowed |= _has_narrowing_step(call, state)
    result = call.run(values, call.context(output=call.output, pipeline=state))
    if not call.transforms:
        return move_result(call, result)
    if outer is not None:
        outer.narrowed |= state.narrowed
    handoff = state.handoff_for(result[0] if type(result) is tuple else result)
    if handoff is None:
        return result
    result = move_transformed(call, result, handoff)
    return widened(result) if state.narrowed and handoff.place is HOST else result


def _has_narrowing_step(call: Call, state: PipelineState) -> bool:
    data = call.data()
    steps = (s for _, s, _ in state.calls() if traits_of(type(s)).kind is Kind.MOVER)
    return data is not None and any(
        narrows(step, data, step._destination(data.place)[0]) for step in steps
    )


@planner(Kind.PIPELINE)
def _plan_pipeline(
    pipeline: Any, method: str, X: Variants, around: Surroundings
) -> Plan:
    calls = step_calls(pipeline, method)
    for position, (name, step, step_method) in enumerate(calls):
        here = around._replace(
            name=name,
            later_steps=tuple(later for _, later, _ in calls[position + 1 :]),
            values=None if position else around.values,
            preprocessed=around.preprocessed or (around.in_folds and position > 0),
        )
        X = yield from plan(step, step_method, X, here)
    return X
