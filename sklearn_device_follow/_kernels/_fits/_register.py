"""Which function fits which class beside X, and when it may."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ..._sklearn_compat.classes import sklearn_class
from ..._sklearn_compat.parameters import unknown_parameter
from .._table import is_customized

# Given an estimator and the shape of X, it says why the fit is not covered, if so.
Obstacle = Callable[[Any, tuple[int, ...]], str | None]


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


# By the names of the class and the method, so that no estimator need be imported.
FITS: dict[tuple[str, str], Fit] = {}


def register_fit(
    classes: str,
    method: str = "fit",
    accepts: Iterable[str] = (),
    obstacle: Obstacle | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declare that a function fits some classes, whose names spaces separate."""

    def decorate(run: Callable[..., Any]) -> Callable[..., Any]:
        for name in classes.split():
            FITS[name, method] = Fit(run, frozenset({"y", *accepts}), obstacle)
        return run

    return decorate


def find_fit(
    estimator: Any, method: str, shape: tuple[int, ...], arguments: Mapping[str, Any]
) -> Fit | str | None:
    """Return the fit for a call, or why it is not covered, or None if none exists.

    No array is read. ``shape`` is that of X, and has two positive lengths.
    """
    cls = sklearn_class(estimator)
    fit = FITS.get((cls.__name__, method))
    if fit is None:
        return None
    if name := unknown_parameter(estimator, cls):
        return f"its parameter {name} is new to us"
    if is_customized(estimator, cls, method):
        return "it overrides a method that the fit would call"
    for name, value in arguments.items():
        if name not in fit.accepts and value is not None:
            return f"its argument {name} is not covered"
    return (fit.obstacle and fit.obstacle(estimator, shape)) or fit
