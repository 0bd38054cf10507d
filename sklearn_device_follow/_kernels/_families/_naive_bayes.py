"""Naive Bayes classifiers."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._arrays._operations import Array
from .._math import Affine, affine, choose, classify, differences, probabilities
from .._precision import Dtypes
from .._promotion import promoted
from .._table import prepares, register
from .._upload import Split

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


@register("GaussianNB", _METHODS, _gaussians, promoted(_GAUSSIAN), when=_has_logarithms)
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
