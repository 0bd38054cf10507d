"""Every kind of thing that users hand to move_to, with the values that it holds."""

import array
import decimal
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import present_devices
from tests.arrays import stranger
from tests.helpers import need

NAN = float("nan")
FLOATS = [1.5, -2.25, 3.0, 0.0]
INTS = [3, 0, -7, 100]
GRID = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]
GAP = [1.0, NAN, 3.0]
COMPLEX = [1 + 2j, -3j]

PLACES = [*present_devices(), "stranger-near", "stranger-far"]
TARGETS = [*PLACES, *(["jax-x64"] if "jax-cpu1" in PLACES else [])]


def target_named(name):
    if name.startswith("stranger"):
        return sdf.Placement(stranger, stranger.Device(name.endswith("near")))
    return need("jax-cpu1" if name == "jax-x64" else name)


def _read_only(values):
    result = np.array(values)
    result.flags.writeable = False
    return result


def _memory_map():
    with tempfile.TemporaryFile() as file:
        file.write(np.array(FLOATS).tobytes())
        file.flush()
        return np.memmap(file, dtype=float, mode="r")


def _field():
    records = np.zeros(4, dtype=[("flag", "u1"), ("value", "f8")])
    records["value"] = FLOATS
    return records["value"]


def _torch(build):
    return lambda: build(pytest.importorskip("torch"))


def _on(name, values, then=lambda array: array):
    return lambda: then(sdf.move_to(target_named(name), np.array(values)))


def _sharded():
    jax = pytest.importorskip("jax")
    mesh = need("jax-mesh").device.mesh
    by_rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("all"))
    return jax.device_put(np.array(GRID, "float32"), by_rows)


def _dask(build):
    return lambda: build(pytest.importorskip("dask.array"))


SOURCES = {
    "reversed": (lambda: np.array(FLOATS)[::-1], FLOATS[::-1]),
    "reversed-single": (lambda: np.array([2.0])[::-1], [2.0]),
    "strided": (lambda: np.array(FLOATS)[::2], FLOATS[::2]),
    "fortran": (lambda: np.asfortranarray(GRID), GRID),
    "broadcast": (lambda: np.broadcast_to(FLOATS, (2, 4)), [FLOATS] * 2),
    "read-only": (lambda: _read_only(FLOATS), FLOATS),
    "memory-map": (_memory_map, FLOATS),
    "record-field": (_field, FLOATS),
    "big-endian": (lambda: np.array(FLOATS, ">f8"), FLOATS),
    "big-endian-int": (lambda: np.array(INTS, ">i4"), INTS),
    "masked": (lambda: np.ma.array([1, 2, 3], mask=[0, 1, 0]), GAP),
    "masked-nowhere": (lambda: np.ma.array(INTS), INTS),
    "masked-rows": (lambda: [np.ma.array([1, 2, 3], mask=[0, 1, 0])] * 2, [GAP] * 2),
    "0-d": (lambda: np.array(2.5), 2.5),
    "empty": (lambda: np.empty((0, 3)), np.empty((0, 3))),
    "objects": (lambda: np.array(INTS, object), INTS),
    "objects-mixed": (lambda: np.array([1, decimal.Decimal("2.5")], object), [1, 2.5]),
    "float16": (lambda: np.array(FLOATS, "float16"), FLOATS),
    "longdouble": (lambda: np.array(FLOATS, np.longdouble), FLOATS),
    "longlong": (lambda: np.array(INTS, np.longlong), INTS),
    "uint8": (lambda: np.array([0, 255], "uint8"), [0, 255]),
    "uint64": (lambda: np.array([0, 2**31 - 1], "uint64"), [0, 2**31 - 1]),
    "bool": (lambda: np.array([True, False]), [True, False]),
    "complex": (lambda: np.array(COMPLEX), COMPLEX),
    "numpy-scalar": (lambda: np.float32(2.5), 2.5),
    "list": (lambda: list(FLOATS), FLOATS),
    "list-nested": (lambda: [list(row) for row in GRID], GRID),
    "list-none": (lambda: [1, None, 3], GAP),
    "list-empty": (list, []),
    "tuple": (lambda: tuple(INTS), INTS),
    "range": (lambda: range(4), [0, 1, 2, 3]),
    "scalar": (lambda: 7, 7),
    "array.array": (lambda: array.array("d", FLOATS), FLOATS),
    "memoryview": (lambda: memoryview(array.array("i", INTS)), INTS),
    "bytearray": (lambda: bytearray([1, 2]), [1, 2]),
    "series": (lambda: pd.Series(FLOATS, index=[9, 9, "a", 0]), FLOATS),
    "index": (lambda: pd.Index(INTS), INTS),
    "range-index": (lambda: pd.RangeIndex(3), [0, 1, 2]),
    "Int64": (lambda: pd.Series(INTS, dtype="Int64"), INTS),
    "Int64-NA": (lambda: pd.Series([1, pd.NA, 3], dtype="Int64"), GAP),
    "boolean-NA": (lambda: pd.Series([True, pd.NA], dtype="boolean"), [1, NAN]),
    "extension-array": (lambda: pd.array([1.0, None, 3.0], dtype="Float32"), GAP),
    "pandas-arrow": (lambda: pd.Series([1, None, 3], dtype="int64[pyarrow]"), GAP),
    "categories": (lambda: pd.Series(INTS, dtype="category"), INTS),
    "categories-NA": (lambda: pd.Series([1, None, 3], dtype="category"), GAP),
    "frame": (lambda: pd.DataFrame(GRID, columns=["device", "dtype", "shape"]), GRID),
    "frame-mixed": (
        lambda: pd.DataFrame(
            {"a": [True, False], "b": pd.array([2, None]), "c": [0.5, 1.5]}
        ),
        [[1, 2, 0.5], [0, NAN, 1.5]],
    ),
    "polars": (lambda: pl.Series(FLOATS), FLOATS),
    "polars-null": (lambda: pl.Series([1, None, 3]), GAP),
    "polars-bool-null": (lambda: pl.Series([True, None]), [1, NAN]),
    "polars-int128": (lambda: pl.Series(INTS, dtype=pl.Int128), INTS),
    "polars-frame": (lambda: pl.DataFrame(GRID, orient="row"), GRID),
    "arrow": (lambda: pa.array(INTS), INTS),
    "arrow-chunked": (lambda: pa.chunked_array([[1, None], [3]]), GAP),
    "arrow-dictionary": (lambda: pa.array([1, None, 3]).dictionary_encode(), GAP),
    "arrow-table": (
        lambda: pa.table({"a": [1, 2], "b": [0.5, 1.0]}),
        [[1, 0.5], [2, 1]],
    ),
    "torch-grad": (_torch(lambda t: t.tensor(FLOATS, requires_grad=True) * 1), FLOATS),
    "torch-bfloat16": (_torch(lambda t: t.tensor(FLOATS, dtype=t.bfloat16)), FLOATS),
    "torch-conj": (_torch(lambda t: t.tensor(COMPLEX).conj()), np.conj(COMPLEX)),
    "torch-neg": (_torch(lambda t: t.tensor(COMPLEX).conj().imag), [-2, 3]),
    "torch-view": (_torch(lambda t: t.tensor(GRID).T[1:]), np.transpose(GRID)[1:]),
    "torch-expanded": (_torch(lambda t: t.tensor(FLOATS).expand(2, 4)), [FLOATS] * 2),
    "torch-uint32": (_torch(lambda t: t.tensor([0, 9], dtype=t.uint32)), [0, 9]),
    "jax-bfloat16": (_on("jax-cpu1", FLOATS, lambda a: a.astype("bfloat16")), FLOATS),
    "numpy-bfloat16": (
        _on("jax-cpu0", FLOATS, lambda a: np.asarray(a.astype("bfloat16"))),
        FLOATS,
    ),
    "jax-sharded": (_sharded, GRID),
    "dask-masked": (_dask(lambda da: da.ma.masked_equal(da.arange(1.0, 4.0), 2)), GAP),
    "dask-unsized": (_dask(lambda da: da.arange(4)[da.arange(4) > 1]), [2, 3]),
}
for _name in PLACES:
    SOURCES[f"{_name}-floats"] = _on(_name, GRID), GRID
    SOURCES[f"{_name}-ints"] = _on(_name, INTS), INTS
_FLIPPABLE = ["strict-cpu", "strict-device1", "cupy", "dpnp"]
for _name in *present_devices(_FLIPPABLE), "stranger-near":
    SOURCES[f"{_name}-flipped"] = _on(_name, FLOATS, lambda a: a[::-1]), FLOATS[::-1]
