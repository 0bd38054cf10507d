import collections
import os
import sys
from pathlib import Path

import pytest
import sklearn
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")
# Where `pip install intel-opencl-rt` puts the driver that gives dpnp a device.
if (_driver := Path(sys.prefix, "lib", "libintelocl.so")).exists():
    os.environ.setdefault("OCL_ICD_FILENAMES", str(_driver))

import sklearn_device_follow as sdf
from sklearn_device_follow._execution import _fallback
from sklearn_device_follow.testing import available_devices
from tests.helpers import MAIN_DEVICES, need

pytest_plugins = ["pytester"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

available_devices()  # before any test makes JAX settle on one device


@pytest.fixture(autouse=True)
def _fresh_settings():
    before = sklearn.get_config()
    _fallback.WARNED.clear()
    yield
    sdf.set_config(
        False,
        False,
        "warn",
        fitted_attributes="device",
        offload_to=None,
        offload_min_bytes=None,
        **before,
    )


@pytest.fixture
def device1():
    return need("strict-device1")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture(params=MAIN_DEVICES)
def place(request):
    """Each device on which whole workflows are compared with NumPy."""
    return need(request.param)


@pytest.fixture
def switch():
    """The switch on, and no fallback allowed."""
    with sdf.config_context(y_follows_X=True, host_fallback="raise"):
        yield


@pytest.fixture
def following():
    """The switch on, and fallbacks allowed."""
    with sdf.config_context(y_follows_X=True, host_fallback="allow"):
        yield


@pytest.fixture(params=["switch", "wrapper"])
def follow(request):
    """A function that makes an estimator follow X, in each of the two ways."""
    by_switch = request.param == "switch"
    with sdf.config_context(y_follows_X=by_switch, host_fallback="raise"):
        yield (lambda estimator: estimator) if by_switch else sdf.FollowXTransformer


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="run a sample that takes under a minute"
    )


def pytest_collection_modifyitems(config, items):
    """For --quick, keep one case of each test that is not marked as slow."""
    if not config.getoption("--quick"):
        return
    cases = collections.defaultdict(list)
    for item in items:
        if not (item.get_closest_marker("slow") or _starts_a_process(item)):
            cases[item.nodeid.partition("[")[0]].append(item)
    kept = {found[0] for found in cases.values()}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _starts_a_process(item):
    names = {*item.function.__code__.co_names, *item.fixturenames}
    return bool(names & {"run_python", "pytester", "workers"})
