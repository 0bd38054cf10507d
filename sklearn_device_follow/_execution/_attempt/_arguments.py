"""Bring the arguments of a call to the place where its estimator computes."""

from typing import Any

import numpy as np

from ..._arrays._containers import read_container
from ..._arrays._errors import Refusal
from ..._arrays._frames import library_of
from ..._arrays._operations import copy_of, has_graph
from ..._arrays._placement import HOST, locate
from ..._policy._facts import Decision
from ..._policy._kinds import Kind, Traits, tags_of
from ..._sklearn_compat.classes import is_selector
from .._call import Call
from .._gradients import detached
from .._nested import placed
from ._label_codes import Labels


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
        elif labels is not None and (call.fits or call.method.name == "score"):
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
