"""Array code that runs beside X, in place of scikit-learn's.

A *device method* is our version of a method of a fitted model, in two halves. *Prepare*
turns the model into a few NumPy arrays and constants, once. *Apply* is a pure function
of those arrays, on the device, and of X. So one path serves immutable arrays, gradients
and tracing too.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from ..._arrays._dtypes import in_numpy
from ..._arrays._operations import dtype_of, has_graph, has_values
from ..._arrays._placement import HOST, Placement, locate
from ..._follow.interface import (
    PREDICTIONS,
    TRAINING_X,
    Dtypes,
    refuse_complex,
    validate_X,
)
from ._families._decomposition import is_exact
from ._families._neighbors import run_with_search, why_tree_is_faster
from ._functions import find_function
from ._prepared import forget, forget_all
from ._run import apply_method
from ._specs import SPECS, covered_class, find, overrides
from ._training_rows import training_rows

__all__ = [
    "dtypes_for_method",
    "find_function",
    "forget",
    "forget_all",
    "run",
    "supports",
    "transform_equals_fit_transform",
    "why_host_is_faster",
]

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


def why_host_is_faster(estimator: Any) -> str | None:
    """Say why a fitted model's supported methods are faster on the host, if so."""
    rows = getattr(estimator, "__dict__", {}).get(TRAINING_X)
    if rows is None or locate(rows) is not HOST or not hasattr(estimator, "algorithm"):
        return None
    return why_tree_is_faster(estimator, rows.shape)


def dtypes_for_method(
    estimator: Any, method: str, given: str, place: Placement
) -> Dtypes:
    """Return the dtypes for a supported call, if X would be ``given`` in NumPy.

    An unfitted estimator is taken to be fitted on such an X.
    """
    cls = covered_class(type(estimator))
    assert cls is not None
    device_method = SPECS[cls.__name__].methods[method]
    dtypes = device_method.dtypes(estimator, in_numpy(given), place)
    if device_method.then is None:
        return dtypes
    last = dtypes_for_method(device_method.then(estimator), method, given, place)
    return dtypes._replace(result_in_numpy=last.result_in_numpy)


def run(
    estimator: Any,
    method: str,
    X: Any,
    arguments: Mapping[str, Any] = _NO_ARGUMENTS,
    dtypes: Dtypes | None = None,
    names_checked: bool = False,
) -> Any:
    """Do what scikit-learn's version of a method does, on the device of X.

    A classifier's ``predict`` returns positions in ``classes_``, or else its labels on
    the host. X may be None if there is a ``training_place``. Invalid X raises from
    scikit-learn's validation. Any other error means that the host must do the call.
    ``names_checked`` says that X stands for a data frame with the right columns.
    """
    device_method = find(estimator, method, arguments)
    if device_method is None:
        raise NotImplementedError(
            f"{type(estimator).__name__}.{method} cannot run on a device with these "
            "parameters and arguments."
        )
    dtype = str(dtype_of(training_rows(estimator) if X is None else X))
    refuse_complex(dtype)
    if X is None or device_method.ends_on_host:
        if X is not None:
            if not has_values(X) or (method in PREDICTIONS and has_graph(X)):
                raise NotImplementedError("The end of this method runs on the host.")
            validate_X(estimator, X, names_checked=names_checked)
        given = (dtypes and dtypes.given) or in_numpy(dtype)
        finish = device_method.apply if device_method.ends_on_host else run_with_search
        return finish(estimator, method, X, arguments, given)
    if dtypes is None:
        dtypes = device_method.dtypes(estimator, in_numpy(dtype), locate(X))
    result = apply_method(
        device_method, estimator, method, X, arguments, dtypes, names_checked
    )
    if device_method.then is None:
        return result
    inner = device_method.then(estimator)
    dtypes = dtypes_for_method(inner, method, str(dtypes.in_numpy), locate(X))
    return run(inner, method, result, arguments, dtypes)


def transform_equals_fit_transform(
    estimator: Any, shape: tuple[int, ...] | None = None
) -> bool:
    """Tell whether ``fit(X).transform(X)`` is ``fit_transform(X)``, to rounding.

    Without the shape of X, that must hold for any.
    """
    cls = covered_class(type(estimator))
    if cls is None or not supports(estimator, "transform"):
        return False
    names = {"transform", "fit_transform"}
    if cls.__name__ in _OWN_FIT_TRANSFORM:
        names.add("fit")
    if overrides(estimator, cls, names):
        return False
    if cls.__name__ == "KernelPCA":
        return False  # it returns the solver's own factors
    if cls.__name__ in ("PCA", "IncrementalPCA") and not estimator.copy:
        return False  # fit overwrites X
    return cls.__name__ != "PCA" or is_exact(estimator, shape)
