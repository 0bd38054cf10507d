"""References that are no arrays, and the names that messages give to arguments."""

import collections

import numpy as np
import pytest

import sklearn_device_follow as sdf
from tests.helpers import HOST, host


class OnlyConverts:
    def __array__(self, dtype=None, copy=None):
        return np.ones((2, 1))


@pytest.mark.parametrize("reference", [OnlyConverts(), iter(["a text"])])
def test_any_host_data_is_a_reference(reference, device1):
    y = sdf.move_to(reference, sdf.move_to(device1, [1, 2]))
    assert type(y) is np.ndarray
    assert y.tolist() == [1, 2]


def test_a_library_is_no_reference(torch):
    with pytest.raises(TypeError, match=r"Placement\('torch', 'auto'\)"):
        sdf.move_to(torch, [1, 2])
    with pytest.raises(TypeError, match=r"Placement\('numpy', 'auto'\)"):
        sdf.move_to(np, [1, 2])
    for reference in torch.Tensor, torch.device("cpu"), np.float32, np.dtype(float):
        with pytest.raises(TypeError, match="must be an array"):
            sdf.move_to(reference, [1, 2])


def test_targets_by_keyword_keep_the_order_of_the_call(device1):
    moved = sdf.move_to(device1, [1], sample_weight=[2], y=[3])
    assert [host(array).tolist() for array in moved] == [[1], [2], [3]]
    assert sdf.placement_of(sdf.move_to(device1, y=[3])) is device1
    with pytest.raises(sdf.DeviceTransferError, match="move sample_weight from"):
        sdf.move_to(device1, y=[1], sample_weight=["a"])
    with pytest.raises(TypeError, match="unexpected keyword 'device'"):
        sdf.move_to(HOST, [1], device="cuda")


@pytest.mark.parametrize("module", ["__main__", "skorch.net"])
@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("move_to(X, good, bad)", "bad"),
        ("sdf.move_to(X, bad, None, dtype='float32')", "bad"),
        ("move_to([X][0], bad, good, copy=None)", "bad"),
        ("move_to(X, bad, good[:1])", r"arrays\[0\]"),
        ("move_to(X, bad if X else good)", r"(bad|arrays\[0\])"),
        ("move_to(X, *[bad])", r"arrays\[0\]"),
    ],
)
def test_code_without_source_gets_its_own_names(call, name, module, device1):
    """Python keeps no source for ``-c``, standard input or ``exec``."""
    scope = {"__name__": module, "sdf": sdf, "move_to": sdf.move_to}
    exec(f"def fit(X, good, bad):\n    return {call}", scope)
    with pytest.raises(sdf.DeviceTransferError, match=f"move {name} from"):
        scope["fit"](device1, [1], ["a"])


def test_the_caller_is_never_in_pythons_own_library(device1):
    with sdf.record_transfers() as log:
        collections.UserList(map(sdf.move_to, [device1], [[1.0]]))
    assert log[0].caller.filename == __file__
