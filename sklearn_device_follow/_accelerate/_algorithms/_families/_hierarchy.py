"""Hierarchical clustering: HDBSCAN, and agglomerative clustering.

The device finds a spanning tree or all the distances. SciPy links those, and
scikit-learn's own fit cuts the tree into clusters.
"""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...._arrays._move import move
from ...._arrays._operations import Array, astype, detach, replicated
from ...._arrays._placement import HOST
from ...._arrays._transfers._observers import timed_as_host
from ...._arrays._utils._reversible import with_attributes
from ...._follow.interface import PrecisionError
from .._batches import Batches
from .._distances import require_range
from .._resources._trial import is_optional
from .._sklearn_fits import must_be_called, redirected
from .._solving import fit_on_host, fits
from .._specs import declare
from .._summaries._pairs import (
    FEW_COLUMNS,
    for_blocks_of_pairs,
    host_adds_in_order,
    middle_of,
)
from .._summaries._spanning_tree import spanning_tree
from .._ties import is_on_grid
from .._work import Size, Work
from ._neighbors import METRICS


def _work(model: Any, method: str, size: Size) -> Work:
    pairs, d = size.n_rows**2, size.n_columns
    is_linkage = hasattr(model, "linkage")
    if is_linkage and not _is_spanning_tree(model):
        return Work(
            pairs * (70 + 0.6 * d), pairs * (12 + 0.04 * d), 70 * pairs, 4 * pairs
        )
    theirs = 3 + 0.6 * d if is_linkage else 5 + 1.5 * d
    if not is_linkage and (model.algorithm == "brute" or _metric(model) == "cosine"):
        theirs = 40 + 0.05 * d
    ours = 50 + (4 if _metric(model) == "manhattan" else 0.2) * d
    return Work(
        pairs * theirs, pairs * ours, 4e4 * size.n_rows, compilations=200, rounds=10
    )


def _neighbor_lists(model: Any, size: Size) -> float:
    """Return the bytes of the lists of neighbours with which a spanning tree starts."""
    k = getattr(model, "min_samples", None) or getattr(model, "min_cluster_size", 1)
    return float(32 * size.n_rows * (k + 12))


declare(
    """
    AgglomerativeClustering: compute_distances compute_full_tree connectivity
        distance_threshold linkage memory metric n_clusters
    HDBSCAN: algorithm allow_single_cluster alpha cluster_selection_epsilon
        cluster_selection_method copy leaf_size max_cluster_size metric metric_params
        min_cluster_size min_samples n_jobs store_centers
    """,
    work=_work,
    host_memory=_neighbor_lists,
    fit_copies=4,
    needs_all_rows=True,
    needs_float64=lambda dtype: True,
)

_SCIPYS = {"manhattan": "cityblock"}
_MEASURES = {"euclidean": "squared", "manhattan": "manhattan", "cosine": "cosine"}
# A squared distance under this share of the rows' squared norms has lost six digits.
_CANCELLATION = 1e-6


def _metric(model: Any) -> str | None:
    return METRICS.get(model.metric) if isinstance(model.metric, str) else None


def _shortest_trustworthy(rows: Array, metric: str) -> float:
    """Return the distance below which a matrix product has lost too many digits."""
    if metric == "cosine":
        return _CANCELLATION
    shifted = rows - middle_of(rows)
    return float(np.sqrt(_CANCELLATION * np.einsum("ij,ij->i", shifted, shifted).max()))


def _rounds_alike(rows: Array, metric: str) -> bool:
    """Tell whether the device's distances are those of the host, bit for bit."""
    is_ordered = metric == "manhattan" or host_adds_in_order()
    is_exact = (rows.shape[1] <= FEW_COLUMNS and is_ordered) or (
        is_on_grid(np, rows[:8]) and is_on_grid(np, rows) and np.ptp(rows) < 1 << 12
    )
    return metric != "cosine" and is_exact


def _first_copies(rows: Array) -> Array:
    """Return the first row that equals each row.

    Equal rows are equally far from any other, and such ties shape the tree. A matrix
    product would break them, since it rounds each row according to its position.
    """
    # Only the rows that share their first value need be compared whole.
    _, groups, sizes = np.unique(rows[:, 0], return_inverse=True, return_counts=True)
    copies, alike = np.arange(len(rows)), np.flatnonzero(sizes[groups] > 1)
    rows = np.add(rows[alike], 0.0, order="C")  # which turns -0.0 into 0.0
    whole_rows = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, inverse = np.unique(whole_rows, return_index=True, return_inverse=True)
    copies[alike] = alike[first[inverse]]
    return copies


def _require_clear_order(heights: Array, may_repeat: bool = False) -> None:
    """Raise if rounding has decided which of two merges comes first."""
    distinct = (np.unique if may_repeat else np.sort)(heights[~(heights <= 1e-14)])
    if not np.isfinite(distinct).all() or np.any(
        np.diff(distinct) < 1e-14 * distinct[1:]
    ):
        reason = "X has equal distances, whose rounding decides the tree"
        raise PrecisionError(reason, "")


def _give_up_on_ties(rows: Array, metric: str) -> None:
    """Raise now if a sample shows that ``_require_clear_order`` would at the end."""
    from scipy.spatial.distance import pdist

    if is_optional() and not _rounds_alike(rows, metric):
        sample = rows[:: math.isqrt(len(rows) // 8) + 1]
        sample = sample[np.unique(_first_copies(sample))]
        _require_clear_order(pdist(sample, _SCIPYS.get(metric, metric)))


@timed_as_host(-1)
def _prims_edges(
    X: Batches, rows: Array, metric: str, min_samples: int = 1, alpha: float = 1.0
) -> tuple[Array, Array, Array]:
    """Return the edges of the spanning tree, given X's valid rows on the host too."""
    if rows.shape != X.shape:
        raise PrecisionError("X has rows with NaN or infinity", "Drop those rows.")
    require_range(float(np.abs(rows).max()), "float64")
    _give_up_on_ties(rows, metric)
    xp, there = X.place.xp, astype(replicated(detach(X.at(X.place))), "float64")
    origin = middle_of(rows)
    if metric == "cosine":  # which is half the squared distance between directions
        there = there / xp.linalg.vector_norm(there, axis=1)[:, None]
        origin = 0 * origin
    sources, joined, lengths = spanning_tree(
        there, origin, _first_copies(rows), metric == "manhattan", min_samples, alpha
    )
    lengths = lengths**2 / 2 if metric == "cosine" else lengths
    if not _rounds_alike(rows, metric):
        # Many edges are as long as a core distance.
        _require_clear_order(lengths, may_repeat=min_samples > 1)
        is_short = (lengths > 0) & (
            lengths * alpha < _shortest_trustworthy(rows, metric)
        )
        by_products = metric != "manhattan" and rows.shape[1] > FEW_COLUMNS
        if by_products and is_short.mean() > 0.01:
            raise PrecisionError("the clusters are too narrow for their distances", "")
    return sources, joined, lengths


def _hdbscan_tree(sources: Any, rows: Any, lengths: Any) -> Any:
    """Return HDBSCAN's tree of single linkage, given the edges in Prim's order."""
    from sklearn.cluster._hdbscan.hdbscan import MST_edge_dtype, _process_mst

    edges = np.rec.fromarrays([sources, rows, lengths], dtype=MST_edge_dtype)
    return _process_mst(np.asarray(edges))


def _hdbscan_obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    if _metric(model) is None:
        return f"metric={model.metric!r} has no device version"
    return "metric_params has no device version" if model.metric_params else None


@fits("HDBSCAN", obstacle=_hdbscan_obstacle)
def _hdbscan(model: Any, X: Batches, y: Any) -> None:
    metric, source = str(_metric(model)), X

    def by_prim(X: Array, min_samples: int, alpha: float, **unused: Any) -> Array:
        return _hdbscan_tree(*_prims_edges(source, X, metric, min_samples, alpha))

    def by_brute_force(
        X: Array, min_samples: int, alpha: float, **unused: Any
    ) -> Array:
        _require_directions(X, metric)
        _, joined, lengths = _prims_edges(source, X, metric, min_samples)
        # scikit-learn's code for a matrix joins each row to the one before it, and
        # divides the core distances by alpha too.
        return _hdbscan_tree(np.append(0, joined[:-1]), joined, lengths / alpha)

    module = "cluster._hdbscan.hdbscan"
    with redirected(
        {
            f"{module}._hdbscan_prims": by_prim,
            f"{module}._hdbscan_brute": by_brute_force,
        }
    ):
        fit_on_host(model, X)


def _require_directions(rows: Array, metric: str) -> None:
    if metric == "cosine" and not rows.any(axis=1).all():
        raise PrecisionError("a row of zeros has no direction", "Drop such rows.")


@timed_as_host(-1)
def _condensed_distances(X: Batches, rows: Array, metric: str) -> Array:
    """Return what SciPy's ``pdist`` would: the upper triangle, row after row."""
    from scipy.spatial.distance import cdist

    require_range(float(np.abs(rows).max()), "float64")
    _give_up_on_ties(rows, metric)
    n_rows = len(rows)
    starts = np.append(0, np.cumsum(np.arange(n_rows - 1, 0, -1))).tolist()
    condensed = np.empty(starts[-1])
    is_exact = metric == "manhattan" or _rounds_alike(rows, metric)
    shortest = 0.0 if is_exact else _shortest_trustworthy(rows, metric)

    def keep(some: slice, columns: slice, block: Array) -> None:
        block = move(block, HOST, "pairs of rows")
        if metric != "manhattan":  # not every library rounds a root as NumPy does
            block = 1 - block if metric == "cosine" else np.sqrt(np.abs(block))
        for i, distances in enumerate(block, some.start):
            first = max(i + 1, columns.start)
            part = condensed[
                starts[i] + first - i - 1 : starts[i] + columns.stop - i - 1
            ]
            part[:] = distances[first - columns.start :]
            if shortest and part.min(initial=np.inf) < shortest:
                close = np.flatnonzero(part < shortest)
                part[close] = cdist(rows[i : i + 1], rows[first + close], metric)[0]

    for_blocks_of_pairs(X, _MEASURES[metric], middle_of(rows), keep)
    if not is_exact:
        _tie_equal_rows(condensed, np.array(starts), _first_copies(rows))
    return condensed


def _tie_equal_rows(condensed: Array, starts: Array, first_copies: Array) -> None:
    """Give each row the distances of its first copy."""

    def position(i: Any, j: Any) -> Array:
        return starts[np.minimum(i, j)] + np.abs(i - j) - 1

    for row in np.flatnonzero(first_copies != np.arange(len(first_copies))):
        others = np.flatnonzero(first_copies != first_copies[row])
        source = position(first_copies[row], first_copies[others])
        condensed[position(row, others)] = condensed[source]


def _single_linkage(rows: Any, lengths: Any) -> Any:
    """Return the tree of ``linkage="single"``, given the rows in Prim's order."""
    from sklearn.cluster._hierarchical_fast import single_linkage_label

    edges = np.column_stack([np.append(0, rows[:-1]), rows, lengths])
    return single_linkage_label(edges[np.argsort(lengths, kind="stable")])


def _linkage_obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    for name in "connectivity", "memory":
        if getattr(model, name) is not None:
            return f"its parameter {name} has no device version"
    if _metric(model) is None:
        return f"metric={model.metric!r} has no device version"
    return None


def _is_spanning_tree(model: Any) -> bool:
    return bool(model.linkage == "single" and _metric(model) != "cosine")


@fits("AgglomerativeClustering", obstacle=_linkage_obstacle)
def _agglomerative(model: Any, X: Batches, y: Any) -> None:
    from scipy.cluster.hierarchy import linkage

    metric = str(_metric(model))

    def build_tree(
        rows: Array, return_distance: bool, **unused: Any
    ) -> tuple[Any, ...]:
        rows = np.asarray(rows, np.float64)
        _require_directions(rows, metric)
        if _is_spanning_tree(model):
            tree = _single_linkage(*_prims_edges(X, rows, metric)[1:])
        elif rows.shape[1] <= FEW_COLUMNS:
            # These distances take less time than the tree. Their last bits break its
            # ties, and depend on how SciPy was compiled.
            tree = linkage(rows, model.linkage, _SCIPYS.get(metric, metric))
        else:
            tree = linkage(_condensed_distances(X, rows, metric), model.linkage)
            if not _rounds_alike(rows, metric):
                _require_clear_order(tree[:, 2])
        distances = [tree[:, 2]] if return_distance else []
        return tree[:, :2].astype(np.intp), 1, len(rows), None, *distances

    # The fit asks its `memory` for the function that builds the tree.
    with (
        must_be_called("its tree", build_tree) as (builder,),
        with_attributes(model, memory=SimpleNamespace(cache=lambda _: builder)),
    ):
        fit_on_host(model, X)
