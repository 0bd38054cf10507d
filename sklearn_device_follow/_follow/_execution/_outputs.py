"""Move a call's output to where the caller wants it."""

import inspect
from typing import Any

import numpy as np

from ..._arrays._errors import is_final
from ..._arrays._labels import fits_exactly
from ..._arrays._move import bring
from ..._arrays._operations import is_array, is_dense_numeric
from ..._arrays._placement import HOST, Placement, has_float64, locate
from ...exceptions import DeviceTransferError
from .._hooks import accelerator
from .._policy._arithmetic import output_dtype
from .._policy._facts import Decision, Facts, describe
from .._policy._kinds import is_sklearns_own, tags_of
from ._call import Call
from ._context import OutputDevice
from ._executor import run_if_room
from ._source import DeferredSource, Source


def deliver_result(call: Call, facts: Facts, decision: Decision, result: Any) -> Any:
    """Return a method's output in the place and dtype that its caller expects."""
    narrowed = is_output_narrowed(facts, decision)
    if call.transforms and call.origin is not None:
        return deliver_transformed(call, facts, decision, result, narrowed)
    # What shares X is a meta-estimator, which goes on to compute with the result.
    return deliver_prediction(call, result, widens=narrowed and bool(call.shared))


def is_output_narrowed(facts: Facts, decision: Decision) -> bool:
    """Tell whether a call's output is float32, where NumPy's would be float64."""
    is_wide = output_dtype(facts, decision) == "float64"
    return is_wide and not has_float64(decision.place)


def deliver_prediction(call: Call, result: Any, widens: bool) -> Any:
    """Move any output but a transform's. ``widens`` makes float64 of its float32."""
    result = move_result(call, result)
    if not widens:
        return result
    is_probability = call.method.name == "predict_proba"
    return widened_probabilities(result) if is_probability else widened(result)


def deliver_transformed(
    call: Call, facts: Facts, decision: Decision, result: Any, narrowed: bool
) -> Any:
    """Tell the pipeline of a transform's output, and return it from a fallback."""
    assert call.origin is not None
    if call.pipeline is not None:
        call.pipeline.sources.forget(call.X)  # with copy=False, it is the output too
        call.pipeline.narrowed |= narrowed
    if call.origin is decision.place is HOST:  # a function of the user's may move X
        if call.pipeline is not None and not call.pipeline.joins:
            call.pipeline.narrowed = False  # host data has its real dtype
        return result
    # Without dispatch, scikit-learn's checks make NumPy of any array that it can read.
    via_numpy = not decision.dispatch and hasattr(call.estimator, "n_features_in_")
    if decision.place is not HOST and not via_numpy:
        return result
    again = None if facts.overwrites else accelerator(call.origin).recompute(call)
    return move_transformed(call, result, call.origin, layout=call.layout, fetch=again)


def move_output(
    result: Any,
    place: OutputDevice,
    name: str,
    layout: Any = None,
    subject: Any = None,
) -> Any:
    """Move the arrays in a result. What a device cannot hold stays on the host.

    ``subject`` is the class or function that falls back if there is no room.
    """
    if not isinstance(place, Placement):
        return result
    if type(result) in (tuple, list) or inspect.isgenerator(result):
        parts = (move_output(part, place, name, layout, subject) for part in result)
        return parts if inspect.isgenerator(result) else type(result)(parts)
    source = locate(result)
    if source is place or (source is HOST and not is_dense_numeric(result)):
        return result
    try:
        if subject is None or place is HOST:
            return bring(result, place, name, layout)
        nbytes = describe(result, place).nbytes
        return run_if_room(
            subject, place, nbytes, lambda to: bring(result, to, name, layout)
        )
    except DeviceTransferError as error:
        if is_final(error):
            raise
        return bring(result, HOST, name)


def move_result(call: Call, result: Any) -> Any:
    """Move what a method other than a transform returned."""
    if call.method.name == "score":
        is_scalar = locate(result) is not HOST and result.ndim == 0
        return float(result) if is_scalar else result
    if result is call.estimator or call.transforms:
        return result
    output = call.output
    if output is HOST and type(result) is np.ndarray:
        return result
    layout = call.layout if output is call.origin is not HOST else None
    return move_predictions(result, output, call.estimator, call.method.name, layout)


def move_predictions(
    result: Any, place: OutputDevice, estimator: Any, method: str, layout: Any = None
) -> Any:
    """Move what a method returned, unless the device would round its labels."""
    if (
        method.endswith("predict")
        and isinstance(place, Placement)
        and is_dense_numeric(result)
        and tags_of(estimator).estimator_type == "classifier"
        and not fits_exactly(result, place)
    ):
        return result
    return move_output(result, place, "predictions", layout, type(estimator))


def move_transformed(
    call: Call, output: Any, logical_place: Placement, **fields: Any
) -> Any:
    """Bring a transform's output to its logical place, now or when a step needs it.

    The fields are those of its ``Source``.
    """
    if type(output) is tuple and call.method.name == "fit_resample":  # y can wait
        return (move_transformed(call, output[0], logical_place, **fields), *output[1:])
    return deliver(call, Source.of(output, logical_place, **fields))


def deliver(call: Call, source: Source) -> Any:
    """Return an output in its logical place, or as it is for the next step to fetch."""
    output, logical_place = source.value, source.logical_place
    if isinstance(source, DeferredSource):
        return source
    if logical_place is source.place is HOST:
        return output
    if call.pipeline is not None and _may_wait(call, output, logical_place):
        call.pipeline.sources.add(source)
        return output
    if source.too_large:
        return output
    fetch = source.fetch if is_dense_numeric(output) else None
    if fetch and (result := fetch(logical_place, None)) is not None:
        return result
    result = move_output(
        output, logical_place, "X", source.layout, type(call.estimator)
    )
    return widened(result) if logical_place is HOST and call.narrowed else result


def _may_wait(call: Call, output: Any, place: Placement) -> bool:
    """Tell whether all the code that will get an output looks for its source."""
    pipeline = call.pipeline
    assert pipeline is not None
    if place is not HOST:
        return pipeline.defers and (is_dense_numeric(output) or locate(output) is place)
    # The caller expects it on the host, so only scikit-learn's steps may see it here.
    later = pipeline.calls_after(call.estimator) if pipeline.defers else None
    if later is None or not is_array(output):
        return pipeline.joins and is_array(output)
    return not later or is_sklearns_own(later[0][1])


def widened(result: Any) -> Any:
    """Give the float32 arrays of a result that stands for float64 that dtype."""
    if type(result) is tuple or type(result) is list:
        return type(result)(map(widened, result))
    is_narrow = (
        isinstance(result, np.ndarray | np.generic) and result.dtype == np.float32
    )
    return result.astype(np.float64) if is_narrow else result


def widened_probabilities(result: Any) -> Any:
    """Widen probabilities, so that each row adds up to one in float64 too.

    Metrics such as ``log_loss`` check that, to the precision of the dtype.
    """
    if type(result := widened(result)) is not np.ndarray:
        return result
    sums = result.sum(axis=-1, keepdims=True)
    return result / np.where(np.abs(sums - 1) < 1e-4, sums, 1)
