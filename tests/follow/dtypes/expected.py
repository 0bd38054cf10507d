"""The differential test's cases that its sample must have, and those that fail."""

import re

from sklearn_device_follow._follow._sklearn_compat.runtime import RELEASE
from tests.helpers import ACCELERATE

# Each of these has been wrong, so the sample always has it.
ONCE_WRONG = {
    "CalibratedClassifierCV-temperature-uint8-huge-strict-no_float64",
    "GaussianMixture-diag-float64-offset-torch-cpu",
    "KMeans-fitted-float32-offset-torch-cpu",
    "KMeans-fitted-float64-offset-torch-cpu",
    "MiniBatchKMeans-fitted-float32-offset-strict-device1",
    "KernelCenterer-float16-plain-torch-cpu",
    "KernelRidge-fitted-uint8-plain-strict-no_float64",
    "Nystroem-bfloat16-plain-torch-cpu",
    "Nystroem-float32-offset-strict-no_float64",
    "Nystroem-laplacian-float32-tiny-strict-no_float64",
    "PCA-float32-mixed-torch-cpu",
    "PCA-sketch-float32-mixed-strict-device1",
    "RidgeCV-float16-plain-torch-cpu",
    "RidgeCV-float32-huge-strict-no_float64",
    "RidgeCV-float32-tiny-strict-no_float64",
    "SVC-fitted-float32-huge-strict-no_float64",
    "StandardScaler-float16-plain-torch-cpu",
}

_IS_1_10 = RELEASE >= (1, 10)
# A pattern for the names of some cases, whether they fail here, and why.
_FAULTS = [
    (
        "GaussianMixture-diag-int64-mixed-jax-cpu1",
        not ACCELERATE,
        "JAX holds the integers as int32, whose squares overflow in scikit-learn",
    ),
    (
        "Ridge-auto-float64-tiny-.*",
        not (ACCELERATE or _IS_1_10),
        "a device takes the solver svd, which drops singular values below 1e-15",
    ),
    (
        "LogisticRegression-int64-mixed-(sim-0|torch-cpu)",
        _IS_1_10 and not ACCELERATE,
        "the solver amplifies rounding in the intercept",
    ),
    (
        "PCA-float32-offset-(sim|torch-cpu).*",
        _IS_1_10 and not ACCELERATE,
        "torch finds the covariance singular, so the host runs the call again",
    ),
]


def known_fault(name):
    """Return why a case fails, or None."""
    found = (why for case, fails, why in _FAULTS if fails and re.fullmatch(case, name))
    return next(found, None)
