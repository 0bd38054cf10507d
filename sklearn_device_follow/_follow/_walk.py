"""Visit all that an estimator holds, and copy it with some values replaced."""

import copy
import functools
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

_ATOMS = frozenset({bool, bytes, float, int, str, type(None)})
_OPAQUE = (str, bytes, int, float, type, FunctionType, ModuleType, np.generic)


def contents(value: Any) -> Iterator[tuple[str | None, Any]]:
    """Yield what an object holds directly, each with its name if it is an attribute."""
    items: Iterable[Any] = ()
    if isinstance(value, np.ndarray):
        items = np.asarray(value).flat if value.dtype.kind == "O" else ()
    elif isinstance(value, dict):
        items = value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        items = value
    elif isinstance(value, functools.partial):
        items = value.func, value.args, value.keywords
    elif not isinstance(value, _OPAQUE):
        yield from getattr(value, "__dict__", {}).items()
    yield from ((None, item) for item in items)


class Walk:
    """Visits each object once. A subclass says which to replace, and where to look.

    ``where`` is whatever a subclass hands down from an object to its parts.

    Parameters
    ----------
    share : bool
        Whether an object that holds no replaced value is the very same in a copy.
    copied : iterable of int
        The ids of objects that are copied regardless.
    """

    def __init__(self, share: bool = True, copied: Iterable[int] = ()) -> None:
        # deepcopy takes what it finds in its memo for the copy that it has made.
        self.memo: dict[int, Any] = {}
        self.replacements: list[Any] = []
        self._share = share
        self._copied = set(copied)
        self._changed: dict[int, bool] = {}

    def replacement(self, value: Any, where: Any) -> Any:
        """Return what stands for a value in the copy, or else the value."""
        return value

    def parts(self, value: Any, where: Any) -> Iterable[tuple[Any, Any]]:
        """Return the objects to visit inside a value, each with its ``where``."""
        return ((item, where) for _, item in contents(value))

    def visit(self, value: Any, where: Any = None) -> bool:
        """Visit a value and its parts, and tell whether any of them is replaced."""
        if type(value) in _ATOMS:  # a quick path: a vocabulary has millions
            return False
        key = id(value)
        if key not in self._changed:
            self._changed[key] = True  # assumed, in case a cycle leads back here
            if (new := self.replacement(value, where)) is not value:
                self.memo[key] = new
                self.replacements.append(new)
                return True
            changes = [self.visit(*part) for part in self.parts(value, where)]
            self._changed[key] = any(changes) or key in self._copied
            if self._share and not self._changed[key]:
                self.memo[key] = value
            elif isinstance(value, np.ma.MaskedArray) and any(changes):
                # Its __deepcopy__ does not pass the memo on. cv_results_ holds some.
                twin = self.memo[key] = value.copy()
                twin.data[...] = copy.deepcopy(value.data, self.memo)
        return self._changed[key]

    def copy_of(self, value: Any, where: Any = None) -> Any:
        """Visit a value, and return it with the replacements made."""
        self.visit(value, where)
        if self._share and not (self.replacements or self._copied):
            return value
        return copy.deepcopy(value, self.memo)
