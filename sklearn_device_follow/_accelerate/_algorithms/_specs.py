"""A spec for each estimator that we cover: parameters, costs, fit and methods."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._arrays._operations import Array
from ..._arrays._placement import Placement
from ..._follow.interface import (
    CALLS,
    ENTRY_POINTS,
    FITS,
    DtypeRule,
    Dtypes,
    dtypes_by,
    is_replaced,
    is_sklearns,
    output_width,
    sklearn_class,
)
from ._work import Estimate, Size, one_pass

Apply = TypeVar("Apply", bound=Callable[..., Any])
Prepare = Callable[[Any, Dtypes], Any]


class Preparation(NamedTuple):
    """The first half of a device method. See ``prepares``."""

    function: Prepare
    arrays: tuple[str, ...]
    constants: tuple[str, ...]
    derived: Mapping[str, Callable[[Any], Any]]


class DeviceMethod(NamedTuple):
    """A way to do a method of a fitted model on the device of X.

    Attributes
    ----------
    apply : callable
        ``apply(xp, model, X)`` is given what ``preparation`` made, on the device, and a
        valid X in the dtype to compute in. It returns arrays, or an ``Answer``. If it
        stands for several methods, it is given ``method`` too.
    preparation : Preparation
        Methods that have the same one share their arrays.
    dtype : callable
        The dtype in which NumPy computes.
    result : callable or None
        The dtype of the floats that NumPy returns, if that is another.
    accepts : frozenset of str
        The arguments besides X that are covered. ``apply`` is given them by name,
        except ``y`` and ``copy``.
    when : callable or None
        Given the estimator, which may be unfitted, and the arguments, it tells whether
        they are covered.
    finite : bool, "allow-nan" or callable
        scikit-learn's ``ensure_all_finite``, or a function of the estimator for it.
    width : callable or None
        Given the estimator, it returns the width of an X that is not made of the
        features seen in ``fit``, as in ``inverse_transform``.
    score_type : type
        Of what ``score`` returns.
    in_place : bool
        Whether scikit-learn overwrites X under ``copy=False``.
    then : callable or None
        Given the estimator, it returns another whose method is run on the result.
    ignores_names : bool
        Whether scikit-learn makes an array of a data frame before it checks the names.
    ends_on_host : bool
        Whether the device only does a first part, such as finding neighbours. Then
        ``apply(estimator, method, X, arguments, dtype)`` does the rest on the host.
    """

    apply: Callable[..., Any]
    preparation: Preparation
    dtype: DtypeRule
    result: DtypeRule | None = None
    accepts: frozenset[str] = frozenset()
    when: Callable[[Any, Mapping[str, Any]], bool] | None = None
    finite: bool | str | Callable[[Any], bool | str] = True
    width: Callable[[Any], int] | None = None
    score_type: type = float
    in_place: bool = False
    then: Callable[[Any], Any] | None = None
    ignores_names: bool = False
    ends_on_host: bool = False

    def dtypes(self, estimator: Any, given: str, place: Placement) -> Dtypes:
        """Return the dtypes in which the method gives NumPy's answer in a place."""
        return dtypes_by(self.dtype, self.result, estimator, given, place)


class Answer(NamedTuple):
    """What ``apply`` returns if it has more to say than its result.

    Attributes
    ----------
    result : array or tuple of arrays
    tied : array of bool, or None
        The rows in which a choice was made among values that are equal, or too close
        to tell apart. scikit-learn's own method answers these, on the host.
    imprecise : 0-d array of bool, or None
        Whether float32 has lost digits that NumPy would have kept.
    warning : str or None
        What scikit-learn's method would warn of.
    """

    result: Any
    tied: Array | None = None
    imprecise: Array | None = None
    warning: str | None = None


# Given an estimator and the shape of X, it says why the fit is not covered, if so.
Obstacle = Callable[[Any, tuple[int, ...]], str | None]
# Given an estimator, a method's name and the shape of X, it returns a number.
Cost = Callable[[Any, str, tuple[int, ...]], float]


class Fit(NamedTuple):
    """A way to do ``fit`` or ``partial_fit`` with X left on its device.

    Attributes
    ----------
    run : callable
        ``run(estimator, X, **arguments)`` takes X as :class:`Batches`. The arguments
        are the method's others, by name and on the host, as the user gave them. It
        runs without dispatch, and leaves the attributes that scikit-learn leaves on
        NumPy, except ``feature_names_in_``. It returns the output of ``fit_transform``,
        on the device. If it raises, the estimator is restored.
        An error of scikit-learn's validation reaches the user. After any other, such
        as a ``PrecisionError``, the fit takes the next route.
    accepts : frozenset of str
        The arguments besides X and ``y`` that are covered.
    obstacle : callable or None
        See ``Obstacle``.
    """

    run: Callable[..., Any]
    accepts: frozenset[str]
    obstacle: Obstacle | None


def few_copies(estimator: Any, method: str, shape: tuple[int, ...]) -> float:
    """Return the memory of a fit in blocks, or of three copies of X and the output."""
    if method in FITS:
        return shape[1] / 2
    return 3 * (shape[1] + (output_width(estimator, method, shape[1]) or shape[1]))


@dataclasses.dataclass
class EstimatorSpec:
    """All that we know of one of scikit-learn's estimators.

    Attributes
    ----------
    parameters : frozenset of str
        Those that our code has been checked against. If scikit-learn adds another, and
        it is not left at its default, our code is not used.
    work : callable
        It estimates the time of a call, and so decides whether offloading pays.
    trial_share : callable
        Given the estimator, it returns 0 if the estimate is enough for its methods.
        Otherwise some rows are timed both ways, and ours counts with this share.
    memory : callable
        The numbers that a method holds on the device for each row, besides the row. It
        decides the size of a batch.
    host_memory : callable
        Given the estimator and a ``Size``, it returns the bytes that our fit holds on
        the host, beyond what scikit-learn's would.
    fit_copies : float
        How many float64 copies of X our fit holds on the device, beyond its batches.
    model_copies : callable
        Given the estimator, it returns how many copies of its arrays a method makes.
    asks_for_floats : callable
        Given the estimator and a method's name, it tells whether scikit-learn makes
        float64 of a data frame whose dtype it cannot read, such as one of polars.
    needs_all_rows : bool
        Whether the fit must have X on the device whole.
    needs_float64 : callable
        Given the dtype of X, it tells whether float32 would change the fit's result.
    only_keeps_X : bool
        Whether the fit does no more than that, so that offloading it gains nothing.
    fits, wide_fits, methods : dict
        A ``Fit`` or a ``DeviceMethod`` for each method that we do ourselves. The wide
        fits are for an X with more columns than rows.
    """

    parameters: frozenset[str] = frozenset()
    work: Estimate = one_pass
    trial_share: Callable[[Any], float] = lambda estimator: 0
    memory: Cost = few_copies
    host_memory: Callable[[Any, Size], float] = lambda estimator, size: 0
    fit_copies: float = 0
    model_copies: Callable[[Any], float] = lambda estimator: 4
    asks_for_floats: Callable[[Any, str], bool] = lambda estimator, method: False
    needs_all_rows: bool = False
    needs_float64: Callable[[str], bool] = lambda dtype: False
    only_keeps_X: bool = False
    fits: dict[str, Fit] = dataclasses.field(default_factory=dict)
    wide_fits: dict[str, Fit] = dataclasses.field(default_factory=dict)
    methods: dict[str, DeviceMethod] = dataclasses.field(default_factory=dict)


# Classes go by name, so that importing us imports none of scikit-learn's estimators.
SPECS: dict[str, EstimatorSpec] = {}
_UNKNOWN = EstimatorSpec()


def declare(classes: str, **fields: Any) -> None:
    """Add a spec for each class in a text such as ``"Ridge: alpha solver"``."""
    _, *parts = re.split(r"(\w+):", classes)
    for name, parameters in zip(parts[::2], parts[1::2], strict=True):
        SPECS[name] = EstimatorSpec(frozenset(parameters.split()), **fields)


def in_fit(estimator: Any, method: str) -> bool:
    """Say of a class that only its fit asks for floats."""
    return method in FITS


def always(estimator: Any, method: str) -> bool:
    """Say of a class that each of its methods asks for floats."""
    return True


def in_full(estimator: Any) -> float:
    """Say of a class that its methods need a trial, in which all our time counts."""
    return 1


def unless_float32(dtype: str) -> bool:
    """Say of a fit that it needs float64 unless X has no more digits than float32."""
    return dtype not in ("float32", "bfloat16")


def set_work(classes: str, work: Estimate) -> None:
    """Give some declared classes an estimate of their own."""
    for name in classes.split():
        SPECS[name].work = work


def spec_of(estimator: Any) -> EstimatorSpec:
    """Return the spec of an estimator's class, or else an empty one."""
    return SPECS.get(sklearn_class(estimator).__name__, _UNKNOWN)


def is_covered(estimator: Any) -> bool:
    """Tell whether we have code for any method of an estimator's class."""
    return spec_of(estimator) is not _UNKNOWN


def prepares(
    arrays: str = "", constants: str = "", **derived: Callable[[Any], Any]
) -> Callable[[Prepare], Preparation]:
    """Declare that a function turns a fitted model into arrays and constants.

    It is given a copy of the model that has only the attributes named here, and the
    dtypes of the call. It returns NumPy arrays and constants, in tuples if there are
    several. They are uploaded once, and kept until one of those attributes changes.

    Parameters
    ----------
    arrays : str
        The attributes that must be dense numbers in NumPy, separated by spaces.
    constants : str
        The other attributes and parameters that it reads.
    **derived : callable
        Further attributes for the copy, as functions of the model itself.
    """
    names = tuple(arrays.split()), tuple(constants.split())
    return lambda function: Preparation(function, *names, derived)


def register(
    classes: str,
    methods: str,
    preparation: Preparation,
    dtype: DtypeRule,
    accepts: Iterable[str] = (),
    **options: Any,
) -> Callable[[Apply], Apply]:
    """Declare that a function is the ``apply`` of a ``DeviceMethod``.

    ``classes`` and ``methods`` are names, separated by spaces.
    """

    def decorate(apply: Apply) -> Apply:
        names = methods.split()
        for method in names:
            is_told = names[1:] and not options.get("ends_on_host")
            bound = functools.partial(apply, method=method) if is_told else apply
            device_method = DeviceMethod(
                bound, preparation, dtype, accepts=frozenset(accepts), **options
            )
            for name in classes.split():
                SPECS[name].methods[method] = device_method
        return apply

    return decorate


def covered_class(cls: type) -> type | None:
    """Return the nearest class of scikit-learn's that is registered."""
    for base in cls.__mro__:
        if base.__name__ in SPECS and is_sklearns(base):
            return base
    return None


def find(
    estimator: Any, method: str, arguments: Mapping[str, Any]
) -> DeviceMethod | None:
    """Return the device method that does this call on a device, if there is one."""
    cls = covered_class(type(estimator))
    if (
        cls is None
        or (device_method := SPECS[cls.__name__].methods.get(method)) is None
    ):
        return None
    if not device_method.accepts.issuperset(arguments) or is_customized(
        estimator, cls, method
    ):
        return None
    if unknown_parameter(estimator, cls) or _has_no_jobs(estimator):
        return None
    if is_replaced(cls, method):
        return None
    arrays = device_method.preparation.arrays
    if not all(is_on_host(getattr(estimator, name, None)) for name in arrays):
        return None
    if device_method.when is not None and not device_method.when(estimator, arguments):
        return None
    return device_method


def register_fit(
    classes: str,
    method: str = "fit",
    accepts: Iterable[str] = (),
    obstacle: Obstacle | None = None,
    wide: bool = False,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declare that a function fits some classes, whose names spaces separate."""

    def decorate(run: Callable[..., Any]) -> Callable[..., Any]:
        for name in classes.split():
            fits = SPECS[name].wide_fits if wide else SPECS[name].fits
            fits[method] = Fit(run, frozenset({"y", *accepts}), obstacle)
        return run

    return decorate


def find_fit(
    estimator: Any, method: str, shape: tuple[int, ...], arguments: Mapping[str, Any]
) -> Fit | str | None:
    """Return the fit for a call, or why it is not covered, or None if none exists.

    No array is read. ``shape`` is that of X, and has two positive lengths.
    """
    cls, model = sklearn_class(estimator), spec_of(estimator)
    is_wide = shape[1] > shape[0] and method in model.wide_fits
    fit = (model.wide_fits if is_wide else model.fits).get(method)
    if fit is None:
        return None
    if name := unknown_parameter(estimator, cls):
        return f"its parameter {name} is new to us"
    if _has_no_jobs(estimator):
        return "n_jobs=0 is for scikit-learn to refuse"
    if is_replaced(cls, method):
        return f"another tool has replaced its {method}"
    if is_customized(estimator, cls, method):
        return "it overrides a method that the fit would call"
    for name, value in arguments.items():
        if name not in fit.accepts and value is not None:
            return f"its argument {name} has no device version"
    return (fit.obstacle and fit.obstacle(estimator, shape)) or fit


def _has_no_jobs(estimator: Any) -> bool:
    n_jobs = getattr(estimator, "n_jobs", None)
    return isinstance(n_jobs, int | np.integer) and n_jobs == 0


def unknown_parameter(estimator: Any, cls: type) -> str | None:
    """Name a parameter of scikit-learn's class ``cls`` that is new to us, and is set.

    Left at its default, a new parameter keeps the behaviour that the class had.
    """
    for name, default in _new_parameters(cls).items():
        value = getattr(estimator, name, default)
        if value is not default and repr(value) != repr(default):
            return name
    return None


@functools.cache
def _new_parameters(cls: type) -> dict[str, Any]:
    known = SPECS[cls.__name__].parameters
    parameters = inspect.signature(cls).parameters
    return {name: p.default for name, p in parameters.items() if name not in known}


def overrides(estimator: Any, cls: type, names: Set[str]) -> bool:
    """Tell whether the instance, or a class added to ``cls``, defines such a name."""
    added = (base for base in type(estimator).__mro__ if base not in cls.__mro__)
    return any(
        not vars(owner).keys().isdisjoint(names) for owner in (estimator, *added)
    )


def is_customized(estimator: Any, cls: type, method: str) -> bool:
    """Tell whether scikit-learn's version of a method would reach other code."""
    helpers = _helpers(cls, method)
    if not helpers.isdisjoint(vars(estimator)):
        return True
    if type(estimator) is cls:
        return False
    order = type(estimator).__mro__
    for position, base in enumerate(order):
        if base in cls.__mro__:
            continue
        is_fitted_name = (n[-1] == "_" != n[0] for n in vars(base))  # such as coef_
        if not helpers.isdisjoint(vars(base)) or any(is_fitted_name):
            return True
        # A user's override that comes before `cls` has already run, and called us.
        has_run = position < order.index(cls) and not is_sklearns(base)
        if method in vars(base) and not has_run:
            return True
    return False


@functools.cache
def _helpers(cls: type, method: str) -> Set[str]:
    """Name the methods of a class that one of them may call."""
    names = {n for n in dir(cls) if n[:2] != "__" and callable(getattr(cls, n, None))}
    unused = {n for n in names if n in ENTRY_POINTS or n.endswith("_request")}
    return names - (unused - CALLS.get(method, set())) - {method}


def is_on_host(value: Any) -> bool:
    """Tell whether a value is None, or dense numbers on the host."""
    if type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic):
        return value.dtype.kind in "biuf"
    return value is None or isinstance(value, int | float)
