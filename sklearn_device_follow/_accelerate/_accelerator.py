"""The accelerator's side of the hooks in ``_follow/_hooks.py``."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from .._follow.interface import Accelerator, Call, Source, Step
from . import _algorithms, _choice, _folds, _own_code, _streaming
from ._algorithms._functions import OFFLOADED_FUNCTIONS
from ._algorithms._resources._search_cache import current_search
from ._batch_sizes import batching_of, decide_streaming
from ._offloading import offloading_to
from ._quick_calls import find_offloaded, may_gain

_NEGLIGIBLE = 1 << 16  # bytes, far less than the blocks in which a GPU allocates


class _Accelerator(Accelerator):
    offer = staticmethod(_choice.offer_method)
    offer_function = staticmethod(_choice.offer_function)
    offer_move = staticmethod(decide_streaming)
    offer_transform = staticmethod(_choice.offer_transform)
    offer_retry = staticmethod(_choice.offer_retry)
    joins_on_device = staticmethod(_streaming.joins_on_device)
    defer_move = staticmethod(_streaming.defer_move)
    may_offload = staticmethod(may_gain)
    find_offloaded = staticmethod(find_offloaded)
    recompute = staticmethod(_own_code.recompute)
    match_cached_fold = staticmethod(_folds.match_cached_fold)

    def offloads_function(self, name: str) -> bool:
        return name in OFFLOADED_FUNCTIONS

    def covers(self, estimator: Any, method: str) -> bool:
        if method == "fit_transform":
            return _algorithms.transform_equals_fit_transform(estimator)
        return _algorithms.supports(estimator, method)

    def scope(
        self, call: Call, steps: Iterator[Step] | None, needs_frame: bool = False
    ) -> AbstractContextManager[None] | None:
        streams = (
            steps is not None
            and call.source.too_large
            and all(batching_of(step.decision).batch_size for step in steps)
        )
        return (
            offloading_to(call.source.logical_place) if streams or needs_frame else None
        )

    def defer_folds(self, call: Call) -> Callable[..., Source | None] | None:
        return _folds.deferred_fold if _folds.takes_deferred_folds(call) else None

    def release(self, estimator: Any = None) -> bool:
        if estimator is not None:
            _algorithms.forget(estimator)
            return False
        search, held = current_search(), _algorithms.forget_all()
        return (search is not None and search.release()) or held > _NEGLIGIBLE


ACCELERATOR = _Accelerator()
