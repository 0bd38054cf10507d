"""Offloading decides by the work, and gives the reason that a user can act on."""

import multiprocessing

import numpy as np
import pytest
import scipy.sparse
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.impute import KNNImputer
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
)
from sklearn.metrics import pairwise
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate import _speeds
from sklearn_device_follow._accelerate._algorithms._families._neighbors import _nearest
from sklearn_device_follow._follow._composition._report import Row
from tests.accelerate.speeds import FAST_CARD, SLOW_CARD
from tests.helpers import (
    GPUS,
    HOST,
    MAIN_DEVICES,
    assert_same,
    need,
    offloaded,
    present_devices,
)

RNG = np.random.default_rng(0)
X, y = RNG.normal(size=(120, 6)), np.arange(120) % 3
CPU, GPU = "offload-cpu", "strict-device1"


def shaped(*shape, dtype="float64"):
    return np.broadcast_to(np.zeros((), dtype), shape)


def planned(device, model, data, targets=None, method="fit"):
    with sdf.config_context(offload_to=need(device)):
        return sdf.explain(model, data, targets, method=method)


@pytest.mark.parametrize(
    ("device", "model", "shape", "reason"),
    [
        (CPU, SVC(), (6000, 384), None),
        (CPU, HDBSCAN(), (6000, 384), None),
        (CPU, HDBSCAN(), (6000, 2), "as fast on a CPU"),
        (CPU, PCA(0.9), (500, 20_000), None),
        (CPU, LinearRegression(), (100_000, 100), None),
        (CPU, Ridge(), (2200, 1200), "as fast on a CPU"),
        (CPU, PCA(), (2200, 1200), "as fast on a CPU"),
        (CPU, Ridge(), (100, 5), "too quick"),
        (CPU, GridSearchCV(Ridge(), {"alpha": range(20)}), (100_000, 100), None),
        (CPU, RidgeCV(), (24_000, 70), None),
        ("torch-cpu", RidgeCV(), (24_000, 70), "as fast on a CPU"),
        ("torch-cpu", SVC(), (6000, 384), None),
        (GPU, Ridge(), (100_000, 100), None),
        (GPU, Ridge(), (2200, 1200), "as long as the device saves"),
        (GPU, KMeans(50), (50_000, 100), None),
        ("jax-cpu1", HDBSCAN(), (2000, 384), "float64"),
        ("jax-cpu1", LinearRegression(), (100_000, 100), "compiling"),
        ("jax-cpu1", KMeans(50), (50_000, 100), "as fast on a CPU"),
    ],
    ids=str,
)
def test_a_fit_goes_where_it_gains(device, model, shape, reason):
    (row,) = planned(device, model, shaped(*shape))
    assert row.placement == (HOST if reason else need(device))
    assert (reason or "") in row.reason


@pytest.mark.parametrize("container", [np.sort, np.ndarray.tolist])
@pytest.mark.parametrize(("n_classes", "goes"), [(5, True), (200, False)])
def test_the_number_of_classes_counts(n_classes, goes, container):
    labels = container(RNG.integers(n_classes, size=20_000).astype(str))
    (row,) = planned(CPU, LinearDiscriminantAnalysis(), shaped(20_000, 100), labels)
    assert row.placement == (need(CPU) if goes else HOST)


@pytest.mark.parametrize("device", [CPU, GPU])
def test_few_queries_go_if_there_are_many_training_rows(device):
    rows = RNG.random((50_000, 256), dtype="float32")
    model = KNeighborsClassifier().fit(rows, np.arange(50_000) % 2)
    assert planned(device, model, rows[:4000], None, "predict")[0].placement != HOST
    assert planned(device, model, rows[:1], None, "predict")[0].placement == HOST


@pytest.mark.parametrize(
    ("model", "shape", "dtype", "on_fast", "on_slow"),
    [
        (KMeans(50), (50_000, 100), "float32", True, True),
        (Ridge(), (30_000, 600), "float64", True, False),
        (LogisticRegression(), (500_000, 100), "float32", True, True),
        # Each iteration launches operators, and waits for them.
        (LogisticRegressionCV(), (600, 20), "float64", False, False),
        (LogisticRegressionCV(), (5000, 50), "float64", False, False),
    ],
    ids=str,
)
def test_the_speeds_of_the_card_decide(model, shape, dtype, on_fast, on_slow, card):
    for speeds, goes in (FAST_CARD, on_fast), (SLOW_CARD, on_slow):
        card(speeds)
        row = planned(GPU, model, shaped(*shape, dtype=dtype))[0]
        assert (row.placement != HOST) == goes


@pytest.mark.parametrize("device", present_devices(["sim-0", *MAIN_DEVICES, *GPUS]))
def test_a_device_is_measured_once_and_unseen(device, monkeypatch):
    monkeypatch.setattr(_speeds, "MEASURED", {})
    place = need(device)
    with sdf.config_context(warn_on_move=True), sdf.forbid_transfers():
        speeds = _speeds.speeds_of(place)
    assert all(0 < value < np.inf for value in speeds)
    assert _speeds.speeds_of(place) is speeds


def test_a_scaler_does_not_go_for_a_fit_that_only_keeps_X():
    model = make_pipeline(StandardScaler(), KNeighborsClassifier())
    assert {row.placement for row in planned(GPU, model, shaped(32_000, 73))} == {HOST}
    model.fit(RNG.random((32_000, 73)), np.arange(32_000) % 2)
    assert planned(GPU, model, shaped(8000, 73), None, "predict")[-1].placement != HOST


@pytest.mark.parametrize(
    ("distance", "options", "goes"),
    [(0, {}, True), (9, {}, False), (0, {"max_iter": 50}, False)],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_libsvm_keeps_a_problem_of_which_it_reads_few_rows(distance, options, goes):
    labels = np.arange(1500) % 2
    rows = RNG.normal(size=(1500, 40)) + distance * labels[:, None]
    with sdf.config_context(offload_to=need(CPU)), sdf.record_transfers() as log:
        model = SVC(**options).fit(rows, labels)
    assert any(t.name == "pairs of rows" for t in log) == goes
    assert np.array_equal(model.support_, SVC(**options).fit(rows, labels).support_)


def test_rows_without_weight_get_no_kernel():
    rows, labels = RNG.normal(size=(1000, 5)), np.arange(1000) % 2
    model = BaggingClassifier(SVC(), 2, max_samples=0.1, random_state=0)
    with offloaded(CPU), sdf.record_transfers() as log:
        found = model.fit(rows, labels).estimators_[0].dual_coef_
    assert 0 < max(max(t.shape) for t in log if t.name == "pairs of rows") <= 100
    assert_same(found, model.fit(rows, labels).estimators_[0].dual_coef_, HOST, 1e-9)


@pytest.mark.parametrize("n_iter", [2, 3])
def test_a_search_finds_only_the_neighbours_that_its_candidates_need(
    n_iter, monkeypatch
):
    asked, nearest = [], _nearest.nearest
    monkeypatch.setattr(
        _nearest, "nearest", lambda *a: asked.append(a[3]) or nearest(*a)
    )
    grid = {"n_neighbors": [20, 3, 5]}
    search = RandomizedSearchCV(
        KNeighborsClassifier(), grid, n_iter=n_iter, cv=2, random_state=0
    )
    with offloaded(CPU):
        search.fit(X, y)
    assert sorted(asked) == ([3, 3, 5, 5] if n_iter == 2 else [20, 20])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_each_fold_of_a_frame_is_uploaded_once(library):
    columns = {f"x{i}": RNG.normal(size=300) for i in range(6)}
    frame = pytest.importorskip(library).DataFrame({**columns, "shop": [*"abc"] * 100})
    first = make_column_transformer(
        (StandardScaler(), [*columns]), (OneHotEncoder(sparse_output=False), ["shop"])
    )
    search = GridSearchCV(
        make_pipeline(first, Ridge()), {"ridge__alpha": [1, 2, 3, 4]}, cv=3
    )
    expected = search.fit(frame, columns["x0"]).cv_results_["mean_test_score"]
    with offloaded(GPU), sdf.record_transfers() as log:
        search.fit(frame, columns["x0"])
    shapes = [t.shape for t in log if t.name == "X" and t.origin == str(HOST)]
    assert [shapes.count((n, 6)) for n in (100, 200, 300)] == [3, 3, 1]
    assert 0 < shapes.count((200, 3)) <= 3
    assert_same(search.cv_results_["mean_test_score"], expected, HOST, 1e-9)


@pytest.mark.parametrize(
    ("model", "data", "method", "reason"),
    [
        (RandomForestClassifier(2), X, "fit", "it has no device version"),
        (RandomForestClassifier(2), X, "predict", "it has no device version"),
        (
            RandomForestClassifier(2),
            scipy.sparse.csr_array(X),
            "fit",
            "no device version",
        ),
        (Ridge(), scipy.sparse.csr_array(X), "fit", "X is sparse"),
        (Ridge(), scipy.sparse.csr_array(X), "predict", "X is sparse"),
        (Ridge(), np.ma.masked_greater(X, 9), "fit", "masked array"),
        (Ridge(), X, "fit", "too quick"),
        (Ridge(solver="sag"), X, "fit", "solver="),
        (RidgeCV(scoring="r2"), X, "fit", "scoring"),
        (LinearRegression(), X.repeat(30, 1), "fit", "more columns"),
        (KernelDensity(rtol=0.1), X, "score_samples", "rtol=0.1"),
        (KNeighborsClassifier(p=3), X, "predict", "p=3"),
    ],
    ids=lambda value: str(value)[:30] if not hasattr(value, "shape") else "",
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_explain_and_profile_give_the_real_reason(model, data, method, reason):
    arguments = (data, y) if method == "fit" else (data,)
    model.fit(data, y)
    with sdf.config_context(offload_to=need(GPU)), sdf.profile() as report:
        getattr(model, method)(*arguments)
    (row,) = planned(GPU, model, data, y, method)
    assert [r.reason for r in report] == [row.reason]
    assert reason in row.reason


@pytest.mark.parametrize("device", [CPU, GPU])
def test_an_imputer_goes_in_fit_transform_too(device):
    holes = np.where(RNG.random(X.shape) < 0.1, np.nan, X)
    with offloaded(device), sdf.profile() as report:
        found = KNNImputer().fit_transform(holes)
        (row,) = sdf.explain(KNNImputer(), holes, method="fit_transform")
    assert [r.placement for r in report] == [row.placement] == [need(device)]
    assert_same(found, KNNImputer().fit_transform(holes), HOST, 1e-9)


def test_a_method_that_the_estimator_lacks_is_refused():
    with pytest.raises(ValueError, match="method must name a method of Ridge"):
        sdf.explain(Ridge(), X, method="transform")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("device", [GPU, "strict-no_float64"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cosine_similarity", {}),
        ("rbf_kernel", {"gamma": 0.01}),
        ("euclidean_distances", {"squared": True}),
        ("pairwise_distances", {}),
        ("pairwise_distances", {"metric": "cosine"}),
    ],
    ids=str,
)
def test_functions_of_pairs_are_offloaded(name, options, device, dtype):
    rows, function = (3 * X).astype(dtype), getattr(pairwise, name)
    rows[3] = 0
    for others in None, rows[:7] + 1:
        with offloaded(device), sdf.profile() as report:
            found = function(rows, others, **options)
        expected = function(rows, others, **options)
        assert found.dtype == expected.dtype
        assert_same(found, expected, HOST, 1e-5)
        assert [row.step for row in report] == [name]
        assert report[0].placement == need(GPU) or device != GPU


def test_the_time_of_ties_is_the_hosts():
    model = KNeighborsClassifier().fit(np.round(X), y)
    with offloaded(GPU), sdf.profile() as report:
        model.predict(np.round(X))
    assert 0 < report.device_share < 1


def test_a_profile_is_sorted_and_its_quick_rows_are_folded():
    times = {"a": 0.001, "b": 2.0, "c": 0.002, "d": 5.0}
    rows = [Row(name, "fit", HOST, "why", "", time, 0) for name, time in times.items()]
    lines = repr(sdf.Report(rows)).splitlines()
    assert [line.split("  ")[0] for line in lines[1:4]] == ["d", "b", "2 others"]


@pytest.mark.slow
def test_a_profile_says_that_other_processes_are_not_counted():
    with sdf.profile() as report:
        assert "multiprocessing" not in repr(report)
        process = multiprocessing.get_context("spawn").Process(target=int)
        process.start()
        process.join()
    assert "are not counted here, and are not offloaded" in repr(report)
