"""Copy a tensor only when something is about to write to it."""

import functools
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Self

import torch

from .._errors import is_out_of_memory
from ._base import Array
from ._guard import WriteGuard

_OPERATORS = "add and div floordiv lshift matmul mod mul or pow rshift sub truediv xor"
_WRITES = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS.split())}
# Through these, memory reaches code whose writes torch does not count.
_ESCAPES = {"__dlpack__", "data_ptr", "storage", "untyped_storage"}
_ESCAPES_ON_CPU = {"__array__", "numpy"}  # elsewhere they raise or copy
_CUDA_INTERFACE = torch.Tensor.__cuda_array_interface__

# Our own calls are hidden from every mode: the recorder's, and an outer guard's.
_unseen = torch._C.DisableTorchFunction


@functools.cache
def _effect(name: str) -> str | None:
    """Say what the function of this name does to its first argument."""
    name = name.partition(".")[0]  # torch.ops names the overload too
    in_place = name.endswith("_") and not name.endswith("__")
    if name in _WRITES or (in_place and name != "requires_grad_"):
        return "write"
    if name in _ESCAPES:
        return "escape"
    return "escape on cpu" if name in _ESCAPES_ON_CPU else None


def _storage(tensor: Array) -> Any:
    """Return the object that a tensor shares with all its views, if it has one."""
    if tensor.layout is torch.strided:
        with suppress(RuntimeError):
            return tensor.untyped_storage()
    return None


def _tensors(value: Any) -> Iterator[Array]:
    for item in value if isinstance(value, list | tuple) else (value,):
        if isinstance(item, torch.Tensor):
            yield item


class _Guarded:
    """One tensor, and what it takes to restore it."""

    def __init__(self, tensor: Array) -> None:
        self.tensor = tensor
        self.storage = _storage(tensor)
        self.graph = tensor.requires_grad, tensor.grad_fn
        self.alias = tensor.detach()  # keeps its shape and storage, whatever follows
        self.version = self.count_writes()
        self.copy: Array = None
        self.exposed = self.written = False

    def count_writes(self) -> int | None:
        return None if self.tensor.is_inference() else int(self.tensor._version)

    def elements(self) -> Array:
        """Return a view that has each element once, as ``copy_`` demands."""
        view = self.alias
        for axis, stride in enumerate(
            view.stride() if self.storage is not None else ()
        ):
            if stride == 0 and view.shape[axis] > 1:
                view = view.narrow(axis, 0, 1)
        return view

    def expose(self, may_copy: bool) -> None:
        """Take the copy, now that the values are about to be at risk."""
        # After a write that we did not see coming, a copy would be of the wrong values.
        if may_copy and not self.exposed and self.count_writes() == self.version:
            try:
                self.copy = self.elements().clone()
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
        self.exposed = True

    def restore(self) -> bool:
        changed = self.count_writes() != self.version
        if self.copy is None:
            if changed or self.exposed:
                return False
        elif changed or self.written or not self.equals_copy():
            with torch.inference_mode(self.tensor.is_inference()), torch.no_grad():
                self.elements().copy_(self.copy)
        return self.restore_attributes()

    def equals_copy(self) -> bool:
        """Tell if a write can be spared: the memory may be mapped read-only."""
        if self.storage is None or not self.alias.is_cpu:
            return False
        now = self.elements()
        return bool(
            torch.equal(now, self.copy)
            or torch.allclose(now, self.copy, rtol=0, atol=0, equal_nan=True)
        )

    def restore_attributes(self) -> bool:
        tensor, alias = self.tensor, self.alias
        requires_grad, grad_fn = self.graph
        if tensor.grad_fn is not grad_fn:
            if grad_fn is not None or tensor._base is not None:
                return False  # autograd has recorded the write, which cannot be undone
            tensor.detach_()
        moved = self.storage is None or _storage(tensor) is not self.storage
        if moved or _view(tensor) != _view(alias):
            tensor.data = alias
        if tensor.requires_grad != requires_grad:
            tensor.requires_grad_(requires_grad)
        return True


def _view(tensor: Array) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype


class TorchGuard(WriteGuard, torch.overrides.TorchFunctionMode):
    """Sees each call of torch's Python API in this thread, and foresees its writes.

    Writes from elsewhere, such as another thread or a compiled function, show in a
    tensor's version counter. They cannot be undone, but ``restore`` reports them.
    """

    def __init__(self, tensors: list[Array], copy: bool) -> None:
        self._tensors = {id(tensor): tensor for tensor in tensors}
        self._may_copy = copy
        self._guarded: list[_Guarded] = []

    @property
    def nbytes(self) -> int:
        copies = [g.copy for g in self._guarded if g.copy is not None]
        return sum(_nbytes(copy) for copy in copies)

    def __enter__(self) -> Self:
        with _unseen():
            self._guarded = [_Guarded(tensor) for tensor in self._tensors.values()]
            for guarded in self._guarded:
                # A sparse tensor has no storage by which to recognise its views.
                if guarded.storage is None:
                    guarded.expose(self._may_copy)
        torch.overrides.TorchFunctionMode.__enter__(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        torch.overrides.TorchFunctionMode.__exit__(self, *exception)

    def restore(self) -> bool:
        with _unseen():
            restored = [guarded.restore() for guarded in self._guarded]
        return all(restored)

    def __torch_function__(
        self,
        function: Callable[..., Any],
        classes: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        effect = _effect(getattr(function, "__name__", ""))
        if getattr(function, "__self__", None) is _CUDA_INTERFACE and args[0].is_cuda:
            effect = "escape"
        if kwargs:
            effect = "write" if kwargs.get("inplace") else effect
            if "out" in kwargs:
                self._expose(kwargs["out"], "write")
        if effect:
            self._expose(args[0] if args else list(kwargs.values()), effect)
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            # One operator allocates before it writes, so it can be called again.
            is_operator = not isinstance(function, types.FunctionType)
            if not (is_operator and self.nbytes and is_out_of_memory(error)):
                raise
        for guarded in self._guarded:
            guarded.copy = None
        return function(*args, **kwargs)

    def _expose(self, value: Any, effect: str) -> None:
        with _unseen():
            for tensor in _tensors(value):
                if effect == "escape on cpu" and not tensor.is_cpu:
                    continue
                storage = _storage(tensor)
                for guarded in self._guarded:
                    if storage is not None and guarded.storage is storage:
                        guarded.expose(self._may_copy)
                        guarded.written |= effect == "write"


def _nbytes(tensor: Array) -> int:
    if tensor.layout is not torch.strided:
        return int(tensor._nnz() * (tensor.element_size() + 8 * tensor.ndim))
    return int(tensor.numel() * tensor.element_size())
