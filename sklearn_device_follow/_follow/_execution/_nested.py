"""Find and move device arrays, also inside the lists and dicts of an argument."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..._arrays._containers import stacked
from ..._arrays._move import bring
from ..._arrays._placement import HOST, Placement, locate
from ._source import Source

_MAX_DEPTH = 5
_MAX_ITEMS = 64  # of a longer container, the first item speaks for the rest
_CONTAINERS = (list, tuple, dict)
HOST_TYPES = frozenset(
    {bool, float, int, slice, str, type(None), np.ndarray, *np.sctypeDict.values()}
)


def device_arrays(values: Iterable[Any], depth: int = _MAX_DEPTH) -> Iterator[Any]:
    """Yield the device arrays among some values, looking a little way inside them."""
    for value in values:
        if type(value) in HOST_TYPES:
            continue
        if isinstance(value, _CONTAINERS):
            items = value.values() if isinstance(value, dict) else value
            count = len(value) if len(value) <= _MAX_ITEMS else 1
            if depth:
                inner = depth - 1 if depth > _MAX_DEPTH - 2 or count < 8 else 0
                yield from device_arrays(itertools.islice(items, count), inner)
        elif isinstance(value, Source) or locate(value) is not HOST:
            yield value


def all_on_host(values: Any) -> bool:
    """Tell quickly that a collection holds no device array."""
    if HOST_TYPES.issuperset(map(type, values)):
        return True
    return next(device_arrays(values), None) is None


def mapped(
    function: Callable[[Any, str], Any], value: Any, name: str, depth: int = _MAX_DEPTH
) -> Any:
    """Apply a function to each device array in a value, and keep its structure."""
    if not isinstance(value, _CONTAINERS):
        return value if all_on_host((value,)) else function(value, name)
    if not depth or all_on_host((value,)):
        return value
    if isinstance(value, dict):
        return {k: mapped(function, v, str(k), depth - 1) for k, v in value.items()}
    items = [mapped(function, item, name, depth - 1) for item in value]
    return getattr(value, "_make", type(value))(items)  # a named tuple, or another


def placed(value: Any, place: Placement, name: str) -> Any:
    """Bring the device arrays in a value to one place. Host data stays as it is."""

    def one(array: Any, name: str) -> Any:
        if isinstance(array, Source):
            return array.at(place)
        return array if locate(array) is place else bring(array, place, name)

    if place is HOST and type(value) is list and value:
        is_scalar = getattr(value[0], "ndim", None) == 0
        if is_scalar and (scalars := stacked(value)) is not value:
            return list(one(scalars, name))  # in one move
    if place is HOST and type(value) is dict and not all_on_host((value,)):
        return {
            k: placed(v, place, str(k)) if type(v) is list else mapped(one, v, str(k))
            for k, v in value.items()
        }
    return mapped(one, value, name)


def on_host(value: Any, name: str) -> Any:
    """Bring the device arrays in a value to the host."""
    return placed(value, HOST, name)


def hosted(values: Mapping[str, Any], but: str = "") -> dict[str, Any]:
    """Bring arguments to the host, save one."""
    return {k: v if k == but else on_host(v, k) for k, v in values.items()}
