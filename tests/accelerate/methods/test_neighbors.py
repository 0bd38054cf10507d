import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sklearn
from scipy.spatial.distance import cdist
from sklearn.neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
)

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms import supports
from sklearn_device_follow._arrays._operations import smallest
from sklearn_device_follow._follow._policy._precision import PrecisionError
from tests.helpers import host, need

from .compare import check, run
from .models import LABELS, TARGETS, X_TEST, X_TRAIN

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(600, 16))
POINTS = {
    "far": NOISE + 1e5,
    "few clusters": NOISE + 1e4 * RNG.normal(size=(3, 16))[np.arange(600) % 3],
    "many clusters": NOISE + 1e4 * RNG.normal(size=(20, 16))[np.arange(600) % 20],
    "two scales": np.where(np.arange(600)[:, None] % 2, NOISE * 1e-3, NOISE + 1e6),
    "duplicates": np.tile(NOISE[:20] + 100, (30, 1)),
    "ties": np.sign(NOISE),
}


def assert_nearest(model, X, exact, place, atol=0):
    distances, indices = map(host, run(model, "kneighbors", sdf.move_to(place, X)))
    want = np.sort(exact, axis=1)[:, : model.n_neighbors]
    # Where scikit-learn's own rounding shows, the distance is scikit-learn's.
    theirs = model.kneighbors(X)[0].astype(distances.dtype)
    np.testing.assert_allclose(
        np.where(distances == theirs, want, distances), want, rtol=1e-5, atol=atol
    )
    found = np.take_along_axis(exact, indices, axis=1)
    np.testing.assert_allclose(found, want, rtol=1e-5, atol=atol)
    assert all(len(set(row)) == len(row) for row in indices)
    return distances


@pytest.mark.parametrize("device", ["strict-no_float64", "torch-cpu"])
@pytest.mark.parametrize("fit_dtype", ["float32", "float64"])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("kind", POINTS)
def test_distances_are_accurate(kind, metric, fit_dtype, device):
    points = POINTS[kind].astype(fit_dtype)
    X = np.concatenate([points[:20], points[20:40] + NOISE[:20] / 4]).astype("float32")
    model = NearestNeighbors(metric=metric).fit(points)
    assert_nearest(model, X, cdist(X, points, metric), need(device))


def test_distant_clusters_in_chunks(place):
    points = POINTS["few clusters"].astype("float32")
    model, X = NearestNeighbors().fit(points), points[:12:3]
    with sklearn.config_context(working_memory=0.04):
        assert_nearest(model, X, cdist(X, points), place)


def test_cosine_duplicates_are_at_distance_zero(place):
    points = NOISE[:60, :4].astype("float32")
    model, X = NearestNeighbors(metric="cosine").fit(points), points[:12]
    distances = assert_nearest(model, X, cdist(X, points, "cosine"), place, 1e-12)
    np.testing.assert_array_equal(distances[:, 0], 0)


def test_cosine_with_zero_rows(device1):
    points = np.array([[0.0, 0], [1, 0], [-1, 1]])
    model = NearestNeighbors(n_neighbors=3, metric="cosine").fit(points)
    distances, _ = run(model, "kneighbors", sdf.move_to(device1, points))
    want, _ = model.kneighbors(points.copy())
    np.testing.assert_allclose(host(distances), want, atol=1e-12)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_squares_out_of_range_raise(scale, narrow):
    points = (X_TRAIN * scale).astype("float32")
    with pytest.raises(PrecisionError):
        run(NearestNeighbors().fit(points), "kneighbors", sdf.move_to(narrow, points))


@pytest.mark.parametrize("metric", ["l2", "l1", "cosine"])
def test_working_memory(metric, device1):
    points = RNG.normal(size=(2000, 8))
    model = KNeighborsClassifier(metric=metric).fit(points, np.arange(2000) % 300)
    X = sdf.move_to(device1, points[:300])
    want = host(run(model, "predict", X))
    tracemalloc.start()
    try:
        with sklearn.config_context(working_memory=1):
            got = run(model, "predict", X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(host(got), want)
    assert peak < 1.2 * 2**20  # all distances would take 4.6 MiB


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
@pytest.mark.parametrize(
    "parameters",
    [{"p": 1}, {"p": 2.0}, {"metric": "l1"}, {"metric": "l2"}, {"metric": "manhattan"}],
    ids=str,
)
def test_aliases_and_arguments(parameters, algorithm, device1):
    model = NearestNeighbors(algorithm=algorithm, **parameters).fit(X_TRAIN)
    check(model, "kneighbors", X_TEST, device1, n_neighbors=2)
    with sklearn.config_context(working_memory=0.001):
        check(model, "kneighbors", X_TEST, device1, return_distance=False)


def test_all_points_as_neighbours(device1):
    check(NearestNeighbors(n_neighbors=60).fit(X_TRAIN), "kneighbors", X_TEST, device1)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_a_query_that_is_a_training_row(weights, device1):
    X = np.concatenate([X_TRAIN, X_TRAIN[:4]])
    labels = np.concatenate([LABELS, [2, 2, 2, 2]])
    classifier = KNeighborsClassifier(64, weights=weights).fit(X, labels)
    check(classifier, "predict", X[:8], device1)
    check(classifier, "predict_proba", X[:8], device1)
    for y in labels, np.stack([labels, -labels], axis=1).astype("float32"):
        regressor = KNeighborsRegressor(64, weights=weights).fit(X, y)
        check(regressor, "predict", X[:8], device1)


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsRegressor(p=3),
        KNeighborsRegressor(metric="chebyshev"),
        KNeighborsRegressor(metric=lambda a, b: 1.0),
        KNeighborsRegressor(metric_params={"w": np.ones(4)}),
        KNeighborsRegressor(weights=np.exp),
    ],
    ids=["p", "chebyshev", "callable", "feature weights", "neighbour weights"],
)
def test_other_parameters_are_not_covered(model):
    assert not supports(model, "predict")
    assert not supports(sklearn.clone(model).fit(X_TRAIN, TARGETS), "predict")


def test_other_states_are_not_covered():
    model = NearestNeighbors().fit(X_TRAIN)
    for k in 0, 61, 2.0:
        assert not supports(model, "kneighbors", {"n_neighbors": k})
    assert not supports(model.set_params(metric="cosine"), "kneighbors")
    assert not supports(model.fit(scipy.sparse.csr_array(X_TRAIN)), "kneighbors")
    two_outputs = KNeighborsClassifier().fit(X_TRAIN, np.stack([LABELS] * 2, axis=1))
    assert not supports(two_outputs, "predict")
    assert supports(two_outputs, "kneighbors")


def test_smallest(place):
    values = sdf.move_to(place, [[3.0, 1, 2, 0], [-1, 5, -2, 7]])
    for function in smallest, smallest.__wrapped__:
        found = host(function(values, 2))
        np.testing.assert_array_equal(np.sort(found), [[1, 3], [0, 2]])


@pytest.mark.parametrize("scale", [1e-12, 1e-7, 1, 1e14])
def test_float32_only_proposes_the_neighbours_of_float64_rows(scale, device1):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2100, 20))
    rows[:300] = rows[0] + 1e-6 * rng.normal(size=(300, 20))  # which float32 blurs
    queries = scale * np.vstack([rows[:5] + 1e-7, rng.normal(size=(20, 20))])
    model = NearestNeighbors(algorithm="kd_tree").fit(scale * rows)
    _, found = run(model, "kneighbors", sdf.move_to(device1, queries))
    np.testing.assert_array_equal(host(found), model.kneighbors(queries)[1])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_cpu_reads_many_training_rows_in_parts(metric):
    rows = np.random.default_rng(0).normal(size=(13_001, 17))
    model = NearestNeighbors(metric=metric).fit(rows)
    _, found = run(
        model, "kneighbors", sdf.move_to(need("torch-cpu"), rows[-20:] + 0.5)
    )
    np.testing.assert_array_equal(host(found), model.kneighbors(rows[-20:] + 0.5)[1])
