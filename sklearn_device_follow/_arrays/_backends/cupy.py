"""CuPy, which works on the current device instead of taking ``device=``."""

from collections.abc import Hashable, Iterator, Set
from contextlib import contextmanager
from typing import Any

import array_api_compat.cupy
import cupy

from .._dtypes import STANDARD
from ._base import Array, Backend
from ._watching import SCALAR_READS, Sighting, spot_read, watched, where


class CuPy(Backend):
    """CuPy on CUDA or ROCm."""

    plain_device = True
    watchable = True

    def devices(self) -> list[Any]:
        count = cupy.cuda.runtime.getDeviceCount() if cupy.is_available() else 0
        return [cupy.cuda.Device(index) for index in range(count)]

    def default_device(self) -> Any:
        if not self.devices():
            raise ValueError(
                "namespace='cupy' needs a GPU, and CuPy finds none. Check the driver, "
                "or use namespace='numpy'."
            )
        return cupy.cuda.Device()

    def device_name(self, device: Any) -> str:
        return f"cuda:{device.id}"

    def find_device(self, spec: Any) -> Any:
        if isinstance(spec, cupy.cuda.Device):
            return spec
        return self.default_device() if spec == "cuda" else super().find_device(spec)

    def memory(self, device: Any) -> Hashable:
        return "cuda", device.id

    def dtypes(self, device: Any) -> Set[str]:
        return STANDARD | {"float16"}

    def astype(self, array: Array, dtype: str) -> Array:
        with array.device:
            return array.astype(dtype)

    def copy(self, array: Array) -> Array:
        with array.device:
            return array.copy(order="K")

    def to_device(self, array: Array, device: Any, copy: bool | None) -> Array:
        with cupy.cuda.Device(device.id):  # a Device object is not re-entrant
            return array.copy()

    def from_host(self, array: Array, device: Any, copy: bool | None) -> Array:
        with cupy.cuda.Device(device.id):
            # Pinned memory would otherwise be read after we return.
            return cupy.asarray(array, blocking=True)

    def to_host(self, array: Array) -> tuple[Array, bool]:
        return array.get(order="A"), True

    def export(self, array: Array) -> tuple[Array, bool]:
        tame = all(
            stride > 0 or (stride == 0 and length <= 1)
            for stride, length in zip(array.strides, array.shape, strict=True)
        )
        return (array, False) if tame else (self.copy(array), True)

    def from_dlpack(self, array: Array, device: Any, copy: bool | None) -> Array:
        # The protocol has the producer order its work before our current stream.
        with cupy.cuda.Device(device.id):
            return cupy.from_dlpack(array)

    @contextmanager
    def watch_process(self) -> Iterator[None]:
        # cupy.ndarray is a Python class over the compiled one, so it can be patched.
        reads = ("get", "item", "tolist", *SCALAR_READS)
        with (
            watched(cupy, ["array", "asarray", "asanyarray"], _spot_constructor),
            watched(cupy, ["asnumpy"], lambda a, *args, **kwargs: spot_read(a)),
            watched(cupy.ndarray, reads, spot_read),
            watched(cupy.ndarray, ["set"], _spot_set),
        ):
            yield

    def smallest(self, array: Array, k: int) -> Array:
        with array.device:
            return cupy.argpartition(array, k - 1, axis=1)[:, :k]


BACKEND = CuPy("cupy", array_api_compat.cupy)


def _spot_constructor(*args: Any, **kwargs: Any) -> list[Sighting]:
    data = args[0] if args else kwargs.get("a", kwargs.get("obj"))
    origin, device = where(data), BACKEND.device_name(cupy.cuda.Device())
    return [] if origin[1] == device else [(data, origin, ("cupy", device))]


def _spot_set(array: Array, arr: Any, *args: Any, **kwargs: Any) -> list[Sighting]:
    return [(arr, where(arr), where(array))]
