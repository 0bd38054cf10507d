"""Warn of a pipeline that moves X while nothing makes its steps follow."""

from collections.abc import Iterable, Iterator
from typing import Any

from .._arrays._placement import HOST, Placement
from .._execution._context import CONTEXT, is_following, users_dispatch
from .._execution._fallback import WARNED
from .._policy._kinds import (
    Kind,
    is_estimator,
    is_third_party,
    owner_of,
    sub_estimators,
    tags_of,
    traits_of,
)
from .._policy._third_party import code_of
from .._sklearn_compat.export import steps_to_come
from .._transfers._callers import warn_user


def warn_if_unfollowed(place: Placement) -> None:
    """In the fit of a MoveTo, warn once for each class that will need NumPy's X."""
    if place is HOST or CONTEXT.get() or is_following() or users_dispatch():
        return
    cls = _first_to_need_numpy(steps_to_come())
    if cls is None or (key := (cls.__qualname__, "unfollowed")) in WARNED:
        return
    warn_user(
        f"MoveTo sends X to {place}, but nothing makes the later steps follow it. "
        f"{cls.__name__} will read X with NumPy, which is possible for an array in the "
        "CPU's memory and fails for one on a GPU. Wrap the pipeline, as in "
        "FollowXTransformer(pipeline), or call set_config(y_follows_X=True).",
        UserWarning,
    )
    WARNED.add(key)


def _first_to_need_numpy(steps: Iterable[Any]) -> type | None:
    for step in _flattened(steps):
        cls = type(step)
        kind = traits_of(cls).kind
        if kind in (Kind.MOVER, Kind.WRAPPER):
            break
        if kind is Kind.FUNCTION:
            continue
        if not is_third_party(owner_of(cls, "fit")):
            return cls
        code = code_of(cls)
        if code.validates and not code.uses_array_api:
            return cls
        if not (code.sets_support_tag and tags_of(step).array_api_support):
            break  # we cannot tell where this step puts its output
    return None


def _flattened(steps: Iterable[Any]) -> Iterator[Any]:
    for step in filter(is_estimator, steps):
        if traits_of(type(step)).kind in (Kind.PIPELINE, Kind.FROZEN):
            yield from _flattened(sub_estimators(step))
        else:
            yield step
