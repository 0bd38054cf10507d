"""One pass over X, in blocks of rows that are small enough to copy."""

import functools
import hashlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np

from ..._arrays._devices import compiles_shapes, has_float64
from ..._arrays._dtypes import DTYPES, in_numpy
from ..._arrays._move import move
from ..._arrays._operations import (
    Array,
    astype,
    detach,
    dtype_of,
    is_sharded,
    row_shards,
    shape_of,
)
from ..._arrays._placement import HOST, locate
from .._batches import Batches
from .._precision import CENTRE, ROUNDING, TOLERANCE, PrecisionError

# The sorted positions of some rows of X, such as those of a class. None is all rows.
Group: TypeAlias = Any
_P = ParamSpec("_P")
_T = TypeVar("_T")

# A pass holds three copies of a block at most, which is under half of the batch. The
# number of blocks, and so of operators, does not grow with the rows.
_BLOCKS = 8
_SMALLEST_BLOCK = 1 << 13  # bytes
_SMALLEST_COMPILED_BLOCK = 1 << 20  # where each shape costs a compilation


class NotFiniteError(ArithmeticError):
    """X has NaN or infinity. ``row`` is the first such row, in NumPy."""

    def __init__(self, row: Array, allow_nan: bool) -> None:
        super().__init__("X is not finite")
        self.row, self.allow_nan = row, allow_nan


def computes_in(X: Batches) -> str:
    """Return the dtype of the device's arithmetic."""
    is_single = in_numpy(X.dtype) == "float32"
    return "float64" if has_float64(X.place) and not is_single else "float32"


def is_narrowed(X: Batches) -> bool:
    """Tell whether NumPy would compute in float64, and the device cannot."""
    return computes_in(X) == "float32" and in_numpy(X.dtype) != "float32"


def require_resolution(X: Batches, centre: Array, spread: Array) -> None:
    """Raise if rounding X to float32 has blurred the differences within a column."""
    if not is_narrowed(X) or DTYPES[X.dtype].digits <= DTYPES["float32"].digits:
        return
    error = ROUNDING * np.abs(centre)
    if DTYPES[X.dtype].kind == "f":
        is_rounded = spread > 0  # a constant stays one
    else:
        is_rounded = ROUNDING * spread + error >= 1
    if np.any(is_rounded & (error > TOLERANCE * spread)):
        reason = "X is too far from zero, for its spread, to compute in float32"
        raise PrecisionError(reason, CENTRE)


class Block(NamedTuple):
    """Some rows of one group, as floats on a device. Nothing writes to them."""

    group: int
    rows: Any  # a slice of X, or positions in X
    values: Array
    weights: Array | None  # in NumPy. Rows that only fill out a shape weigh nothing

    @property
    def xp(self) -> Any:
        return locate(self.values).xp

    @property
    def weight(self) -> float:
        return float(
            len_of(self.values) if self.weights is None else self.weights.sum()
        )

    def upload(self, array: Array, name: str = "the model") -> Array:
        """Return a NumPy array beside the values, with their dtype."""
        array = np.asarray(array, dtype_of(self.values))
        return move(array, locate(self.values), name)

    def minus(self, mean: Array) -> Array:
        """Subtract a NumPy row, with the digits that the device's floats would drop."""
        rounded = mean.astype(dtype_of(self.values))
        deviations = self.values - self.upload(rounded)
        if rounded.dtype != mean.dtype:
            deviations -= self.upload(mean - rounded)
        return deviations

    def shares(self) -> Array | None:
        """Return the weights on the device, scaled so that they add up to one."""
        if self.weights is None:
            return None
        return self.upload(self.weights / (self.weight or 1), "sample_weight")

    def centre(self, values: Array, shares: Array | None) -> tuple[Array, Array, Array]:
        """Return deviations from the mean, and two rows whose sum is that mean.

        One of the rows is subtracted first. That leaves exact zeros of a constant
        column, and keeps the digits of a column that is far from the origin.
        """
        xp = locate(values).xp
        heaviest = 0 if self.weights is None else int(np.argmax(self.weights))
        origin = values[heaviest, :] * 1  # a view would keep the whole block alive
        deviations = values - origin
        offset = xp.mean(deviations, axis=0) if shares is None else shares @ deviations
        deviations -= offset
        return deviations, origin, offset


class Part(NamedTuple):
    """A batch of X, or one device's shard of a batch."""

    start: int
    values: Array
    dtype: str  # of the arithmetic

    def block_size(self, width: int = 0) -> int:
        """Return the rows of a block, if work on it makes ``width`` more columns."""
        n_rows, n_columns = shape_of(self.values)
        nbytes = n_rows * n_columns * DTYPES[str(dtype_of(self.values))].size
        compiles = compiles_shapes(locate(self.values))
        smallest = _SMALLEST_COMPILED_BLOCK if compiles else _SMALLEST_BLOCK
        row_bytes = (n_columns + width) * DTYPES[self.dtype].size
        return math.ceil(max(nbytes / _BLOCKS, smallest) / row_bytes)

    def blocks(
        self,
        weights: Array | None = None,
        groups: Sequence[Group] = (None,),
        width: int = 0,
    ) -> Iterator[Block]:
        """Yield the rows that each group has in this part."""
        size, stop = self.block_size(width), self.start + len_of(self.values)
        for group, members in enumerate(groups):
            if members is None:
                members = range(self.start, stop)
            else:
                members = members[slice(*np.searchsorted(members, [self.start, stop]))]
            for first in range(0, len(members), size):
                yield self._block(group, members[first : first + size], weights, size)

    def _block(self, group: int, rows: Any, weights: Array | None, size: int) -> Block:
        place, count = locate(self.values), len(rows)
        if isinstance(rows, range):
            rows, first = slice(rows.start, rows.stop), rows.start - self.start
            values = self.values[first : first + count, :]
        else:
            if compiles_shapes(place):
                padded = min(max(1 << (count - 1).bit_length(), 64), size)
                rows = np.pad(rows, (0, padded - count), "edge")
            positions = move((rows - self.start).astype(np.int32), place, "y")
            values = place.xp.take(self.values, positions, axis=0)
        if weights is not None:
            weights = weights[rows]
        if count < len_of(values):
            weights = (np.arange(len(rows)) < count) * (
                1.0 if weights is None else weights
            )
        return Block(group, rows, astype(values, self.dtype), weights)

    def require_finite(self, allow_nan: bool = False) -> None:
        """Raise ``NotFiniteError`` for the first row that scikit-learn would refuse."""
        for block in self.blocks():
            xp, values = block.xp, block.values
            is_refused = xp.isinf(values) if allow_nan else ~xp.isfinite(values)
            if xp.any(is_refused):
                row = int(xp.argmax(astype(xp.any(is_refused, axis=1), "int32")))
                raise NotFiniteError(move(values[row, :], HOST, "X"), allow_nan)


def len_of(array: Array) -> int:
    """Return the number of rows, for which the standard has no ``len``."""
    return int(array.shape[0])


def parts(X: Batches) -> Iterator[Part]:
    """Read X once. A sharded X is read where each shard is, so no rows are gathered."""
    for rows, batch in X:
        start = rows.start
        for shard in row_shards(detach(batch)):
            yield Part(start, shard, computes_in(X))
            start += len_of(shard)


def download(arrays: Sequence[Array]) -> list[Array]:
    """Bring arrays of one dtype to the host in float64, with one wait for all."""
    if not arrays:
        return []
    xp = locate(arrays[0]).xp
    flat = xp.concat([xp.reshape(array, (-1,)) for array in arrays])
    values = move(flat, HOST, "a summary of X").astype(np.float64)
    ends = np.cumsum([math.prod(array.shape) for array in arrays])
    pieces = zip(np.split(values, ends[:-1]), arrays, strict=True)
    return [piece.reshape(tuple(array.shape)) for piece, array in pieces]


def all_finite(arrays: Sequence[Array]) -> bool:
    """Tell whether NumPy arrays are free of NaN and infinity."""
    return all(np.isfinite(array).all() for array in arrays)


def overflow() -> PrecisionError:
    """Return the error for a summary that leaves the range of the device's floats."""
    return PrecisionError("the squares of X's values do not fit in the device's floats")


def reduce_blocks(
    X: Batches,
    reduce: Callable[[Block], Array],
    weights: Array | None = None,
    groups: Sequence[Group] = (None,),
    width: int = 0,
) -> list[list[Array]]:
    """Return what a function makes of each block of each group, on the host.

    The function must give something that is not finite for a block that is not.
    """
    results: list[list[Array]] = [[] for _ in groups]

    def collect(part: Part, found: list[tuple[int, Array]]) -> None:
        arrays = download([array for _, array in found])
        if not all_finite(arrays):
            part.require_finite()
            raise overflow()
        for (group, _), array in zip(found, arrays, strict=True):
            results[group].append(array)

    with np.errstate(all="ignore"):  # some libraries compute with NumPy
        for part in parts(X):
            found, size = [], 0
            for block in part.blocks(weights, groups, width):
                found.append((block.group, reduce(block)))
                size += math.prod(found[-1][1].shape)
                if size > part.block_size(width) * X.shape[1]:  # a result for each row
                    collect(part, found)
                    found, size = [], 0
            collect(part, found)
    return results


def map_blocks(X: Batches, function: Callable[[Block], Array]) -> Array:
    """Return the rows that a function makes of those of X, on the device."""
    found = []
    for rows, batch in X:
        part = Part(rows.start, detach(batch), computes_in(X))
        if is_sharded(batch):  # and so is the result
            found.append(
                function(Block(0, rows, astype(part.values, part.dtype), None))
            )
        else:
            found += map(function, part.blocks())
    return found[0] if len(found) == 1 else X.place.xp.concat(found)


def cached(summarise: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keep a summary in the cache of X, under a key that covers its arguments."""

    @functools.wraps(summarise)
    def find(X: Batches, *args: Any, **kwargs: Any) -> Any:
        key = summarise.__name__, X.dtype, _key_of([args, *kwargs.items()])
        if key not in X.cache:
            with np.errstate(all="ignore"):  # some libraries compute with NumPy
                X.cache[key] = summarise(X, *args, **kwargs)  # type: ignore[arg-type]
        return X.cache[key]

    return find  # type: ignore[return-value]


def _key_of(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        digest = hashlib.sha256(np.ascontiguousarray(value).data).digest()
        return value.shape, value.dtype.str, digest
    if isinstance(value, list | tuple):
        return tuple(map(_key_of, value))
    return repr(value)  # NaN does not equal itself


@cached
def require_finite(X: Batches) -> None:
    """Raise ``NotFiniteError`` if X has NaN or infinity."""
    if DTYPES[X.dtype].kind == "f":
        reduce_blocks(X, lambda block: block.xp.sum(block.values))


def some_rows(X: Batches, positions: Array) -> Array:
    """Return a few rows of X on the host."""
    order, found = np.argsort(positions), []
    for part in parts(X):
        blocks = list(part.blocks(groups=[positions[order]]))
        arrays = download([block.values for block in blocks])
        found += [a[: int(b.weight)] for a, b in zip(arrays, blocks, strict=True)]
        if sum(map(len, found)) == len(positions):
            break
    return np.vstack(found)[np.argsort(order)]
