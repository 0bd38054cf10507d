"""Run one of scikit-learn's functions that computes, such as a metric or a kernel."""

import inspect
from typing import Any

import numpy as np

from ..._arrays._dtypes import DTYPES
from ..._arrays._move import bring
from ..._arrays._operations import astype, copy_of, dtype_of, has_graph, is_traced
from ..._arrays._placement import (
    HOST,
    Placement,
    exact_arithmetic,
    locate,
    made_current,
    nearest_dtype,
)
from .._hooks import accelerator
from .._policy._decision import decide_function
from .._policy._facts import Data, Decision, describe, fallback
from .._sklearn_compat.dispatch import DATA_ARGUMENTS, OF_LABELS
from ._backup import Backup
from ._call import Call
from ._context import users_dispatch
from ._dispatch import with_numpys_dtype
from ._executor import Task, execute
from ._gradients import passing_gradients
from ._nested import hosted
from ._outputs import move_output
from ._validation import refuse_complex


def run_metric(call: Call) -> Any:
    """Compute a metric on the host, unless its arrays are together and it is plain."""
    result, call.decision = execute(_FunctionTask(call, is_metric=True))
    return result


def run_function_of_X(call: Call) -> Any:
    """Run a function such as ``scale`` or ``rbf_kernel`` like a transformer."""
    result, call.decision = execute(_FunctionTask(call, is_metric=False))
    origin = call.origin or HOST
    if origin is HOST:
        return result
    return move_output(result, origin, "X", call.layout, subject_of(call))


def subject_of(call: Call) -> Any:
    """Return the public function or class that was called, for messages."""
    function = call.method.function
    return getattr(inspect.getmodule(function), function.__qualname__.partition(".")[0])


class _FunctionTask(Task):
    """A call of a function, and the ways to run it."""

    def __init__(self, call: Call, is_metric: bool) -> None:
        values = call.values
        call.stack_lists(*values)
        self.call, self._is_metric = call, is_metric
        self.subject, self.method = subject_of(call), call.method.name
        self.is_traced = any(map(is_traced, values.values()))
        data = call.data() or Data(HOST)
        # A metric of y runs on a device only if its arrays are together there.
        if is_metric and call.X_key != "X":
            arrays = [v for v in values.values() if _is_array_like(v)]
            if len(set(map(locate, arrays))) > 1:
                data = Data(HOST)
        self.device = data.place
        given = [
            describe(value, HOST).dtype or "float64"
            for name, value in values.items()
            if name in DATA_ARGUMENTS and value is not None and data.place is not HOST
        ]
        offer = accelerator(data.place).offer_function(call, data)
        self.decision = offer or decide_function(
            self.method,
            data,
            values,
            tuple(given),
            is_metric=is_metric,
            trusted=users_dispatch(),
        )

    def after_failure(self, reason: str, remedy: str) -> Decision:
        gives_up = not (self._is_metric or self.device is HOST)
        return fallback(reason, remedy) if gives_up else Decision(HOST, reason)

    def run(self, decision: Decision, backup: Backup) -> Any:
        call, place = self.call, decision.place
        if place is HOST:
            context = call.context(suspended=True, dispatch="user")
            return call.run(hosted(call.values), context)
        if decision.offer is not None:
            return decision.offer.run(call, decision, backup)
        with made_current(place), exact_arithmetic(place):
            values = {k: _beside(v, place, k) for k, v in call.values.items()}
            if not decision.known and has_graph(X := values.get(call.X_key)):
                values[call.X_key] = copy_of(X)  # the graph needs its values
            self._cast(values, decision)
            if backup.may_retry and not decision.known:
                backup.watch(values.values())
            with (
                np.errstate(all="ignore"),
                passing_gradients(values.values()),
            ):
                result = call.run(values, call.context(suspended=True, dispatch=True))
            return with_numpys_dtype(result, decision)

    def _cast(self, values: dict[str, Any], decision: Decision) -> None:
        """Cast the arguments to the dtype in which NumPy would compute."""
        place = decision.place
        given = [
            k for k in values if k in DATA_ARGUMENTS and locate(values[k]) is place
        ]
        for key in given:
            refuse_complex(dtype_of(values[key]))
        data = [key for key in given if key != "sample_weight"]
        if self.method in OF_LABELS and data:  # whose mean takes the default float
            values["sample_weight"] = _widest_weights(values, values[data[0]], place)
        # scikit-learn zeroes the diagonal if Y is X, so one array must stay one.
        cast: dict[int, Any] = {}
        for key, value in list(values.items()):
            dtype = (
                DTYPES.get(dtype_of(value) or "") if locate(value) is place else None
            )
            if key in given or (dtype and dtype.kind == "f"):
                if id(value) not in cast:
                    cast[id(value)] = astype(value, decision.dtypes.compute)
                values[key] = cast[id(value)]


def _widest_weights(values: dict[str, Any], y: Any, place: Placement) -> Any:
    weights = values.get("sample_weight")
    if weights is None and y.ndim:
        weights = place.xp.ones(y.shape[0], device=place.device)
    return astype(weights, nearest_dtype(place, "float64"))


def _beside(value: Any, place: Placement, name: str) -> Any:
    """Move an argument. Data may come in a list or a frame, as options do not."""
    is_data = name in DATA_ARGUMENTS and value is not None
    return bring(value, place, name) if is_data else move_output(value, place, name)


def _is_array_like(value: Any) -> bool:
    return hasattr(value, "shape") or type(value) is list
