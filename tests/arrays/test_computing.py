"""What a back end offers to the code that computes on its devices."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import sklearn_device_follow as sdf
from sklearn_device_follow._arrays._errors import (
    is_final,
    is_out_of_memory,
    note_device_loss,
)
from sklearn_device_follow._arrays._move import bring, move
from sklearn_device_follow._arrays._operations import detach, layout_of
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.helpers import host, need


def test_a_block_of_work_on_every_device(placement):
    backend, device = placement._backend, placement.device
    X = sdf.move_to(placement, np.float32([[1, 2], [3, 4]]))
    with backend.entered(device), backend.exact_arithmetic(device):
        product = detach(X) @ X
        backend.synchronize(device, [{1: product, "other": None}, "text"])
    assert sdf.placement_of(product) == placement
    assert host(product).tolist() == [[7, 10], [15, 22]]


def test_jax_works_on_the_entered_device_at_full_precision(jax):
    place = need("jax-cpu1")
    with jax.default_matmul_precision("bfloat16"), place._backend.entered(place.device):
        with place._backend.exact_arithmetic(place.device):
            assert jax.config.jax_default_matmul_precision == "highest"
        assert jax.numpy.ones(1).device == place.device


@pytest.fixture
def unusual_torch(torch):
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    yield torch
    torch.set_default_dtype(torch.float32)
    torch.set_float32_matmul_precision("highest")


def modes(torch):
    return torch.ones(1).dtype, torch.get_float32_matmul_precision()


def test_no_mode_of_torch_changes_a_result(unusual_torch):
    torch, place = unusual_torch, need("torch-cpu")
    X = torch.tensor([[1001.0]], dtype=torch.float32)
    with torch.autocast("cpu"):
        with place._backend.exact_arithmetic(place.device):
            assert (X @ X).item() == 1001**2
            assert modes(torch) == (torch.float32, "highest")
        assert (X @ X).dtype == torch.bfloat16
    assert modes(torch) == (torch.float64, "medium")


USES_OF_THE_DEFAULT = [
    lambda torch, n: torch.asarray([0.1, 2], device=n.device),
    lambda torch, n: torch.asarray(np.array([0.1])),
    lambda torch, n: torch.full((2,), 0.1, device=n.device),
    lambda torch, n: torch.linspace(0, 1, 7, device=n.device),
    lambda torch, n: torch.zeros(2, dtype=torch.float16),
    lambda torch, n: torch.where(n > 1, 0.1, 0.7),
    lambda torch, n: torch.where(n > 1, n, 0.7),
    lambda torch, n: torch.sqrt(n) + n / 3 + 1 / n + n * 0.1,
    lambda torch, n: n.half(),
    lambda torch, n: n.cpu().double(),
    lambda torch, n: n // 2,
]


@pytest.mark.parametrize("device", ["torch-cpu", "sim-no_float64"])
@pytest.mark.parametrize("default", ["float64", "float16"])
def test_the_default_dtype_changes_for_one_thread(unusual_torch, default, device):
    torch, place = unusual_torch, need(device)
    integers = sdf.move_to(place, [1, 2, 3001])
    torch.set_default_dtype(torch.float32)
    expected = [use(torch, integers) for use in USES_OF_THE_DEFAULT]
    torch.set_default_dtype(getattr(torch, default))
    with place._backend.exact_arithmetic(place.device), ThreadPoolExecutor() as pool:
        results = [use(torch, integers) for use in USES_OF_THE_DEFAULT]
        assert pool.submit(torch.ones, 1).result().dtype is getattr(torch, default)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(host(result), host(wanted), strict=True)


def test_exact_arithmetic_outlasts_the_thread_that_began_it(unusual_torch):
    torch, place = unusual_torch, need("torch-cpu")
    inside, leave = threading.Event(), threading.Event()

    def first():
        with place._backend.exact_arithmetic(place.device):
            inside.set()
            leave.wait()

    thread = threading.Thread(target=first)
    thread.start()
    inside.wait()
    with place._backend.exact_arithmetic(place.device):
        leave.set()
        thread.join()
        assert modes(torch) == (torch.float32, "highest")
    assert modes(torch) == (torch.float64, "medium")


def test_detach(torch):
    X = torch.ones(2)
    assert detach(X) is X
    assert not detach(X * torch.ones(1, requires_grad=True)).requires_grad


def test_a_probe_finds_what_a_device_lacks(torch):
    from sklearn_device_follow._arrays._backends.torch import _missing_linalg as probe

    assert not probe(torch.device("cpu"))
    need("sim-0")
    with SimulatedAccelerator(missing_operators=["eigh"]):
        assert probe.__wrapped__(need("sim-0").device) == {"eigh", "eigvalsh"}


@pytest.mark.parametrize("axes", ["Auto", "Explicit"])
def test_a_result_takes_the_row_sharding_of_X(jax, axes):
    devices, sharding = need("jax-mesh").device.mesh.devices, jax.sharding
    mesh = sharding.Mesh(devices, "rows", axis_types=(sharding.AxisType[axes],))
    X = jax.device_put(np.ones((2, 3)), sharding.NamedSharding(mesh, jax.P("rows")))
    place = sdf.placement_of(X)
    layout, rows = layout_of(X), np.eye(2, 5)
    for result in rows, scipy.sparse.csr_array(rows), sdf.move_to(place, rows):
        moved = move(result, place, "X", densify=True, layout=layout)
        assert [shard.data.shape for shard in moved.addressable_shards] == [(1, 5)] * 2
        assert sdf.placement_of(moved) == place
        np.testing.assert_array_equal(host(moved), rows)
    assert bring(np.ones(3), place, "X", layout=layout).is_fully_replicated
    assert host(bring(rows, need("strict-device1"), "X", layout=layout)).shape == (2, 5)
    assert layout_of(sdf.move_to(X, rows)) is None


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Invalid buffer size: 37.25 GB", "memory"),
        ("RESOURCE_EXHAUSTED: Out of memory", "memory"),
        ("CUDA error: device-side assert triggered", "sticky"),
        ("cudaErrorIllegalAddress: an illegal memory access was encountered", "sticky"),
        ("INTERNAL: CUDA_ERROR_LAUNCH_FAILED", "sticky"),
        ("invalid device ordinal\nCompile to enable device-side assertions.", None),
    ],
)
def test_errors_that_no_retry_mends(text, kind):
    error = ValueError("the fit failed")
    error.__cause__ = RuntimeError(text)
    note_device_loss(error)
    note_device_loss(error)
    assert is_final(error) == (kind is not None)
    assert is_out_of_memory(error) == (kind == "memory")
    assert len(getattr(error, "__notes__", ())) == (kind == "sticky")


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 33_000), (33_000, 2)),
        ((33_000,), (33_000,)),
        ((2, 3, 33_000), (2, 33_000, 2)),
    ],
)
def test_a_long_product_is_split_for_mps(left, right, torch):
    from sklearn_device_follow._arrays._backends._torch_modes import ShortProducts

    class Lengths(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if "matmul" in function.__name__:
                lengths.append(args[0].shape[-1])
            return function(*args, **(kwargs or {}))

    lengths = []
    a, b = (torch.rand(shape, dtype=torch.float64) for shape in (left, right))
    with Lengths(), ShortProducts():
        product = a @ b
    torch.testing.assert_close(product, a @ b)
    assert max(lengths) < 32_767
    assert sum(lengths) == 33_000
