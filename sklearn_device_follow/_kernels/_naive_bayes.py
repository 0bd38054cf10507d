"""Naive Bayes classifiers."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays._backends import Array
from ._call import Call, Split
from ._math import Affine, affine, classify, differences
from ._table import register

_METHODS = "predict predict_proba predict_log_proba"
_GAUSSIAN = "theta_", "var_", "class_prior_"
_COUNTS = "feature_log_prob_", "class_log_prior_"


def _gaussians(call: Call, mean: Any, var: Any, prior: Any) -> tuple[Split, Any, Any]:
    var = var.astype(np.float64)
    constant = np.log(prior) - np.log(2 * np.pi * var).sum(axis=1) / 2
    return call.upload_split(mean), call.upload(var**-0.5), call.upload(constant)


@register("GaussianNB", _METHODS, _GAUSSIAN)
def _gaussian(call: Call) -> Array:
    xp, model = call.xp, call.estimator
    X = call.validate(call.promote(model.theta_, model.var_, model.class_prior_))
    means, scales, constant = call.cached(_gaussians, *_GAUSSIAN)

    def terms() -> Iterator[Array]:
        for i, difference in enumerate(differences(X, means)):
            yield (difference * scales[i, :]) ** 2

    # A feature that was constant in the fit can add the same huge term to each class,
    # which in a narrow float would swamp the rest.
    shared = functools.reduce(xp.minimum, terms()) if call.narrowed else None
    sums = [xp.sum(t if shared is None else t - shared, axis=1) for t in terms()]
    return classify(call, constant - xp.stack(sums, axis=1) / 2)


def _count_weights(call: Call, log_prob: Any, log_prior: Any = None) -> Affine:
    # What all classes share cancels from the probabilities, but would cost precision.
    return affine(call, log_prob - np.nan_to_num(log_prob.max(axis=0)), log_prior)


@register("MultinomialNB", _METHODS, _COUNTS)
def _multinomial(call: Call) -> Array:
    model = call.estimator
    X = call.validate(call.promote(model.feature_log_prob_, model.class_log_prior_))
    return classify(call, call.cached(_count_weights, *_COUNTS)(X))


@register("ComplementNB", _METHODS, _COUNTS)
def _complement(call: Call) -> Array:
    X = call.validate(call.promote(call.estimator.feature_log_prob_))
    return classify(call, call.cached(_count_weights, "feature_log_prob_")(X))
