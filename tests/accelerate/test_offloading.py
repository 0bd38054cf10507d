"""With offload_to set, a script on host data cannot tell, but for its speed."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import silhouette_samples, silhouette_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import (
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.follow.catalogue import CASES, build, data_for
from tests.helpers import HOST, assert_same, need, tolerance

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 6)) * np.arange(1, 7)
y = X @ rng.normal(size=6) + rng.normal(size=len(X))
USES = ("predict", "predict_proba", "decision_function", "transform", "score_samples")


def forced(place):
    return sdf.config_context(
        offload_to=place, offload_min_bytes=0, host_fallback="raise"
    )


def uploads(log):
    return sum(t.nbytes for t in log if t.name == "X" and t.target_namespace != "numpy")


def downloads(log):
    return sum(t.nbytes for t in log if t.target_namespace == "numpy")


def kind(value):
    """Return the type and the dtypes of a result or an attribute."""
    if isinstance(value, list | tuple):
        return type(value), [*map(kind, value)]
    return (
        type(value),
        str(getattr(value, "dtype", "")),
        np.shape(value) if isinstance(value, np.ndarray) else (),
    )


def outcome(estimator, X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        np.random.seed(0)
        estimator.fit(X, *([] if y is None else [y]))
        results = {m: getattr(estimator, m)(X) for m in USES if hasattr(estimator, m)}
    return results, {w.category for w in caught}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Class .* is deprecated")
@pytest.mark.parametrize("name", ["sim-0", "strict-no_float64", "offload-cpu"])
@pytest.mark.parametrize("case", [case for case in CASES if case != "FrozenEstimator"])
def test_no_estimator_can_tell(case, name):
    place, plain = need(name), build(case)
    X, y, _ = data_for(plain)
    offloaded = clone(plain)
    expected, expected_warnings = outcome(plain, X, y)
    with forced(place):
        found, found_warnings = outcome(offloaded, X, y)
    assert found_warnings == expected_warnings
    assert [*map(kind, found.values())] == [*map(kind, expected.values())]
    assert_same(found, expected, HOST, 10 * tolerance(place))
    kinds = [{k: kind(v) for k, v in vars(e).items()} for e in (offloaded, plain)]
    assert kinds[0] == kinds[1]
    stored = pickle.dumps(offloaded)
    assert place.namespace.encode() not in stored
    assert b"device_follow" not in stored


ROWS, LABELS = X[:64], y[:64] > 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Calling linalg.lstsq with .*float16")  # SciPy 1.18
@pytest.mark.parametrize(
    "call",
    [
        lambda: NearestNeighbors(algorithm="brute").fit(ROWS).kneighbors(ROWS),
        lambda: GaussianMixture(2, random_state=0).fit(ROWS).predict(ROWS),
        lambda: KMeans(2, random_state=0).fit(ROWS).predict(ROWS),
        lambda: SelectKBest(k=2).fit_transform(ROWS.astype(int), LABELS),
        lambda: GaussianNB().fit(ROWS, LABELS.astype("i8")).predict(ROWS[:50]),
        lambda: NearestNeighbors().fit(ROWS.astype("f4")).kneighbors(ROWS.astype("f4")),
        lambda: RFE(Ridge()).fit(ROWS, LABELS).predict(ROWS.astype(int)),
        lambda: abs(PCA(2, svd_solver="randomized").fit_transform(ROWS.astype("f2"))),
        lambda: (
            LinearRegression().fit(ROWS.astype("f2"), LABELS, y[:64] ** 2).intercept_
        ),
        lambda: silhouette_samples(ROWS, LABELS),
        lambda: silhouette_score(ROWS, LABELS),
    ],
)
def test_a_device_with_narrow_dtypes_does_not_show(call):
    with forced(need("jax-cpu1")), sdf.profile() as report:
        found = call()
    assert report.device_share > 0
    assert kind(found) == kind(call())
    assert_same(found, call(), HOST, 2e-3)


def test_a_pipeline_crosses_once(place):
    model = make_pipeline(StandardScaler(), PCA(4), Ridge())
    expected = clone(model).fit(X, y)
    with forced(place), sdf.record_transfers() as log, sdf.profile() as report:
        found = model.fit(X, y).predict(X)
    assert {row.placement for row in report} == {place}
    assert report.device_share == 1
    assert uploads(log) <= 2 * 1024 * X[0].nbytes  # JAX pads the rows
    assert downloads(log) < X.nbytes / 2
    assert kind(found) == kind(y)
    assert_same(found, expected.predict(X), HOST, tolerance(place))
    assert_same(model[-1].coef_, expected[-1].coef_, HOST, tolerance(place))


def test_a_fit_that_only_keeps_X_does_not_hide_the_search_after_it(device1):
    with forced(device1), sdf.profile() as report:
        KNeighborsTransformer().fit_transform(X)
    assert [(row.method, row.placement) for row in report] == [
        ("fit_transform", device1)
    ]


def test_a_search_crosses_once(device1):
    model = make_pipeline(StandardScaler(), Ridge())
    search = GridSearchCV(model, {"ridge__alpha": [1, 10, 100]})
    expected = clone(search).fit(X, y).cv_results_["mean_test_score"]
    with forced(device1), sdf.record_transfers() as log:
        search.fit(X, y)
    assert uploads(log) == X.nbytes
    assert_same(search.cv_results_["mean_test_score"], expected)


@pytest.mark.parametrize("sparse_output", [True, False])
def test_the_output_of_a_column_transformer_crosses_once(sparse_output, device1):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(
        g=rng.choice(list("xyz"), 600)
    )
    columns = make_column_transformer(
        (StandardScaler(), list("abcde")),
        (OneHotEncoder(sparse_output=sparse_output), ["g"]),
        remainder="passthrough",
    )
    model = make_pipeline(columns, PCA(5), Ridge())
    expected = clone(model).fit(frame, y).predict(frame)
    with forced(device1):
        with sdf.record_transfers() as log:
            model.fit(frame, y)
        assert_same(model.predict(frame), expected, HOST)
        assert type(model[0].transform(frame)) is np.ndarray
    assert uploads(log) == len(X) * 9 * 8
    assert downloads(log) < X.nbytes / 4


def test_frames_keep_their_index_and_names(device1):
    frame = pd.DataFrame(X, np.arange(len(X))[::-1], list("abcdef"))
    model = make_pipeline(StandardScaler(), PCA(2)).set_output(transform="pandas")
    expected = clone(model).fit_transform(frame)
    with forced(device1), sdf.profile() as report:
        pd.testing.assert_frame_equal(model.fit_transform(frame), expected)
        pd.testing.assert_frame_equal(model.transform(frame), expected)
        with pytest.raises(ValueError, match="feature names should match"):
            model.transform(frame[list("fedcba")])
    assert report[0].placement == device1
    assert list(model[0].feature_names_in_) == list("abcdef")


def test_edits_are_seen_and_made(device1):
    data = X.copy()
    with forced(device1):
        model = Ridge().fit(data, y)
        model.predict(data)
        data[:, 0], model.coef_[1] = 0, 7.0
        assert_same(model.predict(data), data @ model.coef_ + model.intercept_)
        assert MinMaxScaler(copy=False).fit_transform(data) is data
    assert data.max() == pytest.approx(1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Ridge().fit(np.where(X > 9, np.nan, X), y),
        lambda: Ridge().fit(X, y[1:]),
        lambda: Ridge(alpha=-1).fit(X, y),
        lambda: Ridge().predict(X),
        lambda: PCA(99).fit(X),
        lambda: PCA().fit(X).transform(X[:, 1:]),
        lambda: KMeans(2).fit(X[:1]),
        lambda: LogisticRegression().fit(X, y),
        lambda: LinearRegression().fit(X, y).predict(X + np.inf),
    ],
)
def test_errors_are_scikit_learns(call, device1):
    with pytest.raises(ValueError) as expected:  # noqa: PT011
        call()
    with forced(device1), pytest.raises(expected.type) as found:
        call()
    assert str(found.value) == str(expected.value)


def test_what_cannot_gain_moves_nothing(device1):
    class Own(BaseEstimator):
        def fit(self, X, y):
            self.type_ = type(X)
            return self

    with forced(device1), sdf.forbid_transfers():
        RandomForestRegressor(2).fit(X, y).predict(X)
        cross_val_score(RandomForestRegressor(2), X, y, cv=2)
        Ridge().fit(scipy.sparse.csr_array(X), y)
        assert Own().fit(X, y).type_ is np.ndarray


def test_only_work_that_pays_is_sent(device1):
    expected = Ridge().fit(X, y).coef_
    with sdf.config_context(offload_to=device1), sdf.forbid_transfers():
        assert np.array_equal(Ridge().fit(X, y).coef_, expected)
    with sdf.config_context(offload_to=device1, offload_min_bytes=1000):
        model = make_pipeline(StandardScaler(), Ridge())
        foretold = sdf.explain(model, X, y)
        with sdf.profile() as report:
            model.fit(X, y)
        with sdf.forbid_transfers():
            StandardScaler().fit_transform(X)
            model.predict(X[:1])
    assert {row.placement for row in (*foretold, *report)} == {device1}


@pytest.mark.parametrize("share", [0.25, 0, 1.5])
def test_a_large_X_goes_in_batches(share):
    model, sim = make_pipeline(StandardScaler(), PCA(4), Ridge()), need("sim-0")
    expected = clone(model).fit(X, y).predict(X)
    with forced(sim), SimulatedAccelerator(memory_limit=share * X.nbytes):
        with sdf.profile() as report:
            assert_same(model.fit(X, y).predict(X), expected, HOST)
    assert {row.placement for row in report} == {sim if share else HOST}


@pytest.mark.parametrize("share", [0.25, 0.6, 1.5])
@pytest.mark.parametrize("copy", [True, False])
def test_a_frame_keeps_its_names_when_a_later_step_runs_out_of_memory(share, copy):
    frame = pd.DataFrame(X).add_prefix("column ")
    model = make_pipeline(
        StandardScaler(copy=copy), KNeighborsRegressor(algorithm="brute")
    ).fit(frame.copy(), y)
    expected = model.predict(frame.copy())
    with (
        sdf.config_context(offload_to=need("sim-0"), offload_min_bytes=0),
        SimulatedAccelerator(memory_limit=share * X.nbytes),
        warnings.catch_warnings(action="error"),
    ):
        assert_same(model.predict(frame), expected, HOST)


@pytest.mark.parametrize("share", [0.25, 1000])
@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("step", [StandardScaler(), PCA(3), SelectKBest(k=2)], ids=repr)
def test_an_inverse_transform_takes_no_feature_names(step, output, share):
    frame = pd.DataFrame(X).add_prefix("column ")
    model = clone(step).set_output(transform=output).fit(frame, y > 0)
    transformed = model.transform(frame)
    expected = model.inverse_transform(transformed)
    with forced(need("sim-0")), SimulatedAccelerator(memory_limit=share * X.nbytes):
        assert_same(model.inverse_transform(transformed), expected, HOST)


def test_subclasses_of_numpys_array_are_left_to_scikit_learn():
    masked = np.ma.masked_greater(X, 1)
    expected = StandardScaler().fit(masked).mean_
    with forced(need("strict-device1")), sdf.forbid_transfers():
        np.testing.assert_array_equal(StandardScaler().fit(masked).mean_, expected)
        with pytest.raises(TypeError, match="matrix is not supported"):
            Ridge().fit(X.view(np.matrix), y)


@pytest.mark.parametrize("share", [0.05, 0.1, 0.2, 0.3])
@pytest.mark.parametrize("model", [StandardScaler(), GaussianNB()], ids=repr)
def test_partial_fit_goes_on_after_running_out_of_memory(model, share):
    def fitted():
        other = clone(model)
        classes = {"classes": [False, True]} if is_classifier(model) else {}
        for rows in slice(0, 300), slice(300, None):
            other.partial_fit(X[rows], y[rows] > 0, **classes)
        return other

    with (
        sdf.config_context(offload_to=need("sim-0"), offload_min_bytes=0),
        SimulatedAccelerator(memory_limit=share * X.nbytes),
    ):
        found = fitted()
    assert_same(found.var_, fitted().var_, HOST)
