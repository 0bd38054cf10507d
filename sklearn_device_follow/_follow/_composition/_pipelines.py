"""Run a pipeline, whose ``MoveTo`` steps move X when and as the next step needs it."""

from dataclasses import replace
from functools import partial
from typing import Any

from ..._arrays._dtypes import NUMPY
from ..._arrays._frames import library_of
from ..._arrays._move import move
from ..._arrays._operations import is_dense_numeric
from ..._arrays._placement import HOST, Placement, has_float64, locate
from .._execution._call import Call
from .._execution._context import CONTEXT, PipelineState
from .._execution._executor import run_if_room, run_on_host
from .._execution._outputs import deliver, move_result, widened
from .._execution._source import DeferredSource, Source
from .._hooks import accelerator
from .._policy._decision import decide_move
from .._policy._facts import Data, Decision, describe
from .._policy._fit_info import has_device_arrays
from .._policy._kinds import Kind, is_estimator, state_of, step_calls, traits_of
from .._sklearn_compat.outputs import outputs_frames
from ._plan import Surroundings, host_throughout, plan, planned_kind


def relay(call: Call) -> Any:
    """Run a method that only calls the same method of the estimator that it holds."""
    context = call.context(output=call.output, pipeline=call.pipeline)
    return call.run(call.values, context)


def run_pipeline(call: Call) -> Any:
    """Run a pipeline. Its steps take X and the targets from where they are."""
    pipeline, outer = call.estimator, call.pipeline
    # A step whose output is in the cache is not called, so no output may wait.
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
    output = (
        widened(output) if state.narrowed and source.logical_place is HOST else output
    )
    return (output, *result[1:]) if is_pair else output


def _has_narrowing_step(call: Call, state: PipelineState) -> bool:
    data = call.data()
    steps = (s for _, s, _ in state.calls() if traits_of(type(s)).kind is Kind.MOVER)
    return data is not None and any(
        narrows(step, data, step._destination(data.place)[0]) for step in steps
    )


def run_mover(call: Call) -> Any:
    """Run a method of a MoveTo step, which comes back to ``send`` for its move."""
    return call.run(call.values, call.context())


def narrows(step: Any, X: Data, place: Placement) -> bool:
    """Tell whether a step makes float32 of float64 for no reason but its place."""
    is_wide = X.dtype == "float64" or (X.dtype is None and X.place is HOST)
    return is_wide and step.dtype is None and not (has_float64(place) or step._narrowed)


def is_narrowing_followed(step: Any) -> bool:
    """Tell whether the steps after this one know that its float32 is for float64."""
    call = _call_of(step)
    return call is not None and call.narrowed


def selects_by_name_next(step: Any) -> bool:
    """Tell whether the step after this one is a ``ColumnTransformer``."""
    call = _call_of(step)
    following = _next_call(call) if call else None
    return following is not None and "transformers" in state_of(
        _first_step(*following)[0]
    )


def is_frame_passed_on(step: Any) -> bool:
    """Tell whether the next step gets this one's data frame, and not an array."""
    call = _call_of(step)
    return call is not None and step.dtype is None and _next_step_needs_frame(call)


def _call_of(step: Any) -> Call | None:
    context = CONTEXT.get()
    return context.call if context and context.estimator is step else None


def send(step: Any, X: Any) -> Any:
    """Do a MoveTo step's move, or leave it to the next step."""
    call = _call_of(step)
    if call is not None and call.X is not X:  # a subclass has changed it, say
        call = None
    data = (call.data() if call else None) or describe(X, locate(X))
    place, dtype = step._destination(data.place)
    cast = data._replace(dtype=dtype) if dtype else data
    moved = cast._replace(place=place, arrived=False)
    following = _next_call(call) if call else None
    waits = False  # whether the next step would bring X straight back from the device
    if call and following and place not in (HOST, data.place) and not data.sparse:
        waits = _starts_on_host(*following, moved, call)
    decision = decide_move(cast, place, step.densify, needs_room=not waits)
    if call is not None:
        call.decision = decision
    if decision.fallback:
        to_host = partial(move, X, HOST, "X", dtype)
        return run_on_host(type(step), place, decision, to_host)
    if call is None:
        return move(X, place, "X", dtype, densify=step.densify)

    state, source, result = call.pipeline, None, None
    is_narrowed = narrows(step, data, place)
    is_array_like = not (data.sparse or isinstance(X, list | tuple))
    if (
        place is HOST
        and locate(X) is HOST
        and not dtype
        and _next_step_needs_frame(call)
    ):
        result = X
    elif following and is_array_like and place not in (HOST, locate(X)):
        source = _defer_move(call, moved, dtype, decision, waits)
        if source is not None:
            result = source if isinstance(source, DeferredSource) else source.value

    def move_to(place: Placement) -> Any:
        if not is_array_like:
            return move(X, place, "X", dtype, densify=step.densify)
        return call.array_at(place, dtype)

    if result is None:
        result = run_if_room(type(step), place, data.nbytes, move_to)
        if is_narrowed and is_array_like and locate(result) is place:
            source = _rounded_copy(result, X)
    if state is not None:
        state.sources.forget(result)
        if source is not None and source.value is not None:
            state.sources.add(source)
        state.narrowed = is_narrowed or (state.narrowed and state.joins)
    return result


def _rounded_copy(copy: Any, X: Any) -> Source:
    """Return the source of a float32 copy, whose host steps get the float64 values."""
    if locate(X) is not HOST:
        return Source.of(copy)
    return Source.of(
        copy,
        original=X,
        fetch=lambda place, _: move(X, HOST, "X") if place is HOST else None,
    )


def _defer_move(
    call: Call, X: Data, dtype: str | None, decision: Decision, waits: bool
) -> Source | None:
    """Return what to give the next step in place of the whole X on the device.

    That is X on the host, or the accelerator's stand-in, or None to move X now.
    """
    place = X.place
    if dtype and dtype not in NUMPY:
        return None
    if not dtype and _next_step_needs_frame(call):
        return replace(call.source, logical_place=place)
    deferred = accelerator(place).defer_move(call, X, dtype, decision)
    if deferred is not None or not waits:
        return deferred
    waiting = call.array_at(HOST, dtype)
    if not is_dense_numeric(waiting):
        return None
    # A search that shares X may have it on the device, or do well to put it there.
    source = call.source
    fetch = (
        (lambda place, _: source.at(place, dtype)) if source.whole is not None else None
    )
    return Source.of(waiting, place, fetch=fetch)


def _next_call(call: Call) -> tuple[Any, str] | None:
    """Return the pipeline's next step and its method, if the move can be left to it."""
    state = call.pipeline
    later = state.calls_after(call.estimator) if state and state.defers else None
    return later[0][1:] if later else None


def _first_step(estimator: Any, method: str) -> tuple[Any, str]:
    """Return the estimator that gets X first, looking into pipelines."""
    while traits_of(type(estimator)).kind is Kind.PIPELINE and estimator.memory is None:
        if not (calls := step_calls(estimator, method)):
            break
        _, estimator, method = calls[0]
    return estimator, method


def _next_step_needs_frame(call: Call) -> bool:
    """Tell whether the next step needs the names and the index of X."""
    if not library_of(call.X) or (following := _next_call(call)) is None:
        return False
    step, _ = _first_step(*following)
    if not call.fits and "feature_names_in_" in state_of(step):
        return True
    is_meta = traits_of(type(step)).kind is Kind.META
    parts = filter(is_estimator, step.get_params().values()) if is_meta else ()
    return any(map(outputs_frames, (step, *parts)))


def _starts_on_host(step: Any, method: str, X: Data, call: Call) -> bool:
    """Tell whether a step would bring a device X to the host before any use."""
    step, method = _first_step(step, method)
    if not call.fits and has_device_arrays(step):  # the usual case, told quickly
        return False
    if not hasattr(step, method) and method != "fit_transform":
        return False
    if planned_kind(step, method) in (Kind.UNION, Kind.PIPELINE, Kind.MOVER):
        return False
    around = Surroundings(call.values.get(call.y_key))
    return host_throughout(plan(step, method, X, around)) is not None
