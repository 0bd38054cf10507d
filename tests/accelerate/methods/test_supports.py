"""What is left to the host."""

import numpy as np
import pytest
from sklearn.base import TransformerMixin
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import (
    BayesianRidge,
    Lasso,
    LogisticRegression,
    Ridge,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms import (
    supports,
    transform_equals_fit_transform,
)
from tests.helpers import host

from .compare import run
from .models import LABELS, TARGETS, X_TEST, X_TRAIN


def fail(self, *args, **kwargs):
    raise AssertionError("The override was called.")


@pytest.mark.parametrize(
    ("model", "method", "arguments"),
    [
        (RandomForestRegressor(), "predict", {}),
        (BayesianGaussianMixture(), "sample", {}),
        (Ridge(), "transform", {}),
        (Ridge(), "score", {"y": None}),
        (Ridge(), "predict", {"unknown": 1}),
        (BayesianRidge(), "predict", {"return_std": True}),
        (SGDClassifier(), "predict_proba", {}),
        (SVC(kernel="precomputed"), "predict", {}),
        (Nystroem("chi2"), "transform", {}),
        (SimpleImputer(missing_values=None), "transform", {}),
        (SimpleImputer(), "inverse_transform", {}),
        (RFE(RandomForestRegressor()), "predict", {}),
    ],
    ids=str,
)
def test_not_covered(model, method, arguments, device1):
    assert not supports(model, method, arguments)
    with pytest.raises(NotImplementedError):
        run(model, method, sdf.move_to(device1, X_TEST), **arguments)


def test_fitted_states_that_are_not_covered(device1):
    model = LogisticRegression().fit(X_TRAIN, LABELS)
    assert not supports(model.sparsify(), "predict")
    assert supports(model.densify(), "predict")
    model.coef_ = sdf.move_to(device1, model.coef_)
    assert not supports(model, "predict")
    multilabel = RidgeClassifier().fit(X_TRAIN, np.eye(3)[LABELS])
    assert not supports(multilabel, "predict")
    assert supports(multilabel, "decision_function")
    text = SimpleImputer(strategy="most_frequent").fit(np.array([["a"]], dtype=object))
    assert not supports(text, "transform")


@pytest.mark.parametrize(
    ("cls", "method", "name"),
    [
        (Ridge, "predict", "_decision_function"),
        (Lasso, "predict", "coef_"),
        (LogisticRegression, "predict", "decision_function"),
        (LogisticRegression, "predict_log_proba", "predict_proba"),
        (LogisticRegression, "predict_proba", "_predict_proba_lr"),
        (GaussianNB, "predict_proba", "_joint_log_likelihood"),
        (GaussianMixture, "score", "_estimate_log_weights"),
        (KMeans, "transform", "_check_test_data"),
        (KNeighborsClassifier, "predict", "kneighbors"),
        (NearestCentroid, "decision_function", "_decision_function"),
        (PCA, "score", "get_covariance"),
        (SelectKBest, "transform", "_get_support_mask"),
    ],
)
def test_an_override_is_never_skipped(cls, method, name):
    value = property(fail) if name.endswith("_") else fail
    mixin = type("Mixin", (), {name: value})
    assert supports(cls(), method)
    assert not supports(type("Sub", (cls,), {name: value})(), method)
    assert not supports(type("Sub", (mixin, cls), {})(), method)
    if not name.endswith("_"):
        model = cls()
        setattr(model, name, fail)
        assert not supports(model, method)


def test_harmless_subclasses(device1):
    class Mine(TransformerMixin, Ridge):
        __hash__ = None

        def __init__(self):
            super().__init__(alpha=2)

        def fit(self, X, y):
            return super().fit(X, -y)

        def __sklearn_tags__(self):
            return super().__sklearn_tags__()

        predict = score = fail

    got = run(Mine().fit(X_TRAIN, TARGETS), "predict", sdf.move_to(device1, X_TEST))
    want = Ridge(alpha=2).fit(X_TRAIN, -TARGETS).predict(X_TEST)
    np.testing.assert_allclose(host(got), want)
    assert supports(type("Empty", (StandardScaler,), {})(), "transform")


def test_an_override_that_scikit_learn_reaches_by_super():
    behind = type("Behind", (Ridge.__bases__[-1],), {"predict": fail})
    assert not supports(type("Sub", (Ridge, behind), {})(), "predict")


def test_an_override_inside_rfe():
    inner = type("Sub", (Ridge,), {"predict": fail})()
    assert supports(RFE(Ridge()), "predict")
    assert not supports(RFE(inner), "predict")


def test_a_namesake_is_not_scikit_learns():
    assert not supports(type("Ridge", (), {"predict": fail})(), "predict")


@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        PCA(2, svd_solver="randomized"),
        PCA(copy=False),
        type("Sub", (PCA,), {"fit": fail})(),
        type("Sub", (StandardScaler,), {"fit_transform": fail})(),
    ],
    ids=str,
)
def test_fit_transform_may_differ(model):
    assert not transform_equals_fit_transform(model)
