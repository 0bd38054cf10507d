"""What scikit-learn's own code does on a device: its limits and its dtypes.

A tag covers a whole class. These tables hold the methods, parameters and devices for
which it is untrue, and the dtypes that NumPy would use. In ``tests/follow``,
``test_dispatch_limits.py`` and ``dtypes/test_differential.py`` run each entry.
"""

from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .classes import FITS
from .runtime import RELEASE

# A condition takes the estimator's parameters, and the shape of X.
Condition = Callable[[Mapping[str, Any], tuple[int, ...]], object]


def _always(parameters: Mapping[str, Any], shape: tuple[int, ...]) -> bool:
    return True


def _since_1_10(parameters: Mapping[str, Any], shape: tuple[int, ...]) -> bool:
    return RELEASE >= (1, 10)


class Limit(NamedTuple):
    """Something that some methods of a class need, when a condition holds."""

    need: str  # one of the names below, or a function of `xp.linalg`
    methods: frozenset[str] = FITS
    when: Condition = _always


NUMPY = "NumPy"  # no device has it
WRITES = "writes"  # assignment into an array, which JAX lacks

_TRANSFORM = frozenset({"transform", "fit_transform"})
_PRECISION = frozenset({"get_precision", "score", "score_samples"})
_SCORES_THAT_WRITE = (
    "d2_absolute_error_score",
    "explained_variance",
    "neg_median_absolute_error",
    "r2",
)


def _uses_covariance(p: Mapping[str, Any], shape: tuple[int, ...]) -> bool:
    return pca_solver(p["svd_solver"], None, shape) == "covariance_eigh"


def _ridge_cv_writes(p: Mapping[str, Any], shape: tuple[int, ...]) -> bool:
    folds = p["cv"] is not None
    return bool(folds or p["store_cv_results"] or p["scoring"] in _SCORES_THAT_WRITE)


LIMITS: Mapping[str, tuple[Limit, ...]] = {
    "Binarizer": (Limit(WRITES, _TRANSFORM),),
    "GaussianMixture": (Limit(WRITES), Limit("cholesky")),
    "GaussianNB": (Limit(WRITES),),
    "LabelEncoder": (
        Limit(WRITES, frozenset({"transform", "inverse_transform"}), _since_1_10),
    ),
    "LedoitWolf": (Limit(WRITES, when=_since_1_10),),
    "LinearDiscriminantAnalysis": (
        Limit(NUMPY, when=lambda p, _: p["solver"] != "svd" or p["store_covariance"]),
        Limit(WRITES),
        Limit("svd"),
    ),
    "LogisticRegression": (Limit(WRITES),),
    "LogisticRegressionCV": (Limit(WRITES, when=_since_1_10),),
    "MaxAbsScaler": (Limit(WRITES, when=_since_1_10),),
    "MinMaxScaler": (Limit(WRITES),),
    "Normalizer": (Limit(WRITES, _TRANSFORM),),
    "Nystroem": (
        Limit(WRITES, when=lambda p, _: p["kernel"] in ("rbf", "cosine", "laplacian")),
        Limit("svd"),
    ),
    "OAS": (Limit(WRITES, when=_since_1_10),),
    "PCA": (
        Limit(WRITES, when=_uses_covariance),
        Limit(WRITES, _PRECISION),
        Limit("eigh", when=_uses_covariance),
        Limit("svd", when=lambda p, shape: not _uses_covariance(p, shape)),
    ),
    "PoissonRegressor": (Limit(WRITES, when=lambda p, _: p["solver"] == "newton-cg"),),
    "PolynomialFeatures": (
        Limit(NUMPY, _TRANSFORM, lambda p, _: p["order"] == "F"),
        Limit(WRITES, _TRANSFORM),
    ),
    "Ridge": (
        Limit(
            NUMPY, when=lambda p, _: p["solver"] not in ("auto", "svd") or p["positive"]
        ),
        Limit(WRITES),
        Limit("svd"),
    ),
    "RidgeCV": (
        Limit(WRITES, when=_ridge_cv_writes),
        Limit("eigh", when=lambda p, _: p["cv"] is None and p["gcv_mode"] != "svd"),
        Limit("svd", when=lambda p, _: p["cv"] is not None or p["gcv_mode"] == "svd"),
    ),
    "RidgeClassifier": (Limit(WRITES, when=_since_1_10),),
    "RidgeClassifierCV": (
        Limit(WRITES),
        Limit("eigh", when=lambda p, _: p["cv"] is None),
    ),
    "StandardScaler": (Limit(WRITES, when=lambda p, _: p["with_std"]),),
}

# These choose how a model is computed, and not which model it is.
_SOLVER_PARAMETERS = ("gcv_mode", "order", "solver", "svd_solver")

# The dtypes of X, by their first letters, for which a method's device code is wrong.
BAD_DTYPES: dict[tuple[str, str], tuple[str, ...]] = {
    ("LabelBinarizer", "fit_transform"): ("bool",),
    ("LabelBinarizer", "transform"): ("bool",),
    ("LabelEncoder", "transform"): ("bool",),
}
# For float16, these fits raise, or give their attributes another dtype than on NumPy.
_BAD_IN_FITS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ["RidgeCV", "RidgeClassifierCV", "StandardScaler"], ("float16",)
)
if RELEASE == (1, 8):
    _BAD_IN_FITS["GaussianNB"] = ("float16",)
    for _name in "RidgeCV", "RidgeClassifierCV":  # whose coef_ takes X's dtype
        _BAD_IN_FITS[_name] += "bool", "int", "uint"
if RELEASE >= (1, 10):
    for _name in "LedoitWolf", "OAS", "RidgeClassifier":
        _BAD_IN_FITS[_name] = ("float16",)
BAD_DTYPES |= {(name, fit): bad for name, bad in _BAD_IN_FITS.items() for fit in FITS}

# Plain reductions, which give NumPy's answer on a device and need not leave it.
METRICS_ON_DEVICE = frozenset(
    {
        "accuracy_score",
        "mean_absolute_error",
        "mean_squared_error",
        "r2_score",
        "root_mean_squared_error",
    }
)
# Functions have no tags. These support devices.
FUNCTIONS_ON_DEVICE = frozenset(
    {
        "additive_chi2_kernel",
        "binarize",
        "chi2_kernel",
        "cosine_distances",
        "cosine_similarity",
        "euclidean_distances",
        "laplacian_kernel",
        "linear_kernel",
        "manhattan_distances",
        "normalize",
        "pairwise_distances",
        "pairwise_kernels",
        "polynomial_kernel",
        "rbf_kernel",
        "sigmoid_kernel",
    }
)
if RELEASE < (1, 8):
    FUNCTIONS_ON_DEVICE -= {
        "laplacian_kernel",
        "manhattan_distances",
        "pairwise_distances",
        "pairwise_kernels",
    }
_DISTANCES = {
    "cityblock": "manhattan_distances",
    "cosine": "cosine_distances",
    "euclidean": "euclidean_distances",
    "l1": "manhattan_distances",
    "l2": "euclidean_distances",
    "manhattan": "manhattan_distances",
    "precomputed": "pairwise_distances",
}
_KERNELS = {
    "additive_chi2": "additive_chi2_kernel",
    "chi2": "chi2_kernel",
    "cosine": "cosine_similarity",
    "laplacian": "laplacian_kernel",
    "linear": "linear_kernel",
    "poly": "polynomial_kernel",
    "polynomial": "polynomial_kernel",
    "rbf": "rbf_kernel",
    "sigmoid": "sigmoid_kernel",
}
# These call another function, which a parameter names: (parameter, default, choices).
_DISPATCHERS = {
    "Nystroem": ("kernel", "rbf", _KERNELS),
    "pairwise_distances": ("metric", "euclidean", _DISTANCES),
    "pairwise_kernels": ("metric", "linear", _KERNELS),
}
_FUNCTIONS_THAT_WRITE = frozenset(
    {
        "binarize",
        "cosine_distances",
        "cosine_similarity",
        "euclidean_distances",
        "laplacian_kernel",
        "manhattan_distances",
        "normalize",
        "r2_score",
        "rbf_kernel",
    }
)


def kernel_of(name: str, parameters: Mapping[str, Any]) -> str:
    """Return the kernel or distance that a class or function uses, else its name."""
    if name not in _DISPATCHERS:
        return name
    parameter, default, choices = _DISPATCHERS[name]
    choice = parameters.get(parameter, default)
    return choices.get(choice, name) if isinstance(choice, str) else name


def function_needs(name: str, arguments: Mapping[str, Any]) -> Iterator[str]:
    """Yield what a function needs of a device, beyond the array API's basics."""
    metric = arguments.get("metric")
    is_scipys = isinstance(metric, str) and metric not in _DISTANCES
    if name == "pairwise_distances" and is_scipys:
        yield NUMPY
    if kernel_of(name, arguments) in _FUNCTIONS_THAT_WRITE:
        yield WRITES


def keeps_the_model(
    name: str, parameters: Mapping[str, Any], parameter: str, value: Any
) -> bool:
    """Tell whether a class gives the same model with another value of a parameter."""
    if parameter not in _SOLVER_PARAMETERS or value == parameters[parameter]:
        return False
    if name.startswith("LogisticRegression"):  # liblinear penalises the intercept too
        has_l1 = has_l1_penalty(SimpleNamespace(**parameters))
        return not has_l1 and "liblinear" not in (value, parameters["solver"])
    if name == "PCA":  # the other two approximate, or restrict n_components
        return value in ("full", "covariance_eigh")
    if name.startswith("Ridge") and parameter == "solver":
        return value in ("svd", "cholesky") and not parameters["positive"]
    return name != "LinearDiscriminantAnalysis"  # whose solvers transform differently


# On NumPy, a function or a fit keeps float32 and makes float64 of any other dtype.
# These are the exceptions.
IN_FLOAT64 = frozenset({"laplacian_kernel", "manhattan_distances"})
_SCALERS = "KernelCenterer", "MaxAbsScaler", "MinMaxScaler", "StandardScaler"
IN_ANY_FLOAT = METRICS_ON_DEVICE | {"GaussianNB", "binarize", "normalize", *_SCALERS}
OF_LABELS = frozenset({"LabelBinarizer", "LabelEncoder", "accuracy_score"})
# These add up float32 in float64. The first does so only on NumPy.
NARROW_ON_DEVICE = "additive_chi2_kernel"
SUM_IN_FLOAT64 = frozenset(
    {
        NARROW_ON_DEVICE,
        "RidgeCV",
        "RidgeClassifierCV",
        "StandardScaler",
        "euclidean_distances",
        "rbf_kernel",
    }
)
# The attributes by which a model multiplies X. The first that it has counts.
WEIGHTS = ("coef_", "components_", "means_", "precision_")
# The arguments of a function that hold data. The others hold options.
DATA_ARGUMENTS = frozenset({"X", "Y", "y_true", "y_pred", "sample_weight"})


def pca_solver(solver: str, n_components: Any, shape: tuple[int, ...]) -> str:
    """Return the solver that ``PCA`` picks for a dense X."""
    n_rows, n_columns = shape
    if solver != "auto":
        return solver
    if n_columns <= min(1000, n_rows / 10):
        return "covariance_eigh"
    if max(shape) <= 500 or n_components in (None, "mle"):
        return "full"
    return "randomized" if 1 <= n_components < 0.8 * min(shape) else "full"


def has_l1_penalty(model: Any) -> bool:
    """Tell whether the parameters of a linear model ask for any L1 penalty."""
    ratios = getattr(model, "l1_ratio", getattr(model, "l1_ratios", None))
    is_named = getattr(model, "penalty", None) in ("l1", "elasticnet")
    return is_named or (not isinstance(ratios, str) and bool(np.any(ratios)))
