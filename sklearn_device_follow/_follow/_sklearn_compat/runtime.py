"""How scikit-learn behaves during a call: its settings, errors and side effects."""

import re
import traceback
from typing import Any

import numpy as np
import sklearn._config
from sklearn.utils.validation import _check_sample_weight

from .classes import is_learnt

RELEASE = tuple(map(int, sklearn.__version__.split(".")[:2]))
NEWEST_KNOWN = (1, 10)
IS_1_9 = RELEASE == (1, 9)

_VALIDATION_MODULES = (
    "sklearn.utils._param_validation",
    "sklearn.utils.multiclass",
    "sklearn.utils.validation",
)
# Complaints about values and shapes. Those about the kind of container are left out,
# since a device array can be their cause.
_COMPLAINTS = re.compile(
    "contains (NaN|infinity)|inconsistent numbers|got 1D array|features, but"
    "|Found array with|Unknown label type: continuous|Complex data|Negative values"
    "|parameter of .* must be|feature names should match"
)


def thread_config() -> dict[str, Any]:
    """Return this thread's settings themselves.

    Setting one key here takes a twentieth of the time of ``config_context``.
    """
    config: dict[str, Any] = sklearn._config._get_threadlocal_config()
    return config


def is_from_validation(error: BaseException) -> bool:
    """Tell whether scikit-learn's checks of input and parameters raised an error."""
    if not isinstance(error, ValueError) or error.__traceback__ is None:
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__") in _VALIDATION_MODULES


def is_bad_input(error: BaseException) -> bool:
    """Tell whether an error is one that NumPy input would give as well."""
    return is_from_validation(error) and bool(_COMPLAINTS.search(str(error)))


def drop_namespace(estimator: Any) -> None:
    """Give a GLM that was fitted on a device the loss that it has on the host.

    Its device loss holds the namespace module, so it can be neither pickled nor copied.
    Only the link is used to predict. Remove this once that loss pickles.
    """
    if getattr(getattr(estimator, "_base_loss", None), "xp", None) is not None:
        estimator._base_loss = estimator._get_loss()


def is_glm_score(owner: type, method: str) -> bool:
    """Tell whether a method is the ``score`` of a generalised linear model.

    It needs SciPy's ``xlogy`` on the device, which SciPy offers only if its flag was
    set before it was imported. Remove this and ``glm_score`` once it no longer does.
    """
    return method == "score" and owner.__name__ == "_GeneralizedLinearRegressor"


def glm_score(base: type, glm: Any, predictions: Any, y: Any, weights: Any) -> float:
    """Score a GLM from its predictions, by a model whose one feature is their link."""
    model: Any = object.__new__(base)
    vars(model).update({k: v for k, v in vars(glm).items() if not is_learnt(k)})
    model._base_loss = model._get_loss()
    linear = model._base_loss.link.link(predictions)
    model.coef_, model.intercept_ = np.ones(1, linear.dtype), 0.0
    return float(model.score(linear[:, None], y, weights))


def count_processes(parallel: Any) -> int:
    """Return the workers of a ``joblib.Parallel`` that pickles its tasks, or else 1."""
    shares_memory = getattr(parallel._backend, "supports_sharedmem", False)
    return 1 if shares_memory else int(parallel._effective_n_jobs())


# A search's attributes whose keys are the names of its estimator's parameters.
BEST_PARAMETERS = "best_params_"
RESULTS = "cv_results_"
COLUMN_PREFIX = "param_"
# What ``clone`` carries over besides the parameters.
CONFIGURATION = ("_metadata_request", "_skl_callbacks", "_sklearn_output_config")


def checked_weights(
    weights: Any, X: Any, dtype: Any = None, non_negative: bool = False
) -> Any:
    """Return one finite weight for each row, given those, a number or None."""
    return _check_sample_weight(
        weights, X, dtype=dtype, ensure_non_negative=non_negative
    )
