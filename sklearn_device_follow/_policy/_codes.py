"""Whether labels can reach a device as they are, or only as integer codes."""

from typing import Any

import numpy as np

from .._arrays._dtypes import DTYPES, holds
from .._arrays._errors import Refusal
from .._arrays._labels import labels_on_host
from .._arrays._operations import Array, dtype_of
from .._arrays._placement import HOST, Placement, dtypes_at, locate


def is_dense_numeric(value: Any) -> bool:
    """Tell whether a value is a NumPy array that a device could hold."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def fits_exactly(labels: Any, place: Placement) -> bool:
    """Tell whether a device can hold these NumPy labels without changing one."""
    if not is_dense_numeric(labels):
        return False
    available = dtypes_at(place)
    if any(holds(dtype, labels.dtype.name) for dtype in available):
        return True
    with np.errstate(all="ignore"):
        narrow = labels.astype(labels.dtype.kind + "4")
    return bool(np.array_equal(narrow, labels))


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
