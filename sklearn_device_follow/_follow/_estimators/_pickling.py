"""Pickle a wrapper so that it loads with or without its device.

Each array, dtype and placement of another library is stored as a call of ``_load``,
which gives NumPy's counterpart where the library or the device is missing. The state
gains the key ``_devices``, a dict of:

``values``
    ``(value, arguments of _load)`` for each of those, less any array's own values.
``is_fitted``
    Whether the wrapper was. One that was not keeps the devices of its ``MoveTo`` steps.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..._arrays._dtypes import DTYPES, dtype_name, in_numpy
from ..._arrays._move import move
from ..._arrays._operations import dtype_of, has_graph, has_values, is_sparse
from ..._arrays._placement import HOST, Placement, library_name, locate, portable
from .._execution._executor import run_on_host
from .._execution._fitted import ABSENT, is_foreign_dtype, update_for
from .._policy._facts import fallback
from .._policy._fit_info import FIT_INFO
from .._policy._kinds import Kind, is_estimator, state_of, traits_of
from .._sklearn_compat.classes import is_sklearns
from .._walk import Walk

_DEVICES = "_devices"
_PICKLING = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
_MISSING = (ImportError, ValueError)  # a library, and a device


def _load(
    kind: str, namespace: str, device: Any, dtype: str | None, values: Any = None
) -> Any:
    """Make a stored array, dtype or placement. Pickles call this by its name."""
    try:
        place = Placement(namespace, device)
    except _MISSING:
        place = HOST
    if kind == "placement":
        return place
    assert dtype is not None
    if kind == "dtype":
        return np.dtype(in_numpy(dtype)) if place is HOST else getattr(place.xp, dtype)
    return values if place is HOST else move(values, place, "the model", dtype)


class _Stored:
    """What is pickled in place of a value."""

    def __init__(self, value: Any, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments
        self.values = (
            move(value, HOST, "the model") if arguments[0] == "array" else None
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (*self.arguments, self.values)


def stored(state: dict[str, Any], is_fitted: bool) -> dict[str, Any]:
    """Return a wrapper's state in the form that needs no device to load."""
    state = dict(state)
    absent = state.pop(ABSENT, {"values": [], "changes": []})
    known = {id(value): arguments for value, arguments in absent["values"]}
    undo = {id(part): (before, after) for part, before, after in absent["changes"]}

    def replace(value: Any) -> Any:
        arguments = known.get(id(value)) or _arguments(value)
        return _Stored(value, arguments) if arguments else value

    walk = _Replacing(replace, copied=undo)
    state = dict(walk.copy_of(state))
    for key in undo.keys() & walk.memo.keys():
        before, after = undo[key]
        twin = walk.memo[key]
        if _device_attributes(twin) == after:  # or else the user has changed it since
            for name in after:
                delattr(twin, name)
            vars(twin).update(before)
    if walk.replacements or any(map(_is_fitted_mover, walk.estimators)):
        values = [(value, value.arguments) for value in walk.replacements]
        state[_DEVICES] = {"values": values, "is_fitted": is_fitted}
    return state


def _arguments(value: Any) -> tuple[Any, ...] | None:
    """Return what ``_load`` needs, or None for a value that pickles by itself."""
    if isinstance(value, Placement):
        return None if value is HOST else ("placement", *portable(value), None)
    if is_foreign_dtype(value):
        library = library_name(type(value).__module__.partition(".")[0])
        return "dtype", library, None, dtype_name(value)
    dtype = dtype_of(value)
    if dtype not in DTYPES or locate(value) is HOST or is_sparse(value):
        return None
    if not has_values(value) or has_graph(value):
        return None
    return "array", *portable(locate(value)), dtype


def loaded(state: dict[str, Any], cls: type) -> dict[str, Any]:
    """Return a wrapper's state, set up for the host if a device of its is missing."""
    if _DEVICES not in state:
        return state
    state = dict(state)
    devices = state.pop(_DEVICES)
    if not devices["is_fitted"]:
        return state
    arrays = [pair for pair in devices["values"] if pair[1][0] == "array"]
    walk = _Replacing(lambda value: value)
    walk.visit(state)
    needed = [arguments[1:3] for _, arguments in arrays]
    for step in filter(_is_fitted_mover, walk.estimators):
        needed += [step._source, (step.namespace, step.device)]
    needed += [a[1:3] for _, a in devices["values"] if a[0] == "placement"]
    for namespace, device in dict.fromkeys(needed):
        try:
            Placement(namespace, device)
        except _MISSING as error:
            lacks = "the device" if isinstance(error, ValueError) else namespace
            decision = fallback(
                f"it was saved for that device, but this machine lacks {lacks}",
                "For a model that needs no device, save to_sklearn(model).",
            )
            name: Any = f"{namespace}/{device}" if device else namespace
            on_host = functools.partial(_on_host, state, devices["values"])
            return dict(run_on_host(cls, name, decision, on_host))
    return state


def _on_host(state: dict[str, Any], values: list[Any]) -> dict[str, Any]:
    """Set a state up for the host, and keep what it takes to store it as it was."""
    arrays = [pair for pair in values if pair[1][0] == "array"]
    present = {id(array) for array, _ in arrays if locate(array) is not HOST}
    walk = _Replacing(lambda v: move(v, HOST, "the model") if id(v) in present else v)
    state, arrays = walk.copy_of((state, arrays))
    changes = []
    for estimator in walk.estimators:
        estimator = walk.memo.get(id(estimator), estimator)
        before = _device_attributes(estimator)
        if before:
            update_for(estimator, before.get(FIT_INFO), HOST, HOST)
            changes.append((estimator, before, _device_attributes(estimator)))
    return {**state, ABSENT: {"values": arrays, "changes": changes}}


def _device_attributes(estimator: Any) -> dict[str, Any]:
    names = (FIT_INFO,)
    movers = ("namespace", "device", "dtype", "_source") if _is_mover(estimator) else ()
    return {k: v for k, v in state_of(estimator).items() if k in names + movers}


def _is_mover(estimator: Any) -> bool:
    return traits_of(type(estimator)).kind is Kind.MOVER


def _is_fitted_mover(estimator: Any) -> bool:
    return _is_mover(estimator) and "_source" in vars(estimator)


class _Replacing(Walk):
    """Replaces values wherever a pickle would store them, and lists the estimators."""

    def __init__(
        self, replace: Callable[[Any], Any], copied: Iterable[int] = ()
    ) -> None:
        super().__init__(copied=copied)
        self.estimators: list[Any] = []
        self._replace = replace

    def replacement(self, value: Any, where: None) -> Any:
        return self._replace(value)

    def parts(self, value: Any, where: None) -> Iterable[tuple[Any, None]]:
        if is_estimator(value):
            self.estimators.append(value)
            if _is_mover(value):
                return ()
        is_container = isinstance(value, dict | list | tuple | np.ndarray)
        if not is_container and state_of(value) and _pickles_itself(value):
            return ()
        return super().parts(value, where)


def _pickles_itself(value: Any) -> bool:
    """Tell whether third-party code would meet what stands for its object's arrays."""
    return any(
        not (is_sklearns(base) or "_follow_kind" in vars(base))
        and not vars(base).keys().isdisjoint(_PICKLING)
        for base in type(value).__mro__[:-1]
    )
