"""What the candidates of a search share, where no fold of X tells that they can.

Two calls get the same result if their arrays are equal, whichever steps made those.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ...._arrays._operations import Array, copy_of, dtype_of
from ...._arrays._placement import free_memory, locate, shares_host_memory
from ...._follow.interface import SEARCH, Search
from ._memory import Cached, admit

T = TypeVar("T")
SHARED_PARAMETERS = "n_neighbors", "weights"  # whose candidates share their neighbours
_MOST_ENTRIES = 20  # the training and test rows of ten folds
_MOST_SHARE = 0.1  # of a device's free memory, for one entry


class SearchCache:
    """The results that one running search keeps for its later candidates."""

    def __init__(self, search: Search) -> None:
        lengths = (
            [len(v) for v in grid.values() if hasattr(v, "__len__")]
            for grid in search.grids
        )
        n_listed, n_iter = sum(map(math.prod, lengths)), search.n_iter
        self.n_candidates = n_iter if type(n_iter) is int else n_listed
        is_whole = self.n_candidates >= n_listed and not search.is_halving
        self._grids = search.grids if is_whole else []
        self._entries: dict[Hashable, list[Cached[tuple[list[Array], Any]]]] = {}
        self.verdicts: dict[Hashable, bool] = {}  # of trials

    def values_of(self, parameter: str) -> list[Any]:
        """Return the values of any step's parameter that are sure to be tried."""
        return [
            value
            for grid in self._grids
            for name, values in grid.items()
            if name.rpartition("__")[2] == parameter and hasattr(values, "__len__")
            for value in values
        ]

    def reused(
        self, key: Hashable, arrays: list[Array], compute: Callable[..., T]
    ) -> T | None:
        """Return ``compute`` of copies of the arrays, or None if there is no room."""
        if self.n_candidates < 2:
            return None
        place = locate(arrays[0])
        entries = self._entries.setdefault((key, place), [])
        for kept, result in filter(None, (entry.value for entry in entries)):
            if all(map(_is_equal, kept, arrays)):
                return result  # type: ignore[no-any-return]
        entry: Cached[tuple[list[Array], Any]] = Cached()
        size = sum(8 * a.shape[0] * a.shape[1] for a in arrays)
        free = free_memory(place)
        if len(entries) >= _MOST_ENTRIES or (
            free is not None and size >= _MOST_SHARE * free
        ):
            return None
        if shares_host_memory(place) and not admit(entry, 2 * size):  # with the result
            return None
        copies = list(map(copy_of, arrays))
        found = compute(*copies)
        entry.value = copies, found
        entries.append(entry)
        return found

    def release(self) -> bool:
        """Drop all results, and tell whether there were any."""
        had_any = any(self._entries.values())
        self._entries.clear()
        return had_any


def _is_equal(first: Array, second: Array) -> bool:
    if first.shape != second.shape or dtype_of(first) != dtype_of(second):
        return False
    xp, ends = locate(first).xp, slice(0, None, max(first.shape[0] // 2, 1))

    def is_same(A: Array, B: Array) -> bool:
        return bool(xp.all(A == B) or xp.all((A == B) | ((A != A) & (B != B))))

    return is_same(first[ends, :], second[ends, :]) and is_same(first, second)


def current_search() -> SearchCache | None:
    """Return the cache of the innermost running search, if there is one."""
    if (search := SEARCH.get()) is None:
        return None
    cache: SearchCache = search.cache or SearchCache(search)
    search.cache = cache
    return cache
