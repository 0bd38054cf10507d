"""How much more host memory this process can take before it is refused or killed."""

import functools
import math
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from ...._follow.interface import N_WORKERS

GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For each version of control groups: the files of the limit and of the use, and the
# prefix of the statistics that include the groups below.
_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}
_READINGS_PER_SECOND = 20  # since one takes as long as a small prediction


def memory_left() -> float:
    """Return the bytes that are left for this process, beside its fellow workers."""
    shared = _shared_memory_left(int(time.monotonic() * _READINGS_PER_SECOND))
    return min([shared / N_WORKERS.get(), *_left_by_process_limits()])


@functools.lru_cache(1)
def _shared_memory_left(moment: int) -> float:
    return min([psutil.virtual_memory().available, *left_by_groups()])


def _left_by_process_limits() -> Iterator[float]:
    if sys.platform != "linux":  # where alone these limits are enforced
        return
    import resource

    for kind, used in (resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data"):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - getattr(psutil.Process().memory_info(), used)


def left_by_groups() -> Iterator[float]:
    """Yield what each control group leaves, from this process's own up to the root."""
    lines = OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ()
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        root, own = GROUPS / controllers, Path(name.lstrip("/"))
        for group in own, *own.parents:
            yield _left_by(root / group, *_FILES[1 if controllers else 2])


def _left_by(group: Path, limit: str, use: str, prefix: str) -> float:
    # A container does not see the groups above its own, and "max" means no limit.
    with suppress(OSError, ValueError):
        left = int((group / limit).read_text()) - int((group / use).read_text())
        words = (group / "memory.stat").read_text().split()
        counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        page_cache = f"{prefix}active_file", f"{prefix}inactive_file"
        return left + sum(counts.get(name, 0) for name in page_cache)
    return math.inf
