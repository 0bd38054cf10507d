"""Copy a fitted estimator to another place."""

import copy
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from .._arrays._backends import is_model
from .._arrays._dtypes import DTYPES, dtype_name
from .._arrays._move import move
from .._arrays._placement import HOST, Placement, locate, placement_of
from .._reversible import assigned
from .._transfers._observers import ESTIMATOR
from ._answers import is_dense_numeric
from ._classes import representation
from ._home import NOTE, learnt_state, leave_note, note_of, state_of
from ._internals import DRIVERS_HELPERS
from ._traits import Role, denies_devices, is_estimator, parts_of, traits_of

T = TypeVar("T")

_OPAQUE = (str, bytes, int, float, type, FunctionType, ModuleType, np.generic)


def move_estimator_to(X_ref: Any, estimator: T) -> T:
    """Return a copy of a fitted estimator with its arrays beside a reference.

    Nested estimators are included, and each :class:`MoveTo` step is pointed at the new
    place. What cannot work on a device stays on the host: ``classes_``, feature names,
    search results, the steps before a :class:`MoveTo`, and those of scikit-learn's
    estimators that have no array API support.

    Parameters
    ----------
    X_ref : array-like or Placement
        The reference.
    estimator : estimator
        The estimator, which is left untouched.

    Returns
    -------
    moved : estimator
        The copy. On the host, it runs without the library that it was fitted with.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_device_follow import Placement, config_context, move_estimator_to
    >>> X = xp.asarray([[1.0], [3.0]], device=xp.Device("device1"))
    >>> with config_context(y_follows_X=True):
    ...     scaler = StandardScaler().fit(X)
    >>> move_estimator_to(Placement("numpy"), scaler).mean_
    array([2.])
    """
    if not is_estimator(estimator):
        raise TypeError(
            f"estimator must be an estimator instance, not {estimator!r:.60}. The "
            "reference comes first: move_estimator_to(X, estimator)."
        )
    return relocated(estimator, placement_of(X_ref))


def relocated(estimator: T, place: Placement) -> T:
    """Do the work of ``move_estimator_to``."""
    survey = _Survey(place)
    survey.visit_estimator(estimator, place)
    # deepcopy takes what it finds in its memo for the copy that it has already made.
    memo = survey.replacements
    result = copy.deepcopy(estimator, memo)
    for original, target in survey.estimators:
        twin = memo.get(id(original), original)
        if twin is not original:
            _update(twin, note_of(original), target, place)
    return result


class _Survey:
    """A walk over an estimator that moves each array that it finds."""

    def __init__(self, place: Placement) -> None:
        self.replacements: dict[int, Any] = {}
        self.estimators: list[tuple[Any, Placement]] = []
        self._place = place
        self._seen: set[int] = set()

    def visit_estimator(self, estimator: Any, place: Placement) -> None:
        if id(estimator) in self._seen:
            return
        self._seen.add(id(estimator))
        traits = traits_of(type(estimator))
        note = note_of(estimator)
        fell_back = note and note["place"][0] == HOST.namespace and not note["labels"]
        if fell_back or denies_devices(estimator):
            place = HOST
        if traits.role is Role.PIPELINE:
            steps = list(parts_of(estimator))
            movers = [i for i, step in enumerate(steps) if _moves_X(step)]
            for step in steps[: movers[0] if movers else 0]:
                self.visit_estimator(step, HOST)
        learnt = learnt_state(estimator) if traits.role is Role.COMPUTES else {}
        self.estimators.append((estimator, place))
        with assigned(ESTIMATOR, type(estimator).__name__):
            for name, value in state_of(estimator).items():
                follows = name in learnt and name not in ("classes_", NOTE)
                helper = traits.role is Role.DRIVER and name in DRIVERS_HELPERS
                self._visit(
                    value, name, place if follows else HOST, HOST if helper else place
                )

    def _visit(
        self, value: Any, name: str, arrays: Placement, parts: Placement
    ) -> None:
        if is_estimator(value):
            self.visit_estimator(value, parts)
            return
        if isinstance(value, np.floating) and arrays is not HOST:  # an intercept, say
            self.replacements[id(value)] = move(value, arrays, name)
        if id(value) in self._seen or isinstance(value, _OPAQUE):
            return
        self._seen.add(id(value))
        if locate(value) is not HOST or (
            arrays is not HOST and is_dense_numeric(value)
        ):
            moved = move(value, arrays, name, copy=True)
            is_scalar = arrays is HOST and moved.ndim == 0 and locate(value) is not HOST
            self.replacements[id(value)] = moved[()] if is_scalar else moved
        elif isinstance(value, np.ndarray):
            if value.dtype.kind == "O":
                for item in np.asarray(value).flat:
                    self._visit(item, name, arrays, parts)
        elif isinstance(value, dict):
            for item in value.values():
                self._visit(item, name, arrays, parts)
        elif isinstance(value, list | tuple | set | frozenset):
            for item in value:
                self._visit(item, name, arrays, parts)
        elif _is_foreign_dtype(value):
            if name != "dtype" and self._place is HOST:
                self.replacements[id(value)] = np.dtype(dtype_name(value))
        elif not is_model(value):
            # Sparse matrices and data frames must keep their NumPy arrays.
            inside = HOST if hasattr(value, "shape") else arrays
            for key, item in state_of(value).items():
                self._visit(
                    item, name, inside, HOST if key in DRIVERS_HELPERS else parts
                )


def _is_foreign_dtype(value: Any) -> bool:
    is_dtype = type(value).__name__.lower() == "dtype"
    return is_dtype and not isinstance(value, np.dtype) and dtype_name(value) in DTYPES


def _moves_X(step: Any) -> bool:
    return traits_of(type(step)).role is Role.MOVER or any(
        map(_moves_X, parts_of(step))
    )


def _update(
    twin: Any, note: dict[str, Any] | None, target: Placement, place: Placement
) -> None:
    """Make a copy's note, or a MoveTo's parameters, true of the new place."""
    traits, state = traits_of(type(twin)), state_of(twin)
    state.pop(NOTE, None)
    if traits.role is Role.MOVER:
        twin._retarget(place)
    if traits.role is not Role.COMPUTES:
        return
    labels = None
    classes = state.get("classes_")
    if not traits.native and note is not None and note["labels"] == "codes":
        labels = "codes"  # it may hold them anywhere
    elif isinstance(classes, np.ndarray) and target is not HOST:
        labels = representation(classes, target, traits.native)
        labels = labels if traits.native or labels == "values" else None
    if labels or (target is not HOST and any(key.endswith("_") for key in state)):
        leave_note(twin, target, labels)
