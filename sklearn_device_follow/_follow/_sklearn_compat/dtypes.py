"""The dtypes in which scikit-learn's fitted models compute on NumPy.

A *rule* is a function that gives one such dtype. ``tests/follow/dtypes`` compares each
entry of the table with NumPy, on every device.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays._dtypes import in_numpy
from ..._arrays._operations import dtype_of
from ..._arrays._placement import HOST, locate
from .dispatch import WEIGHTS

# Given an estimator, which may be unfitted, and the dtype of X, it returns a dtype.
DtypeRule = Callable[[Any, np.dtype[Any]], np.dtype[Any]]
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")


def as_given(model: Any, given: Any) -> Any:
    """Keep the dtype of X."""
    return given


def float64(model: Any, given: Any) -> Any:
    """Convert every dtype."""
    return FLOAT64


def any_float(model: Any, given: Any) -> Any:
    """Keep all floats, and convert the rest."""
    return given if given.kind == "f" else FLOAT64


def wide_float(model: Any, given: Any) -> Any:
    """Keep float32, and convert the rest."""
    return FLOAT32 if given == FLOAT32 else FLOAT64


def promoted(names: str, first: DtypeRule = as_given) -> DtypeRule:
    """Return the rule for arithmetic between X and some attributes of the model."""
    attributes = names.split()

    def rule(model: Any, given: Any) -> Any:
        values = (getattr(model, name, None) for name in attributes)
        operands = [_operand(value) for value in values if value is not None]
        dtype = np.result_type(first(model, given), *operands)
        return any_float(model, dtype) if operands else wide_float(model, dtype)

    return rule


def _operand(value: Any) -> Any:
    """Return a fitted value, or for an array on a device the dtype it would have."""
    return value if locate(value) is HOST else in_numpy(str(dtype_of(value)))


def pairwise(name: str) -> DtypeRule:
    """Return the rule for distances or kernels between X and some rows of the model."""

    def rule(model: Any, given: Any) -> Any:
        is_narrow = dtype_of(getattr(model, name, None)) in (None, "float32")
        return wide_float(model, given) if is_narrow else FLOAT64

    return rule


LINEAR_DTYPE = promoted("coef_ intercept_")
GLM_DTYPE = promoted("coef_ intercept_", wide_float)
LDA_PROJECTION_DTYPE = promoted("scalings_ xbar_")
PROJECTION_DTYPE = promoted("components_", wide_float)
PCA_DTYPE = promoted("mean_ components_", wide_float)
NYSTROEM_DTYPE = promoted("normalization_", pairwise("components_"))
MIXTURE_DTYPE = promoted("means_ precisions_cholesky_ weights_")
GAUSSIAN_NB_DTYPE = promoted("theta_ var_ class_prior_")
COVARIANCE_SCORE_DTYPE = promoted("location_")
_BY_WEIGHTS = promoted(" ".join(WEIGHTS), wide_float)

_CLASSIFY = "decision_function predict"
_PROBABILITIES = "predict_proba predict_log_proba"
# The classes that scikit-learn supports on a device, their methods, and the rule.
_TABLE = (
    ("Binarizer KernelCenterer Normalizer PolynomialFeatures", "transform", any_float),
    (
        "MaxAbsScaler MinMaxScaler StandardScaler",
        "transform inverse_transform",
        any_float,
    ),
    ("Ridge RidgeCV", "predict", LINEAR_DTYPE),
    ("RidgeClassifier RidgeClassifierCV", _CLASSIFY, LINEAR_DTYPE),
    (
        "LinearDiscriminantAnalysis LogisticRegression LogisticRegressionCV",
        f"{_CLASSIFY} {_PROBABILITIES}",
        LINEAR_DTYPE,
    ),
    ("LinearDiscriminantAnalysis", "transform", LDA_PROJECTION_DTYPE),
    ("PoissonRegressor", "predict", GLM_DTYPE),
    ("PCA", "transform", PROJECTION_DTYPE),
    ("PCA", "inverse_transform score score_samples", PCA_DTYPE),
    ("Nystroem", "transform", NYSTROEM_DTYPE),
    ("GaussianMixture", "predict predict_proba score score_samples", MIXTURE_DTYPE),
    ("GaussianNB", f"predict {_PROBABILITIES}", GAUSSIAN_NB_DTYPE),
    ("LedoitWolf OAS", "mahalanobis", float64),
    ("LedoitWolf OAS", "score", COVARIANCE_SCORE_DTYPE),
)
METHOD_RULES = {
    (name, method): rule
    for names, methods, rule in _TABLE
    for name in names.split()
    for method in methods.split()
}


def rules_for(name: str, method: str) -> tuple[DtypeRule, DtypeRule | None]:
    """Return the rule for a method's arithmetic, and any other rule for its result."""
    result = as_given if name == "Binarizer" else None
    return METHOD_RULES.get((name, method), _BY_WEIGHTS), result


# These attributes are rows of X, and keep its dtype whatever a fit computes in.
KEPT_ROWS = {"Nystroem": "components_"}
