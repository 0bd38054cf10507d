"""Run our fit, or our version of a fitted model's method, for one call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from .._arrays._errors import is_final, is_out_of_memory
from .._arrays._frames import library_of
from .._arrays._operations import is_array, is_sparse
from .._arrays._placement import (
    HOST,
    Placement,
    exact_arithmetic,
    has_float64,
    is_lazy,
    locate,
    made_current,
)
from .._follow.interface import (
    CALLBACK_CONTEXT,
    CONTEXT,
    FIT_INFO,
    FRAME_MAKER,
    NAMES,
    Backup,
    Call,
    CallContext,
    Decision,
    Facts,
    Fetch,
    back_up_estimator,
    bring_arrays_to_host,
    feature_names,
    hosted,
    labels_at,
    learnt_state,
    model_at,
    on_host,
    output_dtype,
    outputs_frames,
    parameters_of,
    relocated,
    resolve,
    state_of,
    take_over,
    wants_arrays_on_host,
    widened,
    with_state,
)
from . import _algorithms
from ._algorithms._batches import Batches, is_offloaded
from ._algorithms._precision import leaves_float32
from ._algorithms._specs import Fit, find_fit, spec_of
from ._algorithms._training_rows import keep_host_rows
from ._folds import note_fit


@contextmanager
def algorithm_modes(place: Placement) -> Iterator[None]:
    """Open the block in which our array code runs. No call inside it is followed."""
    with (
        CallContext(CONTEXT.get(), suspended=True, dispatch=False),
        made_current(place),
        exact_arithmetic(place),
    ):
        yield


def run_our_fit(
    call: Call,
    decision: Decision,
    backup: Backup,
    X: Batches,
    facts: Facts,
    leaves_arrays: bool,
) -> Any:
    """Fit the estimator. ``leaves_arrays`` puts its arrays on the device."""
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

    with algorithm_modes(place):
        result = fit.run(worker, X, **arguments)
    state.update(parameters)
    if names is not None:
        state[NAMES] = names
    with algorithm_modes(place):
        note_fit(call, worker)

    if is_offloaded(facts.X) and spec_of(worker).needs_all_rows:
        with algorithm_modes(HOST):
            keep_host_rows(worker, X.at(HOST))
    if wants_arrays_on_host(call) or is_offloaded(facts.X):
        bring_arrays_to_host(worker)
    elif leaves_arrays:
        worker = _with_arrays_at(worker, place)
    if CALLBACK_CONTEXT in state_of(estimator):
        state_of(worker)[CALLBACK_CONTEXT] = state_of(estimator)[CALLBACK_CONTEXT]
    _algorithms.forget(estimator)
    take_over(estimator, worker)
    if facts.method in ("fit", "partial_fit"):
        return estimator
    return apply_set_output(call, facts, decision, result)


def _with_arrays_at(estimator: Any, place: Placement) -> Any:
    """Return a model with its arrays on a device, if the floats there can hold them."""
    if not has_float64(place):
        wide = {
            name: value
            for name, value in learnt_state(estimator).items()
            if getattr(value, "dtype", None) == np.float64 and name != "classes_"
        }
        if any(map(leaves_float32, wide.values())):
            return estimator
        # `move` would warn of rounding, as it does for data.
        state_of(estimator).update({k: v.astype(np.float32) for k, v in wide.items()})
    return relocated(estimator, place, share=True)


def ignores_names(facts: Facts) -> bool:
    """Tell whether scikit-learn's method treats a data frame as an array."""
    method = spec_of(facts.estimator).methods.get(facts.method)
    return method is not None and method.ignores_names


def run_device_method(call: Call, facts: Facts, decision: Decision) -> Any:
    """Do what the method does, on the device."""
    estimator, method, place = call.estimator, facts.method, decision.place
    if not getattr(estimator, "prefit", False):  # a selector then needs no fit
        check_is_fitted(estimator)
    names_checked = call.names_checked or bool(library_of(call.X))
    names_checked &= not ignores_names(facts)
    if names_checked:
        feature_names(call)
    X = call.X_at(place)
    with algorithm_modes(place), np.errstate(all="ignore"):
        result = _algorithms.run(
            estimator,
            method,
            X,
            facts.arguments,
            decision.dtypes,
            names_checked=names_checked,
        )
    if method == "predict" and is_classifier(estimator) and locate(result) is not HOST:
        return labels_at(estimator.classes_, result, call.output)
    return (
        result
        if call.names_checked
        else apply_set_output(call, facts, decision, result)
    )


def apply_set_output(call: Call, facts: Facts, decision: Decision, output: Any) -> Any:
    """Make a data frame of a transform's output, if ``set_output`` asks for one."""
    if facts.method not in ("transform", "fit_transform") or not outputs_frames(
        call.estimator
    ):
        return output
    output = on_host(output, "X")
    if output_dtype(facts, decision) == "float64":
        output = widened(output)
    return resolve(FRAME_MAKER)("transform", output, call.X, call.estimator)


def recompute(call: Call) -> Fetch | None:
    """Return a way to get a host transform's output on the device with no upload.

    There is one if its input is on the device too, and the fitted model can follow it.
    The function returns None if that fails.
    """
    estimator, method, X = call.estimator, call.method.name, call.X
    logical_place = call.source.logical_place
    if logical_place is HOST or call.method.third_party or call.narrowed:
        return None
    if method == "fit_transform":
        is_covered = _algorithms.transform_equals_fit_transform(estimator)
        # The same instance may be a later step too, and be fitted again by then.
        estimator = with_state(estimator, vars(estimator))
    else:
        is_covered = method == "transform" and _algorithms.supports(estimator, method)
    earlier = call.source.fetch if call.is_waiting and is_array(X) else None
    is_there = is_array(X) and locate(X) is logical_place and not is_sparse(X)
    if not is_covered or not (earlier or is_there) or is_lazy(locate(X)):
        return None
    on_device = None if earlier else X

    def fetch(place: Placement, dtype: str | None) -> Any:
        if place is not logical_place:
            return None
        X = earlier(place, None) if earlier else on_device
        if X is None:
            return None
        try:
            with algorithm_modes(locate(X)), np.errstate(all="ignore"):
                return _algorithms.run(estimator, "transform", X, {})
        except Exception as error:
            if is_final(error) and not is_out_of_memory(error):
                raise
            return None

    return fetch
