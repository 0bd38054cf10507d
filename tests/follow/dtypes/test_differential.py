"""Everything that runs on a device, against NumPy, by dtype, scale and device.

By default a seeded sample runs. ``--full`` runs the whole product.

An answer must be NumPy's, in value and in dtype. Where NumPy's own rounding shows, the
answer may be as far from NumPy's as a few times that rounding.
"""

import functools
import random
import re
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import present_devices
from tests.follow.dtypes.data import KINDS, is_held, on_device
from tests.follow.dtypes.expected import ONCE_WRONG, known_fault
from tests.follow.dtypes.subjects import SUBJECTS, AfterMove
from tests.helpers import GPUS, HOST, dtype_of, has_dtype, host, need

DEVICES = ["torch-cpu", "sim-0", "sim-no_float64", "strict-device1"]
DEVICES = present_devices([*DEVICES, "strict-no_float64", "jax-cpu1"]) + GPUS
TOLERANCES = {"float64": 1e-6, "float32": 2e-3, "float16": 1e-2}
NEGLIGIBLE = {"score": 1e-2, "intercept_": 1e-9}  # either is a difference of two terms
SAMPLES = {True: 4, False: 1}  # for each subject, by whether it is fitted on the device
ON_HOST = re.compile(r"runs on numpy/cpu: (?!X is on the host)(.*)")
IS_OF_SCALE = re.compile("too far|too large|overflow|not fit|would round")
# array-api-strict alone refuses to sort booleans, and to mix floats in place.
IS_EXCEPTION = re.compile(
    r"\w+(Error|Warning): (?!Only real numeric|Cannot perform __i)"
)


def can_be_given(subject, kind, place):
    """Tell whether a user could hand such data to a subject on this device."""
    if isinstance(subject, AfterMove):
        return kind.dtype == "float64" and not has_dtype(place, "float64")
    return is_held(kind, place)


def cases(is_full):
    rng = random.Random(0)
    for subject in SUBJECTS:
        pairs = [
            (kind, device)
            for kind in KINDS
            for device in DEVICES
            if subject.is_quick(kind) and can_be_given(subject, kind, need(device))
        ]
        if not is_full:
            kept = [p for p in pairs if f"{subject}-{p[0]}-{p[1]}" in ONCE_WRONG]
            size = 1 if isinstance(subject, AfterMove) else SAMPLES[subject.fits]
            pairs = dict.fromkeys([*rng.sample(pairs, min(size, len(pairs))), *kept])
        for kind, device in pairs:
            reason = known_fault(f"{subject}-{kind}-{device}")
            marks = [pytest.mark.xfail(reason=reason)] if reason else []
            yield pytest.param(subject, kind, device, marks=marks)


def pytest_generate_tests(metafunc):
    if "subject" in metafunc.fixturenames:
        found = list(cases(metafunc.config.getoption("--full")))
        metafunc.parametrize(("subject", "kind", "device"), found, ids=str)


@pytest.fixture(autouse=True, scope="module")
def _patches_kept():
    """Keep a fitted wrapper alive, so that each case need not patch every class."""
    wrapper = sdf.FollowXTransformer(StandardScaler()).fit([[0.0], [1.0]])
    yield
    del wrapper


class Reference(NamedTuple):
    data: dict
    fitted: object
    results: dict | Exception
    others: list  # NumPy's results with other rounding


def attempt(function, *args):
    with warnings.catch_warnings(action="ignore"):  # of convergence and overflow
        try:
            return function(*args)
        except (
            ValueError,
            TypeError,
            IndexError,
            NotImplementedError,
            ArithmeticError,
        ) as error:
            return error


def disturbed(data, digits, seed):
    """Return the data in float64, with noise in the last few of so many digits."""
    rng, found = np.random.default_rng(seed), dict(data)
    for name in sorted(data.keys() & {"X", "Y", "few", "y_true", "y_pred"}):
        noise = rng.uniform(-2, 2, data[name].shape) * 2.0**-digits
        found[name] = data[name] * (1 + noise)
    return found


@functools.lru_cache(maxsize=1)
def reference(subject, kind):
    data = subject.data(kind)
    fitted = None if subject.fits else attempt(subject.fit, data, kind)
    if isinstance(fitted, Exception):
        return Reference(data, fitted, fitted, [])
    results = attempt(subject.run, data, kind, fitted)
    # With large values, rounding changes a Gaussian kernel wholly or not at all, so
    # one draw of noise can miss it. Far from zero, it can understate a fit's rounding.
    is_erratic = kind.scale in ("wide", "huge", *["offset"] * subject.fits)
    seeds = range(1, 7) if is_erratic else [1]
    noises = [(99, 1), *((52, seed) for seed in seeds)]
    others = [attempt(subject.run, disturbed(data, *n), kind, fitted) for n in noises]
    if any(isinstance(r, np.linalg.LinAlgError) for r in (results, *others)):
        pytest.skip("rounding makes a matrix singular on NumPy")
    others = [r for r in others if type(r) is dict]
    name = "fitted on float32"  # whose cast removes the noise of float64
    if others and type(results) is dict and name in results:
        noisy = attempt(subject.run, disturbed(data, 23, 1), kind, fitted)
        others += [{**others[0], name: noisy[name]}] if type(noisy) is dict else []
    return Reference(data, fitted, results, others)


def distance(a, b):
    """Return the largest difference, which is infinite if only one is finite."""
    a, b = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
    if a.shape != b.shape:
        return np.inf
    with np.errstate(all="ignore"):
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.nan_to_num(np.where(same, 0, abs(a - b)), nan=np.inf).max(initial=0)


def wrong_dtype(result, want, place):
    dtype = want.dtype.name
    if sdf.placement_of(result) is not HOST or want.dtype.kind == "i":
        dtype = place._backend.nearest_dtype(place.device, dtype)
    allowed = {dtype, want.dtype.name} if want.dtype.kind == "i" else {dtype}
    if dtype == "float64" and not has_dtype(place, dtype):
        allowed.add("float32")  # what a device has computed is not widened on the host
    return want.ndim and dtype_of(result) not in allowed


def wrong_value(name, got, want, others, tolerance):
    """Say how a result differs from NumPy's. Return None if NumPy has no one answer."""
    if got.shape != want.shape:
        return f"{name} has shape {got.shape}, not {want.shape}"
    if not want.size:
        return ""
    if want.dtype.kind != "f":  # a few rows may lie on the border of two clusters
        rounding = max((np.mean(other != want) for other in others), default=0)
        share = np.mean(got != want)
        allowed = 3 * rounding + 0.015 * (name == "predict")
        return f"{name} differs in {share:.0%}" * bool(share > allowed)
    scale = float(np.max(abs(want), where=np.isfinite(want), initial=0))
    scale = max(scale, NEGLIGIBLE.get(name, 1e-300))
    rounding = max((distance(other, want) for other in others), default=0)
    error = distance(got, want)
    if error <= tolerance * scale:
        return ""
    if rounding > scale / 10 or not np.isfinite(want).any():
        is_wider = any(distance(got, o) <= tolerance * scale for o in others)
        return "" if is_wider else None
    fault = f"{name} is off by {error:.2g} in {scale:.2g}, and NumPy by {rounding:.2g}"
    return fault * bool(error > tolerance * scale + 10 * rounding)


def faults(results, expected, others, kind, place):
    assert results.keys() == expected.keys()
    used = ["float32" if kind.dtype == "bfloat16" else kind.dtype]
    used += [] if has_dtype(place, "float64") else ["float32"]
    for name, result in results.items():
        want = np.asarray(expected[name])
        if name != "classes_" and wrong_dtype(result, want, place):  # it has y's
            yield f"{name} is {dtype_of(result)}, not {want.dtype}"
        if want.dtype == float and want.ndim and dtype_of(result) == "float32":
            with np.errstate(over="ignore"):  # no float32 could be nearer
                want = want.astype("float32")
        dtypes = [*used, want.dtype.name, *["float32"] * ("float32" in name)]
        tolerance = max(TOLERANCES.get(dtype, 0) for dtype in dtypes)
        if kind.scale == "many" and place.namespace == "array_api_strict":
            tolerance *= 5  # it adds rows one by one, where a device adds them in pairs
        alike = [np.asarray(other[name]) for other in others]
        yield wrong_value(name, np.asarray(host(result)), want, alike, tolerance)


@pytest.mark.covers(key=lambda subject, kind, device: (str(subject), str(kind), device))
def test_answer_is_numpys(subject, kind, device, record_property, caplog):
    place = need(device)
    data, fitted, expected, others = reference(subject, kind)
    if isinstance(fitted, Exception):
        pytest.skip("NumPy cannot fit this model to these data")
    if isinstance(subject, AfterMove):
        moved = {name: array.copy() for name, array in data.items()}
        run = functools.partial(subject.run, place=place)
    else:
        moved = {name: on_device(kind, place, array) for name, array in data.items()}
        run = subject.run
    caplog.set_level("DEBUG", "sklearn_device_follow")
    with sdf.config_context(y_follows_X=True, host_fallback="allow"):
        results = attempt(run, moved, kind, fitted)
    for name, array in data.items():
        np.testing.assert_array_equal(host(moved[name]), array, f"{name} is changed")

    if isinstance(subject, AfterMove) and isinstance(results, sdf.DeviceTransferError):
        assert kind.scale == "huge", results
        record_property("differential", "refused by the move, since it overflows")
        return
    if isinstance(expected, Exception):
        if isinstance(results, Exception):
            assert type(results) is type(expected)
            record_property("differential", "raising, as on NumPy")
            return
        assert others, f"NumPy raises {expected!r}"
        pytest.skip("NumPy's own rounding makes it raise")
    if isinstance(results, Exception):
        raise results
    found = list(faults(results, expected, others, kind, place))
    matches = map(ON_HOST.search, caplog.messages)
    reasons = {match[1] for match in matches if match}
    found += [f"it was tried: {r}" for r in reasons if IS_EXCEPTION.match(r)]
    if kind.scale == "plain":
        found += [f"it left: {r}" for r in reasons if IS_OF_SCALE.search(r)]
    assert not any(found), "; ".join(filter(None, found))
    where = "on the host, with a reason" if reasons else "on the device"
    in_part = "; in part not compared, since rounding decides NumPy's own result"
    record_property("differential", where + in_part * (None in found))


def test_sample_covers_everything():
    sample = [case.values for case in cases(False)]
    subjects, kinds, devices = map(set, zip(*sample, strict=True))
    held = {k for k in KINDS if any(is_held(k, need(device)) for device in DEVICES)}
    assert (subjects, kinds, devices) == (set(SUBJECTS), held, set(DEVICES))
