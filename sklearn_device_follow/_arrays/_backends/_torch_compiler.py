"""Make the call of a fitted model one operator in the graphs of ``torch.compile``.

Its tracer reads Python's bytecode, and can follow neither scikit-learn's nor ours. The
operator runs the method as usual, so compiled code also sees a model that is refitted.
"""

import ctypes
import functools
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import torch

_METHODS: list[tuple[Any, Any]] = []  # a descriptor, and a weak reference to an object
_ABSENT, _TRACEABLE = -1, -2
_ROW_WISE = "predict", "transform", "inverse_", "decision_function", "score_samples"


def bound(descriptor: Any, instance: Any) -> Any:
    """Return ``descriptor.bind(instance)`` in a form that the compiler can call."""
    # `id` makes the compiled code check the objects, and torch 2.9 passes on no others.
    key = _register(id(descriptor), id(instance))
    if key == _ABSENT:
        raise AttributeError("The estimator does not offer this method.")
    return None if key == _TRACEABLE else functools.partial(_call, key)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _register(*addresses: int) -> int:
    # The frame that is being compiled keeps both objects alive.
    descriptor, instance = (ctypes.cast(a, ctypes.py_object).value for a in addresses)
    try:
        if descriptor.bind(instance) is None:
            return _TRACEABLE
    except AttributeError:
        return _ABSENT
    _METHODS.append((descriptor, weakref.ref(instance)))
    return len(_METHODS) - 1


def _method(key: int) -> Any:
    descriptor, instance = _METHODS[key]
    return descriptor.bind(instance())


def _call(key: int, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and isinstance(args[0], torch.Tensor):
        X = args[0]
        row = tuple(operator.index(size) for size in X.shape[1:])
        output = _foretell(key, row, X.dtype, X.device)
        if output is not None:
            return _forward(X, key, *output)
    return _uncompiled(key, args, kwargs)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _uncompiled(key: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _method(key)(*args, **kwargs)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _foretell(
    key: int, row: tuple[int, ...], dtype: Any, device: Any
) -> tuple[tuple[int, ...], Any] | None:
    """Return the shape and dtype of a row of the result, if that is one tensor."""
    if not _method(key).__name__.startswith(_ROW_WISE):
        return None
    rows = torch.ones((2, *row), dtype=dtype, device=device)
    try:
        result = _method(key)(rows)
    except Exception:  # the call is then left out of the graph
        return None
    is_tensor = isinstance(result, torch.Tensor) and result.device == rows.device
    if not is_tensor or result.shape[:1] != rows.shape[:1]:
        return None
    return tuple(result.shape[1:]), result.dtype


@torch.library.custom_op("sklearn_device_follow::call", mutates_args=())  # type: ignore[untyped-decorator]
def _forward(
    X: torch.Tensor, key: int, shape: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    result: torch.Tensor = _method(key)(X.detach().clone())  # copy=False would edit X
    if result.shape[1:] != tuple(shape) or result.dtype != dtype:
        raise RuntimeError(
            "The estimator's output has another width or dtype than when this code was "
            "compiled. Call torch.compiler.reset() after such a refit."
        )
    return result.contiguous()


@torch.library.custom_op("sklearn_device_follow::gradient", mutates_args=())  # type: ignore[untyped-decorator]
def _backward(X: torch.Tensor, gradient: torch.Tensor, key: int) -> torch.Tensor:
    result: torch.Tensor = torch.func.vjp(_method(key), X)[1](gradient)[0]
    return result.clone(memory_format=torch.contiguous_format)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.key = inputs[1]


_forward.register_fake(
    lambda X, key, shape, dtype: X.new_empty((X.shape[0], *shape), dtype=dtype)
)
_backward.register_fake(lambda X, gradient, key: X.new_empty(X.shape))
_forward.register_autograd(
    lambda ctx, gradient: (
        _backward(ctx.saved_tensors[0], gradient, ctx.key),
        None,
        None,
        None,
    ),
    setup_context=_save,
)
