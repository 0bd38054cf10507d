"""What the accelerator covers, so that a reason can say so without importing it.

``tests/accelerate/test_hooks.py`` keeps these names equal to the accelerator's own.
"""

from ..._arrays._config import setting
from ..._arrays._placement import HOST
from .._hooks import why_no_accelerator
from .._sklearn_compat.classes import FITS, sklearn_class
from ._facts import Decision, Facts

_FITTED_AND_APPLIED = """
    BayesianGaussianMixture BayesianRidge Binarizer ComplementNB ElasticNet ElasticNetCV
    EmpiricalCovariance GammaRegressor GaussianMixture GaussianNB
    GaussianRandomProjection GenericUnivariateSelect KMeans KNeighborsClassifier
    KNeighborsRegressor KNeighborsTransformer KernelPCA KernelRidge Lars Lasso LassoCV
    LassoLars LedoitWolf LinearDiscriminantAnalysis LinearRegression LocalOutlierFactor
    LogisticRegression LogisticRegressionCV MaxAbsScaler MinMaxScaler
    MultiTaskElasticNet MultiTaskElasticNetCV MultiTaskLasso MultiTaskLassoCV
    MultinomialNB NearestCentroid NearestNeighbors Normalizer NuSVC NuSVR Nystroem OAS
    OneClassSVM OrthogonalMatchingPursuit PCA PoissonRegressor PolynomialFeatures
    RBFSampler RadiusNeighborsClassifier RadiusNeighborsRegressor
    RadiusNeighborsTransformer Ridge RidgeCV RidgeClassifier RidgeClassifierCV
    RobustScaler SVC SVR SelectFdr SelectFpr SelectFwe SelectKBest SelectPercentile
    ShrunkCovariance SimpleImputer StandardScaler TruncatedSVD TweedieRegressor
    VarianceThreshold
"""
_ONLY_FITTED = """
    AgglomerativeClustering DBSCAN HDBSCAN Isomap PLSRegression
    QuadraticDiscriminantAnalysis SparseRandomProjection SpectralClustering TSNE
"""
_ONLY_APPLIED = """
    ARDRegression HuberRegressor IncrementalPCA KNNImputer KernelCenterer KernelDensity
    LarsCV LassoLarsCV LassoLarsIC LinearSVC LinearSVR MiniBatchKMeans
    OrthogonalMatchingPursuitCV PassiveAggressiveClassifier PassiveAggressiveRegressor
    Perceptron QuantileRegressor RFE RFECV SGDClassifier SGDRegressor SelectFromModel
    SequentialFeatureSelector TheilSenRegressor
"""
FITTED = frozenset(f"{_FITTED_AND_APPLIED} {_ONLY_FITTED}".split())
APPLIED = frozenset(f"{_FITTED_AND_APPLIED} {_ONLY_APPLIED}".split())
FUNCTIONS = frozenset(
    {
        "euclidean_distances",
        "pairwise_distances",
        "rbf_kernel",
        "silhouette_samples",
        "silhouette_score",
    }
)


def noting_accelerator(facts: Facts, decision: Decision) -> Decision:
    """Say so if a call is on the host, and the accelerator that covers it is off."""
    if decision.place is not HOST or facts.third_party or not why_no_accelerator():
        return decision
    if facts.device is HOST:
        return without_accelerator(decision) if setting("offload_to") else decision
    covered = FITTED if facts.method in FITS else APPLIED
    is_covered = sklearn_class(facts.estimator).__name__ in covered
    return without_accelerator(decision) if is_covered else decision


def without_accelerator(decision: Decision) -> Decision:
    """Add to a decision for the host why the accelerator is off, if it is."""
    if (why := why_no_accelerator()) is None:
        return decision
    reason = f"{decision.reason}, and {why[0]}"
    return decision._replace(reason=reason, remedy=decision.remedy or why[1])
