"""The jobs that people wait for: their times, their operators and their memory."""

import json
import subprocess
import sys
import tracemalloc
from functools import partial
from operator import methodcaller
from pathlib import Path

import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.impute import KNNImputer
from sklearn.neighbors import KernelDensity
from sklearn.svm import SVC

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator, get_device

from . import heavy_cases
from .heavy_cases import GOALS, SKIPPED

DEVICE_BYTES = 250e6


def seconds(python, library, scale):
    """Time the jobs in a process of their own."""
    command = [python, "-m", heavy_cases.__name__, library, str(scale)]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    return json.loads(output.splitlines()[-1])


def table(measured):
    """Yield a header and each job's row, from each library's seconds for each job."""
    yield ["job", *measured, "goal"]
    plain, ours, *_ = measured.values()
    for job, goal in GOALS.items():
        cells = [f"{s[job]:.3g} s" if job in s else "" for s in measured.values()]
        is_plain = job.startswith(SKIPPED["intelex"])
        verdict, rival = "", plain if is_plain else measured.get("intelex", {})
        if job in rival:
            ratio = round(ours[job] / rival[job], 2)
            verdict = f"{ratio}x {'scikit-learn' if is_plain else 'intelex'}: {goal}x "
            verdict += "met" if ratio <= goal else "missed"
        yield [job, *cells, verdict]


def times(device, scale, intelex=None):
    """Return that table for offloading with default settings."""
    ours = "offload/cpu" if device.type == "cpu" else f"torch/{device}"
    pythons = dict.fromkeys(["scikit-learn", ours], sys.executable)
    pythons |= {"intelex": intelex} if intelex else {}
    return table({name: seconds(path, name, scale) for name, path in pythons.items()})


def plot(lines, path):
    """Draw the speed-ups."""
    import matplotlib.pyplot as plt

    header, rows = lines[0], [row for row in lines[1:] if row[1]]
    figure, ax = plt.subplots(figsize=(8.5, 4.6), layout="constrained")
    series = [(2, -0.2, "sklearn_device_follow")]
    if "intelex" in header:
        series.append((header.index("intelex"), 0.2, "scikit-learn-intelex"))
    for column, offset, label in series:
        found = [
            (i + offset, float(row[1][:-2]) / float(row[column][:-2]))
            for i, row in enumerate(rows)
            if row[column]
        ]
        bars = ax.barh(*zip(*found, strict=True), height=0.4, label=label)
        ax.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    ax.set_yticks(range(len(rows)), [row[0] for row in rows])
    ax.axvline(1, color="0.6", zorder=0)
    ax.set(xlabel="speed-up over scikit-learn", title="On a CPU, with no GPU")
    ax.margins(x=0.08)
    ax.invert_yaxis()
    ax.legend(loc="center right")
    figure.savefig(path, dpi=100)


def _simulated(run, **limits):
    """Run a job, and return the simulator and the host's peak memory."""
    with sdf.config_context(offload_to=get_device("sim-0"), offload_min_bytes=0):
        tracemalloc.start()
        with SimulatedAccelerator(**limits) as sim:
            run()
        on_host = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return sim, on_host


def counts(scale):
    """Yield each job's operators and waits, at two sizes."""
    sizes = 0.03 * scale, 0.3 * scale
    what = "operators", "waits"
    yield ["job", *(f"{name}, {n:g} of the rows" for name in what for n in sizes)]
    both = zip(*map(heavy_cases.jobs, sizes), strict=True)
    for job, pair in zip(GOALS, both, strict=True):
        if not job.startswith("SVC.fit, 30"):  # which repeats the row above
            sims = [_simulated(prepare())[0] for prepare in pair]
            found = [s.n_operators for s in sims] + [s.n_syncs for s in sims]
            yield [job, *map(str, found)]


def _large_jobs(scale):
    """Yield the jobs whose memory must be linear in the rows, with X and a model."""
    X, y = heavy_cases.classes(int(2000 * scale), 64)
    with sdf.config_context(offload_to="cpu"):
        svc = SVC().fit(X[:3000], y[:3000])
    yield "KernelDensity.score_samples", X, KernelDensity().fit(X)
    holes = np.where(np.random.default_rng(0).random(X.shape) < 0.02, np.nan, X)
    yield "KNNImputer.fit_transform", holes, KNNImputer()
    yield "SVC.predict", heavy_cases.classes(int(10_000 * scale), 64)[0], svc
    X, _ = heavy_cases.classes(int(6000 * scale), 64, distance=1)
    yield "HDBSCAN.fit", X, HDBSCAN(copy=True)


def memory(scale):
    """Yield the peak memory of those jobs, at the usual size and at ten times that."""
    yield ["job", "rows", "X, MB", "device MB", "host MB"]
    for pair in zip(_large_jobs(scale), _large_jobs(10 * scale), strict=True):
        for job, X, model in pair:
            # The method must be looked up while offloading is on.
            run = partial(methodcaller(job.partition(".")[2], X), model)
            sim, on_host = _simulated(run, memory_limit=DEVICE_BYTES)
            peaks = X.nbytes, sim.peak_memory, on_host
            yield [job, f"{len(X):,}", *(f"{peak / 1e6:.1f}" for peak in peaks)]
