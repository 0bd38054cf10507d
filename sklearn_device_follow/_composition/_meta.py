"""Run searches, ensembles, cross-validation, scorers and splitters.

Their own code runs on the host, and X is left where it is.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from .._arrays._operations import has_graph, is_array
from .._arrays._placement import HOST, locate
from .._execution._call import Call
from .._execution._context import Handoff
from .._execution._dispatch import rounding_fallback
from .._execution._executor import refusals_raised, run_if_room, run_on_host
from .._execution._functions import subject_of
from .._execution._nested import all_on_host, hosted, on_host
from .._execution._outputs import (
    move_output,
    move_predictions,
    move_result,
    move_transformed,
)
from .._execution._rows import Rows
from .._execution._shared import SharedX, can_share
from .._policy._costs import offloading_to
from .._policy._decision import gradient_cut, is_differentiable
from .._policy._facts import Decision, fallback
from .._policy._fit_info import record_arrays
from .._policy._kinds import Kind, is_estimator, is_users_function, state_of, traits_of
from .._reversible import NOTHING, undone_by
from .._sklearn_compat import classes
from .._sklearn_compat.patch_targets import CROSS_VALIDATORS, resolve
from ._chain_rule import Recording, with_chain_rule
from ._pipelines import relay
from ._plan import (
    Plan,
    Step,
    Surroundings,
    Variants,
    as_given,
    host_throughout,
    plan,
    planner,
    streams_throughout,
)

_MAX_CANDIDATES = 256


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
        with _grids_on_host(meta) if traits.is_search else NOTHING:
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
        return move_transformed(call, result, Handoff(call.origin or HOST, call.layout))
    return move_result(call, result)


def _with_gradient(call: Call) -> Any:
    """Predict, and keep the gradient of X or else say that it is cut."""
    cls, values = type(call.estimator), hosted(call.values, but=call.X_key)
    context = call.context(dispatch=False)
    with call.sharing(call.X, context) as shared:
        assert shared is not None

        def run(recording: Recording) -> Any:
            context.recording = recording
            return call.run({**values, call.X_key: Rows(shared, cls)}, context)

        result, is_whole = with_chain_rule(call, run, lambda: shared.has_copy_at(HOST))
    if is_whole:
        return result
    call.decision = gradient_cut(Decision(HOST, "it combines its parts on the host"))
    return run_on_host(cls, shared.place, call.decision, lambda: result)


@contextmanager
def _grids_on_host(search: Any) -> Iterator[None]:
    """Give a search its ranges of numbers in NumPy, which is all that it accepts."""

    def convert(grid: Any) -> Any:
        if isinstance(grid, list):
            return [convert(part) for part in grid]
        if not isinstance(grid, dict):
            return grid
        return {k: on_host(v, k) if _is_range(v) else v for k, v in grid.items()}

    state = state_of(search)
    grids = {key: state.get(key) for key in classes.GRID_PARAMETERS}
    grids = {key: grid for key, grid in grids.items() if not all_on_host((grid,))}
    with undone_by(lambda: state.update(grids)):
        state.update({key: convert(grid) for key, grid in grids.items()})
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


def _takes_lazy_folds(call: Call) -> bool:
    """Tell whether a search's training folds reach only code that we follow."""
    traits = traits_of(type(call.estimator))
    if not (traits.is_search and traits.is_sklearns) or call.narrowed:
        return False
    state = state_of(call.estimator)
    if state["return_train_score"]:
        return False
    first = state["estimator"]
    if type(first) is Pipeline and first.memory is None and first.steps:
        first = first.steps[0][-1]
    if not traits_of(type(first)).is_plain:
        return False
    parts = state["estimator"].get_params()
    grids = [state.get(key) for key in classes.GRID_PARAMETERS]
    replaced = (parts.get(name) for grid in _flattened(grids) for name in grid)
    return not any(part is first or isinstance(part, list) for part in replaced)


def hand_on_rows(
    call: Call,
    user: Any,
    foresee: Callable[[Variants], Iterator[Step]] | None,
    as_rows: bool = True,
    folds_intact: bool = True,
) -> Any:
    """Run host code that hands X, or rows of it, to estimators.

    The other arguments and all predictions are on the host. If every step of the plan
    from ``foresee`` needs the host too, X goes there once, as one fallback.
    """
    call.stack_lists()
    place, data = call.origin or HOST, call.data()
    values = hosted(call.values, but=call.X_key)

    def run(X: Any) -> Any:
        on_device = locate(X) is not HOST
        context = call.context(output=HOST, dispatch=False if on_device else "user")
        if call.method.name == "score":
            context.third_party = None  # a scorer calls the estimator's own predict
        with call.sharing(X, context, test_folds_intact=folds_intact) as shared:
            if shared and on_device and as_rows and is_array(X):
                # A frame selects its own rows.
                X = Rows(shared, user, _takes_lazy_folds(call))
            with refusals_raised(context.job):
                return call.run({**values, call.X_key: X} if data else values, context)

    if place is HOST or data is None:
        return run(call.X_at(HOST))
    step = host_throughout(foresee((data,))) if foresee else None
    if decision := step.decision if step else rounding_fallback(call, data):
        call.decision = decision
        subject = type(step.estimator) if step else user
        return run_on_host(subject, place, decision, lambda: run(call.X_at(HOST)))
    if data.sparse:  # whose rows SciPy selects. Its estimators need the host anyway.
        return run(call.X_at(HOST))
    if locate(call.X) is place:
        return run(call.X)
    streams = call.is_too_large and foresee and streams_throughout(foresee((data,)))
    if streams or (call.is_waiting and data.frame):
        with offloading_to(place):  # so each part gets its own rows, and sends them
            return run(call.X)
    return run(run_if_room(user, place, data.nbytes, call.X_at))


@planner(Kind.META)
def _plan_meta(meta: Any, method: str, X: Variants, around: Surroundings) -> Plan:
    state, traits = state_of(meta), traits_of(type(meta))
    base = getattr(traits.sklearn_base, "__name__", "")
    X, around = as_given(X), around._replace(name=None, later_steps=())
    names: Any = (*classes.X_CONSUMERS, *classes.TARGET_CONSUMERS)
    if method not in classes.FITS:  # its parts are fitted copies, and it relays to them
        names = ()
        if (best := state.get("best_estimator_")) is not None:
            yield from plan(best, method, X, around)
    elif traits.kind is not Kind.META:  # by a declaration, or for this method alone
        names = {"estimator": None, **state}
    grids = [state.get(key) for key in classes.GRID_PARAMETERS]
    for name in names:
        value = state.get(name)
        if value is None and (base, name) in classes.DEFAULT_ESTIMATORS:
            value = resolve(classes.DEFAULT_ESTIMATORS[base, name])()
        listed = value if isinstance(value, list | tuple) else [value]
        for part in [p[-1] if type(p) is tuple else p for p in listed]:
            if not is_estimator(part) or classes.is_learnt(name):
                continue
            if name in classes.TARGET_CONSUMERS:
                decision = Decision(HOST, "it works on y or on predictions")
                yield Step(type(part).__name__, part, "fit", decision)
            else:
                yield from plan_candidates(part, grids, X, around, "cv" in state)
    return tuple(x._replace(on_host=True) for x in X)


def plan_candidates(
    estimator: Any,
    grids: list[Any],
    X: Variants,
    around: Surroundings,
    in_folds: bool = True,
) -> Iterator[Step]:
    """Yield the calls of a fit, for each candidate of some grids."""
    around = around._replace(in_folds=around.in_folds or in_folds)
    for choices in _candidates(grids):
        candidate = estimator
        if choices:
            with suppress(TypeError, ValueError):  # for the search itself to explain
                candidate = clone(estimator).set_params(**clone(choices, safe=False))
        yield from plan(candidate, "fit", X, around)


def _flattened(grids: list[Any]) -> list[Mapping[str, Any]]:
    flat = [g for grid in grids for g in (grid if isinstance(grid, list) else [grid])]
    return [grid for grid in flat if isinstance(grid, Mapping)]


def _candidates(grids: list[Any]) -> Iterator[dict[str, Any]]:
    """Yield the combinations of those listed values that could change a decision."""
    for grid in _flattened(grids) or [{}]:
        options = {
            name: list(values)
            for name, values in grid.items()
            if hasattr(values, "__len__") and not all(map(_is_number, values))
        }
        count = 1
        for values in options.values():
            count *= len(values)
        if count <= _MAX_CANDIDATES:
            for combination in itertools.product(*options.values()):
                yield dict(zip(options, combination, strict=True))
        else:  # each value once
            yield from ({k: v} for k, values in options.items() for v in values)


def _is_number(value: Any) -> bool:
    return hasattr(value, "real") and type(value).__name__ != "bool"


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
