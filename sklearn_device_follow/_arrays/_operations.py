"""What the higher layers do to an array beyond the standard. Its back end does it."""

from typing import Any

from ._backends import Array, backend_of
from ._placement import locate

__all__ = ["Array"]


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


def detach(value: Any) -> Any:
    """Return an array without its autograd graph, or the value if it has none."""
    backend = backend_of(value)
    return value if backend is None else backend.detach(value)


def has_graph(value: Any) -> bool:
    """Tell whether a value is an array for which autograd records operations."""
    return detach(value) is not value
