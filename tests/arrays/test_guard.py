"""Writes to guarded arrays can be undone."""

import threading

import numpy as np
import pytest

import sklearn_device_follow as sdf
from tests.helpers import host, need

VALUES = [[1.0, -2.0, 3.0], [4.0, 5.0, -6.0]]
WRITES = {
    "method": lambda torch, X: X.mul_(2),
    "operator": lambda torch, X: X.__ipow__(2),
    "item": lambda torch, X: X.__setitem__(0, 9),
    "view": lambda torch, X: X.T[1:].zero_(),
    "data": lambda torch, X: X.data.zero_(),
    "out": lambda torch, X: torch.add(X, 1, out=X),
    "inplace": lambda torch, X: torch.nn.functional.relu(X, inplace=True),
    "keyword": lambda torch, X: torch.nn.init.uniform_(X),
    "list": lambda torch, X: torch._foreach_add_([X], 1),
    "overload": lambda torch, X: torch.ops.aten.add_.Scalar(X, 1),
    "shape": lambda torch, X: X.t_().zero_(),
    "numpy": lambda torch, X: np.asarray(X).fill(0),
    "dlpack": lambda torch, X: torch.from_dlpack(X).zero_(),
}


def guard(X, copy=True):
    return sdf.placement_of(X)._backend.guard_writes([X], copy)


def test_every_library_restores(placement):
    X = sdf.move_to(placement, np.float32(VALUES))
    with sdf.record_transfers() as log:
        with guard(X) as guarded:
            if placement.namespace != "jax":
                X[...] = 0
        assert guarded.restore()
    assert not log
    assert host(X).tolist() == VALUES


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("write", WRITES)
def test_torch_copies_just_before_a_write(torch, write, inference):
    with torch.inference_mode(inference):
        X = torch.tensor(VALUES)
        with guard(X) as outer, guard(X) as inner:
            (X[:, :2] * 2).add_(1)
            assert (outer.nbytes, inner.nbytes) == (0, 0)
            WRITES[write](torch, X)
    assert X.tolist() != VALUES
    assert (outer.nbytes, inner.nbytes) == (24, 24)
    assert inner.restore()
    assert X.tolist() == VALUES


def test_without_a_copy_restore_tells_the_truth(torch):
    X = torch.tensor(VALUES)
    with guard(X, copy=False) as guarded:
        X.sum()
        assert guarded.restore()
        X.data.zero_()
    assert (guarded.restore(), guarded.nbytes) == (False, 0)
    with guard(sdf.move_to(need("strict-device1"), VALUES), copy=False) as guarded:
        assert not guarded.restore()


def test_an_unforeseen_write_is_reported(torch):
    X = torch.tensor(VALUES)
    with guard(X) as guarded:
        thread = threading.Thread(target=X.zero_)
        thread.start()
        thread.join()
        X.add_(1)
    assert not guarded.restore()


def test_autograd_state_is_restored_or_reported(torch):
    leaf, plain = torch.tensor(VALUES, requires_grad=True), torch.tensor(VALUES)
    inner = leaf * 1
    with guard(leaf) as first, guard(plain) as second, guard(inner) as third:
        plain += leaf
        inner *= 2
        with torch.no_grad():
            leaf.zero_()
    assert (first.restore(), second.restore(), third.restore()) == (True, True, False)
    assert leaf.tolist() == plain.tolist() == VALUES
    assert (leaf.requires_grad, plain.requires_grad) == (True, False)


def test_memory_that_was_only_read_is_not_written(torch):
    X = torch.tensor([1.0, torch.nan]).expand(3, 2)
    with guard(X) as guarded:
        np.asarray(X)
    assert (guarded.restore(), guarded.nbytes, X._version) == (True, 8, 0)


def test_a_sparse_tensor_is_restored(torch):
    X = torch.tensor(VALUES).to_sparse()
    with guard(X) as guarded:
        X.values().zero_()
    assert guarded.restore()
    assert X.to_dense().tolist() == VALUES
