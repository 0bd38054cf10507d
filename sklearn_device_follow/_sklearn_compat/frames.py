"""The dtype of the array that scikit-learn makes of a data frame.

It reads a dtype only from a pandas frame of NumPy columns. A method that asks for
floats makes float64 of any other frame, even of one that holds float32. Other methods
take the dtype that the frame's library chooses. ``tests/kernels/test_frames.py`` holds
each class that we cover against NumPy.
"""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from .classes import FITS, sklearn_class

_ALL_METHODS_ASK_FOR_FLOATS = """
    GammaRegressor GaussianRandomProjection IncrementalPCA KernelCenterer KMeans
    MaxAbsScaler MiniBatchKMeans MinMaxScaler NuSVC NuSVR PCA PoissonRegressor
    RobustScaler StandardScaler SVC SVR TweedieRegressor
"""
_FIT_ASKS_FOR_FLOATS = """
    BayesianRidge ElasticNet ElasticNetCV GaussianMixture Lasso LassoCV
    LinearDiscriminantAnalysis LogisticRegression LogisticRegressionCV
    MultiTaskElasticNet MultiTaskElasticNetCV MultiTaskLasso MultiTaskLassoCV
    OrthogonalMatchingPursuit PLSRegression Ridge RidgeCV SparseRandomProjection
    VarianceThreshold
"""


def frame_dtype(estimator: Any, method: str, rows: Any) -> str | None:
    """Return the dtype in which a method reads a frame, or None if it is no number's.

    ``rows`` are a few rows of the frame, which show each column that has a null.
    """
    dtypes = list(rows.dtypes) if hasattr(rows, "iloc") else [None]
    has_dtype = all(isinstance(dtype, np.dtype) for dtype in dtypes)
    if not has_dtype and _asks_for_floats(estimator, method):
        return "float64"
    try:
        dtype = check_array(rows, dtype=None, ensure_all_finite=False).dtype
    except (TypeError, ValueError):  # which the method itself will report
        return None
    return str(dtype.name) if dtype.kind in "biuf" else None


def _asks_for_floats(estimator: Any, method: str) -> bool:
    name = sklearn_class(estimator).__name__
    if name == "SimpleImputer":
        return estimator.strategy in ("mean", "median")
    if name == "NearestCentroid":
        return method not in (*FITS, "predict")
    if name == "PolynomialFeatures":
        return method == "transform"
    is_listed_fit = method in FITS and name in _FIT_ASKS_FOR_FLOATS.split()
    return is_listed_fit or name in _ALL_METHODS_ASK_FOR_FLOATS.split()
