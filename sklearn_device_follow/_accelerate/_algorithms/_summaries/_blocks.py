"""One pass over X, in blocks of rows that are small enough to copy."""

import functools
import hashlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np

from ...._arrays._dtypes import DTYPES, in_numpy
from ...._arrays._move import move
from ...._arrays._operations import (
    Array,
    astype,
    detach,
    dtype_of,
    is_sharded,
    mean_row,
    row_shards,
    shape_of,
    take,
)
from ...._arrays._placement import (
    HOST,
    compiles_shapes,
    has_float64,
    locate,
    shares_host_memory,
)
from ...._follow.interface import CENTRE, PrecisionError
from .._batches import Batches
from .._precision import ROUNDING, TOLERANCE
from .._resources._memory import Cached, admit, host_bytes

# The sorted positions of some rows of X, such as those of a class. None is all rows.
Group: TypeAlias = Any
_P = ParamSpec("_P")
_T = TypeVar("_T")

# A pass holds three copies of a block at most, which is under half of the batch. The
# number of blocks, and so of operators, does not grow with the rows.
_BLOCKS = 8
_MOST_BLOCKS = 64  # if the targets are much larger than X
_MOST_CONSTANTS = 8  # that the blocks of a pass keep on the device
_SMALLEST_BLOCK = 1 << 13  # bytes
_SMALLEST_ROOMY_BLOCK = 1 << 22  # on a CPU, and where each shape costs a compilation
_SMALL_UPLOAD = 1 << 14  # bytes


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
    values: Array  # None until the block is read
    weights: Array | None = None  # in NumPy. Rows that fill out a shape have none.
    shares: Callable[[], Array | None] = lambda: None  # see shares_of, on the device
    weights_there: Callable[[], Array | None] = lambda: None
    constants: dict[Hashable, Array] | None = None  # uploads that other blocks share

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
        if self.constants is None or name != "the model":
            return move(array, locate(self.values), name)
        if (key := _key_of(array)) not in self.constants:
            if len(self.constants) == _MOST_CONSTANTS:
                self.constants.clear()
            self.constants[key] = move(array, locate(self.values), name)
        return self.constants[key]

    def minus(self, mean: Array) -> Array:
        """Subtract a NumPy row, with the digits that the device's floats would drop."""
        rounded = mean.astype(dtype_of(self.values))
        deviations = self.values - self.upload(rounded)
        if rounded.dtype != mean.dtype:
            deviations -= self.upload(mean - rounded)
        return deviations


def shares_of(weights: Array | None) -> Array | None:
    """Return the weights, scaled so that they add up to one."""
    return None if weights is None else weights / (weights.sum() or 1)


def centre(
    values: Array, weights: Array | None, shares: Array | None
) -> tuple[Array, Array, Array]:
    """Return deviations from the mean, and two rows whose sum is that mean.

    One of the rows is subtracted first. That leaves exact zeros of a constant column,
    and keeps the digits of a column that is far from the origin. The weights are in
    NumPy, and their shares are beside the values.
    """
    heaviest = 0 if weights is None else int(np.argmax(weights))
    origin = values[heaviest, :] * 1  # a view would keep the whole block alive
    deviations = values - origin
    offset = mean_row(deviations) if shares is None else shares @ deviations
    deviations -= offset
    return deviations, origin, offset


class Batch(NamedTuple):
    """A batch of X, or one device's shard of a batch."""

    start: int
    values: Array
    dtype: str  # of the arithmetic

    @property
    def nbytes(self) -> int:
        item_size = DTYPES[str(dtype_of(self.values))].size
        return int(math.prod(shape_of(self.values)) * item_size)

    def block_size(self, width: int = 0) -> int:
        """Return the rows of a block, if work on it makes ``width`` more columns."""
        place = locate(self.values)
        is_roomy = compiles_shapes(place) or shares_host_memory(place)
        smallest = _SMALLEST_ROOMY_BLOCK if is_roomy else _SMALLEST_BLOCK
        row_bytes = (int(self.values.shape[1]) + width) * DTYPES[self.dtype].size
        size = max(self.nbytes / _BLOCKS, smallest) / row_bytes
        return math.ceil(max(size, len_of(self.values) / _MOST_BLOCKS))

    def blocks(
        self,
        weights: Array | None = None,
        groups: Sequence[Group] = (None,),
        width: int = 0,
    ) -> Iterator[Block]:
        """Yield the rows that each group has in this batch."""
        return self.reader(self.divide(weights, groups, width))()

    def divide(
        self, weights: Array | None, groups: Sequence[Group], width: int
    ) -> list[Block]:
        """Return the blocks without their values."""
        size, stop = self.block_size(width), self.start + len_of(self.values)
        blocks = []
        for group, members in enumerate(groups):
            if members is None:
                members = range(self.start, stop)
            else:
                members = members[slice(*np.searchsorted(members, [self.start, stop]))]
            for first in range(0, len(members), size):
                rows = members[first : first + size]
                blocks.append(self._unread(group, rows, weights, size))
        return blocks

    def _unread(self, group: int, rows: Any, weights: Array | None, size: int) -> Block:
        count, padding = len(rows), 0
        if isinstance(rows, range):
            rows = slice(rows.start, rows.stop)
        elif compiles_shapes(locate(self.values)):
            padding = min(max(1 << (count - 1).bit_length(), 64), size) - count
            rows = np.pad(rows, (0, padding), "edge")
        if weights is not None:
            weights = weights[rows]
        if padding:
            is_real = np.arange(len(rows)) < count
            weights = is_real * (1.0 if weights is None else weights)
        return Block(group, rows, None, weights)

    def reader(self, blocks: list[Block]) -> Callable[[], Iterator[Block]]:
        """Return a function that makes a pass over some blocks, one at a time."""
        start = self.start
        taken = [None if type(b.rows) is slice else b.rows - start for b in blocks]
        positions = self.uploader(taken, "y", "int32")
        shares = self.uploader([shares_of(b.weights) for b in blocks], "sample_weight")
        weights = self.uploader([b.weights for b in blocks], "sample_weight")
        constants: dict[Hashable, Array] = {}

        def read(index: int) -> Block:
            rows = blocks[index].rows
            if type(rows) is slice:
                values = self.values[rows.start - start : rows.stop - start, :]
            else:
                values = take(self.values, positions(index), 0)
            return blocks[index]._replace(
                values=astype(values, self.dtype),
                shares=functools.partial(shares, index),
                weights_there=functools.partial(weights, index),
                constants=constants,
            )

        return lambda: map(read, range(len(blocks)))

    def uploader(
        self, arrays: Sequence[Array | None], name: str, dtype: str | None = None
    ) -> Callable[[int], Array | None]:
        """Return a function that gives one of some NumPy arrays, on the device.

        Neighbours in the list cross together, as many as take the room of a block.
        """
        place, dtype = locate(self.values), dtype or self.dtype
        sizes = [0 if array is None else array.size for array in arrays]
        room = max(self.nbytes / _BLOCKS, _SMALL_UPLOAD) / DTYPES[dtype].size
        uploads = np.cumsum([0, *sizes[:-1]]) // room  # the one that has each array
        ends = np.cumsum([0, *(0 if a is None else len(a) for a in arrays)]).tolist()

        @functools.lru_cache(1)
        def joined(upload: float) -> tuple[Array, int]:
            members = np.flatnonzero(uploads == upload).tolist()
            given: list[Any] = [arrays[i] for i in members if arrays[i] is not None]
            return move(np.concatenate(given, dtype=dtype), place, name), ends[
                members[0]
            ]

        def upload(index: int) -> Array | None:
            if arrays[index] is None:
                return None
            values, start = joined(uploads[index])
            return values[ends[index] - start : ends[index + 1] - start, ...]

        return upload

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


def each_batch(X: Batches) -> Iterator[Batch]:
    """Read X once. A sharded X is read where each shard is, so no rows are gathered."""
    for rows in X.slices():
        start = rows.start
        for shard in row_shards(detach(X.read(rows))):
            yield Batch(start, shard, computes_in(X))
            start += len_of(shard)
        del shard  # to make room for the next batch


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

    def collect(batch: Batch, found: list[tuple[int, Array]]) -> None:
        arrays = download([array for _, array in found])
        if not all_finite(arrays):
            batch.require_finite()
            raise overflow()
        for (group, _), array in zip(found, arrays, strict=True):
            results[group].append(array)

    with np.errstate(all="ignore"):  # some libraries compute with NumPy
        for batch in each_batch(X):
            found, size = [], 0
            for block in batch.blocks(weights, groups, width):
                found.append((block.group, reduce(block)))
                size += math.prod(found[-1][1].shape)
                if size > batch.block_size(width) * X.shape[1]:  # a result for each row
                    collect(batch, found)
                    found, size = [], 0
            collect(batch, found)
    return results


def map_blocks(X: Batches, function: Callable[[Block], Array]) -> Array:
    """Return the rows that a function makes of those of X, on the device."""
    found = []
    for rows, values in X.batches():
        batch = Batch(rows.start, detach(values), computes_in(X))
        if is_sharded(values):  # and so is the result
            found.append(function(Block(0, rows, astype(batch.values, batch.dtype))))
        else:
            found += map(function, batch.blocks())
    return found[0] if len(found) == 1 else X.place.xp.concat(found)


def cached(summarise: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keep a summary in the cache of X, under a key that covers its arguments."""

    @functools.wraps(summarise)
    def find(X: Batches, *args: Any, **kwargs: Any) -> Any:
        key = summarise.__name__, X.dtype, _key_of([args, *kwargs.items()])
        kept = X.cache.setdefault(key, Cached())
        if kept.value is not None:
            return kept.value[0]
        with np.errstate(all="ignore"):  # some libraries compute with NumPy
            summary = summarise(X, *args, **kwargs)  # type: ignore[arg-type]
        if not X.is_fold or admit(kept, host_bytes(summary)):
            kept.value = [summary]
        return summary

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


@cached
def largest_value(X: Batches) -> float:
    """Return the largest absolute value in X, or raise if one is not finite."""
    (found,) = reduce_blocks(X, lambda block: block.xp.max(block.xp.abs(block.values)))
    return float(np.max(found))


def some_rows(X: Batches, positions: Array) -> Array:
    """Return a few rows of X on the host."""
    order, found = np.argsort(positions), []
    for batch in each_batch(X):
        uncast = batch._replace(
            dtype=str(dtype_of(batch.values))
        )  # keeps large integers
        blocks = list(uncast.blocks(groups=[positions[order]]))
        arrays = download([block.values for block in blocks])
        found += [a[: int(b.weight)] for a, b in zip(arrays, blocks, strict=True)]
        if sum(map(len, found)) == len(positions):
            break
    return np.vstack(found)[np.argsort(order)]
