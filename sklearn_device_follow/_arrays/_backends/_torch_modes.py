"""Step outside the modes of torch: those that change results, and its tracers.

torch has no public way to recognise a traced tensor, or to make a constant beside one.
``tests/arrays/test_tracing.py`` covers each private function that is used here.
"""

import functools
import itertools
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes

from .._utils._reversible import NOTHING, SharedPatch, undone_by

_MATMULS = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)
_EXACT = ("ieee", "none")
_PRODUCTS = {"__matmul__", "bmm", "matmul", "mm"}
_LONGEST_PRODUCT = 1 << 14
_EXPLICIT_CASTS = {"double", "half", "bfloat16", "type", "from_dlpack"}


def exact_arithmetic(device: Any) -> AbstractContextManager[Any]:
    """Return a block without autocast, TF32 or an unusual default dtype."""
    blocks: list[AbstractContextManager[Any]] = [_without_tf32(device.type)]
    if torch.get_default_dtype() is not torch.float32:
        blocks.append(_Float32ByDefault())
    if device.type == "mps":
        blocks.append(ShortProducts())
    for kind in _autocast_kinds(device):
        if torch.is_autocast_enabled(kind):
            blocks.append(torch.autocast(kind, enabled=False))
    return blocks[0] if len(blocks) == 1 else _all_of(blocks)


@contextmanager
def differentiable_writes() -> Iterator[None]:
    """Have autograd save copies, since the code in the block overwrites its arrays."""
    hooks = torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: tensor.detach().clone(), lambda tensor: tensor
    )
    with ExitStack() as stack:
        with suppress(RuntimeError):  # torch.func forbids hooks
            stack.enter_context(hooks)
        if not _asarray_keeps_the_graph():
            stack.enter_context(_KeepingTheGraph())
        yield


@functools.cache
def _asarray_keeps_the_graph() -> bool:
    # A torch that keeps it warns of that once. Trigger the warning here, unseen.
    with warnings.catch_warnings(action="ignore"):
        leaf = torch.zeros(1, device="cpu", requires_grad=True)
        return bool(torch.asarray(leaf).requires_grad)


class _KeepingTheGraph(torch.overrides.TorchFunctionMode):
    """Mends the ``asarray`` of older torch, which even clears its argument's flag.

    Remove this once the oldest torch that we support keeps the graph.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        if function is torch.asarray and getattr(args[0], "requires_grad", False):
            return args[0].to(
                options.get("device"),
                options.get("dtype"),
                copy=bool(options.get("copy")),
            )
        return function(*args, **options)


@functools.cache
def _autocast_kinds(device: Any) -> tuple[str, ...]:
    return tuple(filter(torch.amp.is_autocast_available, {"cpu", device.type}))


@contextmanager
def _all_of(blocks: list[AbstractContextManager[Any]]) -> Iterator[None]:
    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(block)
        yield


class ShortProducts(torch.overrides.TorchFunctionMode):
    """Adds up a long matrix product from short ones.

    On Apple's M1 and M2, an inner dimension from 32,767 on can give wrong values. This
    can go with https://github.com/pytorch/pytorch/issues/195163
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_product = getattr(function, "__name__", "") in _PRODUCTS and not kwargs
        if not (is_product and args[0].ndim and args[0].shape[-1] > _LONGEST_PRODUCT):
            return function(*args, **(kwargs or {}))
        left = args[0].split(_LONGEST_PRODUCT, -1)
        right = args[1].split(_LONGEST_PRODUCT, -min(args[1].ndim, 2))
        parts = itertools.starmap(function, zip(left, right, strict=True))
        return functools.reduce(torch.add, parts)


class _Float32ByDefault(torch.overrides.TorchFunctionMode):
    """Makes float32 the default dtype in this thread. torch's own setting is global.

    The default applies only to a call that is given no dtype and no array of floats.
    If such a call gives floats, it is made again in float32.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name in _EXPLICIT_CASTS or _has_own_dtype([*args, *kwargs.values()]):
            return function(*args, **kwargs)
        default = torch.get_default_dtype()
        try:
            result = function(*args, **kwargs)
        except TypeError as error:
            if "float64" not in str(error):  # MPS refuses to make float64
                raise
        else:
            if result is default:  # the call was torch.result_type
                return torch.float32
            # An operator such as `1 / tensor` turns that TypeError into NotImplemented.
            refused = result is NotImplemented
            if not refused and getattr(result, "dtype", None) is not default:
                return result
        condition = args[:1] if name == "where" else ()
        operands = args[len(condition) :]
        if not any(isinstance(value, torch.Tensor) for value in operands):
            if not condition:
                return function(*args, **{**kwargs, "dtype": torch.float32})
            options = {"dtype": torch.float32, "device": args[0].device}
            operands = [torch.full((), value, **options) for value in operands]
        floats = [v.float() if isinstance(v, torch.Tensor) else v for v in operands]
        return function(*condition, *floats, **kwargs)


def _has_own_dtype(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.is_floating_point() or value.is_complex())
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "fc"
    if isinstance(value, list | tuple):
        return any(map(_has_own_dtype, value))
    return isinstance(value, torch.dtype)


def _without_tf32(kind: str) -> AbstractContextManager[Any]:
    """Turn off the setting that this device obeys. torch has none for one thread."""
    if kind == "xpu":
        return _ONEDNN.held_unless(lambda: not torch.backends.mkldnn.allow_tf32)
    if kind == "mps":
        return NOTHING
    matmul = _MATMULS[0] if kind == "cuda" else _MATMULS[1]
    return _PRECISION.held_unless(lambda: matmul.fp32_precision in _EXACT)


@contextmanager
def _exact_onednn() -> Iterator[None]:
    onednn, before = torch.backends.mkldnn, torch.backends.mkldnn.allow_tf32
    with undone_by(lambda: setattr(onednn, "allow_tf32", before)):
        onednn.allow_tf32 = False
        yield


@contextmanager
def _exact_products() -> Iterator[None]:
    # torch has an older setting for all back ends and a newer one for each, and raises
    # where they disagree. The older can be read only once they cannot.
    before = [matmul.fp32_precision for matmul in _MATMULS]

    def undo() -> None:
        for matmul, precision in zip(_MATMULS, before, strict=True):
            matmul.fp32_precision = "none"  # which inherits torch.backends' setting
            if matmul.fp32_precision != precision:
                matmul.fp32_precision = precision

    with undone_by(undo):
        for matmul in _MATMULS:
            matmul.fp32_precision = "ieee"
        older = torch.get_float32_matmul_precision()
        with undone_by(lambda: torch.set_float32_matmul_precision(older)):
            torch.set_float32_matmul_precision("highest")
            yield


_ONEDNN = SharedPatch(_exact_onednn)
_PRECISION = SharedPatch(_exact_products)


_FUNCTORCH = torch._C._functorch
_FAKE = torch._C._TorchDispatchModeKey.FAKE


def is_traced(array: Any) -> bool:
    """Tell whether ``compile``, ``export``, ``jit.trace`` or ``func`` has a tensor."""
    # `is_compiling` would also be true while another thread compiles.
    return bool(
        torch.compiler.is_dynamo_compiling()
        or torch._C._is_tracing()
        or _FUNCTORCH.is_functorch_wrapped_tensor(array)
        or (type(array) is not torch.Tensor and is_fake(array))
    )


def outside_trace() -> AbstractContextManager[Any]:
    """Return a block whose operations are run, and not recorded, faked or batched."""
    is_active = not torch.compiler.is_dynamo_compiling() and (
        torch._C._is_tracing()
        or _FUNCTORCH.maybe_current_level() is not None
        or torch._C._get_dispatch_mode(_FAKE) is not None
    )
    return _suspended() if is_active else NOTHING


@contextmanager
def _suspended() -> Iterator[None]:
    state = torch._C._get_tracing_state()
    try:
        torch._C._set_tracing_state(None)
        with (
            _disable_current_modes(),
            torch._C._DisableFuncTorch(),
            torch._C.DisableTorchFunction(),  # export records through a mode too
        ):
            yield
    finally:
        torch._C._set_tracing_state(state)
