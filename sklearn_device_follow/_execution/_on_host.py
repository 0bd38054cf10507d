"""Recognise and run a call whose arguments and model are all on the host.

Its decision is known without gathering the facts, which would add half to the time of a
small ``predict``. It is run in the same way whether or not anything is recording.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays._placement import HOST
from .._config import setting
from .._policy._facts import Decision
from .._policy._fit_info import FIT_INFO
from .._policy._gathering import overwrites
from .._policy._kinds import Kind, traits_of
from .._policy._offload import TOO_SMALL, may_be_large
from .._policy._routing import ON_HOST
from .._sklearn_compat.classes import PREDICTIONS
from ._call import Call, Method
from ._context import CONTEXT, SUSPENDED, CallContext
from ._nested import all_on_host
from ._outputs import move_output

_HOST_OUTPUTS = frozenset({None, HOST, "unchanged"})


def host_decision(
    estimator: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    parent: CallContext | None,
) -> Decision | None:
    """Return the decision for a call that needs nothing of us, and else None."""
    traits = traits_of(type(estimator))
    if not (traits.is_plain or traits.kind is Kind.COMPUTES) or not all_on_host(args):
        return None
    if kwargs and not all_on_host(kwargs.values()):
        return None
    if parent is not None and (
        # A search must hear of a call that could change the X that it shares.
        (parent.shared and (not traits.is_plain or overwrites(estimator, kwargs)))
        or parent.users_dispatch is not None
        or parent.output not in _HOST_OUTPUTS
        or (parent.pipeline is not None and parent.pipeline.has_handoffs)
    ):
        return None
    state = getattr(estimator, "__dict__", {})
    if FIT_INFO in state or not all_on_host(state.values()):
        return None
    if setting("offload_to") is None:
        return ON_HOST
    X: Any = args[0] if args else kwargs.get("X")
    if not hasattr(X, "shape"):
        return ON_HOST
    return None if may_be_large(X.shape) else TOO_SMALL


def run_untouched(
    method: Method,
    estimator: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    parent: CallContext | None,
    call: Call | None = None,
) -> Any:
    """Run the method on its own arguments. Only its sub-estimators are followed."""
    context = SUSPENDED
    if not traits_of(type(estimator)).is_plain:
        context = CallContext(parent, call, estimator, method.third_party)
    token = CONTEXT.set(context)
    try:
        result = method.function(estimator, *args, **kwargs)
    finally:
        CONTEXT.reset(token)
        if parent is None and context.job.allowance is not None:
            context.job.end()
    if type(result) is np.ndarray or method.name not in PREDICTIONS:
        return result
    unchanged = parent is not None and parent.output == "unchanged"
    return result if unchanged else move_output(result, HOST, "predictions")
