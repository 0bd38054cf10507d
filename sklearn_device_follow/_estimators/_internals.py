"""All that we assume about scikit-learn beyond its public API.

``tests/estimators/test_internals.py`` has a test for each assumption.
"""

import copy
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CellType
from typing import Any

import sklearn
from sklearn.utils.metaestimators import available_if

Function = Callable[..., Any]

# With dispatch on, scikit-learn checks this variable at each call, not at import.
SCIPY_FLAG = "SCIPY_ARRAY_API"

# Classes are matched by name, so that asking about one imports none.
PIPELINE = "Pipeline"
SEARCH = "BaseSearchCV"
# These join their branches' outputs in `_hstack(self, Xs, ...)`.
UNIONS = ("FeatureUnion", "ColumnTransformer")
JOIN_METHOD = "_hstack"
# These only count the rows of X, select some as `X[rows, ...]` (or by `np.ix_` for a
# kernel matrix), and hand them to other estimators.
DRIVERS = (
    SEARCH,
    "BaseThresholdClassifier",
    "CalibratedClassifierCV",
    "OneVsRestClassifier",
    "TransformedTargetRegressor",
    "_BaseStacking",
    "_BaseVoting",
    "_MultiOutputEstimator",
)
# The attributes that hold their own estimators, which see y or predictions but not X.
DRIVERS_HELPERS = (
    "_label_encoder",
    "calibrators",
    "final_estimator_",
    "label_binarizer_",
    "le_",
    "transformer_",
)

_AvailableIf = type(available_if(bool)(len))


def function_in(attribute: Any) -> Any:
    """Return the function under ``available_if``, or the attribute itself."""
    return attribute.fn if isinstance(attribute, _AvailableIf) else attribute


def with_function(attribute: Any, function: Function) -> Any:
    """Return a class attribute like this one that runs another function."""
    if not isinstance(attribute, _AvailableIf):
        return function
    descriptor = copy.copy(attribute)
    descriptor.fn = function
    return descriptor


def body_cell(function: Any) -> CellType | None:
    """Return the cell in which ``validate_params`` keeps a public function's body.

    Changing the cell reaches callers that imported the function by name before us,
    which replacing the module's attribute would miss.
    """
    while hasattr(function, "__code__"):
        code = function.__code__
        if code.co_qualname.startswith("validate_params.") and function.__closure__:
            cell: CellType = function.__closure__[code.co_freevars.index("func")]
            return cell
        function = getattr(function, "__wrapped__", None)
    return None


@contextmanager
def body_wrapped(function: Any, wrap: Callable[[Function], Function]) -> Iterator[None]:
    """Wrap the body of a public function, if it has a ``body_cell``."""
    cell = body_cell(function)
    if cell is None:
        yield
        return
    body = cell.cell_contents
    cell.cell_contents = wrap(body)
    try:
        yield
    finally:
        cell.cell_contents = body


def drop_namespace(estimator: Any) -> None:
    """Give a GLM that was fitted on a device the loss that it has on the host.

    Its device loss holds the namespace module, so it can be neither pickled nor copied.
    Only the link is used to predict. Remove this once that loss pickles.
    """
    if getattr(getattr(estimator, "_base_loss", None), "xp", None) is not None:
        estimator._base_loss = estimator._get_loss()


def scorer_classes() -> list[type]:
    """Return the classes whose ``__call__`` runs one scorer, and several at once."""
    from sklearn.metrics import check_scoring, get_scorer

    scorers = get_scorer("r2"), check_scoring(None, ["r2"])
    return [next(c for c in type(s).__mro__ if "__call__" in vars(c)) for s in scorers]


def frame_maker() -> tuple[Any, str]:
    """Locate ``f(method, data, X, estimator)``, which carries out ``set_output``."""
    module = importlib.import_module("sklearn.utils._set_output")
    return module, "_wrap_data_with_container"


def importance_readers() -> list[tuple[Any, str]]:
    """Locate ``f(estimator, getter, ...)``, with which selectors read ``coef_``."""
    return [
        (
            importlib.import_module(f"sklearn.feature_selection.{name}"),
            "_get_feature_importances",
        )
        for name in ("_from_model", "_rfe")
    ]


def outputs_frames(estimator: Any) -> bool:
    """Tell whether ``set_output`` or the config asks a transformer for data frames."""
    own = getattr(estimator, "_sklearn_output_config", {})
    kind = own.get("transform") or sklearn.get_config()["transform_output"]
    return kind != "default" and all(
        hasattr(estimator, name) for name in ("transform", "get_feature_names_out")
    )
