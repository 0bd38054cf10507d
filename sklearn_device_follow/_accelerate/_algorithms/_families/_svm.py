"""Support vector machines from libsvm, whose kernel the device computes."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...._arrays._move import move
from ...._arrays._operations import Array, astype, dtype_of
from ...._arrays._placement import HOST, locate
from ...._follow.interface import FITS, Dtypes, float64
from .._kernel_functions import KernelFunction, KernelSum, is_covered, kernel_sum
from .._libsvm import bytes_of_matrix, fit_svm
from .._math import (
    Affine,
    affine_around,
    as_positions,
    choose,
    in_chunks,
    rows_that_fit,
    tie_tolerance,
)
from .._prepared import positions
from .._run import apply_method
from .._solving import WEIGHTS, fits
from .._specs import (
    SPECS,
    Answer,
    DeviceMethod,
    always,
    declare,
    prepares,
    register,
    unless_float32,
)
from .._work import Size, Work
from ._kernel_methods import kernel_obstacle


def _work(model: Any, method: str, size: Size) -> Work:
    n, d = size.n_rows, size.n_columns
    if method in FITS:
        ours = n * n * (12 + 0.05 * d)
        return Work(n * n * (60 + 0.4 * d), ours, 30 * n * n, 4 * n * n)
    n_vectors = len(model.support_) if hasattr(model, "support_") else n / 2
    pairs = n * n_vectors
    ours = 5 * size.values if model.kernel == "linear" else pairs * (10 + 0.09 * d)
    return Work(pairs * (60 + 0.4 * d), ours, 25 * n_vectors * d)


declare(
    """
    NuSVC: break_ties cache_size class_weight coef0 decision_function_shape degree gamma
        kernel max_iter nu probability random_state shrinking tol verbose
    NuSVR: C cache_size coef0 degree gamma kernel max_iter nu shrinking tol verbose
    OneClassSVM: cache_size coef0 degree gamma kernel max_iter nu shrinking tol verbose
    SVC: C break_ties cache_size class_weight coef0 decision_function_shape degree gamma
        kernel max_iter probability random_state shrinking tol verbose
    SVR: C cache_size coef0 degree epsilon gamma kernel max_iter shrinking tol verbose
    """,
    work=_work,
    host_memory=bytes_of_matrix,
    fit_copies=1.5,
    asks_for_floats=always,
    needs_float64=unless_float32,
)
# Its support vectors lie on the boundary, so float32 would decide their labels.
SPECS["OneClassSVM"].needs_float64 = lambda dtype: True


# libsvm predicts with the private arrays. For two classes, the public ones have the
# opposite sign. `_n_support` counts the support vectors of each class.
_ARRAYS = "support_vectors_ _dual_coef_ _intercept_ _n_support"
_KERNEL = "kernel _gamma coef0 degree"

fits("NuSVC NuSVR OneClassSVM SVC SVR", accepts=WEIGHTS, obstacle=kernel_obstacle)(
    fit_svm
)


def _pair_columns(n_classes: int) -> tuple[Array, Array]:
    """Return where each pair of classes finds its two sums, among those of all classes.

    Each class has a row of dual coefficients, and so a sum, for each other class.
    """
    first, second = np.triu_indices(n_classes, 1)
    return first * (n_classes - 1) + second - 1, second * (n_classes - 1) + first


def _kernel_sums(model: Any, dtypes: Dtypes, by_class: bool = True) -> KernelSum:
    vectors, dual = model.support_vectors_, model._dual_coef_
    function = KernelFunction.of(model, model._gamma, vectors.shape[1])
    ends = np.cumsum(model._n_support) if by_class else None
    return kernel_sum(
        function, vectors, dual.T, dtypes, ends=ends, scale=1.0, by_products=False
    )


class _Curved(NamedTuple):
    """The scores of a machine whose kernel is not linear."""

    sums: KernelSum
    columns: tuple[Array, Array] | None  # for three classes or more
    intercept: Array

    def with_terms(self, xp: Any, X: Array) -> tuple[Array, Array]:
        sums, terms = self.sums.with_terms(xp, X)
        if self.columns is not None:
            sums = xp.add(*(xp.take(sums, some, axis=1) for some in self.columns))
        return sums + self.intercept, terms + xp.max(xp.abs(self.intercept))

    def checked(self, xp: Any, X: Array) -> Answer:
        scores, terms = self.with_terms(xp, X)
        return Answer(scores, imprecise=self.sums.is_lost(xp, scores, terms))


class _Machine(NamedTuple):
    scores: Affine | _Curved  # for a classifier, one for each pair of classes
    noise: float  # about the rounding error of libsvm's sum over the support vectors
    n_classes: int
    break_ties: bool
    one_against_one: bool


def _is_covered(model: Any, arguments: Mapping[str, Any]) -> bool:
    invalid = getattr(model, "break_ties", False) and (
        model.decision_function_shape == "ovo"
    )
    # libsvm drops a class that has no weight, and may find no support vector.
    sizes = getattr(model, "_n_support", [1])
    is_whole = sum(sizes) and len(getattr(model, "classes_", sizes)) == len(sizes)
    return is_covered(model.kernel) and bool(is_whole) and not invalid


@prepares(_ARRAYS, f"{_KERNEL} break_ties decision_function_shape")
def _machine(model: Any, dtypes: Dtypes) -> _Machine:
    vectors, dual = model.support_vectors_, model._dual_coef_
    intercept, n_classes = model._intercept_, len(dual) + 1
    first, second = _pair_columns(n_classes)
    scores: Affine | _Curved
    if model.kernel == "linear":
        coef = dual @ vectors
        if n_classes > 2:
            cuts = np.cumsum(model._n_support)[:-1]
            blocks = zip(np.hsplit(dual, cuts), np.vsplit(vectors, cuts), strict=True)
            sums = np.vstack([weights @ rows for weights, rows in blocks])
            coef = sums[first] + sums[second]
        scores = affine_around(dtypes, coef, intercept, vectors.mean(axis=0))
        noise = 1e-15 * float(np.max(np.abs(dual) @ np.sum(vectors**2, axis=1)))
    else:
        columns = (positions(first), positions(second)) if n_classes > 2 else None
        scores = _Curved(_kernel_sums(model, dtypes, n_classes > 2), columns, intercept)
        noise = 0.0
    shape = getattr(model, "decision_function_shape", None)
    break_ties = getattr(model, "break_ties", False)
    return _Machine(scores, noise, n_classes, break_ties, shape == "ovo")


def _with_error(xp: Any, model: _Machine, X: Array) -> tuple[Array, Array]:
    """Return the scores, and how far each row's may be from those of libsvm."""
    if isinstance(model.scores, Affine):
        scores, terms = model.scores(X), model.scores.terms(xp, X)
    else:
        scores, terms = model.scores.with_terms(xp, X)
    return scores, tie_tolerance(X) * terms + model.noise


@register("OneClassSVM", "decision_function", _machine, float64, when=_is_covered)
@register("NuSVR SVR", "predict", _machine, float64, when=_is_covered)
def _regress(xp: Any, model: _Machine, X: Array) -> Answer:
    answer = model.scores.checked(xp, X)
    return answer._replace(result=answer.result[:, 0])


@prepares(f"{_ARRAYS} offset_", _KERNEL)
def _without_offset(model: Any, dtypes: Dtypes) -> _Machine:
    model._intercept_ = model._intercept_ + model.offset_
    return _machine.function(model, dtypes)  # type: ignore[no-any-return]


register("OneClassSVM", "score_samples", _without_offset, float64, when=_is_covered)(
    _regress
)


@register("OneClassSVM", "predict", _machine, float64, when=_is_covered)
def _detect(xp: Any, model: _Machine, X: Array) -> Answer:
    scores, error = _with_error(xp, model, X)
    return Answer(2 * as_positions(scores[:, 0] > 0) - 1, xp.abs(scores[:, 0]) <= error)


_SUMS = DeviceMethod(
    lambda xp, model, X: model.checked(xp, X),
    prepares(_ARRAYS, _KERNEL)(_kernel_sums),
    float64,
)


@register(
    "NuSVC SVC",
    "predict_proba predict_log_proba",
    _SUMS.preparation,
    float64,
    when=lambda m, arguments: (
        _is_covered(m, arguments) and len(getattr(m, "_probA", "a")) > 0
    ),
    ends_on_host=True,
)
def _probabilities(
    svc: Any, method: str, X: Array, arguments: Any, given: str
) -> Array:
    """Let libsvm couple the pairs of classes, from sums that the device has made."""
    dtypes = _SUMS.dtypes(svc, given, locate(X))
    sums = apply_method(_SUMS, svc, method, X, {}, dtypes, names_checked=True)
    sums = np.ascontiguousarray(move(sums, HOST, "predictions"), np.float64)
    # libsvm takes the sums for the kernel of a model whose dual coefficients are ones.
    n_classes, model = len(svc.classes_), copy.copy(svc)
    model.kernel, model.support_vectors_ = "precomputed", np.empty((0, 0))
    model.support_ = np.arange(sums.shape[1], dtype=np.int32)
    model._n_support = np.full(n_classes, n_classes - 1, np.int32)
    model._dual_coef_ = np.tile(np.eye(n_classes - 1), n_classes)
    found = model._dense_predict_proba(sums)
    return found if method == "predict_proba" else np.log(found)


def _against_others(xp: Any, scores: Array, n_classes: int) -> Array:
    """Turn a score for each pair into a square of them, positive where a row wins."""
    classes = xp.arange(n_classes, device=locate(scores).device)
    own, other = classes[:, None], classes[None, :]
    first, second = xp.minimum(own, other), xp.maximum(own, other)
    pair = (first * (2 * n_classes - first - 3)) // 2 + second - 1
    picked = xp.take(scores, xp.reshape(xp.clip(pair, 0, None), (-1,)), axis=1)
    signs = astype(xp.sign(other - own), dtype_of(scores))
    return xp.reshape(picked, (-1, n_classes, n_classes)) * signs


@register("NuSVC SVC", "predict decision_function", _machine, float64, when=_is_covered)
def _classify(xp: Any, model: _Machine, X: Array, method: str) -> Answer:
    predicts, n_classes = method == "predict", model.n_classes
    if not predicts and (n_classes == 2 or model.one_against_one):
        answer = model.scores.checked(xp, X)
        scores = answer.result
        return answer._replace(result=-scores[:, 0] if n_classes == 2 else scores)

    def vote(X: Array) -> tuple[Array, Array]:
        scores, error = _with_error(xp, model, X)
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
