"""NumPy, which is the host."""

from collections.abc import Hashable, Set
from typing import Any

import numpy as np

from .._dtypes import NUMPY, in_numpy
from ._base import HOST_MEMORY, Array, Backend


class NumPy(Backend):
    """The library through which any two others can reach each other."""

    plain_device = True
    watchable = True  # it has one device, so it makes no transfers

    def devices(self) -> list[Any]:
        return ["cpu"]

    def memory(self, device: Any) -> Hashable:
        return HOST_MEMORY

    def dtypes(self, device: Any) -> Set[str]:
        return NUMPY

    def nearest_dtype(self, device: Any, name: str) -> str:
        return super().nearest_dtype(device, in_numpy(name))

    def astype(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype)

    def _inspectable(self, array: Array) -> tuple[Any, Array]:
        if array.dtype.name not in NUMPY:  # JAX's bfloat16, from ml_dtypes
            array = array.astype(np.float32)
        return np, np.atleast_1d(np.asarray(array))

    def copy(self, array: Array) -> Array:
        return np.array(array)


BACKEND = NumPy("numpy", np)
