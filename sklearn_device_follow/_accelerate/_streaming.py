"""Run a call in batches, and pass batches from one step of a pipeline to the next."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from .._arrays._errors import is_out_of_memory
from .._arrays._move import move
from .._arrays._operations import (
    Array,
    copy_of,
    dtype_of,
    is_array,
    is_dense_numeric,
)
from .._arrays._placement import (
    HOST,
    Placement,
    compiles_shapes,
    locate,
)
from .._follow.interface import (
    Call,
    Data,
    Decision,
    Facts,
    OutputDevice,
    Route,
    Source,
    decide,
    facts_of,
    feature_names,
    is_sklearns_own,
    output_dtype,
    outputs_frames,
    owner_of,
    state_of,
    traits_of,
)
from ._algorithms._batches import Batches, in_batches_of, is_offloaded, padded_rows_of
from ._algorithms._specs import is_covered
from ._batch_sizes import Batching, batching_of, padded_rows
from ._folds import summaries, summaries_after
from ._offloading import as_caller_sees, as_offloaded
from ._own_code import apply_set_output, ignores_names

RunWhole = Callable[[Call, Decision], Any]


class BatchCall(Call):
    """A call for some rows of another call's X, outside any pipeline."""

    names_checked = True

    def __init__(self, whole: Call, X: Any) -> None:
        vars(self).update(vars(whole))
        self._whole, self.values = whole, whole.with_X(X)
        self.pipeline, self.shared = None, ()
        self.locate_X(X)

    @property
    def output(self) -> OutputDevice:
        return self._whole.output


def batches_of(
    call: Call, facts: Facts, place: Placement, batching: Batching
) -> Batches:
    """Return X in the batches that were decided."""
    assert facts.X is not None
    size = batching.batch_size or facts.X.shape[0]
    if isinstance(call.X, Batches):
        X = dataclasses.replace(call.X, batch_size=min(size, call.X.batch_size))
        return X.moved_to(place)
    return deferred_copy(
        call.X,
        facts.X._replace(place=place),
        size,
        streams=batching.streams,
        X_at=call.X_at,
        cache=summaries(call),
    )


def next_decision(call: Call, X: Data) -> Decision | None:
    """Decide for the pipeline's next step and such an X, if it is scikit-learn's."""
    state = call.pipeline
    later = state.calls_after(call.estimator) if state and state.defers else None
    if not later or not traits_of(type(state and state.pipeline)).is_sklearns:
        return None
    _, step, method = later[0]
    if not (is_sklearns_own(step) and hasattr(step, method)):
        return None
    owner, rest = owner_of(type(step), method), tuple(s[1:] for s in later[1:])
    return decide(
        facts_of(step, method, owner, False, as_caller_sees(X), None, {}, rest)
    )


def next_step_reads_batches(call: Call, X: Data) -> bool:
    """Tell whether the next step of the pipeline would read such an X in batches."""
    X = X._replace(arrived=False, on_host=False, frame=False)
    decision = next_decision(call, X)
    return bool(
        decision and (batching_of(decision).batch_size or decision.route is Route.PARTS)
    )


def run_in_batches(
    call: Call, facts: Facts, decision: Decision, run_whole: RunWhole
) -> Any:
    """Return the output for all the batches, or a ``Batches`` for the next step."""
    assert facts.X is not None
    if not ignores_names(facts):
        feature_names(call)
    batching = batching_of(decision)
    X = batches_of(call, facts, decision.place, batching)

    def run(batch: Array) -> Any:
        batch = copy_of(batch) if facts.overwrites else batch
        output = run_whole(BatchCall(call, batch), decision)
        is_table = facts.method == "transform" and not is_array(output)
        return move(output, HOST, "X") if is_table else output  # from set_output

    if facts.method == "transform" and not outputs_frames(call.estimator):
        on_host = functools.partial(_whole_on_host, call, facts, X, run_whole)
        if (
            lazy := _deferred_output(call, facts, decision, X, run, on_host)
        ) is not None:
            return lazy
    to_host = batching.spills or (call.output is HOST and not call.transforms)
    batches: Iterable[tuple[slice, Array]] = X.batches()
    if compiles_shapes(X.place):
        padded = (slice(r.start, r.start + padded_rows(_count(r))) for r in X.slices())
        batches = zip(X.slices(), map(X.read, padded), strict=True)
    outputs = [_trimmed(run(batch), _count(rows), to_host) for rows, batch in batches]
    return apply_set_output(call, facts, decision, _joined(outputs))


def _count(rows: slice) -> int:
    return int(rows.stop - rows.start)


def _trimmed(output: Any, n_rows: int, to_host: bool) -> Any:
    if isinstance(output, tuple):
        return tuple(_trimmed(part, n_rows, to_host) for part in output)
    if to_host and locate(output) is not HOST:
        output = move(output, HOST, "the output")
    return output if output.shape[0] == n_rows else output[:n_rows, ...]


def _joined(outputs: list[Any]) -> Any:
    if isinstance(outputs[0], tuple):
        return tuple(_joined(list(parts)) for parts in zip(*outputs, strict=True))
    place = locate(outputs[0])
    if place is HOST:  # also for one, which may be a read-only view
        return np.concatenate(outputs)
    return outputs[0] if len(outputs) == 1 else place.xp.concat(outputs)


def _deferred_output(
    call: Call,
    facts: Facts,
    decision: Decision,
    X: Batches,
    run: Callable[[Array], Array],
    on_host: Callable[[], Any],
) -> Batches | None:
    """Return a transform's output as batches, if the next step can take those."""
    assert facts.X is not None
    if call.pipeline is None or not call.pipeline.calls_after(call.estimator):
        return None
    cache = summaries_after(call, X.cache)
    if "first row" not in cache:
        row = run(X.read(slice(0, 1)))
        cache["first row"] = row.shape[1], dtype_of(row)
    width, dtype = cache["first row"]
    if dtype == "float32" and output_dtype(facts, decision) == "float64":
        dtype = "float64"
    shape, size = (X.shape[0], width), X.batch_size
    data = in_batches_of(
        facts.X._replace(place=X.place, dtype=dtype, shape=shape), size
    )
    if not next_step_reads_batches(call, data):
        return None
    whole = functools.cache(lambda: run(X.read(slice(0, shape[0]))))  # for many passes

    def read(rows: slice) -> Array:
        return whole() if rows == slice(0, shape[0]) else run(X.read(rows))

    return Batches(
        X.place,
        X.place,
        fetch=lambda place, _: on_host() if place is HOST else None,
        is_fold=X.is_fold,
        cache=cache,
        read=read,
        shape=shape,
        dtype=dtype,
        batch_size=size,
    )


def _whole_on_host(call: Call, facts: Facts, X: Batches, run_whole: RunWhole) -> Any:
    whole = X.at(HOST)
    if facts.overwrites:  # the batches may yet be read again
        whole = np.array(move(whole, HOST, "X"))
    return run_whole(BatchCall(call, whole), Decision(HOST, "a later step is there"))


def deferred_copy(
    X: Any,
    data: Data,
    batch_size: int,
    *,
    streams: bool,
    X_at: Callable[[Placement], Array],
    cache: dict[Hashable, Any] | None,
    cast: str | None = None,
) -> Batches:
    """Return X as it would be in ``data.place``.

    ``X_at`` moves the whole of X. Unless X ``streams``, that is done when the first
    batch is read. ``cast`` is the dtype that it gives X, if any.
    """
    place = data.place
    whole = functools.cache(lambda: X_at(place))
    may_move_whole = [not streams or locate(X) is place]

    def read(rows: slice) -> Array:
        # Slicing on the device would compile a program for the shape of this X.
        is_odd = rows.stop > data.shape[0] or (
            rows.stop == 1 and compiles_shapes(place)
        )
        if may_move_whole[0] and not (is_odd and locate(X) is HOST):
            try:
                array = whole()
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                may_move_whole[0] = False
            else:
                return padded_rows_of(array, rows)
        return move(padded_rows_of(X, rows), place, "X", cast)

    return Batches(
        place,
        place,
        fetch=lambda place, _: X_at(HOST) if place is HOST else None,
        original=None if cast else X,
        is_fold=cache is not None,
        cache={} if cache is None else cache,
        read=read,
        shape=data.shape,
        dtype=str(data.dtype),
        batch_size=batch_size,
    )


def defer_move(
    call: Call, X: Data, dtype: str | None, decision: Decision
) -> Source | None:
    """Return a MoveTo's output in batches, or on the host if it has no room."""
    place, (batch_size, streams, _) = X.place, batching_of(decision)
    # A search keeps the summaries of a fold, so only its first fit need read it.
    cache = summaries(call) if call.fits else None
    n_rows = X.shape[0] if X.is_matrix else 0
    pads = compiles_shapes(place) and not call.fits and padded_rows(n_rows) != n_rows
    if X.is_matrix and (streams or pads or cache is not None):
        size = batch_size or n_rows
        if next_step_reads_batches(call, in_batches_of(X, size)):
            return deferred_copy(
                call.X,
                X,
                size,
                streams=streams,
                X_at=lambda place: call.array_at(place, dtype),
                cache=None if cache is None else cache.setdefault((place, dtype), {}),
                cast=dtype,
            )
    if streams and is_dense_numeric(waiting := call.array_at(HOST, dtype)):
        return Source.of(waiting, place, too_large=True)
    return None


def joins_on_device(call: Call) -> bool:
    """Tell whether offloaded branches should leave their output for the next step."""
    union, shape = call.estimator, getattr(call.X, "shape", ())
    if call.origin is not HOST or not call.transforms:
        return False
    later = call.pipeline and call.pipeline.calls_after(union)
    if not (later and is_covered(later[0][1])):
        return False
    if outputs_frames(union) or state_of(union).get("transformer_weights"):
        return False
    output = as_offloaded(Data(HOST, "float64", shape))._replace(arrived=True)
    decision = next_decision(call, output) if is_offloaded(output) else None
    return decision is not None and decision.place is not HOST
