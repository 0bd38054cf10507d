"""Dtypes, missing values and refusals."""

import datetime

import hypothesis.extra.numpy as hnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import sklearn_device_follow as sdf
from sklearn_device_follow._arrays import _cudf, _placement, _routes
from sklearn_device_follow._arrays._errors import Refusal
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.helpers import HOST, dtype_of, host, need, run_python

BIG = 2**53 + 1
DTYPES = [f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)]
DTYPES += ["bool", "float16", "float32", "float64", "complex64", "complex128"]


@st.composite
def awkward_arrays(draw):
    dtype = np.dtype(draw(st.sampled_from(DTYPES))).newbyteorder(
        draw(st.sampled_from("<>"))
    )
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4))
    array = draw(hnp.arrays(dtype, shape))
    steps = [slice(None, None, draw(st.sampled_from([1, -1, 2]))) for _ in shape]
    array = array[(*steps, ...)].transpose(draw(st.permutations(range(len(shape)))))
    array.flags.writeable = draw(st.booleans())
    return array


def narrowed(array, place):
    """Return what the contract says that a device holds, or None for a refusal."""
    if array.dtype.name in place._backend.dtypes(place.device) or array.itemsize < 8:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(f"{array.dtype.kind}{array.itemsize // 2}")
    if array.dtype.kind in "iu":
        return result if result.tolist() == array.tolist() else None
    parts = (np.real, np.imag)
    same = all(np.array_equal(np.isinf(f(result)), np.isinf(f(array))) for f in parts)
    return result if same else None


@pytest.mark.filterwarnings("ignore::sklearn_device_follow.PrecisionLossWarning")
@given(array=awkward_arrays())
def test_any_array_arrives_exactly_or_is_refused(placement, array):
    before, expected = array.copy(), narrowed(array, placement)
    if expected is None:
        with pytest.raises(sdf.DeviceTransferError, match=r"does not fit|overflow"):
            sdf.move_to(placement, array)
    else:
        moved = sdf.move_to(placement, array)
        assert sdf.placement_of(moved) == placement
        assert tuple(moved.shape) == array.shape
        np.testing.assert_array_equal(host(moved), expected)
    np.testing.assert_array_equal(array, before)


@pytest.mark.parametrize(
    "source", ["numpy", "torch-cpu", "torch-lazy", "strict-device1"]
)
@given(
    data=st.data(), have=st.sampled_from(DTYPES[:8]), want=st.sampled_from(DTYPES[:12])
)
def test_a_cast_never_changes_an_integer(source, data, have, want):
    array = data.draw(hnp.arrays(have, st.integers(1, 3)))
    with np.errstate(all="ignore"):
        possible = array.astype(want).tolist() == array.tolist()  # Python is exact
    place = need(source)
    if want not in place._backend.dtypes(place.device):
        place = HOST
    on_device = sdf.move_to(need(source), array)
    if possible:
        assert (
            host(sdf.move_to(place, on_device, dtype=want)).tolist() == array.tolist()
        )
    else:
        with pytest.raises(sdf.DeviceTransferError):
            sdf.move_to(place, on_device, dtype=want)


@pytest.mark.parametrize("target", ["jax-cpu1", "strict-no_x64"])
@pytest.mark.parametrize(
    "source", ["numpy", "torch-cpu", "torch-lazy", "strict-device1", "dask"]
)
@pytest.mark.parametrize(
    ("value", "cause"), [(2**31, "does not fit"), (1e300, "overflow")]
)
def test_no_wrap_around_and_no_infinity(source, target, value, cause):
    y = sdf.move_to(need(source), [value])
    with pytest.raises(sdf.DeviceTransferError, match=f"Cannot move y from .*{cause}"):
        sdf.move_to(need(target), y)


@pytest.mark.parametrize(
    "values", [[0.1], pl.Series([0.1]), 0.1, (0.1,), pa.array([0.1])]
)
def test_python_floats_are_float64(torch, values):
    assert sdf.move_to(torch.ones(1), values).dtype == torch.float64


def test_floats_keep_their_dtype_or_take_the_widest(torch, device1):
    half = torch.ones(2, dtype=torch.bfloat16)
    assert dtype_of(sdf.move_to(need("jax-cpu1"), half)) == "bfloat16"
    assert dtype_of(sdf.move_to(device1, half)) == "float64"
    assert dtype_of(sdf.move_to(need("strict-no_float64"), half)) == "float32"
    assert dtype_of(sdf.move_to(half, np.ones(2, "float16"))) == "float16"


@pytest.mark.parametrize("source", ["numpy", "torch-lazy"])
def test_rounding_warns_only_when_it_matters(source):
    narrow, place = need("strict-no_float64"), need(source)
    timestamps = 1.7e9 + np.arange(100.0)
    for lossy in (
        timestamps,
        np.c_[timestamps, np.ones(100)],
        [1e-60, 2e-60],
        [*timestamps, np.nan],
    ):
        with pytest.warns(sdf.PrecisionLossWarning, match="spread") as caught:
            sdf.move_to(narrow, sdf.move_to(place, lossy))
        assert [w.filename for w in caught] == [__file__]
    rng = np.random.default_rng(0)
    for fine in rng.normal(size=(50, 3)), [0.1] * 3, [np.nan, np.inf, 0.1], [np.nan]:
        moved = sdf.move_to(narrow, sdf.move_to(place, fine))
        np.testing.assert_array_equal(host(moved), np.float32(fine))


def test_dtype_takes_names_and_dtypes_of_any_library(torch, jax, device1):
    for dtype in (
        "float32",
        np.float32,
        torch.float32,
        jax.numpy.float32,
        device1.xp.float32,
    ):
        assert sdf.move_to(torch.ones(1), [0.5], dtype=dtype).dtype == torch.float32


@pytest.mark.parametrize(("have", "want"), [("float64", "float32"), ("int8", "int64")])
def test_the_cast_is_on_the_side_that_moves_fewer_bytes(device1, have, want):
    array = np.ones(100, have)
    up = sdf.move_to(device1, array)
    with sdf.record_transfers() as log:
        sdf.move_to(device1, array, dtype=want)
        sdf.move_to(HOST, up, dtype=want)
    assert [t.nbytes for t in log] == [
        100 * min(array.itemsize, np.dtype(want).itemsize)
    ] * 2


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (["a", "b"], "text.*move_labels_to"),
        (pd.Series(["a", None]), "text.*move_labels_to"),
        (pd.Series(["1", "2"], dtype="category"), "text"),
        (pl.Series(["a"]), "text"),
        (pa.array(["a"]), "text"),
        (np.array(["1.5"], object), "text"),
        (pd.DataFrame({"a": [1], "b": ["x"]}), "text"),
        ([1, "a"], "text"),
        (b"abc", "text"),
        ([[1, 2], [3]], "differ in length.*Pad"),
        (pl.Series([[1, 2], [3]]), "differ in length"),
        (np.array(["2020-01-01"], "datetime64[D]"), "dates.*Convert"),
        ([datetime.date(2020, 1, 1)], "dates"),
        (pd.Series(pd.date_range("2020", periods=2, tz="UTC")), "dates"),
        (
            pd.DataFrame({"a": [1], "b": pd.to_datetime(["2020"]).as_unit("ns")}),
            "dates",
        ),
        (pl.Series([datetime.timedelta(1), None]), "dates"),
        ({"a": 1}, "a dict is not an array"),
        ({1, 2}, "a set is not an array"),
        (iter([1]), "is not an array"),
        ([2**64], "does not fit in 64 bits"),
        ([2**63, -1], "does not fit in 64 bits"),
        ([BIG, 0.5], "would change"),
        ([BIG, None], "would change"),
        (pd.Series([BIG, pd.NA], dtype="Int64"), "would change.*missing"),
        (pl.Series([BIG, None]), "would change"),
        (pa.array([BIG, None]), "would change"),
        (np.ma.array([BIG, 1], mask=[0, 1]), "would change"),
        (pd.DataFrame({"a": [BIG], "b": [0.5]}), "would change"),
        (scipy.sparse.eye_array(2), "sparse.*toarray"),
        (pd.Series(pd.arrays.SparseArray([0, 1])), "sparse.*to_dense"),
    ],
)
def test_refusal_names_argument_places_cause_and_remedy(device1, y, cause):
    start = "^Cannot move y from numpy/cpu to array_api_strict/device1: .*"
    with pytest.raises(sdf.DeviceTransferError, match=start + cause):
        sdf.move_to(device1, None, y)


@pytest.mark.parametrize(
    "y", [pd.Series([2**24 + 1, None], dtype="Int64"), [2**24 + 1, 0.5]]
)
def test_integers_among_floats_survive_narrowing_too(y):
    with pytest.raises(sdf.DeviceTransferError, match="float32 would change"):
        sdf.move_to(need("strict-no_float64"), y)


@pytest.mark.parametrize(
    ("values", "dtype", "cause"),
    [
        ([0.5], "int64", "fractions"),
        ([np.nan], "int64", "NaN"),
        ([2.0**63], "int64", "does not fit"),
        ([2], "bool", "does not fit"),
        ([1j], "float64", "imaginary"),
    ],
)
def test_a_cast_that_would_change_values_is_refused(device1, values, dtype, cause):
    with pytest.raises(sdf.DeviceTransferError, match=cause):
        sdf.move_to(device1, values, dtype=dtype)


def test_a_meta_tensor_can_receive_and_cannot_send(placement):
    meta = need("torch-meta")
    empty = sdf.move_to(meta, sdf.move_to(placement, [1.0, 2.0]), dtype="float32")
    assert (empty.is_meta, empty.shape) == (True, (2,))
    with pytest.raises(sdf.DeviceTransferError, match="empty from torch/meta.*no data"):
        sdf.move_to(placement, empty)


def test_sparse_stays_sparse_on_the_host():
    matrix = scipy.sparse.coo_array([[0, 2.5]])
    assert sdf.move_to(pd.DataFrame(), matrix) is matrix
    cast = sdf.move_to(matrix, matrix, dtype="float32")
    assert (cast.format, cast.dtype, cast.toarray().tolist()) == (
        "coo",
        "f4",
        [[0, 2.5]],
    )


def test_a_dtype_that_one_library_lacks_is_cast_within_the_memory_they_share():
    gpu = need("sim-0")

    class Neighbour(sdf.Backend):
        def memory(self, device):
            return gpu._memory

    target = _placement.place(Neighbour("neighbour", np), "cpu")
    assert _placement.nearest_dtype(target, "bfloat16") == "float64"
    for want in "float64", "float32":  # the target's choice, and a caller's
        assert _routes.dtype_in_transit(gpu, target, "bfloat16", want) == want
    assert _routes.routes_between(gpu, target)[0][0] == "from_dlpack"


def test_the_columns_of_a_device_frame_are_read_with_nan_for_nulls():
    """CuDF needs a GPU, so pandas lends its columns the two names that we use."""

    class Column(pd.Series):
        _constructor = property(lambda self: Column)
        null_count = property(lambda self: self.isna().sum())
        to_cupy = pd.Series.to_numpy

    array = _cudf.to_array(Column([1, None], dtype="Int64"), HOST, None)
    np.testing.assert_array_equal(array, [1.0, np.nan], strict=True)
    with pytest.raises(Refusal, match="float32 would change"):
        _cudf.to_array(Column([2**24 + 1, None], dtype="Int64"), HOST, "float32")


def test_text_may_stay_on_the_host():
    assert sdf.move_to(HOST, pd.Series(["a", "b"])).tolist() == ["a", "b"]
    assert sdf.move_to(HOST, [1, "a"]).tolist() == [1, "a"]


def test_a_series_is_not_read_element_by_element(torch):
    class Unwalkable(pd.Series):
        def __iter__(self):
            raise AssertionError

        __getitem__ = __iter__

    assert sdf.move_to(torch.ones(1), Unwalkable([1.0, 2.0])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("first_column", "operators"), [(0, 40), (0.1, 40), (np.nan, 150)]
)
def test_a_cast_on_a_device_seldom_waits_for_it(first_column, operators):
    values = np.random.default_rng(0).random((20_000, 50))
    values[:, 0] = first_column
    X = sdf.move_to(need("sim-0"), values)
    with SimulatedAccelerator() as sim:
        moved = sdf.move_to(HOST, X, dtype="float32")
    assert sim.n_syncs <= 3
    assert sim.n_operators <= operators
    np.testing.assert_array_equal(moved, values.astype("float32"))


@pytest.mark.parametrize("source", ["numpy", "sim-0"])
def test_a_constant_is_still_checked(source):
    place = need(source)
    for rows in 2, 20:
        tiny, huge = sdf.move_to(
            place, *(np.full((rows, 2), v) for v in (1e-60, -1e60))
        )
        with pytest.warns(sdf.PrecisionLossWarning):
            sdf.move_to(place, tiny, dtype="float32")
        with pytest.raises(sdf.DeviceTransferError, match="overflow"):
            sdf.move_to(place, huge, dtype="float32")


def test_bfloat16_needs_no_jax(torch):
    run_python("""
        import sys, torch, sklearn_device_follow as sdf
        X = sdf.move_to(torch.ones(1), [0.5, 2.0**100], dtype="bfloat16")
        on_host = sdf.move_to([], X)
        assert (X.dtype, on_host.dtype) == (torch.bfloat16, "float32")
        assert on_host.tolist() == [0.5, 2.0**100]
        assert "ml_dtypes" not in sys.modules
    """)
