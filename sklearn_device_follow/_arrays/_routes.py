"""The three ways from one place to another, and which of them suit a pair."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._backends import HOST_MEMORY, Array
from ._casting import cast
from ._dtypes import DTYPES, NUMPY
from ._errors import Refusal, needs_copy
from ._placement import HOST, Placement, locate

# A route takes the array, its plan, `copy`, whether the array is ours alone, and a
# list in which to note rounding.
Route = Callable[[Array, "MovePlan", bool | None, bool, list[str]], Array]


@dataclass(frozen=True, slots=True)
class MovePlan:
    """How one dtype gets from one place to another."""

    source: Placement
    target: Placement
    dtype: str  # of the result
    crossing: str  # the dtype in transit
    cast_at_source: bool
    cast_on_host: bool
    routes: tuple[tuple[str, Route], ...]
    casts: bool
    device: Any  # the target's, or a layout over it


@functools.cache
def make_plan(
    source: Placement,
    have: str,
    target: Placement,
    requested: str | None,
    mode: Hashable,
) -> MovePlan:
    """Choose the result's dtype, the side that casts, and the routes to try.

    ``mode`` is the state on which the target's dtypes depend.
    """
    origin, goal = source._backend, target._backend
    if have not in DTYPES:
        raise Refusal(f"its dtype {have} has no equal elsewhere. Cast it first.")
    available = goal.dtypes(target.device)
    want = goal.nearest_dtype(target.device, requested or have)
    at_source = on_host = False
    if want != have:
        early = DTYPES[want].size <= DTYPES[have].size
        # Within one GPU no bytes cross, so any cast there beats a trip to the host.
        stays = have not in available and source._memory == target._memory is not None
        if source is target:
            at_source = True
        elif source._memory == HOST_MEMORY and origin is not goal:
            on_host = early or have not in available
        elif (early or stays) and want in origin.dtypes(source.device):
            at_source = True
        else:
            on_host = have not in available
    # A download carries the source's dtype, whatever the host then makes of it.
    cast_before = at_source or (on_host and source._memory == HOST_MEMORY)
    crossing = want if cast_before else have

    routes: list[tuple[str, Route]] = []
    if source is HOST or (target is HOST and source._memory == HOST_MEMORY):
        routes.append(("asarray", _through_host))
    else:
        if origin is goal and not on_host:
            routes.append(("asarray", _within_library))
        # asarray is never given another library's array: torch would read its bytes
        # as float32, and CuPy would ignore its stream. The first holds as long as we
        # support torch 2.13: https://github.com/pytorch/pytorch/issues/188128
        elif not (target is HOST or on_host or origin.lazy or goal.lazy):
            memories = {source._memory, target._memory}
            if len(memories) == 1 or None in memories:
                routes.append(("from_dlpack", _by_dlpack))
        routes.append(("host", _through_host))
    return MovePlan(
        source,
        target,
        want,
        crossing,
        at_source,
        on_host,
        tuple(routes),
        want != have,
        target.device,
    )


def _within_library(
    array: Array, plan: MovePlan, copy: bool | None, private: bool, losses: list[str]
) -> Array:
    backend = plan.target._backend
    result = backend.to_device(array, plan.device, None if private else copy)
    return _verified(result, array, plan)


def _by_dlpack(
    array: Array, plan: MovePlan, copy: bool | None, private: bool, losses: list[str]
) -> Array:
    origin, goal = plan.source._backend, plan.target._backend
    exported, copied = origin._export(array)
    separate = not (private or copied) and (copy or origin.immutable or goal.immutable)
    if copy is False and (copied or separate):
        raise needs_copy("the two libraries cannot safely share this array")
    # torch exports only from the current GPU.
    with origin.entered(plan.source.device):
        result = goal.from_dlpack(exported, plan.device, copy)
    if separate or (origin.immutable and not goal.immutable):
        result = goal.copy(result)
    return _verified(result, array, plan)


def _through_host(
    array: Array, plan: MovePlan, copy: bool | None, private: bool, losses: list[str]
) -> Array:
    source, target = plan.source, plan.target
    if source is not HOST:
        array, copied = source._backend.to_host(array)
        if copied and copy is False:
            raise needs_copy("the array cannot be read in place")
        private = private or copied
    backend = target._backend
    if plan.cast_on_host or plan.crossing not in NUMPY:
        # NumPy has no bfloat16, so that passes the host as float32.
        dtype = plan.dtype if plan.dtype in NUMPY else "float32"
        if HOST._backend._dtype_name(array.dtype) != dtype:
            if copy is False:
                raise needs_copy(f"NumPy has no {plan.crossing}")
            array, private = cast(HOST._backend, array, dtype, losses), True
    if target is HOST:
        shared = not (private and array.flags.writeable)
        return array.copy(order="K") if copy and shared else array

    obstacle = _obstacle(array, target, copy, private)
    if obstacle:
        if copy is False:
            raise needs_copy(obstacle)
        native = None if array.dtype.isnative else array.dtype.newbyteorder("=")
        array = np.array(array, native)
    result = backend.from_host(array, plan.device, copy)
    return _verified(result, array, plan) if target._memory is None else result


def _obstacle(
    array: Array, target: Placement, copy: bool | None, private: bool
) -> str | None:
    """Say why a library must not be handed this very NumPy array."""
    flags = array.flags
    if not (array.dtype.isnative and flags.aligned):
        return "its byte order or alignment is not the machine's"
    # torch has no negative strides, and given one by DLPack it aborts the process:
    # https://github.com/pytorch/pytorch/issues/188023
    # NumPy's flags ignore the stride of an axis of length one, so we look at each.
    size = array.itemsize
    for stride in array.strides:
        if stride < 0 or stride % size:
            return "its strides are negative or uneven"
    if target._backend.immutable:
        # JAX aliases a NumPy array even with may_alias=False. Once that is mended, it
        # can make the copy itself: https://github.com/jax-ml/jax/issues/37830
        return None if private else "an immutable result would change with its source"
    if target._memory == HOST_MEMORY or target._memory is None:
        # Needed until torch has read-only tensors. A write to a read-only memory map
        # kills the process: https://github.com/pytorch/pytorch/issues/46741
        if not flags.writeable or not (flags.forc or all(array.strides)):
            return "a write to the result would reach read-only or repeated memory"
        if copy and not private:
            return "a copy was asked for"
    return None


def _verified(result: Array, array: Array, plan: MovePlan) -> Array:
    found = locate(result)
    traced = found.device is None or plan.target.device is None
    if found is not plan.target and not (traced and found.xp is plan.target.xp):
        raise RuntimeError(f"the result is on {found}")
    if tuple(result.shape) != tuple(array.shape):
        raise RuntimeError(f"the result has shape {result.shape}")
    return result
