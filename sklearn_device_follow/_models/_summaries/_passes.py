"""The sum of a function over all rows, for a solver that asks for it many times."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from ..._arrays._move import move
from ..._arrays._operations import Array, astype, detach, is_sharded
from ..._arrays._placement import HOST
from .._math import rows_that_fit
from .._source import Source
from ._blocks import computes_in


class Passes:
    """X and its targets, which stay on the device from one pass to the next.

    ``targets`` are NumPy arrays with an entry for each row, or None.
    """

    def __init__(self, X: Source, **targets: Array | None) -> None:
        self._X, self._dtype = X, computes_in(X)
        self._targets = [self._upload(v, name) for name, v in targets.items()]
        self._whole = functools.cache(lambda: self._read(slice(0, X.shape[0])))

    def _upload(self, values: Array | None, name: str) -> Array | None:
        rounded = None if values is None else np.asarray(values, self._dtype)
        return move(rounded, self._X.place, name)

    def _read(self, rows: slice) -> list[Array | None]:
        targets = [None if t is None else t[rows, ...] for t in self._targets]
        return [astype(detach(self._X.read(rows)), self._dtype), *targets]

    def _chunks(self, width: int) -> Iterator[list[Array | None]]:
        slices = self._X.slices()
        for batch in map(self._read, slices) if slices[1:] else [self._whole()]:
            rows: Array = batch[0]
            n_rows, step = rows.shape[0], rows_that_fit(rows, width)
            if step >= n_rows or is_sharded(rows):
                yield batch
                continue
            for start in range(0, n_rows, step):
                part = slice(start, min(start + step, n_rows))
                yield [None if a is None else a[part, ...] for a in batch]

    def sum(
        self, function: Callable[..., Array], parameters: Array, width: int
    ) -> Array:
        """Add up ``function(xp, parameters, rows, *targets)`` over the batches of X.

        The parameters go up in one move, and the total comes down in one, as float64.
        ``width`` is how many numbers the function holds for each row.
        """
        xp, there = self._X.place.xp, self._upload(parameters, "the model")
        chunks = self._chunks(width)
        with np.errstate(all="ignore"):  # some libraries compute with NumPy
            total = functools.reduce(xp.add, (function(xp, there, *c) for c in chunks))
        return move(total, HOST, "a summary of X").astype(np.float64)
