"""Run the self-check, and print its report as it goes."""

import importlib.metadata
import os
import platform
import re
import textwrap
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from .. import DeviceTransferError, config_context
from .._arrays._errors import is_sticky, note_device_loss
from .._arrays._names import ACCELERATORS, Survey, is_accelerator, survey
from .._arrays._placement import (
    HOST,
    Placement,
    device_model,
    dtypes_at,
    has_float64,
    missing_operations,
)
from .._follow._hooks import why_no_accelerator
from ..testing import DeviceUnavailableError, assert_close, get_device
from . import _speed
from ._cases import CASES, Case
from ._speed import N_COLUMNS, break_even

T = TypeVar("T")

_WIDTH = 58
_LARGE, _SMALL = (100_000, 200), (20_000, 100)  # to time, with and without a real GPU


class _Outcome(NamedTuple):
    """A step that gave NumPy's results."""

    text: str
    fallback: str | None  # why some of it ran on the host
    pays: bool = False


def check_machine(named: list[Placement]) -> int:
    """Check some devices, or else all. Return 0 if every result is NumPy's, or 1."""
    print(versions(), flush=True)
    surveys = libraries(named)
    for name, library in surveys.items():
        print(f"{name}: {library.text}")
    found = [one.accelerator for one in surveys.values() if one.accelerator]
    broken = [] if named else [name for name, one in surveys.items() if one.failed]
    if not (named or found or broken):
        named = [stand_in()]
        print(f"\nNo accelerator was found, so {named[0]} is checked instead.")

    verdicts = {}
    for place in named or found:
        print(f"\n{place}", *describe_place(place), sep="\n  ")
        verdicts[place] = _check(place, _LARGE if is_accelerator(place) else _SMALL)
    print()
    for place, (_, verdict) in verdicts.items():
        print(f"{place}: {verdict}")
    for name in broken:
        print(
            f"{name}: FAILED to start, as said above. Mend it or its driver, or name "
            "another device with --device."
        )
    return int(bool(broken) or not all(passed for passed, _ in verdicts.values()))


def _check(place: Placement, shape: tuple[int, int]) -> tuple[bool, str]:
    """Return whether a device passed, and a sentence on it."""
    outcomes = []
    steps = [(name, partial(_compare, case, place)) for name, case in CASES.items()]
    for name, work in _speed.fits(shape):
        label = f"time to fit {name}, {shape[0]:,} x {shape[1]} float32"
        steps.append((label, partial(_time, work, place)))
    n_timed = len(steps) - len(CASES)
    label = f"size from which offloading pays, Ridge on {N_COLUMNS} columns"
    steps.append((label, partial(_size_that_pays, place, 16 * shape[0] * shape[1])))
    if why_no_accelerator() is None:
        steps.append(
            ("the speeds by which offloading decides", partial(_speeds, place))
        )
    for number, (name, step) in enumerate(steps, start=1):
        # Shown first, so that the report names the step even if the process dies in it.
        print(f"  [{number:2}/{len(steps)}] {name:<{_WIDTH}}", end=" ", flush=True)
        try:
            with warnings.catch_warnings(record=True) as caught:
                outcome = step()
        except Exception as error:
            _report(error)
            if is_sticky(error):
                return False, "FAILED. The device was lost, so the check stopped."
            continue
        outcomes.append(outcome)
        print(outcome.text, flush=True)
        remarks = [f"Ran on the host: {outcome.fallback}."] if outcome.fallback else []
        remarks += [f"{w.category.__name__}: {w.message}" for w in caught]
        for remark in dict.fromkeys(remarks):
            print(_indented(remark))
    if failures := len(steps) - len(outcomes):
        return False, (
            f"FAILED {failures} of {len(steps)} steps. Please put all of this output "
            "in a bug report."
        )
    on_host = sum(outcome.fallback is not None for outcome in outcomes)
    paid = sum(outcome.pays for outcome in outcomes)
    return True, (
        f"all {len(steps)} steps agree with NumPy, and {on_host} needed the host. "
        f"{paid} of {n_timed} timed fits were over 10% faster than on "
        "the host."
    )


def _following(work: Callable[[], T]) -> tuple[T, str | None]:
    """Return the result under the switch, and the reason if it needed the host."""
    try:
        with config_context(y_follows_X=True, host_fallback="raise"):
            return work(), None
    except DeviceTransferError as error:
        reason = str(error).partition(". ")[0].partition("\n")[0][:200]
    with config_context(y_follows_X=True, host_fallback="allow"):
        return work(), reason


def _compare(case: Case, place: Placement) -> _Outcome:
    expected = case(HOST)
    results, fallback = _following(partial(case, place))
    tol = 1e-5 if has_float64(place) else 2e-3
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, tol=tol)
    return _Outcome("ok", fallback)


def _time(work: Callable[[Placement], Any], place: Placement) -> _Outcome:
    expected, host = _speed.timed(partial(work, HOST))
    (result, device), fallback = _following(partial(_speed.timed, partial(work, place)))
    # Solvers differ, and an iterative one may stop a step sooner or later in float32.
    assert_close(result, expected, tol=3e-2)
    text = f"ok: {device:.3g} s, host {host:.3g} s, speed-up {host / device:.2g}x"
    return _Outcome(text, fallback, pays=host > 1.1 * device and fallback is None)


def _size_that_pays(place: Placement, largest: int) -> _Outcome:
    size = break_even(place, largest)
    if size is None:
        return _Outcome(f"none up to {largest / 1e6:.3g} MB", None)
    return _Outcome(f"{size / 1e6:.3g} MB: use --min-bytes {size}", None)


def _speeds(place: Placement) -> _Outcome:
    from .._accelerate._speeds import speeds_of

    device = speeds_of(place)
    lines = f"Host: {speeds_of(HOST)}.\nDevice: {device}.\n{device.describe_link()}."
    return _Outcome(f"measured\n{_indented(lines)}", None)


def _report(error: Exception) -> None:
    if isinstance(error, AssertionError):
        print("WRONG", _indented(str(error)), sep="\n", flush=True)
    else:
        note_device_loss(error)
        text = "".join(traceback.format_exception(error, limit=-6))
        print("ERROR", _indented(text), sep="\n", flush=True)


def _indented(text: str) -> str:
    return textwrap.indent(text.strip(), " " * 10)


_PACKAGES = re.compile(
    r"array.api.(compat|strict)|cudf.*|cupy.*|dask|dpnp|jax.*|joblib|numpy|scikit.learn"
    r"|scipy|sklearn.device.follow|torch"
)
_STAND_INS = ("torch-cpu", "jax-cpu0", "strict-device1")


def versions() -> str:
    """Describe the system, and the installed packages that bear on a result."""
    found = {str(p.name).lower(): p for p in importlib.metadata.distributions()}
    names = sorted(filter(_PACKAGES.fullmatch, found))
    packages = [f"{name} {found[name].version}" for name in names]
    system = f"Python {platform.python_version()} on {platform.platform()}"
    return f"{system}, {os.cpu_count()} CPU cores\n{', '.join(packages)}"


def libraries(named: list[Placement]) -> dict[str, Survey]:
    """Survey each library. If devices were named, leave the others unstarted."""
    wanted = {place.namespace for place in named} or ACCELERATORS
    return {name: survey(name) for name in ACCELERATORS if name in wanted}


def stand_in() -> Placement:
    """Return the most telling device of a machine that has no accelerator."""
    for name in _STAND_INS:
        with suppress(DeviceUnavailableError):
            return get_device(name)
    return HOST


def describe_place(place: Placement) -> list[str]:
    """Return a device's model, and what it lacks."""
    facts = {
        "Model": device_model(place),
        "Missing dtypes": {"float64", "int64"} - dtypes_at(place),
        "Missing linear algebra": missing_operations(place),
    }
    return [
        f"{label}: {fact if isinstance(fact, str) else ', '.join(sorted(fact))}"
        for label, fact in facts.items()
        if fact
    ]
