"""Send labels of any kind to a device as integer codes."""

from typing import Any

import numpy as np

from .._transfers._callers import argument_name
from ._backends import Array
from ._containers import is_missing, read_container
from ._errors import Refusal, is_final
from ._move import move, refused
from ._placement import HOST, Placement, locate, placement_of

_MISSING = "some labels are missing. Drop those rows, or give them a label first."


def move_labels_to(X_ref: Any, y: Any) -> tuple[Any, Any]:
    """Encode labels, and move the codes to the library and device of a reference.

    Parameters
    ----------
    X_ref : array-like or Placement
        The reference.
    y : array-like
        Strings, categories, booleans or numbers of any size, none of them missing.

    Returns
    -------
    classes : numpy.ndarray of shape (n_classes,)
        The distinct labels, sorted, on the host. Columns of a 2-D ``y`` share them.
    codes : array of the shape of ``y``
        Each label's index in ``classes``, beside ``X_ref``: int64, or the device's
        widest integer.

    Examples
    --------
    >>> from sklearn_device_follow import Placement, move_labels_to, move_to
    >>> device = Placement("array_api_strict", "device1")
    >>> classes, codes = move_labels_to(device, ["owl", "cat", "owl"])
    >>> classes.tolist(), codes.device
    (['cat', 'owl'], array_api_strict.Device('device1'))
    >>> classes[move_to(classes, codes)].tolist()
    ['owl', 'cat', 'owl']
    """
    target, source = placement_of(X_ref), locate(y)
    name = argument_name(1, y, default="y")
    try:
        if source is target is not HOST and (found := _encode_in_place(y, source)):
            return found
        classes, codes = encode(labels_on_host(y, name))
    except Refusal as refusal:
        raise refused(refusal, y, target, name) from refusal.__cause__
    return classes, move(codes, target, name, "int64")


def _encode_in_place(y: Array, place: Placement) -> tuple[Array, Array] | None:
    """Spare integer labels a round trip, if their library can sort and search."""
    xp, backend = place.xp, place._backend
    if backend.lazy or not backend.dtype_name(y.dtype).startswith("int"):
        return None
    try:
        classes = xp.sort(xp.unique_values(y))
        codes = xp.reshape(xp.searchsorted(classes, xp.reshape(y, (-1,))), y.shape)
    except Exception as error:
        if is_final(error):
            raise
        return None
    return move(classes, HOST, "classes"), codes


def labels_on_host(y: Any, name: str) -> Array:
    """Return labels from any container or device as a NumPy array."""
    if locate(y) is not HOST:
        return move(y, HOST, name)
    return read_container(y, numeric=False).values


def encode(labels: Array) -> tuple[Array, Array]:
    """Return the sorted distinct labels, and codes in the narrowest integer dtype."""
    flat = labels.ravel()
    if labels.dtype.kind in "OUST":
        classes, codes = _encode_by_hashing(flat)
    else:
        classes = np.unique(flat)
        if np.any(classes != classes):
            raise Refusal(_MISSING)
        codes = np.searchsorted(classes, flat).astype(_code_dtype(len(classes)))
    return classes, codes.reshape(labels.shape)


def _code_dtype(n_classes: int) -> Any:
    return np.min_scalar_type(-max(n_classes, 1))


def _encode_by_hashing(labels: Array) -> tuple[Array, Array]:
    items = labels.tolist()
    try:
        distinct = set(items)
        if any(is_missing(item) or item != item for item in distinct):
            raise Refusal(_MISSING)
        code_of = {item: code for code, item in enumerate(sorted(distinct))}
    except TypeError as error:
        raise Refusal(
            f"its labels cannot be sorted ({error}). Use labels of one type, such as "
            "all strings or all integers."
        ) from error
    classes = np.empty(len(code_of), labels.dtype)
    classes[:] = list(code_of)
    codes = map(code_of.__getitem__, items)
    return classes, np.fromiter(codes, _code_dtype(len(classes)), len(items))
