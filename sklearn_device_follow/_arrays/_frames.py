"""Read the columns of pandas, polars and Arrow objects, importing none of them."""

from typing import Any, NamedTuple

import numpy as np

from ._backends import Array
from ._errors import Refusal


class Column(NamedTuple):
    """The values that are present, and where the missing ones were."""

    present: Array
    missing: Array | None = None


def library_of(value: Any) -> str | None:
    """Return the data frame library that an object belongs to, if any."""
    for cls in type(value).__mro__:
        root = cls.__module__.partition(".")[0]
        if root in _READERS:
            return root
    return None


def read(value: Any, library: str) -> Column | list[Column]:
    """Return the column of a series, or the columns of a frame."""
    return _READERS[library](value)


def rows_with_nulls(frame: Any) -> list[int]:
    """Return the first row with a null in each column that has one.

    A null changes the dtype of a frame's array, since integers have no NaN.
    """
    columns = read(frame, str(library_of(frame)))
    masks = [column.missing for column in columns] if isinstance(columns, list) else []
    return sorted({int(mask.argmax()) for mask in masks if mask is not None})


def _pandas(value: Any) -> Column | list[Column]:
    if getattr(value, "ndim", 0) == 2:
        dtypes = set(value.dtypes)
        if len(dtypes) <= 1 and all(isinstance(d, np.dtype) for d in dtypes):
            return Column(value.to_numpy())  # one block, often without a copy
        return [_pandas_column(column) for _, column in value.items()]
    if getattr(value, "ndim", 0) == 1:
        return _pandas_column(value)
    return Column(np.array(value, dtype=object))  # pd.NA, a Timestamp


def _pandas_column(column: Any) -> Column:
    if isinstance(column.dtype, np.dtype):
        return Column(column.to_numpy())
    if type(column.dtype).__name__ == "SparseDtype":
        raise Refusal(
            "it has sparse columns, and is never made dense silently. Call "
            ".sparse.to_dense() or .sparse.to_coo() first."
        )
    missing = np.asarray(column.isna())
    if missing.any():
        return Column(column[~missing].to_numpy(), missing)
    return Column(column.to_numpy())


def _polars(value: Any) -> Column | list[Column]:
    if hasattr(value, "get_columns"):
        return [_polars_column(column) for column in value.get_columns()]
    if not hasattr(value, "to_list"):
        raise Refusal("it is a lazy query, not data. Call .collect() first.")
    return _polars_column(value)


def _polars_column(column: Any) -> Column:
    missing = column.is_null().to_numpy() if column.null_count() else None
    present = column if missing is None else column.drop_nulls()
    # to_numpy panics on 128-bit integers, and makes floats of nested ones with nulls.
    if "128" in str(column.dtype) or column.dtype.is_nested():
        return Column(np.array(present.to_list(), dtype=object), missing)
    return Column(present.to_numpy(), missing)


def _arrow(value: Any) -> Column | list[Column]:
    if hasattr(value, "columns"):
        return [_arrow_column(column) for column in value.columns]
    if hasattr(value, "as_py"):
        return Column(np.array(value.as_py(), dtype=object))
    return _arrow_column(value)


def _arrow_column(column: Any) -> Column:
    if hasattr(column.type, "index_type"):  # a dictionary can hold nulls of its own
        column = column.cast(column.type.value_type)
    missing = None
    if column.null_count:
        missing = column.is_null().to_numpy(zero_copy_only=False)
        column = column.drop_null()
    if column.type.num_fields:
        return Column(np.array(column.to_pylist(), dtype=object), missing)
    return Column(column.to_numpy(zero_copy_only=False), missing)


_READERS = {"pandas": _pandas, "polars": _polars, "pyarrow": _arrow}
