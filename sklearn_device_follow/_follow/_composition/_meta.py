"""Run searches, ensembles, cross-validation, scorers and splitters.

Their own code runs on the host, and X is left where it is.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from ..._arrays._operations import has_graph, is_array
from ..._arrays._placement import HOST, locate
from ..._arrays._utils._reversible import NOTHING, assigned, with_attributes
from .._execution._call import Call
from .._execution._executor import refusals_raised, run_if_room, run_on_host
from .._execution._functions import subject_of
from .._execution._nested import all_on_host, hosted, on_host
from .._execution._outputs import (
    move_output,
    move_predictions,
    move_result,
    move_transformed,
)
from .._execution._shared import SharedSource, can_share
from .._execution._source import Source
from .._hooks import SEARCH, Search, accelerator
from .._policy._accelerated import without_accelerator
from .._policy._decision import gradient_cut, is_differentiable
from .._policy._facts import Data, Decision, fallback
from .._policy._fit_info import record_arrays
from .._policy._kinds import is_estimator, is_users_function, state_of, traits_of
from .._policy._routing import WANTS_FRAME
from .._sklearn_compat import classes
from .._sklearn_compat.patch_targets import CROSS_VALIDATORS
from ._chain_rule import Recording, with_chain_rule
from ._pipelines import relay
from ._plan import Step, Surroundings, flattened, host_throughout, plan, plan_candidates


def run_meta(call: Call) -> Any:
    """Run a method of a meta-estimator."""
    meta, name = call.estimator, call.method.name
    traits = traits_of(type(meta))
    if traits.is_search and name not in ("fit", "score"):
        return relay(call)
    around = Surroundings(call.values.get(call.y_key))
    scoring = state_of(meta).get("scoring")
    data = call.data() if has_graph(call.X) and not call.fits else None
    if data and data.wants_gradient and is_differentiable(meta, name):
        result = _with_gradient(call)
    else:
        with _searching(meta) if traits.is_search else NOTHING:
            result = hand_on_rows(
                call,
                type(meta),
                (lambda X: plan(meta, "fit", X, around)) if call.fits else None,
                # A scorer may be the user's own function, and expects a real array.
                as_rows=name != "score",
                folds_intact=not (call.method.third_party or is_users_scorer(scoring)),
            )
    if classes.fits_by_search(meta, name):
        record_arrays(meta)
    if call.transforms:
        return move_transformed(
            call, result, call.source.logical_place, layout=call.layout
        )
    return move_result(call, result)


def _with_gradient(call: Call) -> Any:
    """Predict, and keep the gradient of X or else say that it is cut."""
    cls, values = type(call.estimator), hosted(call.values, but=call.X_key)
    context = call.context(dispatch=False)
    with call.sharing(call.X, context, user=cls) as shared:
        assert shared is not None

        def run(recording: Recording) -> Any:
            context.recording = recording
            return call.run({**values, call.X_key: shared}, context)

        result, is_whole = with_chain_rule(call, run, lambda: shared.has_copy_at(HOST))
    if is_whole:
        return result
    call.decision = gradient_cut(Decision(HOST, "it combines its parts on the host"))
    return run_on_host(cls, shared.place, call.decision, lambda: result)


@contextmanager
def _searching(search: Any) -> Iterator[None]:
    """Tell the calls inside a search of its grids, and give it its ranges in NumPy."""

    def convert(grid: Any) -> Any:
        if isinstance(grid, list):
            return [convert(part) for part in grid]
        if not isinstance(grid, dict):
            return grid
        return {k: on_host(v, k) if _is_range(v) else v for k, v in grid.items()}

    state = state_of(search)
    grids = {key: state.get(key) for key in classes.GRID_PARAMETERS}
    grids = {key: grid for key, grid in grids.items() if not all_on_host((grid,))}
    with with_attributes(search, **{key: convert(grid) for key, grid in grids.items()}):
        given = flattened([state.get(key) for key in classes.GRID_PARAMETERS])
        with assigned(SEARCH, Search(given, state.get("n_iter"), "factor" in state)):
            yield


def _is_range(values: Any) -> bool:
    if isinstance(values, list):
        return all(getattr(value, "ndim", 0) == 0 for value in values)
    return is_array(values)


def is_users_scorer(scoring: Any) -> bool:
    """Tell whether X passes through a function of the user's on its way to predict."""
    if isinstance(scoring, dict):
        return any(map(is_users_scorer, scoring.values()))
    return not hasattr(scoring, "_score_func") and is_users_function(scoring)


def hand_on_rows(
    call: Call,
    user: Any,
    foresee: Callable[[Data], Iterator[Step]] | None,
    as_rows: bool = True,
    folds_intact: bool = True,
) -> Any:
    """Run host code that hands X, or rows of it, to estimators.

    The other arguments and all predictions are on the host. If every step of the plan
    from ``foresee`` needs the host too, X goes there once, as one fallback.
    """
    call.stack_lists()
    place = call.origin or HOST
    data = None if place is HOST else call.data()
    values = hosted(call.values, but=call.X_key)

    def run(X: Any) -> Any:
        on_device = locate(X) is not HOST
        context = call.context(output=HOST, dispatch=False if on_device else "user")
        if call.method.name == "score":
            context.third_party = None  # a scorer calls the estimator's own predict
        defer = accelerator(locate(X)).defer_folds(call) if on_device else None
        with call.sharing(
            X, context, user=user, test_folds_intact=folds_intact, defer_fold=defer
        ) as shared:
            if shared is not None and on_device and as_rows and is_array(X):
                X = shared  # a frame selects its own rows
            with refusals_raised(context.job):
                given = {**values, call.X_key: X} if call.origin else values
                return call.run(given, context)

    if data is None:
        return run(call.X_at(HOST))
    step = host_throughout(foresee(data)) if foresee else None
    if decision := step.decision if step else call.rounding_fallback(data):
        call.decision = decision
        subject = type(step.estimator) if step else user
        return run_on_host(subject, place, decision, lambda: run(call.X_at(HOST)))
    if data.sparse:  # whose rows SciPy selects. Its estimators need the host anyway.
        return run(call.X_at(HOST))
    if locate(call.X) is place:
        return run(call.X)
    needs_frame, steps = call.is_waiting and data.frame, foresee and foresee(data)
    if scope := accelerator(place).scope(call, steps, needs_frame):
        with scope:
            return run(call.X)
    if needs_frame:
        call.decision = without_accelerator(WANTS_FRAME)
        return run_on_host(user, place, call.decision, lambda: run(call.X))
    return run(run_if_room(user, place, data.nbytes, call.X_at))


def run_splitter(call: Call) -> Any:
    """Split by ``y`` and ``groups`` on the host. Only the length of X is read."""
    values = hosted(call.values, but="X")
    return move_output(call.run(values, call.context()), HOST, "indices")


def run_selection(call: Call) -> Any:
    """Take the same rows of several arrays, each where it is."""
    values = dict(call.values)
    with ExitStack() as stack:
        for name, value in values.items():
            is_data = name not in ("stratify", "sample_weight")
            if is_data and locate(value) is not HOST and can_share(value):
                shared = SharedSource(Source.of(value, name=name), subject_of(call))
                values[name] = stack.enter_context(closing(shared))
            elif not is_data or locate(value) is not HOST:
                values[name] = on_host(value, name)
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
            values = hosted(call.values, but="" if shared is None else "X")
            if shared is not None and shared.place is not HOST:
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
