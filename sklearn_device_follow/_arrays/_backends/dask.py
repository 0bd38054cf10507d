"""Dask arrays: lazy, without devices or DLPack."""

import math
from collections.abc import Hashable, Iterator, Set
from contextlib import contextmanager
from typing import Any

import array_api_compat.dask.array
import dask.array
import numpy as np

from .._containers import read_container
from .._dtypes import NUMPY
from .._errors import needs_copy
from ._base import HOST_MEMORY, Array, Backend
from ._watching import PendingTransfer, read_to_host, watched, where


class Dask(Backend):
    """Dask over NumPy chunks. Leaving it computes the array."""

    lazy = True
    watchable = True

    def device_of(self, array: Array) -> Any:
        return "cpu"

    def devices(self) -> list[Any]:
        return ["cpu"]

    def default_device(self) -> Any:
        return "cpu"

    def memory(self, device: Any) -> Hashable:
        return HOST_MEMORY

    def dtypes(self, device: Any) -> Set[str]:
        return NUMPY

    def astype(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype)

    def _shape(self, array: Array) -> tuple[int, ...]:
        if any(map(math.isnan, array.shape)):
            array = array.copy().compute_chunk_sizes()
        return super()._shape(array)

    def _inspectable(self, array: Array) -> tuple[Any, Array]:
        with np.errstate(all="ignore"):
            return np, np.atleast_1d(array.compute(scheduler="synchronous"))

    def copy(self, array: Array) -> Array:
        return array.copy()

    def from_host(self, array: Array, device: Any, copy: bool | None) -> Array:
        if copy is False:
            raise needs_copy("Dask copies what it is given")
        return dask.array.from_array(array, name=False)

    def to_host(self, array: Array) -> tuple[Array, bool]:
        # Chunks may be masked, and the result may be a chunk that the graph keeps.
        values, private, _ = read_container(array.compute(), numeric=False)
        return values if private or array.npartitions > 1 else values.copy(), True

    @contextmanager
    def watch_process(self) -> Iterator[None]:
        with (
            watched(
                dask.array,
                ["array", "asarray", "from_array"],
                _transfers_of_constructor,
            ),
            watched(dask.array.Array, ["compute"], read_to_host),
        ):
            yield


BACKEND = Dask("dask", array_api_compat.dask.array)


def _transfers_of_constructor(
    data: Any, *args: Any, **kwargs: Any
) -> list[PendingTransfer]:
    return [(data, where(data), ("dask", "cpu"))]
