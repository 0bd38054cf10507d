"""What exporting a model, and validating for its author, assume of scikit-learn."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import _check_sample_weight

# A search's attributes whose keys are the names of its estimator's parameters.
BEST_PARAMETERS = "best_params_"
RESULTS = "cv_results_"
COLUMN_PREFIX = "param_"
# What ``clone`` carries over besides the parameters.
CONFIGURATION = ("_metadata_request", "_skl_callbacks", "_sklearn_output_config")


def steps_to_come() -> Iterator[Any]:
    """Yield the later steps of the pipelines that are fitting the caller, in order."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code is Pipeline._fit.__code__:
            names = frame.f_locals
            yield from (s for _, s in names["self"].steps[names["step_idx"] + 1 :])
        frame = frame.f_back


def checked_weights(sample_weight: Any, X: Any, dtype: Any) -> Any:
    """Return one finite weight for each row, given those, a number or None."""
    return _check_sample_weight(sample_weight, X, dtype=dtype)
