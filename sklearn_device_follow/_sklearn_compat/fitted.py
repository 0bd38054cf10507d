"""What we read from fitted models beyond their public attributes."""

from typing import Any

import numpy as np
import sklearn

# A covariance's score is Python's float from 1.10 on.
COVARIANCE_SCORE = np.float64 if sklearn.__version__.startswith("1.9.") else float

# Names of private attributes.
FILL_DTYPE = "_fill_dtype"  # that SimpleImputer gives its statistics
FIT_DTYPE = "_fit_dtype"  # of the X that SimpleImputer was fitted on
LDA_COMPONENTS = "_max_components"  # the number of columns that transform keeps
POLYNOMIAL_DEGREES = "_min_degree", "_max_degree"
# What libsvm predicts with. For two classes the public ones have the opposite sign.
LIBSVM_DUAL_COEF, LIBSVM_INTERCEPT = "_dual_coef_", "_intercept_"
LIBSVM_SIZES = "_n_support"  # the number of support vectors of each class


def link_name(glm: Any) -> str | None:
    """Return "log" or "identity" for a generalized linear model, if it is fitted."""
    if not hasattr(glm, "_base_loss"):
        return None
    return type(glm._base_loss.link).__name__.removesuffix("Link").lower()


def is_multilabel(ridge_classifier: Any) -> bool:
    """Tell whether a ridge classifier was fitted on several labels for each row."""
    binarizer = getattr(ridge_classifier, "_label_binarizer", None)
    return binarizer is not None and bool(binarizer.y_type_.startswith("multilabel"))
