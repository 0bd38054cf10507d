"""array-api-strict, whose pretend devices we treat as real: they share no memory."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import array_api_strict as xp
import numpy as np

from ._base import HOST_MEMORY, Array, Backend
from ._watching import ON_HOST, SCALAR_READS, PendingTransfer, watched, where

_CPU = xp.Device("CPU_DEVICE")


class Strict(Backend):
    """The standard's reference implementation."""

    plain_device = True
    watchable = True

    def default_device(self) -> Any:
        return _CPU

    def device_name(self, device: Any) -> str:
        return repr(device).split("'")[1]

    def find_device(self, spec: Any) -> Any:
        if isinstance(spec, xp.Device):
            return spec
        return _CPU if spec == "cpu" else super().find_device(spec)

    def memory(self, device: Any) -> Hashable:
        return HOST_MEMORY if device == _CPU else device

    def _inspectable(self, array: Array) -> tuple[Any, Array]:
        return np, np.atleast_1d(np.from_dlpack(self._export(array)[0]))

    def to_device(self, array: Array, device: Any, copy: bool | None) -> Array:
        return xp.asarray(array, device=device, copy=True)

    def from_host(self, array: Array, device: Any, copy: bool | None) -> Array:
        return xp.asarray(array, device=device, copy=None if device == _CPU else True)

    def to_host(self, array: Array) -> tuple[Array, bool]:
        copied = array.device != _CPU
        return np.asarray(array.to_device(_CPU)), copied

    def _scatter(
        self, values: Array, positions: Array, shape: tuple[int, ...], device: Any
    ) -> Array:
        # searchsorted fails on "no_x64" in array-api-strict 2.6, by returning int64.
        dense = xp.zeros(shape, dtype=values.dtype, device=device)
        indices = np.from_dlpack(positions).astype(np.intp)
        np.put(np.from_dlpack(dense), indices, np.from_dlpack(values))
        return dense

    @contextmanager
    def watch_process(self) -> Iterator[None]:
        cls = type(xp.empty(0))
        with (
            watched(xp, ["asarray", "astype"], _transfers_of_asarray),
            watched(xp, ["from_dlpack"], _transfers_of_import),
            watched(cls, ["to_device"], _transfers_of_to_device),
            # A DLPack export reads host memory, whichever device the array claims.
            watched(cls, ["__dlpack__", *SCALAR_READS], _transfers_of_read),
        ):
            yield


BACKEND = Strict("array_api_strict", xp)


def _transfers_of_to_device(
    data: Any, device: Any, **kwargs: Any
) -> list[PendingTransfer]:
    if not isinstance(device, xp.Device):
        return []
    origin = where(data)
    if device == _CPU and origin[1] == "cpu":
        return []
    return [(data, origin, (BACKEND.name, BACKEND.device_name(device)))]


def _transfers_of_asarray(
    data: Any, *args: Any, device: Any = None, **kwargs: Any
) -> Any:
    return _transfers_of_to_device(data, device)


def _transfers_of_import(
    data: Any, *, device: Any = None, **kwargs: Any
) -> list[PendingTransfer]:
    return _transfers_of_to_device(data, device or _CPU)


def _transfers_of_read(array: Array, **kwargs: Any) -> list[PendingTransfer]:
    return [] if array.device == _CPU else [(array, where(array), ON_HOST)]
