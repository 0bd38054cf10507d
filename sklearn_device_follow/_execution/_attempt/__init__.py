"""One attempt at a call, by the route and at the place that were decided."""

from typing import Any

from ..._arrays._devices import made_current
from ..._policy._facts import Decision, Facts, Route
from .._backup import Backup
from .._call import Call
from ._batching import run_in_batches
from ._casts import require_harmless_rounding
from ._kernel import run_kernel
from ._method import run_method
from ._summary import fit_from_summary


def attempt(call: Call, facts: Facts, decision: Decision, backup: Backup) -> Any:
    """Run a method once, having saved in ``backup`` what that may change."""

    def run_whole(call: Call, decision: Decision) -> Any:
        if decision.route is Route.KERNEL:
            return run_kernel(call, facts, decision)
        # A batch is ours, so nothing about it need be saved.
        return run_method(
            call, facts, decision, Backup(False) if call.is_batch else backup
        )

    if facts.X and not facts.third_party:
        require_harmless_rounding(call, facts.X, decision.place)
    with made_current(decision.place):
        if decision.route is Route.SUMMARY:
            return fit_from_summary(call, facts, decision, backup)
        if decision.batch_size is not None:
            return run_in_batches(call, facts, decision, run_whole)
        return run_whole(call, decision)
