"""Time and peak host memory, at the benchmark's sizes and at ten times them."""

import gc
import time
import tracemalloc

import pandas as pd
import torch

import sklearn_device_follow as sdf

from . import work
from .work import RNG


def _cases(device):
    """Return, for each case, its size and a function from a size to the work."""
    X = torch.ones(1, device=device)

    def moving(build, **options):
        def prepare(size):
            value = build(size)
            return lambda: sdf.move_to(X, value, **options)

        return prepare

    def labels(size):
        value = work.string_labels(size)
        return lambda: sdf.move_labels_to(X, value)

    def job(size):
        data = work.frame(size)

        def run():
            with work.switch():
                return work.followed_job(device, *data)

        return run

    return {
        "NumPy to torch": (1e7, moving(RNG.random)),
        "NumPy to torch, cast to float32": (1e7, moving(RNG.random, dtype="float32")),
        "reversed NumPy to torch": (1e7, moving(lambda size: RNG.random(size)[::-1])),
        "Series to torch": (1e7, moving(lambda size: pd.Series(RNG.random(size)))),
        "list to torch": (1e6, moving(lambda size: RNG.random(size).tolist())),
        "string labels": (1e6, labels),
        "README's pipeline (rows)": (1e5, job),
    }


def _status(field):
    with open("/proc/self/status") as file:
        return 1024 * next(
            int(line.split()[1]) for line in file if line.startswith(field)
        )


def _peak(run):
    """Return the most bytes that a call holds beyond what was held before it."""
    gc.collect()
    tracemalloc.start()
    run()
    traced = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    try:  # tracemalloc misses torch's memory, and the resident size misses reused pages
        with open("/proc/self/clear_refs", "w") as file:
            file.write("5")
    except OSError:
        return traced
    before = _status("VmRSS")
    run()
    return max(traced, _status("VmHWM") - before)


def measure(device, scale):
    """Yield each case's name, and its size, seconds and peak bytes at both sizes."""
    wait = work.waiter(device)
    for name, (size, prepare) in _cases(device).items():
        points = []
        for count in int(size * scale), int(10 * size * scale):
            run, times = prepare(count), []
            for _ in range(3):
                start = time.perf_counter()
                run()
                wait()
                times.append(time.perf_counter() - start)
            points.append({"size": count, "seconds": min(times), "peak": _peak(run)})
        yield name, points
