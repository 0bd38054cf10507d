"""Fits from a summary through the public interface: their results and their costs."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler, StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.accelerate.fits.cases import ONE_OF_EACH, Case, data
from tests.helpers import assert_same, host, need

pytestmark = pytest.mark.usefixtures("switch")
RNG = np.random.default_rng(0)


def _name(case):
    return type(case.estimator).__name__


def _downloaded(log):
    return sum(t.nbytes for t in log if str(t.target).startswith("numpy"))


@pytest.mark.slow
@pytest.mark.parametrize("case", ONE_OF_EACH, ids=_name)
def test_a_fit_waits_a_few_times_and_needs_little_memory(case):
    place, counts = need("sim-0"), []
    for n_rows in 1000, 10_000:
        X, y, _ = data(case, n_rows=n_rows)
        X = np.c_[X / 10, RNG.random((n_rows, 14))]
        on_device = sdf.move_to(place, X)
        with SimulatedAccelerator() as sim, sdf.record_transfers() as log:
            clone(case.estimator).fit(on_device, y)
        counts.append((sim.n_operators, sim.n_syncs))
        n_uploads = sum(transfer.origin_namespace == "numpy" for transfer in log)
        assert sim.n_syncs - n_uploads <= 4
    assert counts[1][0] <= 1.25 * counts[0][0]
    assert counts[1][1] <= 1.25 * counts[0][1] + 3
    assert sim.peak_memory < X.nbytes / 2
    keeps_scores = _name(case) == "PLSRegression"
    assert _downloaded(log) < X.nbytes * (0.2 if keeps_scores else 0.04)


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=_name)
def test_an_earlier_fit_does_not_change_how_the_next_one_runs(case):
    X, y, _ = data(case)
    X, model = sdf.move_to(need("strict-device1"), X), clone(case.estimator)
    fit, runs = getattr(model, "fit_transform", model.fit), []
    for _ in range(2):
        with sdf.config_context(host_fallback="allow"), sdf.profile() as report:
            fit(X, y)
        runs.append([(row.method, row.placement, row.reason) for row in report])
    assert runs[0]
    assert runs[1] == runs[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        Case(Ridge(), "number"),
        Case(RobustScaler()),
        Case(LinearDiscriminantAnalysis(), "classes"),
    ],
    ids=_name,
)
@pytest.mark.parametrize("axes", [("rows", None), (None, "rows")])
def test_a_sharded_X_is_summarised_where_each_shard_is(case, axes, jax):
    need("jax-mesh")
    X, y, _ = data(case, "float32", n_rows=4000)
    mesh = jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu")[:2])
    sharded = jax.device_put(X, jax.NamedSharding(mesh, jax.P(*axes)))
    with sdf.record_transfers() as log:
        model = clone(case.estimator).fit(sharded, y)
    name = "coef_" if y is not None else "scale_"
    assert_same(getattr(model, name), getattr(case.estimator.fit(X, y), name), tol=1e-3)
    assert _downloaded(log) < X.nbytes / 2


@pytest.mark.parametrize(
    "pca",
    [
        PCA(5, random_state=0, iterated_power=1),  # "auto" is randomized for this shape
        PCA(5, whiten=True, svd_solver="full", copy=False),
        PCA(5, random_state=0).set_output(transform="pandas"),
    ],
)
def test_pca_returns_its_solvers_own_scores(pca, place):
    X = RNG.normal(size=(600, 70)) + 50
    got, want = (
        clone(pca).fit_transform(sdf.move_to(place, X)),
        pca.fit_transform(X * 1),
    )
    assert hasattr(got, "columns") == hasattr(want, "columns")
    assert_same(host(got), host(want), tol=1e-3)


@pytest.mark.parametrize(
    ("model", "n_steps"),
    [(Lasso(), 1), (make_pipeline(StandardScaler(), Ridge()), 2)],
)
def test_a_search_summarises_each_fold_once(model, n_steps):
    X, y, _ = data(Case(None, "number"))
    name = "alpha" if n_steps == 1 else "ridge__alpha"
    search = GridSearchCV(model, {name: [0.01, 0.1, 1.0, 10.0]}, cv=3)
    with sdf.record_transfers() as log:
        got = clone(search).fit(sdf.move_to(need("sim-0"), X), y)
    assert sum(t.name == "a summary of X" for t in log) == n_steps * (3 + 1)
    scores = search.fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(got.cv_results_["mean_test_score"], scores)


class Doubler(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.n_rows_ = len(X + X)
        return self

    def transform(self, X):
        return X + X


@pytest.mark.parametrize(
    "grid",
    [
        {"ridge__solver": ["auto", "sag", "svd"]},
        {"standardscaler": [StandardScaler(), Doubler(), "passthrough"]},
        {"standardscaler__with_std": [True, False], "ridge__alpha": [1.0, 100.0]},
    ],
)
def test_a_candidate_that_needs_the_rows_of_a_summarised_fold_gets_them(
    grid, following
):
    X, y, _ = data(Case(None, "number"))
    model = make_pipeline(StandardScaler(), Ridge(random_state=0))
    search = GridSearchCV(model, grid, cv=2, error_score="raise")
    got = clone(search).fit(sdf.move_to(need("sim-0"), X), y)
    scores = search.fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(got.cv_results_["mean_test_score"], scores)


def _nearly_equal_columns(difference):
    X = RNG.normal(size=(500, 1)) + difference * RNG.normal(size=(500, 6))
    return X, X @ np.arange(6.0)


@pytest.mark.parametrize("solver", ["auto", "cholesky", "svd"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ridge_on_nearly_equal_columns_without_float64(solver, dtype):
    X, y = _nearly_equal_columns(1e-3)
    X, ridge = X.astype(dtype), Ridge(1e-4, solver=solver)
    model = make_pipeline(sdf.MoveTo(need("sim-no_float64")), clone(ridge)).fit(X, y)
    assert_same(host(model[-1].coef_), ridge.fit(X.astype(float), y).coef_, tol=1e-3)


def test_ridge_on_a_wide_X_without_float64(following):
    X, y = (array[:6] for array in _nearly_equal_columns(1e-3))
    model = make_pipeline(sdf.MoveTo(need("sim-no_float64")), Ridge(1e-6)).fit(X, y)
    assert_same(host(model[-1].coef_), Ridge(1e-6).fit(X, y).coef_, tol=1e-3)


def test_what_float32_cannot_decide_falls_back_and_says_why():
    X, y = _nearly_equal_columns(1e-5)
    model = make_pipeline(sdf.MoveTo(need("sim-no_float64")), LinearRegression())
    with sdf.config_context(host_fallback="warn"):
        with pytest.warns(sdf.HostFallbackWarning, match="too nearly collinear"):
            model.fit(X, y)
    np.testing.assert_allclose(model[-1].coef_, np.arange(6), atol=1e-6)


@pytest.mark.parametrize("device", ["sim-0", "sim-no_float64"])
def test_ridge_with_no_penalty_on_tiny_values(device):
    X, y = RNG.normal(size=(200, 3)) * 1e-18, RNG.normal(size=200)
    ridge = Ridge(0).fit(sdf.move_to(need(device), X), y)
    assert_same(host(ridge.coef_) / 1e18, Ridge(0).fit(X, y).coef_ / 1e18, tol=1e-4)


def test_a_target_far_from_zero_without_float64(following):
    X = RNG.integers(100, size=(200, 3))
    y = 1.7e9 + X @ [0.1, 0.2, 0.3]
    model = make_pipeline(
        sdf.MoveTo(need("sim-no_float64")), StandardScaler(), Ridge(1e-6)
    )
    assert model.fit(X, y).score(X, y) == pytest.approx(1)


def test_where_the_arrays_are_left():
    place = need("sim-0")
    X, y, _ = data(Case(None, "number"))
    on_device = sdf.move_to(place, X)
    assert sdf.placement_of(Ridge().fit(on_device, y).coef_) == place
    assert type(Lasso().fit(on_device, y).coef_) is np.ndarray
