"""Stand in front of the public methods of every estimator class, present or future."""

import functools
import inspect
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from sklearn.base import BaseEstimator, TransformerMixin

from .._reversible import replaced
from ._calls import FITS, PREDICTIONS, TRANSFORMS, Method
from ._internals import Function, function_in, with_function
from ._rule import applies, follow
from ._traits import Role, is_estimator, is_native, parts_of, traits_of

_USUAL = FITS | PREDICTIONS | TRANSFORMS | {"score"}
# scikit-learn's methods that use the fitted arrays, or an array not called X.
_WITHOUT_X = frozenset(
    {
        "correct_covariance",
        "error_norm",
        "get_covariance",
        "get_precision",
        "get_submatrix",
        "gibbs",
        "log_marginal_likelihood",
        "restrict",
        "reweight_covariance",
        "sample",
        "sparsify",
    }
)

_HOOKED: weakref.WeakSet[type] = weakref.WeakSet()
_NATIVE_HOOKS: dict[type, dict[str, tuple[Any, Any]]] = {}
_installed = False


def intercept(
    method: Method, estimator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Run a hooked method, under the rule if that applies."""
    if not applies(estimator, args, kwargs):
        return method.function(estimator, *args, **kwargs)
    traits = traits_of(type(estimator))
    if traits.role is Role.PIPELINE and isinstance(estimator.steps, list):
        for step in estimator.steps:  # as below, but quickly
            if type(step) is tuple and not isinstance(step[-1], BaseEstimator):
                adopt(step[-1])
    elif traits.role is not Role.COMPUTES:
        for part in parts_of(estimator):
            adopt(part)
    return follow(method, estimator, traits, args, kwargs)


def _hook(function: Function, name: str) -> Function:
    method = Method(function, name)

    # cloudpickle sends a script's classes by value, hooks included, so this refers
    # to nothing but an importable function.
    @functools.wraps(function)
    def following_X(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return intercept(method, self, args, kwargs)

    return following_X


def _is_hook(function: Any) -> bool:
    return type(function) is FunctionType and function.__code__.co_name == "following_X"


def _wants_hook(cls: type, name: str, function: Any) -> bool:
    if name[0] == "_" or type(function) is not FunctionType or _is_hook(function):
        return False
    if name in _USUAL or (name in _WITHOUT_X and is_native(cls)):
        return True
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and code.co_varnames[: code.co_argcount][1:2] == ("X",)


def _hooks_for(cls: type) -> dict[str, tuple[Any, Any]]:
    """Return each method that a class defines, and its replacement."""
    hooks = _NATIVE_HOOKS.get(cls)
    if hooks is None or any(
        vars(cls).get(n) is not old for n, (old, _) in hooks.items()
    ):
        hooks = {
            name: (attribute, with_function(attribute, _hook(function, name)))
            for name, attribute in list(vars(cls).items())
            if _wants_hook(cls, name, function := function_in(attribute))
        }
        if is_native(cls):  # these never die, so keeping them costs nothing
            _NATIVE_HOOKS[cls] = hooks
    return hooks


def _hook_class(cls: type) -> None:
    for base in cls.__mro__[:-1]:
        if base not in _HOOKED:
            _HOOKED.add(base)
            for name, (_, hook) in _hooks_for(base).items():
                setattr(base, name, hook)


def _unhook_class(cls: type) -> None:
    originals = _NATIVE_HOOKS.get(cls, {})
    for name, attribute in list(vars(cls).items()):
        if name in originals:
            if attribute is originals[name][1]:
                setattr(cls, name, originals[name][0])
        elif _is_hook(function := function_in(attribute)):
            setattr(cls, name, with_function(attribute, function.__wrapped__))


def adopt(estimator: Any) -> None:
    """Include a class that does not derive from ``BaseEstimator`` in the hooks."""
    if (
        _installed
        and not isinstance(estimator, BaseEstimator)
        and is_estimator(estimator)
    ):
        _hook_class(type(estimator))


def _watch_subclasses(owner: Any) -> Any:
    def __init_subclass__(cls: Any, /, **kwargs: Any) -> None:
        super(owner, cls).__init_subclass__(**kwargs)
        # set_output wraps `transform` as the class is made, and we must come after.
        first = next(b for b in cls.__mro__ if b in (BaseEstimator, TransformerMixin))
        if first is owner and _installed:
            _hook_class(cls)

    return replaced(owner, "__init_subclass__", classmethod(__init_subclass__))


@contextmanager
def hooked() -> Iterator[None]:
    """Keep every estimator class hooked for the length of a block."""
    global _installed
    with _watch_subclasses(BaseEstimator), _watch_subclasses(TransformerMixin):
        _installed = True
        try:
            pending = [BaseEstimator]
            while pending:
                cls = pending.pop()
                _hook_class(cls)
                pending += type.__subclasses__(cls)
            yield
        finally:
            _installed = False
            for cls in list(_HOOKED):
                _unhook_class(cls)
            _HOOKED.clear()
