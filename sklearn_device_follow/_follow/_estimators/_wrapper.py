"""The meta-estimator that makes its own calls follow X."""

import copy
import copyreg
import inspect
from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..._arrays._operations import bound_for_compiler, is_compiling
from ..._arrays._placement import HOST
from .._execution._context import (
    CONTEXT,
    CallContext,
    OutputDevice,
    PipelineState,
    interruptible,
)
from .._execution._fitted import ABSENT
from .._execution._outputs import move_output
from .._patching._methods import adopt
from .._policy._kinds import Kind, is_estimator, state_of, tags_of
from .._sklearn_compat.classes import FITS, TRANSFORMS
from ._edits import Edits
from ._followed import keep_followed, keep_parts_followed
from ._pickling import loaded, stored

_OUTPUTS: dict[str, OutputDevice] = {"X": None, "host": HOST, "unchanged": "unchanged"}
_OWN = ("estimator", "estimator_", "output")


class _BoundMethod:
    """A method of the wrapped estimator, with its signature, that follows X."""

    def __init__(self, wrapper: "FollowXTransformer", name: str) -> None:
        self.__self__ = wrapper
        self.__name__ = name

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(getattr(self.__self__._active, self.__name__))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return interruptible(self.__self__._call, self.__name__, args, kwargs)

    def __repr__(self) -> str:
        return f"<bound method FollowXTransformer.{self.__name__}>"


class _Offered:
    """A method that the wrapper has if the wrapped estimator has it."""

    def __set_name__(self, owner: type, name: str) -> None:
        def unbound(self: Any, X: Any, *args: Any, **params: Any) -> Any:
            return getattr(self, name)(X, *args, **params)

        unbound.__name__ = name
        unbound.__doc__ = f"Call the wrapped estimator's ``{name}``, if it has one."
        self._name, self._unbound = name, unbound

    def __get__(self, wrapper: Any, owner: type | None = None) -> Any:
        if wrapper is None:
            return self._unbound
        if is_compiling():  # which cannot read the rest
            return bound_for_compiler(self, wrapper)
        return self.bind(wrapper)

    def bind(self, wrapper: Any) -> Any:
        # `fit` always exists, so that it can explain what is wrong with `estimator`.
        if self._name != "fit":
            getattr(wrapper._active, self._name)
        return _BoundMethod(wrapper, self._name)


def _inner_has(name: str) -> Callable[[Any], bool]:
    return lambda wrapper: hasattr(wrapper._active, name)


class FollowXTransformer(MetaEstimatorMixin, BaseEstimator):
    """Make ``y``, weights and predictions follow X through an estimator.

    This is what ``set_config(y_follows_X=True)`` does, for one estimator or pipeline.
    The wrapper offers the methods, tags, attributes, indexing and metadata requests of
    what it wraps. In ``set_params`` and in grids, the ``estimator__`` prefix is
    optional. An edit through the wrapper or its steps, such as
    ``wrapper[-1].alpha = 3``, has the effect that it would have without the wrapper.

    While a wrapper or one of its fitted steps exists, the methods of scikit-learn's
    classes are patched, in the whole process. The patches leave every other estimator's
    calls as they are, and go with the last wrapper.

    A pickled wrapper returns to its device when it is loaded. If the device or the
    array library is missing, it warns once and runs on the host.

    Parameters
    ----------
    estimator : estimator
        Usually a pipeline. ``fit`` works on a clone. If it is fitted already, the
        wrapper can predict with it straight away.
    output : {"X", "host", "unchanged"}, default="X"
        Where results go. With ``"X"``, predictions return to where X was given, and
        a transform's output stays where the last step put it. With ``"host"``, both
        come to NumPy. With ``"unchanged"``, both stay where they were computed.

    Attributes
    ----------
    estimator_ : estimator
        The fitted clone.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_device_follow import FollowXTransformer, MoveTo
    >>> X, y = load_diabetes(return_X_y=True)
    >>> steps = MoveTo("array_api_strict", "device1"), Ridge(solver="svd")
    >>> model = FollowXTransformer(make_pipeline(*steps)).fit(X, y)
    >>> round(model.score(X, y), 3)
    0.451
    """

    _follow_kind = Kind.WRAPPER

    fit = _Offered()
    partial_fit = _Offered()
    fit_transform = _Offered()
    fit_predict = _Offered()
    transform = _Offered()
    inverse_transform = _Offered()
    predict = _Offered()
    predict_proba = _Offered()
    predict_log_proba = _Offered()
    decision_function = _Offered()
    score = _Offered()
    score_samples = _Offered()

    def __init__(
        self, estimator: Any, *, output: Literal["X", "host", "unchanged"] = "X"
    ) -> None:
        self.estimator = estimator
        self.output = output
        keep_followed(self)

    def __getstate__(self) -> dict[str, Any]:
        self._collect_edits()
        return {k: v for k, v in super().__getstate__().items() if k != "_edits"}

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = stored(self.__getstate__(), self.__sklearn_is_fitted__())
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(loaded(state, type(self)))
        keep_followed(self)
        if "estimator_" in state:
            self._set_fitted(self.estimator_)

    def _set_fitted(self, fitted: Any) -> None:
        keep_parts_followed(fitted)
        state_of(self).update(estimator_=fitted, _edits=Edits(self.estimator, fitted))

    def _collect_edits(self) -> None:
        """Give ``estimator`` the parameters that the user has set on its clone."""
        if "_edits" in vars(self) and self._edits.copy_to_given():
            self._set_fitted(self.estimator_)

    def _spread_edits(self) -> None:
        """Give the fitted clone the parameters that ``estimator`` has now."""
        if "_edits" in vars(self):
            self._edits.copy_to_fitted()
            self._set_fitted(self.estimator_)

    @property
    def _active(self) -> Any:
        state = vars(self)
        return state.get("estimator_", state.get("estimator"))

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not isinstance(self.output, str) or self.output not in _OUTPUTS:
            raise ValueError(
                f"output must be one of {tuple(_OUTPUTS)}, not {self.output!r}."
            )
        inner = self._to_fit(name) if name in FITS else self._active
        adopt(inner)
        parent = CONTEXT.get()
        pipeline = parent.pipeline if parent else None
        if self.output != "X":  # a fallback's output is left on the host
            pipeline = PipelineState(True, pipeline)
        output = (parent and parent.output) or _OUTPUTS[self.output]
        with CallContext(parent, None, self, output=output, pipeline=pipeline):
            result = getattr(inner, name)(*args, **kwargs)
        if name in FITS:
            self._set_fitted(inner)
            state_of(self).pop(ABSENT, None)
        if result is inner:
            return self
        if self.output == "host" and name in TRANSFORMS:
            return move_output(result, HOST, "X")
        return result

    def _to_fit(self, name: str) -> Any:
        if not is_estimator(self.estimator):
            raise TypeError(
                f"estimator must be an estimator instance with a fit method, not "
                f"{self.estimator!r:.60}. Pass, say, a Pipeline."
            )
        if not hasattr(self.estimator, "get_params"):
            return copy.deepcopy(self._active)
        self._collect_edits()
        parameters = self.estimator.get_params()
        warm = any(
            k.endswith("warm_start") and isinstance(v, int | np.bool) and v
            for k, v in parameters.items()
        )
        # An iterator, such as the folds of a cv, cannot be copied. So it is shared.
        shared = {id(v): v for v in parameters.values() if isinstance(v, Iterator)}
        goes_on = warm or name == "partial_fit"
        if goes_on and "estimator_" in vars(self):
            self._spread_edits()
            return self.estimator_
        if goes_on or shared:  # a deep copy keeps whatever it has learnt
            return copy.deepcopy(self.estimator, shared)
        return clone(self.estimator)

    def _forwards(self, name: str) -> bool:
        """Tell whether an attribute is the wrapped estimator's, not the wrapper's."""
        if name[0] == "_" or name in _OWN or name in vars(self):
            return False
        return not hasattr(type(self), name) and name not in self._get_param_names()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "estimator_":
            self._set_fitted(value)
        elif self._forwards(name) and self._shows(name):
            setattr(self._active, name, value)
        else:
            if name == "estimator" and value is not vars(self).get(name):
                for stale in "estimator_", "_edits", ABSENT:
                    state_of(self).pop(stale, None)
            super().__setattr__(name, value)

    def _shows(self, name: str) -> bool:
        """Tell whether the wrapped estimator has an attribute, or a fit may set it."""
        is_fitted_name = name[-1] == "_" and type(self) is FollowXTransformer
        return is_fitted_name or hasattr(self._active, name)

    def __delattr__(self, name: str) -> None:
        if self._forwards(name):
            delattr(self._active, name)
        else:
            super().__delattr__(name)
            if name == "estimator_":
                del self._edits

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_" or name in _OWN:
            raise AttributeError(f"FollowXTransformer has no attribute {name!r}")
        value = getattr(self._active, name)
        if name.startswith("set_") and name.endswith("_request"):
            return lambda **requests: self._configure(name, **requests)
        return _BoundMethod(self, name) if inspect.ismethod(value) else value

    def __dir__(self) -> list[str]:
        offered = (name for name in dir(self._active) if name[0] != "_")
        return sorted({*super().__dir__(), *offered})

    def _configure(self, method: str, **options: Any) -> Self:
        for key in vars(self).keys() & {"estimator", "estimator_"}:
            getattr(vars(self)[key], method)(**options)
        return self

    @available_if(_inner_has("set_output"))  # type: ignore[untyped-decorator]
    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the output container of the wrapped estimator.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            The container. Data frames live on the host.

        Returns
        -------
        self : FollowXTransformer
            This wrapper.
        """
        return self._configure("set_output", transform=transform)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with any that were set through a fitted step.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include those of the wrapped estimator.

        Returns
        -------
        params : dict
            The parameters by name.
        """
        self._collect_edits()
        return dict(super().get_params(deep))

    def set_params(self, **params: Any) -> Self:
        """Set parameters of the wrapper, or of the wrapped estimator.

        Parameters
        ----------
        **params : dict
            ``ridge__alpha`` is short for ``estimator__ridge__alpha``.

        Returns
        -------
        self : FollowXTransformer
            This wrapper.
        """
        self._collect_edits()
        own = {key: params.pop(key) for key in params.keys() & {"estimator", "output"}}
        inner = own.get("estimator", self.estimator)
        if params:
            valid = {key.partition("__")[0] for key in inner.get_params()}
            deep = inner.get_params()
            for key in list(params):
                short = key.removeprefix("estimator__")
                # The wrapped estimator may have an `estimator` parameter of its own.
                if short in deep or (
                    key not in deep and short.partition("__")[0] in valid
                ):
                    params[short] = params.pop(key)
            inner.set_params(**params)
        for name, value in own.items():
            setattr(self, name, value)
        if params:
            self._spread_edits()
        return self

    def get_metadata_routing(self) -> Any:
        """Return the wrapped estimator's routing: the wrapper passes everything on.

        Returns
        -------
        routing : MetadataRequest or MetadataRouter
            What the wrapped estimator asks for.
        """
        self._collect_edits()
        return get_routing_for_object(self.estimator)

    @available_if(_inner_has("__getitem__"))  # type: ignore[untyped-decorator]
    def __getitem__(self, key: Any) -> Any:
        part = self._active[key]
        if isinstance(key, slice):
            return type(self)(part, output=self.output)
        if self.estimator is self._active and self.__sklearn_is_fitted__():
            keep_parts_followed(part)  # it was fitted before it was wrapped
        return part

    @available_if(_inner_has("__len__"))  # type: ignore[untyped-decorator]
    def __len__(self) -> int:
        return len(self._active)

    def __bool__(self) -> bool:
        return True

    def __sklearn_is_fitted__(self) -> bool:
        if "estimator_" in vars(self):
            return True
        try:
            check_is_fitted(self.estimator)
        except (NotFittedError, TypeError):
            return False
        return True

    def __sklearn_tags__(self) -> Any:
        return copy.deepcopy(tags_of(self.estimator))
