"""However little memory a device has, a call ends, with NumPy's answer."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
)
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)
from sklearn.tree import DecisionTreeRegressor

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.follow.test_explain import places
from tests.helpers import HOST, assert_same, host, need, offloaded

rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 8)) * np.arange(1, 9) + 3
y = X @ rng.normal(size=8) + X[:, 0] ** 3 + rng.normal(size=len(X))
names = np.array(["low", "high"])[(y > np.median(y)).astype(int)]


@pytest.fixture
def sim():
    return need("sim-0")


def on(place, *steps):
    """Return a pipeline that moves X to a place, or for None does not."""
    first = "passthrough" if place is None else sdf.MoveTo(place)
    return sklearn.pipeline.Pipeline(
        [("move", first), *make_pipeline(*map(clone, steps)).steps]
    )


def uploads(log):
    return sum(t.nbytes for t in log if t.name == "X" and t.target_namespace != "numpy")


def predictions(*steps, target=y):
    return lambda place: on(place, *steps).fit(X, target).predict(X)


def search(place):
    model = on(place, StandardScaler(), PolynomialFeatures(), Ridge())
    found = GridSearchCV(model, {"polynomialfeatures__degree": [1, 3]}, cv=2)
    found.fit(X[:500, :3], y[:500])
    return found.cv_results_["mean_test_score"], found.best_index_


def search_after_the_move(place):
    return (
        on(place, GridSearchCV(Ridge(), {"alpha": [1, 1e5]}, cv=2)).fit(X, y).predict(X)
    )


WORKFLOWS = {
    "linear": predictions(StandardScaler(), PCA(4), Ridge()),
    "wide middle": predictions(Nystroem(gamma=0.01, random_state=0), Ridge()),
    "labels": predictions(StandardScaler(), LogisticRegression(), target=names),
    "host step": predictions(PowerTransformer(), Ridge()),
    "union": predictions(make_union(StandardScaler(), PCA(2)), Ridge()),
    "columns": predictions(
        make_column_transformer((PCA(2), [0, 1, 2, 3]), remainder="passthrough"),
        Ridge(),
    ),
    "in place": lambda place: (
        on(place, StandardScaler(copy=False), PowerTransformer(copy=False), Ridge())
        .fit(X.copy(), y)
        .predict(X.copy())
    ),
    "k-means": predictions(KMeans(3, max_iter=2, random_state=0)),
    "neighbours": predictions(KNeighborsRegressor(algorithm="brute")),
    "transform": lambda place: on(place, StandardScaler(), PCA(3)).fit_transform(X),
    "search": search,
    "search after the move": search_after_the_move,
}


@pytest.mark.parametrize("share", [0.25, 0, 0.001, 1.1, 1.4, 5, 1000])
@pytest.mark.parametrize("name", WORKFLOWS)
def test_every_limit_gives_numpys_answer(name, share, sim, following):
    with SimulatedAccelerator(memory_limit=share * X.nbytes):
        found = WORKFLOWS[name](sim)
    assert_same(found, WORKFLOWS[name](None), tol=1e-5)


def test_no_frame_passes_the_move_when_batches_end_on_the_host(sim, following):
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    steps = StandardScaler(), PCA(4), KNeighborsRegressor(algorithm="brute")
    with SimulatedAccelerator(memory_limit=X.nbytes / 4):
        model = on(sim, *steps).fit(frame, y)
        with warnings.catch_warnings(action="error"):
            found = model.predict(frame)
    assert_same(found, on(None, *steps).fit(X, y).predict(X), HOST)
    assert not hasattr(model[1], "feature_names_in_")


@pytest.mark.parametrize("spare", [0.3, 0, 0.001, 1, 3])
def test_every_limit_beyond_a_device_X(spare, sim, following):
    X_device, model = sdf.move_to(sim, X), make_pipeline(StandardScaler(), Ridge())
    with SimulatedAccelerator(memory_limit=spare * X.nbytes):
        scores = cross_val_score(model, X_device, y, cv=2)
        found = clone(model).fit(X_device, y).predict(X_device)
    assert_same(scores, cross_val_score(model, X, y, cv=2))
    assert_same(found, model.fit(X, y).predict(X))


def test_a_search_for_neighbours_ends(sim, switch):
    data = rng.normal(size=(2000, 10))
    model, queries = NearestNeighbors().fit(data), sdf.move_to(sim, data)
    with (
        SimulatedAccelerator(memory_limit=2_000_000),
        sdf.config_context(host_fallback="allow"),
    ):
        found = model.kneighbors(queries)
    assert_same(found, model.kneighbors(data), sim)


@pytest.mark.parametrize("container", ["array", "frame", "memory map"])
def test_a_fit_streams(container, sim, switch, tmp_path):
    data = pd.DataFrame(X, columns=list("abcdefgh")) if container == "frame" else X
    if container == "memory map":
        np.save(tmp_path / "X.npy", X)
        data = np.load(tmp_path / "X.npy", mmap_mode="r")
    steps = StandardScaler(), PCA(4), Ridge()
    with SimulatedAccelerator(memory_limit=X.nbytes / 4):
        foretold = sdf.explain(on(sim, *steps), data, y)
        with sdf.record_transfers() as log, sdf.profile() as report:
            model = on(sim, *steps).fit(data, y)
        found = model.predict(data)
    assert_same(found, on(None, *steps).fit(X, y).predict(X), HOST)
    assert 2 * X.nbytes < uploads(log) < 3.01 * X.nbytes  # a pass for each step
    for rows in foretold, report:
        assert all(row.placement == sim and row.batches > 4 for row in rows)
        assert "batches" in repr(rows)
    assert all(0 < row.peak_memory <= X.nbytes / 4 for row in foretold)


@pytest.mark.parametrize("name", ["union", "k-means", "search after the move"])
def test_the_parts_of_a_step_stream_too(name, sim, switch):
    with SimulatedAccelerator(memory_limit=X.nbytes / 2), sdf.profile() as report:
        WORKFLOWS[name](sim)
    assert {r.placement for r in report if r.step != "gridsearchcv"} == {sim}


@pytest.mark.parametrize("share", [0.25, 1.3])
def test_an_output_that_does_not_fit_is_no_fallback(share, sim, switch):
    model = on(sim, StandardScaler(), PCA()).fit(X)
    expected = host(model.transform(X))  # whose decision is cached
    with SimulatedAccelerator(memory_limit=share * X.nbytes):
        assert_same(model.transform(X), expected, HOST)


def test_a_users_own_move_never_scores_nan(sim, following):
    model = make_pipeline(FunctionTransformer(lambda X: sdf.move_to(sim, X)), Ridge())
    with (
        SimulatedAccelerator(memory_limit=X.nbytes / 4),
        pytest.raises(sdf.DeviceTransferError, match="FunctionTransformer ran out"),
    ):
        cross_val_score(model, X, y)


def test_a_wide_middle_never_exists_whole(sim, switch):
    steps = Nystroem(n_components=200, gamma=0.01, random_state=0), Ridge()
    expected = on(None, *steps).fit(X, y)
    model = on(sim, *steps)
    model.steps[1:] = expected.steps[1:]
    with SimulatedAccelerator() as counts, sklearn.config_context(working_memory=0.25):
        with sdf.record_transfers() as log:
            found = model.predict(X)
    assert_same(found, expected.predict(X), HOST)
    assert counts.peak_memory < len(X) * 200 * 8 / 3
    assert uploads(log) == X.nbytes


def test_batches_keep_the_index_and_the_dtype(sim, following):
    frame = pd.DataFrame(X.astype("float32"), np.arange(len(X))[::-1], list("abcdefgh"))
    expected = (
        on(None, StandardScaler(), PCA(2)).set_output(transform="pandas").fit(frame)
    )
    model = clone(expected).set_params(move=sdf.MoveTo(sim)).fit(frame)
    with SimulatedAccelerator(memory_limit=X.nbytes / 8):
        found = model.transform(frame)
    pd.testing.assert_frame_equal(found, expected.transform(frame), atol=1e-3)


def test_a_step_that_is_not_known_to_be_row_wise_gets_all_rows(sim, following):
    centre = FunctionTransformer(lambda X: X - X.mean(0))
    model = on(sim, StandardScaler(), centre, Ridge())
    expected = on(None, StandardScaler(), centre, Ridge()).fit(X, y).predict(X[:900])
    with SimulatedAccelerator(memory_limit=X.nbytes / 8):
        assert_same(model.fit(X, y).predict(X[:900]), expected)


def test_what_cannot_be_batched_says_how_much_it_needs(sim, switch):
    model = on(sim, KNeighborsClassifier())
    sizes = (
        r"KNeighborsClassifier .* needs about [\d,]+ bytes, and 32,000 bytes are free"
    )
    with SimulatedAccelerator(memory_limit=X.nbytes / 4):
        with pytest.raises(sdf.DeviceTransferError, match=f"{sizes}.* Free some"):
            model.fit(X, names)
        with (
            sdf.config_context(host_fallback="warn"),
            pytest.warns(sdf.HostFallbackWarning, match=sizes),
        ):
            model.fit(X, names)


@pytest.mark.slow
def test_jax_sees_few_shapes(jax, following, caplog):
    place = need("jax-cpu1")
    model = on(place, StandardScaler(), Ridge()).fit(X, y)
    expected = on(None, StandardScaler(), Ridge()).fit(X, y).predict(X)
    model.predict(X[:130])
    with jax.log_compiles():
        for n_rows in range(131, 160):
            assert_same(host(model.predict(X[:n_rows])), expected[:n_rows], tol=1e-3)
    assert not [r for r in caplog.records if "Compiling" in r.getMessage()]


@pytest.mark.parametrize("scaler", [StandardScaler, RobustScaler])
@pytest.mark.parametrize("no", [False, np.False_])
def test_a_step_that_works_in_place_scales_each_batch_once(scaler, no, device1, switch):
    rows = np.random.default_rng(0).normal(3, 2, size=(600, 4))
    targets, model = rows @ [1, 2, 3, 4], make_pipeline(scaler(copy=no), RidgeCV())
    expected = clone(model).fit(rows.copy(), targets)[-1].coef_
    with sdf.config_context(working_memory=0.01):
        model.fit(sdf.move_to(device1, rows), targets)
    assert_same(model[-1].coef_, expected)


def test_free_memory_is_asked_only_for_a_call_on_the_device(monkeypatch, device1):
    from sklearn.linear_model import Ridge

    asked = []

    def refuse(device):
        asked.append(device)
        raise RuntimeError("no context can be opened")

    monkeypatch.setattr(device1._backend, "_free_bytes", refuse, raising=False)
    X = np.random.default_rng(0).normal(size=(50, 2))
    with offloaded("strict-device1", host_fallback="allow"), sdf.profile() as report:
        DecisionTreeRegressor().fit(X, X[:, 0])
        make_pipeline(sdf.MoveTo(device1), DecisionTreeRegressor()).fit(X, X[:, 0])
        assert not asked
        Ridge().fit(X, X[:, 0])
    assert asked
    assert report[-1].placement is device1


def test_the_width_of_a_steps_output_is_foretold(following):
    place, wide = need("jax-cpu1"), np.random.default_rng(0).normal(size=(200, 50))
    steps = SelectKBest(f_regression, k=5), sdf.MoveTo(place), PCA()
    for model in make_pipeline(*steps), make_pipeline(PolynomialFeatures(), *steps[1:]):
        with sdf.profile() as report:
            model.fit(wide, wide[:, 0] + wide[:, 1])
        assert places(sdf.explain(model, wide, wide[:, 0])) == places(report)
    model = make_pipeline(OneHotEncoder(sparse_output=False), steps[1], Ridge())
    assert "depends on the data" in sdf.explain(model, wide)[-1].reason
