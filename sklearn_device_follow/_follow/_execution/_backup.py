"""What the caller had before an attempt, so that a second attempt can start from it.

An attempt works on copies of the fitted arrays that it is meant to update, and the
backup keeps the original attributes. No array is ever written back. If the attempt may
have written to one that was not copied, or taken items from an iterator, there is no
second attempt.
"""

import collections
import functools
import inspect
import io
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..._arrays._errors import is_out_of_memory
from ..._arrays._operations import (
    Array,
    copy_of,
    has_graph,
    is_array,
    is_mutable,
    row_checksums,
)
from ..._arrays._placement import locate
from ..._arrays._transfers._observers import OBSERVERS
from ..._arrays._utils._reversible import assigned
from .._policy._kinds import is_estimator
from .._sklearn_compat.classes import CALLBACK_CONTEXT, is_learnt
from .._walk import contents

# Without a limit, a loop of partial_fit calls on a growing state would take quadratic
# time.
_MOST_OBJECTS, _MOST_ARRAYS = 256, 32
_CONTAINERS = (dict, list, set, collections.deque)
_ATOMS = (str, bytes, int, float, type(None), np.generic, np.dtype)


class Backup:
    """The state of one call before an attempt.

    ``may_retry`` says whether another attempt can follow, and so needs the same input.
    """

    def __init__(self, may_retry: bool) -> None:
        self.may_retry = may_retry
        self._resets: list[Callable[[], Any]] = []
        self._is_unchanged: list[Callable[[], bool]] = []

    def keep_attributes(self, state: dict[str, Any]) -> None:
        """Keep which objects an estimator's attributes are."""
        self._resets.append(functools.partial(_refill, state, dict(state)))

    def keep_global_generators(self) -> None:
        """Keep the state of Python's, NumPy's and torch's global random generators."""
        self._keep_generator(random)
        self._keep_generator(np.random)
        if torch := sys.modules.get("torch"):
            self._keep_generator(torch.default_generator)

    def keep_estimator(self, state: dict[str, Any], updates: bool) -> None:
        """Keep an estimator's attributes, and what they hold.

        ``updates`` says that the call is meant to write into fitted arrays, as
        ``partial_fit`` is. Any other call is trusted to leave arrays alone.
        """
        self.keep_attributes(state)
        seen = {id(state), id(state.get(CALLBACK_CONTEXT))}  # which is a search's own
        queue = collections.deque(state.values())
        arrays: list[Array] = []
        if updates:
            seen.update(self._copy_fitted_arrays(state))
        while queue:
            value = queue.popleft()
            if isinstance(value, _ATOMS) or id(value) in seen:
                continue
            seen.add(id(value))
            if len(seen) > _MOST_OBJECTS or (updates and len(arrays) > _MOST_ARRAYS):
                self._is_unchanged.append(lambda: not updates)
                return
            if is_array(value):
                arrays.append(value)
            elif isinstance(value, Iterator):
                self.watch([value])
            elif not (self._keep_generator(value) or _holds_no_model(value)):
                if isinstance(value, _CONTAINERS):
                    self._resets.append(functools.partial(_refill, value, value.copy()))
                elif hasattr(value, "__dict__"):
                    self.keep_attributes(vars(value))
                    if updates and is_estimator(value):
                        seen.update(self._copy_fitted_arrays(vars(value)))
                queue.extend(item for _, item in contents(value))
        self.watch(arrays if updates else ())

    def _copy_fitted_arrays(self, state: dict[str, Any]) -> list[int]:
        """Put copies in the place of the fitted arrays, and return the ids of both."""
        ids = []
        for name, value in list(state.items()):
            # An optimiser would go on training the original of an array with a graph.
            if is_learnt(name) and is_mutable(value) and not has_graph(value):
                with self._unless_memory_is_short():
                    state[name] = copy_of(value)
                    ids += [id(value), id(state[name])]
        return ids

    @contextmanager
    def _unless_memory_is_short(self) -> Iterator[None]:
        """Let the attempt go ahead without a copy. It then cannot be repeated."""
        try:
            with assigned(OBSERVERS, ()):
                yield
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            self._is_unchanged.append(lambda: False)

    def _keep_generator(self, value: Any) -> bool:
        """Keep the state of a random generator, and tell whether a value is one."""
        value = value.bit_generator if isinstance(value, np.random.Generator) else value
        if isinstance(value, np.random.BitGenerator):
            self._resets.append(functools.partial(setattr, value, "state", value.state))
        elif value is random or type(value) is random.Random:
            self._resets.append(functools.partial(value.setstate, value.getstate()))
        elif value is np.random or hasattr(type(value), "set_state"):
            self._resets.append(functools.partial(value.set_state, value.get_state()))
        else:
            return False
        return True

    def watch(self, values: Iterable[Any]) -> None:
        """Note enough of some arrays and iterators to tell later if they changed."""
        for value in values:
            if is_mutable(value):
                with self._unless_memory_is_short():
                    same = functools.partial(_is_same, value, row_checksums(value))
                    self._is_unchanged.append(same)
            elif inspect.isgenerator(value):
                self._is_unchanged.append(functools.partial(_is_unstarted, value))
            elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
                self._is_unchanged.append(lambda: False)

    def restore(self) -> bool:
        """Put the attributes back, and tell whether all is as the caller had it."""
        while self._resets:
            self._resets.pop()()
        checks, self._is_unchanged = self._is_unchanged, []
        try:
            with assigned(OBSERVERS, ()):
                return all(check() for check in checks)
        except Exception:  # the device is lost or full, as the attempt's own error says
            return False


def _holds_no_model(value: Any) -> bool:
    """Tell a function, a lock, a logger or the like from the state of a model."""
    holders = (*_CONTAINERS, tuple, functools.partial, types.SimpleNamespace)
    library = type(value).__module__.partition(".")[0]
    is_standard = library in sys.stdlib_module_names or isinstance(value, type)
    return is_standard and not isinstance(value, holders)


def _is_same(array: Array, checksums: Array) -> bool:
    xp, now = locate(checksums).xp, row_checksums(array)
    if now.shape != checksums.shape:
        return False
    return bool(xp.all((now == checksums) | (xp.isnan(now) & xp.isnan(checksums))))


def _is_unstarted(generator: Any) -> bool:
    return inspect.getgeneratorstate(generator) == inspect.GEN_CREATED


def _refill(container: Any, saved: Any) -> None:
    if isinstance(container, dict):  # which other threads may be reading
        container.update(saved)
        for key in container.keys() - saved.keys():
            del container[key]
    else:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(saved)
