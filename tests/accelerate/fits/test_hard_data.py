"""Data on which a shortcut would change scikit-learn's answer, or cost much more."""

import numpy as np
import pytest
import sklearn
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import (
    LassoCV,
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    MultiTaskLasso,
    Ridge,
    RidgeClassifierCV,
    RidgeCV,
    TweedieRegressor,
)
from sklearn.metrics import get_scorer, silhouette_samples
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.accelerate.methods.test_properties import outcome
from tests.helpers import assert_same, host, need, offloaded


def both(model, *data, device="torch-cpu", **arguments):
    """Return a model fitted by scikit-learn, and one whose fit was offloaded."""
    with offloaded(device):
        ours = clone(model).fit(*data, **arguments)
    return clone(model).fit(*data, **arguments), ours


def test_ridge_cv_scores_a_fold_whose_target_is_constant():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(300, 4))
        y = (X @ rng.normal(size=4) + rng.normal(size=300)) * (np.arange(300) >= 100)
        theirs, ours = both(RidgeCV([0.1, 10, 1e3, 1e5], cv=3), X, y)
        assert ours.alpha_ == theirs.alpha_
        assert ours.best_score_ == pytest.approx(theirs.best_score_)


@pytest.mark.filterwarnings("ignore")
def test_ridge_cv_has_no_score_for_folds_of_one_row():
    X = np.random.default_rng(0).normal(size=(300, 4))
    folds = list(LeaveOneOut().split(X))[:3]
    theirs, ours = both(RidgeCV([0.1, 10], cv=folds), X, X.sum(axis=1))
    assert np.isnan([ours.best_score_, theirs.best_score_]).all()
    assert ours.alpha_ == theirs.alpha_


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_ridge_cv_with_folds_fits_on_the_device(scoring, place, switch):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(90, 3)), rng.normal(size=(90, 2)), rng.random(90)
    model = RidgeCV([0.1, 100], cv=3, scoring=scoring)
    theirs, there = clone(model).fit(X, y, weights), sdf.move_to(place, X)
    assert model.fit(there, y, weights).alpha_ == theirs.alpha_
    assert_same(model.predict(there), theirs.predict(X), place, 1e-4)


def test_ridge_cv_routes_metadata():
    X = np.random.default_rng(0).normal(size=(90, 3))
    model = RidgeCV(cv=3, scoring="neg_mean_squared_error")
    # From 1.10 on, a scorer requests the weights by itself, unless this is turned off.
    unrequested = {name: False for name in get_config() if "auto_requests" in name}
    with (
        offloaded(enable_metadata_routing=True, **unrequested),
        pytest.raises(UnsetMetadataPassedError),
    ):
        model.fit(X, X[:, 0], sample_weight=np.ones(90))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("requested", [True, False, None])
@pytest.mark.parametrize(
    ("model", "scoring", "n_columns", "name"),
    [
        (LogisticRegressionCV(Cs=[0.01, 0.1], cv=3), "accuracy", 4, "scores_"),
        (RidgeCV(), "neg_mean_absolute_error", 120, "best_score_"),
        (RidgeClassifierCV(), "accuracy", 120, "best_score_"),
        (RidgeCV(), None, 4, "best_score_"),
        (LassoCV(cv=3), None, 4, "mse_path_"),
    ],
)
def test_a_scorer_gets_the_weights_that_it_requests(
    model, scoring, n_columns, name, requested
):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(90, n_columns)), rng.uniform(size=90) ** 3
    y = (X[:, 0] + rng.normal(size=90) > 0) * 1

    def score(model):
        try:
            return getattr(clone(model).fit(X, y, sample_weight=weights), name)
        except UnsetMetadataPassedError as error:
            return str(error)

    with config_context(enable_metadata_routing=True):
        if scoring:
            scorer = get_scorer(scoring).set_score_request(sample_weight=requested)
            model = clone(model).set_params(scoring=scorer)
        expected = score(model)
        with offloaded(), sdf.profile() as report:
            assert_same(score(model), expected, tol=1e-6)
    assert isinstance(expected, str) or report[0].placement is need("torch-cpu")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["offloaded", "tensor"])
def test_kmeans_draws_the_seeds_that_float32_draws(how, following):
    X = make_blobs(40000, 128, centers=20, random_state=1)[0].astype("float32")
    model = KMeans(20, random_state=0)
    theirs, ours = both(model, X)
    if how == "tensor":
        ours = model.fit(sdf.move_to(need("torch-cpu"), X))
    np.testing.assert_array_equal(host(ours.labels_), theirs.labels_)


@pytest.mark.parametrize("seed", range(4))
def test_lda_has_the_signs_of_float32(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(10, size=8000)
    X = rng.normal(size=(8000, 128)) + rng.normal(size=(10, 128))[y] / 2
    X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype("float32")
    theirs, ours = both(LinearDiscriminantAnalysis(), X, y)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=0.02)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("seed", range(4))
def test_ridge_without_float64_shares_a_coefficient_between_equal_columns(seed):
    rng = np.random.default_rng(seed)
    X = (100 + rng.normal(size=(4000, 14))).astype("float32").astype(float)
    X[:, 1], X[:, 2] = X[:, 0], 100
    y = X @ rng.normal(size=14) + 3 * rng.normal(size=4000)
    exact, ours = both(Ridge(1e-2, solver="cholesky"), X, y, device="strict-no_float64")
    np.testing.assert_allclose(
        ours.coef_, exact.coef_, atol=1e-3 * np.abs(exact.coef_).max()
    )


@pytest.mark.parametrize("model", [LogisticRegression(), KNeighborsClassifier(7)])
def test_probabilities_without_float64_add_up_to_one_in_float64(model):
    X, y = make_blobs(200, 20, cluster_std=8, random_state=0)
    with offloaded("strict-no_float64"):
        probabilities = clone(model).fit(X, y).predict_proba(X)
    assert probabilities.dtype == np.float64
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-14)


def test_a_tolerance_that_float32_cannot_reach_is_met():
    rng = np.random.default_rng(0)
    X = 50 + rng.normal(size=(120, 24))
    y = np.exp(0.3 * (X[:, 0] - 50) + 0.2 * rng.normal(size=120))
    model = TweedieRegressor(power=1.5, tol=1e-7, max_iter=1000)
    theirs, ours = both(model, X, y, device="strict-no_float64")
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-4)


def test_pca_without_float64_finds_a_small_noise_variance():
    rng = np.random.default_rng(0)
    X = (
        rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 20))
        + rng.normal(size=(2000, 20)) / 300
    )
    model = PCA(3, svd_solver="randomized", random_state=0)
    theirs, ours = both(model, X, device="strict-no_float64")
    assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_, rel=1e-3)


@pytest.mark.parametrize(
    "model", [Ridge(), LinearRegression(), RidgeCV(), MultiTaskLasso(0.5)], ids=repr
)
def test_many_targets_cost_in_proportion(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 6))
    y = X @ rng.normal(size=(6, 300)) + rng.normal(size=(900, 300))
    with sdf.record_transfers() as log:
        theirs, ours = both(model, X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    downloaded = sum(t.nbytes for t in log if t.target_namespace == "numpy")
    assert 0 < downloaded < 8 * 300**2 / 2 or isinstance(model, RidgeCV)


@pytest.mark.parametrize("rows", ["on the host", "on the device"])
@pytest.mark.parametrize("change", [1000, 2e-3])
def test_an_edit_of_one_training_row_counts(rows, change, switch):
    place = need("torch-cpu")
    X = np.random.default_rng(0).normal(size=(70_000, 32))
    X[6] = X[5] + 1e-3
    query = sdf.move_to(place, X[5:6].copy())
    if rows == "on the device":
        X = sdf.move_to(place, X, dtype="float32")  # so that a cast copy is searched
    model = NearestNeighbors(n_neighbors=1).fit(X)
    assert model.kneighbors(query, return_distance=False).item() == 5
    X[5] += change
    assert model.kneighbors(query, return_distance=False).item() == 6


def test_a_model_fitted_on_a_device_lists_neighbours_in_the_order_of_the_tree(
    device1, switch
):
    X = np.random.default_rng(0).normal(size=(300, 3))
    theirs = NearestNeighbors().fit(X).radius_neighbors(X[:9], 1.5, False)
    there = sdf.move_to(device1, X)
    ours = NearestNeighbors().fit(there).radius_neighbors(there[:9, :], 1.5, False)
    assert [row.tolist() for row in ours] == [row.tolist() for row in theirs]


X = np.random.default_rng(0).uniform(size=(90, 3))
y = np.arange(90) % 3
WITH_LONE_ROW = np.r_[7, y[1:]]


@pytest.mark.parametrize(
    ("model", "labels", "arguments"),
    [
        (GaussianNB(), y, {"sample_weight": 1.0 * (y > 0)}),
        (GaussianNB(var_smoothing=0), WITH_LONE_ROW, {}),
        (LinearDiscriminantAnalysis(solver="lsqr"), WITH_LONE_ROW, {}),
        (LinearDiscriminantAnalysis(store_covariance=True), WITH_LONE_ROW, {}),
    ],
)
def test_a_degenerate_class_gives_scikit_learns_warnings(model, labels, arguments):
    def run():
        with np.errstate(all="warn"):
            return clone(model).fit(X, labels, **arguments).predict_proba(X)

    warned = outcome(run)[1]
    with offloaded():
        assert outcome(run)[1] == warned != set()


def simulated(function):
    """Return the result of a function of a way to upload, and the device's counts."""
    place = need("sim-0")
    with (
        sdf.config_context(y_follows_X=True, host_fallback="raise"),
        SimulatedAccelerator() as sim,
    ):
        return function(lambda array: sdf.move_to(place, array)), sim


def test_a_wide_radius_measures_no_pair_twice():
    X = np.random.default_rng(0).normal(size=(600, 30))
    ours, sim = simulated(lambda upload: DBSCAN(50.0).fit(upload(X)))
    np.testing.assert_array_equal(host(ours.labels_), DBSCAN(50.0).fit(X).labels_)
    assert sim.peak_memory < 4 * 8 * len(X) ** 2


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_votes_take_no_memory_for_absent_classes(weights):
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(1200, 4)), rng.normal(size=(500, 4))
    model = KNeighborsClassifier(20, weights=weights).fit(X, np.arange(1200) // 2)
    for method in "predict", "predict_proba":
        ours, sim = simulated(lambda upload: getattr(model, method)(upload(queries)))  # noqa: B023
        np.testing.assert_allclose(host(ours), getattr(model, method)(queries))
        assert sim.peak_memory < 3 * 8 * len(X) * len(queries)


@pytest.mark.slow
def test_silhouettes_of_many_clusters_keep_to_working_memory():
    X, labels = np.random.default_rng(0).normal(size=(1500, 2)), np.arange(1500) % 60
    with sklearn.config_context(working_memory=0.5):
        ours, sim = simulated(lambda upload: silhouette_samples(upload(X), labels))
    np.testing.assert_allclose(host(ours), silhouette_samples(X, labels), atol=1e-9)
    assert sim.peak_memory < 0.75 * 2**20


def test_kmeans_launches_do_not_grow_with_rows_that_fit():
    def launches(n_rows):
        X = np.random.default_rng(0).normal(size=(n_rows, 8))
        model = KMeans(30, max_iter=1, random_state=0)
        return simulated(lambda upload: model.fit(upload(X)))[1].n_operators

    launches(300)  # the first use of a device in a process also probes it
    assert launches(20_000) == launches(300) < 1500


@pytest.mark.parametrize(
    "model", [GaussianNB(), LinearDiscriminantAnalysis(), MultinomialNB()], ids=repr
)
def test_waits_do_not_grow_with_the_classes(model):
    X = np.random.default_rng(0).uniform(size=(20_000, 8)).astype("float32")
    weights = {} if hasattr(model, "solver") else {"sample_weight": X[:, 0]}

    def waits(n_classes):
        y = np.arange(len(X)) % n_classes
        with sdf.record_transfers() as log:
            sim = simulated(lambda upload: model.fit(upload(X), y, **weights))[1]
        assert sim.n_syncs >= len(log)  # each move is a wait
        return len(log)

    assert waits(60) <= waits(3) + 2
