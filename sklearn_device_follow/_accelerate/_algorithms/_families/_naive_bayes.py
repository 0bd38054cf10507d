"""Naive Bayes classifiers."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...._arrays._operations import Array
from ...._arrays._utils._reversible import with_attributes
from ...._follow.interface import GAUSSIAN_NB_DTYPE, Dtypes, promoted
from .._batches import Batches
from .._math import Affine, affine, choose, classify, differences, probabilities
from .._prepared import Split
from .._solving import (
    WEIGHTS,
    check_weights,
    check_y,
    fits,
    narrow,
    rows_by_class,
    solve,
)
from .._specs import declare, prepares, register
from .._summaries._columns import (
    Moments,
    column_moments,
    column_sums,
    rows_with_moments,
)

declare("""
    ComplementNB: alpha class_prior fit_prior force_alpha norm
    GaussianNB: priors var_smoothing
    MultinomialNB: alpha class_prior fit_prior force_alpha
    """)


_METHODS = "predict predict_proba predict_log_proba"
_GAUSSIAN = "theta_ var_ class_prior_"
_COUNTS = "feature_log_prob_ class_log_prior_"


class _Gaussians(NamedTuple):
    means: Split
    scales: Array
    constants: Array
    narrowed: bool


@prepares(_GAUSSIAN)
def _gaussians(model: Any, dtypes: Dtypes) -> _Gaussians:
    var = model.var_.astype(np.float64)
    constants = np.log(model.class_prior_) - np.log(2 * np.pi * var).sum(axis=1) / 2
    means = Split.of(model.theta_, dtypes)
    return _Gaussians(means, var**-0.5, constants, dtypes.narrowed)


def _has_logarithms(model: Any, arguments: Mapping[str, Any]) -> bool:
    """Tell whether no prior or variance is zero, of which NumPy would warn."""
    return all(np.all(getattr(model, name, 1)) for name in ("class_prior_", "var_"))


@register("GaussianNB", _METHODS, _gaussians, GAUSSIAN_NB_DTYPE, when=_has_logarithms)
def _gaussian(xp: Any, model: _Gaussians, X: Array, method: str) -> Any:
    def terms() -> Iterator[Array]:
        for i, difference in enumerate(differences(X, model.means)):
            yield (difference * model.scales[i, :]) ** 2

    # A feature that was constant in the fit can add the same huge term to each class,
    # which in a narrow float would swamp the rest.
    shared = functools.reduce(xp.minimum, terms()) if model.narrowed else None
    sums = [xp.sum(t if shared is None else t - shared, axis=1) for t in terms()]
    scores = model.constants - xp.stack(sums, axis=1) / 2
    return classify(xp, scores, method, model.constants)


def _weights(log_prob: Any) -> Any:
    # What all classes share cancels from the probabilities, but would cost precision.
    return (log_prob - np.nan_to_num(log_prob.max(axis=0))).T


@prepares(_COUNTS)
def _multinomial(model: Any, dtypes: Dtypes) -> Affine:
    return affine(dtypes, _weights(model.feature_log_prob_), model.class_log_prior_)


@prepares("feature_log_prob_")
def _complement(model: Any, dtypes: Dtypes) -> Affine:
    return affine(dtypes, _weights(model.feature_log_prob_))


@register("MultinomialNB", _METHODS, _multinomial, promoted(_COUNTS))
@register("ComplementNB", _METHODS, _complement, promoted("feature_log_prob_"))
def _counts(xp: Any, model: Affine, X: Array, method: str) -> Any:
    if method != "predict":
        return probabilities(xp, model(X), method)
    # NumPy rounds the shared part too, whose weights are logarithms of about this size.
    return choose(xp, model(X), model.terms(xp, X) + xp.sum(xp.abs(X), axis=1))


def _fit_gaussian(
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
    rows, halves = rows_with_moments(found)
    # The smoothing is a share of the largest variance, for which no weight counts.
    overall = Moments.merge(found if weights is None else column_moments(X))
    ratio = overall.variance.max() / (rows.var(axis=0).max() or 1)
    is_first = method == "fit" or getattr(model, "classes_", None) is None
    with with_attributes(model, var_smoothing=model.var_smoothing * ratio):
        y = np.tile(labels, 2)
        solve(model, rows, y, sample_weight=halves, method=method, **classes)
    narrow(model, X, "epsilon_", half=True)
    if is_first:
        narrow(model, X, "theta_ var_ class_count_ class_prior_", half=True)


def _fit_multinomial(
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
    y, weights = np.tile(labels, 2), np.concatenate([powers, totals - powers])
    solve(model, rows, y, sample_weight=weights, method=method, **classes)


for _method, _accepts in ("fit", WEIGHTS), ("partial_fit", (*WEIGHTS, "classes")):
    fits("GaussianNB", _method, _accepts)(functools.partial(_fit_gaussian, _method))
    fits("MultinomialNB ComplementNB", _method, _accepts)(
        functools.partial(_fit_multinomial, _method)
    )
