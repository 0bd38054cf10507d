"""Run what is no estimator: metrics, scorers, splitters and cross-validation."""

import inspect
import operator
from typing import Any

import numpy as np

from .._arrays._containers import stacked
from .._arrays._move import bring
from .._arrays._placement import HOST, Placement, locate
from .._execution._attempt._casts import FunctionDtypes
from .._execution._call import Call
from .._execution._context import users_dispatch
from .._execution._executor import Task, execute, run_on_host
from .._execution._gradients import has_graph, passing_gradients
from .._execution._nested import hosted, on_host
from .._execution._outputs import move_output, move_predictions
from .._execution._rows import Rows
from .._execution._shared import SharedX, can_share
from .._execution._snapshot import Snapshot
from .._policy._decision import decide_function, fallback
from .._policy._facts import Data, Decision
from .._policy._kinds import is_estimator
from .._sklearn_compat.arithmetic import DATA_ARGUMENTS
from .._sklearn_compat.patch_targets import CROSS_VALIDATORS
from ._meta import hand_on_rows, is_users_scorer
from ._plan import plan_folds


class _FunctionTask(Task):
    """A call of a function that computes, and the ways to run it."""

    def __init__(self, call: Call, is_metric: bool) -> None:
        for name, value in call.values.items():
            if isinstance(value, list | tuple):
                call.values[name] = stacked(value)
        call.X = call.values.get(call.X_key)
        self.call, self._is_metric = call, is_metric
        self.subject, self.method = _subject(call), call.method.name
        data = call.data() or Data(HOST)
        if is_metric:  # it runs on a device only if its arrays are together there
            arrays = [v for v in call.values.values() if _is_array_like(v)]
            if len(set(map(locate, arrays))) > 1:
                data = Data(HOST)
        self.device = data.place
        self.decision = decide_function(
            self.method,
            data,
            call.values,
            is_metric=is_metric,
            trusted=users_dispatch(),
        )

    def after_failure(self, reason: str) -> Decision:
        return Decision(HOST, reason) if self._is_metric else fallback(reason)

    def run(self, decision: Decision, snapshot: Snapshot) -> Any:
        call, place = self.call, decision.place
        if place is HOST:
            context = call.context(suspended=True, dispatch="user")
            return call.run(hosted(call.values), context)
        backend = place._backend
        with backend.entered(place.device), backend.exact_arithmetic(place.device):
            values = {k: _beside(v, place, k) for k, v in call.values.items()}
            if not decision.known and has_graph(X := values.get(call.X_key)):
                values[call.X_key] = backend.copy(X)  # the graph needs its values
            dtypes = FunctionDtypes(self.method, place, values)
            dtypes.prepare(values)
            if snapshot.keeps_input and not decision.known:
                snapshot.add_arrays(values.values())
            with (
                snapshot.watching(),
                np.errstate(all="ignore"),
                passing_gradients(values.values()),
            ):
                result = call.run(values, call.context(suspended=True, dispatch=True))
            return dtypes.finish(result)


def _beside(value: Any, place: Placement, name: str) -> Any:
    """Move an argument. Data may come in a list or a frame, as options do not."""
    is_data = name in DATA_ARGUMENTS and value is not None
    return bring(value, place, name) if is_data else move_output(value, place, name)


def _is_array_like(value: Any) -> bool:
    return hasattr(value, "shape") or type(value) is list


def run_metric(call: Call) -> Any:
    """Compute a metric on the host, unless its arrays are together and it is plain."""
    result, call.decision = execute(_FunctionTask(call, is_metric=True))
    return result


def run_function_of_X(call: Call) -> Any:
    """Run a function such as ``scale`` or ``rbf_kernel`` like a transformer."""
    result, call.decision = execute(_FunctionTask(call, is_metric=False))
    origin = call.origin or HOST
    return result if origin is HOST else move_output(result, origin, "X", call.layout)


def run_splitter(call: Call) -> Any:
    """Split by ``y`` and ``groups`` on the host. Only the length of X is read."""
    values = hosted(call.values, but="X")
    return move_output(call.run(values, call.context()), HOST, "indices")


def run_selection(call: Call) -> Any:
    """Take the same rows of several arrays, each where it is."""
    values = dict(call.values)
    for name, value in values.items():
        if name in ("stratify", "sample_weight"):
            values[name] = on_host(value, name)
        elif locate(value) is not HOST:
            values[name] = (
                Rows(SharedX(value, name), _subject(call))
                if can_share(value)
                else on_host(value, name)
            )
    return call.run(values, call.context(dispatch=False))


def run_scorer(call: Call) -> Any:
    """Score on the host, so that any metric gives what it gives on NumPy."""
    values = hosted(call.values, but="X")
    return call.run(values, call.context(output=HOST, dispatch="user"))


def run_workflow(call: Call) -> Any:
    """Run cross-validation or a display on the host, with X left on its device."""
    values = call.values
    estimator, y = values.get("estimator"), values.get("y")
    grid = (
        {values["param_name"]: values.get("param_range")}
        if "param_name" in values
        else {}
    )
    fits = is_estimator(estimator) and call.method.name in CROSS_VALIDATORS
    result = hand_on_rows(
        call,
        _subject(call),
        (lambda X: plan_folds(estimator, [grid], X, y)) if fits else None,
        folds_intact=not is_users_scorer(values.get("scoring")),
    )
    if call.method.name != "cross_val_predict":
        return result
    return move_predictions(
        result, call.output, estimator, values.get("method", "predict")
    )


def run_inspection(call: Call) -> Any:
    """Edit the columns of X on the host, and send a model only those that change."""
    call.stack_lists()

    def run() -> Any:
        context = call.context(output=HOST, dispatch="user")
        if not can_share(call.X):
            return call.run(hosted(call.values), context)
        shared = SharedX(call.X, "X", call.shared, edited=True)
        context.shared += (shared,)
        try:
            X = call.X if shared.place is HOST else shared.at(HOST)
            return call.run({**hosted(call.values, but="X"), "X": X}, context)
        finally:
            shared.close()

    if call.origin in (None, HOST):
        return run()
    assert call.origin is not None
    call.decision = fallback("it edits the columns of X with NumPy")
    return run_on_host(_subject(call), call.origin, call.decision, run)


def run_importances(call: Call) -> Any:
    """Let a selector on the host read the weights of an estimator on a device."""
    values = call.values
    getter = values["getter"]
    if getter == "auto":
        names = "coef_", "feature_importances_"
        getter = next((n for n in names if hasattr(values["estimator"], n)), None)
    read = operator.attrgetter(getter) if isinstance(getter, str) else getter
    if callable(read):
        values["getter"] = lambda estimator: on_host(read(estimator), "importances")
    return call.run(values, call.context())


def _subject(call: Call) -> Any:
    """Return the public function or class that was called, for messages."""
    function = call.method.function
    return getattr(inspect.getmodule(function), function.__qualname__.partition(".")[0])
