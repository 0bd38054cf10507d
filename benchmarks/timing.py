"""Time several versions of one piece of work against each other."""

import gc
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

BATCH_SECONDS = 0.02


@dataclass
class Version:
    """One way to do the work, and the settings under which it is timed."""

    run: Callable[[], object]
    context: Callable[[], AbstractContextManager] = nullcontext


@dataclass
class Work:
    """One row of the report. The first version is the baseline."""

    name: str
    goal: float | None
    versions: dict[str, Version | Callable[[], object]]
    wait: Callable[[], object] = field(default=lambda: None)  # for a GPU to finish
    max_rounds: int = 1000  # fewer, for work that takes many seconds
    pause: float = 0  # before each version, for the last one's threads to stop spinning


def _batch(version, calls, wait):
    run = version.run
    with version.context():
        if calls > 1:
            run()  # entering the context may have cooled the caches
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        wait()
        return (time.perf_counter() - start) / calls


def measure(work, rounds):
    """Return each version's median seconds, and its ratios to the baseline.

    Each round times every version once, in rotating order, and ratios are taken within
    a round, so that a change in the machine's speed cancels.
    """
    versions, calls, results = {}, {}, {}
    for label, version in work.versions.items():
        version = version if isinstance(version, Version) else Version(version)
        try:
            _batch(version, 1, work.wait)
        except Exception as error:
            if label != "scikit-learn":
                raise
            results[label] = {"error": type(error).__name__}
            continue
        versions[label] = version
        seconds = _batch(version, 1, work.wait)
        if seconds < BATCH_SECONDS / 20:
            seconds = _batch(version, 100, work.wait)
        calls[label] = max(1, int(BATCH_SECONDS / seconds))

    labels = list(versions)
    times = {label: [] for label in labels}
    for turn in range(min(rounds, work.max_rounds)):
        gc.collect()
        for label in labels[turn % len(labels) :] + labels[: turn % len(labels)]:
            time.sleep(work.pause)
            times[label].append(_batch(versions[label], calls[label], work.wait))
    for label in labels:
        ratios = [a / b for a, b in zip(times[label], times[labels[0]], strict=True)]
        low, ratio, high = statistics.quantiles(ratios, n=4)
        seconds = statistics.median(times[label])
        results[label] = {"seconds": seconds, "ratio": ratio, "quartiles": [low, high]}
    return results
