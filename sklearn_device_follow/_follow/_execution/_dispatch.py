"""Run the method that was called, with its arguments and its model in one place."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.utils.validation import check_is_fitted

from ..._arrays._containers import read_container
from ..._arrays._dtypes import in_numpy
from ..._arrays._errors import Refusal
from ..._arrays._frames import library_of
from ..._arrays._operations import astype, copy_of, dtype_of, for_gradients, has_graph
from ..._arrays._placement import HOST, exact_arithmetic, locate
from ..._arrays._utils._reversible import with_attributes
from .._hooks import loaded_accelerator
from .._policy._facts import Decision, Facts, continues
from .._policy._fit_info import (
    FIT_INFO,
    fit_info_of,
    own_settings,
    record_fit,
    weights_of,
)
from .._policy._kinds import (
    Kind,
    Traits,
    learnt_state,
    state_of,
    tags_of,
    traits_of,
    with_state,
)
from .._policy._support import parameters_of
from .._sklearn_compat.classes import is_selector, sklearn_class
from .._sklearn_compat.dtypes import KEPT_ROWS
from .._sklearn_compat.runtime import drop_namespace
from ._backup import Backup
from ._call import Call
from ._conditioning import require_well_conditioned
from ._fitted import (
    NAMES,
    back_up_estimator,
    bring_arrays_to_host,
    feature_names,
    model_at,
    take_over,
    wants_arrays_on_host,
)
from ._gradients import detached, passing_gradients
from ._labels import Labels
from ._nested import all_on_host, device_arrays, mapped, on_host, placed
from ._validation import cast_X, refuse_complex


def run_method(call: Call, facts: Facts, decision: Decision, backup: Backup) -> Any:
    """Run the estimator's own method in the place that was decided."""
    place, third_party = decision.place, facts.third_party
    has_no_state = not (call.fits or facts.fitted_device)
    if has_no_state and place is not HOST and not third_party:
        check_is_fitted(call.estimator)  # with dispatch on, some forget to
    if place is not HOST or backup.may_retry:
        back_up_estimator(facts, decision, backup)
    estimator = model_at(facts, place)
    if (call.fits or facts.method == "sparsify") and estimator is not call.estimator:
        backup.keep_attributes(state_of(call.estimator))  # in case X is refused
        take_over(call.estimator, estimator)
        estimator = call.estimator

    labels = _labels_for(call, estimator, decision)
    traits = traits_of(type(estimator))
    values = arguments_at(call, decision, traits, labels, facts.overwrites)
    if backup.may_retry and (facts.overwrites or not decision.known or place is HOST):
        arguments = values.values()
        backup.watch(
            {id(v): v for v in (*arguments, *device_arrays(arguments))}.values()
        )
    attempt = _Attempt(call, facts, decision, values, labels)
    return attempt.fit(estimator) if call.fits else attempt.use(estimator)


def _labels_for(call: Call, estimator: Any, decision: Decision) -> Labels | None:
    """Return the labels of a classifier's call, unless they need nothing of us."""
    place, third_party, mode = decision.place, call.method.third_party, None
    uses_fit = not call.fits or continues(estimator, call.method.name)
    if uses_fit and (info := fit_info_of(estimator)) is not None:
        mode = own_settings(estimator, info)[0] if third_party else info["labels"]
    if place is HOST and mode != "codes":  # one that learnt codes needs them anywhere
        return None
    if not (call.has_targets and tags_of(estimator).estimator_type == "classifier"):
        return Labels(call, place, mode) if mode else None
    may_choose_codes = call.fits and (decision.codes or not third_party)
    is_new_fit = call.fits and call.method.name != "partial_fit"
    may_encode = may_choose_codes or mode == "codes"
    return Labels(call, place, None if is_new_fit else mode, may_encode)


class _Attempt:
    """A method whose arguments are in place."""

    def __init__(
        self,
        call: Call,
        facts: Facts,
        decision: Decision,
        values: dict[str, Any],
        labels: Labels | None,
    ) -> None:
        self.call, self.facts, self.decision = call, facts, decision
        self.values, self.labels = values, labels
        self.traits = traits_of(type(call.estimator))
        self.is_sklearns = not facts.third_party and self.traits.kind is Kind.COMPUTES
        self.on_device = decision.place is not HOST

    def use(self, estimator: Any) -> Any:
        """Run a method that leaves the model as it is, such as ``predict``."""
        call, changes = self.call, self._changes(estimator)
        hides_names = self._hides_names() and feature_names(call) is not None
        if self.is_sklearns and self.on_device:
            if has_graph(call.X):
                changes = {**constants_for_gradients(estimator), **changes}
            changes.update(weights_in(estimator, self.decision))
        if changes or hides_names:  # on a copy, since other threads may be predicting
            estimator = with_state(estimator, {**vars(estimator), **changes})
        if hides_names:
            del vars(estimator)[NAMES]
        before = dict(state_of(estimator))
        result = self._run(estimator)
        if estimator is not call.estimator:
            for name, value in vars(estimator).items():
                if name not in before or before[name] is not value:
                    state_of(call.estimator)[name] = value  # a cache or a counter, say
        if self.labels and call.method.name in ("predict", "staged_predict"):
            return self.labels.decode(result)
        return call.estimator if result is estimator else result

    def fit(self, estimator: Any) -> Any:
        """Run a fit, and record where it ran."""
        call, labels, changes = self.call, self.labels, self._changes(estimator)
        loaded_accelerator().release(estimator)
        names = feature_names(call) if self._hides_names() else None
        # Another thread must not see a half-fitted model, with codes for its labels.
        is_copied = self.is_sklearns and self.on_device
        worker = with_state(estimator, vars(estimator)) if is_copied else estimator
        state, given = state_of(worker), dtype_of(self.values.get(call.X_key))
        before = {name: state[name] for name in changes}
        if not (self.facts.third_party and continues(worker, call.method.name)):
            # A subclass that goes on fitting keeps the record: super().fit reads it.
            state.pop(FIT_INFO, None)
        if names is not None:
            state.pop(NAMES, None)
        state.update(changes)
        try:
            result = self._run(worker)
        except BaseException:
            state.update(before)
            raise
        state.update({k: v for k, v in before.items() if k != "classes_"})
        if names is not None:
            state[NAMES] = names
        if self.on_device:
            drop_namespace(worker)
        if is_copied:
            name = sklearn_class(worker).__name__
            require_well_conditioned(name, worker, self.values.get(call.X_key))
            if rows := KEPT_ROWS.get(name):
                state[rows] = astype(state[rows], given and in_numpy(given))
        if labels is not None and call.method.name == "fit_predict":
            result = labels.decode(result)
        self._record(worker, labels.restore_classes(worker) if labels else None)
        if is_copied:
            take_over(estimator, worker)
        return estimator if result is worker else result

    def _hides_names(self) -> bool:
        """Tell whether the method gets an array in place of the caller's frame."""
        call = self.call
        if library_of(call.X):
            return self.values.get(call.X_key) is not call.X
        return call.names_checked

    def _changes(self, estimator: Any) -> dict[str, Any]:
        """Return the attributes that must differ for the length of the call."""
        call, labels, changes = self.call, self.labels, {}
        if call.fits and self.is_sklearns and not self.on_device:  # KMeans(init=X[:3])
            for name, value in parameters_of(estimator).items():
                if not all_on_host((value,)):
                    changes[name] = on_host(value, name)
        if labels is None:
            return changes
        if labels.classes is not None and "classes_" in state_of(estimator):
            if call.method.name == "partial_fit" or not call.fits:
                changes.update(labels.fitted_labels())
        elif continues(estimator, call.method.name) and not call.method.third_party:
            info = fit_info_of(estimator)  # a warm start compares with the old classes
            if info and info["labels"]:
                earlier = Labels(call, self.decision.place, info["labels"])
                changes.update(earlier.fitted_labels())
        return changes

    def _run(self, estimator: Any) -> Any:
        call, decision, values = self.call, self.decision, self.values
        is_cast = self.is_sklearns and self.on_device and call.origin is not None
        if is_cast:
            cast_arguments(call, decision, values)
        context = call.context(
            estimator,
            suspended=self.is_sklearns and not self.traits.has_sub_estimators,
            dispatch=True if decision.dispatch and self.on_device else "user",
        )
        if not self.is_sklearns:  # it may write to X before it passes X on
            context.shared = ()
        with ExitStack() as stack:
            self._enter_modes(stack, estimator)
            if not is_cast:
                return call.run(values, context)
            with passing_gradients(() if call.fits else values.values()):
                return with_numpys_dtype(call.run(values, context), decision)

    def _enter_modes(self, stack: ExitStack, estimator: Any) -> None:
        if self.on_device:
            # scikit-learn silences its harmless 0/0 on NumPy alone, and some devices
            # are NumPy underneath.
            stack.enter_context(np.errstate(all="ignore"))
            if self.is_sklearns:  # a network of the user's may want its autocast
                stack.enter_context(exact_arithmetic(self.decision.place))
            if self.facts.X and self.facts.X.traced:
                stack.enter_context(config_context(assume_finite=True))
        if self.labels and (coded := self.labels.coded_parameters(estimator)):
            stack.enter_context(with_attributes(estimator, **coded))

    def _record(self, estimator: Any, mode: str | None) -> None:
        """Leave the fit info. A fit of scikit-learn's on the host needs none."""
        call, decision, state = self.call, self.decision, state_of(estimator)
        if call.method.third_party:
            inner = state.pop(FIT_INFO, None)  # from its call of super().fit
            inherited = inner["labels"] if inner and self.traits.sklearn_base else mode
            if mode or (call.origin is not HOST and tags_of(estimator).requires_fit):
                labels = "codes" if mode == "codes" else inherited
                own = mode, decision.dispatch
                record_fit(estimator, decision.place, labels, own=own)
            elif inner is not None:
                state[FIT_INFO] = inner
        elif mode or (self.on_device and tags_of(estimator).requires_fit):
            record_fit(estimator, decision.place, mode)
        if wants_arrays_on_host(call):
            bring_arrays_to_host(estimator)


def arguments_at(
    call: Call,
    decision: Decision,
    traits: Traits,
    labels: Labels | None,
    overwrites: bool,
) -> dict[str, Any]:
    """Return the call's arguments, with X and what follows it in one place."""
    place = decision.place
    X = call.X_at(place)
    values = call.with_X(X)
    settled = {call.X_key}
    if len(values) > 1:
        if _leaves_y(call, traits, decision):
            settled.add(call.y_key)
        elif labels is not None and call.has_targets:
            labels.move_targets(values)
            settled |= {call.y_key, "classes"}
    for name, value in values.items():
        if name in settled:
            continue
        if locate(value) is not HOST or (
            place is not HOST
            and _is_numeric_data(value, name in (call.y_key, "sample_weight"), X)
        ):
            values[name] = call.carry(value, place, name)
        else:
            values[name] = placed(value, place, name)
    if place is HOST or call.method.third_party or traits.kind is not Kind.COMPUTES:
        return values
    if call.fits:  # fitted arrays would keep the graph alive, and could not be copied
        return {name: detached(value, overwrites) for name, value in values.items()}
    if overwrites and has_graph(X):
        values[call.X_key] = copy_of(X)
    return values


def _leaves_y(call: Call, traits: Traits, decision: Decision) -> bool:
    """Tell whether y stays: the method will not read it, or needs it in NumPy."""
    estimator = call.estimator
    if not decision.dispatch and traits.sklearn_base is not None:
        # A subclass that declares nothing was written for NumPy, and super() moves y.
        return locate(call.values.get(call.y_key)) is HOST
    return traits.kind is Kind.FUNCTION or (
        not (traits.has_sub_estimators or call.method.third_party)
        and traits.optional_y
        and (call.fits or hasattr(estimator, "transform"))
        and not tags_of(estimator).target_tags.required
        and not is_selector(estimator)
    )


def _is_numeric_data(value: Any, is_target: bool, X: Any) -> bool:
    """Tell whether a host argument is an array of numbers, which should follow X."""
    if isinstance(value, list | tuple):
        # A short list is more likely an option, such as the sizes of layers.
        if not is_target and (len(value),) != tuple(getattr(X, "shape", ()))[:1]:
            return False
    elif not (isinstance(value, np.ndarray) or library_of(value)):
        return False
    if getattr(getattr(value, "dtype", None), "kind", "O") in "biufc":
        return True
    try:
        read_container(value, numeric=True)
    except Refusal:
        return False
    return True


_WIDE = ("float32", "float64")


def cast_arguments(call: Call, decision: Decision, values: dict[str, Any]) -> None:
    """Cast X and the targets to the dtype in which NumPy would compute."""
    place, dtype = decision.place, decision.dtypes.compute
    targets = ["sample_weight"]
    if call.fits and tags_of(call.estimator).estimator_type == "regressor":
        targets.append(call.y_key)
    if dtype is not None:
        values[call.X_key] = cast_X(values[call.X_key], decision.dtypes)
    for name in targets:
        if locate(values.get(name)) is place and dtype_of(values[name]) not in _WIDE:
            refuse_complex(dtype_of(values[name]))
            values[name] = astype(values[name], dtype)


def with_numpys_dtype(result: Any, decision: Decision) -> Any:
    """Cast a result, if NumPy returns another dtype than it computes in."""
    if decision.dtypes.result is None:
        return result
    return mapped(lambda array, _: astype(array, decision.dtypes.result), result, "")


def weights_in(estimator: Any, decision: Decision) -> dict[str, Any]:
    """Return the fitted arrays that must be cast to the dtype of the call."""
    weights, dtype = weights_of(estimator), decision.dtypes.compute
    if locate(weights) is not decision.place or dtype in (None, dtype_of(weights)):
        return {}
    return {
        name: astype(value, dtype)
        for name, value in learnt_state(estimator).items()
        if locate(value) is decision.place and value.dtype == weights.dtype
    }


def constants_for_gradients(estimator: Any) -> dict[str, Any]:
    """Return copies of the fitted arrays that autograd could not use as they are."""
    state = learnt_state(estimator)
    copies = {name: for_gradients(value) for name, value in state.items()}
    return {name: copy for name, copy in copies.items() if copy is not state[name]}
