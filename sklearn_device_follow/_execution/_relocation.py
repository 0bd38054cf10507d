"""Copy a fitted estimator to another place."""

import copy
import threading
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from .._arrays._backends import is_model
from .._arrays._dtypes import DTYPES, dtype_name
from .._arrays._move import move
from .._arrays._placement import HOST, Placement, locate
from .._policy._codes import is_dense_numeric, representation
from .._policy._fit_info import FIT_INFO, fit_info_of, own_settings, record_fit
from .._policy._kinds import (
    Kind,
    is_estimator,
    learnt_state,
    state_of,
    sub_estimators,
    traits_of,
)
from .._policy._support import stays_on_host
from .._reversible import assigned
from .._sklearn_compat.classes import TARGET_HELPERS
from .._transfers._observers import ESTIMATOR

T = TypeVar("T")

OPAQUE = (str, bytes, int, float, type, FunctionType, ModuleType, np.generic)
# These cannot be copied, so the copy shares them. An iterator may be a file, or a cv.
_UNCOPIED = (Iterator, type(threading.Lock()), type(threading.RLock()))
# A wrapper that was loaded without its device keeps the way back in this attribute.
ABSENT = "_absent_device"


def relocated(estimator: T, place: Placement, share: bool = False) -> T:
    """Return a copy of an estimator with its arrays in a place.

    With ``share``, whatever holds no array to move is the very same object in the copy,
    so that a method that draws from ``rng_``, say, advances the original's.
    """
    survey = _Survey(place, share)
    survey.visit_estimator(estimator, place)
    # deepcopy takes what it finds in its memo for the copy that it has already made.
    memo = survey.replacements
    memo.pop(id(estimator), None)
    result = copy.deepcopy(estimator, memo)
    for original, target in survey.estimators:
        twin = memo.get(id(original), original)
        if twin is not original:
            update_for(twin, fit_info_of(original), target, None if share else place)
    return result


class _Survey:
    """A walk over an estimator that moves each array that it finds.

    A visit returns whether the object holds anything that was moved.
    """

    def __init__(self, place: Placement, share: bool) -> None:
        self.replacements: dict[int, Any] = {}
        self.estimators: list[tuple[Any, Placement]] = []
        self._place = place
        self._share = share
        self._changed: dict[int, bool] = {}

    def visit_estimator(self, estimator: Any, place: Placement) -> bool:
        if id(estimator) in self._changed:
            return self._changed[id(estimator)]
        self._changed[id(estimator)] = True  # until known, for a cycle's sake
        kind, info = traits_of(type(estimator)).kind, fit_info_of(estimator)
        fell_back = info and info["place"][0] == HOST.namespace and not info["labels"]
        if place is not HOST and (fell_back or stays_on_host(estimator)):
            place = HOST
        if kind is Kind.PIPELINE:
            steps = list(sub_estimators(estimator))
            movers = [i for i, step in enumerate(steps) if _moves_X(step)]
            for step in steps[: movers[0] if movers else 0]:
                self.visit_estimator(step, HOST)
        learnt = learnt_state(estimator) if kind is Kind.COMPUTES else {}
        self.estimators.append((estimator, place))
        changed = False
        with assigned(ESTIMATOR, type(estimator).__name__):
            for name, value in state_of(estimator).items():
                follows = name in learnt and name not in ("classes_", FIT_INFO)
                helper = kind is Kind.META and name in TARGET_HELPERS
                changed |= self._visit(
                    value, name, place if follows else HOST, HOST if helper else place
                )
        return self._conclude(estimator, changed)

    def _conclude(self, value: Any, changed: bool) -> bool:
        self._changed[id(value)] = changed
        if self._share and not changed:
            self.replacements[id(value)] = value
        return changed

    def _visit(
        self, value: Any, name: str, arrays: Placement, parts: Placement
    ) -> bool:
        if is_estimator(value):
            return self.visit_estimator(value, parts)
        if isinstance(value, np.floating) and arrays is not HOST:  # an intercept, say
            self.replacements[id(value)] = move(value, arrays, name)
            return True
        if isinstance(value, OPAQUE):
            return False
        if id(value) in self._changed:
            return self._changed[id(value)]
        self._changed[id(value)] = True
        source = locate(value)
        if source is not HOST or (arrays is not HOST and is_dense_numeric(value)):
            if self._share and source is arrays:
                return self._conclude(value, False)
            moved = move(source._backend.detach(value), arrays, name, copy=True)
            is_scalar = arrays is HOST and moved.ndim == 0 and source is not HOST
            self.replacements[id(value)] = moved[()] if is_scalar else moved
            return True
        if isinstance(value, _UNCOPIED):
            self.replacements[id(value)] = value
            return self._conclude(value, False)
        if is_foreign_dtype(value) and name != "dtype" and self._place is HOST:
            self.replacements[id(value)] = np.dtype(dtype_name(value))
            return True
        changed = False
        for key, item, inside in _contents(value, arrays):
            helper = isinstance(key, str) and key in TARGET_HELPERS
            changed |= self._visit(item, name, inside, HOST if helper else parts)
        return self._conclude(value, changed)


def _contents(value: Any, arrays: Placement) -> Iterator[tuple[Any, Any, Placement]]:
    """Yield each thing in an object, between its name and its arrays' place."""
    if isinstance(value, np.ndarray):
        items = np.asarray(value).flat if value.dtype.kind == "O" else ()
        yield from ((None, item, arrays) for item in items)
    elif isinstance(value, dict):
        yield from ((None, item, arrays) for item in value.values())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((None, item, arrays) for item in value)
    elif not (is_foreign_dtype(value) or is_model(value)):
        # Sparse matrices and data frames must keep their NumPy arrays.
        inside = HOST if hasattr(value, "shape") else arrays
        yield from ((key, item, inside) for key, item in state_of(value).items())


def is_foreign_dtype(value: Any) -> bool:
    is_dtype = type(value).__name__.lower() == "dtype"
    return is_dtype and not isinstance(value, np.dtype) and dtype_name(value) in DTYPES


def _moves_X(step: Any) -> bool:
    return traits_of(type(step)).kind is Kind.MOVER or any(
        map(_moves_X, sub_estimators(step))
    )


def update_for(
    twin: Any, info: dict[str, Any] | None, target: Placement, place: Placement | None
) -> None:
    """Make a copy's fit info, or a MoveTo's parameters, true of the new place."""
    traits, state = traits_of(type(twin)), state_of(twin)
    state.pop(FIT_INFO, None)
    state.pop(ABSENT, None)
    if traits.kind is Kind.MOVER and place is not None:
        twin._retarget(place)
    if traits.kind is not Kind.COMPUTES:
        return
    classes, labels = state.get("classes_"), None
    if isinstance(classes, np.ndarray) and target is not HOST and traits.sklearn_base:
        labels = representation(classes, target, third_party=False)
    more = {}
    if not traits.is_sklearns:
        own, dispatch = own_settings(twin, info) if info else (None, True)
        holds_codes = info and info["labels"] == "codes" and traits.has_sub_estimators
        if own == "codes" or holds_codes:
            labels = "codes"  # they may be anywhere in it
        if own == "values" and not (
            target is HOST or representation(classes, target, True) == "values"
        ):
            own = None
        more["own"] = own, dispatch
    is_fitted = any(key.endswith("_") for key in state)
    if labels or (target is not HOST and is_fitted):
        record_fit(twin, target, labels, **more)
