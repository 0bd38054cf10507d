"""Every covered class, with the parameters that change how it predicts."""

import functools
import warnings

import numpy as np
from sklearn import (
    cluster,
    covariance,
    decomposition,
    feature_selection,
    kernel_approximation,
    linear_model,
    mixture,
    naive_bayes,
    neighbors,
    preprocessing,
    svm,
)
from sklearn.base import clone, is_regressor
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.random_projection import GaussianRandomProjection
from sklearn.utils import all_estimators

from sklearn_device_follow._accelerate._algorithms._specs import SPECS

METHODS = {name: model.methods for name, model in SPECS.items() if model.methods}
CLASSES = dict(all_estimators())
_RNG = np.random.default_rng(0)
LABELS = np.arange(60) % 3
# Positive, and exact in float32.
X_TRAIN = np.round(1024 * (_RNG.uniform(0, 3, (60, 4)) + np.eye(3, 4)[LABELS])) / 1024
X_TEST = np.round(1024 * _RNG.uniform(0, 4, (12, 4))) / 1024
TARGETS = 2 + X_TRAIN @ [1, 0.5, 0, 0.25] + _RNG.uniform(size=60)

_LOGISTIC = linear_model.LogisticRegression()
_NEEDS_PARAMETERS = [
    cluster.KMeans(3),
    cluster.MiniBatchKMeans(12),
    GaussianRandomProjection(3),
    feature_selection.RFE(_LOGISTIC),
    feature_selection.RFECV(_LOGISTIC, cv=2),
    feature_selection.SelectFromModel(_LOGISTIC),
    feature_selection.SelectKBest(k=2),
    feature_selection.SelectPercentile(percentile=50),
    feature_selection.GenericUnivariateSelect(mode="k_best", param=3),
    feature_selection.SequentialFeatureSelector(naive_bayes.GaussianNB(), cv=2),
    kernel_approximation.Nystroem(n_components=4),
    linear_model.TheilSenRegressor(max_subpopulation=20),
    linear_model.LogisticRegressionCV(Cs=2, cv=2),
    mixture.GaussianMixture(3),
    mixture.BayesianGaussianMixture(n_components=3),
    decomposition.KernelPCA(3, kernel="rbf"),
]
_VARIANTS = [
    covariance.EmpiricalCovariance(store_precision=False),
    decomposition.PCA(2, whiten=True),
    decomposition.IncrementalPCA(2, whiten=True),
    GaussianRandomProjection(3, compute_inverse_components=True),
    LinearDiscriminantAnalysis(solver="eigen", n_components=1),
    LinearDiscriminantAnalysis(solver="lsqr"),
    linear_model.Ridge(fit_intercept=False),
    linear_model.SGDClassifier(loss="log_loss", alpha=0.1),
    linear_model.SGDClassifier(loss="modified_huber", alpha=0.1),
    linear_model.TweedieRegressor(power=1.5),
    *(
        kernel_approximation.Nystroem(kernel, n_components=3)
        for kernel in ("cosine", "laplacian", "linear", "poly")
    ),
    kernel_approximation.Nystroem("sigmoid", gamma=0.02, coef0=0, n_components=3),
    kernel_approximation.Nystroem(kernel_params={"gamma": 0.1}, n_components=4),
    *(
        mixture.GaussianMixture(3, covariance_type=kind)
        for kind in ("tied", "diag", "spherical")
    ),
    neighbors.KNeighborsClassifier(weights="distance", p=1, algorithm="brute"),
    neighbors.KNeighborsRegressor(weights="distance", metric="cosine"),
    neighbors.NearestNeighbors(algorithm="brute"),
    neighbors.NearestCentroid(priors=[0.2, 0.3, 0.5], shrink_threshold=0.1),
    neighbors.NearestCentroid("manhattan"),
    neighbors.NearestCentroid("manhattan", priors=[0.2, 0.3, 0.5]),
    preprocessing.Binarizer(threshold=1.5),
    preprocessing.MaxAbsScaler(clip=True),
    preprocessing.MinMaxScaler((-1, 2), clip=True),
    preprocessing.Normalizer("l1"),
    preprocessing.Normalizer("max"),
    preprocessing.PolynomialFeatures((2, 3), interaction_only=True, order="F"),
    preprocessing.PolynomialFeatures(3, include_bias=False),
    preprocessing.PolynomialFeatures(0),
    preprocessing.RobustScaler(with_centering=False),
    preprocessing.StandardScaler(with_mean=False, with_std=False),
    SimpleImputer(strategy="median", missing_values=1),
    *(cls(kernel="linear") for cls in (svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR)),
    svm.SVC(kernel="poly", degree=2, coef0=1, break_ties=True),
    svm.SVR(kernel="sigmoid", gamma=0.01),
    *(KernelRidge(kernel=name) for name in ("cosine", "laplacian", "rbf")),
    *(
        neighbors.KernelDensity(kernel=k, bandwidth=4)
        for k in ("exponential", "linear")
    ),
    svm.SVC(kernel="linear", break_ties=True),
    svm.SVC(kernel="linear", decision_function_shape="ovo"),
]


def _models():
    given = {type(model).__name__ for model in _NEEDS_PARAMETERS}
    covered = METHODS.keys() & CLASSES.keys()
    names = sorted(name for name in covered - given if "Radius" not in name)
    with warnings.catch_warnings(action="ignore"):  # some classes are deprecated
        plain = [CLASSES[name]() for name in names]
    models = plain + _NEEDS_PARAMETERS + _VARIANTS
    return {"".join(repr(model).split()): model for model in models}


MODELS = _models()


def training_data(model, dtype="float64", n_classes=3):
    name, X = type(model).__name__, X_TRAIN.astype(dtype)
    if name == "KernelCenterer":
        return X[:4] @ X[:4].T, None
    if name.startswith("MultiTask"):
        return X, np.stack([TARGETS, -TARGETS], axis=1).astype(dtype)
    if is_regressor(model):
        return X, TARGETS.astype(dtype)
    return X, np.array(["a", "b", "c"])[LABELS % n_classes]


@functools.cache
def fitted(name, dtype="float64", n_classes=3):
    with warnings.catch_warnings(action="ignore"):
        model = clone(MODELS[name])
        if "random_state" in model.get_params():
            model.set_params(random_state=0)
        return model.fit(*training_data(model, dtype, n_classes))


def calls(model, X):
    """Yield each method that must be covered, and an input of the right width."""
    for method, kernel in METHODS[type(model).__name__].items():
        if kernel.ends_on_host or not hasattr(model, method):  # see test_graphs.py
            continue
        if method == "score" and getattr(model, "kernel", None) == "linear":
            continue  # a density that ends has a score only on the host
        if method == "inverse_transform":
            if not isinstance(model, SimpleImputer):
                yield method, X[:, : model.transform(X_TEST).shape[1]]
        elif method != "transform" or getattr(model, "solver", "") != "lsqr":
            yield method, X
