"""Transfers made by other code, through each library."""

import gc
import inspect
import sys
import types
import weakref

import numpy as np
import pytest

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import present_devices
from tests.helpers import need, run_python

A = np.ones((2, 3), "float32")
UP, DOWN, ACROSS = "up", "down", "across"

# Each takes the library, the device, and a 2 x 3 float32 array on that device.
TORCH = {
    "to": (lambda t, d, x: t.from_numpy(A).to(d), UP, 24),
    "to-keyword": (lambda t, d, x: x.to(device="cpu", dtype=t.float32), DOWN, 24),
    "to-tensor": (lambda t, d, x: t.from_numpy(A).to(x), UP, 24),
    "cpu": (lambda t, d, x: x.cpu().numpy(), DOWN, 24),
    "copy_": (lambda t, d, x: x.copy_(t.from_numpy(A)), UP, 24),
    "item": (lambda t, d, x: x.sum().item(), DOWN, 4),
    "float": (lambda t, d, x: float(x.sum()), DOWN, 4),
    "tolist": (lambda t, d, x: x.tolist(), DOWN, 24),
    "numpy": (lambda t, d, x: x.numpy(force=True), DOWN, 24),
    "tensor": (lambda t, d, x: t.tensor([1, 2], device=d), UP, 16),
    "as_tensor": (lambda t, d, x: t.as_tensor(A, device=d), UP, 24),
    "asarray": (lambda t, d, x: t.asarray(A, device=d), UP, 24),
    "new_tensor": (lambda t, d, x: x.new_tensor(A), UP, 24),
}
STRICT = {
    "to_device": (lambda xp, d, x: x.to_device(xp.Device("device2")), ACROSS, 24),
    "asarray": (lambda xp, d, x: xp.asarray(A, device=d), UP, 24),
    "asarray-back": (lambda xp, d, x: xp.asarray(x, device=xp.Device()), DOWN, 24),
    "from_dlpack": (lambda xp, d, x: xp.from_dlpack(A, device=d), UP, 24),
    "export": (lambda xp, d, x: np.from_dlpack(x), DOWN, 24),
    "bool": (lambda xp, d, x: bool(xp.all(x > 0)), DOWN, 1),
}
JAX = {
    "device_put": (lambda j, d, x: j.device_put(A, d), UP, 24),
    "tree": (lambda j, d, x: j.device_put({"a": A, "b": x}, {"a": d, "b": d}), UP, 24),
    "asarray": (lambda j, d, x: j.numpy.asarray(A, device=d), UP, 24),
    "to_device": (lambda j, d, x: x.to_device(j.devices("cpu")[0]), ACROSS, 24),
    "device_get": (lambda j, d, x: j.device_get(x), DOWN, 24),
    "np.asarray": (lambda j, d, x: np.asarray(x), DOWN, 24),
    "np.array": (lambda j, d, x: np.array(x), DOWN, 24),
    "tolist": (lambda j, d, x: x.tolist(), DOWN, 24),
    "float": (lambda j, d, x: float(x.sum()), DOWN, 4),
}
CUPY = {
    "asarray": (lambda cp, d, x: cp.asarray(A), UP, 24),
    "asnumpy": (lambda cp, d, x: cp.asnumpy(x), DOWN, 24),
    "get": (lambda cp, d, x: x.get(), DOWN, 24),
}
DPNP = {
    "asarray": (lambda dp, d, x: dp.asarray(A, device=d), UP, 24),
    "asnumpy": (lambda dp, d, x: dp.asnumpy(x), DOWN, 24),
}
DASK = {
    "from_array": (lambda dask, d, x: dask.array.from_array(A), UP, 24),
    "asarray": (lambda dask, d, x: np.asarray(x), DOWN, 24),
}
CUDA = {**TORCH, "cuda": (lambda t, d, x: t.from_numpy(A).cuda(), UP, 24)}
TABLES = {
    "torch-lazy": TORCH,
    "sim-0": TORCH,
    "torch-cuda": CUDA,
    "strict-device1": STRICT,
}
TABLES |= {"jax-cpu1": JAX, "jax-gpu": JAX, "cupy": CUPY, "dpnp": DPNP, "dask": DASK}


@pytest.mark.parametrize(
    ("device", "case"),
    [(device, case) for device in present_devices(TABLES) for case in TABLES[device]],
)
def test_seen_once_at_its_line_and_forbidden(device, case):
    place = need(device)
    act, direction, nbytes = TABLES[device][case]
    arguments = sys.modules[place.namespace], place.device, sdf.move_to(place, A)
    with sdf.record_transfers() as log:
        act(*arguments)
    (transfer,) = log
    assert (transfer.target if direction == UP else transfer.origin) == str(place)
    assert transfer.nbytes == nbytes
    assert transfer.caller == (__file__, act.__code__.co_firstlineno)
    with pytest.raises(sdf.DeviceTransferError, match=str(transfer.caller.lineno)):
        with sdf.forbid_transfers():
            act(*arguments)
    with sdf.forbid_transfers(max_bytes=nbytes):
        act(*arguments)


def test_our_move_is_one_record(placement_pair):
    source, target = placement_pair
    y = sdf.move_to(source, A)
    with sdf.record_transfers() as log:
        line = inspect.currentframe().f_lineno + 1
        sdf.move_to(target, y)
    found = [
        (t.name, t.origin, t.target, t.shape, t.dtype, t.nbytes, t.caller) for t in log
    ]
    expected = ("y", str(source), str(target), (2, 3), "float32", 24, (__file__, line))
    assert found == ([expected] if source != target else [])


def test_work_in_place_is_no_transfer(placement):
    x, xp = sdf.move_to(placement, A), placement.xp
    with sdf.forbid_transfers():
        y = xp.astype(x + x, xp.int32)
        xp.asarray(y, device=placement.device)
        xp.zeros(3, device=placement.device)
        assert sdf.placement_of(sdf.move_to(x, x, dtype="int8")) == placement


def test_a_guard_stops_the_copy_before_it_happens(torch):
    x = torch.zeros(2, device=need("torch-lazy").device)
    with pytest.raises(sdf.DeviceTransferError), sdf.forbid_transfers():
        x.copy_(torch.ones(2))
    assert x.tolist() == [0, 0]


def test_a_record_holds_no_array(torch):
    x = torch.ones(2)
    reference = weakref.ref(x)
    with sdf.record_transfers() as log:
        x.to(need("torch-lazy").device)
    del x
    gc.collect()
    assert (len(log), reference()) == (1, None)


def test_nothing_stays_patched_after_an_error(torch, jax, device1):
    import joblib

    owners = [np, jax, jax.numpy, type(jax.numpy.ones(1)), joblib.Parallel, device1.xp]
    owners.append(type(device1.xp.ones(1)))
    gc.collect()  # a wrapper left by another test holds joblib
    before = [dict(vars(owner)) for owner in owners]

    def fail():
        with sdf.record_transfers(), sdf.forbid_transfers():
            assert jax.device_put is not before[1]["device_put"]
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    for owner, attributes in zip(owners, before, strict=True):
        assert all(vars(owner)[name] is value for name, value in attributes.items())
    assert not torch.overrides._get_current_function_mode_stack()


def test_watching_and_listing_devices_do_not_start_jax(jax):
    run_python("""
        import jax, numpy as np, sklearn_device_follow as sdf
        from jax._src.xla_bridge import backends_are_initialized
        from sklearn_device_follow.testing import available_devices

        devices = available_devices()
        with sdf.record_transfers() as log:
            sdf.move_to(devices["numpy"], [1.0])
            assert "jax-cpu1" in devices and not backends_are_initialized()
            np.asarray(jax.device_put(np.float32([1]), devices["jax-cpu1"].device))
        assert [transfer.target for transfer in log] == ["jax/cpu:1", "numpy/cpu"]
    """)


@pytest.mark.slow
def test_torch_compiles_a_whole_graph_inside_a_block(torch):
    def double(x):
        return x.to("cpu", torch.float64) * 2

    x = torch.ones(2)
    with sdf.record_transfers() as log:
        assert torch.compile(double, fullgraph=True, backend="eager")(x).sum() == 4
        x.to(need("torch-lazy").device)
    assert len(log) == 1


def test_a_library_that_cannot_be_watched_is_named(monkeypatch):
    module = types.ModuleType("novel_arrays")
    module.__array_namespace_info__ = None
    monkeypatch.setitem(sys.modules, "novel_arrays", module)
    with pytest.warns(sdf.DeviceTransferWarning, match="through novel_arrays were not"):
        with sdf.forbid_transfers():
            pass


def test_a_library_first_imported_in_a_worker_is_named():
    source = """
        import importlib, warnings, joblib, sklearn_device_follow as sdf
        task = joblib.delayed(lambda: bool(importlib.import_module("array_api_strict")))
        with warnings.catch_warnings(record=True) as caught, sdf.forbid_transfers():
            joblib.Parallel(2)([task()])
        print(["array_api_strict were not" in str(w.message) for w in caught])
    """
    assert run_python(source) == "[True]"


def test_a_library_imported_inside_the_block():
    source = """
        import warnings, sklearn_device_follow as sdf
        noting = warnings.catch_warnings(record=True)
        with noting as caught, sdf.record_transfers() as log:
            {}
            import array_api_strict as xp
            xp.asarray([1], device=xp.Device("device1"))
        print(len(log), ["array_api_strict were not" in str(w.message) for w in caught])
    """
    assert run_python(source.format("pass")) == "0 [True]"
    assert run_python(source.format("sdf.Placement('array_api_strict')")) == "1 []"
