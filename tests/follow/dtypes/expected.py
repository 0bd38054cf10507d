"""The cases of the differential test that are known to differ from NumPy, and why."""

import re

import sklearn

_BOTH_IN_FLOAT64 = "" if sklearn.__version__.startswith("1.9.") else "(MiniBatch)?"

# By a pattern for a case's name, which is its subject, its kind of data and its device.
DIFFERENCES = {
    rf"({_BOTH_IN_FLOAT64}KMeans-fitted-float64|(MiniBatch)?KMeans-fitted-float32)"
    "-offset-.*": (
        "NumPy's distances cancel, and its predict contradicts labels_; ours do not"
    ),
}
# Each of these has been wrong, so the sample always has it.
ONCE_WRONG = {
    "CalibratedClassifierCV-temperature-uint8-huge-strict-no_float64",
    "GaussianMixture-diag-float64-offset-torch-cpu",
    "KernelCenterer-float16-plain-torch-cpu",
    "KernelRidge-fitted-uint8-plain-strict-no_float64",
    "Nystroem-float32-offset-strict-no_float64",
    "Nystroem-laplacian-float32-tiny-strict-no_float64",
    "RidgeCV-float32-huge-strict-no_float64",
    "RidgeCV-float32-tiny-strict-no_float64",
    "SVC-fitted-float32-huge-strict-no_float64",
}


def known_difference(name):
    """Return why a case differs, or None."""
    return next(
        (why for key, why in DIFFERENCES.items() if re.fullmatch(key, name)), None
    )
