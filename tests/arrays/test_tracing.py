"""Arrays that stand for any input are recognised, and never leave their library."""

import numpy as np
import pytest

from sklearn_device_follow import DeviceTransferError, Placement, move_to, placement_of
from sklearn_device_follow._arrays._operations import has_values, is_traced
from sklearn_device_follow._arrays._placement import outside_trace

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")


def _exported(torch, function, x):
    class Module(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return torch.export.export(Module(), (x,)).module()


TRACERS = {
    "torch.vmap": lambda torch, f, x: torch.vmap(f),
    "torch.export": _exported,
    "torch.jit.trace": lambda torch, f, x: torch.jit.trace(f, x, check_trace=False),
    "jax.jit": lambda jax, f, x: jax.jit(f),
    "jax.vmap": lambda jax, f, x: jax.vmap(f),
}


@pytest.fixture(params=TRACERS)
def traced(request):
    """Trace a function with zeros, and return its result for ones."""
    name = request.param.partition(".")[0]
    library = pytest.importorskip(name)
    zeros, ones = move_to(Placement(name), *np.indices((2, 3, 2), "float32")[0])
    return lambda f: np.asarray(TRACERS[request.param](library, f, zeros)(ones))


def test_a_traced_array_has_no_values(traced):
    seen = []
    traced(lambda x: seen.append((is_traced(x), has_values(x))) or x + 1)
    assert set(seen) == {(True, False)}


@pytest.mark.parametrize("library", ["numpy", "array_api_strict"])
def test_a_traced_array_cannot_leave(traced, library):
    with pytest.raises(DeviceTransferError, match="is tracing it"):
        traced(lambda x: move_to(Placement(library), x))


def test_host_data_follows_a_traced_array(traced):
    result = traced(lambda x: x * move_to(x, np.array([2.0, 3.0]), dtype="float32"))
    np.testing.assert_array_equal(result, [[2, 3]] * 3)


def test_a_constant_outlives_the_trace(traced):
    kept = []

    def function(x):
        with outside_trace(placement_of(x)):
            kept.append(move_to(x, np.array([2, 3], "float32")) * 2)
            assert has_values(kept[0])
        return x * kept[0]

    np.testing.assert_array_equal(traced(function), [[4, 6]] * 3)
    assert not is_traced(kept[0])
    assert move_to(Placement("numpy"), kept[0]).tolist() == [4, 6]


@pytest.mark.slow
def test_a_compiled_tensor_is_traced(torch):
    def function(x):
        return x * move_to(x, np.array([2, 3], "float32")) + is_traced(x)

    assert torch.compile(function, backend="eager")(torch.ones(2)).tolist() == [3, 4]


def test_a_meta_tensor_is_not_traced(torch):
    tensor = torch.ones(2, device="meta")
    assert not is_traced(tensor)
    assert not has_values(tensor)
