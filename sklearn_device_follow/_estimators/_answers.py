"""Bring results to where the caller wants them."""

import inspect
from typing import Any

import numpy as np

from .._arrays._dtypes import holds
from .._arrays._errors import is_final
from .._arrays._move import bring
from .._arrays._placement import HOST, Placement, locate
from ..exceptions import DeviceTransferError
from ._calls import Call
from ._scope import Answers
from ._traits import tags_of


def is_dense_numeric(value: Any) -> bool:
    """Tell whether a value is a NumPy array that a device could hold."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def fits_exactly(labels: Any, place: Placement) -> bool:
    """Tell whether a device can hold these NumPy labels without changing one."""
    if not is_dense_numeric(labels):
        return False
    available = place._backend.dtypes(place.device)
    if any(holds(dtype, labels.dtype.name) for dtype in available):
        return True
    with np.errstate(all="ignore"):
        narrow = labels.astype(labels.dtype.kind + "4")
    return bool(np.array_equal(narrow, labels))


def deliver(result: Any, place: Answers, name: str) -> Any:
    """Move the arrays in a result. What a device cannot hold stays on the host."""
    if not isinstance(place, Placement):
        return result
    if type(result) in (tuple, list):
        return type(result)(deliver(part, place, name) for part in result)
    if inspect.isgenerator(result):
        return (deliver(part, place, name) for part in result)
    source = locate(result)
    if source is place or (source is HOST and not is_dense_numeric(result)):
        return result
    try:
        return bring(result, place, name)
    except DeviceTransferError as error:
        if is_final(error):
            raise
        return bring(result, HOST, name)


def answer(call: Call, result: Any) -> Any:
    """Bring back what a method other than a transform returned."""
    if call.method.name == "score":
        is_scalar = locate(result) is not HOST and result.ndim == 0
        return float(result) if is_scalar else result
    if result is call.estimator or call.transforms:
        return result
    return deliver_predictions(result, call.answers, call.estimator, call.method.name)


def deliver_predictions(
    result: Any, place: Answers, estimator: Any, method: str
) -> Any:
    """Deliver what a method returned, unless the device would round its labels."""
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
    return deliver(result, place, "predictions")


def send_back(call: Call, output: Any, place: Placement | None) -> Any:
    """Return a host transform's output to X's device, now or when a step needs it."""
    if place is None or place is HOST:
        return output
    if type(output) is tuple and call.method.name == "fit_resample":
        return (send_back(call, output[0], place), *output[1:])  # y waits to be needed
    if is_dense_numeric(output) and call.flow is not None and call.flow.defers:
        call.flow.owe(output, place)
        return output
    return deliver(output, place, "X")
