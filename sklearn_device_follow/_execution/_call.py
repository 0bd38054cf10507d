"""One call of a method or function: its arguments by name, and where X came from."""

import functools
import inspect
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays._backends import backend_of
from .._arrays._containers import stacked
from .._arrays._move import bring, move
from .._arrays._placement import HOST, Placement, locate, locate_items
from .._policy._facts import Data, Decision
from .._policy._gathering import describe
from .._policy._kinds import is_third_party
from .._sklearn_compat.classes import FITS, TRANSFORMS
from .._sklearn_compat.patch_targets import Function
from ._context import CallContext, DeferredMove, OutputDevice
from ._nested import placed
from ._rows import Rows
from ._shared import SharedX, fetch

_NOT_DATA = (int, float, str, np.generic, type(None))


class Method:
    """A method or function that is patched. A function has no ``owner`` class."""

    def __init__(self, function: Function, name: str, owner: Any = None) -> None:
        self.function = function
        self.name = name
        self.owner = owner
        self.third_party = owner is not None and is_third_party(owner)

    @functools.cached_property
    def parameters(self) -> tuple[str, ...]:
        """The names of the positional parameters, after ``self``."""
        declared = [
            name
            for name, parameter in inspect.signature(self.function).parameters.items()
            if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        ][self.owner is not None :]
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


class Call:
    """A call that is being followed."""

    def __init__(
        self,
        method: Method,
        estimator: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        parent: CallContext | None,
        X_key: str | None = None,
    ) -> None:
        self.method = method
        self.estimator = estimator
        self.parent = parent
        self.pipeline = parent.pipeline if parent else None
        self.shared: tuple[SharedX, ...] = parent.shared if parent else ()
        self.fits = method.name in FITS
        self.transforms = method.name in TRANSFORMS
        self.values = method.bind(args, kwargs)
        self._n_positional = len(args)
        self.X_key, self.y_key = X_key or method.parameters[0], method.parameters[1]
        self.decision: Decision | None = None  # the one that was carried out
        # That of its call of super(), or of the parts of a mixin's method.
        self.inner_decision: Decision | None = None

        X = self.values.get(self.X_key)
        if type(X) is Rows:
            if X.shared not in self.shared:
                self.shared += (X.shared,)
            X = self.values[self.X_key] = X.shared.array
        self.X = X
        self.deferred: DeferredMove | None = None
        # Where the caller has X, or None for a method that takes no data.
        self.origin: Placement | None = None
        if isinstance(X, list | tuple):
            self.origin = locate_items(X)
        elif not isinstance(X, _NOT_DATA):
            self.deferred = self.pipeline.deferred_move(X) if self.pipeline else None
            self.origin = self.deferred.place if self.deferred else locate(X)

    @property
    def output(self) -> OutputDevice:
        """Where this call's predictions must go."""
        asked = self.parent.output if self.parent else None
        return asked or self.origin

    @property
    def layout(self) -> Any:
        """How the rows of X are split over devices, for the output to keep."""
        if self.deferred:
            return self.deferred.layout
        backend = backend_of(self.X)
        return backend.layout_of(self.X) if backend else None

    @property
    def frame(self) -> Any:
        """The data frame that a MoveTo has just made X of, if any."""
        framed = self.pipeline.framed if self.pipeline else None
        return framed[1] if framed and framed[0] is self.X else None

    def data(self) -> Data | None:
        """Return what the policy may know of X."""
        if self.origin is None:
            return None
        on_host = self.deferred is not None or any(
            source.is_on_host() and source.selection_of(self.X, self.fits) is not None
            for source in self.shared
        )
        return describe(self.X, self.origin, on_host, self.frame is not None)

    def stack_lists(self) -> None:
        """Stack each list of device arrays that stands for X or a target."""
        for name in self.X_key, self.y_key, "sample_weight":
            if isinstance(self.values.get(name), list | tuple):
                self.values[name] = stacked(self.values[name])
        self.X = self.values.get(self.X_key)

    def X_at(self, place: Placement, dtype: str | None = None) -> Any:
        """Return X in a place. Host data that stays there keeps its container."""
        X, name = self.X, self.X_key
        if self.origin is None:
            return X
        if isinstance(X, list | tuple | dict) and (
            place is HOST or self.origin is place
        ):
            return placed(X, place, name)
        # scikit-learn cannot compute on a device's data frame, but other code may.
        is_usable = place is HOST or backend_of(X) or self.method.third_party
        if locate(X) is place and is_usable and dtype is None:
            return X
        deferred = self.deferred
        if deferred and deferred.place is place:
            if deferred.recompute and (result := deferred.recompute()) is not None:
                return move(result, place, name, dtype)
            return move(X, place, name, dtype, layout=deferred.layout)
        return fetch(self.shared, X, place, name, dtype, self.fits)

    def with_X(self, X: Any) -> dict[str, Any]:
        """Return the arguments with another X."""
        return {**self.values, self.X_key: X} if self.origin else dict(self.values)

    def carry(self, value: Any, place: Placement, name: str) -> Any:
        """Move a target, unless an earlier step of this pipeline call has."""
        if self.pipeline is None:
            return bring(value, place, name)
        key = id(value), place
        if key not in self.pipeline.moved:
            self.pipeline.moved[key] = value, bring(value, place, name)
        return self.pipeline.moved[key][1]

    def context(self, estimator: Any = None, **options: Any) -> CallContext:
        """Return the context in which to run the method, on this object by default."""
        context = CallContext(
            self.parent,
            self,
            self.estimator if estimator is None else estimator,
            self.method.third_party,
            **options,
        )
        context.shared = self.shared
        return context

    def run(self, values: Mapping[str, Any], context: CallContext) -> Any:
        """Run the real method, on the context's estimator."""
        method, count = self.method, self._n_positional
        args = [*itertools.islice(values.values(), count)]
        kwargs = dict(itertools.islice(values.items(), count, None))
        with context:
            if method.owner is None:
                return method.function(*args, **kwargs)
            return method.function(context.estimator, *args, **kwargs)
