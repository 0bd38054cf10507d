"""Foretell the decisions of a call, step by step, without running anything.

This file plans a call that computes. Each kind of estimator that holds others has a
planner beside the handler that runs it.
"""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from .. import _models
from .._arrays._placement import HOST
from .._policy._costs import as_offloaded, with_batches
from .._policy._decision import decide
from .._policy._facts import Data, Decision, Facts, Route, facts_of
from .._policy._kinds import (
    Kind,
    is_third_party,
    kind_of,
    owner_of,
    traits_of,
)
from .._policy._support import unfitted
from .._sklearn_compat import classes
from .._sklearn_compat.outputs import output_widths, outputs_frames, outputs_sparse

_MAX_DEPTH = 50
_MAX_VARIANTS = 4


class Step(NamedTuple):
    """One call that a plan foretells."""

    name: str
    estimator: Any
    method: str
    decision: Decision
    batches: int | None = None


class Surroundings(NamedTuple):
    """What the estimators around a step add to its own facts."""

    y: Any = None
    name: str | None = None
    later_steps: tuple[Any, ...] = ()
    values: Any = None  # X itself, if it is on the host and no step has changed it
    in_folds: bool = False  # the step is fitted again for each fold of a search
    preprocessed: bool = False  # and its X is then no mere selection of rows
    depth: int = 0


# What X may be. There are several only if its width or kind depends on its values.
Variants = tuple[Data, ...]
# A plan yields its steps, and returns what its output may be.
Plan = Generator[Step, None, Variants]
Planner = Callable[[Any, str, Variants, Surroundings], Plan]

_PLANNERS: dict[Kind, Planner] = {}  # filled on import


def planner(kind: Kind) -> Callable[[Planner], Planner]:
    """Declare the function that plans the calls of one kind of estimator."""
    return lambda function: _PLANNERS.setdefault(kind, function)


def plan(estimator: Any, method: str, X: Variants, around: Surroundings) -> Plan:
    """Yield the calls that a method would make of estimators that compute."""
    if around.depth > _MAX_DEPTH:
        raise ValueError(
            f"estimator is nested over {_MAX_DEPTH} deep, or holds itself. Flatten it."
        )
    if method == "fit_transform" and not hasattr(estimator, method):
        method = "fit_resample" if hasattr(estimator, "fit_resample") else "fit"
    function = _PLANNERS.get(planned_kind(estimator, method), _plan_computing)
    inside = around._replace(depth=around.depth + 1)
    return (yield from function(estimator, method, X, inside))


def planned_kind(estimator: Any, method: str) -> Kind:
    """Return an estimator's kind. A subclass is taken to call ``super()``."""
    cls = type(estimator)
    owner = owner_of(cls, method)
    kind = kind_of(estimator, owner, method, is_third_party(owner))
    is_subclass = kind is Kind.COMPUTES and traits_of(cls).kind is not Kind.COMPUTES
    return kind_of(estimator, owner, method, False) if is_subclass else kind


def step_for(
    estimator: Any,
    method: str,
    X: Variants,
    decisions: list[Decision],
    around: Surroundings,
) -> Step:
    """Return the step that has one of these decisions, one for each variant of X."""
    by_place = {decision.place: decision for decision in reversed(decisions)}
    on_host = by_place.pop(HOST, None)
    decision = next(iter(by_place.values()), decisions[0])
    if by_place and on_host is not None:
        reason = f"it depends on the data, and runs on the host if {on_host.reason}"
        decision = decision._replace(reason=reason, remedy=on_host.remedy)
    n_rows = X[0].shape[0] if X[0].shape else 0
    name = around.name or type(estimator).__name__
    return Step(name, estimator, method, decision, decision.batches(n_rows))


def distinct(variants: Iterable[Data]) -> Variants:
    """Return the first few variants that differ."""
    return tuple(dict.fromkeys(variants))[:_MAX_VARIANTS]


def as_given(X: Variants) -> Variants:
    """Return X as an estimator that is never offloaded gets it."""
    return distinct(
        Data(HOST, x.dtype, x.shape, frame=x.frame) if x.offloaded else x for x in X
    )


def _plan_computing(
    estimator: Any, method: str, X: Variants, around: Surroundings
) -> Plan:
    X = tuple(map(as_offloaded, X))
    decisions = [_decide(estimator, method, x, around) for x in X]
    yield step_for(estimator, method, X, decisions, around)
    pairs = zip(X, decisions, strict=True)
    return distinct(out for pair in pairs for out in _outputs(estimator, method, *pair))


def _outputs(estimator: Any, method: str, X: Data, decision: Decision) -> list[Data]:
    """Return what the output of a step may be."""
    on_host = decision.place is HOST
    sparse, frame = outputs_sparse(estimator, X.sparse), outputs_frames(estimator)
    place = X.place if on_host else decision.place
    if sparse or frame or (on_host and X.offloaded):
        place = HOST
    offloaded = X.offloaded and place is not HOST
    output = Data(
        place,
        "float32" if X.dtype == "float32" else "float64",
        X.shape,
        sparse,
        frame,
        on_host,
        arrived=offloaded,  # else the next step counts its memory, as for an upload
        batch_size=None if on_host else decision.batch_size,
        offloaded=offloaded,
    )
    if len(X.shape) not in (1, 2):
        return [output]
    n_rows, n_columns = X.shape[0], math.prod(X.shape[1:])
    fewest, most = output_widths(estimator, method, n_columns)
    widths = (n_columns, max(n_rows, n_columns)) if most is None else (most, fewest)
    return [output._replace(shape=(n_rows, width)) for width in widths]


def _decide(estimator: Any, method: str, X: Data, around: Surroundings) -> Decision:
    """Return the decision for a method, or for the part of it that needs the host."""
    cls = type(estimator)
    owner = owner_of(cls, method)

    def facts(method: str, owner: type) -> Facts:
        third_party, later = is_third_party(owner), around.later_steps
        return facts_of(estimator, method, owner, third_party, X, around.y, {}, later)

    decision, later = decide(facts(method, owner)), []
    if decision.route is Route.PARTS:
        first, *others = classes.MIXIN_PARTS.get(owner.__name__, ("fit",))
        decision = _decide(estimator, first, X, around)
        # What is fitted on the device is then used there, if it can be.
        for part in others if decision.place is not HOST else ():
            if not _models.supports(unfitted(estimator), part):
                later.append(decide(facts(method, owner_of(cls, part))))
        if method == "fit_transform" and decision.place is not HOST:
            use = Decision(decision.place, decision.reason, route=Route.KERNEL)
            use = with_batches(facts("transform", owner), use)
            decision = max(decision, use, key=lambda d: d.peak_memory or 0)
    elif is_third_party(owner) and traits_of(cls).sklearn_base and not decision.known:
        # It is taken to call the method that it overrides, which may need the host.
        base = next((b for b in cls.__mro__ if _defines(b, method)), None)
        if base is not None:
            later.append(decide(facts(method, base)))
    on_host = (d for d in later if d.place is HOST and d.route is Route.METHOD)
    return next(on_host, decision)


def _defines(cls: type, method: str) -> bool:
    return method in vars(cls) and not is_third_party(cls)


def streams_throughout(steps: Iterator[Step]) -> bool:
    """Tell whether each step of a plan would read X in batches on a device."""
    return all(step.decision.batch_size for step in steps)


def host_throughout(steps: Iterator[Step]) -> Step | None:
    """If no step of a plan works on a device, return the first that sees X."""
    first = None
    for step in steps:
        if step.decision.place is not HOST:
            return None
        first = first or step
    return first
