"""What exporting a model, and validating for its author, assume of scikit-learn."""

from typing import Any

from sklearn.utils.validation import _check_sample_weight

# A search's attributes whose keys are the names of its estimator's parameters.
BEST_PARAMETERS = "best_params_"
RESULTS = "cv_results_"
COLUMN_PREFIX = "param_"
# What ``clone`` carries over besides the parameters.
CONFIGURATION = ("_metadata_request", "_skl_callbacks", "_sklearn_output_config")


def checked_weights(sample_weight: Any, X: Any, dtype: Any) -> Any:
    """Return one finite weight for each row, given those, a number or None."""
    return _check_sample_weight(sample_weight, X, dtype=dtype)
