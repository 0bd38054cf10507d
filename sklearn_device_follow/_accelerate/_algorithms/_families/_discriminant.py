"""Linear and quadratic discriminant analysis, from a factor for each class."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import linalg
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from ...._arrays._operations import Array
from ...._arrays._utils._reversible import with_attributes
from ...._follow.interface import (
    LDA_PROJECTION_DTYPE,
    LINEAR_DTYPE,
    Dtypes,
    PrecisionError,
)
from .._batches import Batches
from .._math import Affine, affine, affine_around
from .._solving import check_y, fits, is_single, narrow, rows_by_class, solve, too_wide
from .._specs import Answer, declare, in_fit, prepares, register, set_work
from .._summaries._blocks import Group, some_rows
from .._summaries._factor import Factor, factors, square_root
from .._work import Size, Work, from_summary, products
from ._covariance import ledoit_wolf_shrinkages, shrunk
from ._linear import (
    COEFFICIENTS,
    PROBABILITIES,
    decision_scores,
    predict_classes,
    predict_probabilities,
    predict_values,
)
from ._preprocessing import standard_scale

declare(
    """
    LinearDiscriminantAnalysis: covariance_estimator n_components priors shrinkage
        solver store_covariance tol
    """,
    work=products,
    asks_for_floats=in_fit,
)
declare(
    """
    QuadraticDiscriminantAnalysis: covariance_estimator priors reg_param shrinkage
        solver store_covariance tol
    """,
    work=products,
)


def _linear_work(lda: Any, method: str, size: Size) -> Work:
    if lda.solver != "svd":
        return products(lda, method, size)
    cubes = 3.5 * max(size.n_targets, 2)  # each class has a factor
    return from_summary(200, 0.1, cubes, 1.3)(lda, method, size._replace(n_targets=1))


set_work("LinearDiscriminantAnalysis", _linear_work)


class _KnownCovariances:
    """A ``covariance_estimator`` that gives the next of some matrices at each fit."""

    def __init__(self, matrices: Iterable[Array]) -> None:
        self.matrices = iter(matrices)

    def fit(self, X: Array) -> None:
        self.covariance_ = next(self.matrices)


def _obstacle(estimator: Any, shape: tuple[int, ...]) -> str | None:
    if estimator.covariance_estimator is not None:
        return "covariance_estimator is given the rows of each class"
    return too_wide(estimator, shape)


def _covariances(
    X: Batches, groups: list[Group], found: list[Factor], shrinkage: Any
) -> list[Array]:
    """Return the groups' covariances, shrunk as the ``shrinkage`` parameter says."""
    matrices = [factor.covariance() for factor in found]
    if shrinkage != "auto":
        return [shrunk(matrix, shrinkage or 0.0) for matrix in matrices]
    scales = [
        standard_scale(np.diag(matrix), factor.mean, factor.weight)
        for matrix, factor in zip(matrices, found, strict=True)
    ]
    amounts = ledoit_wolf_shrinkages(X, groups, found, scales)
    return [
        shrunk(matrix / np.outer(scale, scale), amount) * np.outer(scale, scale)
        for matrix, scale, amount in zip(matrices, scales, amounts, strict=True)
    ]


def _pivots(rows: Array, n_columns: int) -> Array:
    """Return the rows that decide LAPACK's signs. It starts with a QR only if tall."""
    return rows if len(rows) <= 2 * n_columns else rows[:n_columns]


def _with_same_signs(head: Array, root: Array, n_rows: int) -> Array:
    """Return a few rows to whose singular vectors LAPACK gives the data's signs.

    scikit-learn keeps those signs. They depend on the Gram matrix and on the first
    rows, as many as there are columns, which are the pivots of a Householder QR.
    """
    if len(head) == n_rows:
        return head
    rest = square_root(root.T @ root - head.T @ head)
    return np.vstack([head, rest, np.zeros_like(head)])


def _align(vectors: Array, reference: Array) -> None:
    """Flip each column whose product with its reference is negative."""
    count = min(vectors.shape[1], reference.shape[1])
    products = np.sum(vectors[:, :count] * reference[:, :count], axis=0)
    vectors[:, :count] *= np.where(products < 0, -1, 1)


@fits("LinearDiscriminantAnalysis", obstacle=_obstacle)
def _fit_linear(lda: Any, X: Batches, y: Any) -> None:
    y = check_y(lda, X, y)
    classes, groups = unique_labels(y), rows_by_class(y)[1]
    if len(classes) == len(y):
        raise PrecisionError("each class has one row", "Use more rows.")
    if min(map(len, groups)) == 1 and (lda.solver != "svd" or lda.store_covariance):
        raise PrecisionError("a class of one row has no covariance", "Use more rows.")
    # With the classes' own shares as priors, their covariances are only added up.
    adds_up = lda.priors is None and lda.shrinkage != "auto"
    pooled = adds_up or (lda.solver == "svd" and not lda.store_covariance)
    found = factors(X, groups=groups, pooled=pooled)
    whole, means = Factor.merge(found), np.array([factor.mean for factor in found])
    within = Factor.merge([factor._replace(mean=whole.mean) for factor in found])
    shares = np.array([len(rows) for rows in groups]) / len(y)
    priors = shares if lda.priors is None else lda.priors
    each = [within] * len(found) if pooled else found
    if lda.solver == "svd":
        _fit_by_svd(lda, X, classes, groups, means, within, priors)
        if lda.store_covariance:
            pairs = zip(lda.priors_, each, strict=True)
            lda.covariance_ = sum(
                prior * factor.covariance() for prior, factor in pairs
            )
        narrow(lda, X, "scalings_ explained_variance_ratio_ xbar_")
    else:
        if not lda.shrinkage:
            within.check_conditioning_for_float32(X)
        if lda.solver == "eigen":  # which ends by asking for that of all the rows
            groups, each = [*groups, None], [*each, whole]
        known = _KnownCovariances(_covariances(X, groups, each, lda.shrinkage))
        with with_attributes(
            lda, priors=priors, shrinkage=None, covariance_estimator=known
        ):
            solve(lda, np.vstack([means, means]), np.concatenate([classes, classes]))
    narrow(lda, X, "priors_ means_")
    if lda.solver == "svd" or len(classes) == 2:
        narrow(lda, X, "coef_ intercept_")


def _fit_by_svd(
    lda: Any,
    X: Batches,
    classes: Array,
    groups: list[Group],
    means: Array,
    within: Factor,
    priors: Any,
) -> None:
    n_rows, k = X.shape
    deviation = np.sqrt(np.diag(within.covariance()))
    deviation[deviation == 0] = 1
    standard = within._replace(
        mean=within.mean / deviation, root=within.root / deviation
    )
    standard.check_conditioning_for_float32(X, cutoff=lda.tol / math.sqrt(k))
    # Only the pooled deviations count, so the first class can have them all.
    rows = np.vstack(
        [means[0] + within.rows(within.n_rows + len(means) - 1), means[1:]]
    )
    labels = np.concatenate([np.repeat(classes[:1], within.n_rows), classes[1:]])
    with with_attributes(lda, priors=priors, store_covariance=False):
        solve(lda, rows, labels)
    lda.means_ = means

    first = _pivots(np.concatenate(groups), k)
    codes = np.repeat(np.arange(len(groups)), [len(rows) for rows in groups])
    head = some_rows(X, first) - means[codes[: len(first)]]
    like_data = _with_same_signs(head, within.root, n_rows) / deviation
    # LAPACK's routines for float32 and for float64 choose different signs.
    dtype = np.float32 if is_single(X) else np.float64
    like_data = (like_data / math.sqrt(n_rows)).astype(dtype)
    _, values, right = linalg.svd(like_data, full_matrices=False)
    kept = values > lda.tol
    whitening = right[kept].T / deviation[:, None] / values[kept]
    weights = np.sqrt(n_rows * lda.priors_ / max(len(means) - 1, 1))
    between = (weights[:, None] * (means - lda.xbar_) @ whitening).astype(dtype)
    reference = whitening @ linalg.svd(between, full_matrices=False)[2].T
    _align(lda.scalings_, within.covariance() @ reference)


@fits("QuadraticDiscriminantAnalysis", obstacle=_obstacle)
def _fit_quadratic(qda: Any, X: Batches, y: Any) -> None:
    y = check_y(qda, X, y)
    check_classification_targets(y)
    (classes, groups), k = rows_by_class(y), X.shape[1]
    if min(map(len, groups)) <= k:
        raise PrecisionError("a class has no more rows than columns", "Use more rows.")
    found = factors(X, groups=groups)
    for factor in found:  # its own tolerance refuses any variance under qda.tol
        factor.check_conditioning_for_float32(
            X, factor.weight * max(qda.tol, qda.reg_param)
        )
    shares = np.array([len(rows) for rows in groups]) / len(y)
    changed = {"priors": shares if qda.priors is None else qda.priors}
    if qda.solver == "eigen":
        known = _KnownCovariances(_covariances(X, groups, found, qda.shrinkage))
        changed.update(shrinkage=None, covariance_estimator=known)
    rows = np.vstack([factor.rows(factor.n_rows) for factor in found])
    with with_attributes(qda, **changed):
        solve(qda, rows, np.repeat(classes, 2 * k))
    qda.means_ = np.array([factor.mean for factor in found])
    narrow(qda, X, "means_", half=True)
    if qda.solver == "svd":
        first = [_pivots(members, k) for members in groups]
        ends = np.cumsum([len(members) for members in first])
        heads = np.split(some_rows(X, np.concatenate(first)), ends[:-1])
        for head, factor, rotation in zip(heads, found, qda.rotations_, strict=True):
            like_data = _with_same_signs(
                head - factor.mean, factor.root, int(factor.weight)
            )
            _align(rotation, np.linalg.svd(like_data, full_matrices=False)[2].T)
        narrow(qda, X, "scalings_ rotations_ covariance_")


@prepares(f"{COEFFICIENTS} means_")
def _lda(model: Any, dtypes: Dtypes) -> Affine:
    center = model.means_.mean(axis=0)
    return affine_around(dtypes, model.coef_, model.intercept_, center)


@prepares(f"{COEFFICIENTS} means_")
def _relative_lda(model: Any, dtypes: Dtypes) -> Affine:
    """Leave out the large part that the scores of all classes share."""
    coef, intercept = model.coef_.astype(float), model.intercept_.astype(float)
    if len(coef) > 1:  # a class whose prior is zero has an infinite intercept
        coef = coef - coef.mean(axis=0)
        intercept = intercept - intercept.mean(where=np.isfinite(intercept))
    return affine_around(dtypes, coef, intercept, model.means_.mean(axis=0))


@prepares("scalings_ xbar_", "solver _max_components")
def _lda_projection(model: Any, dtypes: Dtypes) -> Affine:
    weights = model.scalings_[:, : model._max_components]
    return affine(
        dtypes, weights, center=model.xbar_ if model.solver == "svd" else None
    )


@register("LinearDiscriminantAnalysis", PROBABILITIES, _relative_lda, LINEAR_DTYPE)
def _lda_probabilities(xp: Any, model: Affine, X: Array, method: str) -> Answer:
    answer = predict_probabilities(xp, model, X, method)
    if method == "predict_proba":
        return answer
    floor = math.log(np.finfo(str(model.dtypes.in_numpy)).smallest_normal)
    logs = answer.result
    return answer._replace(result=xp.where(logs == -math.inf, floor, logs))


_LDA = "LinearDiscriminantAnalysis"
register(_LDA, "decision_function", _lda, LINEAR_DTYPE)(decision_scores)
register(_LDA, "predict", _relative_lda, LINEAR_DTYPE)(predict_classes)
register(
    _LDA,
    "transform",
    _lda_projection,
    LDA_PROJECTION_DTYPE,
    when=lambda model, _: model.solver in ("svd", "eigen"),
)(predict_values)
