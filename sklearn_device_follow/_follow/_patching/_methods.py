"""Patch the public methods of every estimator class, present or future."""

import functools
import inspect
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline

from ..._arrays._utils._reversible import replaced, undone_by
from .._composition._entry import applies, follow
from .._execution._call import Method
from .._policy._kinds import (
    PLAIN_CLASSES,
    Kind,
    is_estimator,
    is_third_party,
    sub_estimators,
    traits_of,
)
from .._sklearn_compat import classes
from .._sklearn_compat.patch_targets import function_in, with_function
from ._descriptors import MethodPatch

_USUAL = classes.FITS | classes.PREDICTIONS | classes.TRANSFORMS | {"score"}

# The classes that have been patched. It holds BaseEstimator while patches are in force.
_PATCHED: weakref.WeakSet[type] = weakref.WeakSet()


def intercept(
    method: Method, estimator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Run a patched method. It may have been looked up some time ago."""
    if not applies(method.third_party, estimator):
        return method.function(estimator, *args, **kwargs)
    traits = traits_of(type(estimator))
    if type(estimator) is Pipeline and type(estimator.steps) is list:
        for step in estimator.steps:  # as below, but quickly
            if type(step) is tuple and type(step[-1]) not in PLAIN_CLASSES:
                adopt(step[-1])
    elif not traits.is_plain and traits.kind is not Kind.COMPUTES:
        for part in sub_estimators(estimator, ensembles=False):
            adopt(part)
    return follow(method, estimator, args, kwargs)


def _patch_for(cls: type, name: str, attribute: Any) -> MethodPatch:
    def build() -> Any:
        function = function_in(attribute)
        method = Method(function, name, cls)

        @functools.wraps(function)
        def following_X(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return intercept(method, self, args, kwargs)

        following_X.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        return with_function(attribute, following_X)

    return MethodPatch(
        attribute, build, functools.partial(applies, is_third_party(cls))
    )


# scikit-learn's classes never die, so keeping their patches for next time is free.
_lasting_patch_for = functools.cache(_patch_for)


def _wants_patch(cls: type, name: str, function: Any) -> bool:
    if name[0] == "_" or type(function) is not FunctionType:
        return False
    if function.__code__.co_name == "following_X":  # as by `predict = Ridge.predict`
        return False
    if name in _USUAL or (
        name in classes.METHODS_WITHOUT_X and classes.is_sklearns(cls)
    ):
        return True
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and code.co_varnames[: code.co_argcount][1:2] == ("X",)


def _patch_class(cls: type, again: bool = False) -> None:
    """Patch a class and its bases. ``again`` looks for methods that are new since."""
    for base in cls.__mro__[:-1]:
        if base in _PATCHED and (not again or classes.is_sklearns(base)):
            continue
        _PATCHED.add(base)
        make = _lasting_patch_for if classes.is_sklearns(base) else _patch_for
        for name, attribute in list(vars(base).items()):
            if _wants_patch(base, name, function_in(attribute)):
                setattr(base, name, make(base, name, attribute))


def _unpatch_classes() -> None:
    patched = list(_PATCHED)
    _PATCHED.clear()
    for cls in patched:
        for name, attribute in list(vars(cls).items()):
            if type(attribute) is MethodPatch and name[0] != "_":
                setattr(cls, name, attribute.__wrapped__)


def adopt(estimator: Any) -> None:
    """Patch the class of an estimator that does not derive from ``BaseEstimator``."""
    if not isinstance(estimator, BaseEstimator) and is_estimator(estimator):
        _renew(estimator)


def _renew(estimator: Any) -> bool:
    if estimator is not None and BaseEstimator in _PATCHED:
        _patch_class(type(estimator), again=True)
    return False


def _watch_subclasses(owner: Any) -> Any:
    def __init_subclass__(cls: Any, /, **kwargs: Any) -> None:
        super(owner, cls).__init_subclass__(**kwargs)
        # set_output wraps `transform` as the class is made, and we must come after.
        first = next(b for b in cls.__mro__ if b in (BaseEstimator, TransformerMixin))
        if first is owner and BaseEstimator in _PATCHED:
            _patch_class(cls)

    return replaced(owner, "__init_subclass__", classmethod(__init_subclass__))


@contextmanager
def estimator_methods() -> Iterator[None]:
    """Keep every estimator class patched for the length of a block."""
    # Loading a class that cloudpickle saved by value sets its methods anew. That comes
    # just before an instance's __setstate__ is looked up, so we patch them there.
    setstate = MethodPatch(vars(BaseEstimator)["__setstate__"], tuple, _renew)
    with (
        _watch_subclasses(BaseEstimator),
        _watch_subclasses(TransformerMixin),
        replaced(BaseEstimator, "__setstate__", setstate),
        undone_by(_unpatch_classes),
    ):
        pending = [BaseEstimator]
        while pending:
            cls = pending.pop()
            _patch_class(cls)
            pending += type.__subclasses__(cls)
        yield
