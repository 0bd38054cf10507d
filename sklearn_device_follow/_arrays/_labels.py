"""Send labels to a device: as they are if it can hold them, else as codes."""

import itertools
import operator
import reprlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._backends import Array, backend_of
from ._containers import is_missing, read_container, stack
from ._dtypes import holds
from ._errors import Refusal, is_final, note_device_loss
from ._move import move, refused
from ._operations import is_dense_numeric
from ._placement import HOST, Placement, dtypes_at, locate, placement_of
from ._transfers._arguments import argument_name

_CHUNK = 4096  # labels hashed at once, few enough to stay in the processor's cache
_SAMPLED = 1000
_MISSING = "some labels are missing. Drop those rows, or give them a label first."


def move_labels_to(X_ref: Any, y: Any, *, classes: Any = None) -> tuple[Any, Any]:
    """Encode labels, and move the codes to the library and device of a reference.

    Parameters
    ----------
    X_ref : array-like or Placement
        The reference.
    y : array-like
        Strings, categories, booleans or numbers of any size, none of them missing.
    classes : array-like of shape (n_classes,), default=None
        Every possible label, once each, in the order that the codes are to follow. Give
        it when ``y`` may lack some, as in a batch or a test set. By default, the
        distinct labels of ``y``, sorted.

    Returns
    -------
    classes : numpy.ndarray of shape (n_classes,)
        The labels, on the host. Columns of a 2-D ``y`` share them.
    codes : array of the shape of ``y``
        Each label's index in ``classes``, beside ``X_ref``: int64, or the device's
        widest integer.

    Raises
    ------
    DeviceTransferError
        If a label is missing, or is not among ``classes``.

    Examples
    --------
    >>> from sklearn_device_follow import Placement, move_labels_to, move_to
    >>> device = Placement("array_api_strict", "device1")
    >>> classes, codes = move_labels_to(device, ["owl", "cat", "owl"])
    >>> classes.tolist(), codes.device
    (['cat', 'owl'], array_api_strict.Device('device1'))
    >>> classes[move_to(classes, codes)].tolist()
    ['owl', 'cat', 'owl']
    >>> _, codes = move_labels_to(device, ["owl"], classes=classes)
    >>> move_to(classes, codes).tolist()
    [1]
    """
    target = placement_of(X_ref)
    name = argument_name(1, default="y")
    known = None if classes is None else _checked_classes(classes)
    try:
        labels = stack(y)
        in_place = locate(labels) is target is not HOST
        found = _encode_in_place(labels, target) if in_place else None
        present, codes = found or encode(labels_on_host(labels, name))
        if known is not None:
            codes = _recode(codes, _codes_among(known, present))
    except Refusal as refusal:
        raise refused(refusal, y, target, name) from refusal.__cause__
    return present if known is None else known, move(codes, target, name, "int64")


def _checked_classes(classes: Any) -> Array:
    try:
        known = labels_on_host(classes, "classes")
        count = len(encode(known)[0])
    except Refusal as refusal:
        raise ValueError(f"classes cannot be used: {refusal}") from None
    if known.shape != (count,):
        raise ValueError(
            f"classes must list each label once, but it has shape {known.shape} and "
            f"{count} distinct labels. Pass np.unique(classes)."
        )
    return known


def _codes_among(known: Array, present: Array) -> Array:
    """Return the index in ``known`` of each label that is present."""
    if known.dtype.kind == present.dtype.kind and known.dtype.kind in "mM":
        # Dates need a common unit, or tolist gives objects that do not compare.
        unit = np.result_type(known, present)
        known, present = known.astype(unit), present.astype(unit)
    code_of = {label: code for code, label in enumerate(known.tolist())}
    if unseen := [label for label in present.tolist() if label not in code_of]:
        raise Refusal(
            f"it has the labels {reprlib.repr(unseen)}, which are not among classes="
            f"{reprlib.repr(list(code_of))}. Add them to classes, or drop those rows."
        )
    codes = [code_of[label] for label in present.tolist()]
    return np.array(codes, _code_dtype(len(known)))


def _recode(codes: Array, table: Array) -> Array:
    place = locate(codes)
    if place is HOST:
        return table[codes]
    xp, table = place.xp, move(table, place, "classes")
    with place._backend.entered(place.device):
        return xp.reshape(xp.take(table, xp.reshape(codes, (-1,))), codes.shape)


def _encode_in_place(y: Array, place: Placement) -> tuple[Array, Array] | None:
    """Spare integer labels a round trip, if their library can sort and search."""
    xp, backend = place.xp, place._backend
    if backend.lazy or backend_of(y) is None:
        return None
    if not backend._dtype_name(y.dtype).startswith("int"):
        return None
    try:
        with backend.entered(place.device):
            classes = xp.sort(xp.unique_values(y))
            codes = xp.reshape(xp.searchsorted(classes, xp.reshape(y, (-1,))), y.shape)
    except Exception as error:
        if is_final(error):
            note_device_loss(error)
            raise
        return None
    return move(classes, HOST, "classes"), codes


def labels_on_host(y: Any, name: str) -> Array:
    """Return labels from any container or device as a NumPy array."""
    y = stack(y)
    if locate(y) is not HOST:
        return move(y, HOST, name)
    return read_container(y, numeric=False).values


def some_labels(y: Any) -> Any:
    """Return about a thousand of the labels in a host container, in that container."""
    is_sequence = hasattr(y, "__getitem__") and not isinstance(y, Mapping)
    if locate(y) is not HOST or not is_sequence or getattr(y, "shape", None) == ():
        return y
    n_rows = y.shape[0] if hasattr(y, "shape") else len(y)
    return y[:: n_rows // _SAMPLED | 1]  # an odd step suits alternating labels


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
    try:
        distinct, numbers = _number_by_appearance(labels)
        if any(is_missing(item) or item != item for item in distinct):
            raise Refusal(_MISSING)
        order = sorted(range(len(distinct)), key=distinct.__getitem__)
    except TypeError as error:
        raise Refusal(
            f"its labels cannot be sorted ({error}). Use labels of one type, such as "
            "all strings or all integers."
        ) from error
    classes = np.empty(len(order), labels.dtype)
    classes[:] = [distinct[number] for number in order]
    code_of = np.argsort(order).astype(_code_dtype(len(order)))
    if numbers.itemsize == code_of.itemsize == 1:  # several times quicker than take
        table = code_of.tobytes().ljust(256)
        return classes, np.frombuffer(bytearray(numbers).translate(table), np.int8)
    return classes, code_of.take(numbers)


def _number_by_appearance(labels: Array) -> tuple[list[Any], Array]:
    """Return the distinct labels in order of appearance, and each label's index."""
    # pandas.factorize is no quicker, and ignores what follows a NUL in a string.
    number_of: dict[Any, int] = defaultdict(itertools.count().__next__)
    parts = [np.empty(0, np.uint8)]
    for start in range(0, len(labels), _CHUNK):
        items = labels[start : start + _CHUNK].tolist()
        found = operator.itemgetter(*items)(number_of)
        numbers = found if len(items) > 1 else (found,)
        if len(number_of) <= 256:
            parts.append(np.frombuffer(bytes(numbers), np.uint8))
        else:
            parts.append(np.fromiter(numbers, np.intp, len(items)))
    return list(number_of), np.concatenate(parts)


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
