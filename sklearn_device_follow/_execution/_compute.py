"""Run a method of an estimator that computes: decide, execute, and move the output."""

import functools
from collections.abc import Hashable
from typing import Any

from .._arrays._devices import dtypes_at, has_float64
from .._arrays._operations import has_graph, is_traced
from .._arrays._placement import HOST, Placement, locate
from .._policy._arithmetic import output_dtype
from .._policy._cached import cached_decision, remember_decision
from .._policy._codes import is_dense_numeric
from .._policy._decision import (
    after_failure,
    after_lack_of_memory,
    decide,
    with_dispatch,
)
from .._policy._facts import Decision, Facts, Route
from .._policy._gathering import facts_of
from .._policy._kinds import Kind, traits_of
from .._policy._support import parameters_of
from .._sklearn_compat.runtime import is_glm_score
from ._attempt import attempt
from ._attempt._direct import run_directly
from ._attempt._kernel import recomputation
from ._backup import Backup
from ._call import Call
from ._executor import Task, execute
from ._gradients import detach_fitted
from ._handoffs import Handoff
from ._outputs import move_result, move_transformed, widened, with_numpys_integers
from ._parts import run_parts, score_glm, with_gradient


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
    return _deliver(call, task.facts, call.decision, result)


def _deliver(call: Call, facts: Facts, decision: Decision, result: Any) -> Any:
    """Return a method's output in the place and dtype that its caller expects."""
    place, offloaded = decision.place, bool(facts.X and facts.X.offloaded)
    narrowed = not has_float64(place) and output_dtype(facts, decision) == "float64"
    if not call.transforms or call.origin is None:
        result = move_result(call, result)
        if offloaded and "int64" not in dtypes_at(place):
            result = with_numpys_integers(result, call.estimator)
        return widened(result) if narrowed and offloaded else result
    if call.pipeline is not None:
        call.pipeline.hand_off(call.X, None)  # with copy=False, it is the output too
        call.pipeline.narrowed |= narrowed
    # Without dispatch, scikit-learn's checks make NumPy of any array that it can read.
    via_numpy = not decision.dispatch and hasattr(call.estimator, "n_features_in_")
    if call.origin is HOST and place is HOST:  # a function of the user's may move X
        if call.pipeline is not None and not call.pipeline.joins:
            call.pipeline.narrowed = False  # host data has its real dtype
        return result
    if place is HOST or via_numpy:
        again = None if facts.overwrites else recomputation(call)
        return move_transformed(call, result, Handoff(call.origin, call.layout, again))
    if not (offloaded or decision.batch_size) or locate(result) is call.origin is place:
        return result
    if call.origin is HOST and not offloaded and is_dense_numeric(result):
        return result  # X did not fit on the device, and nor need this
    too_large = decision.spills and not offloaded and is_dense_numeric(result)
    handoff = Handoff(HOST if offloaded else place, too_large=too_large)
    result = move_transformed(call, result, handoff)
    return widened(result) if narrowed and offloaded else result


class MethodTask(Task):
    """One call of a method, with the decisions that the executor may ask for."""

    def __init__(self, call: Call) -> None:
        self.call, self.shared = call, call.shared
        self.subject, self.method = type(call.estimator), call.method.name
        is_bare = len(call.values) == 1 and call.handoff is None and not call.narrowed
        key, found = None, None
        if is_bare and not call.fits:
            key, found = cached_decision(
                call.estimator, call.method.owner, self.method, call.X
            )
        self.decision = found or decide(self.facts)
        if key is not None and found is None:
            remember_decision(key, self.decision)

    @functools.cached_property
    def facts(self) -> Facts:
        """What the decision is made from."""
        call, method = self.call, self.call.method
        if not method.third_party:
            call.stack_lists()
        X, values = call.data(may_offload=True), call.values
        later = None
        if X and X.offloaded and call.pipeline is not None:
            later = call.pipeline.calls_after(call.estimator)
        classes = values.get("classes")
        facts = facts_of(
            call.estimator,
            method.name,
            method.owner,
            method.third_party,
            X,
            values.get(call.y_key) if classes is None else classes,
            {name: value for name, value in values.items() if name != call.X_key},
            tuple(step for _, step, _ in later or ()),
        )
        if call.parent is not None and call.parent.job.failures:
            return facts._replace(
                failure=call.parent.job.failures.get(_likeness(facts))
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

    def next_on_device(self, failed: Decision) -> Decision | None:
        return with_dispatch(self.facts, failed)

    def remember_failure(self, reason: str) -> None:
        if self.call.parent is not None:
            self.call.parent.job.failures[_likeness(self.facts)] = reason


def _likeness(facts: Facts) -> Hashable:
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
