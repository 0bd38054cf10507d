"""Feature selectors."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from .._arrays._backends import Array
from ._call import Call
from ._table import covered_class, find, overrides, register

_SELECTORS = """
    GenericUnivariateSelect RFE RFECV SelectFdr SelectFpr SelectFromModel SelectFwe
    SelectKBest SelectPercentile SequentialFeatureSelector VarianceThreshold
"""
_ARRAYS = "scores_", "pvalues_", "support_", "variances_"


def _selected_columns(call: Call, support: Any) -> Array:
    return call.upload_indices(np.flatnonzero(support))


@register(_SELECTORS, "transform", _ARRAYS)
def _select(call: Call) -> Array:
    model = call.estimator
    # A selector that allows NaN checks nothing, so it lets infinity pass too.
    X = call.validate(call.input_dtype, finite=not get_tags(model).input_tags.allow_nan)
    support = model.get_support()
    if len(support) != X.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, not {len(support)}.")
    if not support.any():
        warnings.warn(
            "No features were selected: either the data is too noisy or the selection "
            "test too strict.",
            stacklevel=1,
        )
        return X[:, :0]
    return call.xp.take(X, call.cached(_selected_columns, support_=support), axis=1)


def _source_columns(call: Call, support: Any) -> Array:
    return call.upload_indices(np.where(support, np.cumsum(support), 0))


@register(_SELECTORS, "inverse_transform", _ARRAYS)
def _fill_with_zeros(call: Call) -> Array:
    xp, support = call.xp, call.estimator.get_support()
    X = call.validate(call.input_dtype, n_features=int(support.sum()))
    X = xp.concat([xp.zeros_like(X[:, :1]), X], axis=1)
    return xp.take(X, call.cached(_source_columns, support_=support), axis=1)


def _register_delegation(method: str) -> None:
    """Cover a method that recursive feature elimination hands to its estimator."""

    def is_covered(model: Any, arguments: Mapping[str, Any]) -> bool:
        inner = getattr(model, "estimator_", model.estimator)
        cls = covered_class(type(inner))
        if cls is None or overrides(inner, cls, {method}):
            return False
        return find(inner, method, arguments) is not None

    @register("RFE RFECV", method, _ARRAYS, when=is_covered)
    def delegate(call: Call) -> Array:
        inner = Call(call.estimator.estimator_, method, call.finish(_select(call)), {})
        function = find(inner.estimator, method, {})
        assert function is not None
        result = inner.finish(function(inner))
        call.result_dtype = inner.result_dtype
        return result


for _method in "predict", "predict_proba", "predict_log_proba", "decision_function":
    _register_delegation(_method)
