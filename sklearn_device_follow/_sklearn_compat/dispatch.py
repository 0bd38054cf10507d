"""What scikit-learn's own code does on a device: its limits and its dtypes.

A tag covers a whole class. These tables hold the methods, parameters and devices for
which it is untrue, and the dtypes that NumPy would use. ``tests/policy/test_limits.py``
and ``tests/dtypes/test_differential.py`` run each entry.
"""

import enum
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import sklearn

from .classes import FITS
from .fitting import has_l1_penalty

_VERSION = tuple(int(part) for part in sklearn.__version__.split(".")[:2])

# A condition takes the estimator's parameters, and the shape of X.
Condition = Callable[[Mapping[str, Any], tuple[int, ...]], object]


def _always(parameters: Mapping[str, Any], shape: tuple[int, ...]) -> bool:
    return True


def _since_1_10(parameters: Mapping[str, Any], shape: tuple[int, ...]) -> bool:
    return _VERSION >= (1, 10)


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


def pca_uses_covariance(p: Mapping[str, Any], shape: tuple[int, ...]) -> bool:
    """Tell whether a PCA takes the eigenvectors of the covariance of X."""
    if p.get("svd_solver") == "auto" and len(shape) == 2:
        return shape[1] <= 1000 and shape[0] >= 10 * shape[1]
    return bool(p.get("svd_solver") == "covariance_eigh")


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
        Limit(WRITES, when=pca_uses_covariance),
        Limit(WRITES, _PRECISION),
        Limit("eigh", when=pca_uses_covariance),
        Limit("svd", when=lambda p, shape: not pca_uses_covariance(p, shape)),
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

# On a device, the fits of these take the steps that they take on NumPy. Others choose
# another solver there, or leave attributes of other types.
SAME_ON_DEVICE = frozenset(
    {"GaussianMixture", "LogisticRegression", "Nystroem", "PoissonRegressor"}
)

# These methods look labels up in a way that fails for booleans.
NO_BOOLEANS = frozenset(
    {
        ("LabelBinarizer", "fit_transform"),
        ("LabelBinarizer", "transform"),
        ("LabelEncoder", "transform"),
    }
)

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


class KeptDtypes(enum.Enum):
    """The dtypes that are kept. All others become float64."""

    FLOAT64 = enum.auto()
    WIDE_FLOATS = enum.auto()  # float32 too
    WIDE_RESULTS = enum.auto()  # the widest float among the arrays, unless float16
    FLOATS = enum.auto()  # float16 too
    FLOAT_RESULTS = enum.auto()  # float16 too, but its sums are made in float32
    RESULTS = enum.auto()  # the result has the dtype of X, whatever that is
    LABELS = enum.auto()  # the values are only compared


class Arithmetic(NamedTuple):
    """How a class or function computes on NumPy."""

    kept: KeptDtypes = KeptDtypes.WIDE_FLOATS
    sums_in_float64: bool = False  # whatever the dtype of X
    only_on_numpy: bool = False  # its code for devices does not, even if they could


_METRIC = Arithmetic(KeptDtypes.FLOAT_RESULTS)
_WIDE_SUMS = Arithmetic(sums_in_float64=True)
_BY_KEPT_DTYPES = {
    KeptDtypes.FLOAT64: "laplacian_kernel mahalanobis manhattan_distances",
    KeptDtypes.FLOATS: "GaussianNB KernelCenterer MaxAbsScaler MinMaxScaler "
    "PolynomialFeatures StandardScaler",
    KeptDtypes.FLOAT_RESULTS: "Normalizer normalize",
    KeptDtypes.RESULTS: "Binarizer binarize",
    KeptDtypes.LABELS: "LabelBinarizer LabelEncoder accuracy_score label_binarize",
}
_ARITHMETIC = {
    **{
        n: Arithmetic(kept)
        for kept, names in _BY_KEPT_DTYPES.items()
        for n in names.split()
    },
    "additive_chi2_kernel": _WIDE_SUMS._replace(only_on_numpy=True),
    "euclidean_distances": _WIDE_SUMS,
    "mean_absolute_error": _METRIC,
    "mean_squared_error": _METRIC,
    "r2_score": _METRIC,
    "rbf_kernel": _WIDE_SUMS,
    "root_mean_squared_error": _METRIC,
}
# The attributes by which a model multiplies X. The first that it has counts.
WEIGHTS = ("coef_", "components_", "means_", "precision_")
# The arguments of a function that hold data. The others hold options.
DATA_ARGUMENTS = frozenset({"X", "Y", "y_true", "y_pred", "sample_weight"})


def arithmetic_of(
    name: str, parameters: Mapping[str, Any], method: str = ""
) -> Arithmetic:
    """Tell how a function, or a method of a class, computes with these parameters."""
    is_left_out = name.startswith("Ridge") and parameters.get("cv", 0) is None
    if method in FITS and (is_left_out or name == "StandardScaler"):
        return Arithmetic(KeptDtypes.FLOATS, sums_in_float64=True)
    found = _ARITHMETIC.get(method) or _ARITHMETIC.get(
        kernel_of(name, parameters), Arithmetic()
    )
    if found is _METRIC and parameters.get("sample_weight") is not None:
        return found._replace(kept=KeptDtypes.WIDE_RESULTS)
    return found


def multiplies_as_given(name: str, state: Mapping[str, Any]) -> bool:
    """Tell whether a fitted model multiplies X by ``coef_`` with no cast before."""
    return "coef_" in state and name != "PoissonRegressor"


def averages_in_default_float(name: str) -> bool:
    """Tell whether a metric without weights takes the library's default float."""
    return name == "accuracy_score"
