"""The kernel matrix of two classes at a time, for libsvm.

libsvm solves each pair of classes alone. So the pairs can run on threads, and the
kernel of all the rows never need be held at once.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from ...._arrays._move import move
from ...._arrays._operations import Array, astype, detach, replicated, take_rows
from ...._arrays._placement import HOST, nearest_dtype, uses_numpys_threads
from ...._arrays._transfers._observers import timed_as_host
from .._batches import Batches
from .._kernel_functions import MEASURES, KernelFunction, with_norms
from .._math import rows_per_product, slices_of
from .._resources._memory import Cached, admit
from .._resources._threads import map_on_threads
from ._pairs import checked_origin, is_reused

# Some rows of one class, the first of the other's columns, and their block in NumPy.
Strip = tuple[slice, int, Array]


class ClassKernels:
    """The kernels of the classes of X, which is in one batch.

    ``rows`` are X's valid rows in NumPy, and ``members`` lists those of each class.
    """

    def __init__(
        self, X: Batches, rows: Array, members: list[Array], kernel: KernelFunction
    ) -> None:
        self._X, self._members, self._kernel = X, members, kernel
        self._origin = checked_origin(X, rows, kernel)
        self._is_distance = MEASURES[kernel.name] == "squared"
        self._diagonal = np.ones(len(rows))
        if not self._is_distance:
            self._diagonal = kernel(np, np.einsum("ij,ij->i", rows, rows))
        self._classes: list[Array] = []
        # A search keeps the products or distances, which serve all its candidates.
        order = np.concatenate([[*map(len, members)], *members]).tobytes()
        key = "pairs of classes", self._is_distance, hashlib.sha256(order).digest()
        kept = X.cache.setdefault(key, Cached())
        if kept.value is None and is_reused(X) and admit(kept, 5 * len(rows) ** 2):
            kept.value = {}
        self._measured: dict[tuple[int, int], list[Strip]] | None = kept.value
        self._own = [Cached[list[Strip]]() for _ in members]

    @timed_as_host(-1)
    def prepare(self) -> None:
        """Compute each class's kernel with itself, which all of its pairs need."""

        def keep(i: int) -> None:
            if admit(self._own[i], 2 * len(self._members[i]) ** 2):
                # libsvm rounds each value to float32 as it reads it, but the diagonal.
                strips = self._kernel_strips(i, i)
                self._own[i].value = [(*s[:2], s[2].astype(np.float32)) for s in strips]

        n_classes = len(self._members)
        if len(self._measured or ()) < n_classes * (n_classes + 1) / 2:
            self._classes = map_on_threads(self._ready, self._members, self._X.place)
        map_on_threads(keep, range(n_classes), self._X.place)

    def matrix_maker(self, i: int, j: int) -> Callable[[], Array]:
        """Return a function for any thread, which gives the kernel of two classes."""
        getters = [partial(self._strips, *pair) for pair in ((i, i), (i, j), (j, j))]
        if not uses_numpys_threads(self._X.place):  # only this thread uses the device
            with timed_as_host(-1):
                getters = [partial(list, get()) for get in getters]
        return partial(self._assembled, i, j, getters)

    def _assembled(
        self, i: int, j: int, getters: Sequence[Callable[[], Iterable[Strip]]]
    ) -> Array:
        both, n_first = (
            np.concatenate([self._members[i], self._members[j]]),
            len(self._members[i]),
        )
        matrix = np.empty((len(both), len(both)))
        first, second = slice(0, n_first), slice(n_first, None)
        corners = (first, first), (first, second), (second, second)
        for (rows, columns), get in zip(corners, getters, strict=True):
            upper, lower = matrix[rows, columns], matrix[columns, rows]
            for some, start, block in get():
                upper[some, start:], lower[start:, some] = block, block.T
        np.fill_diagonal(matrix, self._diagonal[both])
        return matrix

    def _strips(self, i: int, j: int) -> Iterable[Strip]:
        own = self._own[i].value if i == j else None
        return own or self._kernel_strips(i, j)

    def _kernel_strips(self, i: int, j: int) -> Iterator[Strip]:
        if self._measured is None:
            for some, start, block in self._measure(i, j):
                block = self._kernel(self._X.place.xp, block)
                yield some, start, move(block, HOST, "pairs of rows")
            return
        if (strips := self._measured.get((i, j))) is None:
            strips = self._measured[i, j] = [
                (some, start, move(block, HOST, "pairs of rows"))
                for some, start, block in self._measure(i, j)
            ]
        for some, start, block in strips:
            yield some, start, self._kernel(np, block)

    def _ready(self, members: Array) -> Array:
        """Return the rows of a class on the device, as seen from the origin."""
        X, dtype = self._X, nearest_dtype(self._X.place, "float64")
        rows = replicated(detach(X.read(slice(0, X.shape[0]))))
        rows = astype(
            take_rows(rows, move(members, X.place, "a choice of rows")), dtype
        )
        if self._origin is None:
            return rows
        rows = rows - move(self._origin.astype(dtype), X.place, "the origin")
        return with_norms(X.place.xp, rows)

    def _measure(self, i: int, j: int) -> Iterator[Strip]:
        """Yield products or squared distances. Those within a class are a triangle."""
        A, B, xp = self._classes[i], self._classes[j], self._X.place.xp
        for some in slices_of(A.shape[0], rows_per_product(A, 4 * B.shape[0])):
            start, own = some.start if i == j else 0, A[some, :]
            if self._is_distance:  # from [x, |x|², 1] to [-2 x, 1, |x|²]
                own = xp.concat([-2 * own[:, :-2], own[:, -1:], own[:, -2:-1]], axis=1)
            yield some, start, own @ B[start:, :].T
