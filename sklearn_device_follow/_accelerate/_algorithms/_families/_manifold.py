"""Embeddings and spectral clustering, whose graph of neighbours the device finds."""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...._arrays._operations import Array, astype, detach
from ...._arrays._placement import nearest_dtype
from ...._arrays._transfers._observers import timed_as_host
from .._batches import Batches
from .._kernel_functions import KernelFunction, is_covered
from .._sklearn_fits import redirected
from .._solving import fit_on_host, fits
from .._specs import declare, unless_float32
from .._summaries._pairs import FEW_COLUMNS, in_order, kernel_matrix
from .._ties import is_on_grid
from .._work import Size, Work
from ._neighbors import asked_metric, fit_search, run_with_search


def _work(model: Any, method: str, size: Size) -> Work:
    """Estimate a fit whose solver takes longer than any search for neighbours."""
    graph, solver = size.n_rows**2 * (9 + 0.11 * size.n_columns), 200 * size.n_rows**2
    return Work(graph + solver, graph, solver)


declare(
    """
    Isomap: eigen_solver max_iter metric metric_params n_components n_jobs n_neighbors
        neighbors_algorithm p path_method radius tol
    SpectralClustering: affinity assign_labels coef0 degree eigen_solver eigen_tol gamma
        kernel_params n_clusters n_components n_init n_jobs n_neighbors random_state
        verbose
    """,
    work=_work,
    needs_all_rows=True,
    needs_float64=unless_float32,
    fit_copies=3,
)
declare(
    """
    TSNE: angle early_exaggeration init learning_rate max_iter method metric
        metric_params min_grad_norm n_components n_iter_without_progress n_jobs
        perplexity random_state verbose
    """,
    work=_work,
    needs_all_rows=True,
    needs_float64=lambda dtype: True,  # its optimiser amplifies the least change
    fit_copies=3,
)


@timed_as_host(-1)
def _graph(
    X: Batches,
    mode: str,
    include_self: bool = False,
    given: str = "float64",
    **parameters: Any,
) -> Any:
    """Return the ``kneighbors_graph`` of a ``NearestNeighbors`` that is fitted on X.

    ``given`` is the dtype that scikit-learn would search, which decides among ties.
    """
    from sklearn.neighbors import NearestNeighbors

    rows = astype(detach(X.at(X.place)), nearest_dtype(X.place, "float64"))
    search = NearestNeighbors(**parameters)
    fit_search(search, rows, "float64")
    queries = rows if include_self else None
    return run_with_search(search, "kneighbors_graph", queries, {"mode": mode}, given)


def _spectral_obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    if model.affinity == "nearest_neighbors" or is_covered(model.affinity):
        return None
    return f"affinity={model.affinity!r:.40} has no device version"


@fits("SpectralClustering", obstacle=_spectral_obstacle)
def _spectral(model: Any, X: Batches, y: Any) -> None:
    def graph(rows: Array, **options: Any) -> Any:
        return _graph(X, "connectivity", **options)

    def kernel(rows: Array, **unused: Any) -> Array:
        numbers = map(float, (model.gamma, model.coef0, model.degree))
        return kernel_matrix(X, rows, KernelFunction(model.affinity, *numbers))

    module = "cluster._spectral"
    with redirected(
        {f"{module}.kneighbors_graph": graph, f"{module}.pairwise_kernels": kernel}
    ):
        fit_on_host(model, X)


def _embedding_obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    search = SimpleNamespace(**{"p": 2, **vars(model)})
    if model.metric_params or asked_metric(search) is None:
        return f"metric={model.metric!r:.40} has no device version"
    if getattr(model, "radius", None) is not None:
        return "its parameter radius has no device version"
    is_exact = getattr(model, "method", None) == "exact"
    return "method='exact' has no device version" if is_exact else None


def _round_as_on_host(graph: Any, rows: Array) -> None:
    """Give a graph's distances scikit-learn's last bits, where those can be had."""
    if rows.shape[1] <= FEW_COLUMNS or is_on_grid(np, rows[:8]):
        distances, neighbors = (
            a.reshape(len(rows), -1) for a in (graph.data, graph.indices)
        )
        for k, others in enumerate(neighbors.T):
            distances[:, k] = np.sqrt(in_order(np, rows, rows[others], False))


def _embed(method: str, model: Any, X: Batches, y: Any) -> Any:
    def isomaps_graph(search: Any, n_neighbors: int, mode: str, **unused: Any) -> Any:
        given = "float64" if "float" in X.dtype else X.dtype  # it keeps integers
        return _graph(X, mode, given=given, **search.get_params())

    def tsnes_search(**parameters: Any) -> Any:
        given: list[Array] = []

        def graph(mode: str) -> Any:
            found = _graph(X, mode, **parameters)
            if parameters["metric"] == "euclidean":
                _round_as_on_host(found, np.asarray(given[0], np.float64))
            return found

        return SimpleNamespace(fit=given.append, kneighbors_graph=graph)

    with redirected(
        {
            "manifold._isomap.kneighbors_graph": isomaps_graph,
            "manifold._t_sne.NearestNeighbors": tsnes_search,
        }
    ):
        return fit_on_host(model, X, method=method)


for _method in "fit", "fit_transform":
    fits("Isomap TSNE", _method, obstacle=_embedding_obstacle)(
        functools.partial(_embed, _method)
    )
