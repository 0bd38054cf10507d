"""Apply a fitted model beside X with our own array code, whole or in batches."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from .._arrays._errors import is_final, is_out_of_memory
from .._arrays._frames import library_of
from .._arrays._move import move
from .._arrays._operations import Array, copy_of, dtype_of, is_array, is_sparse
from .._arrays._placement import (
    HOST,
    Placement,
    compiles_shapes,
    exact_arithmetic,
    is_lazy,
    locate,
    made_current,
)
from .._follow._execution._call import Call
from .._follow._execution._context import CONTEXT, CallContext
from .._follow._execution._fitted import feature_names
from .._follow._execution._labels import labels_at
from .._follow._execution._nested import on_host
from .._follow._execution._outputs import widened
from .._follow._execution._source import Fetch, Source, rows_of
from .._follow._policy._arithmetic import output_dtype
from .._follow._policy._decision import decide
from .._follow._policy._facts import Data, Decision, Facts, Route, facts_of
from .._follow._policy._kinds import is_sklearns_own, owner_of, traits_of, with_state
from .._follow._sklearn_compat.outputs import outputs_frames
from .._follow._sklearn_compat.patch_targets import FRAME_MAKER, resolve
from . import _algorithms
from ._batch_sizes import padded_rows


@contextmanager
def algorithm_modes(place: Placement) -> Iterator[None]:
    """Open the block in which our array code runs. No call inside it is followed."""
    with (
        CallContext(CONTEXT.get(), suspended=True, dispatch=False),
        made_current(place),
        exact_arithmetic(place),
    ):
        yield


def run_device_method(call: Call, facts: Facts, decision: Decision) -> Any:
    """Do what the method does, on the device."""
    estimator, method, place = call.estimator, facts.method, decision.place
    if not getattr(estimator, "prefit", False):  # a selector then needs no fit
        check_is_fitted(estimator)
    names_checked = call.is_batch or bool(library_of(call.X))
    if names_checked:
        feature_names(call)
    X = call.X_at(place)
    with algorithm_modes(place), np.errstate(all="ignore"):
        result = _algorithms.run(
            estimator,
            method,
            X,
            facts.arguments,
            decision.dtypes,
            names_checked=names_checked,
        )
    if method == "predict" and is_classifier(estimator) and locate(result) is not HOST:
        return labels_at(estimator.classes_, result, call.output)
    return result if call.is_batch else apply_set_output(call, facts, decision, result)


def apply_set_output(call: Call, facts: Facts, decision: Decision, output: Any) -> Any:
    """Make a data frame of a transform's output, if ``set_output`` asks for one."""
    if facts.method not in ("transform", "fit_transform") or not outputs_frames(
        call.estimator
    ):
        return output
    output = on_host(output, "X")
    if output_dtype(facts, decision) == "float64":
        output = widened(output)
    return resolve(FRAME_MAKER)("transform", output, call.X, call.estimator)


def recomputation(call: Call) -> Fetch | None:
    """Return a way to get a host transform's output on the device with no upload.

    There is one if its input is on the device too, and the fitted model can follow it.
    The function returns None if that fails.
    """
    estimator, method, X = call.estimator, call.method.name, call.X
    logical_place = call.source.logical_place
    if logical_place is HOST or call.method.third_party or call.narrowed:
        return None
    if method == "fit_transform":
        is_covered = _algorithms.transform_equals_fit_transform(estimator)
        # The same instance may be a later step too, and be fitted again by then.
        estimator = with_state(estimator, vars(estimator))
    else:
        is_covered = method == "transform" and _algorithms.supports(estimator, method)
    earlier = call.source.fetch if call.is_waiting and is_array(X) else None
    is_there = is_array(X) and locate(X) is logical_place and not is_sparse(X)
    if not is_covered or not (earlier or is_there) or is_lazy(locate(X)):
        return None
    on_device = None if earlier else X

    def recompute(place: Placement, dtype: str | None) -> Any:
        if place is not logical_place:
            return None
        X = earlier(place, None) if earlier else on_device
        if X is None:
            return None
        try:
            with algorithm_modes(locate(X)), np.errstate(all="ignore"):
                return _algorithms.run(estimator, "transform", X, {})
        except Exception as error:
            if is_final(error) and not is_out_of_memory(error):
                raise
            return None

    return recompute


RunWhole = Callable[[Call, Decision], Any]

_MAX_TRANSFORMS = 64  # of one fold, whose summaries are kept


def batches_of(call: Call, facts: Facts, decision: Decision) -> Source:
    """Return X in the batches that were decided."""
    assert facts.X is not None
    size = decision.batch_size or facts.X.shape[0]
    if type(call.X) is Source:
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
    owner, rest = owner_of(type(step), method), tuple(s[1:] for s in later[1:])
    return decide(facts_of(step, method, owner, False, X, None, {}, rest))


def next_step_reads_batches(call: Call, X: Data) -> bool:
    """Tell whether the next step of the pipeline would read such an X in batches."""
    X = X._replace(arrived=False, on_host=False, frame=False)
    decision = next_decision(call, X)
    return bool(decision and (decision.batch_size or decision.route is Route.PARTS))


def run_in_batches(
    call: Call, facts: Facts, decision: Decision, run_whole: RunWhole
) -> Any:
    """Return the output for all the batches, or a ``Source`` for the next step."""
    assert facts.X is not None
    feature_names(call)
    X = batches_of(call, facts, decision)

    def run(batch: Array) -> Any:
        batch = copy_of(batch) if facts.overwrites else batch
        output = run_whole(call.with_batch(batch), decision)
        is_table = facts.method == "transform" and not is_array(output)
        return move(output, HOST, "X") if is_table else output  # from set_output

    if facts.method == "transform" and not outputs_frames(call.estimator):
        on_host = functools.partial(_whole_on_host, call, facts, X, run_whole)
        if (lazy := _lazy_output(call, facts, decision, X, run, on_host)) is not None:
            return lazy
    to_host = decision.spills or (call.output is HOST and not call.transforms)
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


def _lazy_output(
    call: Call,
    facts: Facts,
    decision: Decision,
    X: Source,
    run: Callable[[Array], Array],
    on_host: Callable[[], Any],
) -> Source | None:
    """Return a transform's output as batches, if the next step can take those."""
    assert facts.X is not None
    if call.pipeline is None or not call.pipeline.calls_after(call.estimator):
        return None
    digest = call.outer and call.outer.fit_digest
    cache = _summaries_after(X.cache, digest) if digest else {}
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

    return Source(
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


def _summaries_after(
    cache: dict[Hashable, Any], digest: Hashable
) -> dict[Hashable, Any]:
    """Return the summaries of a fold as a step with this fitted state transforms it."""
    transforms = cache.setdefault("transforms", {})
    if digest not in transforms and len(transforms) >= _MAX_TRANSFORMS:
        return {}
    found: dict[Hashable, Any] = transforms.setdefault(digest, {})
    return found


def _whole_on_host(call: Call, facts: Facts, X: Source, run_whole: RunWhole) -> Any:
    whole = X.at(HOST)
    if facts.overwrites:  # the batches may yet be read again
        whole = np.array(move(whole, HOST, "X"))
    return run_whole(call.with_batch(whole), Decision(HOST, "a later step is there"))


def lazy_copy(
    X: Any,
    data: Data,
    batch_size: int,
    *,
    streams: bool,
    X_at: Callable[[Placement], Array],
    cache: dict[Hashable, Any] | None,
    cast: str | None = None,
) -> Source:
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
                return rows_of(array, rows)
        return move(rows_of(X, rows), place, "X", cast)

    return Source(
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
