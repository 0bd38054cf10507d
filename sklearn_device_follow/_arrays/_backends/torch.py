"""PyTorch."""

import functools
import math
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from .._dtypes import DTYPES, NUMPY, STANDARD
from .._errors import NEVER_DENSE, Refusal, is_final
from .._transfers._observers import OBSERVERS
from .._utils._reversible import NOTHING, SharedPatch
from . import _torch_modes, _torch_simulator
from ._base import HOST_MEMORY, Array, Backend
from ._watching import (
    ON_HOST,
    SCALAR_READS,
    PendingTransfer,
    TransferFinder,
    call_watched,
    watched,
    where,
)

_CPU = torch.device("cpu")
_PARTIAL = ("mps", "xpu")  # the devices that lack some of linalg
_IN_NUMPY = frozenset(getattr(torch, name) for name in NUMPY if hasattr(torch, name))
# These can be stored and cast, but have next to no arithmetic.
_STORAGE_ONLY = {
    torch.uint16: torch.int32,
    torch.uint32: torch.int64,
    torch.float8_e4m3fn: torch.float32,
    torch.float8_e5m2: torch.float32,
    torch.complex32: torch.complex64,
}
_SIGNED = {getattr(torch, f"uint{n}"): getattr(torch, f"int{n}") for n in (16, 32, 64)}
_STRIDED = torch.strided
_SPARSE_LAYOUTS = frozenset(
    getattr(torch, f"sparse_{name}") for name in ("coo", "csr", "csc", "bsr", "bsc")
)


class Torch(Backend):
    """PyTorch, on any of its devices."""

    plain_device = True
    watchable = True

    def device_of(self, array: Array) -> Any:
        return array.device

    def devices(self) -> list[Any]:
        found = [_CPU]
        simulated = [_torch_simulator.KIND] if _torch_simulator.is_registered() else []
        for kind in filter(None, [_accelerator(), *simulated]):
            count = torch.get_device_module(kind).device_count()
            found += [torch.device(kind, index) for index in range(count)]
        with suppress(RuntimeError):  # until `simulate_devices` has started it
            found.append(self.find_device("lazy"))
        return found

    def default_device(self) -> Any:
        return torch.empty(0).device

    def _best_device(self) -> Any:
        return self.find_device(_accelerator() or _CPU)

    def find_device(self, spec: Any) -> Any:
        if type(spec) in (str, torch.device) and str(spec) == "cpu":
            return _CPU
        kind = _torch_simulator.KIND
        is_simulated = isinstance(spec, str) and spec.partition(":")[0] == kind
        if is_simulated and not hasattr(torch, kind):
            _torch_simulator.register()
        # A tensor reports "cuda" as "cuda:0", or as whichever device is current.
        return torch.empty(0, device=spec).device

    def _device_model(self, device: Any) -> str | None:
        name_of = getattr(_device_module(device), "get_device_name", None)
        return str(name_of(device)) if name_of else None

    def memory(self, device: Any) -> Hashable:
        return HOST_MEMORY if device.type == "cpu" else (device.type, device.index)

    def _free_bytes(self, device: Any) -> int | None:
        if device.type == _torch_simulator.KIND:
            return _torch_simulator.free_memory()
        # What torch holds unused in its cache counts as free.
        if device.type == "mps":
            limit = torch.mps.recommended_max_memory()
            return int(limit - torch.mps.current_allocated_memory())
        if device.type not in ("cuda", "xpu"):
            return None
        module = getattr(torch, device.type)
        free, total = module.mem_get_info(device)
        stats = module.memory_stats_as_nested_dict(device)  # quicker than flat ones
        reserved = stats["reserved_bytes"]["all"]["current"]
        used = stats["allocated_bytes"]["all"]["current"]
        fraction = getattr(module, "get_per_process_memory_fraction", lambda _: 1)
        return int(min(free + reserved, total * fraction(device)) - used)

    def _release_cache(self, device: Any) -> None:
        module = _device_module(device)
        if hasattr(module, "empty_cache"):
            with self.entered(device):
                module.empty_cache()

    def _survives_fork(self, device: Any) -> bool:
        # OpenMP would wait for ever for the threads that the parent had.
        on_cpu = device.type in ("cpu", _torch_simulator.KIND)
        return on_cpu and torch.get_num_threads() == 1

    def _simulate_devices(self, name: str) -> None:
        if name.startswith(_torch_simulator.KIND):
            _torch_simulator.register()
        elif name == "lazy" and not any(d.type == "lazy" for d in self.devices()):
            import torch._lazy.ts_backend

            torch._lazy.ts_backend.init()

    def entered(self, device: Any) -> AbstractContextManager[Any]:
        module = _device_module(device)
        if hasattr(module, "device") and module.current_device() != device.index:
            block: AbstractContextManager[Any] = module.device(device.index)
            return block
        return NOTHING

    def synchronize(self, device: Any, result: Any = None) -> None:
        module = _device_module(device)
        if hasattr(module, "synchronize"):
            with self.entered(device):  # MPS's synchronize takes no device argument
                module.synchronize()

    def exact_arithmetic(self, device: Any) -> AbstractContextManager[Any]:
        return _torch_modes.exact_arithmetic(device)

    def _outside_trace(self, device: Any = None) -> AbstractContextManager[Any]:
        return _torch_modes.outside_trace()

    def missing_operations(self, device: Any) -> frozenset[str]:
        # Not probed, since a test can change what the simulator lacks at any time.
        if device.type == _torch_simulator.KIND:
            return _torch_simulator.missing_linalg()
        return _missing_linalg(device) if device.type in _PARTIAL else frozenset()

    @functools.cache  # noqa: B019 - there is one back end, and it lives for good
    def dtypes(self, device: Any) -> Set[str]:
        found = set()
        for name in STANDARD | {"float16", "bfloat16"}:
            try:  # MPS has no float64, and old systems lack more
                with self._outside_trace():
                    torch.empty(0, dtype=getattr(torch, name), device=device)
            except (TypeError, RuntimeError) as error:
                if is_final(error):
                    raise
            else:
                found.add(name)
        # Intel's GPUs can all store float64, but some fail to compute with it.
        if (
            device.type == "xpu"
            and not torch.xpu.get_device_properties(device).has_fp64
        ):
            found -= {"float64", "complex128"}
        return found

    def astype(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(torch, dtype), copy=True)

    _is_traced = staticmethod(_torch_modes.is_traced)

    def _has_values(self, array: Array, exact: bool = False) -> bool:
        return super()._has_values(array, exact) and not array.is_meta

    def _inspectable(self, array: Array) -> tuple[Any, Array]:
        array = array.detach()
        if array.layout is not torch.strided:
            array = array.to_sparse_coo().coalesce().values()
        if array.dtype is torch.uint64:
            return np, np.atleast_1d(array.numpy(force=True))
        return self.xp, array.to(_STORAGE_ONLY.get(array.dtype, array.dtype))

    def _is_model(self, value: Any) -> bool:
        return isinstance(value, torch.nn.Module | torch.optim.Optimizer)

    def copy(self, array: Array) -> Array:
        return array.clone()

    def _detach(self, array: Array) -> Array:
        return array.detach() if array.requires_grad else array

    def _differentiable_writes(self, array: Array) -> AbstractContextManager[Any]:
        return _torch_modes.differentiable_writes()

    def _is_result(self, array: Array) -> bool:
        return array.grad_fn is not None

    def to_device(self, array: Array, device: Any, copy: bool | None) -> Array:
        _require_data(array)
        # `to` keeps the gradient. The lazy device ignores the conjugate and negative
        # flags.
        return array.resolve_conj().resolve_neg().to(device)

    def from_host(self, array: Array, device: Any, copy: bool | None) -> Array:
        if array.dtype.char in "qQ":  # long long, which torch knows only as long
            array = array.view(array.dtype.name)
        with _torch_modes.outside_trace():
            if device == _CPU:
                return torch.from_numpy(array)
            if array.flags.writeable:
                return torch.from_numpy(array).to(device)
            return torch.tensor(array, device=device)  # from_numpy would warn

    def to_host(self, array: Array) -> tuple[Array, bool]:
        if array.is_cpu:
            try:
                return (array.detach() if array.requires_grad else array).numpy(), False
            except (TypeError, RuntimeError):  # one of the cases below
                pass
        _require_data(array)
        if self._is_sparse(array):  # a device has refused it
            raise Refusal(NEVER_DENSE)
        array = array.detach().resolve_conj().resolve_neg().cpu()
        if array.dtype not in _IN_NUMPY:
            is_complex = DTYPES[self._dtype_name(array.dtype)].kind == "c"
            array = array.to(torch.complex64 if is_complex else torch.float32)
        return array.numpy(), True

    def _export(self, array: Array) -> tuple[Array, bool]:
        # DLPack cannot carry torch's conjugate and negative flags, so the sign would be
        # lost.
        lazy = array.is_conj() or array.is_neg()
        array = array.detach().resolve_conj().resolve_neg()
        if 0 in array.stride() and not array.is_contiguous():
            return array.contiguous(), True
        return array, lazy

    def from_dlpack(self, array: Array, device: Any, copy: bool | None) -> Array:
        return torch.from_dlpack(array).to(device)

    def _is_sparse(self, value: Any) -> bool:
        return value.layout is not _STRIDED and value.layout in _SPARSE_LAYOUTS

    def _sparse_entries(self, matrix: Any) -> tuple[str, Array, list[Array]]:
        if matrix.ndim != 2 or matrix.dense_dim():
            raise Refusal(
                f"it is a sparse tensor of shape {tuple(matrix.shape)}, and no plain "
                "matrix. Call .to_dense() first."
            )
        matrix = matrix.detach()
        if matrix.layout is torch.sparse_csr:
            return "csr", matrix.values(), [matrix.col_indices(), matrix.crow_indices()]
        if matrix.layout is torch.sparse_csc:
            return "csc", matrix.values(), [matrix.row_indices(), matrix.ccol_indices()]
        matrix = matrix.to_sparse_coo().coalesce()
        return "coo", matrix.values(), list(matrix.indices())

    def _to_dense(self, matrix: Any) -> Array:
        return matrix.to_dense()

    def _scatter(
        self, values: Array, positions: Array, shape: tuple[int, ...], device: Any
    ) -> Array:
        dtype = values.dtype
        if dtype in _SIGNED:  # which torch cannot assign by index
            values = values.view(_SIGNED[dtype])
        dense = values.new_zeros(math.prod(shape))
        dense[positions.long()] = values
        return (dense.view(dtype) if dtype in _SIGNED else dense).reshape(shape)

    @contextmanager
    def _watch_thread(self) -> Iterator[None]:
        # asyncio tasks can close their blocks in any order, so a thread has only one
        # mode.
        depth = getattr(_THREAD, "depth", 0)
        if depth == 0:
            _THREAD.mode = _Watch().__enter__()
        _THREAD.depth = depth + 1
        try:
            yield
        finally:
            _THREAD.depth -= 1
            if _THREAD.depth == 0:
                _THREAD.mode.__exit__(None, None, None)

    def _watch_other_threads(self) -> AbstractContextManager[Any]:
        return _PATCHES.held()

    def _for_gradients(self, array: Array) -> Array:
        return array.clone() if array.is_inference() else array

    def _example_shape(self, array: Array) -> tuple[int, ...]:
        if not self._is_traced(array):
            return tuple(array.shape)
        with self._outside_trace():  # under jit.trace, the sizes would be tensors
            return tuple(n if type(n) is int else n.node.hint for n in array.shape)

    # The standard's versions of these two launch four and seven operators.

    def _take(self, array: Array, indices: Array, axis: int) -> Array:
        # index_select lacks the wide unsigned dtypes. On MPS before torch 2.14, it also
        # returns zeros from a large array: https://github.com/pytorch/pytorch/issues/188756
        if array.dtype in _SIGNED:
            return self._take(array.view(_SIGNED[array.dtype]), indices, axis).view(
                array.dtype
            )
        if array.is_mps:
            return array[(slice(None),) * axis + (indices,)]
        return self.xp.take(array, indices, axis=axis)

    def _as_plain_array(self, array: Array) -> Array:
        is_plain = type(array) is torch.Tensor or not self._has_values(array)
        return array if is_plain else array.as_subclass(torch.Tensor)

    def _take_rows(self, array: Array, rows: Array) -> Array:
        return array[rows]

    def _take_in_rows(self, array: Array, columns: Array) -> Array:
        return torch.gather(array, 1, columns)

    def _manhattan_distances(self, X: Array, Y: Array) -> Array | None:
        # On MPS, cdist builds the whole array of differences. Drop the condition with
        # https://github.com/pytorch/pytorch/pull/192289
        return None if X.is_mps else torch.cdist(X, Y, p=1)

    def _sum_by_label(
        self, values: Array, labels: Array, n_labels: int, step: int
    ) -> Array:
        if not values.is_cpu:  # where the order of index_add's additions can vary
            return NotImplemented
        sums = values.new_zeros((n_labels, *values.shape[1:]))
        return sums.index_add_(0, labels, values)

    def _smallest(self, array: Array, k: int) -> Array:
        if array.is_cpu and not self._is_traced(array):
            return NotImplemented  # there, topk is slower than a pass for minima
        return self._few_smallest(array, k)

    def _few_smallest(self, array: Array, k: int) -> Array:
        return torch.topk(array, k, dim=1, largest=False, sorted=False).indices


BACKEND = Torch("torch", array_api_compat.torch)
_THREAD = threading.local()


@functools.cache
def _device_module(device: Any) -> Any:
    """Return ``torch.cuda`` or the like, and None for a device that has none."""
    return None if device.type == "cpu" else getattr(torch, device.type, None)


def _accelerator() -> str | None:
    """Return the type of the real accelerator, if there is one."""
    if _torch_simulator.is_registered():  # torch then takes that for the accelerator
        kinds = ("cuda", "xpu", "mps")
        return next((k for k in kinds if getattr(torch, k).is_available()), None)
    device = torch.accelerator.current_accelerator(check_available=True)
    return None if device is None else str(device.type)


@functools.cache
def _missing_linalg(device: Any) -> frozenset[str]:
    """Name the functions of ``linalg`` that raise on a device.

    Each is tried, since each release of torch adds kernels for MPS and XPU.
    """
    missing = set()
    # A fallback to the CPU warns.
    with warnings.catch_warnings(action="ignore"), _torch_modes.outside_trace():
        matrix = torch.eye(2, dtype=torch.float32, device=device)
        for name in _torch_simulator.OPERATORS:
            n_arguments = 2 if name in ("lstsq", "solve") else 1
            try:
                getattr(torch.linalg, name)(*[matrix] * n_arguments)
            except RuntimeError as error:  # NotImplementedError is one
                if is_final(error):
                    raise
                missing.add(name)
    return frozenset(missing)


def _require_data(array: Array) -> None:
    if array.is_meta:
        raise Refusal(
            "a tensor on the meta device has no data. Create or load it on a real one."
        )


def _going(data: Any, device: Any) -> list[PendingTransfer]:
    if device is None:
        return []
    origin, target = where(data), ("torch", str(BACKEND.find_device(device)))
    if origin[1] == target[1]:  # a new view of the same memory
        return []
    return [(data, origin, target)]


def _transfers_of_to(
    tensor: Array, *args: Any, device: Any = None, **kwargs: Any
) -> Any:
    other = args[0] if args else kwargs.get("other")
    if isinstance(other, torch.Tensor):
        device = other.device
    elif isinstance(other, str | int | torch.device):
        device = other
    return _going(tensor, device)


def _transfers_of_accelerator(kind: str) -> TransferFinder:
    def transfers_of(
        tensor: Array, device: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if isinstance(device, int):
            device = torch.device(kind, device)
        return _going(tensor, device or kind)

    return transfers_of


def _transfers_of_read(tensor: Array, *args: Any, **kwargs: Any) -> Any:
    return [] if tensor.is_cpu else [(tensor, where(tensor), ON_HOST)]


def _transfers_of_constructor(*args: Any, device: Any = None, **kwargs: Any) -> Any:
    data = args[0] if args else kwargs.get("data", kwargs.get("obj"))
    if device is None and not isinstance(data, torch.Tensor):
        device = torch.get_default_device()
    return _going(data, device)


def _transfers_of_assignment(tensor: Array, index: Any, value: Any) -> Any:
    return _going(value, tensor.device) if getattr(value, "ndim", 0) else []


def _transfers_of_export(tensor: Array, *, dl_device: Any = None, **kwargs: Any) -> Any:
    return _transfers_of_read(tensor) if dl_device and dl_device[0] == 1 else []


_WATCHED: dict[str, TransferFinder] = {
    "to": _transfers_of_to,
    "type_as": _transfers_of_to,
    "cpu": lambda tensor, *args, **kwargs: _going(tensor, _CPU),
    "cuda": _transfers_of_accelerator("cuda"),
    "xpu": _transfers_of_accelerator("xpu"),
    "copy_": lambda tensor, other, *args, **kwargs: _going(other, tensor.device),
    "new_tensor": lambda tensor, data, device=None, **kwargs: _going(
        data, device or tensor.device
    ),
    "numpy": lambda tensor, force=False: _transfers_of_read(tensor) if force else [],
    "__setitem__": _transfers_of_assignment,
    "__dlpack__": _transfers_of_export,
    **dict.fromkeys(("item", "tolist", *SCALAR_READS), _transfers_of_read),
    **dict.fromkeys(("tensor", "as_tensor", "asarray"), _transfers_of_constructor),
}


@contextmanager
def _functions_patched() -> Iterator[None]:
    """Replace the functions that transfer, since a mode holds for one thread only."""
    with ExitStack() as stack:
        for name, transfers_of in _WATCHED.items():
            owner = torch if transfers_of is _transfers_of_constructor else torch.Tensor
            # Once __setitem__ has been patched, C code treats every tensor as a
            # sequence.
            if name != "__setitem__":
                stack.enter_context(watched(owner, [name], transfers_of))
        yield


_PATCHES = SharedPatch(_functions_patched)


class _Watch(torch.overrides.TorchFunctionMode):
    """torch's own interception, which sees each call of its Python API."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        # The compiler traces this method too, and cannot trace a context variable.
        if torch.compiler.is_compiling():
            return function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if name in _WATCHED and OBSERVERS.get():
            return call_watched(name, _WATCHED[name], function, args, kwargs or {})
        return function(*args, **(kwargs or {}))
