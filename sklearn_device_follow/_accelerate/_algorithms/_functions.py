"""Our own array code for some of scikit-learn's functions of X."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_X_y

from ..._arrays._dtypes import in_numpy
from ..._arrays._move import move
from ..._arrays._operations import (
    Array,
    astype,
    detach,
    dtype_of,
    is_sparse,
    replicated,
    sum_by_label,
    take_rows,
)
from ..._arrays._placement import HOST, Placement, has_float64, locate, nearest_dtype
from ..._follow.interface import Dtypes, cast_X, dtypes_on, validate_X
from ._distances import (
    from_differences,
    prepare_points,
    require_unblurred,
    squared_distances,
    typical_square,
)
from ._families._neighbors import METRICS, directions
from ._kernel_functions import for_distances, require_unblurred_rbf, with_norms
from ._math import (
    Selection,
    in_chunks,
    rows_per_product,
    rows_that_fit,
    slices_of,
    sqrt,
    tiny_norm,
)
from ._precision import UNNOTICED
from ._prepared import Split
from ._resources._threads import map_on_threads
from ._summaries._pairs import middle_of
from ._work import PRODUCT, Size, Work

_OPTIONS = {"euclidean": ["squared"], "rbf": ["gamma"]}
# What an offloaded function computes, by its name or by that of its metric.
_MEASURES = {
    "cosine_similarity": "cosine",
    "rbf_kernel": "rbf",
    **dict.fromkeys(["cosine_distances", "cosine"], "cosine_distances"),
    **dict.fromkeys(["euclidean_distances", "euclidean", "l2"], "euclidean"),
}
OFFLOADED_FUNCTIONS = {
    *_MEASURES,
    "pairwise_distances",
    "silhouette_samples",
    "silhouette_score",
}
_SILHOUETTE = {"X", "labels", "metric", "sample_size", "random_state"}


def find_function(
    name: str, arguments: Mapping[str, Any], narrowed: bool, offloaded: bool = False
) -> Callable[..., Any] | None:
    """Return our version of a function, to be called with the arguments by name.

    ``narrowed`` says that NumPy would use float64, and that the device lacks it. The
    version for an ``offloaded`` call takes the device first, and X on the host.
    """
    metric = arguments.get("metric", "euclidean")
    kind = METRICS.get(metric) if isinstance(metric, str) else None
    if name.startswith("silhouette_") and kind and arguments.keys() <= _SILHOUETTE:
        function = _silhouette_score if name == "silhouette_score" else _silhouettes
        return functools.partial(_uploading, function) if offloaded else function
    if offloaded:
        measure = _measure(name, arguments)
        is_exact = not narrowed or measure in ("cosine", "cosine_distances")
        is_plain = _takes(name, measure, arguments) and not is_sparse(
            arguments.get("Y")
        )
        is_covered = measure and is_exact and is_plain
        return functools.partial(_pairwise, str(measure)) if is_covered else None
    if narrowed and name == "rbf_kernel":
        return _rbf_kernel
    is_distance = name in ("euclidean_distances", "pairwise_distances")
    is_plain = kind == "euclidean" and _takes(name, kind, arguments)
    return _euclidean_distances if narrowed and is_distance and is_plain else None


def _takes(name: str, measure: str | None, arguments: Mapping[str, Any]) -> bool:
    """Tell whether scikit-learn takes these arguments, and we cover them."""
    known = {"X", "Y", *_OPTIONS.get(measure or "", ())}
    if name == "pairwise_distances":
        known |= {"metric", *["n_jobs"] * (arguments.get("n_jobs") != 0)}
    return arguments.keys() <= known


def _measure(name: str, arguments: Mapping[str, Any]) -> str | None:
    metric = arguments.get("metric", "euclidean")
    is_named = name == "pairwise_distances" and isinstance(metric, str)
    return _MEASURES.get(metric if is_named else name)


def function_work(
    name: str, arguments: Mapping[str, Any], shape: tuple[int, ...], dtype: str | None
) -> tuple[Work, int]:
    """Return the times of a function that we cover, and the size of its output."""
    size, Y = Size(shape[0], shape[1], dtype == "float32"), arguments.get("Y")
    n, d = min(arguments.get("sample_size") or shape[0], shape[0]), shape[1]
    # Our products are in float64. scikit-learn's of X with itself take half the time.
    if name.startswith("silhouette_"):
        kind = METRICS[arguments.get("metric", "l2")]
        theirs = 27 + (size.product if kind == "cosine" else PRODUCT) * d / 2
        ours = 4 * d if kind == "manhattan" else 14 + PRODUCT * d
        return Work(n * n * theirs, n * n * ours), n
    pairs = n * (n if Y is None else getattr(Y, "shape", (1,))[0])
    share = d / (2 if Y is None else 1)
    if "cosine" in str(_measure(name, arguments)):
        theirs, ours = 5 + size.product * share, 5 + size.product * d
        return Work(pairs * theirs, pairs * ours, is_single=size.is_single), pairs
    return Work(pairs * (15 + PRODUCT * share), pairs * (10 + PRODUCT * d)), pairs


def _uploading(
    function: Callable[..., Any], place: Placement, X: Any, **others: Any
) -> Any:
    X = move(X, HOST, "X")
    if METRICS[others.get("metric", "l2")] == "euclidean":
        require_unblurred(X, UNNOTICED * typical_square(X))
    return function(move(X, place, "X"), **others)


def _pairwise(
    measure: str,
    place: Placement,
    X: Any,
    Y: Any = None,
    gamma: float | None = None,
    squared: bool = False,
    **unused: Any,
) -> Any:
    """Return a kernel or the distances of host arrays, a block of rows at a time."""
    from sklearn.metrics.pairwise import check_pairwise_arrays
    from sklearn.preprocessing import normalize

    (X, Y), xp = check_pairwise_arrays(X, Y), place.xp
    result, is_same = np.empty((len(X), len(Y)), X.dtype), X is Y
    is_cosine, origin = "cosine" in measure, middle_of(Y)

    if measure == "rbf":
        require_unblurred_rbf(1 / X.shape[1] if gamma is None else gamma, Y)
    elif measure == "euclidean":
        require_unblurred(Y, UNNOTICED * typical_square(Y))

    def upload(rows: Any) -> Array:  # scikit-learn, too, measures distances in float64
        return move(normalize(rows) if is_cosine else rows - origin, place, "X")

    others = upload(Y)
    factors = (others if is_cosine else for_distances(xp, others)).T

    def fill(some: slice) -> None:
        rows = others[some, :] if is_same else upload(X[some])
        block = (rows if is_cosine else with_norms(xp, rows)) @ factors
        if measure == "cosine_distances":
            block = xp.clip(1 - block, 0.0, 2.0)
        elif measure == "rbf":
            block = xp.exp(
                -(1 / X.shape[1] if gamma is None else gamma) * xp.abs(block)
            )
        elif measure == "euclidean":
            block = xp.abs(block) if squared else xp.sqrt(xp.abs(block))
        result[some] = move(
            astype(block, nearest_dtype(place, X.dtype.name)), HOST, "the result"
        )

    map_on_threads(fill, slices_of(len(X), rows_per_product(others, 3 * len(Y))), place)
    if is_same and measure != "cosine":
        np.fill_diagonal(result, measure == "rbf")
    return result


def _valid(X: Array) -> tuple[Array, Dtypes]:
    validate_X(None, X, n_features=X.shape[-1] if X.ndim else 0)
    wanted = "float32" if in_numpy(str(dtype_of(X))) == "float32" else "float64"
    dtypes = dtypes_on(locate(X), wanted)._replace(in_numpy=wanted)
    return cast_X(replicated(X), dtypes), dtypes


def _euclidean_distances(
    X: Array, Y: Any = None, squared: bool = False, **unused: Any
) -> Array:
    """Measure close rows exactly, for which scikit-learn relies on float64."""
    (X, dtypes), xp = _valid(X), locate(X).xp
    Y = X if Y is None else _valid(move(Y, locate(X), "Y"))[0]
    squares = squared_distances(xp, X, prepare_points(Y, dtypes))
    return squares if squared else sqrt(xp, squares)


def _rbf_kernel(X: Array, Y: Any = None, gamma: float | None = None) -> Array:
    squares = _euclidean_distances(X, Y, squared=True)
    return locate(X).xp.exp(-(1 / X.shape[1] if gamma is None else gamma) * squares)


def _silhouette_score(
    X: Array,
    labels: Any,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
) -> float:
    if sample_size is not None:
        X, labels = _valid(X)[0], _valid_labels(X, labels)
        rows = check_random_state(random_state).permutation(len(labels))[:sample_size]
        X, labels = take_rows(X, move(rows, locate(X), "the sample")), labels[rows]
    return float(np.mean(_silhouettes(X, labels, metric)))


def _valid_labels(X: Array, labels: Any) -> Any:
    labels = labels if locate(labels) is HOST else move(labels, HOST, "labels")
    return check_X_y(np.zeros((X.shape[0], 1)), labels)[1]


def _silhouettes(X: Array, labels: Any, metric: str = "euclidean") -> Any:
    """Return the silhouette of each row, on the host."""
    (X, dtypes), place = _valid(detach(X)), locate(X)
    xp, kind = place.xp, METRICS[metric]
    _, codes, sizes = np.unique(_valid_labels(X, labels), False, True, True)
    if not 1 < len(sizes) < len(codes):
        raise ValueError(f"{len(codes)} rows cannot be in {len(sizes)} clusters.")
    there = move(codes, place, "labels")
    # In float32, the product's error is small beside each mean only as seen from that
    # row's own cluster. In float64, one origin serves all rows.
    groups = 0 * codes if has_float64(place) else codes
    if kind == "euclidean":
        X = astype(X, nearest_dtype(place, "float64"))
    # Cosine distances are half the squared distances between the directions.
    queries, points = (
        astype(
            directions(xp, X, tiny_norm(dtypes), is_query),
            nearest_dtype(place, "float64"),
        )
        if kind == "cosine"
        else X
        for is_query in (True, False)
    )
    counts = move(sizes.astype(str(dtype_of(points))), place, "labels")[:, None]
    clusters = xp.arange(len(sizes), device=place.device)[:, None]
    positions = xp.arange(len(codes), device=place.device)[:, None]

    def mean_distances(members: Selection) -> Array:
        origin = xp.mean(members.take(points), axis=0) * (kind != "manhattan")
        shifted = points - origin
        factors = shifted if kind == "manhattan" else for_distances(xp, shifted)

        def measure(rows: Array) -> tuple[Array]:
            own = take_rows(queries, rows) - origin
            if kind == "manhattan":
                found = from_differences(xp, shifted, Split(own, None), manhattan=True)
            else:
                found = factors @ with_norms(xp, own).T
                found = found / 2 if kind == "cosine" else xp.sqrt(xp.abs(found))
            found = xp.where(positions == rows, 0.0, found)
            sums = sum_by_label(
                found, there, len(sizes), rows_that_fit(X, 4 * len(codes))
            )
            is_own = clusters == take_rows(there, rows)
            within = xp.sum(xp.where(is_own, sums, 0.0), axis=0)
            between = xp.min(xp.where(is_own, xp.inf, sums / counts), axis=0)
            return (xp.stack([within, between], axis=1),)

        step = rows_per_product(points, 5 * len(codes))
        return in_chunks(measure, step, members.rows)[0][: members.count, :]

    masks = (
        [there >= 0] if has_float64(place) else (there == c for c in range(len(sizes)))
    )
    means = xp.concat([mean_distances(Selection(mask)) for mask in masks])
    dtype = "float64" if kind == "manhattan" else dtypes.in_numpy
    means = move(means, HOST, "mean distances").astype(dtype)
    within, between = means[np.argsort(np.argsort(groups, kind="stable"))].T
    with np.errstate(all="ignore"):  # a row that is alone in its cluster gets zero
        within /= sizes[codes] - 1
        silhouettes = (between - within) / np.maximum(within, between)
    return np.where(sizes[codes] > 1, np.nan_to_num(silhouettes), 0)
