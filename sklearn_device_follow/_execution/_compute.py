"""Run a method of an estimator that computes, at the place that was decided."""

from collections.abc import Hashable
from contextlib import ExitStack
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import _kernels
from .._arrays._frames import library_of
from .._arrays._placement import HOST, Placement, locate
from .._config import setting
from .._policy._codes import representation
from .._policy._decision import WANTS_FRAME, after_failure, decide, last_resorts
from .._policy._facts import Decision, Route
from .._policy._fit_info import (
    FIT_INFO,
    device_places,
    fit_info_of,
    own_settings,
    record_fit,
)
from .._policy._gathering import continues, facts_of
from .._policy._kinds import Kind, state_of, tags_of, traits_of, with_state
from .._policy._support import parameters_of
from .._policy._third_party import code_of
from .._sklearn_compat.runtime import drop_namespace, is_glm_score
from ._attempt._arguments import arguments_at
from ._attempt._casts import MethodDtypes, promoted
from ._attempt._label_codes import Labels
from ._call import Call
from ._executor import Task, execute
from ._gradients import detach_fitted, has_graph
from ._model import apply_beside_X, recomputation, run_parts, score_glm, with_gradient
from ._nested import all_on_host, device_arrays, on_host
from ._outputs import move_result, move_transformed
from ._relocation import relocated
from ._snapshot import Snapshot

_REMOVED = object()


def compute(call: Call) -> Any:
    """Run a method where the estimator can work, and move its output."""
    if not call.method.third_party:
        call.stack_lists()
        if is_glm_score(call.method.owner, call.method.name):
            return score_glm(call)
    task = MethodTask(call)
    if task.decision.route is Route.PARTS:
        return run_parts(call, task.decision)
    result, call.decision = execute(task)
    if call.fits and call.method.third_party:
        detach_fitted(call.estimator, list(call.values.values()))
    elif call.method.name == "fit_transform" and has_graph(call.X):
        result = with_gradient(call, result)
    # Without dispatch, scikit-learn's checks make NumPy of any array that it can read.
    via_numpy = not call.decision.dispatch and code_of(task.subject).validates
    if call.transforms and (call.decision.place is HOST or via_numpy):
        again = None if task.facts.overwrites else recomputation(call)
        return move_transformed(call, result, call.origin, call.layout, again)
    if call.transforms and call.pipeline is not None and call.pipeline.deferred:
        call.pipeline.defer(call.X, None)
    return move_result(call, result)


class MethodTask(Task):
    """One call of a method, and the ways to run it."""

    def __init__(self, call: Call) -> None:
        method, estimator = call.method, call.estimator
        self.call = call
        self.subject, self.method, self.shared = (
            type(estimator),
            method.name,
            call.shared,
        )
        self.traits = traits_of(type(estimator))
        self.continues = continues(estimator, method.name)
        self.arguments = {k: v for k, v in call.values.items() if k != call.X_key}
        facts = facts_of(
            estimator,
            method.name,
            method.owner,
            method.third_party,
            call.data(),
            _labels_given(call),
            self.arguments,
        )
        fitted = None if facts.fitted_device is HOST else facts.fitted_device
        self.device = fitted or call.origin or HOST
        if call.parent is not None and call.parent.job.failures:
            facts = facts._replace(failure=call.parent.job.failures.get(self._key()))
        self.facts = facts
        self._dtypes: MethodDtypes | None = None
        self.decision = decide(facts)

    def after_failure(self, reason: str) -> Decision:
        return after_failure(self.facts, reason)

    def last_resorts(self) -> list[Decision]:
        return last_resorts(self.facts, self.decision)

    def remember_failure(self, reason: str) -> None:
        if self.call.parent is not None:
            self.call.parent.job.failures[self._key()] = reason

    def _key(self) -> Hashable:
        """Return what is alike in the calls that a failure foretells."""
        cls, parameters = self.subject, parameters_of(self.call.estimator)
        choices = tuple((name, _choice(value)) for name, value in parameters.items())
        owner = self.call.method.owner.__qualname__
        return (
            cls.__module__,
            cls.__qualname__,
            owner,
            self.method,
            self.device,
            choices,
        )

    def run(self, decision: Decision, snapshot: Snapshot) -> Any:
        call, place = self.call, decision.place
        if place is HOST:
            result = self._run_method(decision, snapshot)
        elif decision.route is Route.INFERENCE:
            result = apply_beside_X(call, self.arguments)
        else:
            with place._backend.entered(place.device):
                result = self._run_method(decision, snapshot)
        runs_users_code = call.method.third_party or self.traits.kind is Kind.FUNCTION
        if call.shared and (self.facts.overwrites or runs_users_code):
            for source in call.shared if locate(call.X) is place else ():
                source.forget(call.X)
        return result

    def _run_method(self, decision: Decision, snapshot: Snapshot) -> Any:
        call, place = self.call, decision.place
        third_party = call.method.third_party
        changes_it = call.fits or self.method == "sparsify"
        has_no_state = not (call.fits or self.facts.fitted_device)
        if has_no_state and place is not HOST and not third_party:
            check_is_fitted(call.estimator)  # with dispatch on, some forget to
        if place is not HOST or snapshot.keeps_input:
            self._save_estimator(decision, snapshot)
        estimator = self._model_at(place)
        if changes_it and estimator is not call.estimator:
            snapshot.add_attributes(state_of(call.estimator))  # for a bad batch
            _take_over(call.estimator, estimator)
            estimator = call.estimator

        info = fit_info_of(estimator) if self.continues or not call.fits else None
        labels = self._labels(decision, info)
        values = arguments_at(
            call, decision, self.traits, labels, self.facts.overwrites
        )
        knows_names = not call.fits and "feature_names_in_" in state_of(estimator)
        wants_frame = decision is WANTS_FRAME or (knows_names and place is HOST)
        if wants_frame and call.frame is not None:
            values[call.X_key] = call.frame  # for its names and its index
        if snapshot.keeps_input:
            if self.facts.overwrites or not decision.known or place is HOST:
                snapshot.add_arrays(values.values())
                snapshot.add_arrays(device_arrays(values.values()))
            for name, value in values.items():
                snapshot.add_iterator(call.values, name, value)

        self._dtypes = None
        is_sklearns = not third_party and self.traits.kind is Kind.COMPUTES
        if place is not HOST and is_sklearns and call.origin:
            self._dtypes = MethodDtypes(call, place, values[call.X_key])
            self._dtypes.prepare(values)
        changes = self._changes(estimator, decision, values, labels)
        if call.fits:
            return self._fit(estimator, decision, values, labels, changes, snapshot)
        # Other threads may be predicting too, so the changes go on a stand-in.
        worker = estimator
        if changes:
            worker = with_state(estimator, _changed(vars(estimator), changes))
        before = dict(state_of(worker)) if worker is not call.estimator else None
        result = self._call(worker, decision, values, labels, snapshot)
        for name, value in vars(worker).items() if before is not None else ():
            if before is not None and before.get(name, _REMOVED) is not value:
                state_of(call.estimator)[name] = value  # a cache or a counter, say
        if labels is not None and self.method == "predict":
            return labels.decode(result)
        return call.estimator if result is worker else result

    def _save_estimator(self, decision: Decision, snapshot: Snapshot) -> None:
        call, state = self.call, state_of(self.call.estimator)
        unknown = call.method.third_party or not decision.known
        if not (call.fits or (unknown and snapshot.keeps_input)):
            return  # scikit-learn's predictions change nothing
        size = 8 * int(np.prod(self.facts.X.shape)) if self.facts.X else 0
        # Third-party code that has yet to work on this device is likely to fail there.
        in_full = self.continues and (not unknown or self.facts.fitted_device is None)
        snapshot.add_state(
            state,
            updates=self.continues,
            learnt=self.continues or unknown,
            input_bytes=None if in_full else size,
        )
        if unknown or state.get("random_state", 0) is None:
            snapshot.add_global_randomness(every_library=unknown)

    def _model_at(self, place: Placement) -> Any:
        """Return the estimator, or a copy if what it has learnt is somewhere else."""
        estimator, fitted = self.call.estimator, self.facts.fitted_device
        if fitted is None or fitted is HOST:
            return estimator
        info = state_of(estimator).get(FIT_INFO)
        if place is not HOST:
            is_parked = info is not None and info.get("parked")
            return relocated(estimator, place, share=True) if is_parked else estimator
        # Without fit info, third-party code has put its arrays there by itself.
        if info is None and self.call.method.third_party:
            return estimator
        return relocated(estimator, HOST, share=True)

    def _labels(self, decision: Decision, info: dict[str, Any] | None) -> Labels | None:
        call, place = self.call, decision.place
        third_party = call.method.third_party
        estimator, mode = call.estimator, None
        if info is not None:
            mode = own_settings(estimator, info)[0] if third_party else info["labels"]
        unasked = decision.codes and decision is not self.decision
        if unasked and not call.fits and mode is None:
            mode = representation(estimator.classes_, place, third_party)
        if (
            place is HOST and mode != "codes"
        ):  # one that learnt codes needs them anywhere
            return None
        if call.fits and tags_of(estimator).estimator_type == "classifier":
            may_encode = decision.codes or not third_party or mode == "codes"
            kept = mode if self.method == "partial_fit" else None
            return Labels(call, place, kept, may_encode, unasked)
        return Labels(call, place, mode, unasked=unasked) if mode else None

    def _changes(
        self,
        estimator: Any,
        decision: Decision,
        values: dict[str, Any],
        labels: Labels | None,
    ) -> dict[str, Any]:
        """Return the attributes that must differ for the length of the call."""
        call, place, state = self.call, decision.place, state_of(estimator)
        changes: dict[str, Any] = {}
        if place is HOST:
            if call.fits and self.traits.kind is Kind.COMPUTES:  # KMeans(init=X[:3])
                for name, value in parameters_of(estimator).items():
                    if not (call.method.third_party or all_on_host((value,))):
                        changes[name] = on_host(value, name)
        else:
            if call.origin and not (call.fits or call.method.third_party):
                changes, values[call.X_key] = promoted(
                    estimator, values[call.X_key], place
                )
            uses_names = "feature_names_in_" in state and (
                self.continues or not call.fits
            )
            if uses_names and library_of(call.X):
                # The names do not go to the device, so they are checked here.
                validate_data(estimator, call.X, reset=False, skip_check_array=True)
                changes["feature_names_in_"] = _REMOVED
        if labels is not None and labels.classes is not None and "classes_" in state:
            if self.method == "partial_fit" or not call.fits:
                changes.update(labels.fitted_labels(estimator))
        elif labels is not None and self.continues and not call.method.third_party:
            info = fit_info_of(estimator)  # a warm start compares with the old classes
            if info and info["labels"]:
                changes.update(
                    Labels(call, place, info["labels"]).fitted_labels(estimator)
                )
        return changes

    def _fit(
        self,
        estimator: Any,
        decision: Decision,
        values: dict[str, Any],
        labels: Labels | None,
        changes: dict[str, Any],
        snapshot: Snapshot,
    ) -> Any:
        place, state = decision.place, state_of(estimator)
        third_party = self.call.method.third_party
        _kernels.forget(estimator)
        if not (third_party and self.continues):  # its super() call will want it
            state.pop(FIT_INFO, None)
        before = {name: state[name] for name in changes}
        _take_state(state, _changed(state, changes))
        try:
            result = self._call(estimator, decision, values, labels, snapshot)
        except BaseException:
            state.update(before)
            raise
        state.update({k: v for k, v in before.items() if k != "classes_"})
        if place is not HOST:
            drop_namespace(estimator)
        if labels is not None and self.method == "fit_predict":
            result = labels.decode(result)
        mode = labels.restore_classes(estimator) if labels is not None else None
        self._record(estimator, decision, mode)
        return result

    def _record(self, estimator: Any, decision: Decision, mode: str | None) -> None:
        """Leave the fit info. One of scikit-learn's on the host needs none."""
        call, place, state = self.call, decision.place, state_of(estimator)
        if call.method.third_party:
            inner = state.pop(FIT_INFO, None)  # from its call of super().fit
            inherited = inner["labels"] if inner and self.traits.sklearn_base else mode
            if mode or (call.origin is not HOST and tags_of(estimator).requires_fit):
                labels = "codes" if mode == "codes" else inherited
                record_fit(estimator, place, labels, own=(mode, decision.dispatch))
            elif inner is not None:
                state[FIT_INFO] = inner
        elif mode or (place is not HOST and tags_of(estimator).requires_fit):
            record_fit(estimator, place, mode)
        # A subclass's own fit may go on to use what super().fit has left on the device.
        is_outermost = call.parent is None or call.parent.estimator is not estimator
        if setting("fitted_attributes") == "host" and is_outermost:
            _park(estimator)

    def _call(
        self,
        estimator: Any,
        decision: Decision,
        values: dict[str, Any],
        labels: Labels | None,
        snapshot: Snapshot,
    ) -> Any:
        call, place = self.call, decision.place
        is_sklearns = not call.method.third_party and self.traits.kind is Kind.COMPUTES
        context = call.context(
            estimator,
            suspended=is_sklearns and not self.traits.has_sub_estimators,
            dispatch=True if decision.dispatch and place is not HOST else "user",
        )
        if not is_sklearns:  # it may write to X before it passes X on
            context.shared = ()
        with snapshot.watching() as stack:
            _enter_modes(stack, place, is_sklearns)
            if labels is not None and labels.mode == "codes":
                stack.enter_context(labels.parameters_translated(estimator))
            for name in snapshot.replayed(call.values):
                values[name] = call.values[name]
            if self._dtypes is None:
                return call.run(values, context)
            return self._dtypes.run(values, context)


def _enter_modes(stack: ExitStack, place: Placement, is_sklearns: bool) -> None:
    if place is not HOST:
        # scikit-learn silences its harmless 0/0 on NumPy alone, and some devices are
        # NumPy underneath.
        stack.enter_context(np.errstate(all="ignore"))
        if is_sklearns:  # a network of the user's may want its autocast
            stack.enter_context(place._backend.exact_arithmetic(place.device))


def _labels_given(call: Call) -> Any:
    classes = call.values.get("classes")
    return call.values.get(call.y_key) if classes is None else classes


def _park(estimator: Any) -> None:
    """Bring an estimator's arrays to the host, remembering where it was fitted."""
    if not device_places(estimator):
        return
    info = state_of(estimator).get(FIT_INFO)
    _take_over(estimator, relocated(estimator, HOST, share=True))
    if info is not None:
        on_host = state_of(estimator).get(FIT_INFO) or {"labels": None}
        parked = {
            **info,
            "resident": False,
            "labels": on_host["labels"],
            "parked": True,
        }
        state_of(estimator)[FIT_INFO] = parked


def _take_over(estimator: Any, copy: Any) -> None:
    """Give an estimator what a copy of it has learnt, and keep its parameters."""
    _take_state(state_of(estimator), {**vars(copy), **parameters_of(estimator)})


def _take_state(state: dict[str, Any], new: dict[str, Any]) -> None:
    for name in state.keys() - new.keys():
        del state[name]
    state.update(new)


def _changed(state: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in {**state, **changes}.items() if v is not _REMOVED}


def _choice(value: Any) -> Hashable:
    if isinstance(value, str | bool):
        return value
    if isinstance(value, int | float):
        return "number"  # which a search varies, and which is taken not to matter
    if hasattr(type(value), "fit"):
        return type(value).__name__, tuple(map(_choice, parameters_of(value).values()))
    name = getattr(value, "__qualname__", type(value).__name__)
    code = getattr(value, "__code__", None)  # two lambdas are not one function
    return name, code and (code.co_filename, code.co_firstlineno, code.co_code)
