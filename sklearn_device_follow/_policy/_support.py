"""Whether scikit-learn supports a method on a device, and what would make it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._arrays._placement import Placement
from .._sklearn_compat import limits
from .._sklearn_compat.classes import is_learnt, is_sklearns, parameter_choices
from ._kinds import Kind, state_of, traits_of, with_state
from ._third_party import code_of

NO_SUPPORT = "its tags declare no array API support"
_NO_CODE = "scikit-learn has no device code"
_ELSEWHERE = "Put it before the step that moves X, or choose another estimator."


def parameters_of(estimator: Any) -> dict[str, Any]:
    """Return an estimator's parameters, without calling any of its code."""
    return {k: v for k, v in state_of(estimator).items() if not is_learnt(k)}


def _tags_allow(estimator: Any, parameters: dict[str, Any]) -> bool:
    """Ask scikit-learn's own tags, whatever a subclass or an earlier fit would say."""
    cls = type(estimator)
    base = next(b for b in cls.__mro__ if is_sklearns(b) and _has_tags(b))
    try:
        tags = base.__sklearn_tags__(with_state(estimator, parameters))  # type: ignore[attr-defined]
    except (AttributeError, TypeError):  # bad parameters, which the host will report
        return False
    return bool(tags.array_api_support)


def _has_tags(cls: type) -> bool:
    return "__sklearn_tags__" in vars(cls) or cls.__name__ == "BaseEstimator"


def needs(
    estimator: Any, method: str, parameters: Mapping[str, Any], shape: tuple[int, ...]
) -> Iterator[str]:
    """Yield what a method needs of a device, beyond the array API's basics."""
    base = traits_of(type(estimator)).sklearn_base
    for limit in limits.LIMITS.get(getattr(base, "__name__", ""), ()):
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
    parameters: dict[str, Any] | None = None,
) -> str | None:
    """Say why one of scikit-learn's methods cannot run on a device, if it cannot."""
    backend = place._backend
    if ask_tags:
        parameters = parameters or parameters_of(estimator)
        if not _tags_allow(estimator, parameters):
            return NO_SUPPORT
    if backend.lazy:
        # Its code counts on writes through views, and would give wrong values. Needed
        # until https://github.com/scikit-learn/scikit-learn/issues/26724 is settled.
        return "scikit-learn does not support lazy arrays"
    found = needs(estimator, method, parameters or state_of(estimator), shape)
    return _unmet(found, place)


def function_obstacle(
    name: str, arguments: Mapping[str, Any], place: Placement
) -> str | None:
    """Say why one of scikit-learn's functions cannot run on a device, if it cannot."""
    reason = _unmet(limits.function_needs(name, arguments), place)
    return f"{reason} for these arguments" if reason is _NO_CODE else reason


def _unmet(found: Iterable[str], place: Placement) -> str | None:
    backend = place._backend
    for need in found:
        if need == limits.NUMPY:
            return _NO_CODE
        if need == limits.WRITES and backend.immutable:
            return f"scikit-learn assigns into arrays, which {backend.name} forbids"
        if need in backend.missing_operations(place.device):
            return f"it needs {need}, which this device lacks"
    return None


def advice(
    estimator: Any, method: str, place: Placement, shape: tuple[int, ...], reason: str
) -> tuple[str, str]:
    """Return the reason for an obstacle in full, and how to get round it."""
    parameters = parameters_of(estimator)
    base = traits_of(type(estimator)).sklearn_base or type(estimator)
    for name, choices in parameter_choices(base).items():
        working = []
        for choice in choices if name in parameters else ():
            changed = {**parameters, name: choice}
            works = obstacle(estimator, method, place, shape, True, changed) is None
            if works and limits.is_consistent(base.__name__, changed):
                working.append(_spelt(name, choice))
        if working:
            if reason in (NO_SUPPORT, _NO_CODE):
                reason += f" for {_spelt(name, parameters[name])}"
            return reason, f"Use {' or '.join(working)}."
    if reason is _NO_CODE:
        return f"{reason} for these parameters", _ELSEWHERE
    if reason is NO_SUPPORT:
        return reason, _ELSEWHERE
    backend = place._backend
    other = "library, such as torch" if backend.lazy or backend.immutable else "device"
    return reason, f"Put it before the step that moves X, or use another {other}."


def _spelt(name: str, value: Any) -> str:
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value!r:.40}"


def stays_on_host(estimator: Any) -> bool:
    """Tell whether a fitted model computes with scikit-learn's code for NumPy alone."""
    traits = traits_of(type(estimator))
    if traits.kind is not Kind.COMPUTES or traits.sklearn_base is None:
        return False
    if code_of(type(estimator)).sets_support_tag:
        return False
    return not _tags_allow(estimator, state_of(estimator))
