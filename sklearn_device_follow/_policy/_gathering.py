"""Gather the facts of a call, whether it is being made or only foretold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from .._arrays._devices import is_lazy
from .._arrays._frames import library_of, rows_with_nulls
from .._arrays._move import move
from .._arrays._nesting import first_leaf
from .._arrays._operations import dtype_of, example_shape, is_traced, layout_of
from .._arrays._placement import HOST, Placement, locate
from .._arrays._sparse import is_sparse
from .._sklearn_compat.classes import COPY_FLAGS, FITS, PREDICTIONS
from .._sklearn_compat.frames import frame_dtype
from ..exceptions import DeviceTransferError
from ._codes import needs_codes
from ._facts import Data, Facts
from ._fit_info import fitted_device, former_device
from ._kinds import Kind, state_of, tags_of, traits_of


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
    )


def _frame_dtype(frame: Any) -> str | None:
    """Return the dtype of the array that a move makes of a frame of numbers."""
    try:
        if locate(frame) is not HOST:
            return np.result_type(*np.ravel(frame.dtypes)).name
        if move(frame[:1], HOST, "X", warn=False).dtype.kind not in "biuf":
            return None
        return str(move(_telling_rows(frame), HOST, "X", warn=False).dtype.name)
    except (AttributeError, DeviceTransferError, LookupError, TypeError):
        return None


def _telling_rows(frame: Any) -> Any:
    """Return a few rows of a frame that give the same dtype as the whole."""
    return _safe_indexing(frame, [0, *rows_with_nulls(frame)])


def as_read_by(estimator: Any, method: str, X: Data, frame: Any) -> Data:
    """Describe a host frame with the dtype that scikit-learn would give it."""
    if not (X.frame and X.is_matrix):
        return X
    return X._replace(dtype=frame_dtype(estimator, method, _telling_rows(frame)))


def continues(estimator: Any, method: str) -> bool:
    """Tell whether a fit builds on an earlier one."""
    return method == "partial_fit" or (
        method in FITS and bool(state_of(estimator).get("warm_start"))
    )


def overwrites(estimator: Any, arguments: Mapping[str, Any]) -> bool:
    """Tell whether a parameter or an argument lets a call write to X."""
    state = state_of(estimator)
    return any(state.get(f) is False or arguments.get(f) is False for f in COPY_FLAGS)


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
    origin = None if X is None else HOST if X.offloaded else X.place
    fits, fitted, former = method in FITS, None, None
    if traits.kind is not Kind.FUNCTION and (not fits or continues(estimator, method)):
        fitted = fitted_device(estimator, third_party, origin)
        former = former_device(estimator)
    if X and X.offloaded and (former or fitted not in (None, HOST)):
        X = X._replace(place=HOST, offloaded=False)  # the user has chosen its device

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
        former,
        codes,
        overwrites(estimator, arguments)
        and (third_party or method not in PREDICTIONS - FITS),
        later_steps=later_steps,
    )
