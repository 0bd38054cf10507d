"""What kind of estimator this is, and whether it can work on a device."""

import enum
import inspect
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import get_tags

from . import _internals

_NESTING_PARAMETERS = frozenset({"estimator", "estimators", "regressor", "init"})


class Role(enum.Enum):
    """How an estimator takes part. Ours declare it as ``_follow_role``."""

    COMPUTES = enum.auto()  # X and the targets must be in one place
    APPLIES = enum.auto()  # FunctionTransformer: the user's function, on X alone
    PIPELINE = enum.auto()
    UNION = enum.auto()
    DRIVER = enum.auto()
    FROZEN = enum.auto()
    MOVER = enum.auto()
    WRAPPER = enum.auto()


class Traits(NamedTuple):
    """What holds for every instance of a class."""

    role: Role
    native: bool  # scikit-learn's own, so its tags can be believed when they deny
    leaf: bool  # native, and takes no estimator of the user's
    is_search: bool
    optional_y: bool


_TRAITS: weakref.WeakKeyDictionary[type, Traits] = weakref.WeakKeyDictionary()


def traits_of(cls: type) -> Traits:
    """Return the traits of an estimator class."""
    traits = _TRAITS.get(cls)
    if traits is None:
        traits = _TRAITS[cls] = _find_traits(cls)
    return traits


def is_native(thing: Any) -> bool:
    """Tell whether a class or function belongs to scikit-learn proper."""
    module = thing.__module__
    return bool(module.startswith("sklearn.") and ".tests." not in module)


def _parameters(function: Any) -> Any:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def _find_traits(cls: type) -> Traits:
    bases = {base.__name__ for base in cls.__mro__ if is_native(base)}
    native, is_search = is_native(cls), _internals.SEARCH in bases
    if hasattr(cls, "_follow_role"):
        role = cls._follow_role
    elif _internals.PIPELINE in bases:
        role = Role.PIPELINE
    elif bases.intersection(_internals.UNIONS):
        role = Role.UNION
    elif is_search or (native and bases.intersection(_internals.DRIVERS)):
        role = Role.DRIVER
    elif "FrozenEstimator" in bases:
        role = Role.FROZEN
    elif "FunctionTransformer" in bases and native:
        role = Role.APPLIES
    else:
        role = Role.COMPUTES
    nests = issubclass(cls, MetaEstimatorMixin) or bool(
        _NESTING_PARAMETERS.intersection(_parameters(cls))
    )
    y = _parameters(getattr(cls, "fit", None)).get("y")
    leaf = native and role is Role.COMPUTES and not nests
    return Traits(role, native, leaf, is_search, y is not None and y.default is None)


def tags_of(estimator: Any) -> Any:
    """Return an estimator's tags, or the defaults if it has none."""
    try:
        return get_tags(estimator)
    except (AttributeError, TypeError):
        return get_tags(BaseEstimator())


def is_estimator(value: Any) -> bool:
    """Tell whether a value is an estimator, as opposed to data or a class."""
    return hasattr(type(value), "fit")


def parts_of(estimator: Any) -> Iterator[Any]:
    """Yield the estimators that one holds directly, alone or in lists of steps."""
    for value in getattr(estimator, "__dict__", {}).values():
        if type(value) is list or type(value) is tuple:
            for item in value:
                if type(item) is tuple and len(item) > 1:
                    item = item[1]
                if not is_estimator(item) and not isinstance(item, str | None):
                    break
                if is_estimator(item):
                    yield item
        elif is_estimator(value):
            yield value


def holds_wrapper(estimator: Any, _seen: frozenset[int] = frozenset()) -> bool:
    """Tell whether an estimator is, or holds, a ``FollowXTransformer``."""
    if not is_estimator(estimator) or id(estimator) in _seen:
        return False
    seen = _seen | {id(estimator)}
    return traits_of(type(estimator)).role is Role.WRAPPER or any(
        holds_wrapper(part, seen) for part in parts_of(estimator)
    )


def denies_devices(estimator: Any) -> bool:
    """Tell whether this is a scikit-learn estimator whose tags deny array API input."""
    traits = traits_of(type(estimator))
    return (
        traits.native
        and traits.role is Role.COMPUTES
        and not tags_of(estimator).array_api_support
    )


def host_only_entry(estimator: Any) -> Any:
    """If nothing in an estimator could work on a device, return its first part."""
    role = traits_of(type(estimator)).role
    if role is Role.COMPUTES:
        return estimator if denies_devices(estimator) else None
    entries: list[Any] = []
    if role is Role.PIPELINE:
        entries = list(parts_of(estimator))
    elif role in (Role.DRIVER, Role.FROZEN, Role.WRAPPER):
        state = vars(estimator)
        entries = [state.get("estimator"), state.get("regressor")]
        if isinstance(state.get("estimators"), list):
            entries += [pair[-1] for pair in state["estimators"] if type(pair) is tuple]
    found = [host_only_entry(entry) for entry in entries if is_estimator(entry)]
    return found[0] if found and all(e is not None for e in found) else None
