"""Run what is no estimator, and hands X on: scorers, splitters, cross-validation."""

import operator
from typing import Any

from .._arrays._placement import HOST, locate
from .._execution._call import Call
from .._execution._executor import run_on_host
from .._execution._functions import subject_of
from .._execution._nested import hosted, on_host
from .._execution._outputs import move_output, move_predictions
from .._execution._rows import Rows
from .._execution._shared import SharedX, can_share
from .._policy._facts import fallback
from .._policy._kinds import is_estimator
from .._sklearn_compat.patch_targets import CROSS_VALIDATORS
from ._meta import hand_on_rows, is_users_scorer, plan_candidates
from ._plan import Surroundings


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
                Rows(SharedX(value, name), subject_of(call))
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
    estimator, around = values.get("estimator"), Surroundings(values.get("y"))
    grid = (
        {values["param_name"]: values.get("param_range")}
        if "param_name" in values
        else {}
    )
    fits = is_estimator(estimator) and call.method.name in CROSS_VALIDATORS
    result = hand_on_rows(
        call,
        subject_of(call),
        (lambda X: plan_candidates(estimator, [grid], X, around)) if fits else None,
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
        with call.sharing(call.X, context, edited=True) as shared:
            values = hosted(call.values, but="X" if shared else "")
            if shared and shared.place is not HOST:
                values["X"] = shared.at(HOST)
            return call.run(values, context)

    if call.origin in (None, HOST):
        return run()
    assert call.origin is not None
    call.decision = fallback("it edits the columns of X with NumPy")
    return run_on_host(subject_of(call), call.origin, call.decision, run)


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
