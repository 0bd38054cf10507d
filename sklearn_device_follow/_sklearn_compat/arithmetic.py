"""The dtypes in which scikit-learn computes on NumPy, and how it loses digits.

Classes and functions go by name. ``tests/dtypes/test_differential.py`` holds each entry
against NumPy.
"""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .limits import kernel_of, pca_uses_covariance


class KeptDtypes(enum.Enum):
    """The dtypes that are kept. All others become float64."""

    FLOAT64 = enum.auto()
    WIDE_FLOATS = enum.auto()  # float32 too
    WIDE_RESULTS = enum.auto()  # the widest float among the arrays, unless float16
    FLOATS = enum.auto()  # float16 too
    FLOAT_RESULTS = enum.auto()  # float16 too, but its sums are made in float32
    RESULTS = enum.auto()  # the result has the dtype of X, whatever that is
    LABELS = enum.auto()  # the values are only compared


class Sensitivity(enum.Enum):
    """How a result depends on rounding when the data are far from zero."""

    NONE = enum.auto()
    EXACT = enum.auto()  # the last digit of a value can matter
    CENTRES = enum.auto()  # the error grows with a column's offset over its spread
    SQUARES = enum.auto()  # and here with the square of that
    SCALES = enum.auto()  # as CENTRES, and with the square of the columns' ratio
    FOURTH_POWERS = enum.auto()  # as CENTRES, and covariances are squared
    STEPS = enum.auto()  # as SQUARES, and a solver's steps stall on large values
    DIFFERENCES = enum.auto()  # as CENTRES, with all the columns taken together
    DISTANCES = enum.auto()  # as SQUARES, with all the columns taken together
    GAUSSIAN = enum.auto()  # the error is gamma times that of a squared distance


class Arithmetic(NamedTuple):
    """How a class or function computes on NumPy."""

    kept: KeptDtypes = KeptDtypes.WIDE_FLOATS
    sensitivity: Sensitivity = Sensitivity.CENTRES
    sums_in_float64: bool = False  # whatever the dtype of X
    only_on_numpy: bool = False  # its code for devices does not, even if they could


_PRODUCTS = Arithmetic(sensitivity=Sensitivity.NONE)
_METRIC = Arithmetic(KeptDtypes.FLOAT_RESULTS, Sensitivity.EXACT)
_ARITHMETIC = {
    **dict.fromkeys(
        ("LabelBinarizer", "LabelEncoder", "accuracy_score", "label_binarize"),
        Arithmetic(KeptDtypes.LABELS),
    ),
    **dict.fromkeys(
        ("Binarizer", "binarize"), Arithmetic(KeptDtypes.RESULTS, Sensitivity.EXACT)
    ),
    **dict.fromkeys(
        ("Normalizer", "normalize"),
        Arithmetic(KeptDtypes.FLOAT_RESULTS, Sensitivity.NONE),
    ),
    **dict.fromkeys(
        ("LedoitWolf", "OAS"), Arithmetic(sensitivity=Sensitivity.FOURTH_POWERS)
    ),
    "GaussianMixture": Arithmetic(sensitivity=Sensitivity.SQUARES),
    "GaussianNB": Arithmetic(KeptDtypes.FLOATS),
    "KernelCenterer": Arithmetic(KeptDtypes.FLOATS),
    "LogisticRegression": Arithmetic(sensitivity=Sensitivity.STEPS),
    "LogisticRegressionCV": Arithmetic(sensitivity=Sensitivity.STEPS),
    "MaxAbsScaler": Arithmetic(KeptDtypes.FLOATS, Sensitivity.NONE),
    "MinMaxScaler": Arithmetic(KeptDtypes.FLOATS),
    "PoissonRegressor": Arithmetic(sensitivity=Sensitivity.STEPS),
    "PolynomialFeatures": Arithmetic(KeptDtypes.FLOATS, Sensitivity.NONE),
    "StandardScaler": Arithmetic(KeptDtypes.FLOATS, sums_in_float64=True),
    "additive_chi2_kernel": Arithmetic(
        KeptDtypes.WIDE_FLOATS, Sensitivity.DIFFERENCES, True, True
    ),
    "chi2_kernel": Arithmetic(sensitivity=Sensitivity.EXACT),
    "cosine_distances": Arithmetic(sensitivity=Sensitivity.DISTANCES),
    "cosine_similarity": _PRODUCTS,
    "euclidean_distances": Arithmetic(
        sensitivity=Sensitivity.DISTANCES, sums_in_float64=True
    ),
    "laplacian_kernel": Arithmetic(KeptDtypes.FLOAT64, Sensitivity.EXACT),
    "linear_kernel": _PRODUCTS,
    "manhattan_distances": Arithmetic(KeptDtypes.FLOAT64, Sensitivity.DIFFERENCES),
    "mean_absolute_error": _METRIC,
    "mean_squared_error": _METRIC,
    "polynomial_kernel": _PRODUCTS,
    "r2_score": _METRIC,
    "rbf_kernel": Arithmetic(sensitivity=Sensitivity.GAUSSIAN, sums_in_float64=True),
    "root_mean_squared_error": _METRIC,
    "sigmoid_kernel": _PRODUCTS,
}
_DEFAULT = Arithmetic()
# The fit of these does not read the values of X. Their transform does.
STATELESS = frozenset({"Binarizer", "Normalizer", "PolynomialFeatures"})
# On NumPy these methods use SciPy, which computes in float64.
FLOAT64_METHODS = frozenset({"mahalanobis"})
# The attributes by which a model multiplies X. The first that it has counts.
WEIGHTS = ("coef_", "components_", "means_", "precision_")
# The arguments of a function that hold data. The others hold options.
DATA_ARGUMENTS = frozenset({"X", "Y", "y_true", "y_pred", "sample_weight"})


def arithmetic_of(
    name: str, parameters: Mapping[str, Any], shape: tuple[int, ...]
) -> Arithmetic:
    """Tell how a class or function computes, given its parameters and X's shape."""
    if name == "PCA" and pca_uses_covariance(parameters, shape):
        return Arithmetic(sensitivity=Sensitivity.SQUARES)
    if name in ("RidgeCV", "RidgeClassifierCV") and parameters.get("cv") is None:
        sensitivity = (
            Sensitivity.CENTRES
            if parameters.get("gcv_mode") == "svd"
            else Sensitivity.SCALES
        )
        return Arithmetic(KeptDtypes.FLOATS, sensitivity, sums_in_float64=True)
    found = _ARITHMETIC.get(kernel_of(name, parameters), _DEFAULT)
    if name == "Nystroem" and found is _PRODUCTS:  # an offset makes its kernel singular
        return found._replace(sensitivity=Sensitivity.SQUARES)
    if found is _METRIC and parameters.get("sample_weight") is not None:
        return found._replace(kept=KeptDtypes.WIDE_RESULTS)
    return found


def multiplies_as_given(name: str, state: Mapping[str, Any]) -> bool:
    """Tell whether a fitted model multiplies X by ``coef_`` with no cast before."""
    return "coef_" in state and name != "PoissonRegressor"


def restore_rows(
    xp: Any, name: str, state: dict[str, Any], X: Any, dtype: str | None
) -> None:
    """Give the rows of X that a fit has kept a dtype, by default that of X."""
    if name == "Nystroem" and state["components_"].dtype != X.dtype:
        rows = xp.take(X, state["component_indices_"], axis=0)
        state["components_"] = xp.astype(rows, getattr(xp, dtype)) if dtype else rows


def gamma_of(parameters: Mapping[str, Any], n_features: int) -> float:
    """Return the ``gamma`` of a Gaussian kernel, for a class or a function."""
    gamma = parameters.get("gamma")
    if gamma is None:
        gamma = (parameters.get("kernel_params") or {}).get("gamma")
    return 1 / n_features if gamma is None else float(gamma)


def degree_of(parameters: Mapping[str, Any]) -> float:
    """Return the power to which a class raises the products of rows, in its fit."""
    is_polynomial = parameters.get("kernel") in ("poly", "polynomial")
    return max(1, parameters.get("degree") or 3) if is_polynomial else 1


def averages_in_default_float(name: str) -> bool:
    """Tell whether a metric without weights takes the library's default float."""
    return name == "accuracy_score"


def inverse_root(name: str, state: Mapping[str, Any]) -> Any:
    """Return the inverse square root of a matrix, if a fit has left one."""
    return state.get("normalization_") if name == "Nystroem" else None


def eigenvalues(name: str, state: Mapping[str, Any]) -> Any:
    """Return those of a covariance that a fit has kept. NumPy finds them in float64."""
    is_eigh = name == "PCA" and state.get("_fit_svd_solver") == "covariance_eigh"
    return state["explained_variance_"] if is_eigh else None


def least_scale(name: str, state: Mapping[str, Any]) -> float | None:
    """Return the size that X needs for a fit on a device, and not on NumPy, if any.

    On a device, Ridge's "auto" is an SVD that drops singular values below 1e-15.
    """
    is_ridge = name in ("Ridge", "RidgeClassifier") and state["solver"] == "auto"
    return 1e-8 if is_ridge and state.get("solver_") == "svd" else None


def cancellation(xp: Any, name: str, state: Mapping[str, Any]) -> Any:
    """Return mean² over variance, if a fit has subtracted the one to get the other."""
    if name != "GaussianMixture" or state["covariance_type"] == "full":
        return None
    precisions = state["precisions_"]
    if state["covariance_type"] == "tied":
        precisions = xp.linalg.diagonal(precisions)
    elif state["covariance_type"] == "spherical":
        precisions = precisions[:, None]
    return state["means_"] ** 2 * precisions


def standardizes(name: str) -> bool:
    """Tell whether a class judges a column constant by the device's widest float.

    In float32, its bound takes 50,000 years between 2000 and 2020 for one value. Remove
    this, and its users, once ``_is_constant_feature`` holds without float64.
    """
    return name == "StandardScaler"


def standard_scale(xp: Any, state: Mapping[str, Any], noise: Any) -> Any:
    """Return the ``scale_`` of a ``StandardScaler``, by the bound it has on NumPy.

    A variance up to ``noise`` counts as zero too.
    """
    variance = state["var_"]
    count = xp.astype(state["n_samples_seen_"], variance.dtype)
    error = count * float(np.finfo(np.float64).eps)
    is_constant = variance <= error * variance + (error * state["mean_"]) ** 2 + noise
    return xp.sqrt(xp.where(is_constant, xp.ones_like(variance), variance))
