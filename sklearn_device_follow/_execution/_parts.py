"""Run a method by the calls that it makes of its estimator's other methods."""

from typing import Any

from sklearn.base import is_classifier

from .. import _kernels
from .._arrays._devices import has_float64
from .._arrays._operations import dtype_of, has_graph
from .._arrays._placement import HOST, Placement, locate
from .._policy._codes import is_dense_numeric
from .._policy._facts import Decision
from .._policy._kinds import Kind, traits_of
from .._sklearn_compat.classes import MIXIN_PARTS
from .._sklearn_compat.outputs import outputs_frames
from .._sklearn_compat.runtime import glm_score
from ._call import Call
from ._gradients import with_gradient_of
from ._nested import on_host
from ._outputs import move_output, move_result


def run_parts(call: Call, decision: Decision) -> Any:
    """Run a method that only calls others, and decide each of those afresh."""
    call.decision = decision
    estimator, name = call.estimator, call.method.name
    y = call.values.get(call.y_key)
    # Only the predictions need to meet y, and the metric sees to the rest.
    output = _scored_at(estimator, y) if name == "score" else call.output
    context = call.context(output=output, pipeline=call.pipeline)
    context.third_party = None
    with call.sharing(call.X if call.fits else None, context):
        if name != "fit_transform" or call.method.owner.__name__ in MIXIN_PARTS:
            return move_result(call, call.run(call.values, context))
        others = {k: v for k, v in call.values.items() if k != call.X_key}
        with context:
            estimator.fit(call.X, **others)
            return estimator.transform(call.X)


def _scored_at(estimator: Any, y: Any) -> Placement:
    """Return the place of y, unless float32 there would round what NumPy keeps."""
    place = locate(y)
    if has_float64(place) or is_classifier(estimator):
        return place
    return place if dtype_of(y) == "float32" else HOST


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
