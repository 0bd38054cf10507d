"""Run a method of an estimator that computes: decide, execute, and move the output."""

import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ..._arrays._operations import dtype_of, has_graph, is_dense_numeric, is_traced
from ..._arrays._placement import (
    HOST,
    Placement,
    exact_arithmetic,
    has_float64,
    locate,
    made_current,
)
from ..._arrays._utils._reversible import assigned
from .._hooks import accelerator
from .._policy._decision import (
    after_failure,
    after_lack_of_memory,
    cached_decision,
    decide,
    remember_decision,
    with_dispatch,
)
from .._policy._facts import Decision, Facts, Route, facts_of
from .._policy._kinds import Kind, traits_of
from .._policy._support import parameters_of
from .._sklearn_compat.classes import MIXIN_PARTS
from .._sklearn_compat.outputs import outputs_frames
from .._sklearn_compat.runtime import glm_score, is_glm_score, thread_config
from ._backup import Backup
from ._call import Call
from ._context import VALID_X, CallContext
from ._dispatch import run_method
from ._executor import Task, execute
from ._gradients import detach_fitted, with_gradient_of
from ._nested import on_host
from ._outputs import (
    deliver_result,
    move_output,
    move_result,
)


def compute(call: Call) -> Any:
    """Run a method where the estimator can work, and move its output."""
    if is_glm_score(call.method.owner, call.method.name):
        call.stack_lists()
        return score_glm(call)
    task = MethodTask(call)
    if task.decision.route is Route.PARTS:
        return run_parts(call, task.decision)
    result, call.decision = execute(task)
    if call.decision.route is Route.DIRECT:
        return move_result(call, result)
    if call.fits and call.method.third_party:
        detach_fitted(call.estimator, list(call.values.values()))
    elif call.method.name == "fit_transform" and has_graph(call.X):
        result = with_gradient(call, result)
    if call.decision.offer is not None:
        return call.decision.offer.deliver(call, call.decision, result)
    return deliver_result(call, task.facts, call.decision, result)


class MethodTask(Task):
    """One call of a method, with the decisions that the executor may ask for."""

    def __init__(self, call: Call) -> None:
        self.call, self.shared = call, call.shared
        self.subject, self.method = type(call.estimator), call.method.name
        is_bare = len(call.values) == 1 and call.source.place is call.origin
        key, found = None, None
        if is_bare and not (call.fits or call.narrowed):
            key, found = cached_decision(
                call.estimator, call.method.owner, self.method, call.X
            )
        self.decision = found or decide(self.facts, call)
        if key is not None and found is None:
            remember_decision(key, self.decision)

    @functools.cached_property
    def facts(self) -> Facts:
        """What the decision is made from."""
        call, method = self.call, self.call.method
        if not method.third_party:
            call.stack_lists()
        X, values = call.data(), call.values
        classes = values.get("classes")
        facts = facts_of(
            call.estimator,
            method.name,
            method.owner,
            method.third_party,
            X,
            values.get(call.y_key) if classes is None else classes,
            {name: value for name, value in values.items() if name != call.X_key},
        )
        if call.parent is not None and call.parent.job.failures:
            return facts._replace(
                failure=call.parent.job.failures.get(_failure_cache_key(facts))
            )
        return facts

    @property
    def device(self) -> Placement:  # type: ignore[override]
        return self.facts.device

    @property
    def is_traced(self) -> bool:  # type: ignore[override]
        return is_traced(self.call.X)

    def run(self, decision: Decision, backup: Backup) -> Any:
        call = self.call
        if decision.route is Route.DIRECT:
            return run_directly(call, decision.place)
        result = attempt(call, self.facts, decision, backup)
        if call.shared and locate(call.X) is decision.place:
            is_function = traits_of(self.subject).kind is Kind.FUNCTION
            if self.facts.overwrites or call.method.third_party or is_function:
                for source in call.shared:
                    source.forget(call.X)
        return result

    def after_failure(self, reason: str, remedy: str) -> Decision:
        return after_failure(self.facts, reason, remedy)

    def after_lack_of_memory(self, decision: Decision) -> Decision:
        return after_lack_of_memory(self.facts, decision)

    def retry(self, failed: Decision, error: Exception) -> Decision | None:
        hooks = accelerator(failed.place)
        return hooks.offer_retry(self.facts, self.call, failed, error)

    def with_dispatch(self, failed: Decision) -> Decision | None:
        return with_dispatch(self.facts, failed)

    def remember_failure(self, reason: str) -> None:
        if self.call.parent is not None:
            self.call.parent.job.failures[_failure_cache_key(self.facts)] = reason


def _failure_cache_key(facts: Facts) -> Hashable:
    """Return a key that is equal for the calls that would fail in the same way."""
    cls, parameters = type(facts.estimator), parameters_of(facts.estimator)
    choices = tuple((name, _choice(value)) for name, value in parameters.items())
    names = cls.__module__, cls.__qualname__, facts.owner.__qualname__, facts.method
    return *names, facts.device, choices


def _choice(value: Any) -> Hashable:
    if isinstance(value, str | bool):
        return value
    if isinstance(value, int | float):
        return "number"  # a search varies these, and we take them not to matter
    if hasattr(type(value), "fit"):
        return type(value).__name__, tuple(map(_choice, parameters_of(value).values()))
    name = getattr(value, "__qualname__", type(value).__name__)
    code = getattr(value, "__code__", None)  # two lambdas are not one function
    return name, code and (code.co_filename, code.co_firstlineno, code.co_code)


def attempt(call: Call, facts: Facts, decision: Decision, backup: Backup) -> Any:
    """Run a method once, having saved in ``backup`` what that may change."""
    if decision.offer is not None:
        return decision.offer.run(call, decision, backup)
    if facts.X and not facts.third_party:
        call.require_harmless_rounding(facts.X, decision.place)
    with made_current(decision.place):
        return run_method(call, facts, decision, backup)


def run_directly(call: Call, place: Placement) -> Any:
    """Run the method on X, as it is."""
    X = call.X
    with (
        CallContext(call.parent, suspended=True, dispatch=True),
        made_current(place),
        exact_arithmetic(place),
        np.errstate(all="ignore"),
    ):
        # scikit-learn's check of X takes most of the time of a small prediction.
        is_valid = thread_config()["assume_finite"] or math.isfinite(place.xp.sum(X))
        with assigned(VALID_X, X if is_valid and X.ndim == 2 and X.shape[0] else None):
            return call.method.function(call.estimator, X)


def run_parts(call: Call, decision: Decision) -> Any:
    """Run a method that only calls others, and decide each of those afresh."""
    call.decision = decision
    estimator, name = call.estimator, call.method.name
    y = call.values.get(call.y_key)
    # Only the predictions need to meet y, and the metric sees to the rest.
    output = _scored_at(estimator, y) if name == "score" else call.output
    context = call.context(output=output, pipeline=call.pipeline)
    context.third_party = None
    with call.sharing(call.X if call.fits else None, context, decision.place):
        if name != "fit_transform" or call.method.owner.__name__ in MIXIN_PARTS:
            return move_result(call, call.run(call.values, context))
        others = {k: v for k, v in call.values.items() if k != call.X_key}
        with context:
            estimator.fit(call.X, **others)
            return estimator.transform(call.X)


def _scored_at(estimator: Any, y: Any) -> Placement:
    """Return the place of y, unless float32 there would round what NumPy keeps."""
    place = locate(y)
    if has_float64(place) or is_classifier(estimator):
        return place
    return place if dtype_of(y) == "float32" else HOST


def score_glm(call: Call) -> float:
    """Score a generalised linear model by its predictions, so X stays where it is."""
    glm = call.estimator
    base: Any = traits_of(type(glm)).sklearn_base
    context = call.context(output=HOST, pipeline=call.pipeline, dispatch="user")
    context.third_party = None
    with context:
        predictions = base.predict(glm, call.X)
        y, weights = (on_host(call.values.get(k), k) for k in ("y", "sample_weight"))
    with call.context(suspended=True, dispatch=False):
        return glm_score(base, glm, predictions, y, weights)


def with_gradient(call: Call, output: Any) -> Any:
    """Give the output of ``fit_transform`` the gradient of ``transform``.

    The fitted arrays count as constants, as they do in any later call.
    """
    estimator = call.estimator
    assert call.decision is not None
    if has_graph(output) or outputs_frames(estimator):
        return output
    if call.decision.place is HOST:
        covers = accelerator(locate(call.X)).covers
        if not (is_dense_numeric(output) and covers(estimator, "transform")):
            return output
        if covers(estimator, "fit_transform"):
            output = None  # which need not be uploaded
    elif traits_of(type(estimator)).kind is not Kind.COMPUTES:
        return output
    context = call.context()
    context.third_party = None
    with context:
        again = estimator.transform(call.X)
    if output is None:
        return again
    return with_gradient_of(again, move_output(output, locate(again), "X"))
