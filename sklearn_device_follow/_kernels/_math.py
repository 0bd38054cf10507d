"""Arithmetic that several families share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._arrays._backends import Array
from ._call import Call, Split


class Affine(NamedTuple):
    """The map ``(X - center) @ weights + offset``."""

    weights: Array
    offset: Array | None = None
    center: Split | None = None

    def __call__(self, X: Array) -> Array:
        if self.center is not None:
            X = self.center.subtracted_from(X)
        product = X @ self.weights
        return product if self.offset is None else product + self.offset


def affine(call: Call, coef: Any, intercept: Any = None, center: Any = None) -> Affine:
    """Upload the map ``X @ coef.T + intercept``.

    ``center`` is any point near the data. It changes nothing but the rounding error,
    which would otherwise grow with the distance of the data from the origin.
    """
    if center is None:
        offset = None if intercept is None else call.upload(intercept)
        return Affine(call.upload(coef.T), offset)
    center = center.astype(call.dtype)
    offset = intercept + center.astype(np.float64) @ coef.T
    return Affine(call.upload(coef.T), call.upload(offset), call.upload_split(center))


def differences(X: Array, centers: Split) -> Iterator[Array]:
    """Yield X minus each row of ``centers``."""
    for i in range(centers.high.shape[0]):
        low = None if centers.low is None else centers.low[i, :]
        yield Split(centers.high[i, :], low).subtracted_from(X)


def squared_norms(xp: Any, X: Array) -> Array:
    """Sum the squares along the last axis."""
    return xp.sum(X * X, axis=-1)


def sqrt(xp: Any, squares: Array) -> Array:
    """Take square roots, with a gradient of zero and not NaN at zero."""
    zero = squares <= 0
    return xp.where(zero, 0.0, xp.sqrt(xp.where(zero, 1.0, squares)))


def divide_by_norms(call: Call, X: Array, norms: Array) -> Array:
    """Scale each row, except those that scikit-learn takes for zero."""
    tiny = 10 * float(np.finfo(call.result_dtype).eps)
    return X / call.xp.where(norms < tiny, 1.0, norms)[:, None]


def log_expit(xp: Any, scores: Array) -> Array:
    """Return the logarithm of the logistic function."""
    return -xp.logaddexp(xp.zeros_like(scores), -scores)


def logsumexp(xp: Any, scores: Array) -> Array:
    """Return the logarithm of the sum of each row's exponentials."""
    top = xp.max(scores, axis=1)
    return top + xp.log(xp.sum(xp.exp(scores - top[:, None]), axis=1))


def log_softmax(xp: Any, scores: Array) -> Array:
    """Turn each row of scores into logarithms of probabilities."""
    scores = scores - xp.max(scores, axis=1, keepdims=True)
    return scores - xp.log(xp.sum(xp.exp(scores), axis=1, keepdims=True))


def classify(call: Call, scores: Array) -> Array:
    """Answer a classifier's method, given unnormalized log probabilities."""
    if call.method == "predict":
        return call.xp.argmax(scores, axis=1)
    logs = log_softmax(call.xp, scores)
    return logs if call.method == "predict_log_proba" else call.xp.exp(logs)


def mean(call: Call, values: Array) -> float:
    """Return the mean as a Python number."""
    return scalar(call.xp.mean(values))


def scalar(value: Array) -> float:
    """Read one number, leaving its gradient behind."""
    return float(value.item() if hasattr(value, "item") else value)
