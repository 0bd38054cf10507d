"""Run one example in a process of its own, plain or offloaded."""

import multiprocessing
import os
import pickle
import random
import resource
import runpy
import signal
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, field

import joblib
import numpy as np
from sklearn.linear_model import LinearRegression

from tests.gallery.variables import collect

CUT_OFF = "was cut off"
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [__name__, "matplotlib.pyplot", "pandas", "sklearn.ensemble", "torch._dynamo"]
)


@dataclass
class Run:
    """What an example did."""

    error: str | None = None
    cpu_seconds: float = 0
    variables: dict = field(default_factory=dict)
    estimator_seconds: float = 0
    device_seconds: float = 0
    last_line: str = ""  # of the profile


def run(example, result, limit, settings=None):
    """Return what is stored at ``result``, after running the example if it is empty."""
    if not result.exists():
        result.parent.mkdir(parents=True, exist_ok=True)
        process = _PROCESSES.Process(
            target=_main, args=(example, result, limit, settings)
        )
        process.start()
        process.join(20 * limit)  # its own limit is on CPU time
        process.kill()
        process.join()
        if not result.exists():
            is_late = -process.exitcode in (signal.SIGXCPU, signal.SIGKILL)
            error = CUT_OFF if is_late else f"exited with {process.exitcode}"
            result.write_bytes(pickle.dumps(Run(error, limit)))
    return pickle.loads(result.read_bytes())


def _main(example, result, limit, settings):
    with open(result.with_suffix(".log"), "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (limit, limit + 5))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        outcome = _run_here(example, settings)
    result.write_bytes(pickle.dumps(outcome))
    sys.stdout.flush()
    os._exit(0)


def _run_here(example, settings):
    profiled = nullcontext()
    if settings:
        import sklearn_device_follow as sdf

        sdf.set_config(**settings)
        profiled = sdf.profile()
        with sdf.profile():  # so that the device's start is not counted as its work
            LinearRegression().fit(np.arange(99.0)[:, None], np.ones(99)).predict([[0]])
    warned = set()
    warnings.showwarning = lambda message, category, *_: warned.add(category.__name__)
    sys.argv = [str(example)]
    random.seed(0)
    np.random.seed(0)
    start = time.process_time()
    try:
        # Worker processes would escape the limit, and take long to start.
        with profiled as report, joblib.parallel_config(backend="sequential"):
            namespace = runpy.run_path(str(example), run_name="__main__")
    except (Exception, SystemExit):
        return Run(traceback.format_exc(limit=-8))
    outcome = Run(cpu_seconds=time.process_time() - start)
    outcome.variables = collect(namespace | {"<warnings>": dict.fromkeys(warned, 1)})
    if settings and len(report):
        outcome.estimator_seconds = sum(row.seconds or 0 for row in report)
        outcome.device_seconds = report.device_share * outcome.estimator_seconds
        outcome.last_line = str(report).splitlines()[-1]
    return outcome
