"""Run a method that works row by row on a batch of rows at a time."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from ..._arrays._devices import compiles_shapes
from ..._arrays._move import move
from ..._arrays._operations import Array, copy_of, dtype_of, is_array
from ..._arrays._placement import HOST, locate
from ..._policy._arithmetic import output_dtype
from ..._policy._decision import decide
from ..._policy._facts import Data, Decision, Facts, Route
from ..._policy._gathering import facts_of
from ..._policy._kinds import is_sklearns_own, owner_of, traits_of
from ..._policy._memory import padded_rows
from ..._sklearn_compat.outputs import outputs_frames
from .._call import Call
from .._lazy import LazyX, lazy_copy
from ._fitted import feature_names
from ._kernel import as_asked

RunWhole = Callable[[Call, Decision], Any]

_MAX_TRANSFORMS = 64  # of one fold, whose summaries are kept


def batches_of(call: Call, facts: Facts, decision: Decision) -> LazyX:
    """Return X in the batches that were decided."""
    assert facts.X is not None
    size = decision.batch_size or facts.X.shape[0]
    if type(call.X) is LazyX:
        X = dataclasses.replace(call.X, batch_size=min(size, call.X.batch_size))
        return X.moved_to(decision.place)
    return lazy_copy(
        call.X,
        facts.X._replace(place=decision.place),
        size,
        streams=decision.streams,
        X_at=call.X_at,
        cache=call.summaries(),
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
    owner, rest = owner_of(type(step), method), tuple(s for _, s, _ in later[1:])
    return decide(facts_of(step, method, owner, False, X, None, {}, rest))


def next_step_reads_batches(call: Call, X: Data) -> bool:
    """Tell whether the next step of the pipeline would read such an X in batches."""
    X = X._replace(arrived=False, on_host=False, frame=False)
    decision = next_decision(call, X)
    return bool(decision and (decision.batch_size or decision.route is Route.PARTS))


def run_in_batches(
    call: Call, facts: Facts, decision: Decision, run_whole: RunWhole
) -> Any:
    """Return the output for all the batches, or a ``LazyX`` for the next step."""
    assert facts.X is not None
    feature_names(call)
    X = batches_of(call, facts, decision)

    def run(batch: Array) -> Any:
        batch = copy_of(batch) if facts.overwrites else batch
        output = run_whole(call.with_batch(batch), decision)
        is_table = facts.method == "transform" and not is_array(output)
        return move(output, HOST, "X") if is_table else output  # from set_output

    if facts.method == "transform" and not outputs_frames(call.estimator):
        on_host = functools.partial(_on_host, call, facts, X, run_whole)
        if (lazy := _lazy_output(call, facts, decision, X, run, on_host)) is not None:
            return lazy
    to_host = decision.spills or (call.output is HOST and not call.transforms)
    batches: Iterable[tuple[slice, Array]] = X
    if compiles_shapes(X.place):
        padded = (slice(r.start, r.start + padded_rows(_count(r))) for r in X.slices())
        batches = zip(X.slices(), map(X.read, padded), strict=True)
    outputs = [_trimmed(run(batch), _count(rows), to_host) for rows, batch in batches]
    return as_asked(call, facts, decision, _joined(outputs))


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


def _lazy_output(
    call: Call,
    facts: Facts,
    decision: Decision,
    X: LazyX,
    run: Callable[[Array], Array],
    on_host: Callable[[], Any],
) -> LazyX | None:
    """Return a transform's output as batches, if the next step can take those."""
    assert facts.X is not None
    if call.pipeline is None or not call.pipeline.calls_after(call.estimator):
        return None
    fitted, digest = call.pipeline.last_fit
    cache = _summaries_after(X.cache, digest) if fitted is call.estimator else {}
    if "first row" not in cache:
        row = run(X.read(slice(0, 1)))
        cache["first row"] = row.shape[1], dtype_of(row)
    width, dtype = cache["first row"]
    if dtype == "float32" and output_dtype(facts, decision) == "float64":
        dtype = "float64"
    shape, size = (X.shape[0], width), X.batch_size
    data = facts.X._replace(place=X.place, dtype=dtype, shape=shape, batch_size=size)
    if not next_step_reads_batches(call, data):
        return None
    whole = functools.cache(lambda: run(X.read(slice(0, shape[0]))))  # for many passes

    def read(rows: slice) -> Array:
        return whole() if rows == slice(0, shape[0]) else run(X.read(rows))

    return LazyX(
        X.place, shape, dtype, size, read, cache, on_host=on_host, streams=X.streams
    )


def _summaries_after(
    cache: dict[Hashable, Any], digest: Hashable
) -> dict[Hashable, Any]:
    """Return the summaries of a fold as a step with this fitted state transforms it."""
    transforms = cache.setdefault("transforms", {})
    if digest not in transforms and len(transforms) >= _MAX_TRANSFORMS:
        return {}
    found: dict[Hashable, Any] = transforms.setdefault(digest, {})
    return found


def _on_host(call: Call, facts: Facts, X: LazyX, run_whole: RunWhole) -> Any:
    whole = X.on_host()
    if facts.overwrites:  # the batches may yet be read again
        whole = np.array(move(whole, HOST, "X"))
    return run_whole(call.with_batch(whole), Decision(HOST, "a later step is there"))
