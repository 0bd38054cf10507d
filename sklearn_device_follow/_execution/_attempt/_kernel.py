"""Apply a model whose arrays are on the host beside X, with our own array code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from ... import _kernels
from ..._arrays._devices import exact_arithmetic, is_lazy, made_current
from ..._arrays._errors import is_final, is_out_of_memory
from ..._arrays._frames import library_of
from ..._arrays._operations import is_array, is_sparse_array
from ..._arrays._placement import HOST, Placement, locate
from ..._policy._arithmetic import output_dtype
from ..._policy._facts import Decision, Facts
from ..._policy._kinds import with_state
from ..._sklearn_compat.outputs import outputs_frames
from ..._sklearn_compat.patch_targets import FRAME_MAKER, resolve
from .._call import Call
from .._context import CONTEXT, CallContext
from .._nested import on_host
from .._outputs import widened
from ._fitted import feature_names
from ._label_codes import labels_at


@contextmanager
def kernel_modes(place: Placement) -> Iterator[None]:
    """Open the block in which our array code runs. No call inside it is followed."""
    with (
        CallContext(CONTEXT.get(), suspended=True, dispatch=False),
        made_current(place),
        exact_arithmetic(place),
    ):
        yield


def run_kernel(call: Call, facts: Facts, decision: Decision) -> Any:
    """Do what the method does, on the device."""
    estimator, method, place = call.estimator, facts.method, decision.place
    if getattr(estimator, "prefit", None) is not True:  # a selector then needs no fit
        check_is_fitted(estimator)
    names_checked = call.is_batch or bool(library_of(call.X))
    if names_checked:
        feature_names(call)
    X = call.X_at(place)
    with kernel_modes(place), np.errstate(all="ignore"):
        result = _kernels.run(
            estimator,
            method,
            X,
            facts.arguments,
            decision.dtypes,
            names_checked=names_checked,
        )
    if method == "predict" and is_classifier(estimator) and locate(result) is not HOST:
        return labels_at(estimator.classes_, result, call.output)
    return result if call.is_batch else as_asked(call, facts, decision, result)


def as_asked(call: Call, facts: Facts, decision: Decision, output: Any) -> Any:
    """Make a data frame of a transform's output, if ``set_output`` asks for one."""
    if facts.method not in ("transform", "fit_transform") or not outputs_frames(
        call.estimator
    ):
        return output
    output = on_host(output, "X")
    if output_dtype(facts, decision) == "float64":
        output = widened(output)
    return resolve(FRAME_MAKER)("transform", output, call.X, call.estimator)


def recomputation(call: Call) -> Callable[[], Any] | None:
    """Return a way to get a host transform's output on the device with no upload.

    There is one if its input is on the device too, and the fitted model can follow it.
    The function returns None if that fails.
    """
    estimator, method, X = call.estimator, call.method.name, call.X
    if call.origin in (None, HOST) or call.method.third_party or call.narrowed:
        return None
    if method == "fit_transform":
        is_covered = _kernels.transform_equals_fit_transform(estimator)
        # The same instance may be a later step too, and be fitted again by then.
        estimator = with_state(estimator, vars(estimator))
    else:
        is_covered = method == "transform" and _kernels.supports(estimator, method)
    earlier = call.handoff.recompute if call.handoff else None
    is_there = is_array(X) and locate(X) is call.origin and not is_sparse_array(X)
    if not is_covered or not (earlier or is_there) or is_lazy(locate(X)):
        return None
    on_device = None if earlier else X

    def recompute() -> Any:
        X = earlier() if earlier else on_device
        if X is None:
            return None
        try:
            with kernel_modes(locate(X)), np.errstate(all="ignore"):
                return _kernels.run(estimator, "transform", X, {})
        except Exception as error:
            if is_final(error) and not is_out_of_memory(error):
                raise
            return None

    return recompute
