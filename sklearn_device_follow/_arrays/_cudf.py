"""Read cuDF's frames and series, which live on a GPU, without importing cuDF."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..exceptions import DeviceTransferWarning
from ._backends import Array
from ._backends._watching import ON_HOST, describe, where
from ._casting import cast
from ._config import setting
from ._dtypes import DTYPES
from ._errors import Refusal
from ._placement import Placement, dtypes_at, locate, nearest_dtype
from ._transfers._callers import warn_user
from ._transfers._observers import OBSERVERS, announced
from ._utils._reversible import assigned


def to_pandas(frame: Any, name: str, warn: bool | None) -> Any:
    """Download a frame with its index and column names."""
    return _download(frame, frame.to_pandas, name, warn)


def to_arrow(frame: Any, name: str, warn: bool | None) -> Any:
    """Download a frame's values. pandas would make floats of integers beside nulls."""
    options = {"preserve_index": False} if frame.ndim == 2 else {}
    return _download(frame, lambda: frame.to_arrow(**options), name, warn)


def _download(frame: Any, run: Callable[[], Any], name: str, warn: bool | None) -> Any:
    dtypes = {_dtype(column) for column in _columns(frame)}
    dtype = max(dtypes, key=lambda d: np.dtype(d).itemsize, default="float64")
    transfer = describe(frame, where(frame), ON_HOST, frame.shape, dtype, "host", name)
    with announced(transfer):
        result = run()
    if setting("warn_on_move") if warn is None else warn:
        warn_user(f"Moved {transfer}.", DeviceTransferWarning)
    return result


def to_array(frame: Any, target: Placement, requested: str | None) -> Array:
    """Return a new array of the values on the frame's own GPU, with NaN for nulls."""
    with assigned(OBSERVERS, ()):
        columns = [_decoded(column) for column in _columns(frame)]
        dtypes = {_dtype(column) for column in columns}
        if "object" in dtypes:
            raise Refusal(
                "it holds text, dates or other values that are no numbers. Use "
                "move_labels_to for labels, or encode the column first."
            )
        source = locate(frame)
        xp, backend = source.xp, source._backend
        if not columns:
            return xp.empty(frame.shape, dtype=xp.float64, device=source.device)
        common = np.result_type(*dtypes).name
        if DTYPES[common].kind != "f" and any(c.null_count for c in columns):
            common = "float64"
        final = nearest_dtype(target, requested or common)
        narrows = final != common and final in dtypes_at(source)
        arrays = []
        for column in columns:
            gaps = column.isna().to_cupy() if column.null_count else None
            zero = np.dtype(_dtype(column)).type(0)
            array = (column if gaps is None else column.fillna(zero)).to_cupy()
            if narrows and DTYPES[_dtype(column)].kind in "iu":
                cast(backend, array, final, [])  # which refuses to round an integer
            if _dtype(column) != common:
                array = cast(backend, array, common, [])
            arrays.append(array if gaps is None else xp.where(gaps, xp.nan, array))
        # A series' array is a view of memory that the series owns.
        return xp.stack(arrays, axis=1) if frame.ndim == 2 else backend.copy(arrays[0])


def _columns(frame: Any) -> list[Any]:
    if frame.ndim == 2:
        return [column for _, column in frame.items()]
    return [frame if hasattr(frame, "null_count") else frame.to_series()]


def _decoded(column: Any) -> Any:
    categories = getattr(column.dtype, "categories", None)
    return column if categories is None else column.astype(categories.dtype)


def _dtype(column: Any) -> str:
    dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
    is_number = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    return str(dtype.name) if is_number else "object"
