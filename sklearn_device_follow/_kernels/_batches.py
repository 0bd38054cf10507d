"""X as a fit reads it: a batch of rows at a time, on a device."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .._arrays._operations import Array, dtype_of, shape_of
from .._arrays._placement import Placement, locate


@dataclass(eq=False)
class Batches:
    """The rows of a dense matrix, which need not exist whole on the device.

    Each pass over it may upload the rows again, and run earlier steps on them.

    Attributes
    ----------
    place : Placement
        Where the batches are.
    shape : tuple of int
        That of the whole.
    dtype : str
        The dtype that the whole would have in NumPy. Without float64, the batches of
        a float64 matrix are float32.
    batch_size : int
        The most rows in a batch.
    read : callable
        Given a slice of the rows, it returns them on the device. They may be a view
        of the caller's array, so nothing writes to them.
    cache : dict
        Summaries of these rows, which a search keeps for all its candidates. A key
        must cover all else that its value depends on, such as ``y`` and the weights.
    original : array, data frame or None
        What the batches are copies of, unless they are computed or cast.
    """

    place: Placement
    shape: tuple[int, ...]
    dtype: str
    batch_size: int
    read: Callable[[slice], Array]
    cache: dict[Hashable, Any] = field(default_factory=dict)
    original: Any = None

    @classmethod
    def of(cls, X: Array, batch_size: int | None = None) -> "Batches":
        """Return the batches of an array on its own device."""
        shape = shape_of(X)

        def read(rows: slice) -> Array:
            return X if rows == slice(0, shape[0]) else X[rows, ...]

        return cls(locate(X), shape, str(dtype_of(X)), batch_size or shape[0], read)

    def slices(self) -> list[slice]:
        """Return the rows of each batch."""
        n_rows, size = self.shape[0], self.batch_size
        return [slice(i, min(i + size, n_rows)) for i in range(0, n_rows, size)]

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        return ((rows, self.read(rows)) for rows in self.slices())
