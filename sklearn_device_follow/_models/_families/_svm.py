"""Support vector machines from libsvm, with a linear kernel."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._operations import Array, astype, dtype_of
from ..._arrays._placement import locate
from ..._sklearn_compat.fitted import LIBSVM_DUAL_COEF, LIBSVM_INTERCEPT, LIBSVM_SIZES
from .._dtypes import float64
from .._math import (
    Affine,
    affine_around,
    as_positions,
    choose,
    in_chunks,
    rows_that_fit,
    tie_tolerance,
)
from .._precision import Dtypes
from .._record import Answer, always, declare, prepares, products, register

declare(
    """
    NuSVC: break_ties cache_size class_weight coef0 decision_function_shape degree gamma
        kernel max_iter nu probability random_state shrinking tol verbose
    NuSVR: C cache_size coef0 degree gamma kernel max_iter nu shrinking tol verbose
    SVC: C break_ties cache_size class_weight coef0 decision_function_shape degree gamma
        kernel max_iter probability random_state shrinking tol verbose
    SVR: C cache_size coef0 degree epsilon gamma kernel max_iter shrinking tol verbose
    """,
    work=products,
    asks_for_floats=always,
)


class _Machine(NamedTuple):
    hyperplanes: Affine  # for a classifier, one for each pair of classes
    noise: float  # about the rounding error of libsvm's sum over the support vectors
    n_classes: int
    break_ties: bool
    one_against_one: bool


def _is_linear(model: Any, arguments: Mapping[str, Any]) -> bool:
    invalid = getattr(model, "break_ties", False) and (
        model.decision_function_shape == "ovo"
    )
    return model.kernel == "linear" and not invalid


@prepares(
    f"support_vectors_ {LIBSVM_DUAL_COEF} {LIBSVM_INTERCEPT} {LIBSVM_SIZES}",
    "break_ties decision_function_shape",
)
def _machine(model: Any, dtypes: Dtypes) -> _Machine:
    vectors, dual = model.support_vectors_, getattr(model, LIBSVM_DUAL_COEF)
    if len(dual) == 1:
        coef = dual @ vectors
    else:
        # Class i has a row of dual coefficients for each other class, in order.
        cuts = np.cumsum(getattr(model, LIBSVM_SIZES))[:-1]
        blocks = zip(np.hsplit(dual, cuts), np.vsplit(vectors, cuts), strict=True)
        sums = np.stack([weights @ rows for weights, rows in blocks])
        first, second = np.triu_indices(len(sums), 1)
        coef = sums[first, second - 1] + sums[second, first]
    center = vectors.sum(axis=0) / max(len(vectors), 1)
    sizes = np.abs(dual) @ np.sum(vectors**2, axis=1)
    return _Machine(
        affine_around(dtypes, coef, getattr(model, LIBSVM_INTERCEPT), center),
        1e-15 * float(sizes.max()),
        len(dual) + 1,
        getattr(model, "break_ties", False),
        getattr(model, "decision_function_shape", None) == "ovo",
    )


@register("NuSVR SVR", "predict", _machine, float64, when=_is_linear)
def _regress(xp: Any, model: _Machine, X: Array) -> Answer:
    answer = model.hyperplanes.checked(xp, X)
    return answer._replace(result=answer.result[:, 0])


def _against_others(xp: Any, scores: Array, n_classes: int) -> Array:
    """Turn a score for each pair into a square of them, positive where a row wins."""
    classes = xp.arange(n_classes, device=locate(scores).device)
    own, other = classes[:, None], classes[None, :]
    first, second = xp.minimum(own, other), xp.maximum(own, other)
    pair = (first * (2 * n_classes - first - 3)) // 2 + second - 1
    picked = xp.take(scores, xp.reshape(xp.clip(pair, 0, None), (-1,)), axis=1)
    signs = astype(xp.sign(other - own), dtype_of(scores))
    return xp.reshape(picked, (-1, n_classes, n_classes)) * signs


@register("NuSVC SVC", "predict decision_function", _machine, float64, when=_is_linear)
def _classify(xp: Any, model: _Machine, X: Array, method: str) -> Answer:
    predicts, n_classes = method == "predict", model.n_classes
    if not predicts and (n_classes == 2 or model.one_against_one):
        answer = model.hyperplanes.checked(xp, X)
        scores = answer.result
        return answer._replace(result=-scores[:, 0] if n_classes == 2 else scores)

    def vote(X: Array) -> tuple[Array, Array]:
        scores = model.hyperplanes(X)
        error = tie_tolerance(X) * model.hyperplanes.terms(xp, X) + model.noise
        tied = xp.min(xp.abs(scores), axis=1) <= error
        if n_classes == 2:
            return as_positions(scores[:, 0] <= 0), tied
        square = _against_others(xp, scores, n_classes)
        votes = xp.sum(astype(square > 0, dtype_of(X)), axis=2)
        if predicts and not model.break_ties:
            return xp.argmax(votes, axis=1), tied
        # Confidence breaks ties, and is too small to outweigh a vote.
        confidence = xp.sum(square, axis=2)
        votes = votes + confidence / (3 * (xp.abs(confidence) + 1))
        if not predicts:
            return votes, tied
        best = choose(xp, votes, n_classes * (1 + error / tie_tolerance(X)))
        return best.result, tied | best.tied

    return Answer(*in_chunks(vote, rows_that_fit(X, 4 * n_classes**2), X))
