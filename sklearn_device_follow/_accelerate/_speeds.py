"""Measure how fast a device and the host are, once for each process."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._arrays._config import OVERRIDES
from .._arrays._move import move
from .._arrays._placement import (
    HOST,
    Placement,
    exact_arithmetic,
    has_float64,
    made_current,
    wait_for,
)
from .._arrays._transfers._observers import OBSERVERS
from ._algorithms._work import PASS, PRODUCT

_ENOUGH = 0.002  # seconds, in which the fixed cost of a launch no longer shows
_SIDES = 256, 512, 1024, 2048  # of the matrices. The largest takes 34 MB.
_LAUNCHES = 50


class Speeds(NamedTuple):
    """The nanoseconds that things take in a place."""

    single: float  # one multiplication in float32, within a product of matrices
    double: float  # the same in float64, or in float32 on a device without that
    each_byte: float  # of an operator such as `+`
    launch: float
    wait: float
    upload: float  # for each byte
    download: float

    def speed_ups(self, is_single: bool) -> tuple[float, float]:
        """Compare products and other operators with those on the core of ``Work``."""
        product = PRODUCT / 2 / self.single if is_single else PRODUCT / self.double
        return product, PASS / 8 / self.each_byte

    def __str__(self) -> str:
        return (
            f"products at {2 / self.single:,.0f} GFLOP/s in float32 and "
            f"{2 / self.double:,.0f} in float64, sums at {1 / self.each_byte:,.1f} GB/s"
        )

    def describe_link(self) -> str:
        """Say what it costs the host to use a device."""
        return (
            f"A launch takes {self.launch / 1e3:,.0f} us and a wait "
            f"{self.wait / 1e3:,.0f} us, uploads run at {1 / self.upload:,.1f} GB/s "
            f"and downloads at {1 / self.download:,.1f}"
        )


MEASURED: dict[Placement, Speeds] = {}


def speeds_of(place: Placement) -> Speeds:
    """Return the speeds of a place. The first call takes about 0.1 s."""
    if place not in MEASURED:
        # A new thread is outside the caller's traces, modes and recorders.
        with ThreadPoolExecutor(1) as thread:
            MEASURED[place] = thread.submit(_measure, place).result()
    return MEASURED[place]


def _measure(place: Placement) -> Speeds:
    OBSERVERS.set(())
    OVERRIDES.set({"warn_on_move": False})

    def timed(run: Callable[[], Any]) -> float:
        times = []
        for _ in range(3):  # the first may load or compile code
            start = time.perf_counter()
            wait_for(place, run())
            times.append(time.perf_counter() - start)
        return min(times)

    def each(run: Callable[[Any], Any], dtype: str, power: int) -> float:
        """Return the time for each unit of work, on a matrix that is large enough."""
        for side in _SIDES:
            A = move(np.ones((side, side), dtype), place, "a test", copy=True)
            if (seconds := timed(partial(run, A))) > _ENOUGH / 4:
                break
        return 1e9 * seconds / math.pow(side, power)

    with made_current(place), exact_arithmetic(place):
        wide = "float64" if has_float64(place) else "float32"
        ones = np.ones(1 << 21, "float32")
        there, one = move(ones, place, "a test"), move(ones[:1], place, "a test")
        launch = timed(lambda: [one + one for _ in range(_LAUNCHES)][-1]) / _LAUNCHES
        return Speeds(
            each(lambda A: A @ A, "float32", 3),
            each(lambda A: A @ A, wide, 3),
            each(lambda A: A + A, "float32", 2) / 4,
            1e9 * launch,
            1e9 * timed(lambda: move(one + one, HOST, "a test")),
            1e9 * timed(lambda: move(ones, place, "a test", copy=True)) / ones.nbytes,
            # JAX keeps the host's copy of an array, so each download is of a new one.
            1e9 * timed(lambda: move(-there, HOST, "a test", copy=True)) / ones.nbytes,
        )
