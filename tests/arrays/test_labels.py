import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sklearn_device_follow as sdf
from tests.helpers import host

CONTAINERS = {
    "list": list,
    "numpy": np.array,
    "objects": lambda labels: np.array(labels, object),
    "pandas": pd.Series,
    "nullable": pd.array,
    "category": lambda labels: pd.Categorical(labels, sorted(set(labels))[::-1]),
    "polars": pl.Series,
    "arrow": lambda labels: pa.chunked_array([labels[:1], labels[1:]]),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "labels",
    [["owl", "cat", "owl"], [True, False, True], [2**62 + 1, 2**62, 2**62 + 1]],
)
def test_every_container(placement, container, labels):
    classes, codes = sdf.move_labels_to(placement, CONTAINERS[container](labels))
    assert type(classes) is np.ndarray
    assert classes.tolist() == sorted(set(labels))
    assert sdf.placement_of(codes) == placement
    assert host(codes).tolist() == [1, 0, 1]
    assert host(codes).dtype.name in ("int32", "int64")


def test_from_every_device(placement_pair):
    source, target = placement_pair
    classes, codes = sdf.move_labels_to(target, sdf.move_to(source, [[7, -1], [7, 3]]))
    assert classes.tolist() == [-1, 3, 7]
    assert sdf.placement_of(codes) == target
    assert host(codes).tolist() == [[2, 0], [2, 1]]


@given(st.lists(st.text()) | st.lists(st.integers(), max_size=300))
def test_codes_index_the_sorted_labels(labels):
    classes, codes = sdf.move_labels_to([], labels)
    assert classes.tolist() == sorted(set(labels))
    assert classes[codes].tolist() == labels


def test_more_classes_than_a_byte_holds(device1):
    labels = [f"{i:03}" for i in range(129)]
    assert host(sdf.move_labels_to(device1, labels)[1]).tolist() == list(range(129))


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (["a", None], "missing"),
        (pd.Series(["a", None]), "missing"),
        (pl.Series([1, None]), "missing"),
        ([1.0, np.nan], "missing"),
        ([1, "a"], "cannot be sorted"),
        ({"a": 1}, "not an array"),
    ],
)
def test_bad_labels(device1, y, cause):
    with pytest.raises(sdf.DeviceTransferError, match=f"Cannot move y .*{cause}"):
        sdf.move_labels_to(device1, y)


@pytest.mark.parametrize("count", [128, 256, 257, 4097, 9000])
def test_many_classes_over_many_chunks(count):
    labels = np.array([str(i) for i in [*[0] * 4096, *range(count)]], object)
    classes, codes = sdf.move_labels_to([], labels)
    assert classes.tolist() == sorted(set(labels))
    np.testing.assert_array_equal(classes[codes], labels)


def test_labels_that_differ_only_after_a_nul():
    classes, codes = sdf.move_labels_to([], np.array(["a\0c", "a\0b"], object))
    assert (classes.tolist(), codes.tolist()) == (["a\0b", "a\0c"], [1, 0])


def test_codes_follow_the_given_classes(placement):
    for y in [[7], [3]], sdf.move_to(placement, [[7], [3]]):
        classes, codes = sdf.move_labels_to(placement, y, classes=[7, -1, 3])
        assert (classes.tolist(), host(codes).tolist()) == ([7, -1, 3], [[0], [2]])
        assert sdf.placement_of(codes) == placement
        with pytest.raises(sdf.DeviceTransferError, match=r"y .*labels \[3\].*\[7\]"):
            sdf.move_labels_to(placement, y, classes=[7])


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["b"], pd.Index(["a", "b"])),
        ([2**53 + 1], [2**53, 2**53 + 1]),
        ([1.0], [0, 1]),
        (np.array(["2021"], "M8[ns]"), np.array(["2020", "2021"], "M8[D]")),
    ],
)
def test_classes_in_another_container_or_dtype(y, classes):
    assert sdf.move_labels_to([], y, classes=classes)[1].tolist() == [1]


@pytest.mark.parametrize("classes", [[1, 1], [[1], [2]], [1, None], {1}, "a"])
def test_bad_classes(classes):
    with pytest.raises(ValueError, match="^classes "):
        sdf.move_labels_to([], [1], classes=classes)
