"""Serve a call without running the method itself on X: by its parts, or by a copy."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from .. import _kernels
from .._arrays._backends import backend_of
from .._arrays._errors import is_final
from .._arrays._placement import HOST, Placement, locate
from .._policy._codes import is_dense_numeric
from .._policy._facts import Decision
from .._policy._kinds import Kind, traits_of
from .._sklearn_compat.classes import outputs_frames
from .._sklearn_compat.patch_targets import FRAME_MAKER, resolve
from .._sklearn_compat.runtime import glm_score
from ._attempt._label_codes import labels_at
from ._call import Call
from ._context import CONTEXT, CallContext
from ._gradients import has_graph, with_gradient_of
from ._nested import on_host
from ._outputs import move_output, move_result
from ._shared import SharedX, can_share


def run_parts(call: Call, decision: Decision) -> Any:
    """Run a mixin's method, and decide afresh each method that it calls."""
    call.decision = decision
    y = call.values.get(call.y_key)
    # Only the predictions need to meet y, and the metric sees to the rest.
    output = (
        _scored_at(call.estimator, y) if call.method.name == "score" else call.output
    )
    context = call.context(output=output, pipeline=call.pipeline)
    context.third_party = None
    with ExitStack() as stack:
        if call.fits and locate(call.X) is not HOST and can_share(call.X):
            shared = SharedX(call.X, call.X_key, call.shared)  # one download for both
            stack.callback(shared.close)
            context.shared += (shared,)
        return move_result(call, call.run(call.values, context))


def _scored_at(estimator: Any, y: Any) -> Placement:
    """Return the place of y, unless float32 there would round what NumPy keeps."""
    place = locate(y)
    backend = place._backend
    if "float64" in backend.dtypes(place.device) or is_classifier(estimator):
        return place
    return place if backend.dtype_name(y.dtype) == "float32" else HOST


def score_glm(call: Call) -> float:
    """Score a generalised linear model by its predictions, so X stays where it is."""
    glm = call.estimator
    base: Any = traits_of(type(glm)).sklearn_base
    context = call.context(output=HOST, pipeline=call.pipeline, dispatch="user")
    context.third_party = None
    with context:
        predictions = base.predict(glm, call.X)
        y, weights = (on_host(call.values.get(k), k) for k in ("y", "sample_weight"))
    with call.context(suspended=True, dispatch=False):
        return glm_score(base, glm, predictions, y, weights)


def apply_beside_X(call: Call, arguments: Mapping[str, Any]) -> Any:
    """Apply a model that was fitted on the host, on the device of X."""
    estimator, method = call.estimator, call.method.name
    assert call.origin is not None
    check_is_fitted(estimator)
    result = _apply(estimator, method, call.X_at(call.origin), arguments)
    if method == "predict" and is_classifier(estimator):
        return labels_at(estimator.classes_, result, call.output)
    if method == "transform" and outputs_frames(estimator):
        return resolve(FRAME_MAKER)(method, on_host(result, "X"), call.X, estimator)
    return result


def _apply(estimator: Any, method: str, X: Any, arguments: Mapping[str, Any]) -> Any:
    place = locate(X)
    backend, device = place._backend, place.device
    with (
        CallContext(CONTEXT.get(), suspended=True, dispatch=True),
        backend.entered(device),
        backend.exact_arithmetic(device),
        np.errstate(all="ignore"),
    ):
        return _kernels.run(estimator, method, X, arguments)


def with_gradient(call: Call, output: Any) -> Any:
    """Give the output of ``fit_transform`` the gradient of ``transform``.

    The fitted arrays count as constants, as they do in any later call.
    """
    estimator = call.estimator
    assert call.decision is not None
    if has_graph(output) or outputs_frames(estimator):
        return output
    if call.decision.place is HOST:
        if not (is_dense_numeric(output) and _kernels.supports(estimator, "transform")):
            return output
        if _kernels.transform_equals_fit_transform(estimator):
            output = None  # which need not be uploaded
    elif traits_of(type(estimator)).kind is not Kind.COMPUTES:
        return output
    context = call.context()
    context.third_party = None
    with context:
        again = estimator.transform(call.X)
    if output is None:
        return again
    return with_gradient_of(again, move_output(output, locate(again), "X"))


def recomputation(call: Call) -> Callable[[], Any] | None:
    """Return a way to get a host transform's output on the device with no upload.

    There is one if its input is on the device too, and the fitted model can follow it.
    The function returns None if that fails.
    """
    estimator, method = call.estimator, call.method.name
    if call.origin in (None, HOST) or call.method.third_party:
        return None
    covered = method in ("transform", "fit_transform") and _kernels.supports(
        estimator, "transform"
    )
    if not covered or (
        call.fits and not _kernels.transform_equals_fit_transform(estimator)
    ):
        return None
    earlier = call.deferred.recompute if call.deferred else None
    backend = backend_of(call.X)
    if earlier is None and (
        call.deferred or backend is None or backend.lazy or backend.is_sparse(call.X)
    ):
        return None
    on_device = None if earlier else call.X

    def recompute() -> Any:
        X = earlier() if earlier else on_device
        try:
            return None if X is None else _apply(estimator, "transform", X, {})
        except Exception as error:
            if is_final(error):
                raise
            return None

    return recompute
