"""The second half of the decision: the dtypes of a call.

Left to itself on a device, scikit-learn would compute integers in the library's default
float, and stay in half precision. So we cast to the dtype that it would use on NumPy.
The rules for that are in ``_sklearn_compat/dtypes.py``.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ..._arrays._dtypes import DTYPES, in_numpy
from ..._arrays._placement import Placement, has_float64, is_immutable
from .._sklearn_compat import dispatch
from .._sklearn_compat.classes import FITS, TRANSFORMS, sklearn_class
from .._sklearn_compat.dtypes import (
    any_float,
    as_given,
    float64,
    rules_for,
    wide_float,
)
from ._facts import Decision, Facts, Route
from ._kinds import Kind, state_of, traits_of
from ._precision import Dtypes, dtypes_by


def calls_kernel(estimator: Any) -> bool:
    """Tell a model whose every method calls a kernel function, such as the RBF."""
    name = sklearn_class(estimator).__name__
    return dispatch.kernel_of(name, state_of(estimator)) != name


def with_dtypes(facts: Facts, decision: Decision) -> Decision:
    """Add the dtypes to a decision for a device."""
    X, estimator, place = facts.X, facts.estimator, decision.place
    computes = traits_of(type(estimator)).kind is Kind.COMPUTES
    if X is None or decision.route is Route.PARTS or facts.third_party or not computes:
        return decision
    given = X.dtype or "float64"  # what scikit-learn makes of a list
    if given not in DTYPES:
        return decision
    return decision._replace(dtypes=method_dtypes(facts, given, place))


def method_dtypes(facts: Facts, given: str, place: Placement) -> Dtypes:
    """Return the dtypes in which scikit-learn's own method gives NumPy's answer."""
    estimator, method = facts.estimator, facts.method
    name = sklearn_class(estimator).__name__
    is_fit = method in FITS or name in dispatch.OF_LABELS
    if is_fit or calls_kernel(estimator):
        found = function_dtypes(name, state_of(estimator), (given,), place)
        if is_fit or found.narrowed:  # a fit's arrays get the dtype that it computes in
            return found._replace(compute=found.result or found.compute)
    dtypes = dtypes_by(*rules_for(name, method), estimator, in_numpy(given), place)
    if method == "predict" and is_classifier(estimator):
        return dtypes._replace(result=None)  # its labels may be floats
    if method in TRANSFORMS and is_immutable(place):  # as work in place would keep
        return dtypes._replace(result=dtypes.result or dtypes.compute)
    return dtypes


def function_dtypes(
    name: str, arguments: Mapping[str, Any], given: tuple[str, ...], place: Placement
) -> Dtypes:
    """Return the same for a function or a fit, whose data have the ``given`` dtypes."""
    name = dispatch.kernel_of(name, arguments)
    if name in dispatch.OF_LABELS or not (given and set(given) <= set(DTYPES)):
        return Dtypes()
    dtypes = [np.dtype(in_numpy(dtype)) for dtype in given]
    rule = float64 if name in dispatch.IN_FLOAT64 else wide_float
    if name in dispatch.IN_ANY_FLOAT:  # the widest float among the data decides
        widest = max(dtypes, key=lambda dtype: (dtype.kind == "f", dtype.itemsize))
        rule = any_float if arguments.get("sample_weight") is None else wide_float
    else:
        widest = max(wide_float(None, dtype) for dtype in dtypes)
    result = as_given if name == "binarize" else None
    found = dtypes_by(rule, result, None, widest.name, place)
    if name in dispatch.SUM_IN_FLOAT64 and found.compute == "float32":
        widens = has_float64(place) and name != dispatch.NARROW_ON_DEVICE
        return found._replace(narrowed=not widens)
    return found


def output_dtype(facts: Facts, decision: Decision) -> str | None:
    """Return the dtype that the floats of a call's output would have in NumPy."""
    return decision.dtypes.result_in_numpy or (facts.X.dtype if facts.X else None)
