"""Follow a wrapper and its fitted parts, also once they are taken out or pickled."""

import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from sklearn.base import BaseEstimator

from ..._arrays._utils._by_id import keep_for
from ..._arrays._utils._reversible import SharedPatch, replaced
from .._composition._entry import WRAPPED
from .._execution._context import CONTEXT
from .._patching._descriptors import MethodPatch
from .._patching._joblib import JOBLIB
from .._patching._table import SKLEARN
from .._policy._fit_info import FIT_INFO, device_places
from .._policy._kinds import Kind, is_estimator, state_of, sub_estimators, traits_of
from .._walk import Walk


def keep_followed(estimator: Any) -> None:
    """Follow an estimator, and keep the patches in force, for as long as it lives.

    Patching for each call would be slow, and too late for a search or a scorer that is
    given the estimator.
    """
    holder = id(estimator)
    if holder not in WRAPPED and hasattr(estimator, "__weakref__"):
        weakref.finalize(estimator, _release, holder).atexit = False
        for patch in SKLEARN, JOBLIB, _PICKLING:
            patch.hold(holder)
        keep_for(estimator, WRAPPED, None)


def keep_parts_followed(estimator: Any) -> None:
    """Follow an estimator and those inside it, so that each works when taken out."""
    for part in _Parts(estimator).found:
        keep_followed(part)


def _release(holder: int) -> None:
    for patch in SKLEARN, JOBLIB, _PICKLING:
        patch.release(holder, wait=False)


class _Parts(Walk):
    """Finds the estimators in one, less the many trees of a forest."""

    def __init__(self, estimator: Any) -> None:
        super().__init__()
        self.found: list[Any] = []
        self.visit(estimator)

    def parts(self, value: Any, where: Any) -> Iterable[tuple[Any, Any]]:
        if is_estimator(value):
            self.found.append(value)
            traits = traits_of(type(value))
            if traits.kind is Kind.COMPUTES:
                parts = sub_estimators(value, ensembles=not traits.is_sklearns)
                return ((part, None) for part in parts)
        return super().parts(value, where)


def _needs_following(estimator: Any) -> bool:
    """Tell whether a copy of a followed estimator would fail in plain scikit-learn."""
    if id(estimator) not in WRAPPED or CONTEXT.get() is not None:
        return False
    return any(
        traits_of(type(part)).kind is Kind.MOVER
        or device_places(part)
        or state_of(part).get(FIT_INFO, {}).get("labels") == "codes"
        for part in _Parts(estimator).found
    )


def _followed(make: Callable[..., Any], *arguments: Any) -> Any:
    """Make an estimator, and follow it. Pickles call this by its name."""
    estimator = make(*arguments)
    keep_followed(estimator)
    return estimator


def _pickled_as_followed() -> AbstractContextManager[None]:
    def __reduce_ex__(estimator: Any, protocol: int) -> tuple[Any, ...]:
        reduced: Any = object.__reduce_ex__(estimator, protocol)
        make, arguments, *state = reduced
        return _followed, (make, *arguments), *state

    patch = MethodPatch(object.__reduce_ex__, lambda: __reduce_ex__, _needs_following)
    return replaced(BaseEstimator, "__reduce_ex__", patch)


_PICKLING = SharedPatch(_pickled_as_followed)
