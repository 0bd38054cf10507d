"""The rule for what is no estimator: metrics, scorers, splitters and workflows."""

import inspect
import operator
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from .._arrays._errors import is_final, summary
from .._arrays._placement import HOST, locate
from .._reversible import assigned
from ._answers import deliver, deliver_predictions
from ._calls import Method, hosted, on_host
from ._composites import driving, host_only_throughout
from ._dispatch import dispatch, users_dispatch
from ._fallback import falling_back
from ._methods import adopt
from ._rows import Rows
from ._scope import SCOPE, Scope
from ._traits import is_estimator

# A handler takes the function, its arguments by name, and a way to run it with others.
Run = Callable[[dict[str, Any]], Any]
Handler = Callable[[Method, dict[str, Any], Run], Any]

# Plain reductions, which give NumPy's answer on a device and need not leave it.
_METRICS_ON_DEVICE = frozenset(
    {
        "accuracy_score",
        "mean_absolute_error",
        "mean_squared_error",
        "r2_score",
        "root_mean_squared_error",
    }
)
_FUNCTIONS_ON_DEVICE = frozenset(
    {
        "additive_chi2_kernel",
        "binarize",
        "chi2_kernel",
        "cosine_distances",
        "cosine_similarity",
        "euclidean_distances",
        "laplacian_kernel",
        "linear_kernel",
        "manhattan_distances",
        "normalize",
        "pairwise_distances",
        "pairwise_kernels",
        "polynomial_kernel",
        "rbf_kernel",
        "sigmoid_kernel",
    }
)
WORKFLOWS = (
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "learning_curve",
    "permutation_test_score",
    "validation_curve",
)


def _without_us(values: dict[str, Any], run: Run, on_device: bool) -> Any:
    with (
        assigned(SCOPE, Scope(SCOPE.get(), suspended=True)),
        dispatch(True if on_device else None),
    ):
        return run(values if on_device else hosted(values))


def run_metric(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Compute a metric on the host, unless its arrays are together and it is plain."""
    arrays = [v for v in values.values() if hasattr(v, "shape") or type(v) is list]
    trusted = method.name in _METRICS_ON_DEVICE or users_dispatch()
    if trusted and len(set(map(locate, arrays))) == 1:
        try:
            return _without_us(values, run, on_device=True)
        except Exception as error:
            if is_final(error):
                raise
    return _without_us(values, run, on_device=False)


def run_of_X(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Run a function such as ``scale`` or ``rbf_kernel`` like a transformer."""
    place = locate(next(iter(values.values())))
    if place is HOST:
        return _without_us(values, run, on_device=False)
    reason, cause = "it has no array API support", None
    supported = method.name in _FUNCTIONS_ON_DEVICE or users_dispatch()
    # With copy=False, a failed attempt could leave X half changed.
    if supported and not place._backend.lazy and values.get("copy") is not False:
        try:
            beside = {key: deliver(value, place, key) for key, value in values.items()}
            return deliver(_without_us(beside, run, on_device=True), place, "X")
        except Exception as error:
            if is_final(error):
                raise
            reason, cause = summary(error), error
    with falling_back(_subject(method), place, reason, cause):
        return deliver(_without_us(values, run, on_device=False), place, "X")


def run_splitter(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Split by ``y`` and ``groups`` on the host. Only the length of X is read."""
    return deliver(run(hosted(values, but="X")), HOST, "indices")


def run_selection(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Take the same rows of several arrays, each where it is."""
    for name, value in values.items():
        if name == "stratify" or name == "sample_weight":
            values[name] = on_host(value, name)
        elif locate(value) is not HOST:
            values[name] = Rows(value, _subject(method), name)
    with dispatch(False):
        return run(values)


def run_scorer(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Score on the host, so that any metric gives what it gives on NumPy."""
    adopt(values.get("estimator"))
    with assigned(SCOPE, Scope(SCOPE.get(), answers=HOST)), dispatch(None):
        return run(hosted(values, but="X"))


def run_workflow(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Run cross-validation or a display on the host, with X left on its device."""
    X, estimator, parent = values.get("X"), values.get("estimator"), SCOPE.get()
    adopt(estimator)
    values = hosted(values, but="X")
    place = X.place if type(X) is Rows else locate(X)
    entry = None
    if place is not HOST and is_estimator(estimator) and method.name in WORKFLOWS:
        grid = {values.get("param_name"): values.get("param_range", ())}
        entry = host_only_throughout(estimator, grid)
    with driving(place, entry), assigned(SCOPE, Scope(parent, answers=HOST)):
        if entry is not None:
            values["X"] = on_host(X, "X")
        elif locate(X) is not HOST:
            values["X"] = Rows(X, _subject(method))
        result = run(values)
    if method.name != "cross_val_predict":
        return result
    answers = (parent and parent.answers) or place
    return deliver_predictions(
        result, answers, estimator, values.get("method", "predict")
    )


def run_inspection(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Edit the columns of X on the host. The estimator still predicts at home."""
    adopt(values.get("estimator"))
    place = locate(values.get("X"))
    reason = "it edits the columns of X with NumPy"
    with (
        nullcontext()
        if place is HOST
        else falling_back(_subject(method), place, reason),
        assigned(SCOPE, Scope(SCOPE.get(), answers=HOST)),
        dispatch(None),
    ):
        return run(hosted(values))


def run_importances(method: Method, values: dict[str, Any], run: Run) -> Any:
    """Let a selector on the host read the weights of an estimator on a device."""
    getter = values["getter"]
    if getter == "auto":
        names = "coef_", "feature_importances_"
        getter = next((n for n in names if hasattr(values["estimator"], n)), None)
    read = operator.attrgetter(getter) if isinstance(getter, str) else getter
    if callable(read):
        values["getter"] = lambda estimator: on_host(read(estimator), "importances")
    return run(values)


def _subject(method: Method) -> Any:
    """Return the public function or class that a method belongs to, for messages."""
    function = method.function
    return getattr(inspect.getmodule(function), function.__qualname__.partition(".")[0])
