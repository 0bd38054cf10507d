"""Data and comparisons that several test modules share."""

import collections
import os
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import sklearn
from sklearn.datasets import make_classification

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._hooks import TESTED_RELEASES
from sklearn_device_follow._follow._sklearn_compat.classes import sklearn_class
from sklearn_device_follow._follow._sklearn_compat.runtime import RELEASE
from sklearn_device_follow.testing import (
    DeviceUnavailableError,
    assert_close,
    get_device,
    present_devices,
)

ROOT = Path(__file__).parents[1]
# With ACCELERATE=0, the tests of following run on scikit-learn's own code alone.
# So they do with a release that the accelerator declines.
ACCELERATE = os.environ.get("ACCELERATE") != "0" and RELEASE in TESTED_RELEASES
WHY_OFF = "accelerate=False" if RELEASE in TESTED_RELEASES else sklearn.__version__
needs_accelerator = pytest.mark.skipif(not ACCELERATE, reason="the accelerator is off")
_FIRST_ON_DEVICE = {
    (1, 8): "GaussianMixture GaussianNB PolynomialFeatures RidgeCV RidgeClassifierCV "
    "StandardScaler",
    (1, 9): "LogisticRegression Nystroem PoissonRegressor",
}
HOST = sdf.Placement("numpy")
GPUS = present_devices(["torch-cuda", "torch-mps", "cupy", "jax-gpu"])
if not GPUS:  # the simulated accelerator would take the place of torch's real one
    with suppress(DeviceUnavailableError):
        get_device("sim-0")
MAIN_DEVICES = [
    *present_devices(["strict-device1", "strict-no_float64", "torch-cpu", "jax-cpu1"]),
    *GPUS,
]


def need(name):
    if GPUS and name.startswith("sim-") and not present_devices([name]):
        pytest.skip(f"{name} is missing: beside a GPU, it needs --require-device")
    try:
        return get_device(name)
    except DeviceUnavailableError as error:
        pytest.skip(str(error))


def since(release, what):
    """Mark a test that needs something which older releases lack on a device."""
    is_older = tuple(map(int, release.split("."))) > RELEASE
    return pytest.mark.skipif(is_older, reason=f"{what} needs scikit-learn {release}")


def need_device_code(*estimators):
    """Skip a test if this release has no device code for a part of some estimators."""
    for estimator in estimators:
        for part in estimator, *estimator.get_params().values():
            name = sklearn_class(part).__name__
            for release, names in _FIRST_ON_DEVICE.items():
                if name in names.split() and release > RELEASE:
                    pytest.skip(f"{name} on a device needs scikit-learn 1.{release[1]}")


def host(array):
    return sdf.move_to(HOST, array)


def dtype_of(array):
    return str(array.dtype).rpartition(".")[2]


def has_dtype(place, name):
    return name in place._backend.dtypes(place.device)


def tolerance(place):
    return 1e-6 if has_dtype(place, "float64") else 2e-3


def classification(n_classes=3, n_samples=90):
    """Return X, integer labels and weights. X is exact in float32."""
    X, y = make_classification(
        n_samples,
        n_features=5,
        n_informative=4,
        n_redundant=0,
        n_classes=n_classes,
        n_clusters_per_class=1,
        class_sep=1.5,
        random_state=0,
    )
    return np.round(X * 1024) / 1024, y, 1.0 + np.arange(n_samples) % 3


def regression():
    X, labels, weights = classification()
    return X, 8 + X @ np.arange(1, 6) / 8 + labels / 4, weights


def assert_same(actual, expected, place=None, tol=None):
    """Compare results of any structure. Dense numeric arrays must be on ``place``."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same(actual[key], expected[key], place, tol)
    elif isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        for got, want in zip(actual, expected, strict=True):
            assert_same(got, want, place, tol)
    elif scipy.sparse.issparse(expected):
        assert scipy.sparse.issparse(actual)
        assert_close(actual.toarray(), expected.toarray(), tol=tol)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "O":
        assert_same(list(actual), list(expected), None, tol)
    else:
        numeric = isinstance(expected, np.ndarray) and expected.dtype.kind in "biufc"
        assert_close(actual, expected, place=place if numeric else None, tol=tol)


def run_python(source, *args):
    """Run a script in a fresh process, and return what it prints."""
    environment = {k: v for k, v in os.environ.items() if k != "SCIPY_ARRAY_API"}
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, args)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=ROOT, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def count_outcomes(terminalreporter, key, title):
    """Add to pytest's report how often tests recorded each value of a property."""
    counts = collections.Counter(
        value
        for report in terminalreporter.stats.get("passed", ())
        for name, value in report.user_properties
        if name == key
    )
    if counts:
        terminalreporter.section(title)
        for outcome, count in counts.most_common():
            terminalreporter.line(f"{count:6} {outcome}")


def offloaded(device="torch-cpu", **config):
    """Return a block in which each call on host data goes to a device if it can."""
    return sdf.config_context(offload_to=need(device), offload_min_bytes=0, **config)
