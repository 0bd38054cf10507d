"""The rule for an estimator that computes: choose a place, try it, fall back."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted, validate_data

from .._arrays._errors import is_final, summary
from .._arrays._frames import library_of
from .._arrays._placement import HOST, Placement, locate
from .._config import setting
from . import _failures, _fallback
from ._answers import answer, send_back
from ._arguments import arguments_at, promoted
from ._calls import Call, on_host
from ._classes import Labels
from ._dispatch import dispatch
from ._home import NOTE, home_of, learnt_state, leave_note, note_of, state_of
from ._internals import drop_namespace, outputs_frames
from ._relocation import relocated
from ._scope import SUSPENDED, Scope
from ._snapshot import Snapshot
from ._traits import Role, Traits, denies_devices, tags_of


def compute(call: Call, traits: Traits) -> Any:
    """Run a method where the estimator can work, and bring the answer back."""
    with call.named():
        task = _Task(call, traits)
        result, place = task.run()
        if call.transforms and place is HOST:
            return send_back(call, result, call.origin)
        return answer(call, result)


class _Task:
    """One call, on its way to a place that can serve it."""

    def __init__(self, call: Call, traits: Traits) -> None:
        self.call = call
        self.traits = traits
        self.estimator = call.estimator
        self.tags = tags_of(call.estimator)
        self.continues = call.method.name == "partial_fit" or (
            call.fits and bool(state_of(call.estimator).get("warm_start"))
        )
        self.sparsifies = call.method.name == "sparsify"
        self.uses_state = self.continues or not call.fits
        self.home: Placement | None = None
        if self.uses_state and traits.role is Role.COMPUTES:
            self.home = home_of(call.estimator, traits.native, call.origin)

    def run(self) -> tuple[Any, Placement]:
        """Return the result, and where it was computed."""
        call, estimator = self.call, self.estimator
        place = self.home or call.origin or HOST
        if place is HOST:
            return self._run_at(HOST, estimator), HOST
        reason, cause = self._reason_not_to_try(place), None
        if reason is _fallback.NO_SUPPORT and not call.fits and self.tags.requires_fit:
            return self._run_at(HOST, estimator), HOST  # at home there, or unfitted
        if reason is None:
            if self.traits.native and self.home is None and not call.fits:
                check_is_fitted(estimator)  # with dispatch on, some forget to
            snapshot = Snapshot()
            try:
                return self._run_at(place, estimator, snapshot), place
            except BaseException as error:
                snapshot.restore()
                unfitted = isinstance(error, NotFittedError)
                if not isinstance(error, Exception) or unfitted or is_final(error):
                    raise
                reason, cause = summary(error), error

        with _fallback.falling_back(type(estimator), place, reason, cause):
            failed, cause = cause is not None, None  # its frames hold device memory
            result = self._run_on_host()
        if failed:
            _failures.remember_failure(call, place, reason)
        return result, HOST

    def _reason_not_to_try(self, place: Placement) -> str | None:
        call = self.call
        if self.home is None and denies_devices(self.estimator):
            return _fallback.NO_SUPPORT
        if self.traits.leaf and place._backend.lazy:
            # Its code counts on writes through views, and would give wrong values.
            # Needed until https://github.com/scikit-learn/scikit-learn/issues/26724
            # is settled.
            return "scikit-learn does not support lazy arrays"
        if scipy.sparse.issparse(call.X):
            return "X is sparse"
        if self.sparsifies:
            return "sparse coefficients live on the host"
        if call.transforms and library_of(call.X) and outputs_frames(self.estimator):
            return _fallback.FRAME_OUTPUT
        return _failures.known_failure(call, place)

    def _run_on_host(self) -> Any:
        """Run on the host with what was learnt on a device, if anything was."""
        estimator = self.estimator
        ours_to_move = self.traits.native or note_of(estimator) is not None
        if self.home is None or not ours_to_move:
            return self._run_at(HOST, estimator)
        copy = relocated(estimator, HOST)
        if not (self.call.fits or self.sparsifies):  # the others change nothing
            return self._run_at(HOST, copy)
        snapshot = Snapshot()
        snapshot.add_estimator(estimator, continues=False)
        state_of(estimator).pop(NOTE, None)
        state_of(estimator).update(learnt_state(copy))
        try:
            return self._run_at(HOST, estimator)
        except BaseException:  # a bad batch must not cost the model its home
            snapshot.restore()
            raise

    def _run_at(
        self, place: Placement, estimator: Any, snapshot: Snapshot | None = None
    ) -> Any:
        call = self.call
        if snapshot is not None and call.fits:
            snapshot.add_estimator(estimator, self.continues)
            seed = state_of(estimator).get("random_state", 0)
            if seed is None or not self.traits.leaf:
                snapshot.add_global_randomness(self.traits.leaf)
        note = note_of(estimator) if self.uses_state else None
        labels = self._labels(place, note["labels"] if note else None)
        values = arguments_at(call, place, self.traits, self.tags, labels)
        if snapshot is not None and self._may_overwrite_input():
            snapshot.add_arrays(v for v in values.values() if locate(v) is place)

        changes: dict[str, Any] = {}
        if self.traits.leaf and place is not HOST and not call.fits and call.origin:
            changes, values[call.X_key] = promoted(estimator, values[call.X_key], place)
        if labels is not None and note is not None and note["labels"]:
            changes["classes_"] = Labels(call, place, note["labels"]).device_classes()
        knows_names = self.uses_state and "feature_names_in_" in state_of(estimator)
        if knows_names and place is not HOST and library_of(call.X):
            # The names do not go to the device, so they are checked here.
            validate_data(estimator, call.X, reset=False, skip_check_array=True)
            changes["feature_names_in_"] = None
        if call.fits:
            return self._fit(estimator, place, values, labels, changes)

        # Other threads may be predicting too, so the changes go on a stand-in.
        worker = _stand_in(estimator, changes) if changes else estimator
        result = self._call(worker, place, values, labels)
        if changes:
            state = state_of(estimator)
            for name, value in vars(worker).items():  # a cache or a counter, say
                if name not in changes and state.get(name) is not value:
                    state[name] = value
        if labels is not None and call.method.name == "predict":
            return labels.decode(result)
        return result

    def _fit(
        self,
        estimator: Any,
        place: Placement,
        values: dict[str, Any],
        labels: Labels | None,
        changes: dict[str, Any],
    ) -> Any:
        state = state_of(estimator)
        state.pop(NOTE, None)
        if place is HOST and self.traits.native:  # such as KMeans(init=X[:3])
            parameters = state.keys() - learnt_state(estimator).keys()
            away = [name for name in parameters if locate(state[name]) is not HOST]
            changes |= {name: on_host(state[name], name) for name in away}
        before = {name: state[name] for name in changes}
        _apply(state, changes)
        try:
            result = self._call(estimator, place, values, labels)
        except BaseException:
            state.update(before)
            raise
        if place is not HOST:
            drop_namespace(estimator)
        state.update({k: v for k, v in before.items() if k != "classes_"})
        if labels is not None and self.call.method.name == "fit_predict":
            result = labels.decode(result)
        mode = labels.restore_classes(estimator) if labels is not None else None
        # One of scikit-learn's on the host stays exactly as scikit-learn made it.
        stranger_moved = not self.traits.native and self.call.origin is not HOST
        if mode or (self.tags.requires_fit and (place is not HOST or stranger_moved)):
            leave_note(estimator, place, mode)
        return result

    def _call(
        self,
        estimator: Any,
        place: Placement,
        values: dict[str, Any],
        labels: Labels | None,
    ) -> Any:
        scope = SUSPENDED if self.traits.leaf else Scope(self.call.parent, estimator)
        with (
            dispatch(None if place is HOST else True),
            # scikit-learn silences its harmless 0/0 on NumPy alone, and some devices
            # are NumPy underneath.
            nullcontext() if place is HOST else np.errstate(all="ignore"),
            labels.parameters_translated(estimator) if labels else nullcontext(),
        ):
            return self.call.run(estimator, values, scope)

    def _labels(self, place: Placement, mode: str | None) -> Labels | None:
        # A model that learnt codes needs them wherever it runs.
        if mode == "codes" or (mode and place is not HOST):
            fresh = self.call.fits and self.call.method.name != "partial_fit"
            return Labels(self.call, place, None if fresh else mode)
        learns = self.call.fits and self.tags.estimator_type == "classifier"
        return Labels(self.call, place, None) if learns and place is not HOST else None

    def _may_overwrite_input(self) -> bool:
        if setting("host_fallback") == "raise":
            return False  # there will be no second try
        state = {**state_of(self.estimator), **self.call.values}
        if any(state.get(flag) is False for flag in ("copy", "copy_X", "copy_x")):
            return True
        # Nothing is known of other people's code, unless its tags claim support.
        unknown = not (self.traits.native or self.tags.array_api_support)
        uses_function = self.traits.role is Role.APPLIES and state.get("func")
        return bool((unknown and self.call.fits) or uses_function)


def _apply(state: dict[str, Any], changes: dict[str, Any]) -> None:
    for name, value in changes.items():
        if value is None:
            del state[name]
        else:
            state[name] = value


def _stand_in(estimator: Any, changes: dict[str, Any]) -> Any:
    worker = object.__new__(type(estimator))
    vars(worker).update(vars(estimator))
    _apply(vars(worker), changes)
    return worker
