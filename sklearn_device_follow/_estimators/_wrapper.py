"""The meta-estimator that makes its own calls follow X."""

import copy
import copyreg
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._arrays._placement import HOST
from .._composition._entry import WRAPPED
from .._execution._context import CONTEXT, CallContext, OutputDevice
from .._execution._handoffs import PipelineState
from .._execution._outputs import move_output
from .._execution._relocation import ABSENT
from .._patching._joblib import JOBLIB
from .._patching._methods import adopt
from .._patching._table import SKLEARN
from .._policy._kinds import Kind, is_estimator, state_of, sub_estimators, tags_of
from .._sklearn_compat.classes import FITS, TRANSFORMS
from ._pickling import loaded, stored

_OUTPUTS: dict[str, OutputDevice] = {"X": None, "host": HOST, "unchanged": "unchanged"}


class _BoundMethod:
    """A method of the wrapped estimator, with its signature, that follows X."""

    def __init__(self, wrapper: "FollowXTransformer", name: str) -> None:
        self.__self__ = wrapper
        self.__name__ = name

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(getattr(self.__self__._active, self.__name__))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__self__._call(self.__name__, args, kwargs)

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

    def __get__(self, wrapper: Any, owner: type | None = None) -> Callable[..., Any]:
        if wrapper is None:
            return self._unbound
        # Without a fit to offer, ours still runs, to say what is wrong.
        if self._name != "fit":
            getattr(wrapper._active, self._name)
        return _BoundMethod(wrapper, self._name)


def _inner_has(name: str) -> Callable[[Any], bool]:
    return lambda wrapper: hasattr(wrapper._active, name)


def _keep_followed(estimator: Any, with_parts: bool = True) -> None:
    """Follow an estimator, and keep the patches in force, for as long as it lives.

    Patching for each call would be slow, and too late for a search or a scorer that is
    given the estimator.
    """
    if id(estimator) not in WRAPPED and hasattr(estimator, "__weakref__"):
        holder = id(estimator)
        weakref.finalize(estimator, _release, holder).atexit = False
        SKLEARN.hold(holder)
        JOBLIB.hold(holder)
        WRAPPED.add(holder)
        for part in sub_estimators(estimator, ensembles=False) if with_parts else ():
            _keep_followed(part)


def _release(holder: int) -> None:
    WRAPPED.discard(holder)
    SKLEARN.release(holder, wait=False)
    JOBLIB.release(holder, wait=False)


def _is_changed(given: Any, fitted: Any) -> bool:
    """Tell whether a parameter differs from the copy of it that a fit has used."""
    if given is fitted or _holds_estimators(given):
        return False
    # The fit has advanced its copy of a generator, and must go on from there.
    is_random = isinstance(given, np.random.RandomState | np.random.Generator)
    return not (is_random and type(fitted) is type(given))


def _holds_estimators(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_estimators, value))
    return is_estimator(value)


class FollowXTransformer(MetaEstimatorMixin, BaseEstimator):
    """Make ``y``, weights and predictions follow X through an estimator.

    This is what ``set_config(y_follows_X=True)`` does, for one estimator or pipeline.
    The wrapper offers the methods, tags, attributes, indexing and metadata requests of
    what it wraps. In ``set_params`` and in grids, the ``estimator__`` prefix is
    optional.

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
        _keep_followed(self, with_parts=False)

    __getstate__: Callable[[], dict[str, Any]]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = stored(self.__getstate__(), self.__sklearn_is_fitted__())
        return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(dict(self.__getstate__()))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(loaded(state, type(self)))
        _keep_followed(self, with_parts=False)
        if "estimator_" in state:
            _keep_followed(self.estimator_)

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
            self.estimator_ = inner
            state_of(self).pop(ABSENT, None)
            _keep_followed(inner)  # so that a step works when it is taken out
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
        parameters = self.estimator.get_params()
        warm = any(
            k.endswith("warm_start") and v is True for k, v in parameters.items()
        )
        # An iterator, such as the folds of a cv, cannot be copied. So it is shared.
        shared = {id(v): v for v in parameters.values() if isinstance(v, Iterator)}
        if name != "partial_fit" and not warm:
            return (
                copy.deepcopy(self.estimator, shared)
                if shared
                else clone(self.estimator)
            )
        fitted = vars(self).get("estimator_")
        if fitted is None or fitted.get_params().keys() != parameters.keys():
            return copy.deepcopy(self.estimator, shared)  # with whatever it has learnt
        # Estimators in the parameters are fitted in place, so they are not replaced.
        current = fitted.get_params()
        changes = {k: v for k, v in parameters.items() if _is_changed(v, current[k])}
        return fitted.set_params(**copy.deepcopy(changes, shared))

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_" or name in ("estimator", "estimator_", "output"):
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
        self.__dict__.update(own)
        return self

    def get_metadata_routing(self) -> Any:
        """Return the wrapped estimator's routing: the wrapper passes everything on.

        Returns
        -------
        routing : MetadataRequest or MetadataRouter
            What the wrapped estimator asks for.
        """
        return get_routing_for_object(self.estimator)

    @available_if(_inner_has("__getitem__"))  # type: ignore[untyped-decorator]
    def __getitem__(self, key: Any) -> Any:
        part = self._active[key]
        if isinstance(key, slice):
            return type(self)(part, output=self.output)
        if (
            is_estimator(part)
            and id(part) not in WRAPPED
            and self.__sklearn_is_fitted__()
        ):
            _keep_followed(part)  # it was fitted before it was wrapped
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
