"""Blocks and libsvm's pairs run on threads, and the model stays scikit-learn's own."""

import threading
from functools import partial

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.cluster import DBSCAN
from sklearn.metrics import silhouette_samples
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC, NuSVC
from threadpoolctl import threadpool_info, threadpool_limits

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms._resources import _memory, _threads
from tests.helpers import HOST, assert_same, offloaded

RNG = np.random.default_rng(0)
y = RNG.choice(4, 800, p=[0.1, 0.2, 0.3, 0.4])
X = RNG.normal(size=(800, 20)) + 0.5 * RNG.normal(size=(4, 20))[y]


@pytest.fixture(params=[1, 3])
def n_threads(request, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # or the cores would limit the threads
    with threadpool_limits(request.param):
        yield request.param


def blas_threads():
    return {i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas"}


def workers(**config):
    with (
        sklearn.config_context(**config),
        _memory.reserved(0, 0, _threads.n_threads()),
    ):
        return _threads.count_workers(HOST)


def test_the_limits_of_threads_and_of_memory_are_respected(n_threads):
    assert workers() == n_threads
    assert workers(working_memory=100) == 1
    for library in "openmp", "blas":
        with threadpool_limits(1, library):
            assert workers() == 1
    assert _threads.on_threads([workers] * 2, n_threads) == [1, 1]


def test_a_task_has_the_callers_settings():
    def look():
        settings = (
            sklearn.get_config()["assume_finite"],
            sdf.get_config()["host_fallback"],
        )
        return *settings, np.geterr()["over"], threading.current_thread().name != name

    name = threading.current_thread().name
    with (
        sdf.config_context(assume_finite=True, host_fallback="raise"),
        np.errstate(over="ignore"),
    ):
        assert set(_threads.on_threads([look] * 9, 2)) == {
            (True, "raise", "ignore", True)
        }


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_interrupt_stops_the_other_tasks(error, n_threads):
    started, before = [], (blas_threads(), threading.active_count())

    def task(i):
        started.append(i)
        if i == 3:
            raise error

    with pytest.raises(error):
        _threads.on_threads((partial(task, i) for i in range(1000)), n_threads)
    assert len(started) < 12
    assert (blas_threads(), threading.active_count()) == before


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(kernel="poly", coef0=1, class_weight={1: 3}),
        SVC(kernel="sigmoid", max_iter=30),
        NuSVC(nu=0.3),
    ],
    ids=["rbf", "poly", "stopped", "nu"],
)
@pytest.mark.parametrize(
    "weights", [None, np.arange(800) % 7], ids=["alike", "weighted"]
)
@pytest.mark.parametrize("device", ["offload-cpu", "strict-device1"])
def test_the_pairs_of_classes_make_libsvms_model(
    model, weights, device, n_threads, recwarn
):
    expected = vars(clone(model).fit(X, y, weights))
    n_warnings = len(recwarn)
    with offloaded(device), sdf.record_transfers() as log:
        found = vars(clone(model).fit(X, y, weights))
    assert len(recwarn) == 2 * n_warnings
    assert max(max(t.shape) for t in log if t.name == "pairs of rows") <= np.sum(y == 3)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        if isinstance(value, np.ndarray):
            assert found[name].dtype == value.dtype
            np.testing.assert_allclose(found[name], value, atol=1e-10, err_msg=name)
        else:
            assert found[name] == value


def test_an_infeasible_pair_gives_libsvms_error(n_threads):
    with offloaded("offload-cpu"), pytest.raises(ValueError, match="nu is infeasible"):
        NuSVC(nu=0.9).fit(X, y)


def test_a_search_measures_each_pair_of_a_fold_once(n_threads):
    rows, labels = np.vstack([X, X + 0.1]), np.tile(y, 2)
    search = GridSearchCV(SVC(), {"gamma": [0.01, 0.1], "C": [1, 5]}, cv=2, refit=False)
    expected = search.fit(rows, labels).cv_results_["mean_test_score"]
    with offloaded("offload-cpu"), sdf.record_transfers() as log:
        search.fit(rows, labels)
    assert np.array_equal(search.cv_results_["mean_test_score"], expected)
    assert sum(t.nbytes for t in log if t.name == "pairs of rows") < 2 * 6 * 800**2


def test_a_warning_from_a_thread_points_at_the_users_line(n_threads):
    with offloaded("offload-cpu", warn_on_move=True), pytest.warns() as caught:
        SVC().fit(X, y)
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("kind", ["plain", "whole numbers"])
def test_blocks_on_threads_give_scikit_learns_answers(kind, n_threads):
    rows = RNG.normal(size=(3000, 20))
    rows = rows if kind == "plain" else rows.round()
    labels = np.arange(3000) % 700

    def answers():
        graph = NearestNeighbors(n_neighbors=3).fit(rows).kneighbors(rows[::-1])
        return *graph, DBSCAN(4).fit_predict(rows), silhouette_samples(rows, labels)

    with offloaded("offload-cpu"), sdf.profile() as report:
        found = answers()
    assert sum(row.placement != HOST for row in report) >= 3
    for ours, theirs in zip(found, answers(), strict=True):
        assert_same(ours, theirs, HOST, 1e-6)
