"""Apply a model whose fitted arrays are in NumPy to an X on a device.

Each family of models has a file, which registers a function for each method. The
functions never write to an array that they did not make, so one path serves immutable
arrays and automatic differentiation too.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from . import (  # noqa: F401 - importing a family registers it
    _cluster,
    _covariance,
    _decomposition,
    _impute,
    _kernel_approximation,
    _linear,
    _mixture,
    _naive_bayes,
    _neighbors,
    _preprocessing,
    _selection,
    _svm,
)
from ._cache import forget, forget_all
from ._call import Call
from ._table import covered_class, find, overrides

__all__ = ["forget", "forget_all", "run", "supports", "transform_equals_fit_transform"]

_NO_ARGUMENTS: Mapping[str, Any] = MappingProxyType({})
# Their fit_transform does not call fit.
_OWN_FIT_TRANSFORM = {"PCA", "TruncatedSVD"}


def supports(
    estimator: Any, method: str, arguments: Mapping[str, Any] = _NO_ARGUMENTS
) -> bool:
    """Tell whether ``run`` gives NumPy's answer. ``arguments`` are those besides X.

    An unfitted estimator is judged by its parameters alone.
    """
    return find(estimator, method, arguments) is not None


def run(
    estimator: Any, method: str, X: Any, arguments: Mapping[str, Any] = _NO_ARGUMENTS
) -> Any:
    """Do what scikit-learn's version of a method does, on the device of X.

    A classifier's ``predict`` returns positions in ``classes_``. Invalid X raises from
    scikit-learn's validation. Any other error means that the host must do the call.
    """
    function = find(estimator, method, arguments)
    if function is None:
        raise NotImplementedError(
            f"{type(estimator).__name__}.{method} cannot run on a device with these "
            "parameters and arguments."
        )
    call = Call(estimator, method, X, arguments)
    with np.errstate(all="ignore"):  # some libraries compute with NumPy
        return call.finish(function(call))


def transform_equals_fit_transform(estimator: Any) -> bool:
    """Tell whether ``fit(X).transform(X)`` is ``fit_transform(X)``, to rounding."""
    cls = covered_class(type(estimator))
    if cls is None or not supports(estimator, "transform"):
        return False
    names = {"transform", "fit_transform"}
    if cls.__name__ in _OWN_FIT_TRANSFORM:
        names.add("fit")
    if overrides(estimator, cls, names):
        return False
    if cls.__name__ in ("PCA", "IncrementalPCA") and not estimator.copy:
        return False  # fit overwrites X
    return cls.__name__ != "PCA" or _decomposition.is_exact(estimator)
