"""One call of a method or function: its arguments by name, and where X came from."""

import functools
import inspect
import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..._arrays._containers import stacked
from ..._arrays._move import bring, move
from ..._arrays._operations import astype, dtype_of, has_graph, is_array, layout_of
from ..._arrays._placement import HOST, Placement, has_float64, locate, locate_items
from .._hooks import accelerator
from .._policy._facts import Data, Decision, describe, fallback
from .._policy._kinds import is_third_party
from .._policy._precision import PrecisionError, require_harmless_cast
from .._sklearn_compat.classes import FITS, PREDICTIONS, TRANSFORMS
from .._sklearn_compat.patch_targets import Function
from ._context import CallContext, OutputDevice
from ._nested import placed
from ._shared import SharedSource, can_share, find_source
from ._source import DeferredSource, Source, rows_of

_NOT_DATA = (int, float, str, np.generic, type(None))


_FEW_ROWS, _ROWS_AT_ONCE = 16, 4096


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

    names_checked = False  # whether X is some rows of a frame whose names were checked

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
        self.shared: tuple[SharedSource, ...] = parent.shared if parent else ()
        self.fits = method.name in FITS
        self.transforms = method.name in TRANSFORMS
        self.values = method.bind(args, kwargs)
        self._n_positional = len(args)
        self.X_key, self.y_key = X_key or method.parameters[0], method.parameters[1]
        self.decision: Decision | None = None  # the one that was carried out
        # That of its call of super(), or of the parts of a mixin's method.
        self.inner_decision: Decision | None = None

        X = self.values.get(self.X_key)
        if type(X) is SharedSource:
            if X not in self.shared:
                self.shared += (X,)
            X = self.values[self.X_key] = X.value
        self.locate_X(X)

    def locate_X(self, X: Any) -> None:
        """Find out where X is, and what an earlier step or a search knows of it."""
        source: Source | None = X if isinstance(X, DeferredSource) else None
        if isinstance(X, list | tuple):
            place = locate_items(X)
            source = Source(place, place, X)
        if source is None and self.pipeline is not None:
            source = self.pipeline.sources.find(X)
        if source is None and self.shared and hasattr(X, "shape"):
            source = find_source(self.shared, X, self.fits)
        self.X: Any = X
        self.source = Source.of(X, name=self.X_key) if source is None else source
        # Where the caller has X, or None for a method that takes no data.
        self.origin = None if isinstance(X, _NOT_DATA) else self.source.logical_place

    @property
    def output(self) -> OutputDevice:
        """Where this call's predictions must go."""
        asked = self.parent.output if self.parent else None
        return asked or self.origin

    @property
    def step_name(self) -> str | None:
        """The estimator's name in its pipeline, if it is a step of one."""
        calls = self.pipeline.calls_from(self.estimator) if self.pipeline else []
        return calls[0][0] if calls else None

    @property
    def has_targets(self) -> bool:
        """Whether the argument after X, if there is one, is ``y`` by any name."""
        is_named = self.y_key in ("y", "y_true") and self.y_key in self.values
        return is_named or self.fits or self.method.name == "score"

    @property
    def layout(self) -> Any:
        """How the rows of X are split over devices, for the output to keep."""
        return self.source.layout or layout_of(self.X)

    @property
    def narrowed(self) -> bool:
        """Whether float32 on a device stands for float64. See ``PipelineState``."""
        holder = self.pipeline or self.parent
        return holder is not None and holder.narrowed

    @property
    def enclosing(self) -> CallContext | None:
        """The context of the same estimator's method that has made this call, if any.

        That method is a subclass's, which calls ``super()``, or a mixin's.
        """
        parent = self.parent
        if parent is None or parent.estimator is self.estimator:
            return parent
        is_stand_in = parent.call and parent.call.estimator is self.estimator
        return parent if is_stand_in else None

    @property
    def is_waiting(self) -> bool:
        """Whether X counts as being on a device, but is still on the host."""
        return self.source.place is HOST is not self.source.logical_place

    def data(self) -> Data | None:
        """Return what the policy may know of X."""
        X, source, place = self.X, self.source, self.origin
        if place is None:
            return None
        if isinstance(X, DeferredSource):
            return X.describe()
        data = describe(X, place)
        on_host = self.is_waiting or source.has_copy_at(HOST)
        return data._replace(
            dtype="float64" if self._stands_for_float64() else data.dtype,
            arrived=locate(X) is place,
            on_host=on_host and not source.too_large,  # that is still meant to go
            wants_gradient=has_graph(X) and self._wants_gradient(),
        )

    def _stands_for_float64(self) -> bool:
        if not self.narrowed or dtype_of(self.X) != "float32":
            return False
        return not has_float64(locate(self.X))

    def _wants_gradient(self) -> bool:
        """Tell whether the caller gets an array of which it could take a gradient."""
        outermost = self.pipeline.method if self.pipeline else ""
        name = outermost or self.method.name
        is_returned = name in TRANSFORMS or (
            name in PREDICTIONS and self.output is not HOST
        )
        return is_returned and has_graph(self.X.sum())  # false under torch.no_grad

    def require_harmless_rounding(
        self, X: Data, place: Placement, by_column: bool = False
    ) -> None:
        """Raise if a device without float64 would lose the detail of a host X.

        A column of a few rows may be narrow by chance. So those are judged as one
        column, unless ``by_column`` insists.
        """
        if X.dtype != "float64" or has_float64(place) or not X.is_matrix:
            return
        original = self.source.original
        original = self.source.value if original is None else original
        if original is None or locate(original) is not HOST:
            return
        starts = range(0, X.shape[0], _ROWS_AT_ONCE)
        slices = (slice(i, min(i + _ROWS_AT_ONCE, X.shape[0])) for i in starts)
        blocks = (move(rows_of(original, rows), HOST, "X") for rows in slices)
        if X.shape[0] < _FEW_ROWS and not by_column:
            blocks = (block.reshape(-1, 1) for block in blocks)
        require_harmless_cast(blocks, "X")

    def rounding_fallback(self, X: Data) -> Decision | None:
        """Decide for the host if X has lost its detail, before its parts go on.

        Those parts could no longer be compared with the float64 values.
        """
        try:
            self.require_harmless_rounding(X, X.place)
        except PrecisionError as error:
            return fallback(str(error), error.remedy)
        return None

    def stack_lists(self, *others: str) -> None:
        """Stack each list of device arrays that stands for X, a target or another."""
        for name in self.X_key, self.y_key, "sample_weight", *others:
            if isinstance(self.values.get(name), list | tuple):
                self.values[name] = stacked(self.values[name])
        if self.values.get(self.X_key) is not self.X:
            self.locate_X(self.values[self.X_key])

    def X_at(self, place: Placement, dtype: str | None = None) -> Any:
        """Return X in a place. Host data that stays there keeps its container."""
        X, name = self.X, self.X_key
        if self.origin is None:
            return X
        if isinstance(X, list | tuple | dict) and (
            place is HOST or self.origin is place
        ):
            return placed(X, place, name)
        if isinstance(X, DeferredSource):
            return X.at(place, dtype)
        # scikit-learn cannot compute on a device's data frame, but other code may.
        is_usable = place is HOST or is_array(X) or self.method.third_party
        if locate(X) is place and is_usable and dtype is None:
            return X
        if place is not HOST:
            self.source = accelerator(place).match_cached_fold(self.source)
        moved = self.source.at(place, dtype)
        if dtype is None and self._stands_for_float64() and has_float64(place):
            return astype(moved, "float64")
        return moved

    def array_at(self, place: Placement, dtype: str | None = None) -> Any:
        """Return X in a place as an array, even if it is a frame."""
        return move(self.X_at(place, dtype), place, "X")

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
        context.shared, context.narrowed = self.shared, self.narrowed
        return context

    @contextmanager
    def sharing(
        self, X: Any, context: CallContext, bound_for: Placement = HOST, **options: Any
    ) -> Iterator[SharedSource | None]:
        """Let the calls that are made in a context share each move of X.

        X is this call's, or a copy of it. ``bound_for`` is its device, if that is
        known. The options are those of ``SharedSource``.
        """
        if not can_share(X):
            yield None
            return
        outer = find_source(self.shared, X, True) or Source.of(X, name=self.X_key)
        if bound_for is not HOST:
            outer = accelerator(bound_for).match_cached_fold(outer)
        shared = SharedSource(outer, **options)
        if self.is_waiting and X is not self.X and is_array(self.X):
            shared.add_copy(self.X)
        if not self.method.third_party:  # which may write to X, or to any fold
            context.shared += (shared,)
        try:
            yield shared
        finally:
            shared.close()

    def run(self, values: Mapping[str, Any], context: CallContext) -> Any:
        """Run the real method, on the context's estimator."""
        method, count = self.method, self._n_positional
        args = [*itertools.islice(values.values(), count)]
        kwargs = dict(itertools.islice(values.items(), count, None))
        with context:
            if method.owner is None:
                return method.function(*args, **kwargs)
            return method.function(context.estimator, *args, **kwargs)
