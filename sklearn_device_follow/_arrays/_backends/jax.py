"""JAX: immutable arrays, shardings, tracers, and 64-bit dtypes only on request."""

import functools
import math
import os
import re
from collections.abc import Hashable, Iterator, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.array import ArrayImpl
from jax._src.xla_bridge import backends_are_initialized
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .._dtypes import NUMPY, STANDARD
from .._errors import needs_copy
from .._nesting import first_leaf
from .._utils._reversible import NOTHING
from ._base import HOST_MEMORY, SHARING_DEVICES, Array, Backend
from ._watching import (
    ON_HOST,
    SCALAR_READS,
    PendingTransfer,
    read_to_host,
    watched,
    where,
)

_WITH_X64 = STANDARD | {"float16", "bfloat16"}
_WITHOUT_X64 = _WITH_X64 - {"int64", "uint64", "float64", "complex128"}
_TRACED = "traced"


class _RowLayout(NamedTuple):
    sharding: Any
    n_rows: int


class Jax(Backend):
    """JAX. A place is one device, a mesh to replicate over, or None under a trace."""

    immutable = True
    compiles_shapes = True
    watchable = True

    def device_of(self, array: Array) -> Any:
        if type(array) is ArrayImpl:
            devices = array.sharding.device_set
            if len(devices) == 1:  # several times quicker than `device`
                (device,) = devices
                return device
        elif isinstance(array, jax.core.Tracer):
            return None
        device = array.device
        return device if isinstance(device, jax.Device) else self.find_device(device)

    def devices(self) -> list[Any]:
        found = jax.local_devices()
        with suppress(RuntimeError):  # the CPU platform can be turned off
            found = [*found, *jax.local_devices(backend="cpu")]
        return list(dict.fromkeys(found))

    def default_device(self) -> Any:
        return self.find_device(jax.config.jax_default_device or self._best_device())

    def _best_device(self) -> Any:
        return jax.local_devices()[0]

    def device_name(self, device: Any) -> str:
        if device is None:
            return _TRACED
        if isinstance(device, jax.Device):
            return f"{device.platform}:{device.id}"
        return "+".join(map(self.device_name, device.mesh.devices.flat))

    def _device_model(self, device: Any) -> str | None:
        return getattr(device, "device_kind", None)

    def _portable_device(self, device: Any) -> Any:
        if isinstance(device, NamedSharding):
            mesh = device.mesh
            kinds = tuple(kind.name for kind in mesh.axis_types)
            return self.device_name(device), mesh.devices.shape, mesh.axis_names, kinds
        return self.device_name(device)

    def find_device(self, spec: Any) -> Any:
        if isinstance(spec, jax.Device):
            return spec
        if isinstance(spec, jax.sharding.Sharding):
            devices = sorted(spec.device_set, key=lambda device: device.id)
            if len(devices) == 1:
                return devices[0]
            # X's partitioning need not fit another shape, but replication fits all.
            mesh = getattr(spec, "mesh", None) or Mesh(np.array(devices), ("all",))
            return NamedSharding(mesh, PartitionSpec())
        if isinstance(spec, tuple):
            names, shape, axes, kinds = spec
            grid = np.reshape([self.find_device(n) for n in names.split("+")], shape)
            kinds = tuple(jax.sharding.AxisType[kind] for kind in kinds)
            return NamedSharding(Mesh(grid, axes, axis_types=kinds), PartitionSpec())
        if isinstance(spec, int):
            return jax.local_devices()[spec]
        if spec == _TRACED:
            return None
        if "+" in spec:
            return self.find_device((spec, (spec.count("+") + 1,), ("all",), ("Auto",)))
        platform, _, index = spec.partition(":")
        devices = jax.local_devices(backend=platform)
        return {str(d.id): d for d in devices}[index] if index else devices[0]

    def memory(self, device: Any) -> Hashable:
        if not isinstance(device, jax.Device):
            return "jax", self.device_name(device)
        if device.platform == "cpu":
            return HOST_MEMORY
        return {"gpu": "cuda"}.get(device.platform, device.platform), device.id

    def _free_bytes(self, device: Any) -> int | None:
        devices = device.device_set if isinstance(device, NamedSharding) else [device]
        stats = [(one.memory_stats() if one else None) or {} for one in devices]
        if not all("bytes_limit" in one for one in stats):  # as on the CPU
            return None
        return int(min(one["bytes_limit"] - one["bytes_in_use"] for one in stats))

    def _simulate_devices(self, name: str) -> None:
        with suppress(RuntimeError):  # too late once JAX has made an array
            if jax.config.jax_num_cpu_devices < 2:
                jax.config.update("jax_num_cpu_devices", 4)

    def _foreseen_devices(self) -> list[str] | None:
        # Starting takes 75% of each GPU's memory, and nothing public tells if it has.
        if backends_are_initialized():
            return None
        if "cpu" not in (jax.config.jax_platforms or "cpu"):
            return []
        count = jax.config.jax_num_cpu_devices
        if count < 1:
            flags = os.environ.get("XLA_FLAGS", "")
            flag = re.search(r"host_platform_device_count=(\d+)", flags)
            count = int(flag[1]) if flag else 1
        return [f"cpu:{index}" for index in range(count)]

    def _start_for_tests(self) -> None:
        with SHARING_DEVICES.held():
            jax.local_devices()

    def entered(self, device: Any) -> AbstractContextManager[Any]:
        if not isinstance(device, jax.Device) or device == self.default_device():
            return NOTHING
        block: AbstractContextManager[Any] = jax.default_device(device)
        return block

    def synchronize(self, device: Any, result: Any = None) -> None:
        pending, seen = [result], set()
        while pending:  # jax.tree would sort a dict's keys, and miss its subclasses
            item = pending.pop()
            if isinstance(item, list | tuple | dict) and id(item) not in seen:
                seen.add(id(item))
                pending.extend(item.values() if isinstance(item, dict) else item)
            elif _is_concrete(item) and not item.is_deleted():
                item.block_until_ready()

    @contextmanager
    def exact_arithmetic(self, device: Any) -> Iterator[None]:
        precision = jax.config.jax_default_matmul_precision
        # By default, a GPU multiplies float32 as TF32 and a TPU as bfloat16.
        on_cpu = getattr(device, "platform", None) == "cpu"
        is_exact = precision == "highest" or (precision is None and on_cpu)
        with (
            NOTHING if is_exact else jax.default_matmul_precision("highest"),
            # The user may have forbidden what the array API standard requires.
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            yield

    def _outside_trace(self, device: Any = None) -> AbstractContextManager[Any]:
        block: AbstractContextManager[Any] = jax.ensure_compile_time_eval()
        return block

    def _mode(self) -> Hashable:
        return bool(jax.config.jax_enable_x64)

    def dtypes(self, device: Any) -> Set[str]:
        return _WITH_X64 if self._mode() else _WITHOUT_X64

    def astype(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype)

    def _is_traced(self, array: Array) -> bool:
        return isinstance(array, jax.core.Tracer)

    def _inspectable(self, array: Array) -> tuple[Any, Array]:
        if self.memory(self.device_of(array)) == HOST_MEMORY:
            # NumPy needs no compilation, and does not flush tiny floats to zero.
            return np, np.atleast_1d(self.to_host(array)[0])
        return jnp, array

    def copy(self, array: Array) -> Array:
        # The copy is asynchronous, and its source may be about to change.
        return jax.block_until_ready(jnp.array(array, copy=True))

    def _layout_of(self, array: Array) -> Any:
        sharding = array.sharding if _is_concrete(array) else None
        if isinstance(sharding, NamedSharding) and sharding.spec and sharding.spec[0]:
            by_rows = NamedSharding(sharding.mesh, PartitionSpec(sharding.spec[0]))
            return _RowLayout(by_rows, array.shape[0])
        return None

    def _row_shards(self, array: Array) -> list[Array]:
        if len(array.sharding.device_set) == 1:
            return [array]
        # By first row and first column, which leaves one of each shard's replicas.
        shards = {
            tuple(index.start or 0 for index in shard.index): shard.data
            for shard in array.addressable_shards
        }
        if not array.is_fully_addressable:
            raise NotImplementedError("other processes hold some of its shards")
        bands: dict[int, list[Array]] = {}
        for corner in sorted(shards):
            bands.setdefault(corner[0], []).append(shards[corner])
        return [
            jnp.hstack(jax.device_put(band, band[0].device)) if band[1:] else band[0]
            for band in bands.values()
        ]

    def _laid_out(self, device: Any, layout: Any, shape: tuple[int, ...]) -> Any:
        fits = (
            isinstance(layout, _RowLayout)
            and shape[:1] == (layout.n_rows,)
            and getattr(device, "mesh", None) == layout.sharding.mesh
        )
        return layout.sharding if fits else device

    def to_device(self, array: Array, device: Any, copy: bool | None) -> Array:
        if device is None:
            return self.copy(array) if copy else array
        if copy is False:
            raise needs_copy("each JAX device has its own buffers")
        return jax.device_put(array, device, may_alias=False if copy else None)

    def from_host(self, array: Array, device: Any, copy: bool | None) -> Array:
        return jax.device_put(array, device)

    def to_host(self, array: Array) -> tuple[Array, bool]:
        values = np.asarray(array)  # read-only: JAX's buffer, or its cached download
        if self._dtype_name(values.dtype) not in NUMPY:
            return values.astype(np.float32), True
        return values, False

    def _export(self, array: Array) -> tuple[Array, bool]:
        return array, False

    def from_dlpack(self, array: Array, device: Any, copy: bool | None) -> Array:
        return jax.device_put(jnp.from_dlpack(array), device)

    def _scatter(
        self, values: Array, positions: Array, shape: tuple[int, ...], device: Any
    ) -> Array:
        if not isinstance(device, NamedSharding):
            return _compiled_scatter(None)(values, positions, shape)
        # Over explicit axes, each device would first build the whole array.
        kinds = (jax.sharding.AxisType.Auto,) * len(device.mesh.axis_names)
        mesh = Mesh(device.mesh.devices, device.mesh.axis_names, axis_types=kinds)
        entries = jax.device_put(
            (values, positions), NamedSharding(mesh, PartitionSpec())
        )
        dense = _compiled_scatter(NamedSharding(mesh, device.spec))(*entries, shape)
        return jax.device_put(dense, device)

    @contextmanager
    def watch_process(self) -> Iterator[None]:
        # jax.transfer_guard gives no size and no callback, and ignores reads on CPUs.
        reads = ("__array__", "item", "tolist", *SCALAR_READS)
        patches = [
            watched(jax, ["device_put"], _transfers_of_put),
            watched(jax, ["device_get"], _transfers_of_get),
            watched(
                jnp, ["asarray", "array", "from_dlpack"], _transfers_of_constructor
            ),
            watched(ArrayImpl, ["to_device"], _transfers_of_put),
            watched(ArrayImpl, reads, read_to_host),
        ]
        names = self._foreseen_devices()
        if names is None:
            names = [self.device_name(device) for device in self.devices()]
        if sum(name.startswith("cpu") for name in names) > 1:
            # NumPy reads a CPU device's buffer without calling Python. That matters
            # only where CPU devices stand in for GPUs, so only then is NumPy patched.
            patches.append(watched(np, ["asarray", "array"], _transfers_of_numpy))
        with ExitStack() as stack:
            for patch in patches:
                stack.enter_context(patch)
            yield

    def _smallest(self, array: Array, k: int) -> Array:
        return jax.lax.top_k(-array, k)[1]


BACKEND = Jax("jax", jnp)


def _is_concrete(value: Any) -> bool:
    return isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)


@functools.cache
def _compiled_scatter(sharding: Any) -> Any:
    def scatter(values: Array, positions: Array, shape: tuple[int, ...]) -> Array:
        dense = jnp.zeros(math.prod(shape), values.dtype)
        return dense.at[positions].set(values, unique_indices=True).reshape(shape)

    return jax.jit(scatter, static_argnums=2, out_shardings=sharding)


def _going(data: Any, device: Any) -> list[PendingTransfer]:
    origin = where(data)
    if origin[1] == _TRACED or (device is None and origin[0] == "jax"):
        return []
    target = BACKEND._resolve_device(getattr(device, "sharding", device))
    return [(data, origin, ("jax", BACKEND.device_name(target)))]


def _transfers_of_put(
    x: Any, device: Any = None, **kwargs: Any
) -> list[PendingTransfer]:
    if not isinstance(device, list | tuple | dict):
        return [seen for leaf in jax.tree.leaves(x) for seen in _going(leaf, device)]
    parts = jax.tree.structure(device).flatten_up_to(x)
    pairs = zip(parts, jax.tree.leaves(device), strict=True)
    return [seen for part, place in pairs for seen in _transfers_of_put(part, place)]


def _transfers_of_get(x: Any) -> list[PendingTransfer]:
    return [(leaf, where(leaf), ON_HOST) for leaf in jax.tree.leaves(x)]


def _transfers_of_constructor(
    *args: Any, device: Any = None, **kwargs: Any
) -> list[PendingTransfer]:
    data = args[0] if args else kwargs.get("a", kwargs.get("object"))
    first = first_leaf(data)[0]
    if isinstance(first, jax.Array) and first is not data:  # a stack, not an upload
        return _transfers_of_put(data, device)
    return _going(data, device)


def _transfers_of_numpy(
    data: Any = None, *args: Any, **kwargs: Any
) -> list[PendingTransfer]:
    return read_to_host(data) if _is_concrete(data) else []
