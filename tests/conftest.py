import collections
import gc
import os
import sys
import zlib
from pathlib import Path

import pytest
import sklearn
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")
# The arrays here are tiny, so JAX would spend most of its time optimising.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# Where `pip install intel-opencl-rt` puts the driver that gives dpnp a device.
if (_driver := Path(sys.prefix, "lib", "libintelocl.so")).exists():
    os.environ.setdefault("OCL_ICD_FILENAMES", str(_driver))

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._execution import _executor
from sklearn_device_follow._follow._hooks import TESTED_RELEASES
from sklearn_device_follow._follow._sklearn_compat.runtime import RELEASE
from sklearn_device_follow.testing import available_devices
from tests.helpers import ACCELERATE, MAIN_DEVICES, need

pytest_plugins = ["pytester"]
FEW_CASES = 12  # a test with no more runs them all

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
sdf.set_config(accelerate=ACCELERATE)


@pytest.fixture(autouse=True)
def _fresh_settings():
    before = sklearn.get_config()
    _executor.WARNED.clear()
    yield
    sdf.set_config(
        False,
        False,
        "warn",
        fitted_attributes="device",
        accelerate=ACCELERATE,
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


def _strictest(request):
    """Return "raise", unless the accelerator is off and the device lacks float64."""
    if RELEASE not in TESTED_RELEASES:
        return "warn"  # which is an error, but for the filter in `pytest_configure`
    given = getattr(request.node, "callspec", None)
    names = [v for v in (given.params.values() if given else ()) if isinstance(v, str)]
    is_narrow = any("no_float64" in name or name.startswith("jax") for name in names)
    return "allow" if is_narrow and not ACCELERATE else "raise"


@pytest.fixture
def switch(request):
    """The switch on, and no fallback allowed."""
    with sdf.config_context(y_follows_X=True, host_fallback=_strictest(request)):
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
    with sdf.config_context(y_follows_X=by_switch, host_fallback=_strictest(request)):
        yield (lambda estimator: estimator) if by_switch else sdf.FollowXTransformer


def pytest_configure(config):
    if RELEASE not in TESTED_RELEASES:  # it has device code for fewer estimators
        lacking = "has no device version|computes this in float64|assigns into arrays"
        config.addinivalue_line(
            "filterwarnings", f"ignore:.*({lacking}).*not been tested"
        )
    if RELEASE < (1, 9):  # whose parametrize_with_checks gives pytest a generator
        config.addinivalue_line("filterwarnings", "ignore:Passing a non-Collection")
        # Its own code does this, and gets the answer that it wants.
        config.addinivalue_line(
            "filterwarnings", "ignore:You are comparing a array_api"
        )
    if RELEASE < (1, 8):  # which warns of estimators that later releases refuse
        config.addinivalue_line(
            "filterwarnings", "ignore:The following error was raised:DeprecationWarning"
        )


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a sample of the tests")
    parser.addoption(
        "--full", action="store_true", help="run every combination of parameters"
    )


def pytest_itemcollected(item):
    names = {*item.function.__code__.co_names, *item.fixturenames}
    if names & {"run_python", "pytester", "workers"}:  # it starts a process
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    """Leave out combinations of parameters, unless --full asks for them all."""
    if config.getoption("--full"):
        return
    tests = collections.defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    choose = _quick_case if config.getoption("--quick") else _covering_cases
    kept = {item for cases in tests.values() for item in choose(cases)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def pytest_collection_finish(session):
    gc.freeze()  # or each collection of garbage would visit every test and library


def _quick_case(cases):
    """Return the first case of a test, unless the test is slow."""
    return [] if cases[0].get_closest_marker("slow") else cases[:1]


def _covering_cases(cases):
    """Return cases in which each value of each of a test's parameters appears.

    So each estimator meets some device, and each device some estimator. The marker
    ``covers`` gives a function of the parameters whose values must all appear too.
    """
    if len(cases) <= FEW_CASES:
        return cases
    marker, seen, kept = cases[0].get_closest_marker("covers"), set(), []
    for item in sorted(cases, key=lambda item: zlib.crc32(item.name.encode())):
        given = item.callspec.params
        values = {
            (k, v if isinstance(v, str | int) else id(v)) for k, v in given.items()
        }
        values |= {marker.kwargs["key"](**given)} if marker else set()
        if not values <= seen or item.get_closest_marker("xfail"):
            seen |= values
            kept.append(item)
    return kept
