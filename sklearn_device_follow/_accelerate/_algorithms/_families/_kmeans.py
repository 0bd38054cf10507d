"""k-means beside X: the seeding of k-means++, and Lloyd's iteration.

The random numbers are drawn as scikit-learn draws them, so a seed gives its clusters.
An iteration downloads the sums of the clusters, and the host moves the centres.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np
from sklearn.utils import check_array, check_random_state

from ...._arrays._move import move
from ...._arrays._operations import (
    Array,
    astype,
    detach,
    dtype_of,
    example_shape,
    has_values,
    is_sharded,
    replicated,
    sum_by_label,
    sum_rows,
    take_rows,
)
from ...._arrays._placement import (
    HOST,
    free_memory,
    locate,
    nearest_dtype,
    shares_host_memory,
)
from ...._arrays._transfers._observers import timed_as_host
from ...._follow.interface import (
    CENTRE,
    FITS,
    IS_1_9,
    Dtypes,
    PrecisionError,
    cast_X,
    checked_weights,
    dtypes_on,
    pairwise,
    rows_of,
    validate_X,
)
from .._batches import Batches
from .._distances import (
    Points,
    host_error,
    prepare_points,
    product_error,
    require_range,
    squared_distances,
)
from .._math import (
    Selection,
    as_positions,
    eps_of,
    in_chunks,
    rows_that_fit,
    slices_of,
    sqrt,
    tie_tolerance,
)
from .._precision import (
    EPS64,
    TOLERANCE,
    UNNOTICED,
    HostRoundingError,
    require_stable_sums,
)
from .._resources._threads import count_workers, map_on_threads, n_threads
from .._resources._trial import is_optional
from .._search import closest, nearest
from .._sklearn_fits import redirected, validate_parameters
from .._solving import fit_on_host
from .._specs import Answer, always, declare, prepares, register, register_fit
from .._ties import is_on_grid
from .._work import TYPICAL_ITERATIONS, Size, Work, iterations


def _work(kmeans: Any, method: str, size: Size) -> Work:
    k, n_rows = kmeans.n_clusters, size.n_rows
    each = k * (size.values * size.product + 3 * n_rows) + size.values
    if method not in FITS:
        return Work(each + 3 * size.values, 2 * each)
    work = iterations(each, size, 120, min(kmeans.max_iter, TYPICAL_ITERATIONS))
    if not (isinstance(kmeans.init, str) and kmeans.init == "k-means++"):
        return work
    # For each seed, scikit-learn 1.9 casts a float32 X to float64.
    theirs = k * ((2.2 if size.is_single and IS_1_9 else 1) * size.values + 40 * n_rows)
    ours = k * (size.values + 100 * n_rows + 2e6) + 4 * size.values
    return work._replace(
        theirs=work.theirs + theirs, ours=work.ours + ours, rounds=work.rounds + k / 4
    )


declare(
    """
    KMeans: algorithm copy_x init max_iter n_clusters n_init random_state tol verbose
    MiniBatchKMeans: batch_size compute_labels init init_size max_iter
        max_no_improvement n_clusters n_init random_state reassignment_ratio tol verbose
    """,
    work=_work,
    asks_for_floats=always,
)


_KMEANS = "KMeans MiniBatchKMeans"
_DTYPE = pairwise("cluster_centers_")
_FEW = 0.01  # of the rows. If more are in doubt, the cause is rounding and not ties.


@prepares("cluster_centers_")
def _centers(model: Any, dtypes: Dtypes) -> tuple[Points, float]:
    """Return the centres, and the precision in which scikit-learn compares them."""
    eps = float(np.finfo(str(dtypes.in_numpy)).eps)
    return prepare_points(model.cluster_centers_, dtypes), eps


@register(_KMEANS, "predict", _centers, _DTYPE)
def _predict(xp: Any, model: tuple[Points, float], X: Array) -> Answer:
    return _assign(xp, model[0], X, model[1])


def _assign(xp: Any, centers: Points, X: Array, host_eps: float = 0.0) -> Answer:
    """Return the label of each row, and whether rounding may have decided it."""
    X, weights = detach(X), -2 * centers.shifted()
    n_centers, place = example_shape(weights)[0], locate(X)
    labels = astype(xp.arange(n_centers, device=place.device), dtype_of(X))
    counters, half = -xp.stack([labels, xp.ones_like(labels)]), labels[0] + 0.5

    def assign(X: Array) -> tuple[Array, Array]:
        # With a column for each row of X, the reductions run along long vectors.
        shifted = centers.shift(X)
        scores = weights @ shifted.T
        scores += centers.squared_norms[:, None]
        sizes = xp.linalg.vector_norm(shifted, axis=1) ** 2
        least = xp.min(scores, axis=0)
        # A rival centre c is about as near as the nearest, which bounds |c|².
        limit = least + product_error(X) * (5 * sizes + 2 * xp.abs(least))
        if host_eps and centers.origin is not None:  # scikit-learn has no origin
            limit += host_error(xp, X, host_eps)[:, 0]
        scores -= limit
        # On a CPU this is faster than argmin, or than a comparison and a cast.
        is_near = xp.copysign(half, scores)
        is_near -= half  # -1 or 0
        sums = counters @ is_near
        return sums[0, :], (sums[1, :] != 1) | ~xp.isfinite(limit)

    if has_values(X):
        step = rows_that_fit(X, 2 * n_centers + X.shape[1], streams=True)
        answer = Answer(*in_chunks(assign, step, X))
    if not has_values(X) or xp.count_nonzero(answer.tied) > int(_FEW * X.shape[0]):
        error = host_error(xp, replicated(X), host_eps / 16)  # its usual size
        answer = closest(xp, X, centers, error=error)
    return answer._replace(result=astype(answer.result, nearest_dtype(place, "int32")))


@register(_KMEANS, "transform", _centers, _DTYPE)
def _transform(xp: Any, model: tuple[Points, float], X: Array) -> Answer:
    squares = squared_distances(xp, X, model[0])
    error = host_error(xp, replicated(X), EPS64)[:, 0]
    # A row that is a centre is no cause to ask the host.
    least = xp.min(xp.where(squares > 0, squares, xp.inf), axis=1)
    return Answer(sqrt(xp, squares), tied=error > UNNOTICED * least)


@register(_KMEANS, "score", _centers, _DTYPE, accepts=["y", "sample_weight"])
def _score(
    xp: Any, model: tuple[Points, float], X: Array, sample_weight: Any = None
) -> Array:
    squares = nearest(xp, X, model[0], 1).distances[:, 0]
    error = xp.sum(host_error(xp, X, model[1] / 16))
    if has_values(X) and error > TOLERANCE * xp.sum(squares):  # it mistakes the centre
        raise HostRoundingError
    if sample_weight is not None:
        weights = move(sample_weight, locate(X), "sample_weight", dtype_of(X))
        is_valid = tuple(weights.shape) in ((), tuple(squares.shape))
        if is_valid and has_values(weights):
            is_valid = xp.all(xp.isfinite(weights)) & xp.any(weights != 0)
        if not is_valid:
            raise ValueError("sample_weight is not a finite weight for each row.")
        squares = squares * weights
    return -xp.sum(squares)


T = TypeVar("T")
_EPS = float(np.finfo(np.float32).eps)


# Before 1.10, k-means++ adds up float32 distances in float32, not in float64.
_SUMS_IN_FLOAT32 = IS_1_9


def _squared_norms(rows: slice, chunk: Array) -> Array:
    return locate(chunk).xp.linalg.vector_norm(chunk, axis=1) ** 2


class _Rows:
    """X in chunks of rows, in the dtype to compute in, and with the origin near it."""

    def __init__(self, kmeans: Any, X: Batches, is_centred: bool = False) -> None:
        self.X, self.place, self.xp = X, X.place, X.place.xp
        self.dtype = "float32" if X.dtype in ("float32", "bfloat16") else "float64"
        self.dtypes = dtypes_on(X.place, self.dtype)
        self.n_trials = 2 + int(math.log(kmeans.n_clusters))
        self._width = X.shape[1] + 3 * kmeans.n_clusters
        # Where the few numbers for each row are kept.
        free, needed = free_memory(X.place), 16 * (self.n_trials + 4) * X.shape[0]
        self.store = X.place if free is None or needed < free else HOST
        self._origin: Array | None = None  # `origin`, on the device
        self.origin = np.zeros(X.shape[1], self.dtype)
        self.mean = self.origin if is_centred else self._find_mean(kmeans)
        self._measure()

    def _find_mean(self, kmeans: Any) -> Any:
        sums = self.xp.stack([*self.map(lambda _, chunk: sum_rows(chunk))])
        sums = move(sums, HOST, "sums of X").sum(axis=0, dtype=np.float64)
        if not np.isfinite(sums).all():
            for _, batch in self.X.batches():
                validate_X(kmeans, batch, reset=True)
        if self.dtype == "float32" and isinstance(self.X.original, np.ndarray):
            # No device can repeat NumPy's rounding of this, on which the seeds depend.
            return np.ascontiguousarray(self.X.original).mean(axis=0)
        return (sums / self.X.shape[0]).astype(self.dtype)

    def _measure(self) -> None:
        xp, (n_rows, n_columns) = self.xp, self.X.shape
        if self.mean.any():
            self._move_origin(self.mean)
        total = xp.sum(xp.stack([xp.sum(part) for part in self.map(_squared_norms)]))
        on_grid = is_on_grid(xp, self.cast(self.X.read(slice(0, min(n_rows, 8)))))
        found = xp.stack([total, xp.astype(on_grid, total.dtype)])
        total, self.on_grid = move(found, HOST, "spread of X").tolist()
        self.spread = total / n_rows  # the mean squared distance from the mean
        require_range(math.sqrt(self.spread), str(self.dtypes.compute))
        offset = float(np.linalg.norm(self.mean))
        if self.dtypes.narrowed and offset * _EPS > TOLERANCE * math.sqrt(self.spread):
            raise PrecisionError("X is too far from zero for float32", CENTRE)
        if offset**2 <= self.spread:  # no digits are lost, and a subtraction is spared
            self._origin, self.origin = None, np.zeros(n_columns, self.dtype)

    def _move_origin(self, origin: Any) -> None:
        self._origin = self.upload(origin)
        self.origin = origin.astype(self.dtypes.compute).astype(self.dtype)

    def cast(self, rows: Array) -> Array:
        """Return some rows in the dtype to compute in."""
        return cast_X(detach(rows), self.dtypes)

    def _shifted(self, rows: Array) -> Array:
        rows = self.cast(rows)
        return rows if self._origin is None else rows - self._origin

    def map(self, function: Callable[[slice, Array], T]) -> Iterator[T]:
        """Yield a function of each chunk's rows and values. Any thread may call it."""

        def of_chunk(first: int, batch: Array, some: slice) -> T:
            rows = slice(first + some.start, first + some.stop)
            return function(rows, self._shifted(rows_of(batch, some)))

        for rows, batch in self.X.batches():
            size, step = batch.shape[0], rows_that_fit(batch, self._width, streams=True)
            chunks = slices_of(size, size if is_sharded(batch) else step)
            task = partial(of_chunk, rows.start, batch)
            # Only the results of a few chunks are held at once.
            n_workers = count_workers(self.place) if chunks[1:] else 1
            for some in slices_of(len(chunks), 16 * n_workers if n_workers > 1 else 1):
                yield from map_on_threads(task, chunks[some], self.place)

    def upload(self, values: Any, place: Any = None) -> Array:
        """Copy numbers to the device, or to another place, rounding them silently."""
        values = np.asarray(values, self.dtypes.compute)
        return move(values, place or self.place, "the state of k-means")

    def stored(self, array: Array) -> Array:
        """Move numbers for each row to where they are kept."""
        return move(replicated(array), self.store, "distances to the centres")

    def at(self, indices: Array) -> Array:
        """Return some rows, with no wait if X is in one batch."""
        X = self.X
        if X.batch_size >= X.shape[0]:
            indices = move(indices, self.place, "indices of the centres")
            whole = X.read(slice(0, X.shape[0]))
            return self._shifted(replicated(take_rows(whole, indices)))
        starts = move(indices, HOST, "indices of the centres").tolist()
        return self._shifted(self.xp.concat([X.read(slice(i, i + 1)) for i in starts]))


class _Float32Draws:
    """Draws rows in proportion to their squared distances, for a float32 X.

    The rounding of a running sum in float32 is large enough to decide which row is
    drawn. So the host keeps the distances, and is sent those that a new centre changes.
    """

    def __init__(self, X: _Rows, weights: Any) -> None:
        self.X, self.weights = X, weights
        self.closest = np.full(len(weights), np.inf, np.float32)
        # scikit-learn centres X in float32, and then measures in float64.
        self._mean, self._rest = X.upload(X.mean), X.upload(X.mean - X.origin)
        self._wide = nearest_dtype(X.place, "float64")

    def add_center(self, center: Array, may_be_nearer: Array) -> None:
        """Measure the distances to a new centre, for the rows that a mask picks."""
        X = self.X
        center = astype(center - self._rest, self._wide)

        def measure(batch: Array, chosen: Array) -> tuple[Array]:
            offsets = astype(X.cast(take_rows(batch, chosen)) - self._mean, self._wide)
            offsets -= center
            return (astype(X.xp.linalg.vector_norm(offsets, axis=1) ** 2, "float32"),)

        for rows, batch in X.X.batches():
            chosen = Selection(move(may_be_nearer[rows], X.place, "a choice of rows"))
            if not chosen.count:
                continue
            step = rows_that_fit(center, 2 * batch.shape[1], streams=True)
            (squares,) = in_chunks(
                partial(measure, replicated(batch)), step, chosen.rows
            )
            where = rows.start + move(astype(chosen.rows, "int32"), HOST, "distances")
            squares = move(squares, HOST, "distances")
            self.closest[where] = np.minimum(self.closest[where], squares)

    def draw(self, uniform: Any, trial: int | None) -> Any:
        """Return rows for some uniform numbers. ``trial`` gave the last centre."""
        if not _SUMS_IN_FLOAT32:
            sums = np.cumsum(self.weights * self.closest, dtype=np.float64)
            return np.searchsorted(sums[:-1], uniform * sums[-1])
        if trial is None:
            total = self.closest[None] @ self.weights
        else:  # BLAS rounds the product of a row according to its place in the matrix
            trials = np.zeros((self.X.n_trials, len(self.closest)), np.float32)
            trials[trial] = self.closest
            total = (trials @ self.weights[:, None])[trial]
        sums = np.cumsum(self.weights * self.closest)
        return np.searchsorted(sums[:-1], uniform * total)


def _running_totals(xp: Any, values: Array) -> Array:
    """Return the cumulative sums of numbers of 0 or more, the same in every run.

    On CUDA, the order of a cumulative sum of floats varies. So each value is rounded to
    a multiple of one power of two, of which every partial sum is exact.
    """
    if dtype_of(values) != "float64":  # which CUDA has
        return xp.cumulative_sum(values)
    total = xp.sum(values) + 1e-280
    unit = 2.0 ** xp.ceil(xp.log2(total)) * eps_of(values)
    return xp.cumulative_sum(xp.round(values / unit))


def _seeds(X: _Rows, n_clusters: int, weights: Any, random_state: Any) -> Array:
    """Return the rows that greedy k-means++ chooses. For float64 nothing waits."""
    store, n_rows = X.store, len(weights)
    xp, wide = store.xp, nearest_dtype(store, "float64")
    first = random_state.choice(n_rows, p=weights / weights.sum())
    uniform = random_state.uniform(size=(n_clusters - 1, X.n_trials))
    rounds_sums = _SUMS_IN_FLOAT32 or wide == "float32"
    on_host = (
        _Float32Draws(X, weights) if X.dtype == "float32" and rounds_sums else None
    )
    draws: Array = (
        None if on_host else move(uniform.astype(wide), store, "random numbers")
    )
    weights = X.upload(weights, store)
    norms = xp.concat([*map(X.stored, X.map(_squared_norms))])

    def squared_distances(points: Array) -> Iterator[tuple[slice, Array]]:
        own_norms, doubled = X.xp.sum(points * points, axis=1)[:, None], -2 * points

        def measure(rows: slice, chunk: Array) -> tuple[slice, Array]:
            return rows, xp.abs(X.stored(doubled @ chunk.T + own_norms) + norms[rows])

        return X.map(measure)

    center, best = X.at(np.array([first])), None
    chosen = [move(np.array([first]), store, "indices of the centres")]
    closest = xp.concat([part[0, :] for _, part in squared_distances(center)])
    may_be_nearer = xp.ones_like(closest, dtype=xp.bool)
    for i in range(n_clusters - 1):
        if on_host:
            on_host.add_center(center, may_be_nearer)
            picks = on_host.draw(uniform[i], None if best is None else int(best[0]))
        else:
            totals = _running_totals(xp, astype(closest * weights, wide))
            picks = xp.searchsorted(totals[:-1], draws[i, :] * totals[-1])
        trials, parts, potentials = X.at(picks), [], 0.0
        for rows, part in squared_distances(trials):
            parts.append(part)
            # Only the changes are summed, since the totals may agree to seven digits.
            changes = xp.minimum(part, closest[rows]) - closest[rows]
            potentials = potentials + changes @ weights[rows]
        best = xp.reshape(xp.argmin(potentials), (1,))
        to_best = xp.concat([take_rows(part, best)[0, :] for part in parts])
        if on_host:
            error = 8 * product_error(trials) * (norms + closest)
            may_be_nearer = to_best <= closest + error
        closest = xp.minimum(closest, to_best)
        center = take_rows(trials, move(best, X.place, "the best centre"))
        picks = move(picks, store, "indices of the centres")
        chosen.append(xp.astype(take_rows(picks, best), chosen[0].dtype))
    return xp.concat(chosen)


def _map_labelled(
    X: _Rows,
    centers: Any,
    function: Callable[[slice, Array, Array], T],
    settles_ties: bool = False,
) -> Iterator[T]:
    """Yield a function of each chunk's rows, its values and their labels."""
    norms = np.sum(centers**2, axis=1)
    terms = X.upload(np.vstack([-2 * centers.T, norms]))

    def label(rows: slice, chunk: Array) -> T:
        scores = chunk @ terms[:-1, :]
        scores += terms[-1, :]
        labels = X.xp.argmin(scores, axis=1)
        if settles_ties:
            labels = _settled(X, centers, rows, chunk, scores, labels)
        del scores
        return function(rows, chunk, labels)

    return X.map(label)


def _settled(
    X: _Rows, centers: Any, rows: slice, chunk: Array, scores: Array, labels: Array
) -> Array:
    """Let scikit-learn label the rows that are equally near two centres."""
    xp = X.xp
    sizes = xp.sum(chunk * chunk, axis=1) + float(np.sum(centers**2, axis=1).max())
    limit = xp.min(scores, axis=1) + tie_tolerance(chunk) * sizes
    tied = Selection(xp.sum(as_positions(scores <= limit[:, None]), axis=1) > 1)
    if not tied.count:
        return labels
    values = move(tied.take(replicated(chunk)), HOST, "tied rows of X")
    positions = rows.start + move(tied.rows, HOST, "tied rows of X")
    rest = X.mean - X.origin  # scikit-learn's origin is the mean
    chosen = _labels_on_host(values - rest, positions, X.X.shape[0], centers - rest)
    chosen = move(chosen, X.place, "labels of tied rows")
    return tied.put(xp.astype(chosen, labels.dtype), replicated(labels))


def _labels_on_host(rows: Any, positions: Any, n_rows: int, centers: Any) -> Any:
    """Label some of ``n_rows`` rows with the rounding of scikit-learn's k-means.

    That depends on a row's place in its chunk, and on the size of the chunk.
    """
    from sklearn.cluster._kmeans import CHUNK_SIZE, _labels_inertia

    chunks, slots = np.unique(positions // CHUNK_SIZE, return_inverse=True)
    slots = slots * CHUNK_SIZE + positions % CHUNK_SIZE
    last = min(CHUNK_SIZE, n_rows - chunks[-1] * CHUNK_SIZE)
    X = np.zeros(((len(chunks) - 1) * CHUNK_SIZE + last, rows.shape[1]), rows.dtype)
    X[slots] = rows
    weights = np.ones(len(X), X.dtype)
    return _labels_inertia(X, weights, centers, return_inertia=False)[slots]


def _assigned(X: _Rows, centers: Any) -> tuple[Array, Array]:
    """Return each row's label, and its squared distance from that centre."""
    points = X.upload(centers)

    def measure(rows: slice, chunk: Array, labels: Array) -> tuple[Array, Array]:
        offsets = take_rows(points, labels)
        offsets -= chunk
        squares = _squared_norms(rows, offsets)
        return X.stored(astype(labels, "int32")), X.stored(squares)

    labels, squares = zip(*_map_labelled(X, centers, measure), strict=True)
    return X.store.xp.concat(labels), X.store.xp.concat(squares)


def _lloyd(
    X: _Rows, centers: Any, weights: Any, max_iter: int, tolerance: float
) -> tuple[Any, int]:
    """Return the final centres, and the number of iterations.

    scikit-learn also stops when no label changes. The centres then stay exactly where
    they are, so the labels need not be kept.
    """
    xp, n_clusters = X.xp, len(centers)
    stored = None if np.all(weights == 1) else X.upload(weights, X.store)

    def add_up(rows: slice, chunk: Array, labels: Array) -> Array:
        if stored is None:
            own = xp.ones_like(chunk[:, 0])
        else:
            own = move(stored[rows], X.place, "sample_weight")
            chunk = chunk * own[:, None]
        sums, sizes = (
            sum_by_label(a, labels, n_clusters, n_clusters) for a in (chunk, own)
        )
        return xp.concat([sums, xp.expand_dims(sizes, axis=1)], axis=1)

    for iteration in range(1, max_iter + 1):
        # A row on a grid is often exactly as far from two of the first centres.
        totals = sum(_map_labelled(X, centers, add_up, iteration == 1 and X.on_grid))
        totals = move(totals, HOST, "sums of the clusters").astype(X.dtype)
        if not totals[:, -1].all():
            _fill_empty_clusters(X, centers, weights, totals)
        before, centers = centers, totals[:, :-1] / totals[:, -1:]
        if np.sum((centers - before) ** 2) <= tolerance:
            break
    return centers, iteration


def _fill_empty_clusters(X: _Rows, centers: Any, weights: Any, totals: Any) -> None:
    """Give each empty cluster one of the rows that are farthest from their centres."""
    empty = np.flatnonzero(totals[:, -1] == 0)
    labels, squares = (move(a, HOST, "distances") for a in _assigned(X, centers))
    farthest = np.argpartition(squares, -len(empty))[::-1][: len(empty)]
    rows = move(X.at(farthest), HOST, "the farthest rows of X")
    totals[empty] = np.c_[rows, np.ones(len(rows))] * weights[farthest, None]
    np.subtract.at(totals, labels[farthest], totals[empty])
    if not (totals[:, -1].min() > 0 and squares[farthest].min() > _EPS * X.spread):
        raise _too_few_rows()


def _too_few_rows() -> PrecisionError:
    reason = "a cluster is left empty, so rounding decides where its centre goes"
    return PrecisionError(reason, "Ask for fewer clusters.")


def _first_centers(kmeans: Any, X: _Rows, weights: Any, random_state: Any) -> Any:
    init, n_clusters = kmeans.init, kmeans.n_clusters
    if not isinstance(init, str):
        centers = check_array(init, dtype=X.dtype, order="C")
        if centers.shape != (n_clusters, X.X.shape[1]):
            raise ValueError(f"init has the shape {centers.shape}.")
        return centers - X.origin
    if init == "random":
        shares = weights / weights.sum()
        rows = X.at(random_state.choice(len(shares), n_clusters, False, shares))
    else:
        rows = X.at(_seeds(X, n_clusters, weights, random_state))
    return move(rows, HOST, "the first centres").astype(X.dtype)


def _obstacle(kmeans: Any, shape: tuple[int, ...]) -> str | None:
    if callable(kmeans.init):
        return "its init is a function, which would see X"
    return "verbose=True has no device version" if kmeans.verbose else None


@register_fit("KMeans", accepts=["sample_weight"], obstacle=_obstacle)
@np.errstate(all="ignore")  # some libraries compute with NumPy
def fit_kmeans(
    kmeans: Any, batches: Batches, y: Any = None, sample_weight: Any = None
) -> None:
    """Fit a ``KMeans``."""
    validate_parameters(kmeans, "fit")
    if is_optional() and shares_host_memory(batches.place):
        _fit_from_our_seeds(kmeans, batches, sample_weight)
        return
    X, (n_rows, n_columns) = _Rows(kmeans, batches), batches.shape
    stand_in = np.zeros((n_rows, 1), X.dtype)
    kmeans._check_params_vs_input(stand_in)
    kmeans._n_threads, kmeans._n_features_out = n_threads(), kmeans.n_clusters
    weights = checked_weights(sample_weight, stand_in, stand_in.dtype)
    tolerance = kmeans.tol * X.spread / n_columns
    kmeans._tol = stand_in.dtype.type(tolerance)
    random_state, stored = check_random_state(kmeans.random_state), None
    for start in range(kmeans._n_init):
        centers = _first_centers(kmeans, X, weights, random_state)
        centers, n_iter = _lloyd(X, centers, weights, kmeans.max_iter, tolerance)
        labels, squares = _assigned(X, centers)
        stored = X.upload(weights, X.store) if stored is None else stored
        inertia = float(X.store.xp.sum(squares * stored))
        if start and not inertia < kmeans.inertia_:
            continue
        labels = np.array(move(labels, HOST, "labels_"))
        if start and _is_renaming(labels, kmeans.labels_, len(centers)):
            continue
        kmeans.cluster_centers_, kmeans.labels_ = centers + X.origin, labels
        kmeans.inertia_, kmeans.n_iter_ = inertia, n_iter
    kmeans.n_features_in_ = n_columns
    if not np.bincount(kmeans.labels_, minlength=kmeans.n_clusters).all():
        raise _too_few_rows()
    within = kmeans.inertia_ / weights.sum()
    require_stable_sums(16 * X.spread, within)
    if X.dtypes.narrowed and _EPS * X.spread > 10 * TOLERANCE * within:
        reason = "the clusters are too narrow, for their distances, for float32"
        raise PrecisionError(reason, "Use float64 on a device that has it.")


def _fit_from_our_seeds(kmeans: Any, batches: Batches, sample_weight: Any) -> None:
    """Run scikit-learn's own iteration, which on a CPU is as fast as ours."""

    def seed(rows: Any, n_clusters: int, **given: Any) -> tuple[Any, Any]:
        with timed_as_host(-1):
            X = _Rows(kmeans, batches.with_rows(rows), is_centred=True)
            found = _seeds(X, n_clusters, given["sample_weight"], given["random_state"])
        indices = move(found, HOST, "indices of the centres")
        return rows[indices], indices

    with redirected({"cluster._kmeans._kmeans_plusplus": seed}):
        fit_on_host(kmeans, batches, None, sample_weight)


def _is_renaming(labels: Any, others: Any, n_clusters: int) -> bool:
    """Tell whether the rows of each cluster have one label in another clustering."""
    names = np.zeros(n_clusters, others.dtype)
    names[labels] = others
    return bool(np.array_equal(names[labels], others))
