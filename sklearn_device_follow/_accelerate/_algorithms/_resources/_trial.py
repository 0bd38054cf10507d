"""Time a few rows both ways, before an offloaded call does them all.

No estimate knows how much a tree prunes, how many rows are tied, or how this machine
runs either code. The results of a trial are dropped: scikit-learn breaks ties by a
row's place in its call, and a call's last digits should not depend on where a clock
split it.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...._arrays._move import move
from ...._arrays._operations import Array, detach, replicated, take_rows
from ...._arrays._placement import HOST, compiles_shapes, locate
from ...._arrays._transfers._observers import timed_as_host
from ...._arrays._utils._reversible import NOTHING, assigned
from ...._follow.interface import SEARCH, PrecisionError
from ._search_cache import current_search
from ._threads import count_workers, one_thread

MOST_SHARE = 0.8  # of scikit-learn's time, which leaves room for error
_SAMPLED = 1 / 32  # of the rows, at the most
_WASTED = 0.04  # of scikit-learn's time, which one block of ours may take
_TOO_QUICK = 0.03  # seconds, of which we could save little
_ON_HOST = 96  # rows, which are enough for a product to run at speed
TO_SEE_TIES = 24  # rows


class HostIsFasterError(PrecisionError):
    """An offloaded call had better be scikit-learn's own after all."""

    def __init__(self, evidence: str = "a trial on some rows") -> None:
        super().__init__(f"{evidence} shows that scikit-learn's code is as fast", "")


@dataclass
class _Choice:
    is_tried: bool = False  # one trial serves all the batches of a call


_CHOICE: ContextVar[_Choice | None] = ContextVar(
    "sklearn_device_follow.choice", default=None
)


@contextmanager
def if_faster(is_optional: bool) -> Iterator[None]:
    """Say whether the call in a block is on the device for nothing but speed."""
    with assigned(_CHOICE, _Choice() if is_optional else None):
        yield


def is_optional() -> bool:
    """Tell whether the running call may raise ``HostIsFasterError``."""
    return _CHOICE.get() is not None


def require_gain(
    X: Array,
    key: Callable[[], Any],
    theirs: Callable[[Any], object],
    ours: Callable[[Array], float],
    share: float = 1.0,
    prepare: Callable[[], object] = tuple,
) -> None:
    """Raise ``HostIsFasterError`` unless ``ours`` saves time on all the rows of X.

    ``theirs`` takes rows in NumPy. ``ours`` takes them on the device, after
    ``prepare``, and returns the share of them that the host would have to do again.
    Only a ``share`` of its time counts. A search's calls that have the same ``key``
    share one trial.
    """
    choice, search = _CHOICE.get(), current_search()
    if choice is None or choice.is_tried:
        return
    choice.is_tried = True
    verdicts = {} if search is None else search.verdicts
    name = (key(), X.shape[0].bit_length(), X.shape[1]) if search else None
    if name not in verdicts:
        with assigned(SEARCH, None), if_faster(False):
            X = replicated(detach(X))
            host = _hosts_seconds(X, theirs)
            is_slow = host > _TOO_QUICK * share
            verdicts[name] = is_slow and _gains(X, ours, prepare, host, share)
    if not verdicts[name]:
        raise HostIsFasterError


def _sample(X: Array, count: int) -> Array:
    rows = np.random.default_rng(0).integers(X.shape[0], size=count)  # X may be sorted
    return take_rows(X, move(rows, locate(X), "a choice of rows"))


def _in_all(times: list[tuple[int, float]], n_rows: float) -> float:
    """Extrapolate from the first and the last of some blocks' rows and seconds."""
    (few, quick), (many, slow) = times[0], times[-1]
    each = slow / many
    if many > few:  # the first was mostly a fixed cost, but it was also cold
        each = min(each, max((slow - quick) / (many - few), each / 4))
    return slow + each * (n_rows - many)


def _hosts_seconds(X: Array, theirs: Callable[[Any], object]) -> float:
    """Time two rows, which shows the fixed cost, and then a block."""
    n_rows, times = X.shape[0], []
    for count in 2, min(max(int(_SAMPLED * n_rows), 4), _ON_HOST):
        rows = move(_sample(X, count), HOST, "a sample of X")
        with timed_as_host():
            start = time.perf_counter()
            theirs(rows)
            times.append((count, time.perf_counter() - start))
    return _in_all(times, n_rows)


def _gains(
    X: Array,
    ours: Callable[[Array], float],
    prepare: Callable[[], object],
    host: float,
    share: float,
) -> bool:
    """Time larger and larger blocks, while none of them can waste much."""
    place, times = locate(X), []
    n_workers = count_workers(place)
    n_rows = X.shape[0] / n_workers  # for each thread
    most = max(int(_SAMPLED * n_rows), 2)
    count = most if compiles_shapes(place) else max(most // 8, 2)
    # The threads of BLAS would go on spinning, beside those of whichever way is chosen.
    with one_thread() if n_workers > 1 else NOTHING:
        prepare()
        while True:
            rows, start = _sample(X, count), time.perf_counter()
            redone = ours(rows)
            seconds = time.perf_counter() - start
            times.append((count, 0.0 if compiles_shapes(place) else seconds))
            gains = share * _in_all(times, n_rows) < (MOST_SHARE - redone) * host
            if count >= most or (gains and count >= TO_SEE_TIES):
                return gains
            affordable = math.floor(count * _WASTED * host / (share * seconds))
            if affordable < 2 * count:
                return gains
            count = min(most, TO_SEE_TIES if gains else affordable)
