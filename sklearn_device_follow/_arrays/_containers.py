"""Make one array of a container, without changing a value.

Host data gives a NumPy array. A list of device arrays is stacked on their device.
"""

import datetime
import numbers
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from ..exceptions import DeviceTransferError
from . import _frames
from ._backends import Array, backend_of
from ._casting import cast, check_integers
from ._dtypes import DTYPES, dtype_name, in_numpy
from ._errors import Refusal, is_final
from ._frames import Column
from ._nesting import first_leaf, leaves
from ._placement import HOST, locate, locate_items
from ._transfers._observers import OBSERVERS
from ._utils._reversible import assigned

_RAGGED = "its rows differ in length. Pad them, or move each row by itself."


class HostData(NamedTuple):
    """A container's values."""

    values: Array
    private: bool = False  # nobody else holds this memory
    # Integers that became floats beside floats or NaN. They must survive later casts.
    integers: tuple[Array, ...] = ()


def read_container(value: Any, *, numeric: bool) -> HostData:
    """Read a container. Unless ``numeric``, text and other objects may stay."""
    data = _read(value)
    if numeric and data.values.dtype.kind == "O":
        return _from_objects(data.values) or _refuse(data.values)
    if numeric and dtype_name(data.values.dtype) not in DTYPES:
        return _refuse(data.values)
    return data


def is_missing(item: Any) -> bool:
    """Tell whether an object stands for a missing value, NaN aside."""
    pandas = sys.modules.get("pandas")
    return item is None or item is np.ma.masked or bool(pandas and item is pandas.NA)


def _read(value: Any) -> HostData:
    if isinstance(value, np.ma.MaskedArray):
        missing = np.ma.getmaskarray(value)
        if missing.dtype.kind == "b" and missing.any():
            return _join([Column(value.compressed(), missing)], stack=False)
    if isinstance(value, np.ndarray):
        return HostData(np.asarray(value))
    if isinstance(value, list | tuple | range | numbers.Number | str | bytes):
        return _from_python(value)
    if library := _frames.library_of(value):
        columns = _frames.read(value, library)
        if isinstance(columns, list):
            return _join(columns, stack=True)
        return _join([columns], stack=False)
    if not isinstance(value, Mapping | Set | Iterator):
        values = np.asarray(value)  # buffers, and objects with __array__
        if values.ndim or values.dtype.kind != "O":
            return HostData(values)
        if isinstance(value, datetime.date | datetime.timedelta):
            return HostData(values, private=True)
    raise Refusal(
        f"a {type(value).__name__} is not an array. Pass a list, an array or a data "
        "frame of its values."
    )


def _from_python(value: Any) -> HostData:
    first_leaf(value)  # NumPy can take for ever to refuse a list that holds itself
    try:
        values = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        if is_final(error):
            raise
        places = sorted({str(locate(item)) for item in leaves(value)})
        if len(places) > 1:
            raise Refusal(
                f"its items are in several places ({', '.join(places)}). Move them to "
                "one first."
            ) from error
        raise Refusal(_RAGGED) from error
    kind = values.dtype.kind
    if values.ndim > 1 and np.ma.MaskedArray in set(map(type, value)):
        return _read(np.ma.stack(value))
    # NumPy makes floats of large integers beside floats or of mixed sign, and text of
    # numbers beside text. Only then is a look at each element worth its time.
    large = kind in "fc" and values.size and _magnitude(values.real) >= 2**24
    if values.ndim and (large or kind in "US"):
        flat = value if values.ndim == 1 else np.array(value, dtype=object).flat
        types = set(map(type, flat))
        if large and any(issubclass(cls, numbers.Integral) for cls in types):
            exact = _from_objects(np.array(value, dtype=object))
            return exact or HostData(values, private=True)
        if not large and not all(issubclass(cls, str | bytes) for cls in types):
            values = np.array(value, dtype=object)
    return HostData(values, private=True)


def _magnitude(floats: Array) -> float:
    return float(max(np.fmax.reduce(floats, None), -np.fmin.reduce(floats, None)))


def _from_objects(objects: Array) -> HostData | None:
    """Make numbers of an object array, or return None if it holds anything else."""
    items = objects.ravel().tolist()
    missing = np.fromiter(map(is_missing, items), bool, len(items))
    if missing.any():
        items = [item for item in items if not is_missing(item)]
    types = set(map(type, items))
    if np.timedelta64 in types or not all(
        issubclass(cls, numbers.Number | np.bool) for cls in types
    ):
        return None
    whole = [int(item) for item in items if isinstance(item, numbers.Integral)]
    integers = _integer_array(whole)
    if types and types <= {bool, np.bool}:
        present = np.array(items, dtype=bool)
    elif items and all(issubclass(cls, numbers.Integral | np.bool) for cls in types):
        present = _integer_array([int(item) for item in items])
    else:
        check_integers(integers, "float64")
        is_complex = any(issubclass(c, complex | np.complexfloating) for c in types)
        present = np.array(items, dtype=complex if is_complex else float)
    if missing.any():
        values = _join([Column(present, missing)], stack=False).values
    else:
        values = present
    became_floats = (integers,) if values.dtype.kind in "fc" else ()
    return HostData(values.reshape(objects.shape), True, became_floats)


def _integer_array(items: Sequence[int]) -> Array:
    low, high = min(items, default=0), max(items, default=0)
    for name in "int64", "uint64":
        if DTYPES[name].low <= low and high <= DTYPES[name].high:
            return np.array(items, dtype=name)
    raise Refusal(
        f"its integers run from {low} to {high}, which does not fit in 64 bits. "
        "Rescale them, or use move_labels_to if they are labels."
    )


def _join(columns: list[Column], *, stack: bool) -> HostData:
    """Give columns one dtype, with NaN for what is missing."""
    if not stack and columns[0].missing is None:
        view = columns[0].present.view()
        view.flags.writeable = False  # the frame owns this memory
        return HostData(view)
    if not columns:
        return HostData(np.empty((0, 0)), private=True)

    dtypes = [column.present.dtype for column in columns]
    gaps = any(column.missing is not None for column in columns)
    if all(dtype.kind in "biufc" for dtype in dtypes):
        dtype = np.result_type(*dtypes)
        if gaps and dtype.kind in "biu":
            dtype = np.dtype(float)
    elif len(set(dtypes)) == 1 and not gaps:
        dtype = dtypes[0]
    else:
        dtype = np.dtype(object)
    integers = tuple(
        column.present
        for column in columns
        if column.present.dtype.kind in "iu" and dtype.kind in "fc"
    )
    for present in integers:
        check_integers(present, dtype.name)

    first = columns[0]
    shape = first.present.shape if first.missing is None else first.missing.shape
    if any(column.present.ndim != 1 for column in columns):
        raise Refusal("it has a column of lists. Expand that into columns first.")
    values = np.empty((len(columns), *shape), dtype)
    for index, (present, missing) in enumerate(columns):
        row = values[index, ...]
        if dtype.kind == "O" and present.dtype.kind in "mM":
            # As dates and durations, not as integers.
            present = np.array(list(present), dtype=object)
        if missing is None:
            row[...] = present
        else:
            row[missing] = np.nan
            row[~missing] = present
    return HostData(values.T if stack else values[0, ...], True, integers)


def _refuse(values: Array) -> HostData:
    item: Any = values.dtype.type
    if values.dtype.kind == "O":
        item = next(
            type(item)
            for item in values.flat
            if isinstance(item, np.timedelta64)
            or not (isinstance(item, numbers.Number | np.bool) or is_missing(item))
        )
    if issubclass(item, str | bytes):
        raise Refusal(
            "it holds text, and a device holds only numbers. Use move_labels_to for "
            "labels, or encode the column first."
        )
    if issubclass(
        item,
        (
            np.datetime64,
            np.timedelta64,
            datetime.date,
            datetime.time,
            datetime.timedelta,
        ),
    ):
        raise Refusal(
            "it holds dates or durations, and a device holds only numbers. Convert "
            "them first, for instance to seconds since the earliest."
        )
    if issubclass(item, list | tuple | np.ndarray):
        raise Refusal(
            "its elements are sequences, or its rows differ in length. Stack or pad "
            "them, or move each row by itself."
        )
    raise Refusal(
        f"it holds {item.__name__} objects, and a device holds only numbers. Convert "
        "them to numbers first."
    )


def stacked(value: Any) -> Any:
    """Stack nested lists of arrays of one shape and device. Return all else as is."""
    try:
        return stack(value)
    except Refusal as refusal:
        raise DeviceTransferError(
            f"Cannot make an array of this {type(value).__name__}: {refusal}"
        ) from None


def stack(value: Any) -> Any:
    """Do as ``stacked``, and leave it to the caller to name the value in a refusal."""
    if not isinstance(value, list | tuple) or (place := locate_items(value)) is HOST:
        return value
    first, lengths = first_leaf(value)
    arrays: list[Any] = [value]
    for length in lengths:
        if any(not isinstance(a, list | tuple) or len(a) != length for a in arrays):
            return value
        arrays = [item for items in arrays for item in items]
    backend = place._backend
    if any(backend_of(a) is not backend or a.shape != first.shape for a in arrays):
        return value
    with (
        assigned(OBSERVERS, ()),
        backend.entered(place.device),
        backend.exact_arithmetic(place.device),
    ):
        names = [backend._dtype_name(array.dtype) for array in arrays]
        if len(set(names)) > 1:  # torch would round int64 beside float32
            common = np.result_type(*map(in_numpy, set(names)))
            dtype = backend.nearest_dtype(place.device, common.name)
            arrays = [cast(backend, array, dtype, []) for array in arrays]
        result = place.xp.stack(arrays)
        if len(lengths) > 1:
            result = place.xp.reshape(result, (*lengths, *first.shape))
    return result
