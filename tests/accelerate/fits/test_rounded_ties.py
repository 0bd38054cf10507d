"""Ties are broken as on the host, also if it fuses products and sums, like ARM."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from sklearn.base import clone
from sklearn.cluster import HDBSCAN, AgglomerativeClustering
from sklearn.metrics import DistanceMetric

from sklearn_device_follow._accelerate._algorithms._summaries import _pairs
from tests.helpers import assert_same, offloaded

ROUNDED = np.round(np.random.default_rng(0).normal(size=(600, 3)), 1)


@pytest.mark.parametrize("method", ["ward", "complete", "average", "single"])
def test_ties_among_few_columns_are_broken_as_on_this_machine(method):
    model = AgglomerativeClustering(8, linkage=method)
    with offloaded("offload-cpu"):
        found = clone(model).fit(ROUNDED).children_
    assert_same(found, model.fit(ROUNDED).children_)
    if method != "single":
        assert_same(found, linkage(ROUNDED, method)[:, :2].astype(int))


def test_a_host_that_fuses_its_sums_decides_its_own_ties():
    own = DistanceMetric.get_metric("euclidean").pairwise(ROUNDED)
    ours = np.sqrt(_pairs.in_order(np, ROUNDED[:, None], ROUNDED[None], False))
    assert _pairs.host_adds_in_order() == np.array_equal(own, ours)
    model = HDBSCAN(copy=True)
    with offloaded("offload-cpu"):
        found = clone(model).fit(ROUNDED).labels_
    assert_same(found, model.fit(ROUNDED).labels_)
