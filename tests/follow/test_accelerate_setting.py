"""With ``accelerate=False``, only scikit-learn's own code computes."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import Lasso, Ridge, _ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import sklearn_device_follow as sdf
from tests.helpers import (
    HOST,
    WHY_OFF,
    assert_same,
    classification,
    need,
    run_python,
    since,
)

X, y, _ = classification()


@pytest.fixture(autouse=True)
def _off():
    sdf.set_config(y_follows_X=True, accelerate=False)


def test_sklearns_solver_gets_X_on_the_device(device1, monkeypatch):
    given, solve = [], _ridge._solve_svd

    def noting(X, *args):
        given.append((sdf.placement_of(X), X.shape))
        return solve(X, *args)

    monkeypatch.setattr(_ridge, "_solve_svd", noting)
    with sdf.config_context(host_fallback="raise"):
        model = Ridge(solver="svd").fit(sdf.move_to(device1, X), y)
    assert given == [(device1, X.shape)]
    assert_same(model.coef_, Ridge().fit(X, y).coef_, device1)


@pytest.mark.parametrize("cls", [Lasso, SVC, KNeighborsClassifier])
def test_what_only_our_code_covers_falls_back_and_says_so(cls, device1):
    on_device = sdf.move_to(device1, X)
    with pytest.warns(sdf.HostFallbackWarning, match=WHY_OFF):
        model = cls().fit(on_device, y)
    assert_same(model.predict(on_device), cls().fit(X, y).predict(X), device1)
    for method in "fit", "predict":
        (row,) = sdf.explain(model, on_device, y, method=method)
        assert row.placement is HOST
        assert WHY_OFF in row.reason


def test_a_function_says_so_too():
    narrow = sdf.move_to(need("strict-no_float64"), X)
    with pytest.warns(sdf.HostFallbackWarning, match=WHY_OFF):
        assert_same(rbf_kernel(narrow), rbf_kernel(X.astype("float32")))


def test_what_our_code_does_not_cover_is_not_put_down_to_it(device1):
    (row,) = sdf.explain(DecisionTreeRegressor(), sdf.move_to(device1, X), y)
    assert (row.reason, row.remedy) == ("it has no device version", "")


def test_nothing_is_offloaded():
    offloading = sdf.config_context(offload_to="cpu", offload_min_bytes=0)
    with offloading, sdf.profile() as report:
        model = SVC().fit(X, y)
    assert [(row.placement, row.nbytes) for row in report] == [(HOST, 0)]
    assert WHY_OFF in report[0].reason
    np.testing.assert_array_equal(model.dual_coef_, SVC().fit(X, y).dual_coef_)


@since("1.9", "the accelerator")
def test_a_model_that_only_our_code_can_run_comes_to_the_host(device1):
    on_device = sdf.move_to(device1, X)
    with sdf.config_context(accelerate=True):
        stored = pickle.dumps(KNeighborsClassifier().fit(on_device, y))
    expected = KNeighborsClassifier().fit(X, y).predict_proba(X)
    with pytest.warns(sdf.HostFallbackWarning, match="training rows.*accelerate=False"):
        assert_same(pickle.loads(stored).predict_proba(on_device), expected, device1)


def test_a_bad_value_is_refused():
    with pytest.raises(ValueError, match="accelerate must be one of"):
        sdf.set_config(accelerate="no")


JOB = """
import sys
from sklearn.datasets import load_iris
from sklearn.linear_model import Ridge
from sklearn.metrics import silhouette_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
import sklearn_device_follow as sdf

def is_loaded(*unused):
    return float(any("follow._accelerate" in name for name in sys.modules))

X, y = load_iris(return_X_y=True)
{}
for last in Ridge(), SVC():
    model = make_pipeline(*first, make_union(StandardScaler()), last)
    GridSearchCV(model, {{}}).fit(X, y).predict(X)
    sdf.explain(model, X, y)
silhouette_score(X, y)
print(is_loaded(), max(cross_val_score(model, X, y, scoring=is_loaded, n_jobs=2)))
"""
MOVE = "first = [sdf.MoveTo('array_api_strict', 'device1')]"


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (
            f"sdf.set_config(True, accelerate=False, offload_to='cpu'); {MOVE}",
            "0.0 0.0",
        ),
        ("sdf.set_config(True); first = []", "0.0 0.0"),
        pytest.param(
            f"sdf.set_config(True); {MOVE}",
            "1.0 1.0",
            marks=since("1.9", "the accelerator"),
        ),
    ],
    ids=["off", "host data", "on"],
)
def test_the_accelerator_is_imported_only_for_use(start, expected, device1):
    assert run_python(JOB.format(start)) == expected
