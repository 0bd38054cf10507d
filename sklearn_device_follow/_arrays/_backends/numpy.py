"""NumPy, which is the host."""

from collections.abc import Callable, Hashable, Set
from functools import partial
from typing import Any

import numpy as np

from .._dtypes import NUMPY, in_numpy
from ._base import HOST_MEMORY, Array, Backend
from ._guard import WriteGuard


class NumPy(Backend):
    """The library through which any two others can reach each other."""

    plain_device = True
    watchable = True  # it has one device, so it makes no transfers

    def devices(self) -> list[Any]:
        return ["cpu"]

    def memory(self, device: Any) -> Hashable:
        return HOST_MEMORY

    def survives_fork(self, device: Any) -> bool:
        return True

    def save_randomness(self) -> Callable[[], Any]:
        return partial(np.random.set_state, np.random.get_state())

    def guard_writes(self, arrays: list[Array], copy: bool = True) -> WriteGuard:
        return super().guard_writes([a for a in arrays if a.flags.writeable], copy)

    def dtypes(self, device: Any) -> Set[str]:
        return NUMPY

    def nearest_dtype(self, device: Any, name: str) -> str:
        return super().nearest_dtype(device, in_numpy(name))

    def astype(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype)

    def inspectable(self, array: Array) -> tuple[Any, Array]:
        if array.dtype.name not in NUMPY:  # JAX's bfloat16, from ml_dtypes
            array = array.astype(np.float32)
        return np, np.atleast_1d(np.asarray(array))

    def copy(self, array: Array) -> Array:
        return np.array(array)


BACKEND = NumPy("numpy", np)
