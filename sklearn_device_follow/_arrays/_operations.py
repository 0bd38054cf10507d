"""What the higher layers do to an array beyond the standard. Its back end does it."""

import sys
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ._backends import Array, backend_of, is_model
from ._dtypes import DTYPES
from ._placement import locate

__all__ = ["Array", "is_model"]


def is_array(value: Any) -> bool:
    """Tell an array of any library from a frame, a list or a SciPy sparse matrix."""
    return backend_of(value) is not None


def dtype_of(value: Any) -> str | None:
    """Return NumPy's name for the dtype of an array, and None for any other value."""
    backend = backend_of(value)
    return None if backend is None else backend.dtype_name(value.dtype)


def shape_of(array: Array) -> tuple[int, ...]:
    """Return the shape of an array or a frame, as integers."""
    return locate(array)._backend.shape(array)


def astype(array: Array, dtype: str | None) -> Array:
    """Cast as NumPy does, without checking the values. No cast makes no copy."""
    backend = backend_of(array)
    if backend is None or dtype in (None, backend.dtype_name(array.dtype)):
        return array
    assert dtype is not None
    return backend.astype(array, dtype)


def copy_of(array: Array) -> Array:
    """Return a copy in the same place."""
    return locate(array)._backend.copy(array)


def has_values(array: Array) -> bool:
    """Tell whether the values can be read, as those of a traced array cannot."""
    return locate(array)._backend.has_values(array)


def is_traced(value: Any) -> bool:
    """Tell whether a value stands for any input, as under ``jit`` or ``vmap``."""
    backend = backend_of(value)
    return backend is not None and backend.is_traced(value)


def example_shape(value: Any) -> tuple[int, ...]:
    """Return a shape in integers, without tying a trace to it. A list has none."""
    if is_traced(value):
        return locate(value)._backend.example_shape(value)
    return tuple(getattr(value, "shape", None) or ())


def is_compiling() -> bool:
    """Tell whether ``torch.compile`` is reading this code, and not running it."""
    torch = sys.modules.get("torch")
    return hasattr(torch, "compiler") and torch.compiler.is_dynamo_compiling()  # type: ignore[union-attr]


def bound_for_compiler(descriptor: Any, instance: Any) -> Any:
    """Return the method ``descriptor.bind(instance)``, while ``is_compiling``."""
    from ._backends import _torch_compiler

    return _torch_compiler.bound(descriptor, instance)


def is_sparse_array(value: Any) -> bool:
    """Tell whether a value is an array with a sparse layout, as a tensor can be."""
    backend = backend_of(value)
    return backend is not None and backend.is_sparse(value)


def layout_of(value: Any) -> Any:
    """Return how an array's rows are split over devices, for ``move``, or None."""
    backend = backend_of(value)
    return None if backend is None else backend.layout_of(value)


def take_rows(array: Array, rows: Array) -> Array:
    """Return ``array[rows]``, for indices of any shape."""
    return locate(array)._backend.take_rows(array, rows)


def take_in_rows(array: Array, columns: Array) -> Array:
    """Return each row's own choice of columns, none of which is negative."""
    return locate(array)._backend.take_in_rows(array, columns)


def manhattan_distances(X: Array, Y: Array) -> Array | None:
    """Return those between all rows, if the library has a function for it."""
    return locate(X)._backend.manhattan_distances(X, Y)


def sum_rows(values: Array) -> Array:
    """Add up the rows of a matrix of floats."""
    return locate(values)._backend.sum_rows(values)


def mean_row(values: Array) -> Array:
    """Return the mean of the rows of a matrix of floats."""
    return sum_rows(values) / values.shape[0]


def sum_by_label(values: Array, labels: Array, n_labels: int, step: int) -> Array:
    """Add up the rows that have each label, in the same order at each call.

    There is memory for a matrix of ``step`` labels and all the rows.
    """
    return locate(values)._backend.sum_by_label(values, labels, n_labels, step)


def smallest(array: Array, k: int) -> Array:
    """Return the columns of the k smallest values of each row, in any order."""
    return locate(array)._backend.smallest(array, k)


def detach(value: Any) -> Any:
    """Return an array without its autograd graph, or the value if it has none."""
    backend = backend_of(value)
    return value if backend is None else backend.detach(value)


def has_graph(value: Any) -> bool:
    """Tell whether a value is an array for which autograd records operations."""
    return detach(value) is not value


def for_gradients(value: Any) -> Any:
    """Return a value, or a copy of an array from torch's inference mode."""
    backend = backend_of(value)
    return value if backend is None else backend.for_gradients(value)


def is_result(array: Array) -> bool:
    """Tell whether an array comes from an operation that autograd has recorded."""
    return locate(array)._backend.is_result(array)


def differentiable_writes(array: Array) -> AbstractContextManager[Any]:
    """Return a block in which writes in this array's library spoil no gradient."""
    return locate(array)._backend.differentiable_writes()


def is_mutable(value: Any) -> bool:
    """Tell whether a value is a dense array of real numbers that can be written to."""
    backend = backend_of(value)
    if backend is None or backend.immutable or backend.lazy or backend.is_sparse(value):
        return False
    dtype = DTYPES.get(backend.dtype_name(value.dtype))
    return dtype is not None and dtype.kind != "c" and backend.has_values(value)


def row_checksums(array: Array) -> Array:
    """Return a weighted sum of each row, which shows any edit beyond its rounding."""
    place, array = locate(array), detach(array)
    if dtype_of(array) not in ("float32", "float64"):
        array = astype(array, place._backend.nearest_dtype(place.device, "float64"))
    if array.ndim < 2:
        return copy_of(array)
    with place._backend.entered(place.device), np.errstate(all="ignore"):
        steps = place.xp.arange(array.shape[-1], dtype=array.dtype, device=place.device)
        # Weights that rose evenly would give many rows of small integers the same sum.
        return array @ (place.xp.sin(steps**2) + 2)


def is_sharded(array: Array) -> bool:
    """Tell whether an array is divided among several devices."""
    device = locate(array).device
    return device is not None and getattr(array, "device", device) != device


def row_shards(array: Array) -> list[Array]:
    """Return an array's rows in order, as arrays that are each on one device."""
    return locate(array)._backend.row_shards(array)


def replicated(array: Array) -> Array:
    """Give each device all rows of a sharded array, so that any can be selected."""
    place = locate(array)
    if not is_sharded(array):
        return array
    return place._backend.to_device(array, place.device, None)
