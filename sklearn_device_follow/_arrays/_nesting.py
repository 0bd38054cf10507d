"""Look into nested lists, which may hold themselves."""

from collections.abc import Iterator
from typing import Any

from ._errors import Refusal

MAX_DEPTH = 64  # NumPy's limit on dimensions
_TOO_DEEP = (
    f"it holds itself, or nests over {MAX_DEPTH} lists deep, the most dimensions that "
    "an array can have. Pass a list of numbers, or of rows."
)


def first_leaf(value: Any) -> tuple[Any, tuple[int, ...]]:
    """Return the first item that is no list or tuple, and the lengths on the way."""
    lengths: tuple[int, ...] = ()
    while isinstance(value, list | tuple):
        if len(lengths) == MAX_DEPTH:
            raise Refusal(_TOO_DEEP)
        lengths += (len(value),)
        value = value[0] if value else None
    return value, lengths


def leaves(value: Any) -> Iterator[Any]:
    """Yield the items that are no lists or tuples, shallowest first.

    A list that appears twice at one depth is read once.
    """
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        lists = {}
        for item in level:
            if isinstance(item, list | tuple):
                lists[id(item)] = item
            else:
                yield item
        if not lists:
            return
        level = [item for items in lists.values() for item in items]
    raise Refusal(_TOO_DEEP)
