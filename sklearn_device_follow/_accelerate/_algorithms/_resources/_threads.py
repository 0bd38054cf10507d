"""Run blocks of work on all cores.

NumPy uses several cores only for products, and libsvm uses one. Both release the GIL.
So whole blocks run on threads, and BLAS has one thread in each.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from sklearn.utils.parallel import _get_threadpool_controller

from ...._arrays._placement import HOST, Placement, uses_numpys_threads
from ...._arrays._transfers._callers import (
    SUBMITTER,
    Submitter,
    find_caller,
)
from ...._arrays._utils._reversible import NOTHING, SharedPatch
from ...._follow.interface import thread_config
from ._memory import threads_with_memory

T = TypeVar("T")

_MOST_ENTRIES_FOR_ONE_THREAD = 1 << 18
_ONE_THREAD = SharedPatch(
    lambda: _get_threadpool_controller().limit(limits=1, user_api="blas")
)


def one_thread() -> AbstractContextManager[None]:
    """Return a block in which BLAS, and so each of our calls, has one thread."""
    return _ONE_THREAD.held()


def threads_for(n_entries: int) -> AbstractContextManager[Any]:
    """Return a block for linear algebra on a matrix, with one thread if it is small.

    More would gain nothing, and would then spin on the cores that the device's library
    needs for its next call.
    """
    return one_thread() if n_entries <= _MOST_ENTRIES_FOR_ONE_THREAD else NOTHING


def n_threads() -> int:
    """Return how many threads scikit-learn's own parallel loops would use.

    That respects ``OMP_NUM_THREADS``, threadpoolctl, and a joblib worker's share.
    """
    return int(_openmp_effective_n_threads())


def count_workers(place: Placement) -> int:
    """Return on how many threads to run blocks of the arrays in a place."""
    is_numpys = place is HOST or uses_numpys_threads(place)
    # While BLAS is held to one thread, this is a block, or another call has the cores.
    if not is_numpys or threads_with_memory() == 1 or _ONE_THREAD.is_in_force:
        return 1
    libraries = _get_threadpool_controller().select(user_api="blas").lib_controllers
    return min([threads_with_memory(), *(blas.num_threads for blas in libraries)])


def on_threads(tasks: Iterable[Callable[[], T]], n_workers: int) -> list[T]:
    """Call some functions as if from this thread, and return their results in order.

    This thread takes a task from ``tasks`` only when a worker is about to be free.
    After an error or Ctrl-C, the tasks that are running end, and no other starts.
    """
    if n_workers < 2:
        return [task() for task in tasks]
    config, caller = dict(thread_config()), find_caller()
    warnings: list[Callable[[], None]] = []

    def run(task: Callable[[], T]) -> T:
        thread_config().update(config)
        SUBMITTER.set(Submitter(caller, sys._getframe(), warnings))
        try:
            return task()
        finally:
            SUBMITTER.set(None)  # it holds this frame, and so the data

    results: list[T] = []
    running: deque[Future[T]] = deque()
    with one_thread():
        pool = ThreadPoolExecutor(n_workers)
        try:
            for task in tasks:
                running.append(pool.submit(copy_context().run, run, task))
                if len(running) > 2 * n_workers:
                    results.append(running.popleft().result())
            results += (future.result() for future in running)
        finally:
            pool.shutdown(cancel_futures=True)
    for warn in warnings:
        warn()
    return results


def map_on_threads(
    function: Callable[[Any], T], items: Iterable[Any], place: Placement
) -> list[T]:
    """Apply a function of a place's arrays to each item, on threads if that gains."""
    tasks = [partial(function, item) for item in items]
    n_workers = count_workers(place) if tasks[1:] else 1
    # With fewer blocks than cores, the threads of BLAS do better.
    return on_threads(tasks, n_workers if len(tasks) >= n_workers else 1)
