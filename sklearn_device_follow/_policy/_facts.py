"""What a decision is made from, and what it says."""

import enum
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from .._arrays._dtypes import DTYPES
from .._arrays._placement import HOST, Placement
from .._kernels._precision import Dtypes


class Data(NamedTuple):
    """What is known of X without reading its values."""

    place: Placement  # where the caller has it, or where a pipeline is sending it
    dtype: str | None = None  # in NumPy: float64, even if a device has narrowed it
    shape: tuple[int, ...] = ()
    sparse: bool = False
    frame: bool = False
    on_host: bool = False  # its values are on the host too, at no cost
    arrived: bool = True  # the whole array is in `place` already
    batch_size: int | None = None  # it is computed this many rows at a time
    sharded: bool = False  # its rows are divided among several devices
    offloaded: bool = False  # it is host data, and `place` is where it may be sent
    traced: bool = False  # jit, vmap or export is tracing it, so it has no values
    wants_gradient: bool = False

    @property
    def nbytes(self) -> int:
        """Its size as a dense array."""
        dtype = DTYPES.get(self.dtype or "")
        return math.prod(self.shape) * (dtype.size if dtype else 8)

    @property
    def is_complex(self) -> bool:
        """Whether it holds complex numbers."""
        return bool(self.dtype and self.dtype.startswith("complex"))

    @property
    def is_matrix(self) -> bool:
        """Whether it is a dense matrix of real numbers, and not empty."""
        is_real = self.dtype in DTYPES and not (self.is_complex or self.sparse)
        return is_real and len(self.shape) == 2 and 0 not in self.shape


class Facts(NamedTuple):
    """One call of an estimator's method."""

    estimator: Any
    method: str
    owner: type  # the class that defines the method
    third_party: bool  # that class is not scikit-learn's
    X: Data | None  # None for a method that takes no data
    arguments: Mapping[str, Any] = MappingProxyType({})  # all but X
    fitted_device: Placement | None = None  # where the fitted arrays are
    # Where the fit ran, if fitted_attributes="host" then took its arrays away.
    former_device: Placement | None = None
    needs_codes: bool = False  # the device cannot compute with this fit's labels
    overwrites: bool = False  # copy=False
    failure: str | None = None  # why a call like it has just failed on the device
    later_steps: tuple[Any, ...] = ()  # those that follow it in its pipeline

    @property
    def device(self) -> Placement:
        """The device that holds the model, or else the place of X."""
        fitted = None if self.fitted_device is HOST else self.fitted_device
        return fitted or (self.X.place if self.X else HOST)


class Route(enum.Enum):
    """What is run."""

    METHOD = enum.auto()  # the method that was called
    DIRECT = enum.auto()  # the same, with nothing to move, cast or undo
    KERNEL = enum.auto()  # our array code, on a copy of a host model beside X
    SUMMARY = enum.auto()  # a fit that reads X on its device, and solves on the host
    PARTS = enum.auto()  # a method that only calls others, which are each decided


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
    known: bool = True  # known to work there, and to leave its input alone
    dtypes: Dtypes = Dtypes()
    leaves_arrays: bool = False  # a summary's fit moves its arrays to the device
    batch_size: int | None = None  # None for all the rows at once
    streams: bool = False  # X is uploaded a batch at a time, and never whole
    spills: bool = False  # each batch's output goes to the host, for want of room
    peak_memory: int | None = None  # the bytes expected on the device, beyond X

    def batches(self, n_rows: int) -> int | None:
        """Return the number of batches on the device, or None for the host."""
        if self.place is HOST:
            return None
        return math.ceil(n_rows / self.batch_size) if self.batch_size else 1


def fallback(reason: str, remedy: str = "") -> Decision:
    """Return the decision to give up X's device."""
    return Decision(HOST, reason, remedy, fallback=True)
