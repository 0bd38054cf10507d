"""The second half of the decision: the dtypes of a call.

Left to itself on a device, scikit-learn would compute integers in the library's default
float, and stay in half precision. So we cast to the dtype that it would use on NumPy.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _models
from .._arrays._dtypes import DTYPES, in_numpy
from .._arrays._operations import dtype_of
from .._arrays._placement import Placement, is_immutable
from .._models._precision import Dtypes, dtypes_on
from .._sklearn_compat import dispatch
from .._sklearn_compat.classes import FITS, TRANSFORMS, sklearn_class
from .._sklearn_compat.dispatch import Arithmetic, KeptDtypes
from ._facts import Decision, Facts, Route
from ._kinds import Kind, state_of, traits_of


def dtypes_for(
    arithmetic: Arithmetic, given: tuple[str | None, ...], place: Placement
) -> Dtypes:
    """Return the dtypes that give NumPy's answer for data of the ``given`` dtypes."""
    kept = arithmetic.kept
    if kept is KeptDtypes.LABELS or not (given and set(given) <= set(DTYPES)):
        return Dtypes()
    names = [in_numpy(str(name)) for name in given]
    floats = [name for name in names if DTYPES[name].kind == "f"]
    compute = max(floats, key=lambda name: DTYPES[name].size, default="float64")
    if (
        kept is KeptDtypes.FLOAT64
        or (kept is KeptDtypes.WIDE_FLOATS and set(names) != {"float32"})
        or (kept is KeptDtypes.WIDE_RESULTS and compute == "float16")
    ):
        compute = "float64"
    result = names[0] if kept is KeptDtypes.RESULTS else None
    if kept is KeptDtypes.FLOAT_RESULTS and compute == "float16":
        compute, result = "float32", compute
    sums = arithmetic.sums_in_float64, arithmetic.only_on_numpy
    dtypes = dtypes_on(place, compute, result, *sums)
    return dtypes._replace(result_in_numpy=result or compute)


def compute_dtype(dtype: str | None, place: Placement) -> str | None:
    """Return what most estimators cast X to for NumPy's answer, or None to leave it."""
    wanted = dtypes_for(Arithmetic(), (dtype,), place).compute
    return None if wanted == dtype else wanted


def weights_of(estimator: Any) -> Any:
    """Return the fitted array by which a model multiplies X, or None."""
    state = state_of(estimator)
    return next((state[name] for name in dispatch.WEIGHTS if name in state), None)


def with_dtypes(facts: Facts, decision: Decision) -> Decision:
    """Add the dtypes to a decision for a device."""
    X, estimator, method = facts.X, facts.estimator, facts.method
    traits, place = traits_of(type(estimator)), decision.place
    is_sklearns = traits.kind is Kind.COMPUTES and not facts.third_party
    if X is None or decision.route is Route.PARTS or not is_sklearns:
        return decision
    given = X.dtype or "float64"  # what scikit-learn makes of a list
    if given not in DTYPES:
        return decision
    if decision.route is Route.KERNEL:
        dtypes = _models.dtypes_for_kernel(estimator, method, given, place)
        return decision._replace(dtypes=dtypes)
    return decision._replace(dtypes=method_dtypes(facts, place))


def method_dtypes(facts: Facts, place: Placement) -> Dtypes:
    """Return the dtypes in which scikit-learn's own method gives NumPy's answer."""
    assert facts.X is not None
    estimator, method, given = facts.estimator, facts.method, facts.X.dtype or "float64"
    name = sklearn_class(estimator).__name__
    arithmetic = dispatch.arithmetic_of(name, state_of(estimator), method)
    if method not in FITS and (promoted := _promoted(estimator, given)):
        is_cast = not dispatch.multiplies_as_given(name, state_of(estimator))
        dtypes = dtypes_for(arithmetic, (promoted, given), place)
        dtypes = dtypes if is_cast else dtypes_on(place, promoted)
    else:
        dtypes = dtypes_for(arithmetic, (given,), place)
    keeps_floats = method in TRANSFORMS and arithmetic.kept is KeptDtypes.FLOATS
    if keeps_floats and is_immutable(place):
        return dtypes._replace(result=dtypes.compute)  # as work in place would keep
    return dtypes


def _promoted(estimator: Any, given: str) -> str | None:
    """Return the dtype in which NumPy multiplies X by a model's weights, if it has any.

    Other libraries refuse to multiply float32 by float64, or by integers.
    """
    weights = dtype_of(weights_of(estimator))
    if weights not in DTYPES:
        return None
    weights = in_numpy(str(weights))
    if "coef_" not in state_of(estimator) and weights not in ("float32", "float64"):
        weights = "float64"  # they are rows of X, as those were given
    return np.result_type(weights, in_numpy(given)).name


def function_dtypes(
    name: str, arguments: Mapping[str, Any], given: tuple[str, ...], place: Placement
) -> Dtypes:
    """Return the same for a function whose data have the ``given`` dtypes."""
    return dtypes_for(dispatch.arithmetic_of(name, arguments), given, place)


def output_dtype(facts: Facts, decision: Decision) -> str | None:
    """Return the dtype that the floats of a call's output would have in NumPy."""
    dtypes, given = decision.dtypes, facts.X.dtype if facts.X else None
    if dtypes.result_in_numpy is not None:
        return dtypes.result_in_numpy
    if given == "float64" or (dtypes.narrowed and given not in ("float32", "float16")):
        return "float64"
    return dtypes.result or dtypes.compute or given
