"""CuPy, which works on the current device instead of taking ``device=``."""

from collections.abc import Hashable, Iterator, Set
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import array_api_compat.cupy
import cupy
from cupy._core import _routines_linalg as _linalg

from .._dtypes import STANDARD, in_numpy
from .._utils._reversible import NOTHING, SharedPatch, undone_by
from ._base import Array, Backend
from ._watching import SCALAR_READS, PendingTransfer, read_to_host, watched, where


class CuPy(Backend):
    """CuPy on CUDA or ROCm."""

    plain_device = True
    watchable = True

    def device_of(self, array: Array) -> Any:
        if isinstance(array, cupy.ndarray):
            return array.device
        if self._is_sparse(array):
            return array.data.device
        return cupy.cuda.Device()  # cuDF works on the current GPU, and records none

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

    def _device_model(self, device: Any) -> str | None:
        return str(cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode())

    def find_device(self, spec: Any) -> Any:
        if isinstance(spec, cupy.cuda.Device):
            return spec
        return self.default_device() if spec == "cuda" else super().find_device(spec)

    def memory(self, device: Any) -> Hashable:
        return "cuda", device.id

    def _free_bytes(self, device: Any) -> int | None:
        pool = cupy.get_default_memory_pool()
        with self.entered(device):  # the pool answers for the current device
            free = int(cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes())
            limit = pool.get_limit()
            return min(free, int(limit - pool.used_bytes())) if limit else free

    def _release_cache(self, device: Any) -> None:
        with self.entered(device):
            cupy.get_default_memory_pool().free_all_blocks()

    def entered(self, device: Any) -> AbstractContextManager[Any]:
        if cupy.cuda.runtime.getDevice() == device.id:
            return NOTHING
        block: AbstractContextManager[Any] = cupy.cuda.Device(device.id)
        return block  # a new one, since a Device object is not re-entrant

    def synchronize(self, device: Any, result: Any = None) -> None:
        device.synchronize()

    def exact_arithmetic(self, device: Any) -> AbstractContextManager[Any]:
        return _WITHOUT_TF32.held_unless(_products_are_exact)

    def dtypes(self, device: Any) -> Set[str]:
        return STANDARD | {"float16"}

    def nearest_dtype(self, device: Any, name: str) -> str:
        return super().nearest_dtype(device, in_numpy(name))

    def astype(self, array: Array, dtype: str) -> Array:
        with self.entered(array.device):
            return array.astype(dtype)

    def copy(self, array: Array) -> Array:
        with self.entered(self.device_of(array)):
            return array.copy("K") if isinstance(array, cupy.ndarray) else array.copy()

    def to_device(self, array: Array, device: Any, copy: bool | None) -> Array:
        with self.entered(device):
            return array.copy()

    def from_host(self, array: Array, device: Any, copy: bool | None) -> Array:
        with self.entered(device):
            # cupy.asarray would keep a pinned copy on the host, in its pool.
            order = "F" if array.flags.fnc else "C"
            result = cupy.empty(array.shape, array.dtype, order)
            result.set(array)
            return result

    def to_host(self, array: Array) -> tuple[Array, bool]:
        return array.get(order="A"), True

    def _export(self, array: Array) -> tuple[Array, bool]:
        tame = all(
            stride > 0 or (stride == 0 and length <= 1)
            for stride, length in zip(array.strides, array.shape, strict=True)
        )
        return (array, False) if tame else (self.copy(array), True)

    def from_dlpack(self, array: Array, device: Any, copy: bool | None) -> Array:
        # The protocol has the producer order its work before our current stream.
        with self.entered(device):
            return cupy.from_dlpack(array)

    def _is_sparse(self, value: Any) -> bool:
        return hasattr(type(value), "tocoo")

    def _sparse_entries(self, matrix: Any) -> tuple[str, Array, list[Array]]:
        if matrix.format in ("csr", "csc"):
            return matrix.format, matrix.data, [matrix.indices, matrix.indptr]
        matrix = matrix.tocoo()
        return "coo", matrix.data, [matrix.row, matrix.col]

    def _to_dense(self, matrix: Any) -> Array:
        return matrix.toarray()

    def _scatter(
        self, values: Array, positions: Array, shape: tuple[int, ...], device: Any
    ) -> Array:
        dense = cupy.zeros(shape, values.dtype)
        dense.reshape(-1)[positions.astype("int64")] = values
        return dense

    def _sum_rows(self, values: Array) -> Array:
        # A reduction to few numbers gets very few thread blocks, and a product many:
        # https://github.com/cupy/cupy/issues/6512
        return cupy.ones(len(values), values.dtype) @ values

    @contextmanager
    def watch_process(self) -> Iterator[None]:
        # cupy.ndarray is a Python class over the compiled one, so it can be patched.
        reads = ("get", "item", "tolist", *SCALAR_READS)
        with (
            watched(
                cupy, ["array", "asarray", "asanyarray"], _transfers_of_constructor
            ),
            watched(cupy, ["asnumpy"], lambda a, *args, **kwargs: read_to_host(a)),
            watched(cupy.ndarray, reads, read_to_host),
            watched(cupy.ndarray, ["set"], _transfers_of_set),
        ):
            yield


BACKEND = CuPy("cupy", array_api_compat.cupy)


def _products_are_exact() -> bool:
    # CuPy reads CUPY_TF32 once, into this process-wide setting.
    inexact = _linalg.COMPUTE_TYPE_TF32, _linalg.COMPUTE_TYPE_BF16
    return _linalg.get_compute_type("float32") not in inexact


@contextmanager
def _exact_products() -> Iterator[None]:
    before = _linalg.get_compute_type("float32")
    with undone_by(lambda: _linalg.set_compute_type("float32", before)):
        _linalg.set_compute_type("float32", _linalg.COMPUTE_TYPE_DEFAULT)
        yield


_WITHOUT_TF32 = SharedPatch(_exact_products)


def _transfers_of_constructor(*args: Any, **kwargs: Any) -> list[PendingTransfer]:
    data = args[0] if args else kwargs.get("a", kwargs.get("obj"))
    origin, device = where(data), BACKEND.device_name(cupy.cuda.Device())
    return [] if origin[1] == device else [(data, origin, ("cupy", device))]


def _transfers_of_set(
    array: Array, arr: Any, *args: Any, **kwargs: Any
) -> list[PendingTransfer]:
    return [(arr, where(arr), where(array))]
