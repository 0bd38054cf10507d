"""A model whose arrays are on the host follows X to its device."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import (
    Lasso,
    LogisticRegression,
    SGDClassifier,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Normalizer,
    RobustScaler,
    StandardScaler,
)

import sklearn_device_follow as sdf
from tests.follow.test_reuse import X, bytes_of_X, y
from tests.helpers import (
    HOST,
    assert_same,
    classification,
    tolerance,
)

NAMES = np.array(["owl", "cat", "elk"])[classification()[1]]


@pytest.mark.parametrize(
    ("estimator", "method", "target"),
    [
        (Lasso(0.1), "predict", y),
        (Lasso(0.1), "score", y),
        (SGDClassifier(random_state=0), "predict", NAMES),
        (KNeighborsClassifier(), "predict", classification()[1] * 7),
        (KNeighborsClassifier(), "kneighbors", NAMES),
        (RobustScaler(), "transform", None),
        (KMeans(3, random_state=0), "predict", None),
        (Normalizer(), "fit_transform", None),
    ],
)
def test_a_host_model_follows_X(estimator, method, target, place, follow):
    extra = [target] if method == "score" else []
    fitted = clone(estimator).fit(X, target)
    expected = getattr(fitted, method)(X, *extra)
    before, X_device = pickle.dumps(fitted), sdf.move_to(place, X)
    model = follow(fitted)
    for call in range(2):
        with sdf.record_transfers() as log:
            result = getattr(model, method)(X_device, *extra)
        assert not [t for t in log if t.name == "X"]
        uploads = [t.name for t in log if t.name and t.target == str(place)]
        assert not call or set(uploads) <= {"classes_"}
    if method == "kneighbors":
        result, expected = result[0], expected[0]
    assert_same(result, expected, place, tolerance(place))
    assert pickle.dumps(fitted) == before


def test_a_changed_model_is_copied_again(device1, switch):
    model, X_device = Lasso(0.1).fit(X, y), sdf.move_to(device1, X)
    for change in (lambda: model.coef_.fill(2), lambda: model.fit(X, -y), lambda: None):
        model.predict(X_device)
        change()
        assert_same(model.predict(X_device), model.predict(X), device1)


def test_an_override_is_never_skipped(device1, switch):
    class Doubled(Lasso):
        def _decision_function(self, X):
            return 2 * super()._decision_function(X)

    model = Doubled(0.1).fit(X, y)
    assert_same(model.predict(sdf.move_to(device1, X)), model.predict(X), device1)


def test_a_host_model_makes_its_frames(device1, switch):
    scaler = RobustScaler().set_output(transform="pandas").fit(X)
    found = scaler.transform(sdf.move_to(device1, X))
    pd.testing.assert_frame_equal(found, scaler.transform(X))


@pytest.mark.parametrize("last", [LogisticRegression(), GaussianNB()])
def test_fitted_attributes_on_the_host(last, device1, follow):
    model = make_pipeline(StandardScaler(), PCA(4), last)
    expected = clone(model).fit(X, NAMES)
    X_device = sdf.move_to(device1, X)
    with sdf.config_context(fitted_attributes="host"), sdf.record_transfers() as log:
        model = follow(clone(model)).fit(X_device, NAMES)
        assert_same(model.predict_proba(X_device), expected.predict_proba(X), device1)
    assert not bytes_of_X(log)
    assert b"array_api_strict._" not in pickle.dumps(model[-1])
    assert type(model[0].mean_) is type(model[1].components_) is np.ndarray
    with sdf.forbid_transfers():
        assert_same(model.predict(X), expected.predict(X))


def test_training_goes_on_beside_X_with_attributes_on_the_host(device1, switch):
    model, X_device = GaussianNB(), sdf.move_to(device1, X)
    with sdf.config_context(fitted_attributes="host"), sdf.record_transfers() as log:
        for rows in slice(0, 45), slice(45, 90):
            model.partial_fit(X_device[rows, :], NAMES[rows], classes=np.unique(NAMES))
    assert not bytes_of_X(log)
    assert_same(model.theta_, GaussianNB().fit(X, NAMES).theta_, HOST)
    assert_same(model.predict(X_device), GaussianNB().fit(X, NAMES).predict(X))


@pytest.mark.parametrize("refits_on_host", [False, True])
def test_an_array_left_from_an_earlier_fit_decides_nothing(
    refits_on_host, device1, switch
):
    rows, labels, _ = classification()
    on_device = sdf.move_to(device1, rows)
    model = LinearDiscriminantAnalysis().fit(on_device, labels)
    model.set_params(solver="eigen").fit(rows if refits_on_host else on_device, labels)
    assert sdf.placement_of(model.xbar_) is device1
    expected = clone(model).fit(rows, labels).predict_proba(rows)
    assert_same(model.predict_proba(on_device), expected, device1)
    with sdf.forbid_transfers():
        assert_same(model.predict_proba(rows), expected)
