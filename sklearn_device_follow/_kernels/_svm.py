"""Support vector machines from libsvm, with a linear kernel."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays._backends import Array
from .._sklearn_compat.fitted import LIBSVM_DUAL_COEF, LIBSVM_INTERCEPT
from ._call import FLOAT64, Call
from ._math import Affine, affine
from ._table import register

_ARRAYS = "support_vectors_", LIBSVM_DUAL_COEF, LIBSVM_INTERCEPT


def _is_linear(model: Any, arguments: Mapping[str, Any]) -> bool:
    invalid = getattr(model, "break_ties", False) and (
        model.decision_function_shape == "ovo"
    )
    return model.kernel == "linear" and not invalid


def _hyperplanes(call: Call, vectors: Any, dual_coef: Any, intercept: Any) -> Affine:
    coef = dual_coef @ vectors if len(dual_coef) == 1 else call.estimator.coef_
    return affine(call, coef, intercept, vectors.sum(axis=0) / max(len(vectors), 1))


def _scores(call: Call) -> Array:
    """Return libsvm's values: for a classifier, a column for each pair of classes."""
    X = call.validate(FLOAT64)
    return call.cached(_hyperplanes, *_ARRAYS)(X)


@register("NuSVR SVR", "predict", _ARRAYS, when=_is_linear)
def _regress(call: Call) -> Array:
    return _scores(call)[:, 0]


def _pairs(call: Call, n_classes: int) -> tuple[Array, Array]:
    """Return the first and the second class of each pair, one-hot encoded."""
    pairs = np.array(list(itertools.combinations(range(n_classes), 2)))
    one_hot = np.eye(n_classes)
    return call.upload(one_hot[pairs[:, 0]]), call.upload(one_hot[pairs[:, 1]])


@register("NuSVC SVC", "predict decision_function", _ARRAYS, when=_is_linear)
def _classify(call: Call) -> Array:
    xp, model, scores = call.xp, call.estimator, _scores(call)
    n_classes, predicts = len(model.classes_), call.method == "predict"
    if n_classes == 2:
        return call.astype(scores[:, 0] <= 0, np.int64) if predicts else -scores[:, 0]
    if not predicts and model.decision_function_shape == "ovo":
        return scores

    first, second = call.cached(_pairs, classes_=n_classes)
    by_votes = predicts and not model.break_ties
    wins = call.astype(scores > 0 if by_votes else scores >= 0, call.dtype)
    votes = wins @ first + (1 - wins) @ second
    if not by_votes:  # confidence breaks ties, and is too small to outweigh a vote
        confidence = scores @ (first - second)
        votes = votes + confidence / (3 * (xp.abs(confidence) + 1))
    return xp.argmax(votes, axis=1) if predicts else votes
