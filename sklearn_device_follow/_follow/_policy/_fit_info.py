"""The fitted device of an estimator, and the fit info that records it.

The fit info is a dict of built-in values, so that a pickle holds no class of ours:

``place``
    ``(namespace, device)``: where the fit ran.
``resident``
    Whether the fit left arrays there. If they are gone, the info is stale: the
    estimator has been fitted again without us.
``labels``
    What the device knows ``classes_`` as: ``"values"``, ``"codes"`` or ``None``.
``own`` (only after a fit method that is not scikit-learn's)
    ``(labels, dispatch)`` for the class's own methods. ``labels`` above is then for
    those that it inherits.
"""

from typing import Any

import numpy as np

from ..._arrays._operations import is_model
from ..._arrays._placement import HOST, Placement, locate, portable
from .._sklearn_compat.classes import is_learnt
from .._sklearn_compat.dispatch import WEIGHTS
from ._kinds import learnt_state, state_of, traits_of

FIT_INFO = "_device_follow"

_PLAIN = frozenset({bool, dict, float, int, str, tuple, type(None), np.ndarray})


def device_places(estimator: Any) -> list[Placement]:
    """Return the devices that hold an estimator's fitted attributes."""
    places = []
    for name, value in state_of(estimator).items():
        if type(value) not in _PLAIN and is_learnt(name):
            place = locate(value)
            if place is not HOST and place not in places:
                places.append(place)
    return places


def weights_of(estimator: Any) -> Any:
    """Return the fitted array by which a model multiplies X, or None."""
    state = state_of(estimator)
    return next((state[name] for name in WEIGHTS if name in state), None)


def has_device_arrays(estimator: Any) -> bool:
    """Tell whether the fit info says that the fit left arrays on a device."""
    return bool(state_of(estimator).get(FIT_INFO, {}).get("resident"))


def record_fit(
    estimator: Any, place: Placement, labels: str | None, **more: Any
) -> None:
    """Record where an estimator has just been fitted."""
    state_of(estimator)[FIT_INFO] = {
        "place": portable(place),
        "resident": bool(device_places(estimator)),
        "labels": labels,
        **more,
    }


def record_arrays(estimator: Any) -> None:
    """Record the device of the arrays that an estimator has taken from another."""
    state_of(estimator).pop(FIT_INFO, None)
    for place in device_places(estimator):
        record_fit(estimator, place, None)


def fit_info_of(estimator: Any) -> dict[str, Any] | None:
    """Return the estimator's fit info, unless it has none or it is stale."""
    info: dict[str, Any] | None = state_of(estimator).get(FIT_INFO)
    if info is None or (info["resident"] and not device_places(estimator)):
        return None
    return info


def own_settings(estimator: Any, info: dict[str, Any]) -> tuple[str | None, bool]:
    """Return the labels and the dispatch that a class's own fit was given."""
    if "own" in info:
        labels, dispatch = info["own"]
        return labels, dispatch
    is_subclass = traits_of(type(estimator)).sklearn_base is not None
    return None if is_subclass else info["labels"], True


def recorded_place(info: dict[str, Any]) -> Placement:
    """Return where a fit ran, or the host on a machine without that device."""
    try:
        return Placement(*info["place"])
    except (ImportError, ValueError):
        return HOST


def fitted_device(
    estimator: Any, third_party: bool, origin: Placement | None
) -> Placement | None:
    """Return where the fitted state is, or None if there is none to speak of."""
    places = device_places(estimator)
    info = state_of(estimator).get(FIT_INFO)
    if info is not None and info["resident"] and not places:
        info = None
    if not traits_of(type(estimator)).is_sklearns:
        if info is None and origin is HOST:
            return HOST  # it has made any device arrays itself, so it expects host data
    elif isinstance(weights_of(estimator), np.ndarray):
        return HOST  # any device arrays are left from a fit with other parameters
    # Arrays outrank the info: a pickle can land on another device.
    if len(places) == 1 or (places and info is None):
        return places[0]
    if info is not None and (places or third_party):
        place = recorded_place(info)
        return place if place in places or not places else places[0]
    learnt = learnt_state(estimator)
    if third_party and any(map(is_model, learnt.values())):
        return None  # its NumPy arrays, such as classes_, say nothing of its network
    if info is not None and "own" not in info:
        learnt.pop("feature_names_in_", None)  # which a fit on a device leaves too
    return HOST if any(isinstance(v, np.ndarray) for v in learnt.values()) else None
