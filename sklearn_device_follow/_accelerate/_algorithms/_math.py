"""Arithmetic that several families share."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._dtypes import DTYPES
from ..._arrays._move import move
from ..._arrays._operations import (
    Array,
    astype,
    dtype_of,
    example_shape,
    has_values,
    replicated,
    take_rows,
)
from ..._arrays._placement import (
    HOST,
    compiles_shapes,
    free_memory,
    locate,
    nearest_dtype,
    shares_host_memory,
)
from ..._follow.interface import Dtypes, thread_config
from ._precision import TOLERANCE, require_finite_model
from ._prepared import Split
from ._resources._memory import room_for_temporaries
from ._resources._threads import map_on_threads
from ._specs import Answer

_CACHED = 4 << 20  # bytes. On a CPU, larger temporaries only outgrow the caches.
_USABLE = 0.7  # of the free memory. The rest is for the results.
_ROWS_OF_FAST_PRODUCT = 256  # with fewer, a CPU waits for the other rows to be read
_HUGE = 1e3


def eps_of(array: Array) -> float:
    """Return the gap between 1 and the next float of an array's dtype."""
    return 2.0 ** (1 - DTYPES[str(dtype_of(array))].digits)


def tie_tolerance(array: Array) -> float:
    """Return the relative difference up to which computed values may be equal."""
    return max(8 * eps_of(array), 1e-10)


def as_positions(flags: Array) -> Array:
    """Turn booleans into 0 and 1, in the dtype of indices."""
    return astype(flags, nearest_dtype(locate(flags), "int64"))


class Selection:
    """The rows that a mask picks."""

    def __init__(self, mask: Array) -> None:
        self._place, self._mask = locate(mask), replicated(mask)
        if not compiles_shapes(self._place):
            self.rows = self._place.xp.nonzero(self._mask)[0]
            self.count = self.rows.shape[0]
            return
        rows = np.flatnonzero(move(mask, HOST, "a choice of rows"))
        self.count = len(rows)
        size = min(1 << (self.count - 1).bit_length(), mask.shape[0]) * bool(self.count)
        self.rows = move(np.resize(rows, size), self._place, "a choice of rows")

    def take(self, array: Array) -> Array:
        """Return those rows of an array. Repeats may follow, so that shapes are few."""
        return take_rows(array, self.rows)

    def put(self, values: Array, array: Array) -> Array:
        """Return an array with those rows replaced, by values in ``take``'s order."""
        mask = self._mask if array.ndim == 1 else self._mask[:, None]
        return self._place.xp.where(mask, take_rows(values, self._ranks), array)

    @functools.cached_property
    def _ranks(self) -> Array:
        return self._place.xp.cumulative_sum(as_positions(self._mask)) - 1


def rows_that_fit(X: Array, width: float, streams: bool = False) -> int:
    """Return for how many rows there is memory, if each needs ``width`` numbers.

    ``streams`` says that the work passes over them often, and computes little.
    """
    place, budget = locate(X), thread_config()["working_memory"] * 2**20
    free = free_memory(place) if has_values(X) else None
    if free is not None:
        budget = min(budget, _USABLE * free)
    if shares_host_memory(place):
        budget = min(budget, room_for_temporaries(), _CACHED if streams else budget)
    return max(1, int(budget // (width * DTYPES[str(dtype_of(X))].size)))


def rows_per_product(X: Array, width: float) -> int:
    """Return how many rows to multiply by many others at once. A CPU gains by few."""
    cached = rows_that_fit(X, width, streams=True)
    # Beyond eight times the cache, the system maps new pages for each temporary.
    fast = max(min(8 * cached, _ROWS_OF_FAST_PRODUCT), _ROWS_OF_FAST_PRODUCT // 8)
    return min(rows_that_fit(X, width), max(cached, fast))


def slices_of(n_rows: int, step: int) -> list[slice]:
    """Return slices that cover some rows, ``step`` at a time."""
    return [slice(i, min(i + step, n_rows)) for i in range(0, n_rows, step)]


def in_chunks(
    function: Callable[..., tuple[Array, ...]], step: int, *arrays: Array
) -> tuple[Array, ...]:
    """Apply a function to ``step`` rows of some arrays at a time, on all cores."""
    n_rows = arrays[0].shape[0]
    # A trace may stand for any number of rows, and its compiler plans the memory.
    if not has_values(arrays[0]) or step >= n_rows:
        return function(*arrays)
    arrays = tuple(map(replicated, arrays))
    parts = map_on_threads(
        lambda rows: function(*(array[rows, ...] for array in arrays)),
        slices_of(n_rows, step),
        locate(arrays[0]),
    )
    xp = locate(parts[0][0]).xp
    return tuple(xp.concat(pieces) for pieces in zip(*parts, strict=True))


class Affine(NamedTuple):
    """The map ``(X - center) @ weights + offset``."""

    weights: Array
    offset: Array | None
    center: Split | None
    dtypes: Dtypes
    largest_weight: float
    largest_offset: float  # of the finite ones

    def __call__(self, X: Array) -> Array:
        product = self._centred(X) @ self.weights
        return product if self.offset is None else product + self.offset

    def _centred(self, X: Array) -> Array:
        return X if self.center is None else self.center.subtracted_from(X)

    def terms(self, xp: Any, X: Array) -> Array:
        """Bound the sum of the sizes of the terms in each row's results."""
        sizes = xp.abs(self.weights)
        sizes = sizes if sizes.ndim == 1 else xp.max(sizes, axis=1)
        return xp.abs(self._centred(X)) @ sizes + self.largest_offset

    def checked(self, xp: Any, X: Array) -> Answer:
        """Apply the map, and tell whether float32 has lost digits that matter."""
        result = self(X)
        if not self.dtypes.narrowed or 0 in example_shape(self.weights):
            return Answer(result)
        terms = xp.max(self.terms(xp, X))
        scale = xp.max(xp.where(xp.isinf(result), 0.0, xp.abs(result)))
        # Small terms cancel only by chance, when a result happens to be near zero.
        is_large = terms > _HUGE * min(1.0, self.largest_weight)
        # A large offset can also round away the part that depends on X.
        if self.largest_weight and self.largest_offset > _HUGE:
            scale = xp.minimum(scale, terms - self.largest_offset)
        is_lost = terms * eps_of(X) > TOLERANCE * scale
        return Answer(result, imprecise=is_large & is_lost)


def affine(
    dtypes: Dtypes, weights: Any, offset: Any = None, center: Any = None
) -> Affine:
    """Prepare the map ``(X - center) @ weights + offset``."""
    if center is not None:  # which scikit-learn may subtract after the product
        require_finite_model(weights, center)
    sizes = np.abs(0.0 if offset is None else offset)
    return Affine(
        weights,
        None if offset is None else np.asarray(offset),
        None if center is None else Split.of(center, dtypes),
        dtypes,
        float(np.max(np.abs(weights), initial=0)),
        float(np.max(sizes, where=np.isfinite(sizes), initial=0)),
    )


def affine_around(dtypes: Dtypes, coef: Any, intercept: Any, center: Any) -> Affine:
    """Prepare the map ``X @ coef.T + intercept``, given any point near the data.

    The point changes nothing but the rounding error, which would otherwise grow with
    the distance of the data from the origin.
    """
    center = center.astype(dtypes.compute)
    offset = intercept + center.astype(np.float64) @ coef.T
    return affine(dtypes, coef.T, offset, center)


def differences(X: Array, centers: Split) -> Iterator[Array]:
    """Yield X minus each row of ``centers``."""
    for i in range(example_shape(centers.high)[0]):
        low = None if centers.low is None else centers.low[i, :]
        yield Split(centers.high[i, :], low).subtracted_from(X)


def squared_norms(xp: Any, X: Array) -> Array:
    """Sum the squares along the last axis."""
    return xp.sum(X * X, axis=-1)


def sqrt(xp: Any, squares: Array) -> Array:
    """Take square roots, with a gradient of zero and not NaN at zero."""
    zero = squares <= 0
    return xp.where(zero, 0.0, xp.sqrt(xp.where(zero, 1.0, squares)))


def tiny_norm(dtypes: Dtypes) -> float:
    """Return the norm below which scikit-learn takes a row for zero."""
    return 10 * float(np.finfo(str(dtypes.in_numpy)).eps)


def divide_by_norms(xp: Any, X: Array, norms: Array, tiny: float) -> Array:
    """Scale each row, except those whose norms are tiny."""
    return X / xp.where(norms < tiny, 1.0, norms)[:, None]


def log_expit(xp: Any, scores: Array) -> Array:
    """Return the logarithm of the logistic function."""
    # logaddexp overflows on MPS before https://github.com/pytorch/pytorch/pull/166670
    is_negative = scores < 0
    smaller = xp.exp(xp.where(is_negative, scores, -scores))
    return xp.where(is_negative, scores, 0.0) - xp.log1p(smaller)


def logsumexp(xp: Any, scores: Array) -> Array:
    """Return the logarithm of the sum of each row's exponentials."""
    top = xp.max(scores, axis=1)
    return top + xp.log(xp.sum(xp.exp(scores - top[:, None]), axis=1))


def log_softmax(xp: Any, scores: Array) -> Array:
    """Turn each row of scores into logarithms of probabilities."""
    scores = scores - xp.max(scores, axis=1, keepdims=True)
    return scores - xp.log(xp.sum(xp.exp(scores), axis=1, keepdims=True))


def choose(xp: Any, scores: Array, terms: Array) -> Answer:
    """Pick each row's highest score. ``terms`` is the size of what was summed in it."""
    least = xp.max(scores, axis=1) - tie_tolerance(scores) * terms
    n_close = xp.sum(as_positions(scores >= least[:, None]), axis=1)
    return Answer(xp.argmax(scores, axis=1), tied=n_close != 1)  # none, if one is NaN


def classify(xp: Any, scores: Array, method: str, constants: Array) -> Any:
    """Answer a classifier's method, given ``constants`` minus squared distances."""
    if method != "predict":
        return probabilities(xp, scores, method)
    sizes = xp.where(xp.isinf(constants), 0.0, xp.abs(constants))
    return choose(xp, scores, xp.abs(xp.max(scores, axis=1)) + 2 * xp.max(sizes))


def probabilities(xp: Any, scores: Array, method: str) -> Array:
    """Return the softmax of scores, or for ``predict_log_proba`` its logarithm."""
    logs = log_softmax(xp, scores)
    return logs if method == "predict_log_proba" else xp.exp(logs)
