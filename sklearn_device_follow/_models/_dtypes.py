"""The dtypes that scikit-learn's methods have on NumPy, as rules."""

import functools
from typing import Any

import numpy as np

from .._arrays._dtypes import in_numpy
from .._arrays._operations import dtype_of
from .._arrays._placement import HOST, Placement, locate
from ._precision import Dtypes, dtypes_on
from ._record import DtypeRule, Kernel

FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")


def kernel_dtypes(
    kernel: Kernel, estimator: Any, given: str, place: Placement
) -> Dtypes:
    """Return the dtypes in which a kernel gives NumPy's answer in a place."""
    return dtypes_by(kernel.dtype, kernel.result, estimator, given, place)


def dtypes_by(
    rule: DtypeRule,
    result_rule: DtypeRule | None,
    estimator: Any,
    given: str,
    place: Placement,
) -> Dtypes:
    """Return what stands in for the dtypes of the arithmetic and of its result."""
    dtype = np.dtype(given)
    if dtype.kind == "c":  # which validation will refuse
        dtype = FLOAT64
    wanted = _name(rule(estimator, dtype))
    result = _name(result_rule(estimator, dtype)) if result_rule else wanted
    compute = "float32" if wanted == "float16" else wanted  # it overflows easily
    return Dtypes(*dtypes_on(place, compute, result)[:3], given, wanted, result)


@functools.cache
def _name(dtype: Any) -> str:
    return str(dtype.name)  # which NumPy works out anew each time


def as_given(model: Any, given: Any) -> Any:
    """Keep the dtype of X."""
    return given


def float64(model: Any, given: Any) -> Any:
    """Convert every dtype."""
    return FLOAT64


def any_float(model: Any, given: Any) -> Any:
    """Keep all floats, and convert the rest."""
    return given if given.kind == "f" else FLOAT64


def wide_float(model: Any, given: Any) -> Any:
    """Keep float32, and convert the rest."""
    return FLOAT32 if given == FLOAT32 else FLOAT64


def promoted(names: str, first: DtypeRule = as_given) -> DtypeRule:
    """Return the rule for arithmetic between X and some attributes of the model."""
    attributes = names.split()

    def rule(model: Any, given: Any) -> Any:
        values = (getattr(model, name, None) for name in attributes)
        operands = [_operand(value) for value in values if value is not None]
        dtype = np.result_type(first(model, given), *operands)
        return any_float(model, dtype) if operands else wide_float(model, dtype)

    return rule


def _operand(value: Any) -> Any:
    """Return a fitted value, or for an array on a device the dtype it would have."""
    return value if locate(value) is HOST else in_numpy(str(dtype_of(value)))


def pairwise(name: str) -> DtypeRule:
    """Return the rule for distances or kernels between X and some rows of the model."""

    def rule(model: Any, given: Any) -> Any:
        is_narrow = dtype_of(getattr(model, name, None)) in (None, "float32")
        return wide_float(model, given) if is_narrow else FLOAT64

    return rule
