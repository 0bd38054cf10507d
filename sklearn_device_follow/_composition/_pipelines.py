"""Run pipelines, and the wrappers that only pass a call on."""

from typing import Any

from .._arrays._placement import HOST
from .._execution._call import Call
from .._execution._context import PipelineState
from .._execution._outputs import deliver, move_result, widened
from .._policy._kinds import Kind, traits_of
from ._movers import narrows


def relay(call: Call) -> Any:
    """Run a method that only calls the same method of the estimator that it holds."""
    context = call.context(output=call.output, pipeline=call.pipeline)
    return call.run(call.values, context)


def run_pipeline(call: Call) -> Any:
    """Run a pipeline. Its steps take X and the targets from where they are."""
    pipeline, outer = call.estimator, call.pipeline
    # A step whose output is in the cache is not called, so each output must go home.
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
    is_pair = type(result) is tuple  # from fit_resample
    source = state.sources.find(result[0] if is_pair else result)
    if source is None:
        return result
    output = deliver(call, source)
    output = widened(output) if state.narrowed and source.home is HOST else output
    return (output, *result[1:]) if is_pair else output


def _has_narrowing_step(call: Call, state: PipelineState) -> bool:
    data = call.data()
    steps = (s for _, s, _ in state.calls() if traits_of(type(s)).kind is Kind.MOVER)
    return data is not None and any(
        narrows(step, data, step._destination(data.place)[0]) for step in steps
    )
