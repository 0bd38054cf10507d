"""A torch accelerator that behaves like a GPU, and computes on the CPU.

A tensor on it is a shell: a shape, strides and a storage without memory. That storage
carries a CPU storage with the values, so views share values just as they share storage.
Each operator is checked as a GPU would check it, then run on CPU views of the values.
"""

import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree, backend_registration

from .._utils._reversible import NOTHING, SharedPatch
from ._base import Array

KIND = "sim"
COUNT = 3
_WITHOUT_FLOAT64 = 2  # the device's index
_DLPACK_CPU, _DLPACK_EXTENSION = 1, 12
_COPIES = {"copy_", "_to_copy"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_SYNCING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

# The operator behind each function of `linalg`, for which a device needs a kernel.
OPERATORS = {
    "cholesky": "linalg_cholesky_ex",
    "det": "_linalg_det",
    "eig": "linalg_eig",
    "eigh": "_linalg_eigh",
    "eigvalsh": "_linalg_eigh",
    "inv": "linalg_inv_ex",
    "lstsq": "linalg_lstsq",
    "pinv": "linalg_pinv",
    "qr": "linalg_qr",
    "slogdet": "_linalg_slogdet",
    "solve": "_linalg_solve_ex",
    "svd": "_linalg_svd",
    "svdvals": "_linalg_svd",
}

OPEN: list[Any] = []  # the SimulatedAccelerator blocks
_THREAD = threading.local()
# The recorder must not see the simulator's own copies, as it would not a driver's.
_unseen = torch._C.DisableTorchFunction


class _DeviceModule:
    """What ``torch.cuda`` is to a GPU. torch installs it as ``torch.sim``."""

    kernels: Any = None  # they last as long as this object

    def is_available(self) -> bool:
        return True

    is_initialized = is_available

    def _is_in_bad_fork(self) -> bool:
        return False

    def device_count(self) -> int:
        return COUNT

    def current_device(self) -> int:
        return getattr(_THREAD, "index", 0)

    @contextmanager
    def device(self, index: int) -> Iterator[None]:
        before, _THREAD.index = self.current_device(), index
        try:
            yield
        finally:
            _THREAD.index = before

    def synchronize(self, device: Any = None) -> None:
        _raise_if_lost()
        _count(operators=0, syncs=1)

    def get_amp_supported_dtype(self) -> list[Any]:
        return [torch.float16, torch.bfloat16]

    # Random numbers come from the CPU's generator, which torch seeds and saves itself.

    def manual_seed_all(self, seed: int) -> None:
        pass

    def get_rng_state(self, device: Any = None) -> Array:
        return torch.get_rng_state()

    def set_rng_state(self, state: Array, device: Any = None) -> None:
        torch.set_rng_state(state)


_MODULE = _DeviceModule()


def is_registered() -> bool:
    """Tell whether this process has the simulated devices."""
    return _MODULE.kernels is not None


def register() -> None:
    """Add the simulated devices to torch, for the rest of the process."""
    _REGISTRATION.hold(_MODULE)


@contextmanager
def _registered() -> Iterator[None]:
    taken_by = torch._C._get_privateuse1_backend_name()
    if taken_by != "privateuseone":
        raise RuntimeError(
            f"torch has room for one added device type, and another package has taken "
            f"it for its {taken_by!r}. Use a process that does not import that package"
        )
    setup = getattr(
        backend_registration, "_setup_privateuseone_for_python_backend", None
    )
    if setup is None:
        raise RuntimeError(
            f"torch {torch.__version__} cannot add a device from Python. Run `pip "
            "install --upgrade torch`"
        )
    setup(KIND, _MODULE)
    kernels = torch.library.Library("aten", "IMPL")
    aten = torch.ops.aten
    for op in aten.empty.memory_format, aten.empty_strided.default:
        kernels.impl(op, functools.partial(_allocate, op), "PrivateUse1")
    kernels.impl(aten._copy_from.default, _copy, "PrivateUse1")
    _MODULE.kernels = kernels
    yield


_REGISTRATION = SharedPatch(_registered)


def operator_named(name: str) -> str:
    """Return the operator to remove so that a function or operator is missing."""
    name = name.removeprefix("aten::")
    operator = OPERATORS.get(name.removeprefix("linalg_"), name)
    packet: Any = getattr(torch.ops.aten, operator, None)
    overloads = packet.overloads() if hasattr(packet, "overloads") else ()
    if all(_is_composite(getattr(packet, overload)) for overload in overloads):
        raise ValueError(
            f"missing_operators has {name!r}, which is no operator that a torch device "
            f"implements. Use one like 'cumsum' or 'mm', or one of {list(OPERATORS)}."
        )
    return operator


def missing_linalg() -> frozenset[str]:
    """Name the functions of ``linalg`` whose operators have been removed."""
    missing = _missing_operators()
    return frozenset(name for name, op in OPERATORS.items() if op in missing)


def free_memory() -> int | None:
    """Return the bytes left under the tightest limit, or None if there is none."""
    limited = [b for b in OPEN if b.memory_limit not in (None, math.inf)]
    left = [int(block.memory_limit) - block.memory_used for block in limited]
    return min(left, default=None)


def _count(operators: int, syncs: int) -> None:
    """Add work to the counts of the open blocks."""
    for block in OPEN:
        block.n_operators += operators
        block.n_syncs += syncs


def _reserve(nbytes: int) -> Callable[[], None] | None:
    """Take memory and return how to free it, or return None if a limit forbids it."""
    blocks = tuple(OPEN)
    for block in blocks:
        limit = block.memory_limit
        if limit is not None and block.memory_used + nbytes > limit:
            return None
    for block in blocks:
        block.memory_used += nbytes
        block.peak_memory = max(block.peak_memory, block.memory_used)

    def free() -> None:
        for block in blocks:
            block.memory_used -= nbytes

    return free


def _missing_operators() -> set[str]:
    return {operator_named(n) for block in OPEN for n in block.missing_operators}


class SimulatedTensor(torch.Tensor):
    """A tensor on a simulated device."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(
        cls, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if _is_composite(op):  # under inference_mode, torch has not taken it apart
            return op.decompose(*args, **(kwargs or {}))
        with _unseen():
            return _run(op, args, kwargs or {})

    # torch reads memory directly in the methods below, or refuses any subclass.

    def numpy(self, *, force: bool = False) -> Array:
        if not force:
            raise TypeError(
                f"can't convert {self.device} device type tensor to numpy. Use "
                "Tensor.cpu() to copy the tensor to host memory first."
            )
        return self.detach().cpu().numpy(force=True)

    def tolist(self) -> Any:
        return self.detach().cpu().tolist()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_EXTENSION, self.device.index

    def __dlpack__(self, *, dl_device: Any = None, copy: Any = None, **kw: Any) -> Any:
        if copy is False or not dl_device or dl_device[0] != _DLPACK_CPU:
            raise BufferError(f"No other library can address memory on {self.device}.")
        return self.cpu().__dlpack__(max_version=kw.get("max_version"))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 else str(self)

    def __repr__(self) -> str:
        with _unseen():
            return f"{repr(_values(self))[:-1]}, device='{self.device}')"

    def __deepcopy__(self, memo: Any) -> Any:
        if (
            self.is_leaf and self.storage_offset()
        ):  # torch would copy the wrapper's empty storage
            return self.detach().clone().requires_grad_(self.requires_grad)
        return super().__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        with _unseen():
            values = self.detach().cpu()
        return _unpickle, (values, self.device.index, self.requires_grad, vars(self))


def _unpickle(values: Array, index: int, requires_grad: bool, state: Any) -> Array:
    register()
    with _unseen():
        tensor = values.to(torch.device(KIND, index)).requires_grad_(requires_grad)
    vars(tensor).update(state)
    return tensor


class _Memory:
    """The values behind one storage, counted for as long as a tensor needs them."""

    def __init__(self, storage: Any) -> None:
        self.storage, self.nbytes = storage, 0
        self.count_growth()

    def count_growth(self) -> None:
        if (extra := self.storage.nbytes() - self.nbytes) > 0:
            free = _reserve(extra)
            if free is None:
                raise torch.OutOfMemoryError(
                    f"sim out of memory. Tried to allocate {extra} bytes."
                )
            self.nbytes += extra
            weakref.finalize(self, free).atexit = False


def _memory(tensor: Array) -> _Memory:
    memory: _Memory = tensor.untyped_storage().memory
    return memory


def _values(tensor: Array) -> Array:
    """Return a CPU tensor over the values of a simulated one."""
    view = torch.empty(0, dtype=tensor.dtype, device="cpu")
    view.set_(_memory(tensor).storage, *_geometry(tensor))
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    return view


def _geometry(tensor: Array) -> tuple[Any, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def _shell(values: Array, device: Any, inputs: list[Array]) -> Array:
    """Return a simulated tensor of these values, which may be a view of an input."""
    if values.layout is not torch.strided:
        raise NotImplementedError(f"{device} has no sparse tensors.")
    is_wide = values.dtype in (torch.float64, torch.complex128)
    if is_wide and device.index == _WITHOUT_FLOAT64:
        raise TypeError(f"{device} doesn't support float64. Use float32 instead.")
    offset, shape, strides = _geometry(values)
    storage = values.untyped_storage()
    base = next((t for t in inputs if _memory(t).storage is storage), None)
    # A view is an inference tensor if its base is, whatever the mode.
    with NOTHING if base is None else torch.inference_mode(base.is_inference()):
        tensor = torch.Tensor._make_wrapper_subclass(
            SimulatedTensor, shape, strides, offset, dtype=values.dtype, device=device
        )
    torch._C._set_conj(tensor, values.is_conj())
    torch._C._set_neg(tensor, values.is_neg())
    if base is None:
        tensor.untyped_storage().memory = _Memory(storage)
    else:
        _memory(base).count_growth()
        torch._functionalize_unsafe_set(tensor, base)  # shares the storage
    return tensor


def _allocate(op: Any, *args: Any, **kwargs: Any) -> Array:
    """Make a tensor. torch builds ``ones``, ``arange`` and the rest on this."""
    with _unseen():
        return _run(op, args, kwargs)


def _copy(source: Array, target: Array, non_blocking: bool = False) -> Array:
    """Serve ``torch.tensor``, which turns a subclass's dispatch off."""
    with _unseen():
        return _run(torch.ops.aten.copy_.default, (target, source), {})


def _run(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = op.overloadpacket.__name__
    leaves, tree = _pytree.tree_flatten((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    inputs = [tensor for tensor in tensors if isinstance(tensor, SimulatedTensor)]
    if name == "copy_":
        device = args[0].device
    else:
        device = _indexed(kwargs.get("device") or inputs[0].device)
    _check(op, name, args, tensors)
    _count(operators=1, syncs=int(_waits(op, name, args, kwargs, device)))
    # A backward pass has a thread for each device, but torch counts only one of ours.
    torch._C._set_multithreading_enabled(False)

    views = {id(tensor): _values(tensor) for tensor in inputs}
    on_cpu = [views.get(id(leaf), leaf) for leaf in leaves]
    args, kwargs = _pytree.tree_unflatten(on_cpu, tree)
    if kwargs.get("device") is not None and device.type == KIND:
        kwargs["device"] = torch.device("cpu")
    result = op(*args, **kwargs)

    written = {}
    for tensor in inputs if op._schema.is_mutable else ():
        view = views[id(tensor)]
        written[id(view)] = tensor
        moved = view.untyped_storage() is not _memory(tensor).storage
        if moved or _geometry(view) != _geometry(tensor):  # by t_, resize_ or out=
            tensor.data = _shell(view, tensor.device, inputs)
    if device.type != KIND:
        return result

    def on_device(values: Array) -> Array:
        tensor = written.get(id(values))
        return _shell(values, device, inputs) if tensor is None else tensor

    return _pytree.tree_map_only(torch.Tensor, on_device, result)


def _indexed(device: Any) -> Any:
    if device.type == KIND and device.index is None:
        return torch.device(KIND, _MODULE.current_device())
    if device.type == KIND and device.index >= COUNT:
        raise RuntimeError("sim error: invalid device ordinal")
    return device


def _check(op: Any, name: str, args: tuple[Any, ...], tensors: list[Array]) -> None:
    _raise_if_lost()
    if name in _missing_operators():
        raise NotImplementedError(
            f"The operator 'aten::{name}' is not currently implemented for the sim "
            "device."
        )
    if name in _COPIES:
        return
    # As on CUDA, indices and single numbers may come from the CPU, if only read.
    indices = {id(index) for index in args[1]} if name in _INDEXING else ()
    is_target = op._schema.is_mutable and not op._overloadname.endswith("out")
    devices = {
        tensor.device
        for tensor in tensors
        if not tensor.is_cpu
        or (is_target and tensor is args[0])
        or (tensor.ndim and id(tensor) not in indices)
    }
    if len(devices) > 1:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two "
            f"devices, {' and '.join(sorted(map(str, devices)))}! (in aten::{name})"
        )


def _raise_if_lost() -> None:
    for block in OPEN:
        if block.sticky_error:
            raise torch.AcceleratorError(block.sticky_error)


def _waits(
    op: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], device: Any
) -> bool:
    """Tell whether the host would wait for the device: for a value, or in an upload."""
    if name in _INDEXING:
        return any(
            i is not None and (i.dtype is torch.bool or i.is_cpu) for i in args[1]
        )
    if name in _COPIES and args[name == "copy_"].is_cpu:
        return not (kwargs.get("non_blocking") or any(args[2:]))
    return device.type != KIND or not _SYNCING.isdisjoint(op.tags)


@functools.cache
def _is_composite(op: Any) -> bool:
    """Tell whether an operator is written with others, so that no device needs it."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    is_kernel = torch._C._dispatch_has_kernel(op.name())
    return not is_kernel or (has("CompositeImplicitAutograd") and not has("CPU"))
