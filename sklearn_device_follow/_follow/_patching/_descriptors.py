"""Patches that hand out the original function unless a call is to be followed.

The choice is made as the function is looked up. So a call that is not followed has no
frame of ours on its stack, its warnings keep their location, and it looks unchanged to
``inspect`` and ``pickle``.
"""

import functools
import operator
import pkgutil
from collections.abc import Callable
from typing import Any

from ..._arrays._operations import bound_for_compiler, is_compiling
from .._sklearn_compat.patch_targets import Function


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
    """

    def __init__(
        self, original: Any, build: Callable[[], Any], applies: Callable[[Any], bool]
    ) -> None:
        functools.update_wrapper(self, original, updated=())
        self.__wrapped__: Any = original
        self.__isabstractmethod__ = getattr(original, "__isabstractmethod__", False)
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
        code = getattr(self.__wrapped__, "__code__", None)  # which a reload replaces
        if self._replacement is None or code is not self._code:
            self._replacement, self._code = self._build(), code
        return self._replacement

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
