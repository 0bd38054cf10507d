"""The simulated accelerator is as strict as a GPU, and as right as the CPU."""

import copy
import pickle

import numpy as np
import pytest

import sklearn_device_follow as sdf
from sklearn_device_follow._arrays._placement import free_memory
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.helpers import HOST, host, need, run_python

VALUES = np.float32([[4, 1, 0], [1, 3, 1], [0, 1, 2]])
SIMULATED = ["sim-0", "sim-1", "sim-no_float64"]


@pytest.fixture
def X():
    return sdf.move_to(need("sim-0"), VALUES)


def write_through_views(torch, X):
    X.T[1:].unbind()[0].mul_(2)
    X[X > 3] = 0
    X.t_().unsqueeze_(0)
    return X


def swap_data(torch, X):
    X.data = X[1:] * 2
    return X + 1


def infer(torch, X):
    with torch.inference_mode():
        result = torch.linalg.solve(X.to(X.device, copy=True), X[0]) @ X
        return result[:2].add_(X[0, 0].item())


def train(torch, X):
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1).to(X.device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        (model(X).square() + model(X)).mean().backward()
        optimizer.step()
    return pickle.loads(pickle.dumps(copy.deepcopy(model)))(X)


PROGRAMS = {
    "arange": lambda t, X: t.arange(3, device=X.device) + t.eye(3, device=X.device),
    "tensor": lambda t, X: t.tensor([1.0, 2, 3], device=X.device) * X,
    "asarray": lambda t, X: t.asarray(VALUES, device=X.device, copy=True) @ X,
    "cpu-operands": lambda t, X: X[t.tensor([2, 0])] * t.tensor(2.0),
    "svd": lambda t, X: t.linalg.svd(X).S,
    "unique": lambda t, X: t.unique(X, return_counts=True)[1],
    "out": lambda t, X: t.add(X, 1, out=X.new_empty(0)),
    "conj": lambda t, X: (X * 1j).conj().imag + (X * 1j).conj(),
    **{f.__name__: f for f in (write_through_views, swap_data, infer, train)},
}


@pytest.mark.parametrize("name", SIMULATED)
@pytest.mark.parametrize("program", PROGRAMS)
def test_results_are_the_cpus(torch, name, program):
    place, run = need(name), PROGRAMS[program]
    result = run(torch, sdf.move_to(place, VALUES))
    assert sdf.placement_of(result) == place
    expected = host(run(torch, torch.tensor(VALUES)))
    np.testing.assert_allclose(host(result), expected, rtol=1e-6, strict=True)


def test_it_refuses_what_a_gpu_refuses(torch, X):
    on_cpu, other = torch.tensor(VALUES), sdf.move_to(need("sim-1"), X)
    for mix in (
        lambda: X + on_cpu,
        lambda: X @ other,
        lambda: torch.cat([on_cpu, X]),
        lambda: on_cpu[X > 0],
        lambda: torch.tensor(0.0).add_(X.sum()),
    ):
        with pytest.raises(RuntimeError, match="same device"):
            mix()
    with pytest.raises(TypeError, match="can't convert sim:0"):
        np.asarray(X)
    with pytest.raises(BufferError):
        np.from_dlpack(X)
    with pytest.raises(TypeError, match="float64"):
        sdf.move_to(need("sim-no_float64"), X).double()
    with pytest.raises(ValueError, match="invalid device ordinal"):
        sdf.Placement("torch", "sim:3")


def test_memory_is_counted_once_for_all_views_and_freed(torch, X):
    with SimulatedAccelerator(memory_limit=80) as sim:
        row = (X + 1)[0]
        assert sim.memory_used == 36
        X * X
        with pytest.raises(torch.OutOfMemoryError):
            torch.cat([X, X])
        del row
        assert (sim.memory_used, sim.peak_memory) == (0, 72)
    assert torch.cat([X, X, X]).shape == (9, 3)


def test_syncs_are_counted(X):
    with SimulatedAccelerator() as sim:
        (X @ X).sum()
        assert (sim.n_operators, sim.n_syncs) == (2, 0)
        bool(X.any()), X.cpu(), X[X > 0], X.nonzero()
        need("sim-0")._backend.synchronize(X.device)
    assert sim.n_syncs == 5


def test_missing_operators(torch, X):
    backend = need("sim-0")._backend
    with SimulatedAccelerator(missing_operators=["eigh", "cumsum"]):
        assert backend.missing_operations(X.device) == {"eigh", "eigvalsh"}
        for function in torch.linalg.eigh, lambda X: X.cumsum(0):
            with pytest.raises(NotImplementedError):
                function(X)
    assert not backend.missing_operations(X.device)
    for name in "matmul", "eihg":
        with pytest.raises(ValueError, match=f"missing_operators has '{name}'"):
            SimulatedAccelerator(missing_operators=[name]).__enter__()


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_a_move_after_a_sticky_error_says_to_restart(torch, X, dtype):
    with SimulatedAccelerator(sticky_error="CUDA error: device-side assert triggered"):
        for target, value in (HOST, X), (X, VALUES), (need("sim-1"), [X, X]):
            with pytest.raises(torch.AcceleratorError) as caught:
                sdf.move_to(target, value, dtype=dtype)
            assert ["Restart the process" in n for n in caught.value.__notes__] == [
                True
            ]


def test_entering_a_device_makes_it_current(torch):
    place = need("sim-1")
    with place._backend.entered(place.device):
        assert torch.ones(1, device="sim").device == place.device
    assert torch.ones(1, device="sim").device == need("sim-0").device


def test_it_is_there_only_on_request_and_is_never_auto():
    need("sim-0")
    run_python("""
        import joblib, torch
        from sklearn_device_follow import Placement, move_to, placement_of, testing

        best = Placement("torch", "auto")
        assert "sim-0" not in [*testing.available_devices(), *testing.present_devices()]
        assert not hasattr(torch, "sim")
        torch.ones(1, requires_grad=True).sum().backward()  # starts torch's engine
        place = testing.get_device("sim-1")
        assert {"sim-0", "sim-no_float64"} <= testing.available_devices().keys()
        assert Placement("torch", "auto") == best

        X = move_to(place, [1.0, 2.0]).requires_grad_()
        (X * X).sum().backward()
        assert X.grad.tolist() == [2, 4]
        tasks = [joblib.delayed(torch.neg)(X), joblib.delayed(move_to)(place, [3])]
        results = joblib.Parallel(2, batch_size=1)(tasks)
        assert [r.tolist() for r in results] == [[-1, -2], [3]]
        assert set(map(placement_of, results)) == {place}
    """)


def test_unpickling_a_placement_is_a_request():
    source = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1])))"
    assert run_python(source, pickle.dumps(need("sim-1")).hex()) == "torch/sim:1"


def test_another_package_has_taken_the_slot(torch):
    message = run_python("""
        import torch
        from sklearn_device_follow import testing
        torch.utils.rename_privateuse1_backend("npu")
        try:
            testing.get_device("sim-0")
        except testing.DeviceUnavailableError as error:
            print(error)
    """)
    assert "another package has taken it for its 'npu'" in message


def test_free_memory_is_what_the_tightest_limit_leaves():
    place = need("sim-0")
    assert free_memory(place) is None
    with (
        SimulatedAccelerator(memory_limit=1000),
        SimulatedAccelerator(memory_limit=900),
    ):
        held = sdf.move_to(place, np.ones(10))
        assert free_memory(place) == 820
        del held
        assert free_memory(place) == 900
