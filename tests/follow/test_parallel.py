"""Settings, warnings and records across threads, tasks and joblib's workers."""

import asyncio
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import HuberRegressor, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import sklearn_device_follow as sdf
from tests.helpers import assert_same, classification, need, regression, run_python

X, y, _ = regression()


@pytest.fixture(scope="module", params=["threading", "loky", "dask"])
def _cluster(request):
    if request.param != "dask":
        yield request.param
        return
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        # Given None, the scheduler still serves HTTP, on port 8787 of every interface.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster):
        yield "dask"


@pytest.fixture
def workers(_cluster):
    before = set(threading.enumerate())
    with joblib.parallel_config(_cluster, n_jobs=2):
        yield
    # After an error joblib abandons its threads. One that left scikit-learn's
    # catch_warnings during the next test would put back this test's filters.
    for thread in (
        set(threading.enumerate()) - before if _cluster == "threading" else ()
    ):
        thread.join(timeout=10)


def test_settings_reach_workers_and_do_not_stay(workers):
    def ask(**options):
        tasks = [joblib.delayed(sdf.get_config)()] * 3
        found = joblib.Parallel(**options)(tasks)
        return {(c["y_follows_X"], c["host_fallback"]) for c in found}

    sdf.set_config(host_fallback="allow")
    assert ask() == {(False, "allow")}
    with sdf.config_context(y_follows_X=True):
        assert ask() == ask(return_as="generator") == {(True, "allow")}
    sdf.set_config(host_fallback="warn")
    assert ask() == {(False, "warn")}


@pytest.mark.parametrize("device", ["strict-device1", "torch-cpu"])
@pytest.mark.parametrize("moved_inside", [True, False])
def test_search(device, moved_inside, workers, follow):
    place = need(device)
    X, codes, _ = classification()
    labels = np.array(["owl", "cat", "elk"])[codes]

    def search(*steps):
        pipeline = make_pipeline(*steps, LinearDiscriminantAnalysis())
        grid = {"lineardiscriminantanalysis__tol": [1e-4, 0.9]}
        return GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss")

    with joblib.parallel_config("sequential"):
        expected = search().fit(X, labels).cv_results_["mean_test_score"]
    if moved_inside:
        found = follow(search(sdf.MoveTo(place.namespace, place.device))).fit(X, labels)
    else:
        found = follow(search()).fit(sdf.move_to(place, X), labels)
    assert_same(found.cv_results_["mean_test_score"], expected)


def test_workers_transfers_are_recorded_once_at_the_users_line(
    workers, device1, switch
):
    X_device = sdf.move_to(device1, X)
    with sdf.record_transfers() as outer, sdf.record_transfers() as inner:
        cross_val_score(Ridge(solver="svd"), X_device, y, cv=3)
    assert list(outer) == list(inner)
    assert [t.caller.filename for t in inner if t.name == "y"] == [__file__] * 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("error_score", [0.0, "raise"])
def test_a_guard_reaches_workers(workers, device1, switch, error_score):
    X_device = sdf.move_to(device1, X)
    with pytest.raises(sdf.DeviceTransferError, match="stopped the move of y in Ridge"):
        with sdf.forbid_transfers(allow=lambda transfer: transfer.name != "y"):
            cross_val_score(Ridge(solver="svd"), X_device, y, error_score=error_score)


def test_workers_fall_back_with_one_warning_between_them(workers, device1):
    model = make_pipeline(sdf.MoveTo("array_api_strict", "device1"), HuberRegressor())
    with warnings.catch_warnings(record=True, action="always") as caught:
        cross_val_score(sdf.FollowXTransformer(model), X, y)
    ours = [w.filename for w in caught if w.category is sdf.HostFallbackWarning]
    assert ours == [__file__]


def test_a_scripts_own_class_is_followed_in_other_processes():
    source = """
        import numpy as np, sklearn_device_follow as sdf
        from sklearn.base import BaseEstimator, RegressorMixin
        from sklearn.model_selection import cross_validate

        class Mine(RegressorMixin, BaseEstimator):
            def fit(self, X, y):
                self.coef_ = y @ X / (X[:, 0] @ X[:, 0])
                return self
            def predict(self, X):
                return X @ self.coef_

        y = np.arange(10.0)
        X = sdf.move_to(sdf.Placement("array_api_strict", "device1"), y[:, None])
        with sdf.config_context(y_follows_X=True, host_fallback="raise"):
            found = cross_validate(Mine(), X, y, cv=2, n_jobs=2, return_estimator=True)
        print(found["test_score"], Mine.fit.__code__.co_name)
    """
    assert run_python(source) == "[1. 1.] fit"


def test_threads_with_different_settings(device1):
    X_device, together = sdf.move_to(device1, X), threading.Barrier(3, timeout=60)

    def work(settings):
        with sdf.config_context(**settings), sdf.record_transfers() as log:
            together.wait()
            try:
                outcome = sdf.placement_of(
                    HuberRegressor().fit(X_device, y).predict(X_device)
                )
            except Exception as error:
                outcome = type(error).__name__
            together.wait()
        return outcome, bool(log)

    on = {"y_follows_X": True}
    cases = [{}, {**on, "host_fallback": "allow"}, {**on, "host_fallback": "raise"}]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, cases)) == [
            ("RuntimeError", False),
            (device1, True),
            ("ForbiddenTransferError", False),
        ]


def test_set_config_holds_for_other_threads():
    sdf.set_config(y_follows_X=True)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(sdf.get_config).result()["y_follows_X"]


def test_tasks_keep_their_own_settings_and_records(torch):
    lazy = need("torch-lazy").device

    async def work(size, pauses):
        with sdf.config_context(warn_on_move=size == 1), sdf.record_transfers() as log:
            for _ in range(pauses):
                await asyncio.sleep(0)
                torch.ones(size).to(lazy)
            return sdf.get_config()["warn_on_move"], [t.shape for t in log]

    async def both():
        return await asyncio.gather(work(1, 1), work(2, 3))

    assert asyncio.run(both()) == [(True, [(1,)]), (False, [(2,)] * 3)]
    assert not torch.overrides._get_current_function_mode_stack()


def test_workers_share_a_gpu_and_give_memory_back_when_idle():
    output = run_python("""
        import os, time, joblib, sklearn_device_follow as sdf
        os.environ.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)

        def task(_):
            import array_api_strict as xp
            backend = sdf.Placement(xp)._backend
            released = getattr(backend, "released", False)
            backend._release_cache = lambda _: setattr(backend, "released", True)
            return os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"], released

        with sdf.config_context(y_follows_X=True), joblib.Parallel(2) as parallel:
            for _ in range(10):
                flags, released = zip(*parallel(map(joblib.delayed(task), range(2))))
                if any(released):
                    break
                time.sleep(1.5)
        print(*flags, any(released), "XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ)
    """)
    assert output == "false false True False"
