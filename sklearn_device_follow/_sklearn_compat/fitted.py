"""What we read from fitted models beyond their public attributes."""

import copy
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
LIBSVM_GAMMA = "_gamma"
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


def kernel_means(kernel_pca: Any) -> Any:
    """Return the column means of the kernel that a ``KernelPCA`` was fitted on."""
    return kernel_pca._centerer.K_fit_rows_


def libsvm_probabilities(svc: Any, sums: Any) -> Any:
    """Return libsvm's probabilities, given each class's sums for its pairs of classes.

    libsvm is given those as the kernel of a model whose dual coefficients are ones.
    """
    n_classes, model = len(svc.classes_), copy.copy(svc)
    model.kernel, model.support_vectors_ = "precomputed", np.empty((0, 0))
    model.support_ = np.arange(sums.shape[1], dtype=np.int32)
    model._n_support = np.full(n_classes, n_classes - 1, np.int32)
    model._dual_coef_ = np.tile(np.eye(n_classes - 1), n_classes)
    return model._dense_predict_proba(np.ascontiguousarray(sums, np.float64))
