"""The rule for estimators that hand X to others: pipelines, unions and drivers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone

from .._arrays._dtypes import NUMPY
from .._arrays._frames import library_of
from .._arrays._move import move
from .._arrays._placement import HOST, Placement, locate
from ._answers import answer, deliver, is_dense_numeric, send_back
from ._calls import Call, all_on_host, hosted, on_host
from ._dispatch import dispatch
from ._fallback import NO_SUPPORT, falling_back, refusals_raised
from ._internals import Function, outputs_frames
from ._rows import Rows
from ._scope import Flow, Scope
from ._traits import Traits, host_only_entry, parts_of, traits_of

_GRIDS = ("param_grid", "param_distributions")


def relay(call: Call, traits: Traits) -> Any:
    """Run a method that only calls the same method of the estimator that it holds."""
    scope = Scope(call.parent, call.estimator, call.answers, call.flow)
    return call.run(call.estimator, call.values, scope)


def run_pipeline(call: Call, traits: Traits) -> Any:
    """Run a pipeline. Its steps take X and the targets from where they are."""
    pipeline = call.estimator
    defers = pipeline.memory is None  # a cached step returns without passing us
    flow = Flow(defers, call.flow)
    values = call.values
    if call.origin and (not defers or type(call.X) is Rows):
        first = next(parts_of(pipeline), None)
        wants_host = defers and first is not None and host_only_entry(first) is not None
        X = call.X_at(HOST if wants_host else call.origin)
        values = call.with_X(X)
        if wants_host:
            flow.owe(X, call.origin)
    result = call.run(
        pipeline, values, Scope(call.parent, pipeline, call.answers, flow)
    )
    if call.transforms:
        output = result[0] if type(result) is tuple else result
        return send_back(call, result, flow.owed_to(output))
    return answer(call, result)


def run_union(call: Call, traits: Traits) -> Any:
    """Run a FeatureUnion or a ColumnTransformer. See also ``join_blocks``."""
    place = call.origin or HOST
    scope = Scope(call.parent, call.estimator, flow=Flow(False, call.flow))
    values = call.with_X(call.X_at(place))
    with dispatch(None if place is HOST else True):  # for selecting columns
        return call.run(call.estimator, values, scope)


def join_blocks(join: Function, union: Any, blocks: list[Any], **kwargs: Any) -> Any:
    """Put the outputs of a union's branches side by side, wherever they are."""
    if all_on_host(blocks):
        with dispatch(None):
            return join(union, blocks, **kwargs)
    place = next(place for place in map(locate, blocks) if place is not HOST)
    dtypes = [
        locate(block)._backend.dtype_name(block.dtype)
        for block in blocks
        if (locate(block) is not HOST or is_dense_numeric(block)) and block.ndim == 2
    ]
    if len(dtypes) == len(blocks) and NUMPY.issuperset(dtypes):
        dtype = np.result_type(*dtypes).name
        return place.xp.concat([move(b, place, "X", dtype) for b in blocks], axis=1)
    with dispatch(None):
        result = join(union, [on_host(block, "X") for block in blocks], **kwargs)
    return result if scipy.sparse.issparse(result) else deliver(result, place, "X")


def run_mover(call: Call, traits: Traits) -> Any:
    """Run a MoveTo step, which needs no help but has a data frame to remember."""
    X = call.X.array if type(call.X) is Rows else call.X
    origin = call.origin or HOST
    if origin is not locate(X) and call.estimator._destination(origin)[0] is origin:
        X = call.X_at(origin)  # it was waiting on the host
    result = call.run(
        call.estimator, call.with_X(X), Scope(call.parent, call.estimator)
    )
    if call.flow is not None and call.transforms:
        call.flow.debts.pop(id(result), None)
        if library_of(X) and locate(result) is not HOST:
            call.flow.framed = result, X
    return result


def frame_behind(call: Call) -> Any:
    """Return the data frame that X was made of, if this step needs its names."""
    framed = call.flow.framed if call.flow else None
    if framed is None or framed[0] is not call.X or not outputs_frames(call.estimator):
        return None
    if call.fits or hasattr(call.estimator, "feature_names_in_"):
        return framed[1]
    return None


def run_driver(call: Call, traits: Traits) -> Any:
    """Run a search, an ensemble or the like on the host, with X left on its device."""
    driver, name = call.estimator, call.method.name
    if traits.is_search and name not in ("fit", "score"):
        return relay(call, traits)
    place, entry = call.origin or HOST, None
    if place is not HOST and call.fits:
        grids = [vars(driver).get(key) for key in _GRIDS]
        entry = host_only_throughout(driver, *grids)
    with call.named():
        values = hosted(call.values, but=call.X_key)
        with driving(place, entry):
            if entry is not None:
                values[call.X_key] = call.X_at(HOST)
            elif place is not HOST and type(call.X) is not Rows:
                X = call.X_at(place)
                # A scorer may be the user's own function, and expects a real array.
                values[call.X_key] = X if name == "score" else Rows(X, type(driver))
            owner = None if name == "score" else driver
            result = call.run(driver, values, Scope(call.parent, owner, HOST))
        if call.transforms:
            return send_back(call, result, call.origin)
        return answer(call, result)


@contextmanager
def driving(place: Placement, entry: Any) -> Iterator[None]:
    """Run host code that hands the rows of an X in ``place`` to estimators.

    ``entry`` is what ``host_only_throughout`` found. With one, the block is a fallback.
    """
    with (
        nullcontext()
        if entry is None
        else falling_back(type(entry), place, NO_SUPPORT),
        refusals_raised(),
        dispatch(None if place is HOST else False),
    ):
        yield


def host_only_throughout(estimator: Any, *grids: Any) -> Any:
    """Return an estimator that needs X on the host for every candidate, if one does.

    X then makes the trip once, and not for each fold.
    """
    entry = host_only_entry(estimator)
    if entry is None:
        return None
    searched = (
        estimator.estimator if traits_of(type(estimator)).is_search else estimator
    )
    for name, value in _choices(grids):
        try:
            candidate = clone(searched).set_params(**{name: clone(value, safe=False)})
        except (TypeError, ValueError):  # for the search itself to explain
            return None
        if host_only_entry(candidate) is None:
            return None
    return entry


def _choices(grids: Any) -> Iterator[tuple[str, Any]]:
    """Yield the listed values that could change an estimator's tags."""
    for grid in grids:
        if isinstance(grid, list):
            yield from _choices(grid)
        elif isinstance(grid, Mapping):
            for name, options in grid.items():
                for value in options if hasattr(options, "__len__") else ():
                    if isinstance(value, bool) or not isinstance(value, int | float):
                        yield name, value
