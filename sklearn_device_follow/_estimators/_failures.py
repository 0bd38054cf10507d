"""Remember what failed on a device, so that the next fold does not try it again.

A failure is trusted only within its outermost call, since it may be due to the data.
"""

from collections.abc import Hashable
from typing import Any

from .._arrays._placement import Placement
from ._calls import Call

# A worker does not learn when a job ends, so old jobs are dropped by number.
_MAX_JOBS = 64
_FAILURES: dict[int, dict[Hashable, str]] = {}


def known_failure(call: Call, place: Placement) -> str | None:
    """Return why a call like this one failed on the device, if one did."""
    failures = _FAILURES.get(call.parent.job) if call.parent else None
    return failures.get(_key(call, place)) if failures else None


def remember_failure(call: Call, place: Placement, reason: str) -> None:
    """Note a call that failed on the device and then worked on the host."""
    if call.parent is not None:
        for job in list(_FAILURES)[:-_MAX_JOBS]:
            _FAILURES.pop(job, None)
        _FAILURES.setdefault(call.parent.job, {})[_key(call, place)] = reason


def _key(call: Call, place: Placement) -> Hashable:
    estimator, cls = call.estimator, type(call.estimator)
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    choices = tuple((name, _choice(value)) for name, value in parameters.items())
    return cls.__module__, cls.__qualname__, call.method.name, place, choices


def _choice(value: Any) -> Hashable:
    if isinstance(value, str | bool):
        return value
    if isinstance(value, int | float):
        return "number"  # which a search varies, and which is taken not to matter
    name = getattr(value, "__qualname__", type(value).__name__)
    return name, getattr(value, "__code__", None)  # two lambdas are not one function
