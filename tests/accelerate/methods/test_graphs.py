"""Neighbours models that are fitted beside X, and what is made from their searches."""

import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_iris, make_blobs
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    LocalOutlierFactor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    RadiusNeighborsTransformer,
)
from sklearn.pipeline import make_pipeline

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.helpers import assert_same, has_dtype, host, need

pytestmark = pytest.mark.usefixtures("switch")

RNG = np.random.default_rng(0)
BLOBS, LABELS = make_blobs(240, 20, centers=3, cluster_std=3, random_state=0)
BLOBS = BLOBS.astype("float32").astype("float64")
NAMES = np.array(["a", "b", "c"])[LABELS]
# Each with a radius. A tree is used for up to 15 columns.
DATA = {
    "wide": (BLOBS, 17),
    "narrow": (BLOBS[:, :3], 3),
    "wide with ties": (RNG.integers(2, size=(240, 20)), 3),
    "narrow with ties": (RNG.integers(6, size=(240, 3)).astype("float32"), 1),
}
every_kind_of_data = pytest.mark.parametrize("kind", DATA)


def downloaded(log):
    return sum(t.nbytes for t in log if t.origin_namespace != "numpy")


def fit_both(model, X, y, place):
    return clone(model).fit(sdf.move_to(place, X), y), clone(model).fit(X, y)


@every_kind_of_data
@pytest.mark.parametrize("metric", ["minkowski", "manhattan"])
def test_nearest_neighbours(kind, metric, device1):
    X, model = DATA[kind][0], KNeighborsClassifier(metric=metric)
    got, want = fit_both(model, X[:200], NAMES[:200], device1)
    assert sdf.placement_of(got._fit_X) == device1
    for method in "kneighbors", "kneighbors_graph", "predict", "predict_proba":
        expected = getattr(want, method)(X[200:])
        assert_same(
            getattr(got, method)(sdf.move_to(device1, X[200:])), expected, device1
        )
        assert_same(getattr(got, method)(X[200:]), expected, sdf.Placement("numpy"))
        assert_same(getattr(got, method)(None), getattr(want, method)(None))


def test_on_each_device(place):
    X = BLOBS[:64] if has_dtype(place, "float64") else BLOBS[:64].astype("float32")
    got, want = fit_both(KNeighborsRegressor(), X, X[:, 0], place)
    assert_same(got.kneighbors(), want.kneighbors(), place, 1e-5)
    got, want = fit_both(DBSCAN(eps=15), X, None, place)
    np.testing.assert_array_equal(got.labels_, want.labels_)
    score = metrics.silhouette_score(sdf.move_to(place, X), LABELS[:64])
    assert score == pytest.approx(metrics.silhouette_score(X, LABELS[:64]), rel=1e-5)


def test_nothing_large_is_downloaded():
    X, y = make_blobs(1500, 100, cluster_std=20, random_state=0)
    X = X.astype("float32")
    there, model = sdf.move_to(need("sim-0"), X), KNeighborsClassifier()
    with sdf.record_transfers() as log:
        scores = cross_val_score(model, there, y)
        found = clone(model).fit(there, y).kneighbors()
        silhouette = metrics.silhouette_score(there, y)
    assert downloaded(log) < X.nbytes / 10
    assert_same(scores, cross_val_score(model, X, y))
    assert_same(found, model.fit(X, y).kneighbors(), tol=1e-5)
    assert silhouette == pytest.approx(metrics.silhouette_score(X, y), rel=1e-4)


@every_kind_of_data
def test_back_on_the_host_it_is_scikit_learns_model(kind, device1):
    X = DATA[kind][0]
    got, want = fit_both(KNeighborsClassifier(), X, NAMES, device1)
    got = pickle.loads(pickle.dumps(sdf.to_sklearn(got)))
    assert vars(got).keys() == vars(want).keys()
    assert got._fit_method == want._fit_method
    with sdf.config_context(y_follows_X=False):
        assert_same(got.kneighbors(), want.kneighbors())


@pytest.mark.parametrize("kind", ["wide", "narrow"])
@pytest.mark.parametrize("fits_there", [False, True])
def test_training_rows_that_are_edited(kind, fits_there, torch):
    X, queries = DATA[kind][0].astype("float32"), DATA[kind][0][:9]
    there = torch.asarray(X, copy=True)
    got = NearestNeighbors().fit(there if fits_there else X)
    want = NearestNeighbors().fit(X)
    for _ in range(2):
        assert_same(
            got.kneighbors(torch.asarray(queries)), want.kneighbors(queries), tol=1e-5
        )
        X *= 3
        there *= 3


def by_distance(distances, indices):
    """Order the neighbours whose distances differ only by rounding by their index."""
    groups = (np.cumsum(np.diff(row, prepend=0) > 1e-6) for row in distances)
    return [i[np.lexsort((i, g))] for i, g in zip(indices, groups, strict=True)]


@every_kind_of_data
@pytest.mark.parametrize("metric", ["minkowski", "manhattan", "cosine"])
@pytest.mark.parametrize("fits_there", [False, True])
def test_radius_search(kind, metric, fits_there, device1):
    X, radius = DATA[kind]
    radius = {"minkowski": radius, "manhattan": 3 * radius, "cosine": 0.2001}[metric]
    got, want = fit_both(
        NearestNeighbors(radius=radius, metric=metric), X, None, device1
    )
    got, queries = got if fits_there else want, sdf.move_to(device1, X[:30])
    tol = 1e-3 if metric == "cosine" else 1e-5
    for mine, theirs in [(queries, X[:30]), (None, None)][: 1 + fits_there]:
        graph = got.radius_neighbors_graph(mine, mode="distance")
        assert_same(
            graph, want.radius_neighbors_graph(theirs, mode="distance"), tol=tol
        )
        expected = want.radius_neighbors(theirs, sort_results=True)
        distances, indices = got.radius_neighbors(mine, sort_results=True)
        if metric == "cosine":  # on NumPy, a row's place in X decides its last digit
            ranks = expected[0]
            assert_same(by_distance(ranks, indices), by_distance(*expected))
        else:
            assert_same(indices, expected[1])
        assert_same(np.concatenate(distances), np.concatenate(expected[0]), tol=tol)
        expected = want.radius_neighbors(theirs, return_distance=False)
        assert_same(
            list(got.radius_neighbors(mine, return_distance=False)), list(expected)
        )


@pytest.mark.parametrize("kind", ["wide", "narrow with ties"])
@pytest.mark.parametrize(
    ("model", "methods"),
    [
        (RadiusNeighborsClassifier(outlier_label="z"), "predict"),
        (
            RadiusNeighborsClassifier(weights="distance", outlier_label="a"),
            "predict_proba",
        ),
        (RadiusNeighborsRegressor(), "predict"),
        (RadiusNeighborsTransformer(), "transform"),
        (KNeighborsTransformer(), "transform"),
        (LocalOutlierFactor(novelty=True), "predict decision_function score_samples"),
    ],
    ids=str,
)
@pytest.mark.filterwarnings(
    "ignore:(Outlier label|One or more samples|.*empty slice|invalid v)"
)
def test_methods_that_build_on_a_search(model, methods, kind, device1):
    X, radius = DATA[kind]
    model = clone(model).set_params(radius=radius) if "Radius" in str(model) else model
    y = NAMES if "Classifier" in str(model) else BLOBS[:, 0]
    got, want = fit_both(model, X[:200], y[:200], device1)
    for method in methods.split():
        expected = getattr(want, method)(X[200:])
        for fitted in got, want:
            result = getattr(fitted, method)(sdf.move_to(device1, X[200:]))
            assert_same(result, expected, device1, 1e-5)


@every_kind_of_data
def test_local_outlier_factor(kind, device1):
    X, model = DATA[kind][0], LocalOutlierFactor(10, contamination=0.1)
    got = clone(model)
    assert_same(got.fit_predict(sdf.move_to(device1, X)), model.fit_predict(X), device1)
    for name in "negative_outlier_factor_", "offset_", "n_neighbors_", "n_features_in_":
        np.testing.assert_allclose(
            getattr(got, name), getattr(model, name), 1e-6, strict=True
        )


@every_kind_of_data
@pytest.mark.parametrize(
    "weights", [None, np.arange(240) % 3], ids=["plain", "weighted"]
)
def test_dbscan(kind, weights, device1):
    X, radius = DATA[kind]
    want = DBSCAN(0.85 * radius if kind == "wide" else radius, min_samples=8)
    got = clone(want).fit(sdf.move_to(device1, X), sample_weight=weights)
    assert vars(got).keys() == vars(want.fit(X, sample_weight=weights)).keys()
    for name in "labels_", "core_sample_indices_", "components_":
        np.testing.assert_array_equal(
            host(getattr(got, name)), getattr(want, name), strict=True
        )


@pytest.mark.parametrize(
    "model", [DBSCAN(0.5), KNeighborsClassifier(), LocalOutlierFactor()]
)
def test_ties_that_float32_would_break(model, narrow, following):
    X, y = load_iris(return_X_y=True)
    method = "predict_proba" if hasattr(model, "predict_proba") else "fit_predict"
    got = make_pipeline(sdf.MoveTo(narrow), clone(model)).fit(X, y)
    want = getattr(clone(model).fit(X, y), method)(X)
    np.testing.assert_allclose(host(getattr(got, method)(X)), want, atol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "l1", "cosine"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_silhouettes(metric, dtype, device1):
    X, labels = BLOBS.astype(dtype), np.r_[NAMES[:-1], ["alone"]]
    there = sdf.move_to(device1, X)
    want = metrics.silhouette_samples(X, labels, metric=metric)
    got = metrics.silhouette_samples(there, labels, metric=metric)
    np.testing.assert_allclose(host(got), want, atol=1e-5, strict=True)
    options = {"metric": metric, "sample_size": 50, "random_state": 0}
    score = metrics.silhouette_score(there, sdf.move_to(device1, LABELS), **options)
    assert score == pytest.approx(metrics.silhouette_score(X, LABELS, **options), 1e-5)


def test_silhouettes_of_close_clusters_that_are_far_from_another(narrow):
    X = (BLOBS + 1e4 * (LABELS == 0)[:, None]).astype("float32")
    got = metrics.silhouette_samples(sdf.move_to(narrow, X), LABELS)
    np.testing.assert_allclose(
        host(got), metrics.silhouette_samples(X, LABELS), atol=1e-4
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda X: KNeighborsClassifier(0).fit(X, LABELS),
        lambda X: KNeighborsClassifier().fit(X, LABELS[1:]),
        lambda X: KNeighborsClassifier().fit(X, BLOBS[:, 0]),
        lambda X: NearestNeighbors().fit(X / 0),
        lambda X: NearestNeighbors(metric="cosine", algorithm="kd_tree").fit(X),
        lambda X: NearestNeighbors().fit(X).kneighbors(n_neighbors=240),
        lambda X: NearestNeighbors().fit(X).kneighbors_graph(mode="other"),
        lambda X: NearestNeighbors().fit(X).radius_neighbors(X[:, :3]),
        lambda X: RadiusNeighborsClassifier().fit(X, LABELS).predict(X + 9),
        lambda X: DBSCAN(-1).fit(X),
        lambda X: metrics.silhouette_score(X, 0 * LABELS),
        lambda X: metrics.silhouette_score(X, LABELS[1:]),
    ],
)
def test_bad_input_gives_numpys_error(call, torch, following):
    with pytest.raises(ValueError, match=".") as want, np.errstate(all="ignore"):
        call(BLOBS)
    with pytest.raises(ValueError, match=".") as got:
        call(torch.asarray(BLOBS))
    assert str(got.value) == str(want.value)


def test_a_tree_is_used_where_it_beats_brute_force():
    X = RNG.normal(size=(20_000, 2))
    model, queries = NearestNeighbors().fit(X), sdf.move_to(need("sim-0"), X[:50])
    with sdf.record_transfers() as log:
        assert_same(model.kneighbors(queries), model.kneighbors(X[:50]), need("sim-0"))
    assert sum(transfer.nbytes for transfer in log) < X.nbytes / 10
    with pytest.raises(sdf.DeviceTransferError, match="a tree searches 20,000 rows"):
        model.fit(sdf.move_to(need("sim-0"), X))


@pytest.mark.parametrize("limit", [50_000, 300_000, 2_000_000])
def test_a_search_ends_under_any_memory_limit(limit, following):
    X = RNG.normal(size=(2000, 10))
    model, queries = NearestNeighbors().fit(X), sdf.move_to(need("sim-0"), X[:60])
    with SimulatedAccelerator(memory_limit=limit):
        found = model.kneighbors(queries)
    assert_same(found, model.kneighbors(X[:60]))


@pytest.mark.parametrize("device", ["sim-0", "sim-no_float64"])
def test_manhattan_neighbours_take_few_operators(device):
    points = RNG.normal(size=(5000, 32))
    model = NearestNeighbors(p=1).fit(points)
    queries = sdf.move_to(need(device), RNG.normal(size=(500, 32)))
    with SimulatedAccelerator() as sim:
        model.kneighbors(queries)
    assert sim.n_operators < 100
