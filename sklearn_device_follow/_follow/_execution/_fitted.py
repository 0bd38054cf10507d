"""An estimator's fitted state: copy it to another place, and commit a fit."""

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from ..._arrays._config import setting
from ..._arrays._dtypes import DTYPES, dtype_name
from ..._arrays._frames import library_of
from ..._arrays._move import move
from ..._arrays._operations import detach, is_dense_numeric, is_model
from ..._arrays._placement import HOST, Placement, locate
from ..._arrays._transfers._observers import ESTIMATOR
from ..._arrays._utils._reversible import assigned
from .._policy._facts import Decision, Facts, continues, representation
from .._policy._fit_info import (
    FIT_INFO,
    device_places,
    fit_info_of,
    own_settings,
    record_fit,
)
from .._policy._kinds import (
    Kind,
    is_estimator,
    learnt_state,
    state_of,
    sub_estimators,
    traits_of,
)
from .._policy._support import parameters_of, stays_on_host
from .._sklearn_compat.classes import CALLBACK_CONTEXT, FITS, TARGET_HELPERS
from .._sklearn_compat.neighbors import build_tree
from .._walk import Walk, contents
from ._backup import Backup
from ._call import Call

NAMES = "feature_names_in_"


def back_up_estimator(facts: Facts, decision: Decision, backup: Backup) -> None:
    """Keep what an attempt may change in the estimator, and in random generators."""
    state = state_of(facts.estimator)
    unknown = facts.third_party or not decision.known
    if not (facts.method in FITS or (unknown and backup.may_retry)):
        return  # scikit-learn's predictions change nothing
    backup.keep_estimator(state, continues(facts.estimator, facts.method))
    if unknown or state.get("random_state", 0) is None:
        backup.keep_global_generators()


def model_at(facts: Facts, place: Placement) -> Any:
    """Return the estimator, or a copy if what it has learnt is somewhere else."""
    estimator = facts.estimator
    if place is not HOST or facts.fitted_device in (None, HOST):
        return estimator
    # Without fit info, third-party code has put its arrays there by itself.
    if facts.third_party and FIT_INFO not in state_of(estimator):
        return estimator
    return relocated(estimator, HOST, share=True)


def feature_names(call: Call) -> Any:
    """Check the names of a frame, which do not reach the device, or read them.

    Return the ``feature_names_in_`` that a fit on X is to leave.
    """
    estimator, state = call.estimator, state_of(call.estimator)
    is_frame = bool(library_of(call.X))
    is_first = call.method.name != "partial_fit" or "n_features_in_" not in state
    if call.fits and is_first:
        scratch = BaseEstimator()
        if is_frame:
            validate_data(scratch, call.X, skip_check_array=True)
        return getattr(scratch, NAMES, None)
    has_features = call.method.name != "inverse_transform"
    if (is_frame or NAMES in state) and has_features and not call.names_checked:
        validate_data(estimator, call.X, reset=False, skip_check_array=True)
    return state.get(NAMES)


def wants_arrays_on_host(call: Call) -> bool:
    """Tell whether a fit is to leave its arrays in NumPy."""
    # A subclass's own fit may go on to use what super().fit leaves on the device.
    is_for_subclass = call.enclosing is not None and call.enclosing.third_party
    return setting("fitted_attributes") == "host" and not is_for_subclass


def bring_arrays_to_host(estimator: Any) -> None:
    """Bring an estimator's arrays to the host, and remember where it was fitted."""
    if not device_places(estimator):
        return
    state = state_of(estimator)
    info = state.get(FIT_INFO)
    take_over(estimator, relocated(estimator, HOST, share=True))
    if info is not None:
        labels = (state.get(FIT_INFO) or {"labels": None})["labels"]
        state[FIT_INFO] = {**info, "resident": False, "labels": labels}


def take_over(estimator: Any, copy: Any) -> None:
    """Give an estimator what a copy of it has learnt, and keep its parameters."""
    state, new = state_of(estimator), {**vars(copy), **parameters_of(estimator)}
    state.update(new)  # in one step, since another thread may be predicting
    for name in state.keys() - new.keys():
        del state[name]


T = TypeVar("T")

# These cannot be copied, so the copy shares them. An iterator may be a file, or a cv.
_UNCOPIED = (Iterator, type(threading.Lock()), type(threading.RLock()))
# A wrapper that was loaded without its device notes here how to restore it.
ABSENT = "_absent_device"


def relocated(estimator: T, place: Placement, share: bool = False) -> T:
    """Return a copy of an estimator with its arrays in a place.

    With ``share``, whatever holds no array to move is the very same object in the copy,
    so that a method that draws from ``rng_``, say, advances the original's.
    """
    walk = _Relocation(place, share, estimator)
    result: T = walk.copy_of(estimator, _Attribute("", "", HOST, place))
    for original, target in walk.estimators:
        twin = walk.memo.get(id(original), original)
        if twin is not original:
            update_for(twin, fit_info_of(original), target, None if share else place)
    return result


class _Attribute(NamedTuple):
    """The attribute that a value is in, and the places for what the value holds."""

    owner: str
    name: str
    arrays: Placement
    estimators: Placement


class _Relocation(Walk):
    """Moves each array that it finds, and lists the estimators with their places."""

    def __init__(self, place: Placement, share: bool, root: Any) -> None:
        super().__init__(share, copied=[id(root)])
        self.estimators: list[tuple[Any, Placement]] = []
        self._place = place

    def replacement(self, value: Any, where: _Attribute) -> Any:
        source, target = locate(value), where.arrays
        if is_estimator(value) or (self._share and source is target is not HOST):
            return value
        is_numeric = is_dense_numeric(value) or isinstance(value, np.floating)
        if source is not HOST or (target is not HOST and is_numeric):
            with assigned(ESTIMATOR, where.owner):
                moved = move(detach(value), target, where.name, copy=True)
            return moved[()] if target is HOST and moved.ndim == 0 else moved
        if is_foreign_dtype(value) and where.name != "dtype" and self._place is HOST:
            return np.dtype(dtype_name(value))
        return value

    def parts(self, value: Any, where: _Attribute) -> Iterator[tuple[Any, _Attribute]]:
        if is_estimator(value):
            yield from self._attributes(value, where)
        elif isinstance(value, _UNCOPIED):
            self.memo[id(value)] = value
        elif not (is_foreign_dtype(value) or is_model(value)):
            # Sparse matrices and data frames must keep their NumPy arrays.
            if hasattr(value, "shape") and not isinstance(value, np.ndarray):
                where = where._replace(arrays=HOST)
            for name, item in contents(value):
                is_helper = name in TARGET_HELPERS
                yield item, where._replace(estimators=HOST) if is_helper else where

    def _attributes(
        self, estimator: Any, where: _Attribute
    ) -> Iterator[tuple[Any, _Attribute]]:
        place, owner = where.estimators, type(estimator).__name__
        kind, info = traits_of(type(estimator)).kind, fit_info_of(estimator)
        fell_back = info and info["place"][0] == HOST.namespace and not info["labels"]
        if place is not HOST and (fell_back or stays_on_host(estimator)):
            place = HOST
        if kind is Kind.PIPELINE:
            steps = list(sub_estimators(estimator))
            movers = [i for i, step in enumerate(steps) if _moves_X(step)]
            for step in steps[: movers[0] if movers else 0]:
                yield step, where._replace(estimators=HOST)
        learnt = learnt_state(estimator) if kind is Kind.COMPUTES else {}
        self.estimators.append((estimator, place))
        for name, value in state_of(estimator).items():
            if name == CALLBACK_CONTEXT:
                self.memo[id(value)] = value
                continue
            follows = name in learnt and name not in ("classes_", FIT_INFO)
            is_helper = kind is Kind.META and name in TARGET_HELPERS
            places = place if follows else HOST, HOST if is_helper else place
            yield value, _Attribute(owner, name, *places)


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
    build_tree(twin)
    classes, labels = state.get("classes_"), None
    if isinstance(classes, np.ndarray) and target is not HOST and traits.sklearn_base:
        labels = representation(classes, target, third_party=False)
    more = {}
    if not traits.is_sklearns:
        own, dispatch = own_settings(twin, info) if info else (None, True)
        holds_codes = info and info["labels"] == "codes" and traits.has_sub_estimators
        if own == "codes" or holds_codes:
            labels = "codes"  # its sub-estimators were fitted on the codes too
        if own == "values" and not (
            target is HOST or representation(classes, target, True) == "values"
        ):
            own = None
        more["own"] = own, dispatch
    is_fitted = any(key.endswith("_") for key in state)
    if labels or (target is not HOST and is_fitted):
        record_fit(twin, target, labels, **more)
