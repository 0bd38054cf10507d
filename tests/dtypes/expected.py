"""The cases of the differential test that are known to differ from NumPy, and why."""

import re

# By a pattern for a case's name, which is its subject, its kind of data and its device.
DIFFERENCES = {
    r"(KMeans-fitted-float64|(MiniBatch)?KMeans-fitted-float32)-offset-.*": (
        "NumPy's distances cancel, and its predict contradicts labels_; ours do not"
    ),
    r"PCA-whiten-int64-mixed-.*-no_float64": (
        "scikit-learn's score_samples is 0.23% off in float32"
    ),
}


def known_difference(name):
    """Return why a case differs, or None."""
    return next(
        (why for key, why in DIFFERENCES.items() if re.fullmatch(key, name)), None
    )
