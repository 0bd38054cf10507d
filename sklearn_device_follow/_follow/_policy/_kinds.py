"""The kinds of estimator, what holds for a class, and what users have declared."""

import enum
import inspect
import sys
import weakref
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeVar

from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import get_tags

from ..._arrays._utils._by_id import ById, keep_for
from .._sklearn_compat import classes
from .._sklearn_compat.classes import is_learnt, is_sklearns

T = TypeVar("T", bound=type)

_CHOICES = {
    "runs_on": ("device", "host", "sub_estimators"),
    "labels": ("values", "codes"),
}


class Declaration(NamedTuple):
    """The arguments of one call of ``register_estimator``."""

    runs_on: str
    labels: str


DECLARATIONS: weakref.WeakKeyDictionary[type, Declaration] = weakref.WeakKeyDictionary()
# In a worker, those of the process that it works for. See `portable_declarations`.
SUBMITTED: dict[type | str, Declaration] = {}


def register_estimator(
    cls: T,
    runs_on: Literal["device", "host", "sub_estimators"] = "device",
    *,
    labels: Literal["values", "codes"] = "values",
) -> T:
    """Declare where the methods of an estimator class can run.

    Without a declaration, a method that is not scikit-learn's is tried where X is, and
    run again on the host if that fails. A declaration spares the trial. It holds for
    the process and its joblib workers, and for the methods that subclasses inherit.

    Parameters
    ----------
    cls : type
        The class. In a class of your own, the tag ``array_api_support`` does the same
        as ``runs_on="device"``.
    runs_on : {"device", "host", "sub_estimators"}, default="device"
        With ``"device"``, the class gets X on its device, the targets beside it, and
        scikit-learn's array API dispatch turned on. Methods that it inherits from
        scikit-learn still run where scikit-learn supports them. With ``"host"``, it
        gets NumPy arrays. With ``"sub_estimators"``, it only hands X, or rows of X, to
        other estimators, as a search does: it gets their predictions and ``y`` on the
        host, while X stays where it is.
    labels : {"values", "codes"}, default="values"
        What a classifier gets if the device cannot hold its labels, as with strings.
        With ``"values"`` it gets them as they are, on the host. With ``"codes"`` it
        gets each label's position in ``classes_``, on the device, and its predictions
        are turned back into labels.

    Returns
    -------
    cls : type
        The class, so that this can serve as a decorator.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn.base import BaseEstimator
    >>> from sklearn_device_follow import explain, register_estimator
    >>> class Compiled(BaseEstimator):
    ...     def fit(self, X, y=None):
    ...         return self
    >>> _ = register_estimator(Compiled, runs_on="host")
    >>> explain(Compiled(), xp.ones((4, 2), device=xp.Device("device1")))[0].placement
    Placement('numpy', 'cpu')
    """
    if not isinstance(cls, type) or not hasattr(cls, "fit"):
        raise TypeError(
            f"cls must be an estimator class with a fit method, not {cls!r:.60}. For "
            "an instance, pass type(estimator)."
        )
    for name, value in ("runs_on", runs_on), ("labels", labels):
        if not isinstance(value, str) or value not in _CHOICES[name]:
            raise ValueError(f"{name} must be one of {_CHOICES[name]}, not {value!r}.")
    if labels == "codes" and runs_on != "device":
        raise ValueError(
            f"labels='codes' needs runs_on='device', since with runs_on={runs_on!r} "
            "the labels stay on the host. Leave labels out."
        )
    DECLARATIONS[cls] = Declaration(runs_on, labels)
    return cls


def declaration_for(cls: type, owner: type) -> Declaration | None:
    """Return what was declared of the methods that ``cls`` has from ``owner``."""
    for base in cls.__mro__ if DECLARATIONS or SUBMITTED else ():
        found = SUBMITTED.get(_portable(base)) if SUBMITTED else None
        if (found := found or DECLARATIONS.get(base)) and issubclass(base, owner):
            return found
    return None


def portable_declarations() -> dict[type | str, Declaration]:
    """Return all declarations, in a form for which a worker need import nothing."""
    return {_portable(cls): found for cls, found in DECLARATIONS.items()} | SUBMITTED


def _portable(cls: type) -> type | str:
    """Return the name of a class that a module offers, and else the class itself."""
    is_offered = getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
    is_importable = is_offered and cls.__module__ != "__main__"
    return f"{cls.__module__}.{cls.__name__}" if is_importable else cls


class Kind(enum.Enum):
    """What an estimator does with X. Ours declare it as ``_follow_kind``."""

    COMPUTES = enum.auto()  # X and the targets must be in one place
    FUNCTION = enum.auto()  # FunctionTransformer: the user's function, on X alone
    PIPELINE = enum.auto()
    UNION = enum.auto()
    META = enum.auto()  # a search, say: hands rows of X to its sub-estimators
    FROZEN = enum.auto()
    MOVER = enum.auto()
    WRAPPER = enum.auto()


class Traits(NamedTuple):
    """What holds for every instance of a class."""

    kind: Kind
    is_sklearns: bool
    # The nearest of scikit-learn's classes that can be fitted: itself, or a parent.
    sklearn_base: type | None
    has_sub_estimators: bool  # or may have, as far as the class tells
    is_search: bool
    is_ensemble: bool  # of trees, unless it is given another estimator
    optional_y: bool
    is_plain: bool  # scikit-learn's own, and without sub-estimators


_TRAITS: ById[Traits] = {}  # which is quicker than a WeakKeyDictionary
PLAIN_CLASSES: set[type] = set()  # those seen so far, for the quickest test


def traits_of(cls: type) -> Traits:
    """Return the traits of an estimator class."""
    if found := _TRAITS.get(id(cls)):
        return found[0]
    traits = keep_for(cls, _TRAITS, _find_traits(cls))
    if traits.is_plain:
        PLAIN_CLASSES.add(cls)
    return traits


def _parameters(function: Any) -> Any:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def _find_traits(cls: type) -> Traits:
    bases = [base for base in cls.__mro__ if is_sklearns(base)]
    names = {base.__name__ for base in bases}
    if hasattr(cls, "_follow_kind"):
        kind = cls._follow_kind
    elif classes.PIPELINE in names:
        kind = Kind.PIPELINE
    elif names.intersection(classes.UNIONS):
        kind = Kind.UNION
    elif names.intersection(classes.META_ESTIMATORS):
        kind = Kind.META
    elif classes.FROZEN in names:
        kind = Kind.FROZEN
    elif classes.FUNCTION_TRANSFORMER in names:
        kind = Kind.FUNCTION
    else:
        kind = Kind.COMPUTES
    base = next((base for base in bases if hasattr(base, "fit")), None)
    nests = (
        kind is not Kind.COMPUTES
        or base is None
        or issubclass(cls, MetaEstimatorMixin)
        or bool(classes.NESTING_PARAMETERS.intersection(_parameters(base)))
    )
    y = _parameters(getattr(base, "fit", None)).get("y")
    optional_y = y is not None and y.default is None
    own, is_search = is_sklearns(cls), classes.SEARCH in names
    is_ensemble, is_plain = classes.ENSEMBLE in names, own and not nests
    return Traits(kind, own, base, nests, is_search, is_ensemble, optional_y, is_plain)


def is_sklearns_own(step: Any) -> bool:
    """Tell whether a step computes, and no code but scikit-learn's sees its X."""
    traits = traits_of(type(step))
    return traits.is_sklearns and traits.kind is Kind.COMPUTES


def is_third_party(owner: type) -> bool:
    """Tell whether the methods of a class are neither scikit-learn's nor ours."""
    return not (is_sklearns(owner) or "_follow_kind" in vars(owner))


def kind_of(estimator: Any, owner: type, method: str, third_party: bool) -> Kind:
    """Return the kind by which to run a method that an estimator has from ``owner``."""
    cls = type(estimator)
    declared = declaration_for(cls, owner)
    if declared is not None:
        if declared.runs_on == "sub_estimators":
            return Kind.META
        if declared.runs_on == "host":
            return Kind.COMPUTES
    kind = traits_of(cls).kind
    if not third_party:
        return Kind.META if classes.fits_by_search(estimator, method) else kind
    # What a subclass does with X before it calls super() is unknown. But a pipeline
    # that runs its steps by itself, as imbalanced-learn's does, is still a pipeline.
    if kind is Kind.PIPELINE:
        return kind if "_fit" in vars(owner) else Kind.COMPUTES
    return Kind.COMPUTES if kind in (Kind.META, Kind.UNION, Kind.FROZEN) else kind


def is_users_function(value: Any) -> bool:
    """Tell whether a parameter is code of the user's, such as a scorer."""
    function = getattr(value, "_score_func", value)
    if not callable(function):
        return isinstance(value, dict | list | tuple) and any(
            map(is_users_function, value.values() if isinstance(value, dict) else value)
        )
    named = function if inspect.isroutine(function) else type(function)
    return not (getattr(named, "__module__", None) and is_sklearns(named))


def owner_of(cls: type, method: str) -> type:
    """Return the class that defines a method."""
    return next((base for base in cls.__mro__ if method in vars(base)), cls)


def tags_of(estimator: Any) -> Any:
    """Return an estimator's tags, or the defaults if it has none."""
    try:
        return estimator.__sklearn_tags__()  # before 1.8, `get_tags` would warn
    except (AttributeError, TypeError):
        return get_tags(BaseEstimator())


def state_of(estimator: Any) -> dict[str, Any]:
    """Return an estimator's attributes."""
    state: dict[str, Any] = getattr(estimator, "__dict__", {})
    return state


def learnt_state(estimator: Any) -> dict[str, Any]:
    """Return the attributes that are not parameters."""
    return {k: v for k, v in state_of(estimator).items() if is_learnt(k)}


def with_state(estimator: Any, state: dict[str, Any]) -> Any:
    """Return another instance of an estimator's class, with these attributes."""
    other = object.__new__(type(estimator))
    vars(other).update(state)
    return other


def is_estimator(value: Any) -> bool:
    """Tell whether a value is an estimator, as opposed to data or a class."""
    return hasattr(type(value), "fit")


def step_calls(pipeline: Any, method: str) -> list[tuple[str, Any, str]]:
    """Return the name, estimator and method of each call that a pipeline makes."""
    *earlier, last = pipeline.steps
    calls: list[Any]
    if method == "inverse_transform":
        calls = [(*step, method) for step in reversed(pipeline.steps)]
    else:
        passes_on = "fit_transform" if method in classes.FITS else "transform"
        calls = [*((*step, passes_on) for step in earlier), (*last, method)]
    return [call for call in calls if is_estimator(call[1])]


def sub_estimators(estimator: Any, ensembles: bool = True) -> Iterator[Any]:
    """Yield the estimators that one holds directly, alone or in lists of steps.

    ``ensembles`` includes the lists that a fit made, which can be long.
    """
    for name, value in state_of(estimator).items():
        if value is None or type(value) is bool:  # the commonest parameters
            continue
        if type(value) is list or type(value) is tuple:
            for item in value if ensembles or not is_learnt(name) else ():
                if type(item) is tuple and len(item) > 1:
                    item = item[1]
                if hasattr(type(item), "fit"):
                    yield item
                elif not isinstance(item, str | None):
                    break
        elif hasattr(type(value), "fit"):
            yield value
