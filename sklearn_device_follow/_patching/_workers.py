"""Send X to each of joblib's worker processes once, and in plain sight.

Left alone, joblib would pickle a device array for each task: a download and an upload
that no log sees. Instead it is downloaded once, joblib shares the NumPy array as it
does any other, and a worker keeps its upload for the job's other tasks.
"""

import gc
import threading
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from .._arrays._devices import is_lazy, release_cached_memory
from .._arrays._move import move
from .._arrays._operations import dtype_of, is_array
from .._arrays._placement import HOST, Placement, locate
from .._execution._context import Job
from .._execution._rows import Rows
from .._execution._shared import SharedX, can_share

# A worker is not told when a job ends. It lets go once it has been idle for this long.
_IDLE_SECONDS = 1.0


class _PackedX(NamedTuple):
    """A shared X on its way to a worker."""

    token: str
    values: Any  # on the host
    place: Placement
    dtype: str | None
    name: str
    test_folds_intact: bool
    edited: bool
    reusable: bool
    rows_for: Any  # the caller of the Rows that was given in its place, if any


class Packer:
    """Replaces the shared and device arrays among the arguments of tasks."""

    def __init__(self, shared: Iterable[SharedX]) -> None:
        self._reusable = tuple(shared)
        self._others: list[SharedX] = []

    def pack(self, value: Any) -> Any:
        """Pack an array that should cross only once. Return any other value."""
        source = value.shared if type(value) is Rows else self._source_of(value)
        if source is None:
            return value
        values, dtype = source.array, None
        if source.place is not HOST:
            values = source.at(HOST)
            dtype = dtype_of(source.array)
        return _PackedX(
            source.token,
            values,
            source.place,
            dtype,
            source.name,
            source.test_folds_intact,
            source.edited,
            source in self._reusable,
            value.user if type(value) is Rows else None,
        )

    def _source_of(self, value: Any) -> SharedX | None:
        for source in (*reversed(self._reusable), *self._others):
            if source.array is value:
                return source
        if not is_array(value) or locate(value) is HOST or not can_share(value):
            return None
        if is_lazy(locate(value)):  # a Dask graph pickles without its data
            return None
        self._others = [*self._others[-7:], SharedX(value, "X", self._reusable)]
        return self._others[-1]


class WorkerMemory:
    """What a worker process keeps from one task of a job to the next."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._job: Job | None = None
        self._sources: dict[str, SharedX] = {}
        self._timer: threading.Timer | None = None

    def failures(self, job: Job) -> dict[Hashable, str]:
        """Return the failures known of a job, and forget any other job."""
        with self._lock:
            if self._job is None or self._job.id != job.id:
                self._job, self._sources = job, {}
            self._job.failures.update(job.failures)
            return self._job.failures

    def unpack(self, value: Any, shared: list[SharedX]) -> Any:
        """Return what a packed X stands for, and list its source in ``shared``."""
        if type(value) is not _PackedX:
            return value
        source = self._sources.get(value.token)
        if source is None:
            array = value.values
            if value.place is not HOST:
                array = move(array, value.place, value.name, value.dtype, copy=True)
            source = SharedX(
                array,
                value.name,
                test_folds_intact=value.test_folds_intact,
                edited=value.edited,
            )
            if value.place is not HOST:
                source.add_copy(value.values)
            self._sources = {
                **dict(list(self._sources.items())[-1:]),
                value.token: source,
            }
        if value.reusable:
            shared.append(source)
        return source.array if value.rows_for is None else Rows(source, value.rows_for)

    def start_task(self) -> None:
        """Stop the wait that ``end_task`` began."""
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()

    def end_task(self) -> None:
        """Start the wait after which an idle worker gives its device memory back."""
        with self._lock:
            self._timer = threading.Timer(_IDLE_SECONDS, self._release)
            self._timer.daemon = True
            self._timer.start()

    def _release(self) -> None:
        self._sources.clear()
        gc.collect()
        release_cached_memory()
