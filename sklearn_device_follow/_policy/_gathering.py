"""Gather the facts of a call, whether it is being made or only foretold."""

from collections.abc import Mapping
from typing import Any

from .. import _kernels
from .._arrays._backends import backend_of
from .._arrays._frames import library_of
from .._arrays._placement import HOST, Placement, locate
from .._arrays._sparse import is_sparse
from .._sklearn_compat.classes import COPY_FLAGS, FITS
from ._codes import needs_codes
from ._facts import Data, Facts
from ._fit_info import FIT_INFO, fitted_device, recorded_place
from ._kinds import Kind, state_of, tags_of, traits_of


def describe(
    X: Any, place: Placement, on_host: bool = False, was_frame: bool = False
) -> Data:
    """Return what can be known of X without reading its values."""
    backend = backend_of(X)
    if backend is not None:
        dtype = backend.dtype_name(X.dtype)
        shape = () if backend.lazy else tuple(X.shape)
        return Data(place, dtype, shape, backend.is_sparse(X), was_frame, on_host)
    frame = was_frame or bool(library_of(X))
    shape = tuple(getattr(X, "shape", None) or ())
    return Data(place, None, shape, is_sparse(X), frame, on_host)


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
) -> Facts:
    """Return the facts of a call. ``arguments`` are all of its arguments but X."""
    traits, state = traits_of(type(estimator)), state_of(estimator)
    origin, fits = X.place if X else None, method in FITS
    fitted = None
    if traits.kind is not Kind.FUNCTION and (not fits or continues(estimator, method)):
        fitted = fitted_device(estimator, third_party, origin)
    on_device = origin is not None and origin is not HOST
    follows_X = (
        on_device
        and not (fits or third_party)
        and fitted in (HOST, None)
        and _is_covered(estimator, method, arguments, fitted, origin)
    )
    info = state.get(FIT_INFO)
    if info and info.get("parked") and on_device and not (follows_X or third_party):
        fitted = recorded_place(info)  # its arrays go back there for this call

    codes = False
    place = fitted or origin or HOST
    may_matter = place is not HOST and (not traits.is_sklearns or "cv" in state)
    if may_matter and tags_of(estimator).estimator_type == "classifier":
        if fits:
            codes = needs_codes(y, place, third_party)
        else:  # its own methods may want even numeric labels on the device
            codes = third_party and "classes_" in state
    writes = overwrites(estimator, arguments)
    return Facts(
        estimator, method, owner, third_party, X, fitted, follows_X, codes, writes
    )


def _is_covered(
    estimator: Any,
    method: str,
    arguments: Mapping[str, Any],
    fitted: Placement | None,
    origin: Any,
) -> bool:
    # With no fitted arrays, scikit-learn's own code serves wherever it can.
    is_stateless = fitted is None and not origin._backend.immutable
    if is_stateless and tags_of(estimator).array_api_support:
        return False
    if any(locate(value) is not HOST for key, value in arguments.items() if key != "y"):
        return False
    return _kernels.supports(estimator, method, arguments)
