"""One call of an estimator's method: its arguments by name, and where X came from."""

import functools
import inspect
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays._backends import backend_of
from .._arrays._move import bring, move
from .._arrays._placement import HOST, Placement, locate
from .._reversible import assigned
from .._transfers._observers import ESTIMATOR
from ._internals import Function
from ._rows import Rows
from ._scope import SCOPE, Answers, Flow, Scope

FITS = frozenset({"fit", "partial_fit", "fit_transform", "fit_predict", "fit_resample"})
TRANSFORMS = frozenset(
    {"transform", "fit_transform", "inverse_transform", "fit_resample"}
)
PREDICTIONS = frozenset(
    {
        "decision_function",
        "fit_predict",
        "predict",
        "predict_log_proba",
        "predict_proba",
        "score_samples",
    }
)

_NOT_DATA = (int, float, str, np.generic, type(None))
_HOST_TYPES: set[type] = set()


def all_on_host(values: Any) -> bool:
    """Tell quickly that none of a collection is a device array."""
    if _HOST_TYPES.issuperset(map(type, values)):
        return True
    for value in values:
        if type(value) is Rows or backend_of(value) not in (None, HOST._backend):
            return False
        _HOST_TYPES.add(type(value))
    return True


def on_host(value: Any, name: str) -> Any:
    """Bring device arrays to the host, in a dict of metadata too. Leave the rest."""
    if type(value) is Rows:
        return value.on_host()
    if isinstance(value, dict) and not all_on_host(value.values()):
        return {key: on_host(item, str(key)) for key, item in value.items()}
    return value if locate(value) is HOST else bring(value, HOST, name)


def hosted(values: Mapping[str, Any], but: str = "") -> dict[str, Any]:
    """Bring arguments to the host, save one."""
    return {k: v if k == but else on_host(v, k) for k, v in values.items()}


class Method:
    """A function that we stand in front of."""

    def __init__(self, function: Function, name: str, has_self: bool = True) -> None:
        self.function = function
        self.name = name
        self.has_self = has_self

    @functools.cached_property
    def parameters(self) -> tuple[str, ...]:
        """The names of the positional parameters, after ``self``."""
        declared = [
            name
            for name, parameter in inspect.signature(self.function).parameters.items()
            if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        ][self.has_self :]
        # Whatever is caught by *args is, by convention, X and then y.
        usual = ("estimator", "X", "y") if "estimator" in declared else ("X", "y")
        return (*declared, *usual[len(declared) :])

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments by name, positional ones first."""
        names = self.parameters
        if len(args) > len(names):
            names += tuple(f"args[{index}]" for index in range(len(names), len(args)))
        values = dict(zip(names, args, strict=False))
        if not kwargs:
            return values
        for name in values.keys() & kwargs.keys():
            raise TypeError(f"{self.name}() got multiple values for argument {name!r}")
        return {**values, **kwargs}

    def run(self, self_: Any, values: Mapping[str, Any], n_positional: int) -> Any:
        """Call the function with the arguments that ``bind`` named."""
        args = [self_, *values.values()] if self.has_self else [*values.values()]
        if len(values) == n_positional:
            return self.function(*args)
        kwargs = dict(itertools.islice(values.items(), n_positional, None))
        return self.function(*args[: -len(kwargs)], **kwargs)


class Call:
    """A call of an estimator's method under the rule."""

    def __init__(
        self,
        method: Method,
        estimator: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        parent: Scope | None,
    ) -> None:
        self.method = method
        self.estimator = estimator
        self.parent = parent
        self.flow: Flow | None = parent.flow if parent else None
        self.fits = method.name in FITS
        self.transforms = method.name in TRANSFORMS
        self.values = method.bind(args, kwargs)
        self._n_positional = len(args)
        self.X_key, self.y_key = method.parameters[:2]
        self.X = self.values.get(self.X_key)

        # Where the caller has X, or None for a method that takes no data.
        self.origin: Placement | None = None
        if type(self.X) is Rows:
            self.origin = self.X.place
        elif not isinstance(self.X, _NOT_DATA):
            self.origin = (self.flow and self.flow.owed_to(self.X)) or locate(self.X)

    @property
    def answers(self) -> Answers:
        """Where this call's predictions must go."""
        asked = self.parent.answers if self.parent else None
        return asked or self.origin

    def X_at(self, place: Placement) -> Any:
        """Return X in a place. On the host, it keeps its container."""
        if self.origin is None:
            return self.X
        if place is HOST:
            return on_host(self.X, self.X_key)
        X = self.X.array if type(self.X) is Rows else self.X
        return X if locate(X) is place else move(X, place, self.X_key)

    def with_X(self, X: Any) -> dict[str, Any]:
        """Return the arguments with another X."""
        return {**self.values, self.X_key: X} if self.origin else dict(self.values)

    def carry(self, value: Any, place: Placement, name: str) -> Any:
        """Move a target, unless an earlier step of this pipeline call has."""
        if self.flow is None:
            return bring(value, place, name)
        key = id(value), place
        if key not in self.flow.moved:
            self.flow.moved[key] = value, bring(value, place, name)
        return self.flow.moved[key][1]

    def run(self, estimator: Any, values: Mapping[str, Any], scope: Scope) -> Any:
        """Run the real method."""
        token = SCOPE.set(scope)
        try:
            return self.method.run(estimator, values, self._n_positional)
        finally:
            SCOPE.reset(token)

    def named(self) -> Any:
        """Return a block whose transfers are put down to this estimator."""
        return assigned(ESTIMATOR, type(self.estimator).__name__)
