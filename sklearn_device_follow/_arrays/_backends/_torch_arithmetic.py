"""Turn off the modes of torch that change results."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import torch

from ..._reversible import NOTHING, SharedPatch, undone_by

_MATMULS = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)
_EXACT = ("ieee", "none")


def exact_arithmetic(device: Any) -> AbstractContextManager[Any]:
    """Return a block without autocast, TF32 or an unusual default dtype."""
    blocks = [
        _DEFAULT_DTYPE.held_unless(_default_is_float32),
        _PRECISION.held_unless(_products_are_exact),
    ]
    for kind in _autocast_kinds(device):
        if torch.is_autocast_enabled(kind):
            blocks.append(torch.autocast(kind, enabled=False))
    return NOTHING if blocks == [NOTHING, NOTHING] else _all_of(blocks)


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
    # Where it does, torch says so in a warning, once. This call spends that warning.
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


def _default_is_float32() -> bool:
    return torch.get_default_dtype() is torch.float32


@contextmanager
def _float32_by_default() -> Iterator[None]:
    before = torch.get_default_dtype()

    def undo() -> None:
        if _default_is_float32():  # or else the user has since made another choice
            torch.set_default_dtype(before)

    with undone_by(undo):
        torch.set_default_dtype(torch.float32)
        yield


def _products_are_exact() -> bool:
    return _MATMULS[0].fp32_precision in _EXACT and _MATMULS[1].fp32_precision in _EXACT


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


_DEFAULT_DTYPE = SharedPatch(_float32_by_default)
_PRECISION = SharedPatch(_exact_products)
