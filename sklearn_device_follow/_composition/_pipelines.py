"""Run pipelines, unions and MoveTo steps, which pass X along."""

import weakref
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from .._arrays._dtypes import DTYPES, NUMPY, in_numpy
from .._arrays._frames import library_of
from .._arrays._move import move
from .._arrays._placement import HOST, locate
from .._execution._attempt._casts import side_by_side
from .._execution._call import Call
from .._execution._context import CONTEXT, CallContext, DeferredMove, PipelineState
from .._execution._executor import run_on_host
from .._execution._nested import all_on_host, on_host
from .._execution._outputs import move_output, move_result, move_transformed
from .._execution._shared import SharedX, can_share, fetch
from .._policy._codes import is_dense_numeric
from .._policy._decision import decide_move
from .._policy._facts import Data
from .._policy._fit_info import FIT_INFO
from .._policy._gathering import describe
from .._policy._kinds import is_estimator, state_of
from .._sklearn_compat.patch_targets import Function
from ._plan import starts_on_host, step_method


def relay(call: Call) -> Any:
    """Run a method that only calls the same method of the estimator that it holds."""
    context = call.context(output=call.output, pipeline=call.pipeline)
    return call.run(call.values, context)


def run_pipeline(call: Call) -> Any:
    """Run a pipeline. Its steps take X and the targets from where they are."""
    pipeline = call.estimator
    # A cached step returns without passing us, so its output cannot wait on the host.
    state = PipelineState(pipeline.memory is None, call.pipeline)
    state.steps, state.method = pipeline.steps, call.method.name
    values = call.values
    if call.deferred and not state.defers:
        values = call.with_X(call.X_at(call.deferred.place))
    result = call.run(values, call.context(output=call.output, pipeline=state))
    if not call.transforms:
        return move_result(call, result)
    waiting = state.deferred_move(result[0] if type(result) is tuple else result)
    return move_transformed(call, result, *waiting[1:]) if waiting else result


def run_union(call: Call) -> Any:
    """Run a FeatureUnion or a ColumnTransformer. See also ``join_blocks``."""
    call.stack_lists()
    place = call.origin or HOST
    context = call.context(
        pipeline=PipelineState(False, call.pipeline),
        dispatch="user" if place is HOST else True,  # for selecting columns
    )
    X = call.X if locate(call.X) is place else call.X_at(place)
    if not can_share(X):
        return call.run(call.with_X(X), context)
    shared = SharedX(X, call.X_key, call.shared)  # for branches that need it elsewhere
    if call.deferred:
        shared.add_copy(call.X)
    context.shared += (shared,)
    try:
        with place._backend.entered(place.device):
            return call.run(call.with_X(X), context)
    finally:
        shared.close()


def join_blocks(join: Function, union: Any, Xs: list[Any], **kwargs: Any) -> Any:
    """Put the outputs of a union's branches side by side, wherever they are."""
    as_on_host = CallContext(CONTEXT.get(), dispatch="user")
    if all_on_host(Xs):
        with as_on_host:
            return join(union, Xs, **kwargs)
    place = next(place for place in map(locate, Xs) if place is not HOST)
    dtypes = [
        locate(block)._backend.dtype_name(block.dtype)
        for block in Xs
        if (locate(block) is not HOST or is_dense_numeric(block)) and block.ndim == 2
    ]
    if len(dtypes) == len(Xs) and DTYPES.keys() >= set(dtypes):
        dtype = np.result_type(*map(in_numpy, dtypes)).name
        if (joined := side_by_side(Xs, place, dtype)) is not None:
            return joined
    with as_on_host:
        result = join(union, [on_host(block, "X") for block in Xs], **kwargs)
    return result if scipy.sparse.issparse(result) else move_output(result, place, "X")


def run_mover(call: Call) -> Any:
    """Run a method of a MoveTo step, which comes back to ``send`` for its move."""
    return call.run(call.values, call.context())


def send(step: Any, X: Any) -> Any:
    """Do a MoveTo step's move, unless the next step would only bring X back."""
    context = CONTEXT.get()
    call = context.call if context and context.estimator is step else None
    if call is not None and call.X is not X:  # a subclass has changed it
        call = None
    origin = (call.origin if call else None) or locate(X)
    place, dtype = step._destination(origin)
    data = describe(X, origin)
    decision = decide_move(data, place, step.densify)
    if call is not None:
        call.decision = decision
    if decision.fallback:
        return run_on_host(
            type(step), place, decision, lambda: move(X, HOST, "X", dtype)
        )
    if call is None or data.sparse or isinstance(X, list | tuple):
        return move(X, place, "X", dtype, densify=step.densify)

    state, waiting = call.pipeline, None
    if state is not None and _can_wait(call, state, data._replace(place=place), dtype):
        result = call.X_at(HOST, dtype) if dtype or origin is not HOST else X
        result = move(result, HOST, "X")
        if is_dense_numeric(result):
            # A job that shares X may have it on the device, or do well to put it there.
            again = None
            if call.shared:
                again = partial(fetch, call.shared, X, place, "X", dtype, call.fits)
            waiting = DeferredMove(weakref.ref(result), place, None, again)
    if waiting is None:
        result = move(call.X_at(place, dtype), place, "X")
    if state is not None:
        state.defer(result, waiting)
        if data.frame and library_of(X) and place is not HOST:
            state.framed = result, X
    return result


def _can_wait(call: Call, state: PipelineState, X: Data, dtype: str | None) -> bool:
    """Tell whether the step after a MoveTo would work on the host."""
    if X.place in (HOST, locate(call.X)):  # there is no upload to spare
        return False
    if not state.defers or (dtype and dtype not in NUMPY):
        return False
    steps = [step for _, step in state.steps if is_estimator(step)]
    positions = [i for i, step in enumerate(steps[:-1]) if step is call.estimator]
    if len(positions) != 1:
        return False
    following = steps[positions[0] + 1]
    if not call.fits and state_of(following).get(FIT_INFO, {}).get("resident"):
        return False  # the usual case, in short
    method = step_method(state.method, is_last=following is state.steps[-1][1])
    if not hasattr(following, method) and method != "fit_transform":
        return False
    # In a search, a model on the host serves one fold, and is not worth a copy.
    seen = call.data()
    X = X._replace(dtype=dtype or X.dtype, on_host=bool(seen and seen.on_host))
    return starts_on_host(following, method, X, call.values.get(call.y_key))
