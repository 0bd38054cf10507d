"""Feature selectors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from ..._arrays._operations import Array, example_shape
from .._precision import Dtypes
from .._promotion import as_given
from .._table import Answer, covered_class, find, overrides, prepares, register
from .._upload import positions

_SELECTORS = """
    GenericUnivariateSelect RFE RFECV SelectFdr SelectFpr SelectFromModel SelectFwe
    SelectKBest SelectPercentile SequentialFeatureSelector VarianceThreshold
"""
_ARRAYS = "scores_ pvalues_ support_ variances_"
_NONE_SELECTED = (
    "No features were selected: either the data is too noisy or the selection test too "
    "strict."
)


def _support(model: Any) -> Any:
    return model.get_support()


def _refuses_nan(model: Any) -> bool:
    """Tell whether a selector checks values. If it allows NaN, infinity passes too."""
    return not get_tags(model).input_tags.allow_nan


@prepares(_ARRAYS, support=_support)
def _selected(model: Any, dtypes: Dtypes) -> tuple[Array, int]:
    return positions(np.flatnonzero(model.support)), len(model.support)


@register(_SELECTORS, "transform", _selected, as_given, finite=_refuses_nan)
def _select(xp: Any, model: tuple[Array, int], X: Array) -> Answer:
    columns, width = model
    if example_shape(X)[1] != width:  # with a prefit model, nothing else has checked
        raise ValueError(f"X has {X.shape[1]} columns, not {width}.")
    if example_shape(columns) == (0,):
        return Answer(X[:, :0], warning=_NONE_SELECTED)
    return Answer(xp.take(X, columns, axis=1))


@prepares(_ARRAYS, support=_support)
def _sources(model: Any, dtypes: Dtypes) -> Array:
    return positions(np.where(model.support, np.cumsum(model.support), 0))


@register(
    _SELECTORS,
    "inverse_transform",
    _sources,
    as_given,
    width=lambda model: int(_support(model).sum()),
)
def _fill_with_zeros(xp: Any, sources: Array, X: Array) -> Array:
    return xp.take(xp.concat([xp.zeros_like(X[:, :1]), X], axis=1), sources, axis=1)


def _inner(model: Any) -> Any:
    return getattr(model, "estimator_", model.estimator)


def _register_delegation(method: str) -> None:
    """Cover a method that recursive feature elimination hands to its estimator."""

    def is_covered(model: Any, arguments: Mapping[str, Any]) -> bool:
        inner = _inner(model)
        cls = covered_class(type(inner))
        if cls is None or overrides(inner, cls, {method}):
            return False
        return find(inner, method, arguments) is not None

    options: Any = {"when": is_covered, "finite": _refuses_nan, "then": _inner}
    register("RFE RFECV", method, _selected, as_given, **options)(_select)


for _method in "predict", "predict_proba", "predict_log_proba", "decision_function":
    _register_delegation(_method)
