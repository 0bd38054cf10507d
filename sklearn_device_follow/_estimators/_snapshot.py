"""Undo what a failed attempt on the device did."""

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from .._arrays._backends import backend_of, backends_in_use
from .._arrays._placement import HOST
from .._reversible import assigned
from .._transfers._observers import OBSERVERS
from ._home import learnt_state, state_of
from ._traits import is_estimator, parts_of


class Snapshot:
    """Saved state that ``restore`` puts back into the very same objects."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], Any]] = []
        self._seen: set[int] = set()

    def add_estimator(self, estimator: Any, continues: bool) -> None:
        """Save attributes and random state, nested estimators' too.

        A fit replaces fitted attributes, unless it ``continues`` an earlier one. Only
        then can it write into them, and only then are they copied.
        """
        if id(estimator) in self._seen:
            return
        self._seen.add(id(estimator))
        state = state_of(estimator)
        continues = continues or bool(state.get("warm_start"))
        saved = dict(state)
        for value in state.values():
            if isinstance(value, np.random.RandomState):
                self._undo.append(partial(value.set_state, value.get_state()))
            elif isinstance(value, np.random.Generator):
                bits = value.bit_generator
                self._undo.append(partial(setattr, bits, "state", bits.state))
        if continues:
            saved.update(_copy_of(learnt_state(estimator)))
        self._undo.append(partial(_replace_contents, state, saved))
        for part in parts_of(estimator):
            self.add_estimator(part, continues)

    def add_global_randomness(self, native: bool) -> None:
        """Save the global generators. scikit-learn draws from NumPy's alone."""
        for backend in [HOST._backend] if native else backends_in_use():
            self._undo.append(backend.save_randomness())

    def add_arrays(self, values: Iterable[Any]) -> None:
        """Save arrays that the attempt may write into."""
        for value in values:
            backend = backend_of(value)
            if backend is not None and not backend.immutable:
                self._undo.append(partial(_write_back, value, backend.copy(value)))

    def restore(self) -> None:
        """Put everything back."""
        while self._undo:
            self._undo.pop()()


def _copy_of(attributes: dict[str, Any]) -> dict[str, Any]:
    # One memo for all, so that an optimizer's copy points at its module's copy.
    memo: dict[int, Any] = {}
    copies = {}
    with assigned(OBSERVERS, ()):
        for name, value in attributes.items():
            if backend := backend_of(value):
                copies[name] = backend.copy(value)
            elif not is_estimator(value):  # which is saved in place
                with suppress(TypeError, RuntimeError):  # a lock, a file, a graph
                    copies[name] = copy.deepcopy(value, memo)
    return copies


def _replace_contents(state: dict[str, Any], saved: dict[str, Any]) -> None:
    state.clear()
    state.update(saved)


def _write_back(array: Any, saved: Any) -> None:
    # What cannot be written now could not be written by the attempt.
    with suppress(TypeError, ValueError, RuntimeError):
        array[...] = saved
