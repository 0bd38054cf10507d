"""Run searches, ensembles and cross-validation on the host, with X left in place."""

from collections.abc import Callable, Iterator
from typing import Any

from .._arrays._backends import backend_of
from .._arrays._placement import HOST, locate
from .._execution._call import Call
from .._execution._executor import run_on_host
from .._execution._fallback import refusals_raised
from .._execution._nested import hosted
from .._execution._outputs import move_result, move_transformed
from .._execution._rows import Rows
from .._execution._shared import SharedX, can_share
from .._policy._kinds import state_of, traits_of
from .._policy._third_party import is_users_function
from ._pipelines import relay
from ._plan import Step, host_throughout, plan

Planner = Callable[[Any], Iterator[Step]]


def run_meta(call: Call) -> Any:
    """Run a method of a meta-estimator."""
    meta, name = call.estimator, call.method.name
    traits = traits_of(type(meta))
    if traits.is_search and name not in ("fit", "score"):
        return relay(call)
    y = call.values.get(call.y_key)
    scoring = state_of(meta).get("scoring")
    result = hand_on_rows(
        call,
        type(meta),
        (lambda X: plan(meta, "fit", X, y)) if call.fits else None,
        # A scorer may be the user's own function, and expects a real array.
        as_rows=name != "score",
        folds_intact=not (call.method.third_party or is_users_scorer(scoring)),
    )
    if call.transforms:
        return move_transformed(call, result, call.origin, call.layout)
    return move_result(call, result)


def is_users_scorer(scoring: Any) -> bool:
    """Tell whether X passes through a function of the user's on its way to predict."""
    if isinstance(scoring, dict):
        return any(map(is_users_scorer, scoring.values()))
    return not hasattr(scoring, "_score_func") and is_users_function(scoring)


def hand_on_rows(
    call: Call,
    user: Any,
    planner: Planner | None,
    as_rows: bool = True,
    folds_intact: bool = True,
) -> Any:
    """Run host code that hands X, or rows of it, to estimators.

    The other arguments and all predictions are on the host. If every estimator that the
    ``planner`` foresees needs the host too, X goes there once, as one fallback.
    """
    call.stack_lists()
    place, data = call.origin or HOST, call.data()
    values = hosted(call.values, but=call.X_key)

    def run(X: Any, on_device: bool) -> Any:
        context = call.context(output=HOST, dispatch=False if on_device else "user")
        if call.method.name == "score":
            context.third_party = None  # a scorer calls the estimator's own predict
        shared = None
        if can_share(X):
            shared = SharedX(X, call.X_key, call.shared, test_folds_intact=folds_intact)
            if on_device and call.deferred:
                shared.add_copy(call.X)
            if not call.method.third_party:  # which may write to any fold
                context.shared += (shared,)
            if on_device and as_rows and backend_of(X):  # a frame selects its own rows
                X = Rows(shared, user)
        try:
            with refusals_raised(context.job):
                return call.run({**values, call.X_key: X} if data else values, context)
        finally:
            if shared is not None:
                shared.close()

    if place is HOST or data is None:
        return run(call.X, False)
    step = host_throughout(planner(data)) if planner else None
    if step is not None:
        call.decision = step.decision
        subject = type(step.estimator)
        return run_on_host(
            subject, place, step.decision, lambda: run(call.X_at(HOST), False)
        )
    if data.sparse:  # whose rows SciPy selects. Its estimators need the host anyway.
        return run(call.X_at(HOST), False)
    return run(call.X if locate(call.X) is place else call.X_at(place), True)
