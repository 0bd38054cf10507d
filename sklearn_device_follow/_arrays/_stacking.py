"""Make one array of a list of arrays, on their device."""

from typing import Any

import numpy as np

from .._reversible import assigned
from .._transfers._observers import OBSERVERS
from ..exceptions import DeviceTransferError
from ._backends import backend_of
from ._casting import cast
from ._dtypes import in_numpy
from ._errors import Refusal
from ._nesting import first_leaf
from ._placement import HOST, locate_items


def stacked(value: Any) -> Any:
    """Stack nested lists of arrays of one shape and device. Return all else as is."""
    try:
        return stack(value)
    except Refusal as refusal:
        raise DeviceTransferError(
            f"Cannot make an array of this {type(value).__name__}: {refusal}"
        ) from None


def stack(value: Any) -> Any:
    """Do as ``stacked``, and leave it to the caller to name the value in a refusal."""
    if not isinstance(value, list | tuple) or (place := locate_items(value)) is HOST:
        return value
    first, lengths = first_leaf(value)
    arrays: list[Any] = [value]
    for length in lengths:
        if any(not isinstance(a, list | tuple) or len(a) != length for a in arrays):
            return value
        arrays = [item for items in arrays for item in items]
    backend = place._backend
    if any(backend_of(a) is not backend or a.shape != first.shape for a in arrays):
        return value
    with (
        assigned(OBSERVERS, ()),
        backend.entered(place.device),
        backend.exact_arithmetic(place.device),
    ):
        names = [backend.dtype_name(array.dtype) for array in arrays]
        if len(set(names)) > 1:  # torch would round int64 beside float32
            common = np.result_type(*map(in_numpy, set(names)))
            dtype = backend.nearest_dtype(place.device, common.name)
            arrays = [cast(backend, array, dtype, []) for array in arrays]
        result = place.xp.stack(arrays)
        if len(lengths) > 1:
            result = place.xp.reshape(result, (*lengths, *first.shape))
    return result
