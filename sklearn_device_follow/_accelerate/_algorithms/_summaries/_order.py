"""Quantiles and modes of each column, which need its values in order."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...._arrays._dtypes import DTYPES
from ...._arrays._move import move
from ...._arrays._operations import Array, astype
from ...._arrays._placement import locate
from ...._follow.interface import PrecisionError
from .._batches import Batches
from ._blocks import Batch, Block, cached, download, each_batch, len_of
from ._columns import column_moments, is_missing

_SORT_COPIES = 3  # more of a block than other passes make, with torch's indices


@cached
def column_quantiles(X: Batches, quantiles: Sequence[float], missing: float) -> Array:
    """Return a row for each quantile, that of ``np.quantile`` on the values present."""
    counts = column_moments(X, missing=missing)[0].weight
    positions = np.outer(quantiles, np.maximum(counts - 1, 0))
    ranks = np.vstack([np.floor(positions), np.ceil(positions)]).astype(np.int64)
    # Sorting even one column of a narrow X would take over half of X's size.
    size = DTYPES[X.dtype].size
    is_narrow = size >= 4 and size * X.shape[1] < 64 and X.shape[0] > 10_000
    if is_narrow or (whole := _whole(X)) is None:
        values = _select_in_two_passes(X, ranks, missing)
    else:
        found = [
            _take_rows(block, ranks[:, columns])
            for columns, block in _sorted_columns(whole, missing, _SORT_COPIES)
        ]
        values = np.hstack(download(found))
    below, above = np.split(values, 2)
    return np.where(counts > 0, below + (above - below) * (positions % 1), np.nan)


@cached
def column_modes(X: Batches, missing: float) -> Array:
    """Return the least of each column's most frequent values."""
    if (whole := _whole(X)) is None:
        reason = "the most frequent values cannot be found a batch at a time"
        raise PrecisionError(reason, "Use another strategy.")
    found = []
    for _, block in _sorted_columns(whole, missing, 5 * _SORT_COPIES):
        xp, n_rows = locate(block).xp, len_of(block)
        values = xp.reshape(block.T, (-1,))
        steps = xp.arange(len_of(values), device=locate(block).device)
        starts_run = (values != xp.roll(values, 1)) | (steps % n_rows == 0)
        runs = xp.cumulative_sum(astype(starts_run, "int32"))
        lengths = xp.searchsorted(runs, runs, side="right") - steps
        lengths = xp.where(xp.isinf(values), 0, lengths)
        longest = xp.argmax(xp.reshape(lengths, (-1, n_rows)), axis=1)
        found.append(xp.take_along_axis(block, longest[None, :], axis=0)[0, :])
    return np.concatenate(download(found))


def _whole(X: Batches) -> Batch | None:
    """Return X if it is one array on one device."""
    batch = next(each_batch(X)) if X.batch_size >= X.shape[0] else None
    return batch if batch is not None and len_of(batch.values) == X.shape[0] else None


def _sorted(block: Block, missing: float) -> Array:
    """Sort each column, with infinity in place of the missing values."""
    xp = block.xp
    values = xp.where(is_missing(block, missing), math.inf, block.values)
    return xp.sort(values, axis=0, stable=False)


def _sorted_columns(
    whole: Batch, missing: float, copies: int
) -> Iterator[tuple[slice, Array]]:
    n_rows, n_columns = whole.values.shape
    size = max(1, 2 * whole.block_size() * n_columns // (n_rows * copies))
    for first in range(0, n_columns, size):
        columns = slice(first, min(first + size, n_columns))
        values = astype(whole.values[:, columns], whole.dtype)
        yield columns, _sorted(Block(0, slice(0, n_rows), values), missing)


def _take_rows(values: Array, rows: Array) -> Array:
    """Return the value of each column in some rows of its own."""
    place = locate(values)
    return place.xp.take_along_axis(values, move(rows, place, "the ranks"), axis=0)


def _select_in_two_passes(X: Batches, ranks: Array, missing: float) -> Array:
    """Return the values of given ranks in each column, without holding a column.

    The first pass samples each sorted block at even steps. That gives two values that
    are sure to enclose each rank. The second fetches the few values between them.
    """
    width = X.shape[1]  # for the copy that a sort makes
    samples, steps = [], []
    for batch in each_batch(X):
        found = []
        for block in batch.blocks(width=width):
            n_rows = len_of(block.values)
            steps.append(max(1, math.isqrt(n_rows // (2 * len(ranks)))))
            rows = slice(steps[-1] - 1, n_rows, steps[-1])
            found.append(_sorted(block, missing)[rows, :] * 1)  # a copy, not a view
        samples += download(found)
    low, high = _enclosing(samples, steps, ranks)

    n_below, between = np.zeros_like(ranks), []
    pairs = iter(zip(samples, steps, strict=True))
    for batch in each_batch(X):
        found, facts = [], []
        for block in batch.blocks(width=width):
            sample, step = next(pairs)
            first = step * np.sum(sample[:, None] <= low, axis=0)
            last = step * np.sum(sample[:, None] < high, axis=0) + step
            rows = first + np.arange(max(np.max(last - first), step))[:, None, None]
            n_rows = len_of(block.values)
            inside = np.minimum(rows, n_rows - 1).reshape(-1, width)
            found.append(_take_rows(_sorted(block, missing), inside))
            facts.append(rows < n_rows)
            n_below += first
        for values, exists in zip(download(found), facts, strict=True):
            between.append(np.where(exists, values.reshape(exists.shape), math.inf))
    values = np.sort(np.concatenate(between), axis=0)
    wanted = np.clip(ranks - n_below, 0, len(values) - 1)
    chosen = np.take_along_axis(values, wanted[None], axis=0)[0]
    chosen = np.where(ranks - n_below >= len(values), high, chosen)
    return np.where(ranks < n_below, low, np.clip(chosen, low, high))


def _enclosing(samples: list[Array], steps: list[int], ranks: Array) -> Array:
    """Return a value that is at most, and one that is at least, that of each rank."""
    values = np.concatenate(samples)
    order = np.argsort(values, axis=0)
    # Up to each sample there are at least this many values, and under `slack` more.
    counts = np.repeat(steps, [len(sample) for sample in samples])[order].cumsum(axis=0)
    slack = sum(steps) - len(steps)
    ends = np.full((1, values.shape[1]), math.inf)
    values = np.vstack([-ends, np.take_along_axis(values, order, axis=0), ends])
    low = np.sum(counts[:, None] + slack <= ranks + 1, axis=0)
    high = np.sum(counts[:, None] <= ranks, axis=0) + 1
    return np.array([np.take_along_axis(values, i, axis=0) for i in (low, high)])
