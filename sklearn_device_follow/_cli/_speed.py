"""Time a few fits on a device, transfers included, against the host."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge

from .. import move_to
from .._arrays._placement import HOST, Placement

_ENOUGH_SECONDS = 1.0  # after which a fit is not repeated


def fits(shape: tuple[int, int]) -> Iterator[tuple[str, Callable[[Placement], Any]]]:
    """Yield each piece of work by name, as a function of the place to do it in."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape, dtype="float32")
    y = X[:, :10].sum(axis=1) + rng.standard_normal(len(X), dtype="float32")
    X[:, :3] *= np.array([4, 3, 2], "float32")  # three distinct principal components

    def fit(for_host: Any, for_device: Any, y: Any, place: Placement) -> Any:
        model = clone(for_host if place is HOST else for_device)
        model.fit(move_to(place, X), y)
        methods = "transform", "predict_proba", "predict"
        apply = next(getattr(model, name) for name in methods if hasattr(model, name))
        return move_to(HOST, apply(move_to(place, X[:100])))  # waits for the device

    # The host keeps its default solver, which is quicker than the one for devices.
    yield "Ridge", partial(fit, Ridge(), Ridge(solver="svd"), y)
    yield "PCA", partial(fit, PCA(3), PCA(3, svd_solver="covariance_eigh"), None)
    classifier = LogisticRegression()
    yield "LogisticRegression", partial(fit, classifier, classifier, (y > 0) * 1)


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
