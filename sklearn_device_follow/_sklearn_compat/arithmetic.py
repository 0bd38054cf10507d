"""The dtypes in which scikit-learn computes on NumPy.

Classes and functions go by name. ``tests/dtypes/test_differential.py`` holds each entry
against NumPy.
"""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

from .classes import FITS
from .limits import kernel_of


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
