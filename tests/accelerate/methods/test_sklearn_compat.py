"""Each assumption about the private parts of scikit-learn's fitted models."""

import inspect
import re

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeClassifier, TweedieRegressor
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVC

from sklearn_device_follow._accelerate._algorithms._families._glm import _link_name
from sklearn_device_follow._accelerate._algorithms._families._linear import (
    _is_multilabel,
)
from sklearn_device_follow._accelerate._algorithms._families._neighbors import (
    algorithm_for,
)
from sklearn_device_follow._follow._sklearn_compat import dispatch, neighbors
from sklearn_device_follow._follow._sklearn_compat.classes import CALLS, ENTRY_POINTS
from sklearn_device_follow._follow._sklearn_compat.runtime import IS_1_9
from tests.accelerate.methods.models import CLASSES, METHODS

from .models import LABELS, TARGETS, X_TEST, X_TRAIN


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
def test_training_data(algorithm):
    model = KNeighborsClassifier(algorithm=algorithm).fit(X_TRAIN, 10 + LABELS)
    np.testing.assert_array_equal(getattr(model, neighbors.TRAINING_X), X_TRAIN)
    np.testing.assert_array_equal(model._y, LABELS)


def test_dtype_of_weighted_neighbours():
    X, y = X_TRAIN.astype("float32"), TARGETS.astype("float32")
    model = KNeighborsRegressor(weights="distance", metric="cosine").fit(X, y)
    keeps = model.predict(X).dtype == np.float32
    assert keeps != IS_1_9


def test_imputer_dtypes():
    model = SimpleImputer(strategy="most_frequent").fit(X_TRAIN.astype("int16"))
    assert model._fit_dtype == np.int16
    assert model._fill_dtype == np.int16


def test_lda_components():
    model = LinearDiscriminantAnalysis(n_components=1).fit(X_TRAIN, LABELS)
    assert model._max_components == 1


def test_polynomial_degrees():
    model = PolynomialFeatures((2, 3)).fit(X_TRAIN)
    assert [model._min_degree, model._max_degree] == [2, 3]


def test_libsvm_signs():
    model = SVC(kernel="linear").fit(X_TRAIN, LABELS % 2)
    coef = model._dual_coef_ @ model.support_vectors_
    scores = X_TEST @ coef[0] + model._intercept_
    np.testing.assert_allclose(-scores, model.decision_function(X_TEST))


@pytest.mark.parametrize(("power", "link"), [(0, "identity"), (1.5, "log")])
def test_link(power, link):
    model = TweedieRegressor(power=power)
    assert _link_name(model) is None
    assert _link_name(model.fit(X_TRAIN, TARGETS)) == link


def test_multilabel():
    assert not _is_multilabel(RidgeClassifier().fit(X_TRAIN, LABELS))
    assert _is_multilabel(RidgeClassifier().fit(X_TRAIN, np.eye(3)[LABELS]))


def test_the_public_methods_that_each_method_calls_are_listed():
    """A subclass that overrides one of these must not get our kernel for the other."""
    unlisted = set()
    for name in METHODS.keys() & CLASSES.keys():  # a later release drops some classes
        for method in METHODS[name]:
            source = "".join(
                inspect.getsource(inspect.unwrap(getattr(base, method)))
                for base in CLASSES[name].__mro__
                if method in vars(base)
            )
            called = set(re.findall(r"self\.(\w+)\(", source)) & ENTRY_POINTS
            unlisted |= {
                (name, method, c) for c in called - CALLS.get(method, set()) - {method}
            }
    assert not unlisted


@pytest.mark.parametrize("n_columns", [15, 16])
@pytest.mark.parametrize("k", [29, 30])
@pytest.mark.parametrize("metric", ["minkowski", "l1", "cosine"])
def test_choice_of_algorithm(metric, k, n_columns):
    X = np.resize(X_TRAIN, (60, n_columns))
    model = KNeighborsClassifier(k, metric=metric)
    foretold = algorithm_for(model, X.shape, metric == "cosine")
    assert foretold == model.fit(X, LABELS)._fit_method


@pytest.mark.parametrize("shape", [(60, 4), (500, 60), (501, 60), (600, 60), (9, 600)])
@pytest.mark.parametrize("n_components", [None, 0.5, 3])
def test_choice_of_pca_solver(n_components, shape):
    pca = PCA(n_components).fit(np.random.default_rng(0).normal(size=shape))
    assert dispatch.pca_solver("auto", n_components, shape) == pca._fit_svd_solver
