"""Estimators from outside scikit-learn."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import present_devices
from tests.helpers import (
    HOST,
    MAIN_DEVICES,
    assert_same,
    classification,
    need,
    regression,
    since,
)


def test_a_class_defined_after_the_switch(device1, switch):
    class Late(RegressorMixin, BaseEstimator):
        def fit(self, X, y, offsets=None, note=None, sizes=(1, 2)):
            self.coef_, self.seen_ = (y - offsets) @ X, (note, sizes)
            return self

        def predict(self, X):
            return X @ self.coef_

    X, y, offsets = regression()
    model = Late().fit(
        sdf.move_to(device1, X), y=y, offsets=list(offsets), note="a", sizes=[3]
    )
    assert_same(model.predict(X=X), X @ ((y - offsets) @ X), HOST)
    assert model.seen_ == ("a", [3])


@pytest.mark.parametrize(
    "bases", [(TransformerMixin, BaseEstimator), (BaseEstimator, TransformerMixin)]
)
def test_a_late_transformer_keeps_set_output_and_is_restored(bases, device1):
    X = regression()[0]
    with sdf.config_context(y_follows_X=True, host_fallback="raise"):

        class Centre(*bases):
            def fit(self, X, y=None):
                self.first_ = X[0, :]
                return self

            def transform(self, X):
                return X - self.first_

            def get_feature_names_out(self, input_features=None):
                return np.array(list("abcde"))

        model = Centre().set_output(transform="pandas").fit(sdf.move_to(device1, X))
        assert_same(model.transform(X).to_numpy(), X - X[0])
    assert list(Centre().set_output(transform="pandas").fit_transform(X)) == list(
        "abcde"
    )


def test_a_network_fitted_without_us_keeps_its_ways(torch):
    class Net(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.module_, self.scale_ = torch.nn.Identity(), np.ones(1)
            return self

        def predict(self, X):
            return self.module_(X).sum(dim=1)

        def embed(self, X):
            return torch.from_numpy(X)

    X, y, _ = regression()
    net = Net().fit(X, y)
    with sdf.config_context(y_follows_X=True):
        assert_same(net.predict(torch.from_numpy(X)), X.sum(axis=1), need("torch-cpu"))
        assert torch.is_tensor(net.embed(X))


def test_a_step_that_does_not_derive_from_base_estimator(device1, follow):
    class Duck:
        def fit(self, X, y):
            self.shift = y @ X
            return self

        def transform(self, X):
            return X - self.shift

    X, y, _ = regression()
    model = make_pipeline(Duck(), Ridge(solver="svd"))
    expected = clone(model, safe=False).fit(X, y).predict(X)
    assert_same(follow(model).fit(sdf.move_to(device1, X), y).predict(X), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "device", list(dict.fromkeys([*MAIN_DEVICES, *present_devices(["sim-0"])]))
)
@pytest.mark.parametrize(
    ("name", "strings"),
    [("SMOTE", True), ("RandomUnderSampler", False), ("TomekLinks", True)],
)
def test_imbalanced_learn(name, strings, device, follow):
    place = need(device)
    imblearn = pytest.importorskip(
        "imblearn",
        reason="needs an imbalanced-learn that imports with this scikit-learn",
        exc_type=ImportError,
    )
    kinds = vars(imblearn.over_sampling) | vars(imblearn.under_sampling)
    sampler = kinds[name]() if name == "TomekLinks" else kinds[name](random_state=0)
    X, codes, _ = classification()
    y = np.where(codes == 0, "rare", "common") if strings else np.int64(codes == 0)
    X_device = sdf.move_to(place, X)
    model = imblearn.pipeline.make_pipeline(
        StandardScaler(), sampler, LinearDiscriminantAnalysis()
    )
    with sdf.config_context(host_fallback="allow"):
        resampled, labels = follow(clone(sampler)).fit_resample(X_device, y)
        scores = cross_val_score(follow(model), X_device, y, scoring="roc_auc")
    expected = clone(sampler).fit_resample(X, y)
    # NumPy can read JAX's CPU devices, so there a sampler works, and answers in NumPy.
    assert_same(
        resampled, expected[0], None if place.namespace == "jax" else place, 1e-5
    )
    assert_same(labels, expected[1])
    assert_same(scores, cross_val_score(model, X, y, scoring="roc_auc"), tol=1e-3)


@since("1.8", "StandardScaler on a device")
@pytest.mark.slow
@pytest.mark.parametrize(
    "device",
    present_devices(["torch-cpu", "sim-0", "strict-device1", "jax-cpu1", "cuda"]),
)
def test_skorch(device, torch, follow):
    skorch = pytest.importorskip("skorch")
    X, y, _ = classification()
    X = X.astype("float32")

    def fitted(data, wrap):
        torch.manual_seed(0)
        net = skorch.NeuralNetClassifier(
            torch.nn.Linear,
            module__in_features=5,
            module__out_features=3,
            criterion=torch.nn.CrossEntropyLoss,
            max_epochs=3,
            verbose=0,
        )
        return wrap(make_pipeline(StandardScaler(), net)).fit(data, y)

    place = need(device)
    X_device = sdf.move_to(place, X)
    expected = fitted(X, lambda model: model)
    with sdf.config_context(
        host_fallback="raise" if device == "torch-cpu" else "allow"
    ):
        model = fitted(X_device, follow)
        assert_same(model.predict_proba(X_device), expected.predict_proba(X), place)
        assert model.score(X_device, y) == expected.score(X, y)
        assert_same(sdf.move_estimator_to(HOST, model).predict(X), expected.predict(X))
