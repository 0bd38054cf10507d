"""Time a few fits on a device, transfers included, against the host."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from .. import config_context, move_to
from .._arrays._placement import HOST, Placement

_ENOUGH_SECONDS = 1.0  # after which a fit is not repeated


def fits(shape: tuple[int, int]) -> Iterator[tuple[str, Callable[[Placement], Any]]]:
    """Yield each piece of work by name, as a function of the place to do it in."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape, dtype="float32")
    y = X[:, :10].sum(axis=1) + rng.standard_normal(len(X), dtype="float32")
    X[:, :3] *= np.array([4, 3, 2], "float32")  # three distinct principal components

    def fit(estimator: Any, y: Any, place: Placement) -> Any:
        model = clone(estimator).fit(move_to(place, X), y)
        methods = "transform", "predict_proba", "predict"
        apply = next(getattr(model, name) for name in methods if hasattr(model, name))
        return move_to(HOST, apply(move_to(place, X[:100])))  # waits for the device

    alphas = np.logspace(-2, 0, 5)
    ridge = make_pipeline(StandardScaler(), Ridge())
    for name, estimator in {
        "LinearRegression": LinearRegression(),
        "Ridge": Ridge(),
        "PCA": PCA(3),
        "TruncatedSVD": TruncatedSVD(3, random_state=0),
        "a search of Lasso": GridSearchCV(Lasso(), {"alpha": alphas}, cv=3),
        "a search of Ridge": GridSearchCV(ridge, {"ridge__alpha": alphas}, cv=3),
        "KMeans": KMeans(8, init=X[:8], max_iter=10),
    }.items():
        yield name, partial(fit, estimator, y)
    yield "LogisticRegression", partial(fit, LogisticRegression(), (y > 0) * 1)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result, and the least time of two to five runs.

    The first run may load or compile code.
    """
    times: list[float] = []
    while len(times) < 2 or (len(times) < 5 and sum(times) < _ENOUGH_SECONDS):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return result, min(times)


N_COLUMNS = 100


def break_even(place: Placement, largest: int) -> int | None:
    """Return the least size from which each offloaded fit, upload included, was faster.

    The sizes are ``largest`` bytes and its quarters. None means that none paid.
    """
    rng = np.random.default_rng(0)
    X = rng.standard_normal((largest // (4 * N_COLUMNS), N_COLUMNS), dtype="float32")
    y, least = X[:, :10].sum(axis=1), None
    while len(X) >= 2 * N_COLUMNS:
        fit = partial(Ridge().fit, X, y)
        with config_context(offload_to=None):
            host = timed(fit)[1]
        with config_context(offload_to=place, offload_min_bytes=0):
            device = timed(fit)[1]
        if host < 1.1 * device:  # less is within the noise
            break
        least = X.nbytes
        X, y = X[: len(X) // 4], y[: len(X) // 4]
    return least
