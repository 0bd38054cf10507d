"""Foretell the decisions of a call, step by step, without running anything."""

import itertools
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from sklearn.base import clone

from .. import _kernels
from .._arrays._placement import HOST
from .._policy._decision import decide, decide_move
from .._policy._facts import Data, Decision, Route
from .._policy._gathering import facts_of
from .._policy._kinds import (
    Kind,
    calls_super,
    is_estimator,
    is_third_party,
    kind_of,
    owner_of,
    state_of,
    traits_of,
)
from .._sklearn_compat import classes
from .._sklearn_compat.patch_targets import resolve

_MAX_CANDIDATES = 256
_MAX_DEPTH = 50
_EACH_FOLD = (
    "The steps before it are fitted on the host for each fold, so X is uploaded for "
    "each fold too. To upload it once, put the search after MoveTo, as the last step."
)
_HOST_STEP_IN_FOLDS = (
    "Its output differs for each fold, so each is uploaded. To upload once, put this "
    "step first, then MoveTo, then the search."
)


class Step(NamedTuple):
    """One call that a plan foretells."""

    name: str
    estimator: Any
    method: str
    decision: Decision


class _Where(NamedTuple):
    """What a step's surroundings add to its own facts."""

    y: Any = None
    name: str | None = None
    in_folds: bool = False  # it is fitted again for each fold of a search
    preprocessed: bool = False  # and its X is then no mere selection of rows
    depth: int = 0


# A plan yields its steps, and returns what is known of its output.
Plan = Generator[Step, None, Data]


def plan(estimator: Any, method: str, X: Data, y: Any = None) -> Plan:
    """Yield the calls that a method would make of estimators that compute."""
    return _plan(estimator, method, X, _Where(y))


def plan_folds(estimator: Any, grids: list[Any], X: Data, y: Any = None) -> Plan:
    """Yield the calls of cross-validation, for each candidate of some grids."""
    return _plan_folds(estimator, grids, "fit", X, _Where(y))


def _kind(estimator: Any, method: str) -> Kind:
    cls = type(estimator)
    owner = owner_of(cls, method)
    kind = kind_of(cls, owner, method, is_third_party(owner))
    is_subclass = kind is Kind.COMPUTES and traits_of(cls).kind is not Kind.COMPUTES
    # A subclass of a meta-estimator presumably calls super().
    return kind_of(cls, owner, method, False) if is_subclass else kind


def _plan(estimator: Any, method: str, X: Data, where: _Where) -> Plan:
    if where.depth > _MAX_DEPTH:
        raise ValueError(
            f"estimator is nested over {_MAX_DEPTH} deep, or holds itself. Flatten it."
        )
    if method == "fit_transform" and not hasattr(estimator, method):
        method = "fit_resample" if hasattr(estimator, "fit_resample") else "fit"
    inside = where._replace(depth=where.depth + 1)
    kind, state = _kind(estimator, method), state_of(estimator)
    if kind is Kind.PIPELINE:
        return (yield from _plan_pipeline(estimator, method, X, inside))
    if kind is Kind.WRAPPER:
        inner = estimator.estimator if method in classes.FITS else estimator._active
        return (yield from _plan(inner, method, X, inside._replace(name=None)))
    if kind is Kind.FROZEN:
        inner = state["estimator"]
        if method in classes.FITS:  # it is not fitted again, so what matters is its use
            method = "transform" if hasattr(inner, "transform") else "predict"
        return (yield from _plan(inner, method, X, inside._replace(name=None)))
    if kind is Kind.UNION:
        return (
            yield from _plan_union(estimator, method, X, inside._replace(name=None))
        )
    if kind is Kind.META:
        yield from _plan_meta(estimator, method, X, inside._replace(name=None))
        return X._replace(on_host=True)
    if kind is Kind.MOVER:
        return (yield from _plan_mover(estimator, method, X, where))
    return (yield from _plan_computing(estimator, method, X, where))


def _plan_pipeline(pipeline: Any, method: str, X: Data, where: _Where) -> Plan:
    steps = [(name, step) for name, step in pipeline.steps if is_estimator(step)]
    for position, (name, step) in enumerate(steps):
        call = step_method(method, is_last=step is pipeline.steps[-1][1])
        here = where._replace(
            name=name,
            preprocessed=where.preprocessed or (where.in_folds and position > 0),
        )
        X = yield from _plan(step, call, X, here)
    return X


def step_method(method: str, is_last: bool) -> str:
    """Return the method that a pipeline's method calls on a step."""
    if is_last:
        return method
    return "fit_transform" if method in classes.FITS else "transform"


def _plan_union(union: Any, method: str, X: Data, where: _Where) -> Plan:
    state = state_of(union)
    listed = next((state[k] for k in classes.BRANCH_PARAMETERS if k in state), ())
    place, sparse = X.place, False
    here = where._replace(preprocessed=where.in_folds)
    for branch in [*(entry[1] for entry in listed), state.get("remainder")]:
        if is_estimator(branch):
            call = method if "transformer_list" in state else step_method(method, False)
            output = yield from _plan(branch, call, X._replace(on_host=False), here)
            place = output.place if place is HOST else place
            # A ColumnTransformer goes by the density, which only a fit can tell.
            sparse |= output.sparse and "sparse_threshold" not in state
    frame = classes.outputs_frames(union)
    return Data(HOST if sparse or frame else place, None, X.shape, sparse, frame)


def _plan_meta(meta: Any, method: str, X: Data, where: _Where) -> Plan:
    state, traits = state_of(meta), traits_of(type(meta))
    base = getattr(traits.sklearn_base, "__name__", "")
    if method not in classes.FITS:  # its parts are fitted copies, and it relays to them
        best = state.get("best_estimator_")
        if best is not None:
            yield from _plan(best, method, X, where)
        return X
    grids = [state.get(key) for key in classes.GRID_PARAMETERS]
    names = (*classes.X_CONSUMERS, *classes.TARGET_CONSUMERS)
    for name in names if traits.kind is Kind.META else list(state):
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
                yield from _plan_folds(part, grids, "fit", X, where, "cv" in state)
    return X


def _plan_folds(
    estimator: Any,
    grids: list[Any],
    method: str,
    X: Data,
    where: _Where,
    folds: bool = True,
) -> Plan:
    where = where._replace(in_folds=where.in_folds or folds)
    for choices in _candidates(grids):
        candidate = estimator
        if choices:
            with suppress(TypeError, ValueError):  # for the search itself to explain
                candidate = clone(estimator).set_params(**clone(choices, safe=False))
        yield from _plan(candidate, method, X, where)
    return X


def _candidates(grids: list[Any]) -> Iterator[dict[str, Any]]:
    """Yield the combinations of those listed values that could change a decision."""
    flat = [g for grid in grids for g in (grid if isinstance(grid, list) else [grid])]
    for grid in [g for g in flat if isinstance(g, Mapping)] or [{}]:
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


def _plan_mover(step: Any, method: str, X: Data, where: _Where) -> Plan:
    place, dtype = step._destination(X.place)
    decision = decide_move(X, place, step.densify)
    if where.preprocessed and X.place is HOST and decision.place is not HOST:
        decision = decision._replace(remedy=_EACH_FOLD)
    yield Step(where.name or type(step).__name__, step, method, decision)
    sparse = X.sparse and not step.densify
    return Data(decision.place, dtype or X.dtype, X.shape, sparse, X.frame)


def _plan_computing(estimator: Any, method: str, X: Data, where: _Where) -> Plan:
    decision = _decide(estimator, method, X, where.y)
    on_host = decision.place is HOST
    refitted = where.in_folds and decision.fallback and method == "fit_transform"
    if refitted and not _kernels.transform_equals_fit_transform(estimator):
        decision = decision._replace(remedy=_HOST_STEP_IN_FOLDS)
    yield Step(where.name or type(estimator).__name__, estimator, method, decision)
    sparse = classes.outputs_sparse(estimator, X.sparse)
    frame = classes.outputs_frames(estimator)
    place = HOST if sparse or frame else X.place if on_host else decision.place
    return Data(place, decision.dtype or X.dtype, X.shape, sparse, frame, on_host)


def _decide(estimator: Any, method: str, X: Data, y: Any) -> Decision:
    cls = type(estimator)
    owner = owner_of(cls, method)
    decision = _decide_for(estimator, method, owner, X, y)
    later = []
    if decision.route is Route.PARTS:
        parts = classes.MIXIN_PARTS[owner.__name__]
        decision = _decide(estimator, parts[0], X, y)
        # What is fitted on the device is then used there, if it can be.
        for part in parts[1:] if decision.place is not HOST else ():
            if not _kernels.supports(estimator, part):
                later.append(_decide_for(estimator, method, owner_of(cls, part), X, y))
    elif is_third_party(owner) and traits_of(cls).sklearn_base and not decision.known:
        # What it overrides may well need the host.
        base = next((b for b in cls.__mro__ if _defines(b, method)), None)
        if base is not None and calls_super(owner, method):
            later.append(_decide_for(estimator, method, base, X, y))
    on_host = (d for d in later if d.place is HOST and d.route is Route.METHOD)
    return next(on_host, decision)


def _defines(cls: type, method: str) -> bool:
    return method in vars(cls) and not is_third_party(cls)


def _decide_for(estimator: Any, method: str, owner: type, X: Data, y: Any) -> Decision:
    return decide(facts_of(estimator, method, owner, is_third_party(owner), X, y, {}))


def starts_on_host(estimator: Any, method: str, X: Data, y: Any) -> bool:
    """Tell whether an estimator would bring a device X to the host before any use."""
    kind = _kind(estimator, method)
    if kind is Kind.PIPELINE and estimator.memory is None:
        for _, step in estimator.steps:
            if is_estimator(step):
                is_last = step is estimator.steps[-1][1]
                return starts_on_host(step, step_method(method, is_last), X, y)
    if kind in (Kind.UNION, Kind.PIPELINE, Kind.MOVER):
        return False
    return host_throughout(plan(estimator, method, X, y)) is not None


def host_throughout(steps: Iterator[Step]) -> Step | None:
    """If no step of a plan works on a device, return the first that sees X."""
    first = None
    for step in steps:
        if step.decision.place is not HOST:
            return None
        first = first or step
    return first
