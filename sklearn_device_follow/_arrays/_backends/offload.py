"""The CPU as a device, so that our algorithms can run there with NumPy alone.

An array's class tells its place, and a plain NumPy array is on the host. So this
device's arrays are thin wrappers, which share their memory with the NumPy array.

torch on the CPU would serve too, but it takes seconds to import. Its threads also have
to compete with those of NumPy's BLAS, which go on spinning after each product.
"""

import functools
import operator
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse
from scipy.spatial.distance import cdist

from .._dtypes import NUMPY
from ._base import HOST_MEMORY, Array, Backend


def _unwrapped(value: Any) -> Any:
    if type(value) is tuple or type(value) is list:
        return type(value)(map(_unwrapped, value))
    return value._values if type(value) is OffloadedArray else value


def _wrapped(value: Any) -> Any:
    if isinstance(value, tuple):  # which is a named one if it comes from linalg
        return getattr(value, "_make", tuple)(map(_wrapped, value))
    is_array = isinstance(value, np.ndarray | np.generic)
    return OffloadedArray(np.asarray(value)) if is_array else value


def _on_wrappers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of NumPy's arrays take and return this device's."""

    def call(*args: Any, **kwargs: Any) -> Any:
        options = {name: _unwrapped(value) for name, value in kwargs.items()}
        return _wrapped(function(*_unwrapped(args), **options))

    return call


def _attribute(name: str) -> property:
    return property(_on_wrappers(operator.attrgetter(name)))


class OffloadedArray(NDArrayOperatorsMixin):
    """A NumPy array on this device. It has the standard's attributes and operators."""

    __slots__ = ("__weakref__", "_values")
    device = "cpu"
    dtype, ndim, size, T, mT = map(_attribute, ("dtype", "ndim", "size", "T", "mT"))
    __bool__, __float__, __int__ = map(_on_wrappers, (bool, float, int))
    __getitem__ = _on_wrappers(operator.getitem)
    __setitem__ = _on_wrappers(operator.setitem)

    def __init__(self, values: Array) -> None:
        self._values = values

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._values.shape)

    def __array_namespace__(self, api_version: str | None = None) -> ModuleType:
        return _XP

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **out: Any) -> Any:
        return _on_wrappers(getattr(ufunc, method))(*args, **out)


def _namespace(name: str, library: ModuleType) -> ModuleType:
    """Return a module that has the functions of one of NumPy's, for our arrays."""

    @functools.cache
    def find(attribute: str) -> Any:
        value = getattr(library, attribute)
        if isinstance(value, ModuleType):
            return _namespace(f"{name}.{attribute}", value)
        is_function = callable(value) and not isinstance(value, type)
        return _on_wrappers(value) if is_function else value

    module = ModuleType(name)
    vars(module)["__getattr__"] = find
    return module


_XP = _namespace("offload", np)


class Offload(Backend):
    """The device ``offload/cpu``."""

    plain_device = True
    watchable = True  # only our own moves make its arrays

    def memory(self, device: Any) -> Hashable:
        return HOST_MEMORY

    def dtypes(self, device: Any) -> frozenset[str]:
        return NUMPY

    def from_host(self, array: Array, device: Any, copy: bool | None) -> Array:
        return OffloadedArray(np.asarray(array))

    def to_host(self, array: Array) -> tuple[Array, bool]:
        return array._values, False

    def _inspectable(self, array: Array) -> tuple[Any, Array]:
        return np, np.atleast_1d(array._values)

    def _uses_numpys_threads(self, device: Any) -> bool:
        return True

    def _survives_fork(self, device: Any) -> bool:
        return True

    # These are quicker than what the standard's functions make of them.

    def _sum_rows(self, values: Array) -> Array:
        return _XP.ones(values.shape[0], dtype=values.dtype) @ values

    def _take_rows(self, array: Array, rows: Array) -> Array:
        return array[rows]  # `take` would first copy an array in Fortran's order

    def _few_smallest(self, array: Array, k: int) -> Array:
        return _XP.argpartition(array, min(k, array.shape[1]) - 1, axis=1)[:, :k]

    def _manhattan_distances(self, X: Array, Y: Array) -> Array:
        return _wrapped(cdist(X._values, Y._values, "cityblock").astype(X.dtype))

    def _sum_by_label(self, values: Array, labels: Array, n_labels: int, _: int) -> Any:
        count = labels.shape[0]
        ones = np.ones(count, values.dtype), (labels._values, np.arange(count))
        return _wrapped(sparse.csr_array(ones, (n_labels, count)) @ values._values)


BACKEND = Offload("offload", _XP)
