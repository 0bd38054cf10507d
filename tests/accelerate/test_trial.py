"""An offloaded call looks at some rows first, and takes the faster way."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.impute import KNNImputer
from sklearn.neighbors import KernelDensity, KNeighborsClassifier

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms._resources import _trial
from sklearn_device_follow._follow._sklearn_compat.runtime import IS_1_9
from tests.helpers import HOST, assert_same, need, offloaded

RNG = np.random.default_rng(0)
N_ROWS = 20_000


@pytest.mark.parametrize(
    ("fixed", "each", "redone", "goes"),
    [
        (0, 0.1, 0, True),
        (0.005, 0.5, 0, True),  # a fixed cost is not taken for that of the rows
        (0, 0.9, 0, False),
        (0, 3, 0, False),
        (0, 15, 0, False),
        (0, 0.5, 0.4, False),
    ],
)
def test_the_faster_way_wins_and_little_is_wasted(
    fixed, each, redone, goes, monkeypatch
):
    """The host takes one second for all rows, and we take ``fixed`` and ``each``."""
    spent = [0.0]
    monkeypatch.setattr(
        _trial, "time", SimpleNamespace(perf_counter=lambda: sum(spent))
    )

    def ours(rows):
        spent.append(fixed + each * rows.shape[0] / N_ROWS)
        return redone

    def try_out():
        X = sdf.move_to(need("offload-cpu"), np.zeros((N_ROWS, 1)))
        with _trial.if_faster(True):
            _trial.require_gain(X, str, lambda X: spent.append(len(X) / N_ROWS), ours)

    if goes:
        try_out()
    else:
        with pytest.raises(_trial.HostIsFasterError):
            try_out()
    assert sum(spent) < 0.1


def run_offloaded(model, method, *data):
    with sdf.config_context(offload_to="cpu"), sdf.profile() as report:
        found = getattr(model, method)(*data)
    return found, report[-1]


@pytest.mark.parametrize("kind", ["density", "ties", "imputer"])
def test_a_call_that_cannot_gain_is_scikit_learns_own(kind):
    bits = RNG.integers(2, size=(6000, 400)).astype("float32")
    spread = 1000 * RNG.normal(size=(5000, 2))
    holes = np.where(RNG.random((2500, 30)) < 0.01, np.nan, bits[:2500, :30])
    model, method, X = {
        "density": (KernelDensity(), "score_samples", spread),
        "ties": (KNeighborsClassifier(), "predict", bits),
        "imputer": (KNNImputer(), "transform", holes),
    }[kind]
    expected = getattr(model.fit(X, np.arange(len(X)) % 2), method)(X)
    found, row = run_offloaded(model, method, X)
    assert row.placement == HOST
    assert row.reason.startswith("a trial on some rows")
    assert np.array_equal(found, expected)


def test_ties_are_found_before_the_distances_are_computed():
    X, model = RNG.normal(size=(1500, 100)).round(1), AgglomerativeClustering()
    with sdf.record_transfers() as log:
        _, row = run_offloaded(model, "fit", X)
    assert "equal distances" in row.reason
    assert "pairs of rows" not in [transfer.name for transfer in log]


def test_on_a_cpu_only_the_seeds_of_kmeans_are_ours():
    X = RNG.normal(size=(24_000, 384)).astype("float32")
    model, weights = KMeans(20, max_iter=3, random_state=0), RNG.random(24_000)
    found, row = run_offloaded(clone(model), "fit", X, None, weights)
    assert (row.placement != HOST) == IS_1_9  # from 1.10, its own seeding is as fast
    assert np.array_equal(found.labels_, model.fit(X, None, weights).labels_)
    assert_same(found.cluster_centers_, model.cluster_centers_, HOST, 1e-6)


def test_two_nearly_equal_seeds_of_kmeans_are_told_apart():
    """At the 29th seed, two candidates' potentials agree to seven digits."""
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(10, 256)), rng.integers(10, size=30_000)
    X = (0.12 * centres[y] + rng.normal(size=(30_000, 256))).astype("float32")
    model = KMeans(50, max_iter=1, random_state=17)
    with offloaded("offload-cpu"):
        found = clone(model).fit(X).labels_
    assert np.mean(found != model.fit(X).labels_) < 1e-3
