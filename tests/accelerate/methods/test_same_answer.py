"""Inputs on which array code easily differs from scikit-learn's, as users give them."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import euclidean_distances, pairwise_distances
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler
from sklearn.svm import SVC

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate import _algorithms
from sklearn_device_follow._accelerate._algorithms import _specs
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.helpers import assert_same, host, need

from .models import LABELS, X_TEST, X_TRAIN

pytestmark = pytest.mark.usefixtures("switch")
RNG = np.random.default_rng(0)


@pytest.fixture
def sim():
    return need("sim-0")


@pytest.mark.parametrize("n_columns", [3, 30])
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(),
        KNeighborsClassifier(weights="distance", p=1),
        KMeans(8, max_iter=1, random_state=0),
        NearestCentroid("manhattan"),
        MultinomialNB(),
        SVC(kernel="linear"),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_ties(model, n_columns, sim):
    X = RNG.integers(2, size=(600, n_columns)).astype(float)
    model = clone(model).fit(X[:500], np.arange(500) % 4)
    assert_same(model.predict(sdf.move_to(sim, X)), model.predict(X), sim)


def test_a_class_whose_prior_is_zero(sim):
    with np.errstate(divide="ignore"):
        model = LinearDiscriminantAnalysis(priors=[0, 0.5, 0.5]).fit(X_TRAIN, LABELS)
    for method in model.predict, model.predict_proba:
        assert_same(method(sdf.move_to(sim, X_TEST)), method(X_TEST), sim)


@pytest.mark.parametrize("prefit", [True, np.True_], ids=repr)
def test_a_selector_of_a_prefit_model(prefit, sim):
    model = SelectFromModel(LogisticRegression().fit(X_TRAIN, LABELS), prefit=prefit)
    assert_same(model.transform(sdf.move_to(sim, X_TEST)), model.transform(X_TEST), sim)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_linear_svc_with_many_classes(sim):
    X, n_classes = RNG.normal(size=(200, 4)), 100
    model = SVC(kernel="linear").fit(X, np.arange(200) % n_classes)
    with SimulatedAccelerator() as counts:
        assert_same(model.predict(sdf.move_to(sim, X[:1])), model.predict(X[:1]))
    assert counts.peak_memory < 100 * n_classes**2


@pytest.mark.parametrize("model", [MinMaxScaler, StandardScaler, Normalizer])
def test_copy_false_changes_a_tensor(model, sim):
    model, X = model(copy=False).fit(X_TRAIN), sdf.move_to(sim, X_TEST, copy=True)
    assert model.transform(X) is X
    assert_same(X, model.transform(X_TEST.copy()))


def test_a_difference_of_large_columns(narrow):
    X = 1e7 + 3 * RNG.normal(size=(50, 2))
    model = Ridge(fit_intercept=False).fit(X, X[:, 0] - X[:, 1])
    rounded = X[:2].astype("float32")
    assert_same(model.predict(sdf.move_to(narrow, rounded)), model.predict(rounded))
    with pytest.warns(sdf.PrecisionLossWarning):
        got = make_pipeline(sdf.MoveTo(narrow), model).predict(X[:2])
    assert_same(got, model.predict(X[:2]))


@pytest.mark.parametrize("function", [euclidean_distances, pairwise_distances])
def test_the_distance_of_a_close_pair(function, narrow):
    X = np.array([[0, 0], [1000, 1000], [1000.01, 1000]], "float32")
    for others in (), (X[1:],):
        got = function(sdf.move_to(narrow, X), *others)
        np.testing.assert_allclose(host(got), function(X, *others), 1e-4, strict=True)


def test_targets_far_from_zero(narrow):
    X = RNG.integers(10, size=(100, 3))
    y = 1.7e9 + X @ [1.0, 2, 3]
    model = make_pipeline(sdf.MoveTo(narrow), StandardScaler(), Ridge(1e-6)).fit(X, y)
    assert model.score(X, y) == pytest.approx(1)
    np.testing.assert_allclose(model.predict(X), y, rtol=0, atol=1e-3)


@pytest.mark.parametrize("shape", [(50, 3), (4, 6)])
def test_ridge_on_tiny_values(shape, sim):
    X = 1e-18 * RNG.normal(size=shape)
    model, y = Ridge(0, fit_intercept=False), X @ np.arange(shape[1])
    with sdf.config_context(host_fallback="allow"):
        got = clone(model).fit(sdf.move_to(sim, X), y)
    assert_same(got.coef_, model.fit(X, y).coef_)


def test_a_parameter_that_is_new_to_us(sim, monkeypatch):
    model = MultinomialNB().fit(X_TRAIN, LABELS)
    monkeypatch.setattr(_specs, "_new_parameters", lambda cls: {"alpha": 1.0})
    assert _algorithms.supports(model, "predict")
    assert not _algorithms.supports(model.set_params(alpha=2.0), "predict")
    assert_same(model.predict(sdf.move_to(sim, X_TEST)), model.predict(X_TEST), sim)


def test_the_gradient_of_a_model_that_was_fitted_in_inference_mode(sim, torch):
    model = make_pipeline(StandardScaler(), Ridge())
    with torch.inference_mode():
        model.fit(sdf.move_to(sim, X_TRAIN), LABELS)
    X = sdf.move_to(sim, X_TEST).requires_grad_()
    model.predict(X).sum().backward()
    assert_same(X.grad[0], host(model[1].coef_ / model[0].scale_))
