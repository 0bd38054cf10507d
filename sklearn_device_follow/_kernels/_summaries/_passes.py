"""The sum of a function over all rows, for a solver that asks for it many times."""

import functools
from collections.abc import Callable

import numpy as np

from ..._arrays._move import move
from ..._arrays._operations import Array, astype, detach
from ..._arrays._placement import HOST
from .._batches import Batches
from ._blocks import computes_in


class Passes:
    """X and its targets, which stay on the device from one pass to the next.

    ``targets`` are NumPy arrays with an entry for each row, or None.
    """

    def __init__(self, X: Batches, **targets: Array | None) -> None:
        self._X, self._dtype = X, computes_in(X)
        self._targets = [self._upload(v, name) for name, v in targets.items()]
        self._whole = functools.cache(lambda: self._read(slice(0, X.shape[0])))

    def _upload(self, values: Array | None, name: str) -> Array | None:
        rounded = None if values is None else np.asarray(values, self._dtype)
        return move(rounded, self._X.place, name)

    def _read(self, rows: slice) -> list[Array | None]:
        targets = [None if t is None else t[rows, ...] for t in self._targets]
        return [astype(detach(self._X.read(rows)), self._dtype), *targets]

    def sum(self, function: Callable[..., Array], parameters: Array) -> Array:
        """Add up ``function(xp, parameters, rows, *targets)`` over the batches of X.

        The parameters go up in one move, and the total comes down in one, as float64.
        """
        xp, slices = self._X.place.xp, self._X.slices()
        there = self._upload(parameters, "the model")
        batches = map(self._read, slices) if slices[1:] else [self._whole()]
        with np.errstate(all="ignore"):  # some libraries compute with NumPy
            total = functools.reduce(xp.add, (function(xp, there, *b) for b in batches))
        return move(total, HOST, "a summary of X").astype(np.float64)
