"""How much more the host can hold."""

from contextlib import suppress
from pathlib import Path

import psutil

_MOST_SHARE = 0.5  # of the free memory


def free_host_memory() -> int:
    """Return the bytes that this process can still use, also inside a container."""
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):  # no container, or one without a limit
        limit, used = (
            int(Path("/sys/fs/cgroup", name).read_text())
            for name in ("memory.max", "memory.current")
        )
        free = min(free, limit - used)
    return free


def has_room_for(n_bytes: float) -> bool:
    """Tell whether the host can hold more, and still has as much to spare."""
    return n_bytes < 1 << 24 or n_bytes <= _MOST_SHARE * free_host_memory()
