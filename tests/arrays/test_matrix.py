"""Every source against every target."""

import contextlib
import warnings

import numpy as np
import pytest

import sklearn_device_follow as sdf
from tests.arrays.sources import SOURCES, TARGETS, target_named
from tests.helpers import HOST, host


@pytest.fixture(params=TARGETS)
def target(request):
    place = target_named(request.param)
    wide = request.param == "jax-x64"
    with pytest.importorskip("jax").enable_x64() if wide else contextlib.nullcontext():
        yield place


def scribble(array):
    """Write to an array if it lets us."""
    with (
        contextlib.suppress(TypeError, ValueError, RuntimeError),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        array[...] = 1


def is_writable_array(source):
    if isinstance(source, np.ndarray):
        return source.flags.writeable
    if sdf.placement_of(source) is HOST:
        return type(source).__name__ in ("array", "memoryview", "bytearray")
    return sdf.placement_of(source).namespace != "jax"


def route(name, target):
    """Return what decides the route of a move: the source's library, and the target."""
    return name.partition("-")[0] if "-" in name else "host", target


@pytest.mark.covers(key=route)
@pytest.mark.parametrize("name", SOURCES)
def test_values_place_and_memory(name, target):
    build, expected = SOURCES[name]
    source = build()
    moved = sdf.move_to(target, source)
    assert sdf.placement_of(moved) == target
    np.testing.assert_array_equal(host(moved), expected)
    assert host(moved).shape == np.shape(expected)
    if np.asarray(expected).dtype.kind in "bi" and name not in ("torch-neg", "objects"):
        assert host(moved).dtype.kind in "biu"

    if name == "dask-masked" and moved is source:
        return  # a write to a lazy array only extends its graph
    scribble(sdf.move_to(target, source, copy=True))
    if not is_writable_array(source) and moved is not source:
        scribble(moved)
    np.testing.assert_array_equal(host(source), expected)

    if target.namespace == "jax" and is_writable_array(source):
        scribble(source)
        np.testing.assert_array_equal(host(moved), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
def test_cast_between_each_pair(placement_pair, dtype):
    source, target = placement_pair
    moved = sdf.move_to(target, sdf.move_to(source, [-3, 0, 100]), dtype=dtype)
    assert sdf.placement_of(moved) == target
    lacking = dtype not in target._backend.dtypes(target.device)
    assert host(moved).dtype == ("float32" if lacking else dtype)
    assert host(moved).tolist() == [-3, 0, 100]


def test_copy_false_shares_or_raises(placement_pair):
    source, target = placement_pair
    array = sdf.move_to(source, np.zeros(16, "float32"))
    try:
        moved = sdf.move_to(target, array, copy=False)
    except sdf.DeviceTransferError as error:
        message = str(error)
        assert source != target
        assert "copy=None" in message
        return
    if source.namespace == "jax":
        assert moved is array or not host(moved).flags.writeable
    else:
        array[...] = 1
        assert host(moved).tolist() == [1] * 16
