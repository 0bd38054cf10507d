"""Patches that hand out the original function unless a call is to be followed.

The choice is made as the function is looked up. So a call that is not followed has no
frame of ours on its stack, its warnings keep their location, and it looks unchanged to
``inspect`` and ``pickle``.
"""

import functools
import operator
import pkgutil
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..._arrays._operations import bound_for_compiler, is_compiling, is_inside_compiler
from .._sklearn_compat.classes import is_sklearns_code
from .._sklearn_compat.patch_targets import Function, function_in


class MethodPatch:
    """A class attribute in place of a method.

    Parameters
    ----------
    original : function or descriptor
        What the class had.
    build : callable
        Makes the replacement, when it is first needed.
    applies : callable
        Given the instance, or None, it tells whether to hand out the replacement.

    Tools such as ``mock`` and mlflow look at what a class holds. So a patch passes for
    its original: it is equal to it, and has its class and its attributes.
    """

    __slots__ = (
        "__dict__",
        "__wrapped__",
        "_applies",
        "_build",
        "_code",
        "_replacement",
    )

    def __init__(
        self, original: Any, build: Callable[[], Any], applies: Callable[[Any], bool]
    ) -> None:
        if function_in(original) is not original:  # mlflow patches the function in it
            self.__dict__ = vars(original)
        vars(self).update(
            {k: getattr(original, k, None) for k in ("__doc__", "__module__")}
        )
        self.__wrapped__: Any = original
        self._build = build
        self._replacement: Any = None
        self._code: Any = None
        self._applies = applies

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if is_compiling():  # which cannot read `_applies`
            method = instance is not None and bound_for_compiler(self, instance)
            return method or self.__wrapped__.__get__(instance, owner)
        if not self._applies(instance):
            return self.__wrapped__.__get__(instance, owner)
        return self._built().__get__(instance, owner)

    def bind(self, instance: Any) -> Any:
        """Return the replacement as a method of an instance, if it applies."""
        if not self._applies(instance):
            return None
        return self._built().__get__(instance, type(instance))

    def _built(self) -> Any:
        # A reload replaces the code, and so does a tool that patches the function.
        code = getattr(function_in(self.__wrapped__), "__code__", None)
        if self._replacement is None or code is not self._code:
            self._replacement, self._code = self._build(), code
        return self._replacement

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # torch's compiler would bind a function by itself, and skip `__get__`.
        is_function = (
            type(self.__wrapped__) is FunctionType and not is_inside_compiler()
        )
        return FunctionType if is_function else MethodPatch

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        owner = super() if name in self.__slots__ else self.__wrapped__
        owner.__setattr__(name, value)  # as when autoreload replaces the code

    def __eq__(self, other: object) -> bool:
        is_function = type(other) is FunctionType
        return other is self or (
            is_function and other in (self.__wrapped__, self._replacement)
        )

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __call__(self, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.__get__(instance, type(instance))(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle saves a script's classes by value. They must load without us.
        return operator.getitem, ((self.__wrapped__,), 0)


class FunctionPatch:
    """A callable in place of a plain function. The arguments are as for a method."""

    def __init__(
        self, original: Function, replacement: Function, applies: Callable[[], bool]
    ) -> None:
        functools.update_wrapper(self, original)
        self._choices = original, replacement
        self._applies = applies

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle saves the globals of the wrapper that set_output gives a script's
        # `transform`. They must load without us.
        original = self._choices[0]
        return pkgutil.resolve_name, (f"{original.__module__}:{original.__qualname__}",)

    # Python calls what this returns, after the property's own frame has ended.
    @property
    def __call__(self) -> Function:
        return self._choices[self._applies()]


def is_replaced(cls: type, name: str) -> bool:
    """Tell whether a tool's own function lies under our patch of scikit-learn's method.

    It must then be called, and with the caller's arguments.
    """
    patch = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    function = function_in(patch.__wrapped__) if type(patch) is MethodPatch else None
    return function is not None and not is_sklearns_code(function)
