"""Run a FeatureUnion or a ColumnTransformer, and join its branches."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from ..._arrays._dtypes import DTYPES, in_numpy
from ..._arrays._errors import is_final, is_out_of_memory
from ..._arrays._move import move
from ..._arrays._operations import Array, astype, is_array, is_dense_numeric
from ..._arrays._placement import (
    HOST,
    Placement,
    dtypes_at,
    exact_arithmetic,
    has_float64,
    locate,
    made_current,
)
from ...exceptions import DeviceTransferError
from .._execution._call import Call
from .._execution._context import CONTEXT, CallContext, PipelineState
from .._execution._executor import run_if_room, run_on_host
from .._execution._nested import all_on_host, on_host
from .._execution._outputs import deliver, move_output, move_transformed, widened
from .._execution._source import Source
from .._hooks import accelerator
from .._policy._facts import describe, overwrites
from .._policy._kinds import state_of, sub_estimators
from .._policy._routing import WANTS_FRAME
from .._sklearn_compat.outputs import outputs_frames
from .._sklearn_compat.patch_targets import Function
from ._plan import Surroundings, plan


def run_union(call: Call) -> Any:
    """Run a union. Each branch takes X from where it is. See also ``join_blocks``."""
    call.stack_lists()
    union, place = call.estimator, call.origin or HOST
    if place is HOST or (data := call.data()) is None:
        return _run_branches(call, call.X)
    if call.is_waiting and data.frame and outputs_frames(union):
        call.decision = WANTS_FRAME
        run = partial(_run_branches, call, call.X)
        return run_on_host(type(union), place, WANTS_FRAME, run)
    steps = plan(union, call.method.name, data, Surroundings())
    if rounded := call.rounding_fallback(data):
        call.decision = rounded
        run = partial(_run_branches, call, call.X_at(HOST))
        result = run_on_host(type(union), place, rounded, run)
    elif scope := accelerator(place).scope(call, steps):
        with scope:
            result = _run_branches(call, call.X)
    elif _may_overwrite(union):  # and so cannot be run again
        return _run_branches(call, _X_at(call, place))
    else:
        random_state = np.random.get_state()

        def run_at(where: Placement) -> Any:
            np.random.set_state(random_state)
            return _run_branches(call, _X_at(call, where))

        result = run_if_room(type(union), place, 2 * data.nbytes, run_at)
    if not (call.transforms and is_dense_numeric(result)):
        return result
    return move_transformed(call, result, place, too_large=call.source.too_large)


def _X_at(call: Call, place: Placement) -> Any:
    return call.X if locate(call.X) is place else call.X_at(place)


def _may_overwrite(estimator: Any) -> bool:
    parts = sub_estimators(estimator, ensembles=False)
    return overwrites(estimator, {}) or any(map(_may_overwrite, parts))


def _run_branches(call: Call, X: Any) -> Any:
    place, state = locate(X), PipelineState(False, call.pipeline)
    state.narrowed, state.joins = call.narrowed, accelerator(HOST).joins_on_device(call)
    # Selecting the columns of a device array needs dispatch.
    context = call.context(pipeline=state, dispatch="user" if place is HOST else True)
    with call.sharing(X, context), made_current(place):
        result = call.run(call.with_X(X), context)
    if call.pipeline is not None:
        call.pipeline.narrowed |= state.narrowed
    source = state.sources.find(result)
    return deliver(call, source) if source else result


def join_blocks(join: Function, union: Any, Xs: list[Any], **kwargs: Any) -> Any:
    """Put the outputs of a union's branches side by side, wherever they are."""
    context = CONTEXT.get()
    as_on_host = CallContext(context, dispatch="user")
    if all_on_host(Xs):
        with as_on_host:
            return join(union, Xs, **kwargs)
    state = (context and context.pipeline) or PipelineState(False)
    on_device = [block for block in Xs if locate(block) is not HOST]
    place = locate(on_device[0])
    belongs_on_host = all(map(state.sources.find, on_device))
    # A ColumnTransformer makes its sparse blocks dense if they are a small part.
    is_dense = not state_of(union).get("sparse_output_", True)
    blocks = [b.toarray() if is_dense and scipy.sparse.issparse(b) else b for b in Xs]
    data = [describe(block, place) for block in blocks]
    usable = (len(d.shape) == 2 and d.dtype in DTYPES and not d.sparse for d in data)
    if all(usable) and not outputs_frames(union):
        dtype = np.result_type(*(in_numpy(str(d.dtype)) for d in data)).name
        if (joined := _side_by_side(blocks, place, dtype)) is not None:
            state.narrowed |= dtype == "float64" and not has_float64(place)
            if belongs_on_host:
                state.sources.add(Source.of(joined, HOST))
            return joined
    blocks = [on_host(block, "X") for block in Xs]
    if state.narrowed:
        blocks = [b if b is x else widened(b) for b, x in zip(blocks, Xs, strict=True)]
    with as_on_host:
        result = join(union, blocks, **kwargs)
    if belongs_on_host or not is_array(result):
        return result
    return move_output(result, place, "X", subject=type(union))


def _side_by_side(blocks: list[Any], place: Placement, dtype: str) -> Array | None:
    """Join blocks in NumPy's dtype, unless the device would round them or is full."""

    def moved(block: Any, dtype: str | None) -> Array:
        source = accelerator(place).match_cached_fold(Source.of(block, name="X"))
        return (
            source.at(place, dtype) if source.fetch else move(block, place, "X", dtype)
        )

    with made_current(place), exact_arithmetic(place):
        try:
            if dtype in dtypes_at(place):
                blocks = [astype(moved(block, None), dtype) for block in blocks]
            else:
                blocks = [moved(block, dtype) for block in blocks]
            return place.xp.concat(blocks, axis=1)
        except Exception as error:
            is_refused = isinstance(error, DeviceTransferError) and not is_final(error)
            if is_refused or is_out_of_memory(error):
                return None
            raise
