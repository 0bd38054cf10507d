"""The sum of a function over all rows, for a solver that asks for it many times."""

import copy
import functools
from collections.abc import Callable, Iterator

import numpy as np

from ...._arrays._move import move
from ...._arrays._operations import Array, astype, detach, is_sharded
from ...._arrays._placement import HOST
from .._batches import Batches
from .._math import rows_that_fit
from ._blocks import computes_in


class Passes:
    """X and its targets, which stay on the device from one pass to the next."""

    def __init__(self, X: Batches) -> None:
        self._X, self._dtype = X, computes_in(X)
        self._targets: list[Array | None] = []
        self._whole = functools.cache(lambda: _cast(X, slice(0, X.shape[0])))

    def with_targets(self, **targets: Array | None) -> "Passes":
        """Return passes that also give NumPy arrays with an entry for each row."""
        other = copy.copy(self)
        other._targets = [self._upload(v, name) for name, v in targets.items()]
        return other

    def _upload(self, values: Array | None, name: str) -> Array | None:
        rounded = None if values is None else np.asarray(values, self._dtype)
        return move(rounded, self._X.place, name)

    def _chunks(self, width: int, streams: bool) -> Iterator[list[Array | None]]:
        slices = self._X.slices()
        for rows in slices:
            values = _cast(self._X, rows) if slices[1:] else self._whole()
            batch = [values, *(_part(t, rows) for t in self._targets)]
            n_rows, step = values.shape[0], rows_that_fit(values, width, streams)
            step = n_rows if is_sharded(values) else step
            for start in range(0, n_rows, step):
                yield [_part(a, slice(start, min(start + step, n_rows))) for a in batch]

    def _results(
        self,
        function: Callable[..., Array],
        parameters: Array,
        width: int,
        streams: bool,
    ) -> Iterator[Array]:
        xp, there = self._X.place.xp, self._upload(parameters, "the model")
        return (function(xp, there, *chunk) for chunk in self._chunks(width, streams))

    def sum(
        self,
        function: Callable[..., Array],
        parameters: Array,
        width: int,
        streams: bool = False,
    ) -> Array:
        """Add up ``function(xp, parameters, rows, *targets)`` over the batches of X.

        The parameters go up in one move, and the total comes down in one, as float64.
        ``width`` and ``streams`` describe the function's memory, for ``rows_that_fit``.
        """
        with np.errstate(all="ignore"):  # some libraries compute with NumPy
            results = self._results(function, parameters, width, streams)
            total = functools.reduce(self._X.place.xp.add, results)
        return move(total, HOST, "a summary of X").astype(np.float64)

    def map(
        self, function: Callable[..., Array], parameters: Array, width: int
    ) -> Array:
        """Return what such a function gives for each row, on the host."""
        with np.errstate(all="ignore"):
            results = self._results(function, parameters, width, False)
            return np.concatenate([move(part, HOST, "predictions") for part in results])


def _cast(X: Batches, rows: slice) -> Array:
    return astype(detach(X.read(rows)), computes_in(X))


def _part(array: Array | None, rows: slice) -> Array | None:
    is_whole = array is None or rows == slice(0, array.shape[0])
    return array if is_whole else array[rows, ...]  # type: ignore[index]
