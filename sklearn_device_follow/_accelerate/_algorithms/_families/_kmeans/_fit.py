"""Fit k-means by Lloyd's iteration.

An iteration downloads the sums of the clusters, and the host moves the centres.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_random_state

from ....._arrays._move import move
from ....._arrays._operations import (
    Array,
    astype,
    replicated,
    sum_by_label,
    take_rows,
)
from ....._arrays._placement import (
    HOST,
    shares_host_memory,
)
from ....._arrays._transfers._observers import timed_as_host
from ....._follow.interface import (
    PrecisionError,
    checked_weights,
)
from ..._batches import Batches
from ..._math import (
    Selection,
    as_positions,
    tie_tolerance,
)
from ..._precision import (
    EPS32,
    TOLERANCE,
    require_stable_sums,
)
from ..._resources._threads import n_threads
from ..._resources._trial import is_optional
from ..._sklearn_fits import redirected, validate_parameters
from ..._solving import fit_on_host
from ..._specs import register_fit
from ._rows import Rows, T, norms_of_chunk
from ._seeding import seeds


def _map_labelled(
    X: Rows,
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
    X: Rows, centers: Any, rows: slice, chunk: Array, scores: Array, labels: Array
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


def _assigned(X: Rows, centers: Any) -> tuple[Array, Array]:
    """Return each row's label, and its squared distance from that centre."""
    points = X.upload(centers)

    def measure(rows: slice, chunk: Array, labels: Array) -> tuple[Array, Array]:
        offsets = take_rows(points, labels)
        offsets -= chunk
        squares = norms_of_chunk(rows, offsets)
        return X.stored(astype(labels, "int32")), X.stored(squares)

    labels, squares = zip(*_map_labelled(X, centers, measure), strict=True)
    return X.store.xp.concat(labels), X.store.xp.concat(squares)


def _lloyd(
    X: Rows, centers: Any, weights: Any, max_iter: int, tolerance: float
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


def _fill_empty_clusters(X: Rows, centers: Any, weights: Any, totals: Any) -> None:
    """Give each empty cluster one of the rows that are farthest from their centres."""
    empty = np.flatnonzero(totals[:, -1] == 0)
    labels, squares = (move(a, HOST, "distances") for a in _assigned(X, centers))
    farthest = np.argpartition(squares, -len(empty))[::-1][: len(empty)]
    rows = move(X.at(farthest), HOST, "the farthest rows of X")
    totals[empty] = np.c_[rows, np.ones(len(rows))] * weights[farthest, None]
    np.subtract.at(totals, labels[farthest], totals[empty])
    if not (totals[:, -1].min() > 0 and squares[farthest].min() > EPS32 * X.spread):
        raise _too_few_rows()


def _too_few_rows() -> PrecisionError:
    reason = "a cluster is left empty, so rounding decides where its centre goes"
    return PrecisionError(reason, "Ask for fewer clusters.")


def _first_centers(kmeans: Any, X: Rows, weights: Any, random_state: Any) -> Any:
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
        rows = X.at(seeds(X, n_clusters, weights, random_state))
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
    X, (n_rows, n_columns) = Rows(kmeans, batches), batches.shape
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
    if X.dtypes.narrowed and EPS32 * X.spread > 10 * TOLERANCE * within:
        reason = "the clusters are too narrow, for their distances, for float32"
        raise PrecisionError(reason, "Use float64 on a device that has it.")


def _fit_from_our_seeds(kmeans: Any, batches: Batches, sample_weight: Any) -> None:
    """Run scikit-learn's own iteration, which on a CPU is as fast as ours."""

    def seed(rows: Any, n_clusters: int, **given: Any) -> tuple[Any, Any]:
        with timed_as_host(-1):
            X = Rows(kmeans, batches.with_rows(rows), is_centred=True)
            found = seeds(X, n_clusters, given["sample_weight"], given["random_state"])
        indices = move(found, HOST, "indices of the centres")
        return rows[indices], indices

    with redirected({"cluster._kmeans._kmeans_plusplus": seed}):
        fit_on_host(kmeans, batches, None, sample_weight)


def _is_renaming(labels: Any, others: Any, n_clusters: int) -> bool:
    """Tell whether the rows of each cluster have one label in another clustering."""
    names = np.zeros(n_clusters, others.dtype)
    names[labels] = others
    return bool(np.array_equal(names[labels], others))
