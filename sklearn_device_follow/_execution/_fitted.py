"""An estimator's fitted state around an attempt: where it is, and what a fit leaves."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .._arrays._frames import library_of
from .._arrays._placement import HOST, Placement
from .._policy._facts import Decision, Facts, continues
from .._policy._fit_info import FIT_INFO, device_places
from .._policy._kinds import state_of
from .._policy._support import parameters_of
from .._sklearn_compat.classes import FITS
from ._backup import Backup
from ._call import Call
from ._relocation import relocated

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
    if (is_frame or NAMES in state) and has_features and not call.is_batch:
        validate_data(estimator, call.X, reset=False, skip_check_array=True)
    return state.get(NAMES)


def bring_arrays_to_host(estimator: Any) -> None:
    """Bring an estimator's arrays to the host, and remember where it was fitted."""
    if not device_places(estimator):
        return
    state = state_of(estimator)
    info = state.get(FIT_INFO)
    take_over(estimator, relocated(estimator, HOST, share=True))
    if info is not None:
        labels = (state.get(FIT_INFO) or {"labels": None})["labels"]
        state[FIT_INFO] = {**info, "resident": False, "labels": labels, "parked": True}


def take_over(estimator: Any, copy: Any) -> None:
    """Give an estimator what a copy of it has learnt, and keep its parameters."""
    state, new = state_of(estimator), {**vars(copy), **parameters_of(estimator)}
    state.update(new)  # in one step, since another thread may be predicting
    for name in state.keys() - new.keys():
        del state[name]
