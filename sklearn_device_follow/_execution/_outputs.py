"""Move a call's output to where the caller wants it."""

import inspect
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays._errors import is_final
from .._arrays._move import bring
from .._arrays._placement import HOST, Placement, locate
from .._policy._codes import fits_exactly, is_dense_numeric
from .._policy._kinds import tags_of
from ..exceptions import DeviceTransferError
from ._call import Call
from ._context import DeferredMove, OutputDevice


def move_output(result: Any, place: OutputDevice, name: str, layout: Any = None) -> Any:
    """Move the arrays in a result. What a device cannot hold stays on the host."""
    if not isinstance(place, Placement):
        return result
    if type(result) in (tuple, list):
        return type(result)(move_output(part, place, name, layout) for part in result)
    if inspect.isgenerator(result):
        return (move_output(part, place, name, layout) for part in result)
    source = locate(result)
    if source is place or (source is HOST and not is_dense_numeric(result)):
        return result
    try:
        return bring(result, place, name, layout)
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
    layout = call.layout if output is call.origin is not HOST else None
    return move_predictions(result, output, call.estimator, call.method.name, layout)


def move_predictions(
    result: Any, place: OutputDevice, estimator: Any, method: str, layout: Any = None
) -> Any:
    """Move what a method returned, unless the device would round its labels."""
    if place is HOST and type(result) is np.ndarray:
        return result
    if (
        method.endswith("predict")
        and isinstance(place, Placement)
        and is_dense_numeric(result)
        and tags_of(estimator).estimator_type == "classifier"
        and not fits_exactly(result, place)
    ):
        return result
    return move_output(result, place, "predictions", layout)


def move_transformed(
    call: Call,
    output: Any,
    place: Placement | None,
    layout: Any = None,
    recompute: Callable[[], Any] | None = None,
) -> Any:
    """Return a host transform's output to X's device, now or when a step needs it."""
    if place is None or place is HOST:
        return output
    if type(output) is tuple and call.method.name == "fit_resample":
        return (move_transformed(call, output[0], place), *output[1:])  # y can wait
    if is_dense_numeric(output):
        if call.pipeline is not None and call.pipeline.defers:
            waiting = DeferredMove(weakref.ref(output), place, layout, recompute)
            call.pipeline.defer(output, waiting)
            return output
        if recompute and (result := recompute()) is not None:
            return result
    return move_output(output, place, "X", layout)
