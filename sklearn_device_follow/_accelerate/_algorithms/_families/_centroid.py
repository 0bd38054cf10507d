"""The nearest centroid classifier."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from ...._arrays._operations import Array, replicated
from ...._arrays._utils._reversible import with_attributes
from ...._follow.interface import FLOAT64, Dtypes, float64, pairwise
from .._batches import Batches
from .._distances import host_error, prepare_points
from .._math import classify, differences, squared_norms
from .._precision import EPS64
from .._prepared import Split
from .._search import closest
from .._solving import check_y, fits, rows_by_class, solve
from .._specs import declare, prepares, register
from .._summaries._columns import Moments, column_moments, rows_with_moments
from .._work import products

declare(
    "NearestCentroid: metric priors shrink_threshold",
    work=products,
    asks_for_floats=lambda model, method: method not in ("fit", "predict"),
)


_CENTROIDS = "centroids_ within_class_std_dev_ class_prior_"


class _Classes(NamedTuple):
    centroids: Split
    scale: Array
    constants: Array
    manhattan: bool


@prepares(_CENTROIDS, "metric")
def _classes(model: Any, dtypes: Dtypes) -> _Classes:
    std = model.within_class_std_dev_
    return _Classes(
        Split.of(model.centroids_, dtypes),
        1 / np.where(std == 0, 1.0, std),
        2 * np.log(model.class_prior_),
        model.metric == "manhattan",
    )


@register(
    "NearestCentroid",
    "decision_function predict_proba predict_log_proba",
    _classes,
    float64,
    when=lambda model, _: model.metric == "euclidean",
)
def _discriminate(xp: Any, model: _Classes, X: Array, method: str) -> Any:
    offsets = (offset * model.scale for offset in differences(X, model.centroids))
    if model.manhattan:
        squares = [xp.sum(xp.abs(offset), axis=1) ** 2 for offset in offsets]
    else:
        squares = [squared_norms(xp, offset) for offset in offsets]
    scores = model.constants - xp.stack(squares, axis=1)
    if method != "decision_function":
        return classify(xp, scores, method, model.constants)
    return scores[:, 1] - scores[:, 0] if len(squares) == 2 else scores


def _has_equal_priors(model: Any) -> bool:
    priors = getattr(model, "class_prior_", None)
    return priors is not None and np.allclose(priors, 1 / len(priors))


@prepares(_CENTROIDS, "metric")
def _centroids(model: Any, dtypes: Dtypes) -> Any:
    if not _has_equal_priors(model):
        return _classes.function(model, dtypes)
    return prepare_points(model.centroids_, dtypes), model.metric == "manhattan"


def _centroid_dtype(model: Any, given: Any) -> Any:
    return pairwise("centroids_")(model, given) if _has_equal_priors(model) else FLOAT64


@register(
    "NearestCentroid",
    "predict",
    _centroids,
    _centroid_dtype,
    when=lambda model, _: model.metric in ("euclidean", "manhattan"),
)
def _nearest_centroid(xp: Any, model: Any, X: Array) -> Any:
    if isinstance(model, _Classes):
        return _discriminate(xp, model, X, "predict")
    points, manhattan = model
    return closest(
        xp,
        X,
        points,
        manhattan,
        0.0 if manhattan else host_error(xp, replicated(X), EPS64),
    )


def _centroid_obstacle(model: Any, shape: tuple[int, ...]) -> str | None:
    return "metric='manhattan' takes medians" if model.metric == "manhattan" else None


@fits("NearestCentroid", obstacle=_centroid_obstacle)
def _fit_centroids(model: Any, X: Batches, y: Any) -> None:
    y = check_y(model, X, y)
    check_classification_targets(y)
    labels, groups = rows_by_class(y)
    found = column_moments(X, groups=groups)
    counts, centre = np.array([len(g) for g in groups]), Moments.merge(found).mean
    is_empirical = isinstance(model.priors, str) and model.priors == "empirical"
    with with_attributes(
        model, priors=tuple(counts / len(y)) if is_empirical else model.priors
    ):
        solve(
            model, rows_with_moments(found)[0], np.tile(labels, 2)
        )  # for all but the statistics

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
