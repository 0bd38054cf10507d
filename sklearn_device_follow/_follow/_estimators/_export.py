"""Copy a fitted model to another place, or export it as plain scikit-learn."""

import inspect
import itertools
import types
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import check_array

from ..._arrays._config import check_flag
from ..._arrays._dtypes import NUMPY
from ..._arrays._placement import HOST, placement_of
from ..._arrays._transfers._callers import warn_user
from .._execution._context import SUSPENDED, CallContext
from .._execution._fitted import relocated
from .._policy._fit_info import FIT_INFO
from .._policy._kinds import Kind, is_estimator, state_of, sub_estimators, traits_of
from .._policy._moving_steps import describe_move, recorded_move
from .._sklearn_compat.classes import GRID_PARAMETERS
from .._sklearn_compat.runtime import BEST_PARAMETERS, COLUMN_PREFIX, RESULTS
from .._walk import Walk
from ._move_step import MoveTo
from ._wrapper import FollowXTransformer

T = TypeVar("T")


def move_estimator_to(X_ref: Any, estimator: T) -> T:
    """Return a copy of a fitted estimator with its arrays beside a reference.

    Nested estimators are included, and each :class:`MoveTo` step is pointed at the new
    place. What cannot work on a device stays on the host: ``classes_``, feature names,
    search results, the steps before a :class:`MoveTo`, and those of scikit-learn's
    estimators that have no array API support.

    Parameters
    ----------
    X_ref : array-like or Placement
        The reference.
    estimator : estimator
        The estimator, which is left untouched.

    Returns
    -------
    moved : estimator
        The copy. On the host, it runs without the library that it was fitted with.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_device_follow import Placement, config_context, move_estimator_to
    >>> X = xp.asarray([[1.0], [3.0]], device=xp.Device("device1"))
    >>> with config_context(y_follows_X=True):
    ...     scaler = StandardScaler().fit(X)
    >>> move_estimator_to(Placement("numpy"), scaler).mean_
    array([2.])
    """
    if not is_estimator(estimator):
        raise TypeError(
            f"estimator must be an estimator instance, not {estimator!r:.60}. The "
            "reference comes first: move_estimator_to(X, estimator)."
        )
    return relocated(estimator, placement_of(X_ref))


_PACKAGE = __name__.partition(".")[0]


def to_sklearn(estimator: Any, *, cast: bool = True) -> Any:
    """Return a copy of a fitted model that needs neither this package nor a device.

    The copy's arrays are NumPy's. Each :class:`FollowXTransformer` gives way to what it
    wraps. Each :class:`MoveTo` gives way to one of scikit-learn's transformers, under
    the same name, that does the same to X's values. A search's grid and results are
    renamed to match, and lose the parameters of those two classes.

    Parameters
    ----------
    estimator : estimator
        The model, which is left untouched.
    cast : bool, default=True
        Whether the copy repeats the casts that its ``MoveTo`` steps did. With
        ``False``, you give it X in that dtype. skl2onnx needs ``False`` if there was a
        cast, since it cannot convert one.

    Returns
    -------
    exported : estimator
        The copy.

    Raises
    ------
    ValueError
        If a part of the model cannot work without this package. The message names it.

    See Also
    --------
    move_estimator_to : Makes a copy for any device, and keeps our classes in it.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_device_follow import FollowXTransformer, MoveTo, to_sklearn
    >>> steps = MoveTo("array_api_strict", "device1"), Ridge(solver="svd")
    >>> model = FollowXTransformer(make_pipeline(*steps)).fit([[0.0], [2.0]], [0, 6])
    >>> exported = to_sklearn(model)
    >>> type(exported).__name__, exported[-1].coef_.round(3)
    ('Pipeline', array([2.]))
    """
    if not is_estimator(estimator):
        raise TypeError(
            f"estimator must be an estimator instance, not {estimator!r:.60}. Pass the "
            "fitted model, as in to_sklearn(model)."
        )
    check_flag("cast", cast)
    with CallContext(SUSPENDED, suspended=True):
        copy = relocated(estimator, HOST)
        return _Export(cast).copy_of(copy, type(estimator).__name__)


class _Export(Walk):
    """Replaces our classes in a private copy of a model. ``where`` is their owner."""

    def __init__(self, cast: bool) -> None:
        super().__init__()
        self._cast = cast
        self._before_frames: set[int] = set()  # the ids of some MoveTo steps

    def replacement(self, value: Any, where: str) -> Any:
        if type(value) is FollowXTransformer:
            return self.copy_of(value._active, where)
        if id(value) in self._before_frames:
            return _fitted_like(_function(), value)
        if type(value) is MoveTo:
            return _stand_in(value, self._cast)
        _refuse_ours(value, where)
        return value

    def parts(self, value: Any, where: str) -> Iterable[tuple[Any, str]]:
        if is_estimator(value):
            where = type(value).__name__
            self._prepare(value)
        return super().parts(value, where)

    def _prepare(self, estimator: Any) -> None:
        """Do what needs an estimator's parts as they still are."""
        traits, name = traits_of(type(estimator)), type(estimator).__name__
        info = state_of(estimator).pop(FIT_INFO, None)
        if info is not None and info["labels"] == "codes":
            raise ValueError(
                f"{name} cannot be exported. It was fitted on integer codes for its "
                "labels, which only this package turns back into labels. Fit it with "
                "integer labels or on the host, or pickle it in a FollowXTransformer."
            )
        is_pipeline = traits.kind is Kind.PIPELINE
        for label, step in estimator.steps if is_pipeline else [(None, estimator)]:
            if recorded_move(step):
                problem = describe_move(step, label)
                raise ValueError(f"{name} cannot be exported. {problem}")
        if traits.is_search:
            _rename_parameters(estimator)
        if is_pipeline:
            steps = list(sub_estimators(estimator))
            for step, following in itertools.pairwise(steps):
                # A step that outputs a data frame was given the one before the MoveTo.
                if type(step) is MoveTo and hasattr(following, "feature_names_in_"):
                    self._before_frames.add(id(step))


def _refuse_ours(value: Any, owner: str) -> None:
    """Raise for an object or function that would bring this package with it."""
    if isinstance(value, types.MethodType):
        _refuse_ours(value.__self__, owner)
    is_function = isinstance(value, types.FunctionType)
    for thing in (value,) if is_function else type(value).__mro__:
        if str(thing.__module__).partition(".")[0] == _PACKAGE:
            raise ValueError(
                f"{owner} cannot be exported. It has {value!r:.60} in it, which needs "
                f"{_PACKAGE}.{thing.__name__}. Move X with a plain MoveTo step, or "
                "pickle the model in a FollowXTransformer."
            )
    used = inspect.getclosurevars(value) if is_function else None
    if used and "move_to" in {*used.globals, *used.nonlocals, *used.unbound}:
        raise ValueError(
            f"{owner} cannot be exported. Its function {value.__name__} calls move_to. "
            "Move X with a MoveTo step instead."
        )


def _function(func: Any = None, **kw_args: Any) -> Any:
    return FunctionTransformer(
        func, feature_names_out="one-to-one", kw_args=kw_args or None
    )


def _stand_in(step: MoveTo, cast: bool) -> Any:
    """Return what does a MoveTo's work on the host, in parts that skops trusts."""
    parts = []
    # Each of the first two checks the names of a data frame, and makes an array of it.
    if step._frame and step._frame.startswith(("int", "uint", "bool")):
        parts.append(_function().set_params(validate=True))
    elif step._frame or hasattr(step, "feature_names_in_"):  # this one allows NaN
        parts.append(StandardScaler(with_mean=False, with_std=False))
    if step.densify:
        parts.append(
            ColumnTransformer(
                [
                    (
                        "all",
                        "passthrough",
                        slice(0, getattr(step, "n_features_in_", None)),
                    )
                ],
                sparse_threshold=0,
                verbose_feature_names_out=False,
            )
        )
    if cast and step.dtype is not None:
        parts.append(_cast(step))
    parts = [
        _fitted_like(p, step, i == 0) for i, p in enumerate(parts or [_function()])
    ]
    for part in parts:  # as MoveTo does, they ignore the setting transform_output
        part.set_output(transform="default")
    return parts[0] if len(parts) == 1 else make_pipeline(*parts)


def _cast(step: MoveTo) -> Any:
    dtype = step.dtype
    if dtype not in NUMPY:
        warn_user(
            f"NumPy has no {dtype}, so the exported model casts X to float32 instead, "
            "and its predictions may differ a little. Fit with dtype='float32' to "
            "avoid that.",
            UserWarning,
        )
        dtype = "float32"
    if step._sparse and not step.densify:  # ufuncs take no sparse matrices
        options = {"accept_sparse": True, "ensure_all_finite": False}
        return _function(check_array, dtype=dtype, **options)
    identity = np.absolute if dtype == "bool" else np.positive
    return _function(identity, dtype=dtype, casting="unsafe")


def _fitted_like(part: Any, step: MoveTo, with_names: bool = True) -> Any:
    if hasattr(step, "n_features_in_"):
        part.set_output(transform="default").fit(np.zeros((1, step.n_features_in_)))
    if with_names and hasattr(step, "feature_names_in_"):
        part.feature_names_in_ = step.feature_names_in_
    return part


def _rename_parameters(search: Any) -> None:
    """Give a search's grid and results the names that its exported estimator takes."""
    state, template = state_of(search), search.estimator
    names: dict[str, str | None] = {}

    def renamed(setting: Mapping[str, Any]) -> dict[str, Any]:
        names.update({key: _new_name(key, template, setting) for key in setting})
        return {new: v for key, v in setting.items() if (new := names[key])}

    for attribute in state.keys() & {*GRID_PARAMETERS, BEST_PARAMETERS}:
        grid = state[attribute]
        is_one = isinstance(grid, Mapping)
        state[attribute] = renamed(grid) if is_one else list(map(renamed, grid))
    if isinstance(state.get("resource"), str):  # a halving search's
        state["resource"] = _new_name(state["resource"], template, {})
    if RESULTS in state:
        settings = list(map(renamed, state[RESULTS]["params"]))
        columns = {COLUMN_PREFIX + old: new for old, new in names.items()}
        results: dict[str, Any] = {}
        for key, column in {**state[RESULTS], "params": settings}.items():
            if key not in columns:
                results[key] = column
            elif columns[key] is not None:
                key = f"{COLUMN_PREFIX}{columns[key]}"
                if key in results:  # two grids spelt one parameter differently
                    other, column = results[key], column.astype(object)
                    column[~other.mask] = other.compressed()
                results[key] = column
        state[RESULTS] = results


def _new_name(key: str, estimator: Any, setting: Mapping[str, Any]) -> str | None:
    """Return a parameter's name without the wrappers, or None if it is one of ours."""
    parts, kept = key.split("__"), []
    while parts:
        if type(estimator) is MoveTo:
            return None
        if type(estimator) is FollowXTransformer:
            if parts == ["output"]:
                return None
            estimator = estimator.estimator
            # As in its set_params: the estimator may have an `estimator` of its own.
            inner = estimator.get_params() if hasattr(estimator, "get_params") else {}
            is_inners = "__".join(parts) in inner and "__".join(parts[1:]) not in inner
            if parts[0] != "estimator" or (is_inners and len(parts) > 1):
                continue
            parts.pop(0)
        else:
            kept.append(parts.pop(0))
            inner = estimator.get_params() if hasattr(estimator, "get_params") else {}
            estimator = inner.get(kept[-1])
        # The same setting may put another estimator in this position.
        given = setting.get(key.rsplit("__", len(parts))[0])
        given = given[0] if isinstance(given, list | tuple) and given else given
        estimator = given if is_estimator(given) else estimator
    if not kept:
        raise ValueError(
            f"The search cannot be exported. Its parameter {key!r} replaces all that "
            "the wrapper holds, so it has no name without the wrapper. Export "
            "best_estimator_, or search over a step of a Pipeline."
        )
    return "__".join(kept)
