"""dpnp, on SYCL devices."""

from collections.abc import Hashable, Iterator, Set
from contextlib import contextmanager
from typing import Any

import dpctl
import dpnp

from ._base import Array, Backend
from ._watching import SCALAR_READS, PendingTransfer, read_to_host, watched, where


class Dpnp(Backend):
    """dpnp. A device is a queue: arrays on different queues do not mix."""

    plain_device = True
    watchable = True

    def devices(self) -> list[Any]:
        return [self.find_device(device) for device in dpctl.get_devices()]

    def default_device(self) -> Any:
        return dpnp.empty(0).device

    def device_name(self, device: Any) -> str:
        return str(device.sycl_device.filter_string)

    def _device_model(self, device: Any) -> str | None:
        return str(device.sycl_device.name)

    def find_device(self, spec: Any) -> Any:
        return dpnp.empty(0, device=spec).device

    def memory(self, device: Any) -> Hashable:
        return "sycl", self.device_name(device)

    def synchronize(self, device: Any, result: Any = None) -> None:
        device.sycl_queue.wait()

    def dtypes(self, device: Any) -> Set[str]:
        half = {"float16"} if device.sycl_device.has_aspect_fp16 else set()
        return super().dtypes(device) | half

    def to_host(self, array: Array) -> tuple[Array, bool]:
        return dpnp.asnumpy(array, order="K"), True

    @contextmanager
    def watch_process(self) -> Iterator[None]:
        reads = ("asnumpy", "item", "tolist", *SCALAR_READS)
        with (
            watched(
                dpnp, ["array", "asarray", "from_dlpack"], _transfers_of_constructor
            ),
            watched(dpnp, ["asnumpy"], read_to_host),
            watched(dpnp.ndarray, reads, read_to_host),
            watched(dpnp.ndarray, ["to_device"], _transfers_of_to_device),
        ):
            yield


BACKEND = Dpnp("dpnp", dpnp)


def _transfers_of_to_device(
    data: Any, device: Any, **kwargs: Any
) -> list[PendingTransfer]:
    origin = where(data)
    if device is None and origin[0] == "dpnp":
        return []
    return [(data, origin, ("dpnp", BACKEND.device_name(BACKEND.find_device(device))))]


def _transfers_of_constructor(
    data: Any, *args: Any, device: Any = None, sycl_queue: Any = None, **kwargs: Any
) -> list[PendingTransfer]:
    return _transfers_of_to_device(data, device or sycl_queue)
