"""Measure the size of X from which offloading to a device pays."""

from functools import partial

import numpy as np
from sklearn.linear_model import Ridge

from .. import config_context
from .._arrays._placement import Placement
from ._speed import timed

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
