"""Foretell the decisions of a call, step by step, without running anything.

One walk goes down the estimators. Each gets a description of its X, yields a ``Step``
for each call that would compute, and returns a description of its output.
"""

import itertools
import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from sklearn.base import clone

from ..._arrays._placement import HOST, Placement
from ..._arrays._utils._reversible import assigned
from .._hooks import SEARCH, Search, accelerator
from .._policy._decision import decide, decide_move
from .._policy._facts import Data, Decision, Facts, Route, Unknown, describe, facts_of
from .._policy._kinds import (
    Kind,
    is_estimator,
    is_third_party,
    kind_of,
    owner_of,
    state_of,
    step_calls,
    traits_of,
)
from .._policy._moving_steps import destination, may_move_X
from .._policy._support import unfitted
from .._sklearn_compat import classes
from .._sklearn_compat.outputs import (
    branches_of,
    output_width,
    outputs_frames,
    outputs_sparse,
)
from .._sklearn_compat.patch_targets import resolve

_MAX_DEPTH = 50
_MAX_CANDIDATES = 256
_FOR_EACH_FOLD = "it moves each fold there, since the steps before it differ for each"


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
    preprocessed: bool = False  # and so is an earlier step, so folds share no upload
    depth: int = 0
    # Where a step of the user's is taken to move a host X, unless its fit has told.
    assumed_move: Placement | None = None


Plan = Generator[Step, None, Data]


def plan(estimator: Any, method: str, X: Data, around: Surroundings) -> Plan:
    """Yield the calls that a method would make of estimators that compute."""
    if around.depth > _MAX_DEPTH:
        raise ValueError(
            f"estimator is nested over {_MAX_DEPTH} deep, or holds itself. Flatten it."
        )
    if method == "fit_transform" and not hasattr(estimator, method):
        method = "fit_resample" if hasattr(estimator, "fit_resample") else "fit"
    kind, fits = planned_kind(estimator, method), method in classes.FITS
    around = around._replace(depth=around.depth + 1)
    if kind is Kind.WRAPPER:
        inner = estimator.estimator if fits else estimator._active
        return plan(inner, method, X, around._replace(name=None))
    if kind is Kind.FROZEN:  # it is not fitted again, so what matters is its use
        inner = state_of(estimator)["estimator"]
        use = "transform" if hasattr(inner, "transform") else "predict"
        return plan(inner, use if fits else method, X, around._replace(name=None))
    return _WALKS.get(kind, _computing)(estimator, method, X, around)


def planned_kind(estimator: Any, method: str) -> Kind:
    """Return an estimator's kind. A subclass is taken to call ``super()``."""
    cls = type(estimator)
    owner = owner_of(cls, method)
    kind = kind_of(estimator, owner, method, is_third_party(owner))
    is_subclass = kind is Kind.COMPUTES and traits_of(cls).kind is not Kind.COMPUTES
    return kind_of(estimator, owner, method, False) if is_subclass else kind


def _step(
    estimator: Any, method: str, X: Data, decision: Decision, around: Surroundings
) -> Step:
    if X.unknown and decision.place is not HOST:
        reason = f"{decision.reason}, but {X.unknown.value}"
        decision = decision._replace(reason=reason, peak_memory=None)
    name, n_rows = around.name or type(estimator).__name__, (*X.shape, 0)[0]
    return Step(name, estimator, method, decision, decision.batches(n_rows))


def _as_given(X: Data) -> Data:
    """Return X as an estimator that only hands it on gets it."""
    return X._replace(staging=None) if X.place is HOST else X


def _given_by(decision: Decision, output: Data) -> Data:
    return decision.offer.describe_output(output) if decision.offer else output


def _computing(estimator: Any, method: str, X: Data, around: Surroundings) -> Plan:
    decision = _decide(estimator, method, X, around)
    yield _step(estimator, method, X, decision, around)
    on_host = decision.place is HOST
    sparse, frame = outputs_sparse(estimator, X.sparse), outputs_frames(estimator)
    n_columns = math.prod(X.shape[1:])
    width = output_width(estimator, method, n_columns)
    output = Data(
        HOST if sparse or frame else X.place if on_host else decision.place,
        "float32" if X.dtype == "float32" else "float64",
        (X.shape[0], width or n_columns) if len(X.shape) in (1, 2) else X.shape,
        sparse,
        frame,
        on_host,
        arrived=False,  # so the next step counts its memory, as for an upload
        unknown=X.unknown or (None if width else Unknown.WIDTH),
    )
    if output.place is HOST and not (sparse or frame) and may_move_X(estimator):
        is_known = method not in classes.FITS and "n_features_in_" in state_of(
            estimator
        )
        if place := destination(estimator) if is_known else around.assumed_move:
            return output._replace(place=place, on_host=False, arrived=True)
    return _given_by(decision, output)


def _decide(estimator: Any, method: str, X: Data, around: Surroundings) -> Decision:
    """Return the decision for a method, or for the part of it that needs the host."""
    cls = type(estimator)
    owner = owner_of(cls, method)

    def facts(method: str, owner: type) -> Facts:
        third_party, later = is_third_party(owner), around.later_steps
        y = {"y": around.y} if method in classes.FITS else {}
        return facts_of(estimator, method, owner, third_party, X, around.y, y, later)

    decision, later = decide(facts(method, owner)), []
    if decision.route is Route.PARTS:
        first, *others = classes.MIXIN_PARTS.get(owner.__name__, ("fit",))
        if not (inner := _decide(estimator, first, X, around)).is_trivial:
            decision = inner
        # What is fitted on the device is then used there, if it can be.
        hooks = accelerator(decision.place)
        for part in others if decision.place is not HOST else ():
            if not hooks.covers(unfitted(estimator), part):
                later.append(decide(facts(method, owner_of(cls, part))))
        if method == "fit_transform" and decision.place is not HOST:
            both = hooks.offer_transform(facts("transform", owner), decision)
            decision = both or decision
    elif is_third_party(owner) and traits_of(cls).sklearn_base and not decision.known:
        # It is taken to call the method that it overrides, which may need the host.
        base = next((b for b in cls.__mro__ if _defines(b, method)), None)
        if base is not None:
            later.append(decide(facts(method, base)))
    on_host = (d for d in later if d.place is HOST and d.route is Route.METHOD)
    return next(on_host, decision)


def _defines(cls: type, method: str) -> bool:
    return method in vars(cls) and not is_third_party(cls)


def _mover(step: Any, method: str, X: Data, around: Surroundings) -> Plan:
    X = _as_given(X)
    place, dtype = step._destination(X.place)
    X = X._replace(dtype=dtype or X.dtype)
    decision = decide_move(X, place, step.densify)
    if around.preprocessed and X.place is HOST and decision.place is not HOST:
        decision = decision._replace(reason=_FOR_EACH_FOLD)
    if step.densify and X.unknown is Unknown.SPARSITY:
        X = X._replace(unknown=Unknown.WIDTH)
    elif X.unknown is Unknown.SPARSITY:
        decision = decision._replace(remedy="Use MoveTo(..., densify=True).")
    yield _step(step, method, X, decision, around)
    output = X._replace(
        place=decision.place,
        sparse=X.sparse and not step.densify,
        on_host=False,
        arrived=X.arrived and X.place is decision.place,
        staging=None,
    )
    return _given_by(decision, output)


def _pipeline(pipeline: Any, method: str, X: Data, around: Surroundings) -> Plan:
    calls = step_calls(pipeline, method)
    for position, (name, step, step_method) in enumerate(calls):
        here = around._replace(
            name=name,
            later_steps=tuple(call[1:] for call in calls[position + 1 :]),
            values=None if position else around.values,
            preprocessed=around.preprocessed or (around.in_folds and position > 0),
        )
        X = yield from plan(step, step_method, X, here)
    return X


def _union(union: Any, method: str, X: Data, around: Surroundings) -> Plan:
    X, blocks = _as_given(X)._replace(on_host=False), []
    if "transformer_list" not in state_of(union):
        method = "fit_transform" if method in classes.FITS else "transform"
    here = around._replace(name=None, later_steps=(), preprocessed=around.in_folds)
    for branch, width, values in branches_of(union, X.shape, around.values):
        block = X._replace(shape=(*X.shape[:1], width)) if width else X
        if values is not None:
            block = block._replace(dtype=describe(values, HOST).dtype)
        if is_estimator(branch):
            block = yield from plan(branch, method, block, here._replace(values=values))
        blocks.append(_as_given(block))
    unknown = next((block.unknown for block in blocks if block.unknown), None)
    sparse, frame = any(block.sparse for block in blocks), outputs_frames(union)
    if sparse and (threshold := state_of(union).get("sparse_threshold")) is not None:
        sparse, unknown = False, Unknown.SPARSITY if threshold else unknown
    places = (block.place for block in (X, *blocks) if block.place is not HOST)
    place = HOST if sparse or frame else next(places, HOST)
    dtype = "float32" if all(b.dtype == "float32" for b in blocks) else "float64"
    width = sum(block.shape[-1] for block in blocks if block.shape)
    shape = (X.shape[0], width) if X.shape else ()
    return Data(
        place, dtype, shape, sparse, frame, arrived=place is HOST, unknown=unknown
    )


def _meta(meta: Any, method: str, X: Data, around: Surroundings) -> Plan:
    state, traits = state_of(meta), traits_of(type(meta))
    base = getattr(traits.sklearn_base, "__name__", "")
    X, around = _as_given(X), around._replace(name=None, later_steps=())
    names: Any = (*classes.X_CONSUMERS, *classes.TARGET_CONSUMERS)
    if method not in classes.FITS:  # its parts are fitted copies, and it relays to them
        names = ()
        best = state.get(
            "best_estimator_", state["estimator"] if traits.is_search else None
        )
        if best is not None:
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
    return X._replace(on_host=True)


def plan_candidates(
    estimator: Any,
    grids: list[Any],
    X: Data,
    around: Surroundings,
    in_folds: bool = True,
) -> Iterator[Step]:
    """Yield the calls of a fit, for each candidate of some grids."""
    around = around._replace(in_folds=around.in_folds or in_folds)
    search = Search(flattened(grids))
    for choices in _candidates(grids):
        candidate = estimator
        if choices:
            with suppress(TypeError, ValueError):  # for the search itself to explain
                candidate = clone(estimator).set_params(**clone(choices, safe=False))
        with assigned(SEARCH, search):
            steps = list(plan(candidate, "fit", X, around))
        yield from steps


def flattened(grids: list[Any]) -> list[Mapping[str, Any]]:
    """Return the dicts in some parameters of a search, each a dict or a list."""
    flat = [g for grid in grids for g in (grid if isinstance(grid, list) else [grid])]
    return [grid for grid in flat if isinstance(grid, Mapping)]


def _candidates(grids: list[Any]) -> Iterator[dict[str, Any]]:
    """Yield the combinations of those listed values that could change a decision."""
    for grid in flattened(grids) or [{}]:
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


_WALKS = {
    Kind.MOVER: _mover,
    Kind.PIPELINE: _pipeline,
    Kind.UNION: _union,
    Kind.META: _meta,
}


def host_throughout(steps: Iterator[Step]) -> Step | None:
    """If no step of a plan works on a device, return the first that sees X."""
    first = None
    for step in steps:
        if step.decision.place is not HOST:
            return None
        first = first or step
    return first
