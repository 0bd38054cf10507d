"""Where scikit-learn can be patched, and what its functions do with arrays."""

import copy
import functools
from collections.abc import Callable
from types import CellType, ModuleType
from typing import Any

from sklearn.utils.metaestimators import available_if

from ..._arrays._utils._imports import imported

Function = Callable[..., Any]

# The public functions of these modules take X first. Those of `metrics` take targets.
MODULES_OF_FUNCTIONS = (
    "cluster",
    "covariance",
    "decomposition",
    "feature_selection",
    "isotonic",
    "linear_model",
    "manifold",
    "metrics.pairwise",
    "neighbors",
    "preprocessing",
    "svm",
)
FUNCTIONS_OF_TARGETS = (
    "calibration.calibration_curve",
    "utils.compute_class_weight",
    "utils.compute_sample_weight",
)
# These hand rows of X to an estimator, as the meta-estimators do.
CROSS_VALIDATORS = (
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "learning_curve",
    "permutation_test_score",
    "validation_curve",
)
ROW_SELECTORS = ("model_selection.train_test_split", "utils.resample")
# These edit columns in a copy of X, and predict on it.
INSPECTORS = ("inspection.partial_dependence", "inspection.permutation_importance")
MODULES_OF_DISPLAYS = ("calibration", "inspection", "metrics", "model_selection")
DISPLAY_MAKERS = ("from_cv_results", "from_estimator", "from_predictions")

# `f(self, Xs, ...)` joins the outputs of a union's branches.
JOINERS = ("pipeline.FeatureUnion._hstack", "compose.ColumnTransformer._hstack")
# `f(method, data, X, estimator)` carries out `set_output`.
FRAME_MAKER = "utils._set_output._wrap_data_with_container"
# `f(estimator, getter, ...)` is how selectors read `coef_`.
IMPORTANCE_READERS = (
    "feature_selection._from_model._get_feature_importances",
    "feature_selection._rfe._get_feature_importances",
)
# `f(X, indices)` is how the folds of cross-validation are made.
FOLD_MAKERS = (
    "calibration._safe_indexing",
    "model_selection._classification_threshold._safe_indexing",
    "utils.metaestimators._safe_indexing",
)
# `f(array, key, key_dtype, axis)` selects rows or columns. In 1.7 it fails for a device
# array, unless the key is an array of integers on that device.
ARRAY_INDEXER = "utils._indexing._array_indexing"
# In a fit, it returns each branch's output and transformer. If an output is sparse, 1.7
# then reads the others' `size`, which is a method in torch.
BRANCH_RUNNER = "compose.ColumnTransformer._call_func_on_transformers"
# `f(candidates)` makes NumPy arrays of a search's candidates, for `cv_results_`.
CANDIDATE_TABULATOR = "model_selection._search._yield_masked_array_for_each_param"
# `f(estimator, X, **options)` is how predictions check X. The options below ask only
# for a matrix of finite numbers, in the dtype to compute in.
INPUT_CHECKS = tuple(
    f"{module}.validate_data"
    for module in ("decomposition._base", "linear_model._base", "preprocessing._data")
)
PLAIN_CHECKS = {
    "accept_sparse",
    "copy",
    "dtype",
    "ensure_all_finite",
    "force_writeable",
    "reset",
}
# `f(on)` parses SciPy's version and reads its flag, each time a namespace is asked for.
DISPATCH_CHECK = "utils._array_api._check_array_api_dispatch"

_AvailableIf = type(available_if(bool)(len))


def module_named(path: str) -> ModuleType:
    """Import a module of scikit-learn's."""
    return imported(f"sklearn.{path}")


@functools.cache
def find(path: str) -> tuple[Any, str]:
    """Return the module or class that holds a dotted name, and the name's last part."""
    parent, _, name = path.rpartition(".")
    module, _, cls = parent.rpartition(".")
    owner = getattr(module_named(module), cls) if cls[:1].isupper() else None
    return owner or module_named(parent), name


def resolve(path: str) -> Any:
    """Return what a dotted name stands for."""
    return getattr(*find(path))


def public(module: ModuleType) -> list[Any]:
    """Return what a module offers. Looking up an experimental name would raise."""
    return [value for name, value in vars(module).items() if name[0] != "_"]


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


def scorer_classes() -> list[type]:
    """Return the classes whose ``__call__`` runs one scorer, and several at once."""
    from sklearn.metrics import check_scoring, get_scorer

    scorers = get_scorer("r2"), check_scoring(None, ["r2"])
    return [next(c for c in type(s).__mro__ if "__call__" in vars(c)) for s in scorers]


def splitter_classes() -> set[type]:
    """Return the classes that define ``split`` or ``get_n_splits``."""
    from sklearn import model_selection

    found = [c for c in public(model_selection) if hasattr(c, "get_n_splits")]
    found.append(type(model_selection.check_cv([])))  # for a list of index pairs
    return {base for splitter in found for base in splitter.__mro__}
