"""The estimators that are fitted from a summary, and awkward data for them."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import (
    cluster,
    covariance,
    cross_decomposition,
    decomposition,
    feature_selection,
    impute,
    kernel_approximation,
    linear_model,
    manifold,
    mixture,
    naive_bayes,
    neighbors,
    preprocessing,
    random_projection,
    svm,
)
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA
from sklearn.feature_selection import chi2, f_regression
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.utils.validation import has_fit_parameter

lm = linear_model


class Case(NamedTuple):
    estimator: Any
    target: str | None = None

    def __str__(self):
        text = "".join(repr(self.estimator).split())
        return text.partition("score_func")[0] + f"-{self.target}"


def _cases(target, *estimators):
    return [Case(estimator, target) for estimator in estimators]


CASES = [
    *_cases(
        None,
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_std=False),
        preprocessing.StandardScaler(with_mean=False, with_std=False),
        preprocessing.MinMaxScaler((-1, 2)),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.RobustScaler(quantile_range=(0, 90)),
        preprocessing.RobustScaler(with_centering=False, unit_variance=True),
        impute.SimpleImputer(add_indicator=True),
        impute.SimpleImputer(strategy="median", keep_empty_features=True),
        impute.SimpleImputer(strategy="most_frequent"),
        impute.SimpleImputer(strategy="constant", fill_value=3),
        impute.SimpleImputer(missing_values=0, add_indicator=True),
        feature_selection.VarianceThreshold(),
        feature_selection.VarianceThreshold(0.1),
        kernel_approximation.RBFSampler(n_components=4, random_state=0),
        kernel_approximation.RBFSampler(gamma="scale", n_components=4, random_state=0),
        random_projection.GaussianRandomProjection(3, random_state=0),
        random_projection.SparseRandomProjection(3, random_state=0),
        kernel_approximation.Nystroem(n_components=4, gamma=0.01, random_state=0),
        preprocessing.PolynomialFeatures(),
        preprocessing.Normalizer(),
        preprocessing.Binarizer(),
        decomposition.PCA(3),
        decomposition.PCA(0.8, svd_solver="full", whiten=True),
        decomposition.PCA("mle"),
        decomposition.PCA(2, svd_solver="arpack", random_state=0),
        decomposition.PCA(
            2,
            svd_solver="randomized",
            n_oversamples=1,
            iterated_power=1,
            random_state=0,
        ),
        decomposition.TruncatedSVD(2, n_oversamples=1, n_iter=1, random_state=0),
        decomposition.TruncatedSVD(3, algorithm="arpack", random_state=0),
        covariance.EmpiricalCovariance(),
        covariance.ShrunkCovariance(assume_centered=True),
        covariance.LedoitWolf(),
        covariance.LedoitWolf(assume_centered=True, store_precision=False),
        covariance.OAS(),
    ),
    *_cases(
        "number",
        lm.LinearRegression(),
        lm.LinearRegression(positive=True),
        lm.LinearRegression(positive=True, fit_intercept=False),
        lm.Ridge(),
        lm.Ridge(3, solver="svd", fit_intercept=False),
        lm.Ridge(solver="lsqr", tol=1e-12),
        lm.Ridge(positive=True, tol=1e-7),
        lm.Lasso(0.05),
        lm.Lasso(0.05, positive=True, precompute=True),
        lm.ElasticNet(0.1, fit_intercept=False, selection="random", random_state=0),
        lm.LassoCV(alphas=5),
        lm.LassoCV(alphas=5, cv=TimeSeriesSplit(2), fit_intercept=False),
        lm.ElasticNetCV(
            l1_ratio=[0.3, 1], alphas=4, cv=ShuffleSplit(3, random_state=0)
        ),
        lm.LassoLars(0.05),
        lm.Lars(n_nonzero_coefs=3, fit_intercept=False),
        lm.OrthogonalMatchingPursuit(n_nonzero_coefs=3),
        lm.OrthogonalMatchingPursuit(tol=900.0),
        lm.BayesianRidge(compute_score=True),
        lm.BayesianRidge(fit_intercept=False),
        lm.RidgeCV(),
        cross_decomposition.PLSRegression(3),
        feature_selection.SelectKBest(f_regression, k=2),
    ),
    *_cases(
        "column",
        lm.LinearRegression(),
        lm.Ridge(),
        lm.Lasso(0.05),
        lm.LassoCV(alphas=3),
        lm.RidgeCV(alpha_per_target=True),
        lm.BayesianRidge(),
    ),
    *_cases(
        "numbers",
        lm.LinearRegression(fit_intercept=False),
        lm.Ridge(np.array([1.0, 30.0])),
        lm.ElasticNet(0.1),
        lm.MultiTaskLasso(0.1),
        lm.MultiTaskElasticNet(0.1),
        lm.MultiTaskLassoCV(alphas=4),
        lm.MultiTaskElasticNetCV(alphas=4, cv=KFold(3, shuffle=True, random_state=0)),
        lm.LassoLars(0.05),
        lm.RidgeCV((0.1, 10, 1000), alpha_per_target=True, fit_intercept=False),
        cross_decomposition.PLSRegression(2, scale=False),
    ),
    *_cases(
        "classes",
        lm.RidgeClassifier(class_weight="balanced"),
        lm.RidgeClassifierCV(class_weight={"a": 2}),
        LDA(),
        LDA(priors=[0.2, 0.3, 0.5], store_covariance=True, n_components=1),
        LDA(solver="lsqr", shrinkage="auto"),
        LDA(solver="eigen", shrinkage=0.2),
        LDA(solver="eigen", shrinkage="auto", priors=[0.2, 0.3, 0.5]),
        QDA(reg_param=0.1, store_covariance=True),
        QDA(solver="eigen", shrinkage=0.1),
        QDA(solver="eigen", shrinkage="auto", store_covariance=True),
        naive_bayes.GaussianNB(var_smoothing=0.01),
        naive_bayes.MultinomialNB(),
        naive_bayes.ComplementNB(norm=True),
        neighbors.NearestCentroid(),
        neighbors.NearestCentroid(shrink_threshold=0.5, priors="empirical"),
        feature_selection.SelectKBest(k=2),
        feature_selection.SelectPercentile(chi2, percentile=50),
        feature_selection.SelectFpr(),
        feature_selection.SelectFdr(),
        feature_selection.SelectFwe(),
        feature_selection.GenericUnivariateSelect(mode="k_best", param=2),
    ),
    *_cases("binary", lm.RidgeClassifier(), lm.RidgeClassifierCV(), LDA()),
    *_cases("binary", LDA(solver="lsqr", shrinkage=0.1), naive_bayes.GaussianNB()),
]
ONE_OF_EACH = list({type(case.estimator): case for case in CASES[::-1]}.values())

_TYPES = "full", "tied", "diag", "spherical"
_CV = {"Cs": 3, "cv": 3, "use_legacy_attributes": False, "scoring": "neg_log_loss"}
if "alphas" in lm.LogisticRegressionCV().get_params():
    _CV["alphas"] = _CV.pop("Cs")
# The fits from pairs of rows, from a graph of neighbours and from passes.
HEAVY_CASES = [
    *_cases(
        None,
        svm.OneClassSVM(nu=0.3),
        decomposition.KernelPCA(3, kernel="rbf", gamma=0.1, eigen_solver="dense"),
        decomposition.KernelPCA(
            2, kernel="cosine", eigen_solver="dense", fit_inverse_transform=True
        ),
        cluster.HDBSCAN(copy=True, store_centers="both"),
        cluster.HDBSCAN(3, 9, alpha=0.7, metric="manhattan", copy=True),
        cluster.HDBSCAN(algorithm="brute", alpha=2.0, copy=True),
        *(
            cluster.AgglomerativeClustering(3, linkage=name, compute_distances=True)
            for name in ("ward", "average", "single")
        ),
        cluster.AgglomerativeClustering(3, linkage="complete", metric="manhattan"),
        cluster.SpectralClustering(2, gamma=0.05, random_state=0),
        cluster.SpectralClustering(2, affinity="nearest_neighbors", random_state=0),
        manifold.Isomap(n_neighbors=9, eigen_solver="dense"),
        manifold.TSNE(perplexity=5, max_iter=250, random_state=0),
        *(
            mixture.GaussianMixture(2, covariance_type=t, random_state=0)
            for t in _TYPES
        ),
        mixture.GaussianMixture(2, init_params="random", n_init=2, random_state=0),
        *(
            mixture.BayesianGaussianMixture(
                n_components=2, covariance_type=t, max_iter=8, random_state=0
            )
            for t in _TYPES
        ),
    ),
    *_cases(
        "classes",
        svm.SVC(),
        svm.SVC(kernel="poly", degree=2, class_weight={"a": 2}),
        svm.NuSVC(nu=0.2, kernel="linear"),
        lm.LogisticRegression(C=0.1, max_iter=5),
        lm.LogisticRegressionCV(l1_ratios=[0], max_iter=5, **_CV),
    ),
    *_cases("binary", svm.SVC(kernel="sigmoid", gamma=0.001)),
    *_cases(
        "positive",
        lm.PoissonRegressor(max_iter=5),
        lm.GammaRegressor(max_iter=5),
        lm.TweedieRegressor(max_iter=5),
        lm.TweedieRegressor(power=1.5, max_iter=5),
    ),
    *_cases("number", svm.SVR(), svm.NuSVR(gamma="auto"), KernelRidge(kernel="rbf")),
    *_cases("numbers", KernelRidge(kernel="laplacian"), KernelRidge(kernel="poly")),
]


def data(case, kind="plain", n_rows=300, seed=0):
    """Return X, which is exact in float32 and positive, y and the other arguments."""
    rng = np.random.default_rng(seed)
    codes = rng.choice(3, n_rows, p=[0.2, 0.35, 0.45])
    X = rng.normal(size=(n_rows, 6)) @ (np.eye(6) + rng.normal(size=(6, 6)) / 4)
    X = np.round(np.abs(X + 5 + rng.normal(size=(3, 6))[codes]) * 1024) / 1024
    numbers = X @ rng.normal(size=(6, 2)) + rng.normal(size=(n_rows, 2))
    y = {
        None: None,
        "number": numbers[:, 0],
        "positive": np.abs(numbers[:, 0]),
        "column": numbers[:, :1],
        "numbers": numbers,
        "classes": np.array(["b", "c", "a"])[codes],
        "binary": (codes == 1).astype(np.int32),
    }[case.target]
    arguments = {}
    if kind == "weights" and has_fit_parameter(case.estimator, "sample_weight"):
        weights = rng.uniform(0, 3, n_rows) * (rng.random(n_rows) < 0.7)
        weights[:20], X[:20] = 0, 1e4
        arguments["sample_weight"] = weights
    elif kind == "constant":
        X[:, 1] = 2.5
    elif kind == "duplicate":
        X[:, 4] = X[:, 1]
    elif kind == "offset":
        X += 1000
    elif kind == "nan":
        X[:, :4][rng.random((n_rows, 4)) < 0.2], X[:, 2] = np.nan, np.nan
    elif kind == "inf":
        X[-3, 2] = np.inf
    elif kind == "negative":
        X -= 5
    elif kind == "bool":
        X = np.greater(X, np.median(X, axis=0))
    elif kind in ("int64", "uint8"):
        X = np.maximum(X * 3 - 10, 0).astype(kind)
    elif kind in ("float32", "float16"):
        X = X.astype(kind)
    return X, y, arguments
