"""The three ways from one place to another, and which side of them casts."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._backends import HOST_MEMORY, Array
from ._casting import cast
from ._dtypes import DTYPES, in_numpy
from ._errors import needs_copy
from ._placement import HOST, Placement, dtypes_at, locate


def dtype_in_transit(source: Placement, target: Placement, have: str, want: str) -> str:
    """Return the dtype to cast to before a move, so that the fewest bytes cross."""
    narrows = DTYPES[want].size <= DTYPES[have].size
    # The target cannot hold the array as it is, and a cast here spares a download.
    is_near = source._memory in (HOST_MEMORY, target._memory) and source._memory
    if source is target or narrows or (is_near and have not in dtypes_at(target)):
        for dtype in want, in_numpy(want):
            if dtype in dtypes_at(source):
                return dtype
    return have


@functools.cache
def routes_between(source: Placement, target: Placement) -> tuple[tuple[str, Any], ...]:
    """Return the routes to try, each as its name and a method of ``Crossing``."""
    origin, goal = source._backend, target._backend
    if source is HOST or (target is HOST and source._memory == HOST_MEMORY):
        return (("asarray", Crossing.through_host),)
    last = "host", Crossing.through_host
    # asarray is never given another library's array: torch would read its bytes as
    # float32, and CuPy would ignore its stream. The first holds as long as we support
    # torch 2.13: https://github.com/pytorch/pytorch/issues/188128
    if origin is goal:
        return ("asarray", Crossing.within_library), last
    memories = {source._memory, target._memory}
    may_share = len(memories) == 1 or None in memories
    if may_share and not (target is HOST or origin.lazy or goal.lazy):
        return ("from_dlpack", Crossing.by_dlpack), last
    return (last,)


@dataclass(slots=True)
class Crossing:
    """One array on its way to another place. Each route returns it there."""

    array: Array
    source: Placement
    target: Placement
    device: Any  # the target's, or a layout over it
    copy: bool | None
    private: bool  # nobody else holds the array's memory
    losses: list[str]  # the rounding that casts have noted
    cast_on_host: str | None = None  # for a dtype that the target cannot hold

    def within_library(self) -> Array:
        copy = None if self.private else self.copy
        result = self.target._backend.to_device(self.array, self.device, copy)
        return _verified(result, self.array, self.target)

    def by_dlpack(self) -> Array:
        origin, goal, copy = self.source._backend, self.target._backend, self.copy
        exported, copied = origin._export(self.array)
        is_own = self.private or copied
        separate = not is_own and (copy or origin.immutable or goal.immutable)
        if copy is False and (copied or separate):
            raise needs_copy("the two libraries cannot safely share this array")
        # torch exports only from the current GPU.
        with origin.entered(self.source.device):
            result = goal.from_dlpack(exported, self.device, copy)
        if separate or (origin.immutable and not goal.immutable):
            result = goal.copy(result)
        return _verified(result, self.array, self.target)

    def through_host(self) -> Array:
        array, target, copy, private = self.array, self.target, self.copy, self.private
        if self.source is not HOST:
            array, copied = self.source._backend.to_host(array)
            if copied and copy is False:
                raise needs_copy("the array cannot be read in place")
            private = private or copied
        if (dtype := self.cast_on_host) and array.dtype.name != dtype:
            if copy is False:
                raise needs_copy("NumPy lacks its dtype")
            array, private = cast(HOST._backend, array, dtype, self.losses), True
        if target is HOST:
            is_wanted = copy and not (private and array.flags.writeable)
            return array.copy(order="K") if is_wanted else array

        if obstacle := _obstacle(array, target, copy, private):
            if copy is False:
                raise needs_copy(obstacle)
            native = None if array.dtype.isnative else array.dtype.newbyteorder("=")
            array = np.array(array, native)
        result = target._backend.from_host(array, self.device, copy)
        return _verified(result, array, target) if target._memory is None else result


def _verified(result: Array, array: Array, target: Placement) -> Array:
    found = locate(result)
    traced = found.device is None or target.device is None
    if found is not target and not (traced and found.xp is target.xp):
        raise RuntimeError(f"the result is on {found}")
    if tuple(result.shape) != tuple(array.shape):
        raise RuntimeError(f"the result has shape {result.shape}")
    return result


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
