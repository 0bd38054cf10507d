"""Cast the arrays of a call on a device as was decided, and make its checks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils import check_array

from ..._arrays._devices import has_float64
from ..._arrays._move import move
from ..._arrays._operations import Array, astype, dtype_of, for_gradients
from ..._arrays._placement import HOST, Placement, locate
from ..._kernels._precision import (
    CENTRE,
    PrecisionError,
    require_conditioning,
    require_finite,
    require_large_values,
    require_like_scales,
    require_little_cancellation,
    require_precision,
    require_safe_gram,
)
from ..._policy._arithmetic import LONG_INTEGERS, weights_of
from ..._policy._facts import Data, Decision, fallback
from ..._policy._kinds import learnt_state, state_of, tags_of, traits_of
from ..._sklearn_compat import arithmetic as known
from ..._sklearn_compat.arithmetic import Sensitivity
from .._call import Call
from .._context import CallContext
from .._gradients import passing_gradients
from .._lazy import LazyX, rows_of
from .._nested import device_arrays, mapped

_WIDE = ("float32", "float64")
_FEW_ROWS, _MOST_ROWS_CHECKED = 16, 4096
_ROUNDING_ALLOWED = 5e-5  # of a column's range: half of what makes a move warn


def refuse_complex(dtypes: Iterable[str | None]) -> None:
    """Raise scikit-learn's own error, which it gives only for NumPy's arrays."""
    if any(dtype and dtype.startswith("complex") for dtype in dtypes):
        check_array(np.empty((0, 0), complex))


def require_harmless_rounding(call: Call, X: Data, place: Placement) -> None:
    """Raise if a device without float64 would lose the detail of a host X."""
    if X.dtype != "float64" or has_float64(place) or not X.is_matrix:
        return
    original = call.X if type(call.X) is not LazyX else call.X.original
    if call.handoff is not None and call.handoff.original is not None:
        original = call.handoff.original
    if original is None or locate(original) is not HOST:
        return
    rows = slice(0, min(X.shape[0], _MOST_ROWS_CHECKED))
    sample = move(rows_of(original, rows), HOST, "X")
    if len(sample) < _FEW_ROWS and not X.offloaded:  # a column may be narrow by chance
        sample = sample.ravel()
    with np.errstate(all="ignore"):
        error = np.fmax.reduce(np.abs(sample - sample.astype(np.float32)))
        spread = np.fmax.reduce(sample) - np.fmin.reduce(sample)
    if np.any((error > _ROUNDING_ALLOWED * spread) & (spread > 0)):
        raise PrecisionError("float32 would round away the detail of X", CENTRE)


def rounding_fallback(call: Call, X: Data) -> Decision | None:
    """Decide for the host if X has lost its detail, in a call that hands on parts of X.

    Those parts could no longer be compared with the float64 values.
    """
    try:
        require_harmless_rounding(call, X, X.place)
    except PrecisionError as error:
        return fallback(str(error), error.remedy)
    return None


def cast_arguments(call: Call, decision: Decision, values: dict[str, Any]) -> None:
    """Cast X and the targets, having checked that the device's floats will do."""
    place, dtype, loss = (
        decision.place,
        decision.dtypes.compute,
        decision.precision_check,
    )
    targets = ["sample_weight"]
    if call.fits and tags_of(call.estimator).estimator_type == "regressor":
        targets.append(call.y_key)
    targets = [name for name in targets if locate(values.get(name)) is place]
    refuse_complex(dtype_of(values[name]) for name in targets)
    groups = {} if loss is None else {call.X_key: ([values[call.X_key]], loss)}
    if call.y_key in targets:
        y = values[call.y_key]
        if groups or (dtype_of(y) in LONG_INTEGERS and not has_float64(place)):
            given = call.values.get(call.y_key)  # before the move has rounded it
            y = given if isinstance(given, np.ndarray) and given.dtype == float else y
            require_precision({call.y_key: ([y], Sensitivity.CENTRES)}, {})
    require_precision(groups, state_of(call.estimator))
    values[call.X_key] = astype(values[call.X_key], dtype)
    for name in targets:
        if dtype_of(values[name]) not in _WIDE:
            values[name] = astype(values[name], dtype)


def weights_in(estimator: Any, decision: Decision) -> dict[str, Any]:
    """Return the fitted arrays that must be cast to the dtype of the call."""
    weights, dtype = weights_of(estimator), decision.dtypes.compute
    if locate(weights) is not decision.place or dtype in (None, dtype_of(weights)):
        return {}
    return {
        name: astype(value, dtype)
        for name, value in learnt_state(estimator).items()
        if locate(value) is decision.place and value.dtype == weights.dtype
    }


def constants_for_gradients(estimator: Any) -> dict[str, Any]:
    """Return copies of the fitted arrays that autograd could not use as they are."""
    state = learnt_state(estimator)
    copies = {name: for_gradients(value) for name, value in state.items()}
    return {name: copy for name, copy in copies.items() if copy is not state[name]}


def finished(result: Any, decision: Decision) -> Any:
    """Check a result for overflow, and give it NumPy's dtype."""
    if decision.overflow_check:
        require_finite(device_arrays((result,)))
    if decision.dtypes.result is None:
        return result
    return mapped(lambda array, _: astype(array, decision.dtypes.result), result, "")


def run_with_checks(
    call: Call,
    decision: Decision,
    values: dict[str, Any],
    uncast_X: Array,
    context: CallContext,
) -> Any:
    """Run one of scikit-learn's methods, and mend or check what it gives."""
    name = getattr(traits_of(type(call.estimator)).sklearn_base, "__name__", "")
    if not call.fits:
        with passing_gradients(values.values()):
            return finished(call.run(values, context), decision)
    given = dtype_of(uncast_X)
    if known.standardizes(name):
        return finished(_standardize(call, decision, values, context), decision)
    result = call.run(values, context)
    state, xp = state_of(context.estimator), decision.place.xp
    if decision.overflow_check:  # NumPy would have fitted in float64
        if (root := known.inverse_root(name, state)) is not None:
            require_conditioning(root)
        if name.startswith("Ridge") and state.get("solver_") == "cholesky":
            require_safe_gram(
                values[call.X_key], state["alpha"], state["fit_intercept"]
            )
        if (ratios := known.cancellation(xp, name, state)) is not None:
            require_little_cancellation(ratios)
    if least := known.least_scale(name, state):
        require_large_values(values[call.X_key], least)
    variances = known.eigenvalues(name, state)
    if variances is not None and decision.dtypes.compute == "float32":
        require_like_scales(variances, values[call.X_key])
    as_in_numpy = "float32" if given == "bfloat16" else None
    known.restore_rows(xp, name, state, uncast_X, as_in_numpy)
    return finished(result, decision)


def _standardize(
    call: Call, decision: Decision, values: dict[str, Any], context: CallContext
) -> Any:
    """Fit a ``StandardScaler``, whose sums on NumPy are float64."""
    estimator, key = context.estimator, call.X_key
    X = values[key]
    if decision.dtypes.narrowed:
        with _centred(vars(estimator), values, key, call.method.name == "partial_fit"):
            result = call.run(values, context)
    elif dtype_of(X) == "float16":  # which it would multiply by float64 weights
        result = call.run({**values, key: astype(X, "float64")}, context)
    else:
        return call.run(values, context)
    with context:
        return estimator.transform(X) if call.transforms else result


@contextmanager
def _centred(
    state: dict[str, Any], values: dict[str, Any], key: str, continues: bool
) -> Iterator[None]:
    """Fit a ``StandardScaler`` on X less a value near its mean, so sums stay small."""
    X = values[key]
    xp = locate(X).xp
    if X.ndim != 2 or 0 in X.shape or not (state["with_mean"] or state["with_std"]):
        yield
        return
    X = astype(X, "float32")
    earlier = state.get("mean_") if continues else None
    if earlier is None:
        centre = _near_mean(xp, X)
    elif earlier.shape == X.shape[1:]:
        centre = xp.where(xp.isfinite(earlier), earlier, 0.0)
        state["mean_"] = earlier - centre
    else:  # for scikit-learn to refuse
        centre = 0.0
    values[key] = X - centre
    try:
        yield
    except BaseException:
        if earlier is not None:
            state["mean_"] = earlier
        raise
    offset = state["mean_"]
    state["mean_"] = offset + centre
    if state["with_std"]:
        noise = 8 * float(np.finfo(np.float32).eps) * offset**2
        state["scale_"] = known.standard_scale(xp, state, noise)


def _near_mean(xp: Any, X: Array) -> Array:
    """Return about the mean of each column's finite values, and a constant exactly."""
    is_finite = xp.isfinite(X)
    count = xp.clip(xp.sum(xp.astype(is_finite, X.dtype), axis=0), 1.0, None)
    mean = xp.sum(xp.where(is_finite, X, 0.0), axis=0) / count
    return mean + xp.sum(xp.where(is_finite, X - mean, 0.0), axis=0) / count
