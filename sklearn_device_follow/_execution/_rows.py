"""A device array, as seen by host code that only selects and hands on its rows."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .._arrays._errors import is_out_of_memory
from .._arrays._operations import Array, dtype_of
from .._arrays._placement import HOST, free_memory
from .._models._source import Source, rows_of
from .._policy._costs import lack_of_memory
from .._policy._facts import describe, fallback
from ._executor import run_on_host
from ._shared import Selection, SharedX


class Rows:
    """Stands in for X in searches, cross-validation and the like.

    scikit-learn then runs with dispatch off, so splitters, indices and ``y`` are as on
    the host, whatever their containers. Selecting rows gives a real device array, and
    an estimator that is handed the whole takes the array back out.

    If ``lazy``, a fold that has been summarised is gathered only if a fit reads it.
    """

    def __init__(self, shared: SharedX, user: Any, lazy: bool = False) -> None:
        self.shared = shared
        self.shape = shared.shape
        self.ndim = len(self.shape)
        self.user = user  # the class or function that was given X
        self.lazy = lazy

    def __reduce__(self) -> tuple[Callable[..., "Rows"], tuple[Any, ...]]:
        return _rows_of, (self.shared.array, self.shared.name, self.user)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return run_on_host(
            self.user,
            self.shared.place,
            fallback("it reads X with NumPy"),
            lambda: np.array(self.shared.at(HOST), dtype=dtype, copy=copy),
        )

    def __getitem__(self, key: Any) -> Array:
        keys = key if isinstance(key, tuple) else (key,)
        keys = keys[:-1] if keys[-1] is Ellipsis else keys
        if not all(np.ndim(part) == len(keys) for part in keys):
            return self.shared.array[key]
        # NumPy resolves masks and checks bounds. JAX would fill in NaN. More than one
        # key comes from np.ix_.
        selection = tuple(
            np.arange(length)[np.ravel(part)]
            for length, part in zip(self.shape, keys, strict=False)
        )
        if self.lazy and self.ndim == 2 and len(selection) == 1:  # noqa: SIM102
            if summaries := self.shared.summaries_of(selection, create=False):
                return self._lazy_fold(selection, summaries)
        return self._select(selection)

    def _lazy_fold(
        self, selection: Selection, summaries: dict[Hashable, Any]
    ) -> Source:
        source, n_rows = self.shared, len(selection[0])
        fold = functools.cache(lambda: source.select(selection))
        return Source(
            source.place,
            (n_rows, self.shape[1]),
            str(dtype_of(source.array)),
            n_rows,
            lambda rows: rows_of(fold(), rows),
            summaries,
            on_host=lambda: source.at(HOST)[selection],
        )

    def _select(self, selection: Selection) -> Array:
        for _ in range(2):
            try:
                return self.shared.select(selection)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            if not self.shared.release():
                break
        return self._select_on_host(selection)

    def _select_on_host(self, selection: Selection) -> Array:
        source = self.shared
        needed = describe(source.array, source.place).nbytes * len(selection[0])
        reason = lack_of_memory(needed // len(self), free_memory(source.place))
        return run_on_host(
            self.user,
            source.place,
            fallback(*reason),
            lambda: source.at(HOST)[np.ix_(*selection)],
        )


def _rows_of(array: Array, name: str, user: Any) -> Rows:
    return Rows(SharedX(array, name), user)
