"""The facts of a call, how they are gathered, and what a decision says."""

import enum
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing

from ..._arrays._dtypes import DTYPES
from ..._arrays._errors import Refusal
from ..._arrays._frames import library_of, rows_with_nulls
from ..._arrays._labels import fits_exactly, labels_on_host
from ..._arrays._move import move
from ..._arrays._nesting import first_leaf
from ..._arrays._operations import (
    Array,
    dtype_of,
    example_shape,
    is_sparse,
    is_traced,
    layout_of,
)
from ..._arrays._placement import HOST, Placement, is_lazy, locate
from ...exceptions import DeviceTransferError
from .._hooks import Offer
from .._sklearn_compat.classes import COPY_FLAGS, FITS, PREDICTIONS
from ._fit_info import fitted_device
from ._kinds import Kind, state_of, tags_of, traits_of
from ._precision import Dtypes


class Unknown(enum.Enum):
    """What a plan cannot know of a step's X, in words for its reason."""

    WIDTH = "the number of columns depends on the data"
    SPARSITY = "X may be sparse, which depends on the data, and then stays on the host"


class Data(NamedTuple):
    """What is known of X without reading its values."""

    place: Placement  # where the caller has it, or where a pipeline is sending it
    dtype: str | None = None  # in NumPy: float64, even if a device has narrowed it
    shape: tuple[int, ...] = ()
    sparse: bool = False
    frame: bool = False
    on_host: bool = False  # its values are on the host too, at no cost
    arrived: bool = True  # the whole array is in `place` already
    sharded: bool = False  # its rows are divided among several devices
    traced: bool = False  # jit, vmap or export is tracing it, so it has no values
    wants_gradient: bool = False
    subclass: bool = False  # such as a masked array, which only scikit-learn may read
    unknown: Unknown | None = None  # in a plan, what only a fit can tell of it
    staging: Any = None  # the accelerator's notes on it, which nothing here reads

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
    needs_codes: bool = False  # the device cannot compute with this fit's labels
    overwrites: bool = False  # copy=False
    failure: str | None = None  # why a call like it has just failed on the device
    later_steps: tuple[Any, ...] = ()  # each with its method, in its pipeline

    @property
    def device(self) -> Placement:
        """The device that holds the model, or else the place of X."""
        fitted = None if self.fitted_device is HOST else self.fitted_device
        return fitted or (self.X.place if self.X else HOST)


class Route(enum.Enum):
    """What is run."""

    METHOD = enum.auto()  # the method that was called
    DIRECT = enum.auto()  # the same, with nothing to move, cast or undo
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
    is_trivial: bool = False  # it takes no time, so reports show the next call's
    dtypes: Dtypes = Dtypes()
    offer: Offer | None = None  # the accelerator makes the call, in its own way
    peak_memory: int | None = None  # the bytes expected on the device, beyond X

    def batches(self, n_rows: int) -> int | None:
        """Return the number of batches on the device, or None for the host."""
        if self.place is HOST:
            return None
        return self.offer.count_batches(n_rows) if self.offer else 1


def fallback(reason: str, remedy: str = "") -> Decision:
    """Return the decision to give up X's device."""
    return Decision(HOST, reason, remedy, fallback=True)


def describe(X: Any, place: Placement) -> Data:
    """Return what can be known of X without reading its values."""
    if type(X) is np.ndarray:  # as below, but quickly
        return Data(place, dtype_of(X), X.shape, arrived=place is HOST)
    source = locate(X)
    shape = () if is_lazy(source) else example_shape(X)
    dtype, frame = dtype_of(X), False
    if dtype is None and library_of(X):
        dtype, frame = _frame_dtype(X), True
    elif isinstance(X, list | tuple):  # its first item speaks for the rest
        dtype = dtype_of(first_leaf(X)[0])
    return Data(
        place,
        dtype,
        shape,
        is_sparse(X),
        frame,
        arrived=source is place,
        sharded=layout_of(X) is not None,
        traced=is_traced(X),
        subclass=isinstance(X, np.ndarray) and type(X) is not np.memmap,
    )


def _frame_dtype(frame: Any) -> str | None:
    """Return the dtype of the array that a move makes of a frame of numbers."""
    try:
        if locate(frame) is not HOST:
            return np.result_type(*np.ravel(frame.dtypes)).name
        if move(frame[:1], HOST, "X", warn=False).dtype.kind not in "biuf":
            return None
        return str(move(telling_rows(frame), HOST, "X", warn=False).dtype.name)
    except (AttributeError, DeviceTransferError, LookupError, TypeError):
        return None


def telling_rows(frame: Any) -> Any:
    """Return a few rows of a frame that give the same dtype as the whole."""
    return _safe_indexing(frame, [0, *rows_with_nulls(frame)])


def _usable_kinds(third_party: bool) -> str:
    # Devices have few operations on unsigned and boolean arrays. But other people's
    # estimators may count on the values, so they get them if at all possible.
    return "biuf" if third_party else "if"


def is_usable_on_device(y: Any, third_party: bool) -> bool:
    """Tell whether labels are on a device already, in a dtype that it computes with."""
    place = locate(y)
    dtype = None if place is HOST else DTYPES.get(dtype_of(y) or "")
    return dtype is not None and dtype.kind in _usable_kinds(third_party)


def representation(labels: Array, place: Placement, third_party: bool) -> str:
    """Choose whether NumPy labels reach a device as ``"values"`` or ``"codes"``."""
    usable = labels.dtype.kind in _usable_kinds(third_party)
    return "values" if usable and fits_exactly(labels, place) else "codes"


def needs_codes(y: Any, place: Placement, third_party: bool) -> bool:
    """Tell whether labels in any container could reach a device only as codes."""
    if y is None:
        return False
    if locate(y) is not HOST:
        return not is_usable_on_device(y, third_party)
    try:
        return representation(labels_on_host(y, "y"), place, third_party) == "codes"
    except Refusal:  # they are no array, which is for the estimator to judge
        return True


def continues(estimator: Any, method: str) -> bool:
    """Tell whether a fit builds on an earlier one."""
    return method == "partial_fit" or (
        method in FITS and bool(state_of(estimator).get("warm_start"))
    )


def overwrites(estimator: Any, arguments: Mapping[str, Any]) -> bool:
    """Tell whether a parameter or an argument lets a call write to X."""
    given = state_of(estimator), arguments
    flags = [values[name] for values in given for name in COPY_FLAGS if name in values]
    return any(isinstance(flag, int | np.bool) and not flag for flag in flags)


def facts_of(
    estimator: Any,
    method: str,
    owner: type,
    third_party: bool,
    X: Data | None,
    y: Any,
    arguments: Mapping[str, Any],
    later_steps: tuple[Any, ...] = (),
) -> Facts:
    """Return the facts of a call. ``arguments`` are all of its arguments but X."""
    traits, state = traits_of(type(estimator)), state_of(estimator)
    origin = None if X is None else X.place
    fits, fitted = method in FITS, None
    if traits.kind is not Kind.FUNCTION and (not fits or continues(estimator, method)):
        fitted = fitted_device(estimator, third_party, origin)

    device = fitted if fitted not in (None, HOST) else X.place if X else HOST
    assert device is not None
    codes = False
    may_matter = device is not HOST and (not traits.is_sklearns or "cv" in state)
    if may_matter and tags_of(estimator).estimator_type == "classifier":
        if fits:
            codes = needs_codes(y, device, third_party)
        else:  # its own methods may want even numeric labels on the device
            codes = third_party and "classes_" in state
    return Facts(
        estimator,
        method,
        owner,
        third_party,
        X,
        arguments,
        fitted,
        codes,
        overwrites(estimator, arguments)
        and (third_party or method not in PREDICTIONS - FITS),
        later_steps=later_steps,
    )
