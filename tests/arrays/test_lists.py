"""Lists of arrays, and lists that are no arrays at all."""

import numpy as np
import pytest

import sklearn_device_follow as sdf
from sklearn_device_follow._arrays._containers import stacked
from tests.helpers import HOST, host


def test_a_list_of_arrays_moves_once(placement):
    rows = [sdf.move_to(placement, np.float32([i, -i])) for i in range(3)]
    scalars = [(row[0, ...], row[1, ...]) for row in rows]
    for items in rows, scalars:
        assert sdf.placement_of(items) == placement
        with sdf.record_transfers() as log:
            assert host(items).tolist() == [[0, 0], [1, -1], [2, -2]]
        assert len(log) == (placement != HOST)


def test_mixed_dtypes_stack_as_in_numpy(torch):
    assert stacked([torch.tensor(2**24 + 1), torch.tensor(0.5)])[0] == 2**24 + 1
    with pytest.raises(sdf.DeviceTransferError, match="would change"):
        stacked([torch.tensor(2**53 + 1), torch.tensor(0.5)])


def test_other_lists_are_left_alone(torch, device1):
    one, two = sdf.move_to(device1, [1], [1, 2])
    for items in [], [[]], [1, 2], [np.ones(2)], [one, 1], [one, two], [one, [one]]:
        assert stacked(items) is items
    with pytest.raises(sdf.DeviceTransferError, match="differ in length"):
        sdf.move_to(HOST, [one, two])
    with pytest.raises(sdf.DeviceTransferError, match="several places.*torch/cpu"):
        sdf.move_to(HOST, [one, torch.ones(1)])


def endless_lists(array):
    for start in [], [1.0], [array]:
        start += [start, start]
        yield start
    deep = [1.0]
    for _ in range(5000):
        deep = [deep]
    yield from (deep, [1.0, deep])


def test_an_endless_list_is_refused(device1):
    for y in endless_lists(sdf.move_to(device1, 1.0)):
        for move_to in sdf.move_to, sdf.move_labels_to:
            with pytest.raises(sdf.DeviceTransferError, match="move y .*over 64 lists"):
                move_to(device1, y)
