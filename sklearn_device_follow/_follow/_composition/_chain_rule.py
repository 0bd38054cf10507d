"""Pass gradients through a meta-estimator, whose own code runs on the host.

Voting, stacking and transformed targets combine the predictions of their parts row by
row, in NumPy or in a function of the user's, which autograd cannot see. So we record
those predictions with their graphs, and find the derivative of the host's code by
central differences in float64. The chain rule joins the two.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import joblib
import numpy as np

from ..._arrays._move import move
from ..._arrays._operations import Array, astype, detach, dtype_of, has_graph
from ..._arrays._placement import HOST, locate
from .._execution._call import Call
from .._execution._outputs import move_output

_MAX_COLUMNS = 200  # of all the parts' predictions. Each costs two runs of host code.
_STEP = 1e-6


class Recording:
    """The outputs of the calls that a meta-estimator makes with a device X."""

    def __init__(self) -> None:
        self.outputs: list[Any] = []
        self._on_host: list[Any] = []
        self._replay: Iterator[Any] | None = None

    def __call__(self, handler: Callable[[Call], Any], call: Call) -> Any:
        """Make a call and record its output, or give the next output of a replay."""
        if call.origin in (None, HOST):
            return handler(call)
        if self._replay is not None:
            return np.array(next(self._replay))  # host code may write to it
        self.outputs.append(handler(call))
        self._on_host.append(move_output(detach(self.outputs[-1]), HOST, "predictions"))
        return np.array(self._on_host[-1])

    def columns(self) -> list[tuple[int, int]]:
        """Return the position of each output that has a graph, with each column."""
        return [
            (position, column)
            for position, output in enumerate(self.outputs)
            for column in range(_as_matrix(output).shape[1] if has_graph(output) else 0)
        ]

    def derivative(self, run: Callable[[], Any], position: int, column: int) -> Array:
        """Return that of each row of the result by one column of one output."""
        outputs = [
            np.asarray(values, np.float64) if has_graph(output) else values
            for output, values in zip(self.outputs, self._on_host, strict=True)
        ]
        values = outputs[position]
        size = np.abs(_as_matrix(values)[:, column])
        step = _STEP * np.maximum(size, 1e-3 * (size.max() or 1.0))
        results = []
        for sign in 1, -1:
            outputs[position] = values.copy()
            _as_matrix(outputs[position])[:, column] += sign * step
            self._replay = iter(outputs)
            with np.errstate(all="ignore"):
                results.append(_as_matrix(run()))
        return np.nan_to_num((results[0] - results[1]) / (2 * step[:, None]))


def _as_matrix(array: Array) -> Array:
    return locate(array).xp.reshape(array, (array.shape[0], -1))


def with_chain_rule(
    call: Call, run: Callable[[Recording], Any], read_on_host: Callable[[], bool]
) -> tuple[Any, bool]:
    """Return a meta-estimator's output, and whether it has the gradient of X.

    ``run`` makes the call, and ``read_on_host`` tells whether any part has read X
    there, and so given up its share of the gradient.
    """
    recording, place = Recording(), locate(call.X)
    with joblib.parallel_config(backend="sequential"):  # so that the order repeats
        result = run(recording)
        columns = recording.columns()
        if read_on_host() or not 0 < len(columns) <= _MAX_COLUMNS:
            return result, False
        if not (isinstance(result, np.ndarray) and result.dtype.kind == "f"):
            return result, False
        total = move(result, place, "predictions")
        for position, same in itertools.groupby(columns, key=lambda pair: pair[0]):
            found = [recording.derivative(lambda: run(recording), *c) for c in same]
            jacobian = move(
                np.stack(found, axis=1), place, "derivatives", dtype_of(total)
            )
            output = astype(_as_matrix(recording.outputs[position]), dtype_of(total))
            # These zeros add nothing to the values, and carry the graph.
            zeros = place.xp.where(
                place.xp.isfinite(output), output - detach(output), 0.0
            )
            change = place.xp.sum(zeros[:, :, None] * jacobian, axis=1)
            total = total + place.xp.reshape(change, total.shape)
    return total, True
