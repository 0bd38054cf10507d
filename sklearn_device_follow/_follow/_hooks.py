"""Where the accelerator plugs in.

The accelerator is the folder ``_accelerate``. It has our own fits and predictions, and
it offloads host data, splits X into batches, and shares work among a search's
candidates. This tier calls it only through the methods of ``Accelerator``. Their bodies
here are what happens without it, so a reader of this tier can take each for a no-op.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import sklearn

from .._arrays._config import setting
from .._arrays._placement import HOST, Placement
from .._arrays._utils._imports import imported
from ._sklearn_compat.runtime import RELEASE

if TYPE_CHECKING:
    from ._composition._plan import Step
    from ._execution._backup import Backup
    from ._execution._call import Call
    from ._execution._source import Fetch, Source
    from ._policy._facts import Data, Decision, Facts


class Offer:
    """The accelerator's way to make one call. A ``Decision`` carries it."""

    def run(self, call: Call, decision: Decision, backup: Backup) -> Any:
        """Make the call once, having kept in ``backup`` what that may change."""
        raise NotImplementedError

    def deliver(self, call: Call, decision: Decision, result: Any) -> Any:
        """Return a method's result in the place and dtype that the caller expects."""
        return result

    def describe_output(self, output: Data) -> Data:
        """Complete a plan's description of what the call gives the next step."""
        return output

    def count_batches(self, n_rows: int) -> int:
        """Return the number of batches in which it reads X, for a report."""
        return 1


class Accelerator:
    """The hooks. The first kind decides one call, and returns None to decline it."""

    def offer(self, facts: Facts, call: Call | None) -> Decision | None:
        """Decide a call of a method, with an offer or with a better reason."""
        return None

    def offer_function(self, call: Call, X: Data) -> Decision | None:
        """Decide a call of one of scikit-learn's functions."""
        return None

    def offer_move(self, X: Data, decision: Decision) -> Decision | None:
        """Decide a move of an X that is too large for its device."""
        return None

    def offer_transform(self, facts: Facts, fit: Decision) -> Decision | None:
        """Add the transform to the decision for its fit, in a plan of both."""
        return None

    def offer_retry(
        self, facts: Facts, call: Call, failed: Decision, error: Exception
    ) -> Decision | None:
        """Decide on another attempt on the device, such as one with less memory."""
        return None

    def may_offload(self, estimator: Any, method: str, X: Any) -> bool:
        """Tell quickly whether a call on host data is worth a decision."""
        return False

    def find_offloaded(self, whole: Any, method: str, X: Any) -> Callable[[Any], bool]:
        """Return a test for the parts of an estimator that may gain in its call."""
        return lambda part: False

    def offloads_function(self, name: str) -> bool:
        """Tell whether a function's calls on host data are worth a decision."""
        return False

    def covers(self, estimator: Any, method: str) -> bool:
        """Tell whether it can apply a model on the host to an X on a device.

        For ``fit_transform``, tell whether its ``transform`` gives the same output.
        """
        return False

    # The second kind carries work from one call to the next, in a pipeline, a union or
    # a search.

    def scope(
        self, call: Call, steps: Iterator[Step] | None, needs_frame: bool = False
    ) -> AbstractContextManager[None] | None:
        """Return a block in which the parts send their own share of a waiting X."""
        return None

    def joins_on_device(self, call: Call) -> bool:
        """Tell whether a union of host data should leave its output on a device."""
        return False

    def defer_move(
        self, call: Call, X: Data, dtype: str | None, decision: Decision
    ) -> Source | None:
        """Return what a ``MoveTo`` gives the next step in place of the moved X."""
        return None

    def defer_folds(self, call: Call) -> Callable[..., Source | None] | None:
        """Return a function that spares a search the gathering of some folds."""
        return None

    def recompute(self, call: Call) -> Fetch | None:
        """Return a way to get a host transform's output on the device, unmoved."""
        return None

    def match_cached_fold(self, source: Source) -> Source:
        """Return the source of an equal X that an earlier candidate has moved."""
        return source

    def release(self, estimator: Any = None) -> bool:
        """Drop what is cached for an estimator, or all. Tell if that frees memory."""
        return False


@dataclass
class Search:
    """A running search. The accelerator keeps what candidates share in ``cache``."""

    grids: list[Mapping[str, Any]]
    n_iter: Any = None
    is_halving: bool = False
    cache: Any = None


SEARCH: ContextVar[Search | None] = ContextVar(
    "sklearn_device_follow.search", default=None
)
# How many of joblib's worker processes share the machine's memory with this one.
N_WORKERS: ContextVar[int] = ContextVar("sklearn_device_follow.n_workers", default=1)
_NONE = Accelerator()
# The accelerator relies on scikit-learn's private code, and gives wrong answers with
# other minor releases.
TESTED_RELEASES = (1, 9), (1, 10)
_UNTESTED = (
    f"our own code has not been tested with scikit-learn {sklearn.__version__}",
    f"Use scikit-learn {' or '.join(f'{a}.{b}' for a, b in TESTED_RELEASES)}.",
)


def why_no_accelerator() -> tuple[str, str] | None:
    """Return the reason and the remedy, if the accelerator must not be used."""
    if RELEASE not in TESTED_RELEASES:
        return _UNTESTED
    if not setting("accelerate"):
        return "accelerate=False turns our own code off", "Set accelerate=True."
    return None


def accelerator(place: Placement) -> Accelerator:
    """Return the hooks for data in a place. The first real use imports them."""
    if (place is HOST and setting("offload_to") is None) or why_no_accelerator():
        return _NONE
    return _load()


def loaded_accelerator() -> Accelerator:
    """Return the hooks that hold any caches, whatever the settings are now."""
    return _load() if _load.cache_info().currsize else _NONE


@functools.cache
def _load() -> Accelerator:
    module = imported("sklearn_device_follow._accelerate._accelerator")
    hooks: Accelerator = module.ACCELERATOR
    return hooks
