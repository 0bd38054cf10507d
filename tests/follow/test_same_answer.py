"""Inputs for which a device could give another answer than NumPy without a word."""

import sys
import threading
import time
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    RandomForestRegressor,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    MinMaxScaler,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import SVC

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._execution._context import CONTEXT
from tests.helpers import (
    ACCELERATE,
    HOST,
    assert_same,
    classification,
    host,
    need,
    regression,
    since,
)

X, y, _ = regression()
labels = classification()[1]
frame = pd.DataFrame(X, columns=list("abcde"), index=np.arange(len(X))[::-1] * 3)


def moved(place, *steps):
    return make_pipeline(sdf.MoveTo(place), *map(clone, steps))


@pytest.mark.parametrize(
    "step",
    [
        StandardScaler(),
        PCA(2),
        PowerTransformer(),
        make_pipeline(MinMaxScaler(), PCA(2)),
        make_union(StandardScaler(), PCA(2)),
        make_column_transformer((StandardScaler(), ["b", "d"])),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_frame_keeps_its_columns_and_index(step, device1, following):
    expected = clone(step).set_output(transform="pandas").fit_transform(frame)
    model = moved(device1, step).set_output(transform="pandas")
    pd.testing.assert_frame_equal(model.fit_transform(frame), expected)
    pd.testing.assert_frame_equal(model.fit(frame).transform(frame), expected)


BY_NAME = make_pipeline(make_column_transformer((PCA(1), ["b", "d"])), Ridge())


@pytest.mark.parametrize("device", ["strict-device1", "numpy"])
@pytest.mark.parametrize(
    ("step", "method"),
    [
        (StandardScaler(), "transform"),
        (VotingRegressor([("a", BY_NAME), ("b", Lasso(0.1))]), "transform"),
        (StackingRegressor([("a", Ridge())], cv=2, passthrough=True), "transform"),
        (GridSearchCV(PCA(), {"n_components": [1, 2]}, cv=2), "transform"),
        (GridSearchCV(BY_NAME, {"ridge__alpha": [1, 9]}, cv=2), "predict"),
        (TransformedTargetRegressor(BY_NAME), "predict"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_frame_reaches_the_parts_that_need_it(step, method, device, following):
    place = HOST if device == "numpy" else need(device)
    with sklearn.config_context(transform_output="pandas"):
        expected = getattr(clone(step).fit(frame, y), method)(frame)
        found = getattr(moved(place, step).fit(frame, y), method)(frame)
    assert type(found) is type(expected)
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected))


def test_a_union_joins_the_rows_of_the_same_samples(device1, following):
    union = make_union(moved(device1, StandardScaler()), MinMaxScaler())
    found = union.set_output(transform="pandas").fit(frame).transform(frame)
    assert found.index.equals(frame.index)
    assert_same(
        found.to_numpy(), make_union(StandardScaler(), MinMaxScaler()).fit_transform(X)
    )


@pytest.mark.parametrize(
    "model", [Ridge(solver="svd"), LogisticRegression(), PCA(2), GaussianNB()]
)
def test_feature_names_are_checked(model, device1, switch):
    use = "transform" if hasattr(model, "transform") else "predict"
    model = clone(model).fit(sdf.move_to(device1, X), labels)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        getattr(model, use)(frame)
    model = sdf.move_estimator_to(device1, clone(model).fit(frame, labels))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        getattr(model, use)(sdf.move_to(device1, X))
    with pytest.raises(ValueError, match="feature names should match"):
        getattr(model, use)(frame[list("edcba")])


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "float32"])
@pytest.mark.parametrize("model", [LogisticRegression(), GaussianNB()])
def test_predictions_have_the_dtype_of_the_labels(model, dtype, device1, switch):
    X_device, given = sdf.move_to(device1, X), labels.astype(dtype)
    for target in given, sdf.move_to(device1, given):
        fitted = clone(model).fit(X_device, target)
        assert host(fitted.predict(X_device)).dtype == fitted.predict(X).dtype == dtype


def test_a_thread_never_sees_codes_during_a_refit(device1):
    X_device, names = sdf.move_to(device1, X), np.array(["a", "b", "c"])[labels]
    seen, done = set(), threading.Event()
    with sdf.config_context(y_follows_X=True):
        model = LogisticRegression().fit(X_device, names)

        def predict():
            with sdf.config_context(y_follows_X=True):
                while not done.is_set():
                    seen.update(host(model.predict(X_device)).tolist())

        thread = threading.Thread(target=predict)
        thread.start()
        try:
            for _ in range(3):
                model.fit(X_device, names)
        finally:
            done.set()
            thread.join()
    assert seen == {"a", "b", "c"}


@pytest.mark.parametrize("step", [RobustScaler(), PowerTransformer(), StandardScaler()])
def test_one_instance_twice_in_a_pipeline(step, place, following):
    def fitted(X):
        twice = clone(step)
        return make_pipeline(twice, twice, Ridge()).fit(X, y)[-1].coef_

    assert_same(host(fitted(sdf.move_to(place, 3 * X))), fitted(3 * X), tol=2e-3)


@pytest.mark.filterwarnings("ignore::sklearn_device_follow.PrecisionLossWarning")
@pytest.mark.parametrize("memory", [False, True])
def test_float64_that_a_step_has_narrowed_is_still_float64(memory, tmp_path, following):
    data = np.random.default_rng(0).normal(size=(5000, 4)) * [3, 2, 1.5, 1] + 2000
    for step in PCA(), KMeans(3, random_state=0):
        model = moved(need("strict-no_float64"), step)
        model.set_params(memory=str(tmp_path) if memory else None)
        expected = clone(step).fit(data)
        for _ in range(2):  # the second is from the cache
            assert_same(
                model.fit(data).transform(data), expected.transform(data), tol=2e-3
            )


def test_a_precomputed_kernel_is_split_both_ways(device1, follow):
    kernel, svc = X @ X.T, SVC(kernel="precomputed")
    with sdf.config_context(host_fallback="allow"):
        scores = cross_val_score(follow(moved(device1, svc)), kernel, labels)
    assert_same(scores, cross_val_score(svc, kernel, labels))


@pytest.mark.parametrize("name", ["strict-device1", "sim-0"])
def test_the_candidates_of_a_search_may_be_device_arrays(name, following):
    place = need(name)
    starts, alphas = [X[:3], X[3:6]], np.array([0.1, 100.0])
    for model, key, values, on_device in [
        (KMeans(3, n_init=1), "init", starts, [sdf.move_to(place, s) for s in starts]),
        (Ridge(), "alpha", alphas, sdf.move_to(place, alphas)),
        (Ridge(), "alpha", alphas, [sdf.move_to(place, alpha) for alpha in alphas]),
    ]:
        expected = GridSearchCV(model, {key: values}, cv=2).fit(X, y).cv_results_
        search = GridSearchCV(model, {key: on_device}, cv=2)
        found = search.fit(sdf.move_to(place, X), y).cv_results_
        assert search.param_grid[key] is on_device
        assert_same(found["mean_test_score"], expected["mean_test_score"])
        assert_same(list(found[f"param_{key}"]), list(expected[f"param_{key}"]))


LINEAR = [("a", Ridge()), ("b", Lasso(0.1))]
COMBINED = {
    "scaled target": TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
    "log target": TransformedTargetRegressor(func=np.log, inverse_func=np.exp),
    "voting": VotingRegressor(LINEAR, weights=[1, 3], n_jobs=2),
    "nested": TransformedTargetRegressor(
        make_pipeline(StandardScaler(), VotingRegressor(LINEAR)),
        func=np.log,
        inverse_func=np.exp,
    ),
    "stacking": StackingRegressor(LINEAR, LinearRegression()),
    "multi-output": MultiOutputRegressor(Ridge()),
    "soft voting": VotingClassifier(
        [("a", LogisticRegression()), ("b", GaussianNB())], voting="soft"
    ),
    "one-vs-rest": OneVsRestClassifier(LogisticRegression()),
    "calibrated": CalibratedClassifierCV(LogisticRegression(), cv=2),
}


@since("1.9", "LogisticRegression on a device")
@pytest.mark.parametrize("name", COMBINED)
def test_gradients_pass_through_meta_estimators(name, torch):
    if name in ("log target", "voting", "nested", "stacking") and not ACCELERATE:
        pytest.skip("only the accelerator has one of its parts on a device")
    model = clone(COMBINED[name])
    use = "predict_proba" if sklearn.base.is_classifier(model) else "predict"
    target = np.c_[y, -2 * y] if name == "multi-output" else y
    with joblib.parallel_config(backend="sequential"):
        model.fit(X, labels if use == "predict_proba" else target)

        def first_column(X):
            return getattr(model, use)(X).reshape(len(X), -1)[:, 0]

        step = 1e-5 * np.eye(5)[1]
        expected = (first_column(X + step) - first_column(X - step)) / 2e-5
        values = first_column(X)
    tensor = sdf.move_to(need("sim-0"), X).requires_grad_()
    with sdf.config_context(y_follows_X=True, host_fallback="raise"):
        if not ACCELERATE:  # scikit-learn's code needs the model beside X
            model = sdf.move_estimator_to(tensor, model)
        output = first_column(tensor)
    output.sum().backward()
    assert_same(output.detach(), values)
    assert_same(tensor.grad[:, 1], expected, tol=1e-5)


@pytest.mark.parametrize(
    ("model", "use"),
    [
        (PowerTransformer(), "transform"),
        (make_pipeline(PowerTransformer(), Ridge()), "predict"),
        (VotingRegressor([*LINEAR, ("c", RandomForestRegressor(2))]), "predict"),
        (StackingRegressor(LINEAR, passthrough=True), "predict"),
    ],
)
def test_a_cut_gradient_is_a_fallback(model, use, torch):
    method = lambda X: getattr(fitted, use)(X)  # noqa: E731
    fitted = clone(model).fit(X, y)
    tensor = sdf.move_to(need("sim-0"), X).requires_grad_()
    with sdf.config_context(y_follows_X=True):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert not method(tensor).requires_grad
        assert any("gradient of X is cut" in str(w.message) for w in caught)
        with (
            sdf.config_context(host_fallback="raise"),
            pytest.raises(sdf.DeviceTransferError),
        ):
            method(tensor)
        if not hasattr(model, "passthrough"):
            with torch.no_grad():
                assert_same(method(tensor), method(X))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_moment_leaves_later_calls_working(device1, follow):
    model = follow(moved(device1, StandardScaler(), Ridge(solver="svd"))).fit(X, y)
    expected, package = model.predict(X), sdf.__path__[0]
    before = sklearn.get_config(), np.geterr()

    def interrupted_at(count):
        def interrupt(frame, event, argument):
            nonlocal count
            # Python looks for signals as a function starts, and after a built-in.
            if event in ("call", "c_return") and package in frame.f_code.co_filename:
                count -= 1
                if count == 0:
                    raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            model.predict(X)
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        return count <= 0

    moment = 1
    while interrupted_at(moment):
        assert CONTEXT.get() is None, moment
        assert (sklearn.get_config(), np.geterr()) == before, moment
        moment += 1
    assert moment > 300
    assert_same(model.predict(X), expected, HOST)


@since("1.9", "LogisticRegression on a device")
def test_a_slow_scorer_is_the_hosts_time(device1, following):
    def slow(y_true, y_pred):
        time.sleep(0.01)
        return np.mean(y_true == y_pred)

    scoring = sklearn.metrics.make_scorer(slow)
    model = sklearn.model_selection.TunedThresholdClassifierCV(
        LogisticRegression(), scoring=scoring, thresholds=5, cv=2
    )
    with sdf.profile() as report:
        model.fit(sdf.move_to(device1, X), labels > 0)
    (own,) = [row for row in report if row.step == "TunedThresholdClassifierCV"]
    assert own.placement == HOST
    assert own.seconds >= 10 * 0.01  # a lower bound, which no load can break
    assert 0 < report.device_share < 1
    assert "TunedThresholdClassifierCV.fit" in repr(report).splitlines()[-1]
