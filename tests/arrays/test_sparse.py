"""Sparse matrices cross by their entries."""

import numpy as np
import pytest
import scipy.sparse

import sklearn_device_follow as sdf
from sklearn_device_follow._arrays._move import bring, move
from sklearn_device_follow._arrays._operations import is_sparse
from sklearn_device_follow._arrays._sparse import scatter
from tests.helpers import HOST, host

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS|invariant):UserWarning")

DENSE = np.array([[0, 2, 0, 0], [0, 0, 0, 0], [5, 0, 0, 7]], "float32")


def with_duplicates(dtype="float32"):
    values = np.array([7, 1, 5, 1], dtype)
    return scipy.sparse.coo_array((values, ([2, 0, 2, 0], [3, 1, 0, 1])), shape=(3, 4))


@pytest.mark.parametrize("dtype", ["float32", "int16", "uint32"])
def test_densify_sums_duplicates_on_every_device(placement, dtype):
    matrix = with_duplicates(dtype)
    dense = move(matrix, placement, "X", densify=True)
    assert sdf.placement_of(dense) == placement
    assert host(dense).dtype == dtype
    np.testing.assert_array_equal(host(dense), DENSE)
    assert matrix.nnz == 4


@pytest.mark.parametrize(
    "dense", [np.zeros((2, 3)), np.zeros((0, 3)), np.eye(1), np.array([0.0, 3, 0])]
)
def test_densify_at_the_edges(placement, dense):
    moved = move(scipy.sparse.coo_array(dense), placement, "X", densify=True)
    np.testing.assert_array_equal(host(moved), dense)


@pytest.mark.parametrize("positions", [[], [0], [5, 2**18, 299_999]])
def test_the_standard_alone_can_build_the_dense_array(device1, positions):
    expected = np.zeros((600, 500))
    expected.flat[positions] = values = np.arange(1.0, len(positions) + 1)
    entries = sdf.move_to(device1, values, np.int32(positions))
    dense = scatter.__wrapped__(*entries, expected.shape, device1.device)
    np.testing.assert_array_equal(host(dense), expected)


def test_only_the_entries_cross(device1):
    matrix = scipy.sparse.random_array((700, 600), density=0.01, format="csc", rng=0)
    with sdf.record_transfers() as log:
        dense = move(matrix, device1, "X", "float32", densify=True)
    assert log.nbytes == matrix.nnz * (4 + 4)
    assert {transfer.name for transfer in log} == {"X"}
    np.testing.assert_array_equal(host(dense), matrix.toarray().astype("float32"))


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_sparse_tensor_reaches_the_host_as_scipys(torch, form, dtype):
    dense = torch.tensor(DENSE, dtype=getattr(torch, dtype), requires_grad=True)
    tensor = dense.to_sparse(layout=getattr(torch, f"sparse_{form}"))
    assert (is_sparse(tensor), is_sparse(dense), is_sparse([1])) == (True, False, False)
    with sdf.record_transfers() as log:
        matrix = bring(tensor, HOST, "X")
    assert (matrix.format, matrix.dtype, is_sparse(matrix)) == (form, "float32", True)
    assert 0 < log.nbytes < DENSE.nbytes / 2
    np.testing.assert_array_equal(matrix.toarray(), DENSE)
    matrix.data[:] = 0
    assert tensor.detach().to_dense().sum() == 14


def test_a_sparse_tensor_is_made_dense_only_on_request(torch, placement):
    tensor = torch.tensor(DENSE).to_sparse()
    dense = move(tensor, placement, "X", densify=True)
    assert sdf.placement_of(dense) == placement
    np.testing.assert_array_equal(host(dense), DENSE)
    if placement.namespace not in ("numpy", "torch") or "sim" in str(placement):
        with pytest.raises(sdf.DeviceTransferError, match=r"MoveTo\(densify=True\)"):
            sdf.move_to(placement, tensor)
