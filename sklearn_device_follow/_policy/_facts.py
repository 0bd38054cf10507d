"""What a decision is made from, and what it says."""

import enum
from typing import Any, NamedTuple

from .._arrays._placement import Placement


class Data(NamedTuple):
    """What is known of X without reading its values."""

    place: Placement  # where the caller has it, or where a pipeline has sent it
    dtype: str | None = None
    shape: tuple[int, ...] = ()
    sparse: bool = False
    frame: bool = False  # it is a data frame, or was one just before a MoveTo
    on_host: bool = False  # its values are on the host too, at no cost


class Facts(NamedTuple):
    """One call of an estimator's method."""

    estimator: Any
    method: str
    owner: type  # the class that defines the method
    third_party: bool  # that class is not scikit-learn's
    X: Data | None  # None for a method that takes no data
    fitted_device: Placement | None = None
    # The model is on the host, and could be applied beside X as it is.
    follows_X: bool = False
    needs_codes: bool = False  # the device cannot compute with this fit's labels
    overwrites: bool = False  # copy=False
    failure: str | None = None  # why a call like it has just failed on the device


class Route(enum.Enum):
    """What is run."""

    METHOD = enum.auto()  # the method that was called
    INFERENCE = enum.auto()  # a copy of a host model, beside X
    PARTS = enum.auto()  # a mixin's method, whose calls are each decided afresh


class Decision(NamedTuple):
    """Where a call runs, how, and why."""

    place: Placement
    reason: str
    remedy: str = ""
    # X's device is given up, which `host_fallback` warns of or refuses.
    fallback: bool = False
    route: Route = Route.METHOD
    dispatch: bool = True  # whether array API dispatch is turned on, on a device
    codes: bool = False  # whether third-party code gets codes for labels
    dtype: str | None = None  # what X is cast to first
    known: bool = True  # known to work there, and to leave its input alone
