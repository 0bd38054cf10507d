"""The fits from pairs, graphs and passes leave scikit-learn's own model."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.cluster import HDBSCAN, AgglomerativeClustering
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_blobs
from sklearn.decomposition import PCA, KernelPCA
from sklearn.impute import KNNImputer
from sklearn.linear_model import Ridge, RidgeClassifier, RidgeClassifierCV, RidgeCV
from sklearn.manifold import Isomap
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.accelerate.fits.cases import HEAVY_CASES, data
from tests.accelerate.fits.compare import assert_fits_alike, assert_same_model, outcome
from tests.helpers import assert_same, host, need, offloaded

RNG = np.random.default_rng(0)
BLOBS, CODES = make_blobs(240, 24, centers=4, cluster_std=7, random_state=0)
NAMES = np.array(["owl", "cat", "eel", "ant"])[CODES]
TREES = [
    HDBSCAN(copy=True),
    HDBSCAN(min_cluster_size=3, metric="cosine", copy=True),
    *(AgglomerativeClustering(4, linkage=name) for name in ("ward", "single")),
    AgglomerativeClustering(4, linkage="average", metric="cosine"),
]


def ran_on_device(report):
    return all(str(row.placement) != "numpy/cpu" for row in report)


@pytest.mark.parametrize("case", HEAVY_CASES, ids=str)
def test_each_kind_of_data(case, device1):
    for kind in "plain", "weights", "constant", "negative", "inf":
        X, y, arguments = data(case, kind, n_rows=80)
        if kind == "weights" and not arguments:
            continue
        if kind == "inf" and isinstance(case.estimator, HDBSCAN):
            continue  # which takes it: see below
        X[:20] = data(case, n_rows=80)[0][:20] if arguments else X[:20]
        batch_size = 30 if kind == "negative" else None
        assert_fits_alike(case.estimator, X, y, arguments, device1, batch_size)


@pytest.mark.parametrize("case", HEAVY_CASES, ids=str)
@pytest.mark.parametrize("device", ["offload-cpu", "torch-cpu", "strict-no_float64"])
@pytest.mark.parametrize("kind", ["float32", "repeats", "offset", "one class"])
def test_awkward_data_gives_the_same_results(case, device, kind):
    X, y, _ = data(case, kind, n_rows=80)
    if kind == "repeats":
        X[40:50] = X[:10]
    elif kind == "one class" and y is not None:
        y = np.full_like(y, y[0])

    def use():
        model = clone(case.estimator).fit(X, y)
        method = next(filter(lambda m: hasattr(model, m), ("predict", "transform")), "")
        result = getattr(model, method)(X) if method else vars(model).get("labels_")
        return model.embedding_.shape if result is None else result

    want, warned = outcome(use)
    with offloaded(device):
        got, warns = outcome(use)
    assert type(got) is type(want)
    if not isinstance(want, Exception):
        assert warns == warned
        assert np.asarray(got).dtype == np.asarray(want).dtype
        assert_same(got, want, tol=5e-3)


@pytest.mark.parametrize("model", [SVC(), GaussianMixture(4, random_state=0)], ids=repr)
def test_on_each_device(model, place, switch):
    X = (BLOBS / 8).astype("float32")
    ours = clone(model).fit(sdf.move_to(place, X), NAMES)
    theirs = clone(model).fit(X, NAMES)
    assert_same(ours.predict(sdf.move_to(place, X)), theirs.predict(X))
    assert_same(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X))


@pytest.mark.filterwarnings("ignore:The `probability` parameter")
@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_and_zero_weights(n_classes):
    y, weights = CODES % n_classes, RNG.integers(3, size=len(CODES))
    model = SVC(probability=True, random_state=0)
    theirs = clone(model).fit(BLOBS, y, weights)
    with offloaded("strict-device1"), sdf.profile() as report:
        ours = clone(model).fit(BLOBS, y, weights)
        probabilities, logs = ours.predict_proba(BLOBS), ours.predict_log_proba(BLOBS)
    assert ran_on_device(report)
    assert_same_model(ours, theirs, 1e-9)
    assert_same(probabilities, theirs.predict_proba(BLOBS), tol=1e-9)
    assert_same(logs, theirs.predict_log_proba(BLOBS), tol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_a_bayesian_mixture_has_scikit_learns_dtypes(kind, dtype):
    X = (BLOBS[:, :5] + 100).astype(dtype)
    model = BayesianGaussianMixture(n_components=2, random_state=0, max_iter=500)
    theirs = clone(model.set_params(covariance_type=kind)).fit(X)
    with offloaded("offload-cpu"):
        scores = model.fit(X).score_samples(X)
    for name, value in vars(theirs).items():
        assert getattr(vars(model)[name], "dtype", "") == getattr(value, "dtype", "")
    assert_same(scores, theirs.score_samples(X), tol=1e-2)


@pytest.mark.slow
@given(
    model=st.sampled_from(TREES),
    seed=st.integers(0, 10_000),
    n_columns=st.sampled_from([2, 7, 30]),
    kind=st.sampled_from(["floats", "integers", "decimals", "repeats", "offset"]),
)
@settings(max_examples=60)
def test_trees_are_scikit_learns_with_their_ties(model, seed, n_columns, kind):
    X = make_blobs(150, n_columns, centers=4, random_state=seed)[0]
    X = {
        "floats": X,
        "integers": np.round(X) + 20,
        "decimals": np.round(X, 1) + 20,
        "repeats": X[np.random.default_rng(seed).integers(100, size=150)],
        "offset": X + 1e6,
    }[kind]
    if model.metric == "cosine" and kind != "floats":
        return  # the last bit of X decides among scikit-learn's own distances
    theirs = clone(model).fit(X)
    with offloaded("torch-cpu"), sdf.profile() as report:
        ours = clone(model).fit(X)
    assert ran_on_device(report) or kind == "decimals"
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    for name in "children_", "probabilities_":
        assert_same(getattr(ours, name, 0), getattr(theirs, name, 0), tol=1e-8)


@pytest.mark.parametrize("linkage", ["single", "ward", "average"])
@pytest.mark.parametrize("n_distinct", [100, 8])
def test_equal_rows_merge_in_scikit_learns_order(linkage, n_distinct):
    for seed in range(6):
        X = make_blobs(150, 30 + seed, centers=4, random_state=seed)[0]
        X = X[np.random.default_rng(seed).integers(n_distinct, size=150)]
        model = AgglomerativeClustering(4, linkage=linkage)
        theirs = clone(model).fit(X)
        with offloaded("torch-cpu"), sdf.profile() as report:
            model.fit(X)
        assert ran_on_device(report)
        np.testing.assert_array_equal(model.children_, theirs.children_)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64"])
def test_isomap_breaks_ties_as_scikit_learn_does_in_each_dtype(dtype):
    X = np.random.default_rng(0).integers(2, size=(120, 24)).astype(dtype)
    theirs = Isomap(n_neighbors=8).fit(X)
    with offloaded("offload-cpu"), sdf.profile() as report:
        ours = Isomap(n_neighbors=8).fit(X)
    assert ran_on_device(report)
    assert_same(ours.dist_matrix_, theirs.dist_matrix_, tol=1e-6)


@pytest.mark.parametrize("start", ["kmeans", "random", "random_from_data", "k-means++"])
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_each_start_of_a_mixture(kind, start):
    model = GaussianMixture(3, covariance_type=kind, init_params=start, random_state=0)
    theirs = clone(model.set_params(max_iter=500)).fit(BLOBS[:, :5])
    with offloaded("offload-cpu"):
        model.fit(BLOBS[:, :5])
    assert model.n_iter_ == theirs.n_iter_
    assert_same(model.lower_bounds_, theirs.lower_bounds_, tol=1e-6)


def test_hdbscan_of_iris_and_of_rows_with_nan():
    X = load_iris().data
    for value in 4.6, np.nan:
        X[3, 0] = value
        with offloaded("strict-device1"):
            labels = HDBSCAN(copy=True).fit_predict(X)
        np.testing.assert_array_equal(labels, HDBSCAN(copy=True).fit_predict(X))


@pytest.mark.parametrize(
    "model",
    [
        PCA(0.9),
        PCA(29, svd_solver="full", whiten=True),
        PCA(4, svd_solver="randomized", iterated_power=1, random_state=0),
        PCA(4, svd_solver="arpack", random_state=0),
        Ridge(),
        Ridge(30, fit_intercept=False, solver="svd"),
        RidgeCV(store_cv_results=True),
        RidgeClassifier(class_weight="balanced"),
        RidgeClassifierCV(scoring="accuracy"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("batch_size", [None, 8])
def test_more_columns_than_rows(model, batch_size, device1):
    X, y = RNG.normal(size=(30, 70)) + 100 * hasattr(model, "whiten"), CODES[:30]
    weights = {} if isinstance(model, PCA) else {"sample_weight": 1.0 + y}
    for arguments in {}, weights:
        assert_fits_alike(model, X, y, arguments, device1, batch_size)


def test_wide_data_on_each_device(place, switch):
    X, y = RNG.normal(size=(30, 70)).astype("float32"), CODES[:30] * 1.0
    there = sdf.move_to(place, X)
    assert_same(RidgeCV().fit(there, y).coef_, RidgeCV().fit(X, y).coef_, tol=1e-3)
    pca = PCA(3, svd_solver="randomized", random_state=0)
    assert_same(clone(pca).fit_transform(there), pca.fit_transform(X), place, 1e-3)
    axes = host(PCA().fit(there).components_)  # the last has no variance
    np.testing.assert_allclose(axes @ axes.T, np.eye(30), atol=1e-4)


@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
def test_a_mixture_goes_on_from_its_last_fit_and_gives_labels(cls):
    def labels():
        model = cls(n_components=4, warm_start=True, random_state=0)
        return model.fit(BLOBS[:200]).fit_predict(BLOBS), model.lower_bounds_

    with offloaded("strict-device1"), sdf.profile() as report:
        found = labels()
    assert ran_on_device(report)
    assert_same(found, labels())


@pytest.mark.parametrize("share", [0.1, 0.6])
@pytest.mark.parametrize("whole_numbers", [False, True])
@pytest.mark.parametrize(
    "imputer",
    [
        KNNImputer(),
        KNNImputer(n_neighbors=2, weights="distance", add_indicator=True),
        KNNImputer(keep_empty_features=True),
    ],
    ids=repr,
)
def test_imputation_from_neighbours(imputer, share, whole_numbers):
    X = np.round(BLOBS[:, :8] / 8) if whole_numbers else BLOBS[:, :8].copy()
    X[RNG.random(X.shape) < share], X[:, 2], X[5] = np.nan, np.nan, np.nan
    with offloaded("strict-device1"), sdf.profile() as report:
        found = imputer.fit(X[:200]).transform(X)
    assert ran_on_device(report[1:])
    assert_same(found, imputer.transform(X), tol=1e-9)


@pytest.mark.parametrize("kernel", ["gaussian", "tophat", "epanechnikov", "cosine"])
def test_densities_with_weights_and_rows_at_the_bandwidth(kernel):
    X = np.round(BLOBS[:, :2] / 4)
    model = KernelDensity(kernel=kernel, bandwidth=2).fit(X, None, 1 + CODES)
    with offloaded("strict-device1"), sdf.profile() as report:
        found = model.score_samples(X)
    assert ran_on_device(report)
    assert_same(found, model.score_samples(X), tol=1e-8)


def test_the_output_of_a_fit_is_beside_X(device1, switch):
    model = KernelPCA(3, kernel="rbf", gamma=1e-4, eigen_solver="dense")
    found = clone(model).fit_transform(sdf.move_to(device1, BLOBS))
    assert_same(found, model.fit_transform(BLOBS), device1)


@pytest.mark.slow
def test_hdbscan_holds_no_matrix_of_all_pairs():
    X, sim = make_blobs(2000, 20, random_state=0)[0], need("sim-0")
    with offloaded("sim-0"), sdf.config_context(working_memory=2):
        HDBSCAN(copy=True).fit(X[:50])
        tracemalloc.start()
        with SimulatedAccelerator(memory_limit=8e6), sdf.profile() as report:
            HDBSCAN(copy=True).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert report[0].placement == sim
    assert peak < 8 * len(X) ** 2 / 3


def _search(model, grid, X=BLOBS):
    search = GridSearchCV(model, grid, cv=3, refit=False)
    with offloaded("strict-device1"), sdf.record_transfers() as log:
        scores = clone(search).fit(X, NAMES).cv_results_["mean_test_score"]
    assert_same(scores, search.fit(X, NAMES).cv_results_["mean_test_score"])
    return log


@pytest.mark.parametrize("scaler", ["passthrough", StandardScaler()])
def test_one_matrix_of_distances_serves_a_search(scaler):
    grid = {"svc__C": [1, 10], "svc__gamma": [1e-3, 1e-2]}
    log = _search(make_pipeline(scaler, SVC()), grid)
    assert sum(t.nbytes for t in log if t.name == "pairs of rows") <= 3 * 8 * 160**2


@pytest.mark.parametrize("X", [BLOBS, np.round(BLOBS / 8)], ids=["floats", "ties"])
def test_one_search_for_neighbours_serves_each_fold(X, monkeypatch):
    from sklearn_device_follow._accelerate._algorithms._families._neighbors import (
        _nearest,
    )

    searches, nearest = [], _nearest.nearest
    monkeypatch.setattr(
        _nearest, "nearest", lambda *a: searches.append(1) or nearest(*a)
    )
    grid = {"knn__n_neighbors": [1, 4, 9], "knn__weights": ["uniform", "distance"]}
    model = make_pipeline("passthrough", KNeighborsClassifier())
    model.steps[-1] = "knn", model.steps[-1][1]
    _search(model, grid, X)
    assert len(searches) == 3


def test_preprocessing_that_no_candidate_changes_is_uploaded_once_for_each_fold():
    X = np.c_[CODES % 2, BLOBS]
    encoder = OneHotEncoder(sparse_output=False)
    columns = make_column_transformer((encoder, [0]), remainder="passthrough")
    model = make_pipeline(columns, RidgeClassifier())
    log = _search(model, {"ridgeclassifier__alpha": [1, 10, 100, 1000]}, X)
    assert sum(t.nbytes for t in log if t.name == "X") == 3 * 8 * len(X) * 26
