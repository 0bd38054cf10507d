"""``KMeans.fit`` beside X gives scikit-learn's clusters."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.helpers import has_dtype, host, need

pytestmark = pytest.mark.usefixtures("switch")

X, _ = make_blobs(600, 6, centers=5, cluster_std=3, random_state=0)
X = X.astype("float32").astype("float64")
WEIGHTS = np.arange(600) % 4
FAR_CENTRES = np.vstack([X[:3], np.full((2, 6), 1e3)])


def assert_same_model(got, want, tol=1e-9):
    assert vars(got).keys() == vars(want).keys()
    assert got.n_iter_ == want.n_iter_
    np.testing.assert_array_equal(got.labels_, want.labels_, strict=True)
    centers = want.cluster_centers_
    atol = tol * np.ptp(centers) + 4 * np.spacing(np.abs(centers).max())
    np.testing.assert_allclose(got.cluster_centers_, centers, 0, atol, strict=True)
    assert got.inertia_ == pytest.approx(want.inertia_, rel=tol)


def check(model, X, place, tol=1e-9, **arguments):
    want = clone(model).fit(X, **arguments)
    got = clone(model).fit(sdf.move_to(place, X), **arguments)
    assert_same_model(got, want, tol)


def test_on_each_device(place):
    dtype, tol = ("float64", 1e-9) if has_dtype(place, "float64") else ("float32", 1e-5)
    check(KMeans(5, random_state=0), X.astype(dtype), place, tol)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"n_clusters": 1},
        {"n_clusters": 30, "n_init": 3},
        {"init": "random"},
        {"tol": 0},
        {"tol": 0.1, "n_init": 5},
        {"max_iter": 2},
        {"algorithm": "elkan"},
    ],
    ids=str,
)
def test_parameters(parameters, offset, weights):
    model = KMeans(5, random_state=1).set_params(**parameters)
    check(model, X + offset, need("torch-cpu"), sample_weight=weights)


@pytest.mark.parametrize("weights", [None, 1 + WEIGHTS], ids=["plain", "weighted"])
def test_empty_clusters_get_the_farthest_rows(weights, device1):
    check(KMeans(5, init=FAR_CENTRES), X, device1, sample_weight=weights)


@pytest.mark.parametrize("seed", range(4))
def test_whole_numbers_tie_as_on_numpy(seed):
    digits = load_digits().data[:500].astype(int)
    binary = np.random.default_rng(seed).integers(2, size=(500, 30))
    for data in digits, binary:
        check(KMeans(8, random_state=seed), data, need("torch-cpu"))


def test_the_generator_ends_in_the_same_state(device1):
    first, second = np.random.RandomState(0), np.random.RandomState(0)
    KMeans(4, random_state=first, n_init=2).fit(X)
    KMeans(4, random_state=second, n_init=2).fit(sdf.move_to(device1, X))
    assert first.uniform() == second.uniform()


def test_fit_predict_and_fit_transform(device1):
    model, there = KMeans(4, random_state=0), sdf.move_to(device1, X)
    for method in "fit_predict", "fit_transform":
        got = getattr(model, method)(there)
        assert sdf.placement_of(got) == device1
        np.testing.assert_allclose(host(got), getattr(model, method)(X), strict=True)


def test_float64_on_a_device_without_it(narrow):
    frame = pd.DataFrame(X / 3, columns=list("abcdef"))
    model = KMeans(5, random_state=0)
    got = make_pipeline(sdf.MoveTo(narrow), clone(model)).fit(frame)[-1]
    want = model.fit(frame.to_numpy())
    np.testing.assert_array_equal(got.labels_, want.labels_)
    np.testing.assert_allclose(got.cluster_centers_, want.cluster_centers_, atol=1e-5)
    assert got.cluster_centers_.dtype == np.float64


@pytest.mark.slow
def test_rows_that_are_sharded(jax):
    mesh = need("jax-mesh").device.mesh
    by_rows = jax.sharding.NamedSharding(mesh, jax.P(mesh.axis_names[0]))
    data, model = X.astype("float32"), KMeans(3, random_state=0)
    assert_same_model(
        clone(model).fit(jax.device_put(data, by_rows)), model.fit(data), 1e-5
    )


@pytest.mark.parametrize("n_rows", [4000, 40_000])
def test_waits_memory_and_downloads(n_rows):
    data = np.random.default_rng(0).normal(size=(n_rows, 60))
    there, model = sdf.move_to(need("sim-0"), data), KMeans(6, max_iter=15, tol=0)
    sim = SimulatedAccelerator(memory_limit=data.nbytes / 2)
    with sim, sdf.record_transfers() as log:
        model.fit(there)
    assert (
        sim.n_syncs <= 2 * model.n_iter_ + 20
    )  # the centres go up, and sums come down
    assert (
        sum(t.nbytes for t in log if t.origin_namespace == "torch") < data.nbytes / 20
    )


@pytest.mark.parametrize("n_columns", [4, 40])
def test_an_X_larger_than_the_device(n_columns):
    data, _ = make_blobs(3000, n_columns, centers=3, random_state=0)
    steps = StandardScaler(), KMeans(3, random_state=0)
    pipeline = make_pipeline(sdf.MoveTo(need("sim-0")), *map(clone, steps))
    with SimulatedAccelerator(memory_limit=data.nbytes // 4):
        pipeline.fit(data)
    assert_same_model(pipeline[-1], make_pipeline(*steps).fit(data)[-1])


@pytest.mark.parametrize(
    ("parameters", "data", "weights"),
    [
        ({"n_clusters": 0}, X, None),
        ({"n_clusters": 601}, X, None),
        ({"init": X[:3]}, X, None),
        ({}, np.where(X > 15, np.nan, X), None),
        ({}, X, np.ones(3)),
        ({}, X, -WEIGHTS + 1),
    ],
)
def test_bad_input_gives_numpys_error(parameters, data, weights, device1, following):
    with pytest.raises(ValueError, match=".") as want:
        KMeans(**parameters).fit(data, sample_weight=weights)
    model = KMeans(**parameters)
    with pytest.raises(ValueError, match=".") as got:
        model.fit(sdf.move_to(device1, data), sample_weight=weights)
    assert str(got.value) == str(want.value)


def test_fewer_distinct_rows_than_clusters(device1, following):
    data, model = np.tile(X[:3], (10, 1)), KMeans(5, random_state=0)
    with pytest.warns(ConvergenceWarning, match="distinct clusters") as caught:
        check(model, data, device1)
    assert len(caught) == 2
