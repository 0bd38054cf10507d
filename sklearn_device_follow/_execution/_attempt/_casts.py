"""Cast the arrays of a call on a device as was decided."""

from typing import Any

from ..._arrays._devices import has_float64
from ..._arrays._move import move
from ..._arrays._operations import astype, dtype_of, for_gradients
from ..._arrays._placement import HOST, Placement, locate
from ..._kernels._precision import PrecisionError, require_harmless_cast
from ..._kernels._run import cast_X
from ..._kernels._validation import refuse_complex
from ..._policy._arithmetic import weights_of
from ..._policy._facts import Data, Decision, fallback
from ..._policy._kinds import learnt_state, tags_of
from .._call import Call
from .._lazy import LazyX, rows_of
from .._nested import mapped

_WIDE = ("float32", "float64")
_FEW_ROWS, _ROWS_AT_ONCE = 16, 4096


def require_harmless_rounding(call: Call, X: Data, place: Placement) -> None:
    """Raise if a device without float64 would lose the detail of a host X."""
    if X.dtype != "float64" or has_float64(place) or not X.is_matrix:
        return
    original = call.X if type(call.X) is not LazyX else call.X.original
    if call.handoff is not None and call.handoff.original is not None:
        original = call.handoff.original
    if original is None or locate(original) is not HOST:
        return
    starts = range(0, X.shape[0], _ROWS_AT_ONCE)
    slices = (slice(i, min(i + _ROWS_AT_ONCE, X.shape[0])) for i in starts)
    blocks = (move(rows_of(original, rows), HOST, "X") for rows in slices)
    if X.shape[0] < _FEW_ROWS and not X.offloaded:  # a column may be narrow by chance
        blocks = (block.reshape(-1, 1) for block in blocks)
    require_harmless_cast(blocks, "X")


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
    """Cast X and the targets to the dtype in which NumPy would compute."""
    place, dtype = decision.place, decision.dtypes.compute
    targets = ["sample_weight"]
    if call.fits and tags_of(call.estimator).estimator_type == "regressor":
        targets.append(call.y_key)
    if dtype is not None:
        values[call.X_key] = cast_X(values[call.X_key], decision.dtypes)
    for name in targets:
        if locate(values.get(name)) is place and dtype_of(values[name]) not in _WIDE:
            refuse_complex(dtype_of(values[name]))
            values[name] = astype(values[name], dtype)


def with_numpys_dtype(result: Any, decision: Decision) -> Any:
    """Cast a result, if NumPy returns another dtype than it computes in."""
    if decision.dtypes.result is None:
        return result
    return mapped(lambda array, _: astype(array, decision.dtypes.result), result, "")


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
