"""Where a fitted estimator lives, and the note that a fit leaves to say so.

The note is a dict of built-in values, so that a pickle holds no class of ours:

``place``
    ``(namespace, device)``: where the fit ran.
``resident``
    Whether the fit left arrays there. If they are gone, the note is stale: the
    estimator has been fitted again without us.
``labels``
    What the device knows ``classes_`` as: ``"values"``, ``"codes"`` or ``None``.
"""

from typing import Any

import numpy as np

from .._arrays._backends import is_model
from .._arrays._placement import HOST, Placement, locate, portable
from ._calls import all_on_host

NOTE = "_device_follow"


def state_of(estimator: Any) -> dict[str, Any]:
    """Return an estimator's attributes."""
    state: dict[str, Any] = getattr(estimator, "__dict__", {})
    return state


def learnt_state(estimator: Any) -> dict[str, Any]:
    """Return the attributes that are not parameters."""
    items = state_of(estimator).items()
    return {name: value for name, value in items if name[0] == "_" or name[-1] == "_"}


def _device_places(estimator: Any) -> list[Placement]:
    values = learnt_state(estimator).values()
    if all_on_host(values):
        return []
    return [place for place in dict.fromkeys(map(locate, values)) if place is not HOST]


def leave_note(estimator: Any, place: Placement, labels: str | None) -> None:
    """Record where an estimator has just been fitted."""
    state_of(estimator)[NOTE] = {
        "place": portable(place),
        "resident": bool(_device_places(estimator)),
        "labels": labels,
    }


def note_of(estimator: Any) -> dict[str, Any] | None:
    """Return the estimator's note, unless it has none or a stale one."""
    note: dict[str, Any] | None = state_of(estimator).get(NOTE)
    if note is None or (note["resident"] and not _device_places(estimator)):
        return None
    return note


def home_of(estimator: Any, native: bool, origin: Placement | None) -> Placement | None:
    """Return where X must be brought, or None if anywhere will do."""
    places, note = _device_places(estimator), note_of(estimator)
    if not native and note is None and origin is HOST:
        return HOST  # any device arrays are of its own making, so it expects host data
    # Arrays outrank the note: a pickle can land on another device.
    if len(places) == 1 or (places and note is None):
        return places[0]
    if note is not None:
        try:
            place = Placement(*note["place"])
        except (ImportError, ValueError):  # loaded on a machine without that device
            place = HOST
        if places:
            return place if place in places else places[0]
        # scikit-learn kept its arrays in NumPy, so it works where X is.
        return origin if native and origin in (HOST, place) else place
    values = learnt_state(estimator).values()
    if not native and any(map(is_model, values)):
        return None  # its NumPy arrays, such as classes_, say nothing of its network
    return HOST if any(isinstance(value, np.ndarray) for value in values) else None
