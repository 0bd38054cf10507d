"""What the higher layers ask of a value, or do to an array, beyond the standard."""

import math
import sys
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ._backends import Array, backend_of, is_model, overridable, owner_of
from ._dtypes import DTYPES
from ._placement import HOST, locate
from ._utils._reversible import NOTHING

__all__ = ["Array", "is_model"]


def is_array(value: Any) -> bool:
    """Tell an array of any library from a frame, a list or a SciPy sparse matrix."""
    return backend_of(value) is not None


def is_sparse(value: Any) -> bool:
    """Tell whether a value is a sparse matrix of SciPy, torch or CuPy."""
    backend = owner_of(value)
    if backend is None:
        sparse = sys.modules.get("scipy.sparse")  # which a move need not import
        return bool(sparse and sparse.issparse(value))
    return backend._is_sparse(value)


def is_dense_numeric(value: Any) -> bool:
    """Tell whether a value is a NumPy array that a device could hold."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def is_device_frame(value: Any) -> bool:
    """Tell whether a value is a cuDF frame, series or index."""
    return hasattr(type(value), "to_cupy") and locate(value) is not HOST


def dtype_of(value: Any) -> str | None:
    """Return NumPy's name for the dtype of an array, and None for any other value."""
    backend = backend_of(value)
    return None if backend is None else backend._dtype_name(value.dtype)


def shape_of(array: Array) -> tuple[int, ...]:
    """Return the shape of an array or a frame, as integers."""
    return locate(array)._backend._shape(array)


def astype(array: Array, dtype: str | None) -> Array:
    """Cast as NumPy does, without checking the values. No cast makes no copy."""
    backend = backend_of(array)
    if backend is None or dtype in (None, backend._dtype_name(array.dtype)):
        return array
    assert dtype is not None
    return backend.astype(array, dtype)


def copy_of(array: Array) -> Array:
    """Return a copy in the same place."""
    return locate(array)._backend.copy(array)


def has_values(array: Array) -> bool:
    """Tell whether the values can be read, as those of a traced array cannot."""
    return locate(array)._backend._has_values(array)


def is_traced(value: Any) -> bool:
    """Tell whether a value stands for any input, as under ``jit`` or ``vmap``."""
    backend = backend_of(value)
    return backend is not None and backend._is_traced(value)


@overridable
def example_shape(value: Any) -> tuple[int, ...]:
    """Return a shape in integers, without tying a trace to it. A list has none."""
    shape = tuple(getattr(value, "shape", None) or ())
    return (
        tuple(n if isinstance(n, int) else 2 for n in shape)
        if is_traced(value)
        else shape
    )


def is_compiling() -> bool:
    """Tell whether ``torch.compile`` is reading this code, and not running it."""
    torch = sys.modules.get("torch")
    return hasattr(torch, "compiler") and torch.compiler.is_dynamo_compiling()  # type: ignore[union-attr]


def is_inside_compiler() -> bool:
    """Tell whether the code of ``torch.compile`` itself has called this."""
    guards = sys.modules.get("torch._guards")
    context = getattr(guards, "CompileContext", None)
    return context is not None and context.try_get() is not None


def bound_for_compiler(descriptor: Any, instance: Any) -> Any:
    """Return the method ``descriptor.bind(instance)``, while ``is_compiling``."""
    from ._backends import _torch_compiler

    return _torch_compiler.bound(descriptor, instance)


@overridable
def layout_of(value: Any) -> Any:
    """Return how an array's rows are split over devices, for ``move``, or None."""
    return None


@overridable
def take(array: Array, indices: Array, axis: int) -> Array:
    """Do what the standard's ``take`` does, for any dtype and size."""
    return locate(array).xp.take(array, indices, axis=axis)


@overridable
def as_plain_array(value: Any) -> Any:
    """Return an array as its library's own class, since two subclasses may not mix."""
    return value


@overridable
def take_rows(array: Array, rows: Array) -> Array:
    """Return ``array[rows]``, for indices of any shape."""
    xp = locate(array).xp
    flat = xp.take(array, xp.reshape(rows, (-1,)), axis=0)
    return xp.reshape(flat, (*rows.shape, *array.shape[1:]))


@overridable
def take_in_rows(array: Array, columns: Array) -> Array:
    """Return each row's own choice of columns, none of which is negative."""
    return locate(array).xp.take_along_axis(array, columns, axis=1)


@overridable
def manhattan_distances(X: Array, Y: Array) -> Array | None:
    """Return those between all rows, if the library has a function for it."""
    return None


@overridable
def sum_rows(values: Array) -> Array:
    """Add up the rows of a matrix of floats."""
    return locate(values).xp.sum(values, axis=0)


def mean_row(values: Array) -> Array:
    """Return the mean of the rows of a matrix of floats."""
    return sum_rows(values) / values.shape[0]


@overridable
def sum_by_label(values: Array, labels: Array, n_labels: int, step: int) -> Array:
    """Add up the rows that have each label, in the same order at each call.

    There is memory for a matrix of ``step`` labels and all the rows.
    """
    xp, sums = locate(values).xp, []
    each = xp.arange(n_labels, device=locate(labels).device)[:, None]
    for start in range(0, n_labels, step):
        some = each[start : min(start + step, n_labels), :]
        sums.append(xp.astype(some == labels, values.dtype) @ values)
    return xp.concat(sums) if sums[1:] else sums[0]


@overridable
def smallest(array: Array, k: int) -> Array:
    """Return the columns of the k smallest values of each row, in any order."""
    # They lie in the k groups of columns with the smallest minima. Sorting only those
    # spares most of the time and the memory of a sort.
    xp, device = locate(array).xp, locate(array).device
    n_rows, n_columns = array.shape
    size = math.isqrt(n_columns // k)
    if size < 4:
        return few_smallest(array, k)
    n_groups = n_columns // size
    end = n_groups * size
    minima = xp.min(xp.reshape(array[:, :end], (n_rows, size, n_groups)), axis=1)
    groups = few_smallest(minima, k)[:, :, None]
    members = groups + xp.arange(0, end, n_groups, device=device)
    rest = xp.arange(end, n_columns, device=device)
    rest = xp.broadcast_to(rest, (n_rows, n_columns - end))
    columns = xp.concat([xp.reshape(members, (n_rows, -1)), rest], axis=1)
    return take_in_rows(columns, few_smallest(take_in_rows(array, columns), k))


@overridable
def few_smallest(array: Array, k: int) -> Array:
    """Return what ``smallest`` does, for short rows."""
    return locate(array).xp.argsort(array, axis=1)[:, :k]


@overridable
def detach(value: Any) -> Any:
    """Return an array without its autograd graph, or the value if it has none."""
    return value


def has_graph(value: Any) -> bool:
    """Tell whether a value is an array for which autograd records operations."""
    return detach(value) is not value


@overridable
def for_gradients(value: Any) -> Any:
    """Return a value, or a copy of an array from torch's inference mode."""
    return value


@overridable
def is_result(array: Array) -> bool:
    """Tell whether an array comes from an operation that autograd has recorded."""
    return False


@overridable
def differentiable_writes(array: Array) -> AbstractContextManager[Any]:
    """Return a block in which writes in this array's library spoil no gradient."""
    return NOTHING


def is_mutable(value: Any) -> bool:
    """Tell whether a value is a dense array of real numbers that can be written to."""
    backend = backend_of(value)
    if (
        backend is None
        or backend.immutable
        or backend.lazy
        or backend._is_sparse(value)
    ):
        return False
    dtype = DTYPES.get(backend._dtype_name(value.dtype))
    return dtype is not None and dtype.kind != "c" and backend._has_values(value)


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


@overridable
def row_shards(array: Array) -> list[Array]:
    """Return an array's rows in order, as arrays that are each on one device."""
    return [array]


def replicated(array: Array) -> Array:
    """Give each device all rows of a sharded array, so that any can be selected."""
    place = locate(array)
    if not is_sharded(array):
        return array
    return place._backend.to_device(array, place.device, None)
