"""The jobs that people wait for: their times, their operators and their memory."""

import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator, get_device

from . import heavy_cases
from .heavy_cases import GOALS

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def seconds(python, library, scale, one_thread):
    """Time the jobs in a process of their own."""
    command = [python, "-m", heavy_cases.__name__, library, str(scale)]
    if one_thread and library == "intelex":  # whose threads ignore the variables
        command = ["taskset", "-c", "0", *command]
    env = {**os.environ, **(ONE_THREAD if one_thread else {})}
    output = subprocess.check_output(command, cwd=Path(__file__).parents[1], env=env)
    return json.loads(output.splitlines()[-1])


def table(measured):
    """Yield a header and each job's row, from the seconds on one thread and on all."""
    threads = "one thread", "all threads"
    names = "scikit-learn", "ours", "intelex"
    yield ["job", *(f"{name}, {n}" for n in threads for name in names), "goal"]
    for job, goal in GOALS.items():
        cells, worst = [], 0
        for plain, ours, peer in measured:
            worst = max(worst, ours[job] / plain[job])
            ratios = (
                f"{t[job] / plain[job]:.2f}x" if job in t else "" for t in (ours, peer)
            )
            cells += [f"{plain[job]:.3g} s", *ratios]
        yield [job, *cells, f"{goal}x {'met' if worst <= goal else 'missed'}"]


def times(device, scale, intelex=None):
    """Return that table for offloading with default settings."""
    measured = [
        [
            seconds(sys.executable, "scikit-learn", scale, one_thread),
            seconds(sys.executable, f"torch/{device}", scale, one_thread),
            seconds(intelex, "intelex", scale, one_thread) if intelex else {},
        ]
        for one_thread in (True, False)
    ]
    return table(measured)


def plot(rows, path):
    """Draw the speed-ups on all threads."""
    import matplotlib.pyplot as plt

    figure, ax = plt.subplots(figsize=(8.5, 4.6), layout="constrained")
    for column, offset, label in (
        (5, -0.2, "sklearn_device_follow"),
        (6, 0.2, "scikit-learn-intelex"),
    ):
        found = [
            (i + offset, 1 / float(r[column][:-1]))
            for i, r in enumerate(rows)
            if r[column]
        ]
        if found:
            bars = ax.barh(*zip(*found, strict=True), height=0.4, label=label)
            ax.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    ax.set_yticks(range(len(rows)), [row[0] for row in rows])
    ax.axvline(1, color="0.6", zorder=0)
    ax.set(xlabel="speed-up over scikit-learn", title="On a CPU, with no GPU")
    ax.invert_yaxis()
    ax.legend(loc="lower right")
    figure.savefig(path, dpi=100)


def on_the_simulator(scale):
    """Yield each job's operators, waits and peak memory, at two sizes."""
    sizes = 0.03 * scale, 0.3 * scale
    what = "operators", "waits", "device MB", "host MB"
    yield ["job", *(f"{name}, {n:g} of the rows" for name in what for n in sizes)]
    both = zip(*map(heavy_cases.jobs, sizes), strict=True)
    for job, pair in zip(GOALS, both, strict=True):
        if job.startswith("Search of Logistic"):
            continue  # it repeats the row above
        found = []
        for prepare in pair:
            run = prepare()
            with sdf.config_context(
                offload_to=get_device("sim-0"), offload_min_bytes=0
            ):
                tracemalloc.start()
                with SimulatedAccelerator() as sim:
                    run()
                on_host = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
            peaks = (f"{peak / 1e6:.1f}" for peak in (sim.peak_memory, on_host))
            found.append((str(sim.n_operators), str(sim.n_syncs), *peaks))
        yield [job, *(cell for cells in zip(*found, strict=True) for cell in cells)]
