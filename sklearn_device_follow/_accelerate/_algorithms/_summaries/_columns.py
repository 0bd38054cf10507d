"""Statistics of each column, overall or for each class."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...._arrays._operations import Array, astype, dtype_of, mean_row, sum_rows
from .._batches import Batches
from ._blocks import (
    Batch,
    Block,
    Group,
    all_finite,
    cached,
    centre,
    download,
    each_batch,
    overflow,
    reduce_blocks,
    require_resolution,
)


class Moments(NamedTuple):
    """The weighted mean and variance of each column, over its values that are present.

    A column with no such value has zeros. ``product`` is the sum of the products of a
    column's deviations with a centred target, if there is one.
    """

    weight: Array
    mean: Array
    variance: Array
    product: Array
    n_missing: Array

    @classmethod
    def merge(cls, pieces: Sequence["Moments"]) -> "Moments":
        """Return the moments of all the pieces' rows. ``product`` is only added up."""
        weights, means, variances, products, missing = map(
            np.array, zip(*pieces, strict=True)
        )
        weight = weights.sum(axis=0)
        shares = weights / np.where(weight == 0, 1, weight)
        origin = np.take_along_axis(means, weights.argmax(axis=0)[None], axis=0)[0]
        mean = origin + np.sum(shares * (means - origin), axis=0)
        variance = np.sum(shares * (variances + (means - mean) ** 2), axis=0)
        return cls(weight, mean, variance, products.sum(axis=0), missing.sum(axis=0))


def is_missing(block: Block, missing: float) -> Array:
    """Mark the values that equal ``missing``, which may be NaN."""
    values = block.values
    return block.xp.isnan(values) if math.isnan(missing) else values == missing


@cached
def column_moments(
    X: Batches,
    weights: Array | None = None,
    groups: Sequence[Group] = (None,),
    missing: float | None = None,
    y: Array | None = None,
) -> list[Moments]:
    """Return the moments of each group. A target ``y`` must be centred, and unweighted.

    ``missing`` is the value that is to be left out, if any.
    """
    pieces: list[list[Moments]] = [[] for _ in groups]
    totals_of_y = []
    allow_nan = missing is not None and math.isnan(missing)
    for batch in each_batch(X):
        # Masks take several times as long, so NaN is looked for only once it shows.
        found = _moments_of(batch, weights, groups, None if allow_nan else missing, y)
        if found is None and allow_nan:
            found = _moments_of(batch, weights, groups, missing, y)
        if found is None:
            batch.require_finite(allow_nan)
            raise overflow()
        for group, total_of_y, moments in found:
            pieces[group].append(moments)
            totals_of_y.append(total_of_y)
    merged = [Moments.merge(group) for group in pieces]
    if y is not None:
        means = np.array([piece.mean for piece in pieces[0]]) - merged[0].mean
        merged[0].product[:] += totals_of_y @ means
    overall = Moments.merge(merged)
    require_resolution(X, overall.mean, np.sqrt(overall.variance))
    return merged


def _moments_of(
    batch: Batch,
    weights: Array | None,
    groups: Sequence[Group],
    missing: float | None,
    y: Array | None,
) -> list[tuple[int, float, Moments]] | None:
    """Return each block's group, sum of y and moments, or None if one is not finite."""
    reduced, facts = [], []
    for block in batch.blocks(weights, groups):
        target = None if y is None else y[block.rows]
        if missing is None:
            reduced.append(_complete_rows(block, target))
        else:
            reduced.append(_present_values(block, missing))
        facts.append((block.group, block.weight, 0 if target is None else target.sum()))
    arrays = download(reduced)
    if not all_finite(arrays):
        return None
    found = []
    limits = np.finfo(batch.dtype)
    for (group, weight, total_of_y), array in zip(facts, arrays, strict=True):
        origin, offset, variance, *rest = array
        if np.any((offset != 0) & (variance < limits.tiny / limits.eps)):
            raise overflow()
        zeros = np.zeros_like(origin)
        product = rest[0] if y is not None else zeros
        lost, n_missing = (zeros, zeros) if missing is None else rest
        present = weight - n_missing if weights is None else weight * (1 - lost)
        moments = Moments(present, origin + offset, variance, product, n_missing)
        found.append((group, total_of_y, moments))
    return found


def _complete_rows(block: Block, y: Array) -> Array:
    xp, shares = block.xp, block.shares()
    deviations, origin, offset = centre(block.values, block.weights, shares)
    products = [] if y is None else [block.upload(y, "y") @ deviations]
    deviations *= deviations
    variance = mean_row(deviations) if shares is None else shares @ deviations
    return xp.stack([origin, offset, variance, *products])


def _present_values(block: Block, missing: float) -> Array:
    xp, values, shares = block.xp, block.values, block.shares()
    dtype, is_absent = dtype_of(values), is_missing(block, missing)
    n_missing = sum_rows(astype(is_absent, dtype))

    def total(array: Array) -> Array:
        return mean_row(array) if shares is None else shares @ array

    absent, present = total(astype(is_absent, dtype)), total(astype(~is_absent, dtype))
    lost = absent / xp.where(absent > 0, absent + present, 1.0)  # exact at 0 and 1
    present = xp.where(present > 0, present, 1.0)
    is_ignored = is_absent if shares is None else is_absent | (shares[:, None] == 0)
    origin = xp.max(xp.where(is_ignored, -math.inf, values), axis=0)
    origin = xp.where(origin == -math.inf, 0.0, origin)
    deviations = xp.where(is_absent, 0.0, values - origin)
    offset = total(deviations) / present
    deviations -= offset
    deviations = xp.where(is_absent, 0.0, deviations)
    deviations *= deviations
    return xp.stack([origin, offset, total(deviations) / present, lost, n_missing])


@cached
def column_sums(
    X: Batches, weights: Array | None, groups: Sequence[Group]
) -> tuple[Array, float]:
    """Return each group's weighted sums, exact for counts, and X's least value."""

    def reduce(block: Block) -> Array:
        xp, values = block.xp, block.values
        if block.weights is None:
            sums = sum_rows(values)
        else:
            sums = block.weights_there() @ values
        return xp.stack([sums, xp.min(values, axis=0)])

    found = [np.array(group) for group in reduce_blocks(X, reduce, weights, groups)]
    sums = np.array([group[:, 0].sum(axis=0) for group in found])
    return sums, min(float(group[:, 1].min()) for group in found)


@cached
def column_extremes(X: Batches) -> Array:
    """Return a row of least and a row of greatest values. NaN counts only if alone."""
    found = []
    for batch in each_batch(X):
        arrays = download([_extremes(block, False) for block in batch.blocks()])
        if not all_finite(arrays):
            arrays = download([_extremes(block, True) for block in batch.blocks()])
        for low, high in arrays:
            if np.any(low == -math.inf) or np.any(high == math.inf):
                batch.require_finite(allow_nan=True)
        found += arrays
    lows, highs = zip(*found, strict=True)
    low, high = functools.reduce(np.minimum, lows), functools.reduce(np.maximum, highs)
    extremes = np.where(low <= high, [low, high], np.nan)
    require_resolution(X, extremes.mean(axis=0), np.ptp(extremes, axis=0) / 4)
    return extremes


def _extremes(block: Block, skip_nan: bool) -> Array:
    xp, values = block.xp, block.values
    if not skip_nan:
        return xp.stack([xp.min(values, axis=0), xp.max(values, axis=0)])
    is_nan = xp.isnan(values)
    low = xp.min(xp.where(is_nan, math.inf, values), axis=0)
    return xp.stack([low, xp.max(xp.where(is_nan, -math.inf, values), axis=0)])


def rows_with_moments(found: list[Moments]) -> tuple[Array, Array]:
    """Return two rows for each class with its mean and variance, and their weights."""
    means = np.array([each.mean for each in found])
    deviations = np.sqrt([each.variance for each in found])
    halves = [each.weight[0] / 2 for each in found]
    return np.vstack([means - deviations, means + deviations]), np.tile(halves, 2)
