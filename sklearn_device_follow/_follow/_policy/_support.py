"""Whether a method has a device version, and if not, why, in words for its user."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..._arrays._placement import Placement, is_immutable, is_lazy, missing_operations
from .._sklearn_compat import dispatch
from .._sklearn_compat.classes import (
    BOOKKEEPING,
    is_learnt,
    is_sklearns,
    parameter_choices,
)
from ._kinds import Kind, declaration_for, state_of, tags_of, traits_of, with_state

NO_SUPPORT = "it has no device version"


def parameters_of(estimator: Any) -> dict[str, Any]:
    """Return an estimator's parameters, without calling any of its code."""
    return {k: v for k, v in state_of(estimator).items() if not is_learnt(k)}


def unfitted(estimator: Any) -> Any:
    """Return a copy without what an earlier fit has left, which the next replaces."""
    return with_state(estimator, parameters_of(estimator))


def _tags_allow(estimator: Any, parameters: dict[str, Any]) -> bool:
    """Ask scikit-learn's own tags, whatever a subclass or an earlier fit would say."""
    cls = type(estimator)
    base = next(b for b in cls.__mro__ if is_sklearns(b) and _has_tags(b))
    try:
        tags = base.__sklearn_tags__(with_state(estimator, parameters))  # type: ignore[attr-defined]
    except (AttributeError, TypeError):  # bad parameters, which the host will report
        return False
    return bool(tags.array_api_support)


def declares_support(estimator: Any) -> bool:
    """Tell whether a third-party class has itself turned on ``array_api_support``."""
    if not tags_of(estimator).array_api_support:
        return False
    has_parent = traits_of(type(estimator)).sklearn_base is not None
    return not (has_parent and _tags_allow(estimator, parameters_of(estimator)))


def private_override(estimator: Any) -> str | None:
    """Name an undeclared method of a subclass that scikit-learn's code would call."""
    cls, parent = type(estimator), traits_of(type(estimator)).sklearn_base
    if parent is None:
        return None
    for base in cls.__mro__:
        if base in parent.__mro__ or is_sklearns(base) or declaration_for(cls, base):
            continue
        for name, value in vars(base).items():
            is_private = name[0] == "_" and not name.endswith("__") and callable(value)
            if is_private and name not in BOOKKEEPING and hasattr(parent, name):
                return name
    return None


def _has_tags(cls: type) -> bool:
    return "__sklearn_tags__" in vars(cls) or cls.__name__ == "BaseEstimator"


def needs(
    estimator: Any, method: str, parameters: Mapping[str, Any], shape: tuple[int, ...]
) -> Iterator[str]:
    """Yield what a method needs of a device, beyond the array API's basics."""
    base = traits_of(type(estimator)).sklearn_base
    for limit in dispatch.LIMITS.get(getattr(base, "__name__", ""), ()):
        try:
            if method in limit.methods and limit.when(parameters, shape):
                yield limit.need
        except (KeyError, ValueError):  # a subclass without it, or a bad value
            continue


def obstacle(
    estimator: Any,
    method: str,
    place: Placement,
    shape: tuple[int, ...],
    ask_tags: bool = True,
) -> str | None:
    """Say why one of scikit-learn's methods cannot run on a device, if it cannot."""
    if ask_tags and not _tags_allow(estimator, parameters_of(estimator)):
        return NO_SUPPORT
    if is_lazy(place):
        # Its code counts on writes through views, and would give wrong values. Needed
        # until https://github.com/scikit-learn/scikit-learn/issues/26724 is settled.
        return "scikit-learn does not support lazy arrays"
    found = needs(estimator, method, state_of(estimator), shape)
    return _unmet(found, place)


def only_the_library_hinders(
    estimator: Any, method: str, shape: tuple[int, ...]
) -> bool:
    """Tell whether a method runs on a device that has all of the array API."""
    found = needs(estimator, method, state_of(estimator), shape)
    return (
        _tags_allow(estimator, parameters_of(estimator)) and dispatch.NUMPY not in found
    )


def function_obstacle(
    name: str, arguments: Mapping[str, Any], place: Placement
) -> str | None:
    """Say why one of scikit-learn's functions cannot run on a device, if it cannot."""
    reason = _unmet(dispatch.function_needs(name, arguments), place)
    return f"{reason} for these arguments" if reason is NO_SUPPORT else reason


def _unmet(found: Iterable[str], place: Placement) -> str | None:
    for need in found:
        if need == dispatch.NUMPY:
            return NO_SUPPORT
        if need == dispatch.WRITES and is_immutable(place):
            return f"scikit-learn assigns into arrays, which {place.namespace} forbids"
        if need in missing_operations(place):
            return f"it needs {need}, which this device lacks"
    return None


def other_solvers(estimator: Any) -> Iterator[tuple[str, Any]]:
    """Yield each parameter and value that computes the same model in another way."""
    parameters = parameters_of(estimator)
    base = traits_of(type(estimator)).sklearn_base or type(estimator)
    for name, choices in parameter_choices(base).items():
        for choice in choices if name in parameters else ():
            if dispatch.keeps_the_model(base.__name__, parameters, name, choice):
                yield name, choice


def stays_on_host(estimator: Any) -> bool:
    """Tell whether a fitted model computes with scikit-learn's code for NumPy alone."""
    traits = traits_of(type(estimator))
    if traits.kind is not Kind.COMPUTES or traits.sklearn_base is None:
        return False
    if declares_support(estimator):
        return False
    return not _tags_allow(estimator, state_of(estimator))


def lack_of_memory(needed: int | None, free: int | None) -> tuple[str, str]:
    """Return the reason and the remedy for a fallback that saves memory."""
    reason = "the device ran out of memory"
    if needed is not None:
        amount = "over" if free is not None and needed <= free else "about"
        needed = max(needed, free or 0)
        reason += f": it needs {amount} {needed:,} bytes"
    if free is not None:
        reason += f"{':' if needed is None else ', and'} {free:,} bytes are free"
    return reason, "Free some of the device's memory, or use a device that has more."


def advice_for_third_party(estimator: Any, owner: type, method: str) -> str:
    """Return the remedy for a third party's method that has failed on a device."""
    on_host = (
        f'If it needs NumPy, register_estimator({owner.__name__}, runs_on="host") '
        "spares the trial."
    )
    if declares_support(estimator) or declaration_for(type(estimator), owner):
        return on_host
    declare = (
        "declare support with the tag array_api_support, so that validate_data leaves "
        "X on its device."
    )
    code = getattr(inspect.unwrap(getattr(owner, method, len)), "__code__", None)
    if {"move_to", "move_labels_to"}.isdisjoint(getattr(code, "co_names", ())):
        return f"If it is written for device arrays, {declare} {on_host}"
    return f"Since it moves its own arrays, {declare}"
