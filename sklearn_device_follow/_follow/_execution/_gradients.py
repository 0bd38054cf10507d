"""Keep autograd's graph out of a fitted model, and let its use pass gradients."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from ..._arrays._operations import (
    copy_of,
    detach,
    differentiable_writes,
    has_graph,
    is_result,
)
from ..._arrays._placement import locate
from ..._arrays._utils._reversible import NOTHING
from .._policy._kinds import learnt_state, state_of
from ._nested import device_arrays, mapped


def passing_gradients(values: Iterable[Any]) -> AbstractContextManager[Any]:
    """Return the block in which scikit-learn's code may work in place on these."""
    for value in filter(has_graph, values):
        return differentiable_writes(value)
    return NOTHING


def detached(value: Any, copy: bool) -> Any:
    """Return a value without its graph, and a copy of it if it may be overwritten."""
    if not has_graph(value):
        return value
    return copy_of(detach(value)) if copy else detach(value)


def detach_fitted(estimator: Any, inputs: list[Any]) -> None:
    """Detach what a third-party fit has kept of its inputs, or computed from them.

    The fit itself gets the graph, since it may train what made X. The arrays that it
    trains are no results of operations, and so stay as they are.
    """
    inputs = list(filter(has_graph, device_arrays(inputs)))

    def is_kept(array: Any) -> bool:
        is_input = any(array is given for given in inputs)
        return has_graph(array) and (is_input or is_result(array))

    def without_graph(array: Any, name: str) -> Any:
        return detach(array) if is_kept(array) else array

    for name, value in learnt_state(estimator).items() if inputs else ():
        if any(map(is_kept, device_arrays((value,)))):
            state_of(estimator)[name] = mapped(without_graph, value, name)


def with_gradient_of(source: Any, values: Any) -> Any:
    """Return these values, with the gradient of an array that is nearly equal."""
    if not has_graph(source) or locate(values) is not locate(source):
        return values
    change = source - detach(source)
    xp = locate(source).xp
    return values + xp.where(xp.isfinite(source), change, 0.0)
