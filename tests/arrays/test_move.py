"""The call itself: places, routes, memory, gradients and tracing."""

import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import present_devices
from tests.arrays import stranger
from tests.arrays.sources import PLACES, SOURCES, target_named
from tests.helpers import HOST, host, need


def test_one_gives_an_array_and_several_a_tuple(device1):
    assert sdf.move_to(device1, None) is None
    assert sdf.placement_of(sdf.move_to(device1, [1])) == device1
    y, nothing, weights = sdf.move_to(device1, [1], None, [2])
    assert (host(y).tolist(), nothing, host(weights).tolist()) == ([1], None, [2])


def test_an_array_in_place_is_returned_itself(placement):
    X, y = sdf.move_to(placement, np.ones((2, 2)), [1, 2])
    with sdf.forbid_transfers():
        assert sdf.move_to(X, y) is y
        assert sdf.move_to(placement, y, dtype=y.dtype, copy=False, warn=True) is y
        assert sdf.move_to(X, y, copy=True) is not y


ROUTES = [
    ("numpy", "torch-cpu", "asarray"),
    ("strict-device1", "strict-device2", "asarray"),
    ("jax-cpu0", "jax-cpu1", "asarray"),
    ("sim-0", "sim-1", "asarray"),
    ("strict-cpu", "torch-cpu", "from_dlpack"),
    ("jax-cpu0", "torch-cpu", "from_dlpack"),
    ("stranger-near", "torch-cpu", "from_dlpack"),
    ("torch-cuda", "cupy", "from_dlpack"),
    ("cupy", "torch-cuda", "from_dlpack"),
    ("stranger-far", "torch-cpu", "host"),
    ("torch-lazy", "strict-device1", "host"),
    ("sim-0", "jax-cpu1", "host"),
    ("dask", "torch-cpu", "host"),
]


@pytest.mark.parametrize(
    ("source", "target", "route"), [r for r in ROUTES if set(r[:2]) <= set(PLACES)]
)
def test_routes(source, target, route):
    y = sdf.move_to(target_named(source), np.float32([1, 2]))
    with pytest.warns(sdf.DeviceTransferWarning) as caught:
        moved = sdf.move_to(target_named(target), y, warn=True)
    (message,) = [str(w.message) for w in caught]
    assert message.startswith("Moved y from")
    assert message.endswith(f"8 bytes (float32, shape (2,)) by route {route}.")
    assert host(moved).tolist() == [1, 2]


def test_torch_and_cupy_share_memory_and_order_their_streams(torch):
    cuda, cupy = need("torch-cuda"), need("cupy")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(10**7, device=cuda.device)
        for _ in range(100):
            tensor += 1
        with cupy.xp.cuda.Stream(non_blocking=True):
            array = sdf.move_to(cupy, tensor, copy=False)
            assert float(array.min()) == 100
    assert array.data.ptr == tensor.data_ptr()


class Unreadable(stranger.Array):
    """An array whose every way out fails with a given error."""

    def fail(self, *args, **kwargs):
        self.attempts += 1
        raise self.error

    __dlpack__ = to_device = fail


def unreadable(error):
    array = Unreadable(np.ones(2), stranger.Device(True))
    array.error, array.attempts = error, 0
    return array


def test_if_all_routes_fail_one_error_quotes_each(torch):
    with pytest.raises(
        sdf.DeviceTransferError, match="from_dlpack said.*host said.*jam"
    ):
        sdf.move_to(torch.ones(1), unreadable(OSError("jam")))


@pytest.mark.parametrize(
    "error", [MemoryError(), RuntimeError("CUDA out of memory"), KeyboardInterrupt()]
)
def test_out_of_memory_ends_the_move(torch, error):
    array = unreadable(error)
    with pytest.raises(type(error)):
        sdf.move_to(torch.ones(1), array)
    assert array.attempts == 1


def test_a_keyword_beats_the_context_which_beats_the_process(device1):
    sdf.set_config(warn_on_move=True)
    with pytest.warns(sdf.DeviceTransferWarning, match=r"Moved \[1\] from"):
        sdf.move_to(device1, [1])
    sdf.move_to(device1, [1], warn=False)
    with sdf.config_context(warn_on_move=False):
        sdf.move_to(device1, [1])
        with pytest.warns(sdf.DeviceTransferWarning, match=r"Moved arrays\[0\] from"):
            sdf.move_to(device1, *[[1]], warn=True)


def test_memory_is_shared_where_that_is_safe(torch):
    array = np.zeros(3)
    assert sdf.move_to(torch.ones(1), array).data_ptr() == array.ctypes.data
    tensor = torch.zeros(3)
    assert sdf.move_to(array, tensor).ctypes.data == tensor.data_ptr()
    with pytest.raises(sdf.DeviceTransferError, match="copy=False"):
        sdf.move_to(array, [1], copy=False)


def test_a_move_keeps_nothing_alive(placement):
    array = np.ones(3, "float32")
    reference = weakref.ref(array)
    with sdf.record_transfers() as log:
        sdf.move_to(placement, array)
    del array
    gc.collect()
    assert reference() is None
    assert len(log) == (placement != HOST)


@pytest.mark.parametrize(
    "device", present_devices(["torch-cpu", "torch-lazy", "sim-1", "cuda", "mps"])
)
def test_torch_to_torch_keeps_the_gradient(torch, device):
    y = torch.tensor([1.0, 2.0], dtype=torch.float64, requires_grad=True)
    (sdf.move_to(need(device), y, dtype="float32", copy=True) * 3).sum().backward()
    assert y.grad.tolist() == [3, 3]


def test_inside_jit(jax, torch):
    y = np.array([1.0, 2.0])
    X = sdf.move_to(need("jax-cpu1"), [10.0, 20.0])
    assert jax.jit(lambda X: X + sdf.move_to(X, y))(X).tolist() == [11, 22]
    assert jax.jit(lambda X: X + sdf.move_to(X, torch.ones(2)))(X).tolist() == [11, 21]
    assert jax.jit(lambda y: X + sdf.move_to(X, y))(y).tolist() == [11, 22]
    both = jax.jit(lambda X, y: X + sdf.move_to(X, y, dtype="float32"))
    assert both(X, np.array([1, 2], "int16")).tolist() == [11, 22]
    with pytest.raises(sdf.DeviceTransferError, match="being traced"):
        both(X, np.array([1, 2**24 + 1]))
    with pytest.raises(sdf.DeviceTransferError, match="outside the jit"):
        jax.jit(lambda X: sdf.move_to(y, X))(X)


def test_y_is_replicated_over_the_devices_of_a_sharded_X(jax):
    X = SOURCES["jax-sharded"][0]()
    y = sdf.move_to(X, [1.0, 1.0, 1.0])  # three does not divide over two devices
    assert y.sharding.is_fully_replicated
    assert y.devices() == X.devices()
    assert (X @ y).tolist() == [6, 15]


def test_jax_x64_is_read_at_each_call(jax):
    place = need("jax-cpu0")
    assert sdf.move_to(place, [1]).dtype == "int32"
    with jax.enable_x64():
        assert sdf.move_to(place, [2**40]).tolist() == [2**40]


@pytest.mark.parametrize(
    "X",
    [pd.DataFrame({"device": ["cuda"]}), scipy.sparse.eye_array(2), [[1]], np.ones(1)],
)
def test_containers_are_on_the_host(X, device1):
    assert sdf.placement_of(X) == HOST
    assert type(sdf.move_to(X, sdf.move_to(device1, [1]))) is np.ndarray


def test_placements_compare_hash_and_pickle(placement):
    found = sdf.placement_of(sdf.move_to(placement, [1]))
    assert {found, sdf.Placement(found.namespace, found.device)} == {placement}
    assert pickle.loads(pickle.dumps(found)) == placement
    assert placement != target_named("stranger-far")


def test_a_device_with_only_equality_pickles():
    far = target_named("stranger-far")
    assert pickle.loads(pickle.dumps(far)) == far != target_named("stranger-near")


@pytest.mark.parametrize("name", present_devices(["torch-lazy", "sim-0", "cuda"]))
def test_a_device_with_and_without_its_index_is_one_place(name):
    kind = need(name).device.type
    assert sdf.Placement("torch", kind) == sdf.Placement("torch", f"{kind}:0")


def test_cuda_without_a_gpu(torch):
    if torch.cuda.is_available():
        pytest.skip("needs a machine without CUDA")
    with pytest.raises(
        ValueError, match="'cuda' is not a torch device on this.*'auto'"
    ):
        sdf.Placement("torch", "cuda")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: sdf.Placement("troch"),
            ValueError,
            "'troch' cannot be imported.*torch",
        ),
        (lambda: sdf.Placement("json"), ValueError, "no array API library"),
        (lambda: sdf.Placement(3), ValueError, "namespace=3"),
        (lambda: sdf.Placement("numpy", "gpu"), ValueError, "device='gpu'.*'cpu'"),
        (lambda: sdf.Placement("array_api_strict", "x"), ValueError, "'device1'"),
        (
            lambda: sdf.move_to(HOST, [1], dtype="f33"),
            ValueError,
            "dtype='f33'.*float32",
        ),
        (lambda: sdf.move_to(HOST, [1], dtype=str), ValueError, "no numeric dtype"),
        (lambda: sdf.move_to(HOST, [1], copy="yes"), TypeError, "copy must be"),
        (lambda: sdf.move_to("cuda", [1]), TypeError, "pass Placement"),
        (lambda: sdf.move_to(None, [1]), TypeError, "reference X"),
        (lambda: sdf.move_to(HOST), TypeError, "nothing to move"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
