"""Keep the parameters of a wrapper's estimator and of its fitted clone in step.

To its user, a wrapper is one estimator. So ``wrapper[-1].alpha = 3``, which edits the
clone, must reach the next fit, and ``set_params`` must reach a warm start.
"""

import copy
import numbers
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Self

import numpy as np

from .._policy._kinds import state_of
from .._sklearn_compat.runtime import CONFIGURATION


class Edits:
    """The parts of an estimator, each with its fitted twin, as they were last seen."""

    # Without a __dict__, a Walk over the wrapper does not look inside.
    __slots__ = ("_pairs", "_seen")

    def __init__(self, given: Any, fitted: Any) -> None:
        self._pairs = list(_pairs(given, fitted))
        self._seen = {
            id(part): {k: _outline(v, _identity) for k, v in _settings(part).items()}
            for pair in self._pairs
            for part in pair
        }

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it is immutable, and refers to the original estimators

    def copy_to_given(self) -> bool:
        """Repeat the clone's edits on the estimator, and tell if there were any."""
        twins = {id(fitted): given for given, fitted in self._pairs}
        # Outer parts first, so that a nested wrapper collects its own edits in time.
        edits = [(given, self._edits_of(fitted)) for given, fitted in self._pairs[::-1]]
        for given, values in edits:
            _assign(given, values, twins)
        return any(values for _, values in edits)

    def copy_to_fitted(self) -> None:
        """Repeat the edits of the estimator on the clone, which keeps its state."""
        twins = {id(given): fitted for given, fitted in self._pairs}
        for given, fitted in self._pairs:
            # A pickle does not record edits, so we also compare the values of the two.
            theirs = _settings(fitted)
            different = {
                name: value
                for name, value in _settings(given).items()
                if _outline(value, type) != _outline(theirs.get(name), type)
            }
            _assign(fitted, different | self._edits_of(given), twins)

    def _edits_of(self, part: Any) -> dict[str, Any]:
        seen = self._seen[id(part)]
        return {
            name: value
            for name, value in _settings(part).items()
            if _outline(value, _identity) != seen.get(name)
        }


def _has_parameters(value: Any) -> bool:
    return hasattr(type(value), "get_params") and hasattr(type(value), "set_params")


def _pairs(given: Any, fitted: Any) -> Iterator[tuple[Any, Any]]:
    if _has_parameters(given) and type(given) is type(fitted):
        yield given, fitted
        twins = fitted.get_params()
        for name, part in given.get_params().items():
            twin = twins.get(name)
            if _has_parameters(part) and type(twin) is type(part) and twin is not part:
                yield part, twin


def _settings(part: Any) -> dict[str, Any]:
    """Return all that ``clone`` carries over."""
    state = state_of(part)
    configuration = {name: state[name] for name in CONFIGURATION if name in state}
    return {**part.get_params(deep=False), **configuration}


def _identity(value: Any) -> Any:
    return id(value), value  # which stays alive, so that no other value gets its id


def _outline(value: Any, describe: Callable[[Any], Any]) -> Any:
    """Return a value's plain data, to compare it by. ``describe`` does the rest."""
    if isinstance(value, str | numbers.Number):
        return repr(value)  # by which NaN equals NaN
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return value.dtype, value.shape, hash(value.tobytes())
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [_outline(item, describe) for item in value]
    return describe(value)


def _assign(part: Any, values: dict[str, Any], twins: dict[int, Any]) -> None:
    for name, value in values.items():
        if name in CONFIGURATION:
            setattr(part, name, copy.copy(value))
            continue
        with suppress(TypeError):  # an iterator, a module or a device is shared
            value = copy.deepcopy(value, dict(twins))
        part.set_params(**{name: value})
