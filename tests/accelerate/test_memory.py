"""Our calls and caches hold at most working_memory, or what the limits leave."""

import gc
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from sklearn.cluster import HDBSCAN
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from sklearn.svm import SVR

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms._resources import (
    _memory,
    _memory_limits,
)
from sklearn_device_follow._follow._hooks import N_WORKERS
from tests.helpers import HOST, assert_same, offloaded, run_python

MB = 2**20
X = np.random.default_rng(0).normal(size=(2000, 30))
y = X[:, 0] + X[:, 1] ** 2


def traced(function):
    """Return the bytes that a call leaves allocated, and its peak."""
    tracemalloc.start()
    try:
        kept = function()
        gc.collect()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        del kept


def test_a_call_that_does_not_fit_runs_sklearns_code_and_gives_the_true_size():
    with offloaded("offload-cpu", working_memory=16), sdf.profile() as report:
        model = SVR().fit(X, y)
        assert sdf.explain(SVR(), X, y)[0].reason == report[0].reason
    assert report[0].placement is HOST
    assert "33 MB" in report[0].reason
    assert "working_memory" in report[0].reason
    assert_same(model.dual_coef_, SVR().fit(X, y).dual_coef_, tol=0)
    wanted = int(report[0].remedy.partition("=")[2].strip(")."))
    with offloaded("offload-cpu", working_memory=wanted):
        assert sdf.explain(SVR(), X, y)[0].placement is not HOST


def test_a_fit_on_the_users_device_falls_back(device1):
    with sdf.config_context(y_follows_X=True, working_memory=16):
        with pytest.warns(sdf.HostFallbackWarning, match="32 MB.*working_memory"):
            SVR().fit(sdf.move_to(device1, X), y)


def test_a_wide_fit_counts_all_its_matrices():
    wide = np.random.default_rng(0).normal(size=(600, 700))
    with offloaded("offload-cpu", working_memory=8):
        assert "23 MB" in sdf.explain(PCA(0.9), wide)[0].reason
    with offloaded("offload-cpu"):
        ours = traced(lambda: PCA(0.9).fit(wide))[1]
    assert ours - traced(lambda: PCA(0.9).fit(wide))[1] < 23e6


def test_threads_share_one_budget():
    started, done = threading.Event(), threading.Event()

    def hold():
        with _memory.reserved(30 * MB, None):
            started.set()
            done.wait()

    thread = threading.Thread(target=hold)
    with offloaded("offload-cpu", working_memory=50):
        thread.start()
        started.wait()
        (during,) = sdf.explain(SVR(), X, y)
        done.set()
        thread.join()
        (after,) = sdf.explain(SVR(), X, y)
    assert (during.placement is HOST, after.placement is HOST) == (True, False)


@pytest.mark.slow
def test_workers_share_what_is_left():
    with offloaded("offload-cpu"):
        counts = cross_val_score(SVR(), X[:50], y[:50], scoring=count_workers, n_jobs=2)
    assert set(counts) == {2}
    token = N_WORKERS.set(10**6)
    try:
        with offloaded("offload-cpu"):
            assert "fewer workers" in sdf.explain(SVR(), X, y)[0].remedy
    finally:
        N_WORKERS.reset(token)


def count_workers(*unused):
    return N_WORKERS.get()


V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
V2 = "memory.max", "memory.current", "inactive_file"


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/", "", V2),
        ("0::/slurm/job_1/step_0", "slurm/job_1", V2),
        ("7:memory:/slurm/job_1/step_0", "memory/slurm/job_1", V1),
        ("7:memory:/docker/not_mounted", "memory", V1),
    ],
)
def test_a_control_group_is_seen_without_its_page_cache(
    line, folder, files, tmp_path, monkeypatch
):
    (group := tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (group / files[0]).write_text("1000\n")
    (group / files[1]).write_text("900\n")
    (group / "memory.stat").write_text(f"anon 600\n{files[2]} 300\n")
    (tmp_path / "own").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    monkeypatch.setattr(_memory_limits, "GROUPS", tmp_path)
    monkeypatch.setattr(_memory_limits, "OWN_GROUPS", tmp_path / "own")
    assert min(_memory_limits.left_by_groups()) == 400


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(
    ("limit", "left", "shape", "job"),
    [
        ("DATA", 150, (4000, 20), "SVC().fit(X, y)"),
        ("AS", 150, (4000, 20), "SVC().fit(X, y)"),
        (
            "DATA",
            260,
            (50_000, 300),
            "KNeighborsClassifier().fit(X, y).predict(X[:300])",
        ),
    ],
)
def test_a_script_survives_its_limit(limit, left, shape, job):
    run_python(f"""
        import resource, signal, numpy as np, psutil, sklearn_device_follow as sdf
        from sklearn.neighbors import KNeighborsClassifier
        from sklearn.svm import SVC

        sdf.set_config(offload_to="cpu", offload_min_bytes=0)
        X = np.random.default_rng(0).normal(size={shape})
        y = X[:, 0] > 0
        sdf.explain(SVC(), X, y)  # which imports the accelerator
        used = psutil.Process().memory_info().{"data" if limit == "DATA" else "vms"}
        resource.setrlimit(resource.RLIMIT_{limit}, (used + {left} * 10**6, -1))
        signal.alarm(60)
        {job}
    """)


@pytest.mark.slow
@pytest.mark.parametrize(("Cs", "working_memory"), [([1], 1024), ([1, 2], 60)])
def test_a_search_keeps_only_what_it_can_use_and_hold(Cs, working_memory):
    search = GridSearchCV(SVR(epsilon=3), {"C": Cs}, cv=8)
    with (
        offloaded("offload-cpu", working_memory=working_memory),
        sdf.profile() as report,
    ):
        peak = traced(lambda: search.fit(X, y))[1]
    assert all(
        r.placement is not HOST for r in report if (r.step, r.method) == ("SVR", "fit")
    )
    assert peak < 60 * MB


@pytest.mark.parametrize(
    "model", [KNeighborsClassifier(), KernelDensity(bandwidth=9), KNNImputer()]
)
def test_a_prediction_keeps_nothing(model):
    rows = np.random.default_rng(0).normal(size=(5000, 40))
    model.fit(rows, np.arange(5000) % 2)
    method = next(
        m for m in ("predict", "transform", "score_samples") if hasattr(model, m)
    )
    with offloaded("offload-cpu"), sdf.profile() as report:
        kept, _ = traced(lambda: getattr(model, method)(rows[:20]))
    assert report[0].placement is not HOST
    assert kept < rows.nbytes / 4


def test_a_cache_gives_way_to_a_call():
    cached = _memory.Cached()
    with sdf.config_context(working_memory=40):
        assert _memory.admit(cached, 30 * MB)
        cached.value = "kept"
        assert not _memory.admit(_memory.Cached(), 30 * MB)
        with _memory.reserved(5 * MB, None):
            assert cached.value == "kept"
        with _memory.reserved(20 * MB, None):
            assert cached.value is None


@pytest.mark.slow
def test_large_clusters_take_about_sklearns_memory():
    model = HDBSCAN(500, copy=True)
    with offloaded("offload-cpu", working_memory=64), sdf.profile() as report:
        ours = traced(lambda: model.fit(X).labels_)[1]
    labels = model.labels_
    assert report[0].placement is not HOST
    assert ours < traced(lambda: model.fit(X))[1] + 64 * MB
    assert_same(labels, model.labels_)
