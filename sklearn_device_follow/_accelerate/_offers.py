"""The offers that we make for a method and for a function, and how each is run."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays._config import setting
from .._arrays._operations import dtype_of, is_dense_numeric
from .._arrays._placement import (
    HOST,
    dtypes_at,
    locate,
    made_current,
    shares_host_memory,
)
from .._follow.interface import (
    Backup,
    Call,
    Data,
    Decision,
    Facts,
    Offer,
    deliver_prediction,
    deliver_result,
    deliver_transformed,
    hosted,
    is_output_narrowed,
    move_transformed,
    run_method,
    tags_of,
    widened,
)
from ._algorithms._batches import Staging, is_offloaded
from ._algorithms._resources._memory import reserved
from ._algorithms._resources._threads import n_threads
from ._algorithms._resources._trial import if_faster
from ._batch_sizes import BatchedOffer, Code
from ._host_memory import bytes_for_fit, bytes_for_function, bytes_for_method
from ._own_code import algorithm_modes, run_device_method, run_our_fit
from ._streaming import batches_of, run_in_batches


@dataclass(frozen=True)
class MethodOffer(BatchedOffer):
    """An offer to call a method. Its ``facts`` put an offloaded X on the device."""

    facts: Facts
    code: Code
    leaves_arrays: bool = False  # our fit moves its arrays to the device

    def run(self, call: Call, decision: Decision, backup: Backup) -> Any:
        facts, place = self.facts, decision.place
        if facts.X is not None:
            call.require_harmless_rounding(facts.X, place, is_offloaded(facts.X))
        with self._reserved(decision), made_current(place), _if_faster(facts.X):
            if self.code is Code.OUR_FIT:
                X = batches_of(call, facts, place, self.batching)
                return run_our_fit(call, decision, backup, X, facts, self.leaves_arrays)
            if self.batching.batch_size is None:
                return self._run_whole(call, decision)
            return run_in_batches(call, facts, decision, self._run_whole)

    def _reserved(self, decision: Decision) -> AbstractContextManager[None]:
        """Return a block in which the call has the host memory that it needs."""
        X, n_bytes = self.facts.X, 0.0
        if self.code is not Code.SKLEARNS:
            is_fit = self.code is Code.OUR_FIT
            n_bytes = (bytes_for_fit if is_fit else bytes_for_method)(self.facts)
        if not shares_host_memory(decision.place):
            return reserved(n_bytes, None, n_threads())
        # An X that comes from the host is counted in the peak, but is not copied.
        shared = X.nbytes if X and not (X.arrived or self.batching.streams) else 0
        return reserved(n_bytes, (decision.peak_memory or 0) - shared, n_threads())

    def _run_whole(self, call: Call, decision: Decision) -> Any:
        if self.code is Code.OUR_METHOD and decision.place is not HOST:
            return run_device_method(call, self.facts, decision)
        # Batches are temporary, so a retry needs no backup.
        return run_method(call, self.facts, decision, Backup(False))

    def deliver(self, call: Call, decision: Decision, result: Any) -> Any:
        facts, place = self.facts, decision.place
        offloaded, narrowed = is_offloaded(facts.X), is_output_narrowed(facts, decision)
        if not call.transforms or call.origin is None:
            if not offloaded:
                return deliver_result(call, facts, decision, result)
            result = deliver_prediction(call, result, widens=narrowed)
            if "int64" not in dtypes_at(place):
                return with_numpys_integers(result, call.estimator)
            return result
        if self.code is Code.OUR_FIT and locate(result) is HOST:
            on_host = decision._replace(place=HOST)  # where the solver has made it
            narrowed = narrowed and dtype_of(result) == "float64"
            return deliver_transformed(call, facts, on_host, result, narrowed)

        result = deliver_transformed(call, facts, decision, result, narrowed)
        if offloaded:
            result = move_transformed(call, result, HOST, too_large=False)
            return widened(result) if narrowed else result
        if not self.batching.batch_size or locate(result) is call.origin is place:
            return result
        if call.origin is HOST and is_dense_numeric(result):
            return result  # X did not fit on the device, and nor need this
        too_large = self.batching.spills and is_dense_numeric(result)
        return move_transformed(call, result, place, too_large=too_large)

    def describe_output(self, output: Data) -> Data:
        if not is_offloaded(self.facts.X) or output.place is HOST:
            return super().describe_output(output)
        staging = Staging(self.batching.batch_size, held_at=output.place)
        return output._replace(place=HOST, arrived=True, staging=staging)


def _if_faster(X: Data | None) -> AbstractContextManager[None]:
    return if_faster(is_offloaded(X) and setting("offload_min_bytes") is None)


def with_numpys_integers(result: Any, estimator: Any) -> Any:
    """Give the indices or clusters in a result the dtype that they have on NumPy."""
    if type(result) is tuple:
        return tuple(with_numpys_integers(part, estimator) for part in result)
    if not isinstance(result, np.ndarray) or result.dtype != np.int32:
        return result
    if tags_of(estimator).estimator_type == "classifier" and result.ndim == 1:
        return result  # labels have the dtype of classes_
    return result.astype(getattr(getattr(estimator, "labels_", None), "dtype", np.intp))


@dataclass(frozen=True)
class FunctionOffer(Offer):
    """An offer to run our version of a function."""

    function: Callable[..., Any]
    X: Data

    def run(self, call: Call, decision: Decision, backup: Backup) -> Any:
        place, offloaded = decision.place, is_offloaded(self.X)
        n_bytes = bytes_for_function(self.X, call.values) if offloaded else 0
        with (
            reserved(n_bytes, 0 if shares_host_memory(place) else None, n_threads()),
            _if_faster(self.X),
            algorithm_modes(place),
            np.errstate(all="ignore"),
        ):
            if not offloaded:
                return self.function(**call.with_X(call.X_at(place)))
            result = self.function(place, **hosted(call.values))
        return result if self.X.dtype == "float32" else widened(result)
