"""Tell quickly that a call is all on the host, so that it need not be followed.

Most calls in a script are of this kind, and some take under 0.1 ms. So the code here
looks at types, and describes nothing.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import MethodType
from typing import Any

from ..._arrays._config import setting
from ..._arrays._placement import HOST
from .._execution._context import CallContext
from .._execution._nested import HOST_TYPES, all_on_host
from .._hooks import accelerator
from .._policy._facts import overwrites
from .._policy._fit_info import FIT_INFO
from .._policy._kinds import PLAIN_CLASSES, is_estimator, state_of, traits_of
from .._policy._moving_steps import MOVES_TO, is_host_code
from .._sklearn_compat.runtime import RESULTS

_HOST_OUTPUTS = frozenset({None, HOST, "unchanged"})
_MAX_DEPTH = 24  # of estimators and their lists, beyond which a call is just followed
Tests = list[Callable[[Any], bool]]  # for the estimators that must be followed


def has_only_host_data(
    args: tuple[Any, ...], kwargs: Mapping[str, Any], parent: CallContext | None
) -> bool:
    """Tell whether the arguments are on the host, and the output is wanted there."""
    if not all_on_host(args) or (kwargs and not all_on_host(kwargs.values())):
        return False
    return parent is None or not (
        parent.users_dispatch is not None
        or parent.output not in _HOST_OUTPUTS
        or (parent.pipeline is not None and parent.pipeline.sources)
    )


def stays_on_host(estimator: Any, method: str, X: Any) -> bool:
    """Tell whether an estimator that computes will do so on the host, where X is."""
    if not _is_on_host(getattr(estimator, "__dict__", {})):
        return False
    return setting("offload_to") is None or not accelerator(HOST).may_offload(
        estimator, method, X
    )


def _is_on_host(state: Mapping[str, Any]) -> bool:
    return not (FIT_INFO in state or MOVES_TO in state) and all_on_host(state.values())


def has_idle_parts(estimator: Any, method: str, X: Any, is_shared: bool) -> bool:
    """Tell whether no call inside an estimator's can reach a device, as in a forest.

    All its parts are then scikit-learn's own and on the host, and none is offloaded.
    If a search shares X, none may change it either.
    """
    tests: Tests = [_may_change_X] if is_shared else []
    if setting("offload_to") is not None:
        tests.append(accelerator(HOST).find_offloaded(estimator, method, X))
    return _are_idle((estimator,), tests, _MAX_DEPTH)


def _may_change_X(estimator: Any) -> bool:
    return overwrites(estimator, {}) or vars(estimator).get("func") is not None


def _are_idle(values: Iterable[Any], tests: Tests, depth: int) -> bool:
    for value in values:
        if type(value) in HOST_TYPES:
            continue
        parts = _parts_of(value, tests)
        if parts is None or not depth:
            return False
        if not HOST_TYPES.issuperset(map(type, parts)):
            if type(value) in PLAIN_CLASSES:  # whose vocabulary, say, may be long
                if not all_on_host(parts):
                    return False
            elif not _are_idle(parts, tests, depth - 1):
                return False
    return True


def _parts_of(value: Any, tests: Tests) -> Iterable[Any] | None:
    """Return the values that one holds, or None if its own code must be followed."""
    if type(value) is list or type(value) is tuple:
        return value
    if isinstance(value, dict):
        return value.values()
    if type(value) is partial:
        return value.func, value.args, value.keywords
    if not is_estimator(value) or not hasattr(value, "get_params"):
        if type(value) is MethodType or not is_host_code(value):
            return None
        if hasattr(value, "_score_func"):  # a scorer
            return state_of(value).values()
        return () if all_on_host((value,)) else None
    traits, state = traits_of(type(value)), state_of(value)
    if not traits.is_sklearns or FIT_INFO in state or MOVES_TO in state:
        return None
    for test in tests:
        if test(value):
            return None
    if traits.is_ensemble:  # whose members are clones of one estimator
        state = {**state, "estimators_": state.get("estimators_", ())[:1]}
    elif traits.is_search:
        state = {**state, RESULTS: None}
    return state.values()
