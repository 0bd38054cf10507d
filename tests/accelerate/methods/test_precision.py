"""Data that float32 does not handle without care."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge, SGDClassifier
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import (
    Binarizer,
    MinMaxScaler,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._policy._precision import PrecisionError
from tests.helpers import host

from .compare import assert_equal, check, in_numpy, run
from .models import LABELS, TARGETS, X_TEST, X_TRAIN, fitted

OFFSET = 4_000_000
FAR = OFFSET + np.round(8 * X_TRAIN)
FAR_TEST = OFFSET + np.round(8 * X_TEST)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (StandardScaler(), "transform"),
        (RobustScaler(), "transform"),
        (MinMaxScaler(), "transform"),
        (PCA(2, svd_solver="full"), "transform"),
        (PCA(2, svd_solver="full"), "score_samples"),
        (IncrementalPCA(2), "transform"),
        (KMeans(3, random_state=0), "transform"),
        (KMeans(3, random_state=0), "predict"),
        (KMeans(3, random_state=0), "score"),
        (NearestCentroid(), "predict"),
        (NearestCentroid(), "predict_proba"),
        (GaussianNB(), "predict_log_proba"),
        (GaussianMixture(2, random_state=0), "score_samples"),
        (LinearDiscriminantAnalysis(), "predict_proba"),
        (LinearDiscriminantAnalysis(), "transform"),
        (BayesianRidge(), "predict"),
    ],
    ids=str,
)
def test_far_from_the_origin(model, method, narrow):
    model = clone(model).fit(FAR, LABELS)
    dtype = "float32" if isinstance(model, GaussianMixture) else "int32"
    X = sdf.move_to(narrow, FAR_TEST.astype(dtype))
    want = in_numpy(model, method, FAR_TEST)
    assert_equal(run(model, method, X), want, narrow, 3e-4)


@pytest.mark.parametrize("n_clusters", [3, 12])
def test_kmeans_with_distant_groups(n_clusters, narrow):
    X = (X_TRAIN + 4096 * LABELS[:, None]).astype("float32")
    model = KMeans(n_clusters, random_state=0).fit(X.astype(float))
    exact = np.linalg.norm(X[:, None] - model.cluster_centers_, axis=2)
    X = sdf.move_to(narrow, X)
    np.testing.assert_allclose(host(run(model, "transform", X)), exact, rtol=1e-5)
    np.testing.assert_array_equal(host(run(model, "predict", X)), exact.argmin(axis=1))


def test_gaussian_nb_with_a_feature_that_was_constant(narrow):
    model = GaussianNB().fit(X_TRAIN * [1, 1, 1, 0], LABELS)
    check(model, "predict_proba", X_TEST, narrow)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LinearDiscriminantAnalysis(),
        SGDClassifier(loss="log_loss", alpha=0.1, random_state=0),
    ],
    ids=str,
)
def test_probabilities_that_round_to_zero(model, n_classes, place):
    model = clone(model).fit(X_TRAIN, LABELS % n_classes)
    X = np.concatenate([X_TEST, (X_TEST - 2) * 2**7, (X_TEST - 2) * 2**17])
    check(model, "predict_log_proba", X, place, 1e-3)
    check(model, "predict_proba", X, place, 1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_minimum_is_scaled_to_exactly_zero(dtype, device1):
    X = (X_TRAIN / 3 + 0.1).astype(dtype)
    scaled = run(MinMaxScaler().fit(X), "transform", sdf.move_to(device1, X))
    np.testing.assert_array_equal(host(scaled).min(axis=0), 0)


@pytest.mark.parametrize("threshold", [0.1, np.float64(0.1), 3 - 1e-9])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_threshold_between_two_floats(threshold, dtype, narrow):
    X = np.array([[0.1, 3, 2]]).astype(dtype)
    check(Binarizer(threshold=threshold), "transform", X, narrow, 0)


def test_integers_are_never_rounded(narrow):
    X = sdf.move_to(narrow, np.full((2, 4), 2**24 + 1))
    with pytest.raises(PrecisionError, match="would round"):
        run(fitted("Ridge()"), "predict", X)


def test_a_model_that_overflows(narrow):
    model = Ridge().fit(X_TRAIN, TARGETS * 1e45)
    with pytest.raises(PrecisionError, match="Ridge.coef_"):
        run(model, "predict", sdf.move_to(narrow, X_TEST))


def test_a_result_that_overflows(narrow):
    X = sdf.move_to(narrow, np.full((2, 4), 2**20))
    with pytest.raises(PrecisionError, match="result"):
        run(PolynomialFeatures(7).fit(X_TRAIN), "transform", X)


@pytest.mark.parametrize(
    ("model", "method", "X"),
    [
        (Ridge(), "predict", FAR),
        (RBFSampler(), "transform", FAR),
        (Nystroem("linear", n_components=20), "transform", X_TRAIN),
    ],
    ids=["Ridge", "RBFSampler", "Nystroem"],
)
def test_raises_where_float32_is_not_enough(model, method, X, narrow, device1):
    model = clone(model).fit(X, TARGETS)
    with pytest.raises(PrecisionError, match="float32"):
        run(model, method, sdf.move_to(narrow, X))
    check(model, method, X, device1)


def test_mixtures_and_integers(device1):
    X = X_TEST.astype(int)
    diagonal = GaussianMixture(2, covariance_type="diag").fit(X_TRAIN)
    check(diagonal, "score_samples", X, device1)
    full = GaussianMixture(2).fit(X_TRAIN)
    assert not np.allclose(full.score_samples(X), full.score_samples(X * 1.0))
    with pytest.raises(PrecisionError, match="in the integers of X"):
        run(full, "score_samples", sdf.move_to(device1, X))


def test_a_kernel_far_from_the_origin_is_left_to_sklearns_rounding(narrow):
    model = Nystroem(gamma=0.01, n_components=5, random_state=0).fit(FAR)
    with pytest.raises(PrecisionError, match="scikit-learn's rounding"):
        run(model, "transform", sdf.move_to(narrow, FAR_TEST.astype("int32")))
