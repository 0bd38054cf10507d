"""A device array, as seen by host code that only selects and hands on its rows."""

from typing import Any

import numpy as np

from .._arrays._backends import Array
from .._arrays._move import bring, move
from .._arrays._placement import HOST, locate
from ._fallback import falling_back

_MAX_SELECTIONS = 20  # the training and test rows of ten folds


class Rows:
    """Stands in for X in searches, cross-validation and the like.

    scikit-learn then runs with dispatch off, so splitters, indices and ``y`` are as on
    the host, whatever their containers. Selecting rows gives a real device array, and
    an estimator that is handed the whole takes the array back out.
    """

    def __init__(self, array: Array, user: Any, name: str = "X") -> None:
        self.array = array
        self.place = locate(array)
        self.shape = self.place._backend.shape(array)
        self.ndim = len(self.shape)
        self._user = user
        self._name = name
        self._on_host: Array | None = None
        self._selections: dict[bytes, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.array, self._user, self._name)

    def __len__(self) -> int:
        return self.shape[0]

    def on_host(self) -> Array:
        """Return the array on the host, which it reaches once for all who ask."""
        if self._on_host is None:
            self._on_host = bring(self.array, HOST, self._name)
        return self._on_host

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with falling_back(self._user, self.place, "it reads X with NumPy"):
            return np.array(self.on_host(), dtype=dtype, copy=copy)

    def __getitem__(self, key: Any) -> Array:
        keys = key if isinstance(key, tuple) else (key,)
        keys = keys[:-1] if keys[-1] is Ellipsis else keys
        if not all(np.ndim(part) == len(keys) for part in keys):
            return self.array[key]
        result = self.array
        for axis, part in enumerate(keys):  # more than one comes from np.ix_
            # NumPy resolves masks and checks bounds. JAX would fill in NaN.
            indices = np.arange(self.shape[axis])[np.ravel(part)]
            result = self.place.xp.take(result, self._beside(indices), axis=axis)
        return result

    def _beside(self, indices: Array) -> Array:
        if self.place._backend.lazy:  # its graph is planned from host indices
            return indices
        narrow = indices.astype(np.min_scalar_type(-max(self.shape)))
        key = narrow.tobytes()
        moved = self._selections.get(key)
        if moved is None:
            moved = move(narrow, self.place, "indices", "int64")
            if len(self._selections) < _MAX_SELECTIONS:
                self._selections[key] = moved
        return moved
