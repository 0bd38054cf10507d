"""What users have declared about classes that they do not own."""

import weakref
from typing import Literal, NamedTuple, TypeVar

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
    if DECLARATIONS:
        for base in cls.__mro__:
            if base in DECLARATIONS and issubclass(base, owner):
                return DECLARATIONS[base]
    return None
