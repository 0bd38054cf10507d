"""Dicts whose keys are the ids of objects, which need not be hashable."""

import functools
import weakref
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

# For each id: a value, and the weak reference that removes the entry.
ById: TypeAlias = dict[int, tuple[T, weakref.ref[Any]]]


def keep_for(owner: Any, values: ById[T], value: T) -> T:
    """Keep a value for as long as its owner lives. Return the first that was kept.

    A later object can get the id of a dead one, so no entry may outlive its owner. The
    callback therefore runs no Python code, which Ctrl-C could interrupt.
    """
    key = id(owner)
    reference = weakref.ref(owner, functools.partial(values.pop, key))
    return values.setdefault(key, (value, reference))[0]
