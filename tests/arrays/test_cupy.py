"""CuPy, its sparse matrices, and cuDF. These need a GPU."""

import numpy as np
import pandas as pd
import pytest

import sklearn_device_follow as sdf
from sklearn_device_follow._arrays._move import bring, move
from sklearn_device_follow.testing import present_devices
from tests.helpers import HOST, host, need

__test__ = bool(present_devices(["cupy"]))


@pytest.fixture
def gpu():
    return need("cupy")


def test_a_gpu_that_is_not_current(gpu, torch):
    if len(gpu._backend.devices()) < 2:
        pytest.skip("needs two GPUs")
    second = sdf.Placement("cupy", "cuda:1")
    tensor = torch.tensor([0.5, 2.0], dtype=torch.float64, device="cuda:1")
    with sdf.record_transfers() as log:
        array = sdf.move_to(second, tensor)
    assert [transfer.route for transfer in log] == ["from_dlpack"]
    narrow = sdf.move_to(second, array, dtype="float32")
    assert (sdf.placement_of(narrow), host(narrow).tolist()) == (second, [0.5, 2])


def test_bfloat16_stays_on_the_gpu(gpu, torch):
    tensor = torch.ones(2, dtype=torch.bfloat16, device=need("cuda").device)
    with sdf.record_transfers() as log:
        array = sdf.move_to(gpu, tensor)
    assert [transfer.route for transfer in log] == ["from_dlpack"]
    assert (array.dtype, host(array).tolist()) == ("float32", [1, 1])


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_sparse_matrix_is_device_data(gpu, form):
    sparse = pytest.importorskip("cupyx.scipy.sparse")
    matrix = sparse.eye(3, format=form)
    assert sdf.placement_of(matrix) == gpu
    with sdf.forbid_transfers():
        assert sdf.move_to(gpu, matrix) is matrix
        dense = move(matrix, gpu, "X", densify=True)
    np.testing.assert_array_equal(host(dense), np.eye(3))
    np.testing.assert_array_equal(host(matrix).toarray(), np.eye(3))


def test_a_cudf_frame_is_device_data(gpu):
    cudf = pytest.importorskip("cudf")
    frame = cudf.DataFrame({"a": [1, None], "b": [0.5, 1.5]})
    expected = [[1, 0.5], [np.nan, 1.5]]
    assert sdf.placement_of(frame) == sdf.placement_of(frame["a"]) == gpu
    with sdf.forbid_transfers():
        X, y = sdf.move_to(frame, frame, frame["b"])
    np.testing.assert_array_equal(host(X), expected)
    assert host(y).tolist() == [0.5, 1.5]
    with sdf.record_transfers() as log:
        np.testing.assert_array_equal(host(frame), expected)
        assert isinstance(bring(frame, HOST, "X"), pd.DataFrame)
    assert [transfer.nbytes for transfer in log] == [32, 32]
    classes, codes = sdf.move_labels_to(frame, cudf.Series(["b", "a"]))
    assert (classes.tolist(), host(codes).tolist()) == (["a", "b"], [1, 0])
    with pytest.raises(sdf.DeviceTransferError, match="would change"):
        sdf.move_to(gpu, cudf.Series([2**53 + 1, None]))
    with pytest.raises(sdf.DeviceTransferError, match="text"):
        sdf.move_to(gpu, cudf.Series(["a"]))
