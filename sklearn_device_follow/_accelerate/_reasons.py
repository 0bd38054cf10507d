"""Why our own code does not cover a call, in words for its user."""

import inspect
from typing import Any

from .._follow.interface import (
    FITS,
    NO_SUPPORT,
    Facts,
    Kind,
    declares_support,
    sklearn_class,
    state_of,
    traits_of,
    unfitted,
    with_state,
)
from . import _algorithms
from ._algorithms._specs import find_fit, spec_of


def why_always_on_host(facts: Facts) -> str | None:
    """Return what would keep a call on the host whatever its X, if anything would."""
    estimator, method = facts.estimator, facts.method
    if facts.third_party or traits_of(type(estimator)).kind is not Kind.COMPUTES:
        return None if declares_support(estimator) else NOT_SKLEARNS
    if method in FITS:
        found = find_fit(estimator, "fit", (1000, 20), {})
        if found is None and not spec_of(estimator).fits:
            return NO_SUPPORT
        return found if isinstance(found, str) else None
    method = (
        method if method in spec_of(estimator).methods else _USES.get(method, method)
    )
    if method not in spec_of(estimator).methods:
        return NO_SUPPORT
    return (
        None
        if _algorithms.supports(estimator, method)
        else _uncovered_parameter(estimator, method)
    )


NOT_SKLEARNS = "its code is not scikit-learn's, and expects host data"
_USES = {"score": "predict"}


def _uncovered_parameter(estimator: Any, method: str) -> str:
    """Name a parameter with whose default value the method would run on a device."""
    state = state_of(unfitted(estimator))
    for name, parameter in inspect.signature(
        sklearn_class(estimator)
    ).parameters.items():
        other = with_state(estimator, {**state, name: parameter.default})
        is_set = repr(state.get(name)) != repr(parameter.default)
        if is_set and _algorithms.supports(other, method):
            return f"{name}={state.get(name)!r:.40} has no device version"
    return f"its {method} has no device version for this fitted model"
