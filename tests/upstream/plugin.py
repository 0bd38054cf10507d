"""Turn the switch on for scikit-learn's tests, and put the X of some on a device.

In those, each call that a test makes of an estimator gets its X as a tensor, which is
treated as one on a GPU would be. Results and fitted attributes come back to the host.
"""

import fnmatch
import re
import zlib

import numpy as np
import pytest

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._execution._context import CONTEXT
from sklearn_device_follow._follow._execution._nested import on_host
from sklearn_device_follow._follow._patching import _methods
from sklearn_device_follow.testing import get_device
from tests.upstream.expected_failures import EXPECTED_FAILURES
from tests.upstream.modules import ON_DEVICE

_NOT_FOR_THE_DEVICE = re.compile(
    r"array_api"  # these choose their own devices
    r"|\[.*(coo|csc|csr|dok|lil)_(array|matrix)"
    # Cases for classes and solvers that have no device code only take time.
    r"|\[.*(Binomial|Gamma|Tweedie)Regressor"
    r"|\[.*\b(liblinear|newton-cg|newton-cholesky|saga?)\b"
    r"|iterative_imputer|with_loky"
    r"|blas_limited"  # it watches the Cython loop of k-means, which ours replaces
)
_intercept = _methods.intercept


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="one case of each test")


def _through_device(method, estimator, args, kwargs):
    X = args[0] if args else None
    is_dense = type(X) is np.ndarray and X.dtype.kind in "biuf"
    if CONTEXT.get() is not None or not is_dense:
        return _intercept(method, estimator, args, kwargs)
    args = sdf.move_to(get_device("torch-cpu"), X), *args[1:]
    return on_host(_intercept(method, estimator, args, kwargs), "result")


@pytest.fixture(autouse=True)
def _switch(request, monkeypatch):
    if request.node.nodeid.startswith(ON_DEVICE):
        monkeypatch.setattr(_methods, "intercept", _through_device)
    sdf.set_config(y_follows_X=True, host_fallback="allow", fitted_attributes="host")


def _matches(node, pattern):
    """Tell whether a pattern names a test, or some of its cases with ``*``."""
    pattern = pattern.replace("[", "[[]")
    return any(fnmatch.fnmatchcase(n, pattern) for n in (node, node.partition("[")[0]))


def _sample(items):
    """Keep the expected failures, and one case of each test, the same each time."""
    shuffled = sorted(items, key=lambda item: zlib.crc32(item.name.encode()))
    kept = {*{item.nodeid.partition("[")[0]: item for item in shuffled}.values()}
    return [item for item in items if item in kept or item.get_closest_marker("xfail")]


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    items[:] = [
        item
        for item in items
        if not (
            item.nodeid.startswith(ON_DEVICE) and _NOT_FOR_THE_DEVICE.search(item.name)
        )
    ]
    for reason, patterns in EXPECTED_FAILURES.items():
        for pattern in patterns:
            name = pattern.partition("[")[0]
            found = [
                item
                for item in items
                if name in item.nodeid
                and _matches(item.nodeid.rpartition("/")[2], pattern)
            ]
            if not found:
                raise pytest.UsageError(
                    f"No test matches the expected failure {pattern}"
                )
            for item in found:
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
    if config.getoption("--sample"):
        items[:] = _sample(items)
    return (yield)
