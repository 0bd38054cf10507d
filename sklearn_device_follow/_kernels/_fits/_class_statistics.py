"""Classifiers that the column statistics of each class decide."""

import functools
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from ..._arrays._operations import Array
from .._batches import Batches
from .._summaries import Moments, column_moments, column_sums
from ._solving import (
    WEIGHTS,
    check_weights,
    check_y,
    fits,
    narrow,
    parameters,
    rows_by_class,
    solve,
)


def _pairs(found: list[Moments]) -> tuple[Array, Array]:
    """Return two rows for each class with its mean and variance, and their weights."""
    means = np.array([each.mean for each in found])
    deviations = np.sqrt([each.variance for each in found])
    halves = [each.weight[0] / 2 for each in found]
    return np.vstack([means - deviations, means + deviations]), np.tile(halves, 2)


def _gaussian(
    method: str,
    model: Any,
    X: Batches,
    y: Any,
    sample_weight: Any = None,
    **classes: Any,
) -> None:
    labels, groups = rows_by_class(check_y(model, X, y))
    weights = check_weights(X, sample_weight)
    found = column_moments(X, weights, groups)
    rows, halves = _pairs(found)
    # The smoothing is a share of the largest variance, for which no weight counts.
    overall = Moments.merge(found if weights is None else column_moments(X))
    ratio = overall.variance.max() / (rows.var(axis=0).max() or 1)
    is_first = method == "fit" or getattr(model, "classes_", None) is None
    with parameters(model, var_smoothing=model.var_smoothing * ratio):
        solve(
            model,
            rows,
            np.tile(labels, 2),
            sample_weight=halves,
            method=method,
            **classes,
        )
    narrow(model, X, "epsilon_", half=True)
    if is_first:
        narrow(model, X, "theta_ var_ class_count_ class_prior_", half=True)


def _multinomial(
    method: str,
    model: Any,
    X: Batches,
    y: Any,
    sample_weight: Any = None,
    **classes: Any,
) -> None:
    labels, groups = rows_by_class(check_y(model, X, y))
    weights = check_weights(X, sample_weight)
    sums, least = column_sums(X, weights, groups)
    totals = np.array([len(g) if weights is None else weights[g].sum() for g in groups])
    # A power of two divides and multiplies exactly. A row of zeros has the remainder.
    powers = np.ldexp(0.5, np.frexp(totals)[1])
    rows = np.vstack([sums / powers[:, None], np.full_like(sums, min(least, 0.0))])
    row_weights = np.concatenate([powers, totals - powers])
    solve(
        model,
        rows,
        np.tile(labels, 2),
        sample_weight=row_weights,
        method=method,
        **classes,
    )


for _method, _accepts in ("fit", WEIGHTS), ("partial_fit", (*WEIGHTS, "classes")):
    fits("GaussianNB", _method, _accepts)(functools.partial(_gaussian, _method))
    fits("MultinomialNB ComplementNB", _method, _accepts)(
        functools.partial(_multinomial, _method)
    )


def _centroid_obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    return "metric='manhattan' takes medians" if model.metric == "manhattan" else None


@fits("NearestCentroid", obstacle=_centroid_obstacle)
def _nearest_centroid(model: Any, X: Batches, y: Any) -> None:
    y = check_y(model, X, y)
    check_classification_targets(y)
    labels, groups = rows_by_class(y)
    found = column_moments(X, groups=groups)
    counts, centre = np.array([len(g) for g in groups]), Moments.merge(found).mean
    is_empirical = isinstance(model.priors, str) and model.priors == "empirical"
    with parameters(
        model, priors=tuple(counts / len(y)) if is_empirical else model.priors
    ):
        solve(model, _pairs(found)[0], np.tile(labels, 2))  # for all but the statistics

    squares = sum(each.weight * each.variance for each in found)
    deviation = model.within_class_std_dev_ = np.sqrt(squares / (len(y) - len(labels)))
    model.centroids_ = np.array([each.mean for each in found])
    errors = np.outer(
        np.sqrt(1 / counts - 1 / len(y)), deviation + np.median(deviation)
    )
    model.deviations_ = (model.centroids_ - centre) / errors
    if threshold := model.shrink_threshold:
        model.deviations_ -= np.clip(model.deviations_, -threshold, threshold)
        model.centroids_ = centre + errors * model.deviations_
