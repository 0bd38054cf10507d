"""Which function stands for which method, and when it may."""

import functools
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from .._sklearn_compat.fitted import attributes_used, is_sklearn_class
from ._call import Call

Function = Callable[[Call], Any]
Condition = Callable[[Any, Mapping[str, Any]], bool]


class _Entry(NamedTuple):
    function: Function
    arrays: tuple[str, ...]
    accepts: frozenset[str]
    when: Condition | None


# Classes go by name, so that importing us imports none of scikit-learn's estimators.
METHODS: dict[str, dict[str, _Entry]] = {}


def register(
    classes: str,
    methods: str,
    arrays: Iterable[str] = (),
    accepts: Iterable[str] = (),
    when: Condition | None = None,
) -> Callable[[Function], Function]:
    """Declare that a function stands for some methods of some classes.

    Parameters
    ----------
    classes, methods : str
        Names, separated by spaces.
    arrays : iterable of str
        The fitted attributes that must be dense numbers in NumPy.
    accepts : iterable of str
        The arguments besides X that are covered.
    when : callable, default=None
        Given the estimator, which may be unfitted, and the arguments, it tells whether
        they are covered.
    """

    def decorate(function: Function) -> Function:
        entry = _Entry(function, tuple(arrays), frozenset(accepts), when)
        for name in classes.split():
            METHODS.setdefault(name, {}).update(dict.fromkeys(methods.split(), entry))
        return function

    return decorate


def covered_class(cls: type) -> type | None:
    """Return the nearest class of scikit-learn's that is registered."""
    for base in cls.__mro__:
        if base.__name__ in METHODS and is_sklearn_class(base):
            return base
    return None


def find(estimator: Any, method: str, arguments: Mapping[str, Any]) -> Function | None:
    """Return the function that does this call on a device, if there is one."""
    cls = covered_class(type(estimator))
    if cls is None or (entry := METHODS[cls.__name__].get(method)) is None:
        return None
    if not entry.accepts.issuperset(arguments) or is_customized(estimator, cls, method):
        return None
    if not all(_is_on_host(getattr(estimator, name, None)) for name in entry.arrays):
        return None
    if entry.when is not None and not entry.when(estimator, arguments):
        return None
    return entry.function


def overrides(estimator: Any, cls: type, names: Set[str]) -> bool:
    """Tell whether the instance, or a class added to ``cls``, defines such a name."""
    added = (base for base in type(estimator).__mro__ if base not in cls.__mro__)
    return any(
        not vars(owner).keys().isdisjoint(names) for owner in (estimator, *added)
    )


def is_customized(estimator: Any, cls: type, method: str) -> bool:
    """Tell whether scikit-learn's version of a method would reach other code."""
    attributes, methods = _dependencies(cls, method)
    if not vars(estimator).keys().isdisjoint(methods):
        return True
    if type(estimator) is cls:
        return False
    order = type(estimator).__mro__
    for position, base in enumerate(order):
        if base in cls.__mro__:
            continue
        if not vars(base).keys().isdisjoint(attributes):
            return True
        # A user's override that comes before `cls` has already run, and called us.
        has_run = position < order.index(cls) and not is_sklearn_class(base)
        if method in vars(base) and not has_run:
            return True
    return False


@functools.cache
def _dependencies(cls: type, method: str) -> tuple[Set[str], Set[str]]:
    """Return the other attributes that a method uses, and which are methods."""
    names = attributes_used(cls, method) - {method}
    return names, {name for name in names if callable(getattr(cls, name, None))}


def _is_on_host(value: Any) -> bool:
    if type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic):
        return value.dtype.kind in "biuf"
    return value is None or isinstance(value, int | float)
