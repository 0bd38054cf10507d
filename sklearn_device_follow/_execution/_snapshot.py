"""Undo what a failed attempt did, so that the next starts from the caller's state."""

import collections
import copy
import functools
import itertools
import random
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from .._arrays._devices import is_immutable
from .._arrays._errors import is_final, is_out_of_memory
from .._arrays._operations import guard_writes, is_array, save_randomness
from .._arrays._placement import locate
from .._policy._kinds import is_estimator
from .._sklearn_compat.classes import is_learnt

_ATOMS = (
    bool,
    bytes,
    complex,
    float,
    int,
    str,
    type(None),
    np.generic,
    np.dtype,
    range,
)
_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_SEQUENCES = (list, tuple, set, frozenset, collections.deque)

# Once an estimator has worked on a device, its state is saved only within these bounds.
# Otherwise a loop of partial_fit calls on a growing state would take quadratic time.
_MAX_OBJECTS = 256
_MAX_LENGTH = 32  # of a container of mutable objects
_MAX_ATOMS = 4096  # in a container of numbers or strings
_MAX_BYTES = 1 << 20  # copied, beyond as many as the call's own input has
_MAX_REPLAYED = 1000  # items of an iterator, such as the folds of a `cv`


class Snapshot:
    """Saved state that ``restore`` puts back into the very same objects.

    Parameters
    ----------
    keeps_input : bool
        Whether another attempt may follow, and so needs the input as it was.
    may_copy : bool
        Whether there is memory for copies of arrays.
    """

    def __init__(self, keeps_input: bool, may_copy: bool = True) -> None:
        self.keeps_input = keeps_input
        self._may_copy = may_copy
        self._undo: list[Callable[[], Any]] = []
        self._arrays: list[Any] = []
        self._guards: list[Any] = []
        self._replays: list[tuple[dict[Any, Any], Any, _Replay]] = []
        self._exact = True

    @property
    def nbytes(self) -> int:
        """The bytes of the copies of arrays that it holds."""
        return sum(guard.nbytes for guard in self._guards)

    def add_attributes(self, state: dict[str, Any]) -> None:
        """Save which objects an estimator's attributes are, but not their contents."""
        self._undo.append(functools.partial(_put_back, state, dict(state)))

    def add_arrays(self, values: Iterable[Any]) -> None:
        """Save the arrays among some values, which the attempt may write into."""
        for value in filter(is_array, values):
            if not isinstance(value, np.ndarray) or (
                value.flags.writeable and value.dtype.kind in "biufc"
            ):
                self._arrays.append(value)

    def add_global_randomness(self, every_library: bool) -> None:
        """Save the global generators. scikit-learn draws from NumPy's alone."""
        self._undo.append(save_randomness(every_library))
        if every_library:
            self._undo.append(functools.partial(random.setstate, random.getstate()))

    def add_state(
        self,
        state: dict[str, Any],
        *,
        updates: bool,
        learnt: bool = True,
        input_bytes: int | None = None,
    ) -> None:
        """Save all that can be reached from an estimator's attributes.

        Parameters
        ----------
        state : dict
            The attributes.
        updates : bool
            Whether the call is meant to write into them, as ``partial_fit`` is. Any
            other is trusted to leave alone what would be costly to save.
        learnt : bool
            False leaves out fitted attributes, which a fresh fit only replaces.
        input_bytes : int
            The size of the call's input, if the cost of saving must keep in proportion.
        """
        bounded = input_bytes is not None
        budget = _MAX_BYTES + (input_bytes or 0)
        marks = len(self._undo), len(self._arrays)
        self.add_attributes(state)
        seen = {id(state)}
        queue = collections.deque(
            (state, k, v) for k, v in state.items() if learnt or not is_learnt(k)
        )
        while queue:
            holder, key, value = queue.popleft()
            if isinstance(value, _ATOMS + _CODE) or id(value) in seen:
                continue
            seen.add(id(value))
            if is_array(value):
                budget -= 0 if is_immutable(locate(value)) else _size(value)
                fits = not bounded or budget >= 0
                self.add_arrays([value] if fits else [])
            else:
                fits = not bounded or _is_short(value)
                if fits:
                    queue.extend(self._add_object(holder, key, value, updates))
            if bounded and updates and (not fits or len(seen) > _MAX_OBJECTS):
                del self._undo[marks[0] + 1 :], self._arrays[marks[1] :]
                self._exact = False
                return
            if bounded and len(seen) > _MAX_OBJECTS:
                return

    def _add_object(
        self, holder: Any, key: Any, value: Any, updates: bool
    ) -> Iterable[tuple[Any, Any, Any]]:
        """Save one object, and return those that it holds."""
        undo = self._undo.append
        if isinstance(value, dict):
            undo(functools.partial(_put_back, value, dict(value)))
            atoms = _holds_atoms(value.values())
            return [] if atoms else [(value, k, v) for k, v in value.items()]
        if isinstance(value, _SEQUENCES):
            if not isinstance(value, tuple | frozenset):
                undo(functools.partial(_refill, value, list(value)))
            return [] if _holds_atoms(value) else [(None, None, v) for v in value]
        if isinstance(value, np.random.Generator):
            value = value.bit_generator
        if isinstance(value, np.random.BitGenerator):
            undo(functools.partial(setattr, value, "state", value.state))
        elif isinstance(value, random.Random):
            if not isinstance(value, random.SystemRandom):
                undo(functools.partial(value.setstate, value.getstate()))
        elif hasattr(type(value), "get_state") and hasattr(type(value), "set_state"):
            undo(functools.partial(value.set_state, value.get_state()))  # a generator
        elif _is_plain_iterator(value):
            self.add_iterator(holder, key, value)
        elif isinstance(value, functools.partial):
            return [
                (None, None, part) for part in (value.func, value.args, value.keywords)
            ]
        elif isinstance(value, types.MethodType):
            return [(None, None, value.__self__)]
        elif _is_plumbing(value):
            pass
        elif hasattr(value, "__dict__") and (
            is_estimator(value) or not _is_data(value)
        ):
            return [(None, None, vars(value))]
        elif updates:
            self._add_opaque(holder, key, value)
        return ()

    def _add_opaque(self, holder: Any, key: Any, value: Any) -> None:
        """Save what cannot be looked into, such as a sparse matrix, as a whole."""
        try:
            duplicate = copy.deepcopy(value) if self._may_copy else None
        except Exception as error:
            if is_final(error) and not is_out_of_memory(error):
                raise
            duplicate = None
        if duplicate is None or holder is None:
            self._exact &= duplicate is value
        else:  # undone last, so that restoring the holder does not overwrite it
            self._undo.insert(0, functools.partial(holder.__setitem__, key, duplicate))

    def add_iterator(self, holder: dict[Any, Any] | None, key: Any, value: Any) -> None:
        """Let the next attempt see the items that this one takes from an iterator."""
        if not _is_plain_iterator(value) or not self.keeps_input:
            return
        if holder is None:
            self._exact = False
        else:
            self._replays.append((holder, key, _Replay(value)))

    def replayed(self, holder: dict[Any, Any]) -> dict[Any, Any]:
        """Return the iterators of a dict that are being recorded, for a copy of it."""
        return {key: holder[key] for other, key, _ in self._replays if other is holder}

    def watching(self) -> ExitStack:
        """Return the block in which the attempt runs."""
        with ExitStack() as stack:
            if self._arrays:
                guard = guard_writes(self._arrays, copy=self._may_copy)
                self._guards.append(stack.enter_context(guard))
            for holder, key, replay in self._replays:
                holder[key] = replay.recording()
                stack.callback(holder.__setitem__, key, replay.source)
            return stack.pop_all()

    def restore(self, afterwards: list[Callable[[], Any]]) -> bool:
        """Put everything back, and tell whether all is as the caller had it.

        An iterator cannot be rewound, so one that repeats its items takes its place.
        ``afterwards`` gets the functions that put the caller's own back.
        """
        while self._undo:
            self._undo.pop()()
        for holder, key, replay in self._replays:
            if replay.taken is None:
                self._exact = False
            elif replay.taken:
                holder[key] = itertools.chain(replay.taken, replay.source)
                afterwards.append(
                    functools.partial(holder.__setitem__, key, replay.source)
                )
        try:
            restored = all([guard.restore() for guard in self._guards])  # noqa: C419
        except Exception:  # the device is lost, as the attempt's own error will say
            restored = False
        self._guards, self._arrays, self._replays = [], [], []
        return restored and self._exact


class _Replay:
    """An iterator, and the items taken from it, or None once they are too many."""

    def __init__(self, source: Iterator[Any]) -> None:
        self.source = source
        self.taken: list[Any] | None = []

    def recording(self) -> Iterator[Any]:
        for item in self.source:
            if self.taken is not None:
                self.taken.append(item)
                self.taken = self.taken if len(self.taken) <= _MAX_REPLAYED else None
            yield item


def _is_plain_iterator(value: Any) -> bool:
    module = type(value).__module__
    return module in ("builtins", "itertools") and hasattr(value, "__next__")


def _is_plumbing(value: Any) -> bool:
    """Tell a lock, a logger, a file or the like, which holds no state of a model's."""
    library = type(value).__module__.partition(".")[0]
    is_state = isinstance(value, types.SimpleNamespace | bytearray)
    return library in sys.stdlib_module_names and not is_state


def _is_data(value: Any) -> bool:
    return hasattr(type(value), "shape")


def _holds_atoms(items: Iterable[Any]) -> bool:
    return all(issubclass(cls, _ATOMS) for cls in set(map(type, items)))


def _is_short(value: Any) -> bool:
    if not isinstance(value, (dict, *_SEQUENCES)) or len(value) <= _MAX_LENGTH:
        return True
    if isinstance(value, dict):
        if len(value) <= 2 * _MAX_LENGTH:  # as an object's attributes may be
            return True
        value = value.values()
    return len(value) <= _MAX_ATOMS and _holds_atoms(value)


def _size(array: Any) -> int:
    return 8 * int(np.prod(array.shape))


def _put_back(state: dict[Any, Any], saved: dict[Any, Any]) -> None:
    # Only what has changed is touched, since other threads may be reading.
    for key in state.keys() - saved.keys():
        del state[key]
    for key, value in saved.items():
        if key not in state or state[key] is not value:
            state[key] = value


def _refill(container: Any, items: list[Any]) -> None:
    same = len(container) == len(items)
    if not (same and all(a is b for a, b in zip(container, items, strict=True))):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)
