"""Fit from a summary of X, which the device computes. The host solves."""

from typing import Any

import joblib
import numpy as np

from ... import _kernels
from ..._arrays._devices import has_float64
from ..._arrays._placement import HOST, Placement
from ..._config import setting
from ..._kernels._fits import Fit, find_fit
from ..._policy._facts import Decision, Facts
from ..._policy._fit_info import FIT_INFO
from ..._policy._kinds import learnt_state, state_of, with_state
from ..._policy._support import parameters_of
from ..._sklearn_compat.classes import CALLBACK_CONTEXT, sklearn_class
from ..._sklearn_compat.neighbors import NEED_ALL_ROWS, keep_host_rows
from .._backup import Backup
from .._call import Call
from .._nested import hosted
from .._relocation import relocated
from ._batching import batches_of
from ._fitted import (
    NAMES,
    as_if_fitted_on_host,
    back_up_estimator,
    bring_arrays_to_host,
    feature_names,
    model_at,
    take_over,
)
from ._kernel import as_asked, kernel_modes


def fit_from_summary(
    call: Call, facts: Facts, decision: Decision, backup: Backup
) -> Any:
    """Fit the estimator, and leave its arrays where the decision says."""
    assert facts.X is not None
    estimator, place = call.estimator, decision.place
    fit = find_fit(estimator, facts.method, facts.X.shape, facts.arguments)
    assert isinstance(fit, Fit)
    names, arguments = feature_names(call), hosted(facts.arguments)
    back_up_estimator(facts, decision, backup)
    worker = with_state(estimator, vars(model_at(facts, HOST)))
    state = state_of(worker)
    parameters = hosted(parameters_of(worker))  # such as KMeans(init=X[:3])
    state.update(parameters)
    for name in FIT_INFO, NAMES, CALLBACK_CONTEXT:
        state.pop(name, None)

    X = batches_of(call, facts, decision)
    with kernel_modes(place):
        result = fit.run(worker, X, **arguments)
    state.update(parameters)
    if names is not None:
        state[NAMES] = names
    is_followed = call.pipeline and call.pipeline.calls_after(estimator)
    if call.pipeline and is_followed and call.summaries() is not None:
        with kernel_modes(place):
            call.pipeline.last_fit = estimator, joblib.hash(worker)

    # A subclass's own fit may go on to use what super().fit leaves on the device.
    wants_host = setting("fitted_attributes") == "host" and not call.is_inner
    if facts.X.offloaded:
        if sklearn_class(worker).__name__ in NEED_ALL_ROWS:
            with kernel_modes(HOST):
                keep_host_rows(worker, X.on_host())
        as_if_fitted_on_host(worker)
    elif wants_host:
        bring_arrays_to_host(worker)
    elif decision.leaves_arrays:
        worker = _with_arrays_at(worker, place)
    if CALLBACK_CONTEXT in state_of(estimator):
        state_of(worker)[CALLBACK_CONTEXT] = state_of(estimator)[CALLBACK_CONTEXT]
    _kernels.forget(estimator)
    take_over(estimator, worker)
    if facts.method in ("fit", "partial_fit"):
        return estimator
    return as_asked(call, facts, decision, result)


def _with_arrays_at(estimator: Any, place: Placement) -> Any:
    if not has_float64(place):  # `move` would warn of rounding, as it does for data
        for name, value in learnt_state(estimator).items():
            if getattr(value, "dtype", None) == np.float64 and name != "classes_":
                state_of(estimator)[name] = value.astype(np.float32)
    return relocated(estimator, place, share=True)
