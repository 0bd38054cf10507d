"""Remember the decisions of small calls, for which deciding would double the time."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .._arrays._devices import dtype_mode
from .._arrays._operations import has_graph, is_sparse_array, is_traced
from .._arrays._placement import locate
from ._facts import Decision, Route
from ._fit_info import FIT_INFO
from ._kinds import PLAIN_CLASSES
from ._registry import declaration_for

_MAX_DECISIONS = 1000
_MAX_MEMORY = 1 << 20  # bytes. A larger call may need batches, and can afford to ask.
_CHOICES = frozenset({str, bool, np.str_, np.bool})
_DECISIONS: dict[Hashable, Decision] = {}


def cached_decision(
    estimator: Any, owner: type, method: str, X: Any
) -> tuple[Hashable, Decision | None]:
    """Return the key of a call whose only argument is X, and any decision for it.

    The key holds each fact that a ``Route.DIRECT`` decision depends on. It is None for
    a call that cannot have that route.
    """
    cls = type(estimator)
    if cls not in PLAIN_CLASSES:
        return None, None
    state = vars(estimator)
    info = state.get(FIT_INFO)
    weights: Any = state.get("coef_", state.get("components_", state.get("scale_")))
    if info is None or info["labels"] or type(weights) is not type(X):
        return None, None
    place = locate(X)
    if locate(weights) is not place:
        return None, None
    if has_graph(X) or is_sparse_array(X) or is_traced(X):
        return None, None
    arrays = place, dtype_mode(place), X.dtype, X.shape, weights.dtype
    # A parameter such as `kernel` or `copy` can change the dtype or the route.
    choices = tuple([v if type(v) in _CHOICES else type(v) for v in state.values()])
    key: Any = cls, method, arrays, choices, declaration_for(cls, owner)
    return key, _DECISIONS.get(key)


def remember_decision(key: Hashable, decision: Decision) -> None:
    """Keep a decision for the next call that has its key."""
    if decision.route is Route.DIRECT and (decision.peak_memory or 0) <= _MAX_MEMORY:
        if len(_DECISIONS) >= _MAX_DECISIONS:
            _DECISIONS.clear()
        _DECISIONS[key] = decision
