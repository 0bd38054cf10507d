"""The pytest plugin of ``sklearn_device_follow.testing``.

pytest loads it for every project in the environment. It lies outside the package, and
imports that only when a test asks for it, because scikit-learn is slow to import.
"""

import functools
import importlib
import itertools
import sys
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

import pytest

_ABSENT_IN_WORKERS = pytest.StashKey[dict[str, str]]()


def _kit() -> Any:
    return importlib.import_module("sklearn_device_follow.testing")


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add ``--require-device``."""
    parser.getgroup("sklearn_device_follow").addoption(
        "--require-device",
        action="append",
        default=[],
        metavar="NAME[,NAME]",
        help="fail if a device such as torch-cuda is missing; sim-0 "
        "turns on the simulated accelerator",
    )


def pytest_configure(config: pytest.Config) -> None:
    """Declare the marker, and stop if a required device is missing."""
    config.addinivalue_line(
        "markers",
        "transfer_budget(max_bytes, max_transfers): fail if the test transfers more",
    )
    for names in config.getoption("--require-device"):
        for name in names.split(","):
            try:
                _kit().get_device(name.strip())
            except (ValueError, _kit().DeviceUnavailableError) as error:
                raise pytest.UsageError(f"--require-device: {error}") from error


def _absent(config: pytest.Config) -> dict[str, str]:
    devices = sys.modules.get("sklearn_device_follow.testing._devices")
    return {
        **config.stash.get(_ABSENT_IN_WORKERS, {}),
        **getattr(devices, "ABSENT", {}),
    }


def pytest_sessionfinish(session: pytest.Session) -> None:
    """In a worker of pytest-xdist, which collects the tests, report absent devices."""
    output = getattr(session.config, "workeroutput", None)
    if output is not None:
        output[__name__] = _absent(session.config)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any, error: object) -> None:
    """Receive a worker's report."""
    absent = getattr(node, "workeroutput", {}).get(__name__, {})
    node.config.stash.setdefault(_ABSENT_IN_WORKERS, {}).update(absent)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """List once the devices for which no cases were made."""
    if absent := _absent(config):
        terminalreporter.section("devices not tested")
        for name, reason in sorted(absent.items()):
            terminalreporter.line(f"{name} is missing: {reason}")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run each test that uses our fixtures on every device present, or every pair."""
    # Private names, so that a project's own `placement` fixture is left alone.
    for fixture, count in ("_follow_device", 1), ("_follow_devices", 2):
        if fixture in metafunc.fixturenames:
            cases = [
                pytest.param(names, id="-to-".join(names))
                for names in itertools.product(_kit().present_devices(), repeat=count)
            ]
            metafunc.parametrize(fixture, cases)


@pytest.fixture
def placement(_follow_device: tuple[str]) -> Any:
    """Give each test device in turn, as a Placement."""
    return _kit().get_device(*_follow_device)


@pytest.fixture
def placement_pair(_follow_devices: tuple[str, str]) -> Any:
    """Give each pair of test devices in turn, as (source, target)."""
    return tuple(map(_kit().get_device, _follow_devices))


@pytest.fixture
def transfer_budget() -> Any:
    """Give the context manager ``sklearn_device_follow.testing.transfer_budget``."""
    return _kit().transfer_budget


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    """Hold a marked test, but not its fixtures, to its budget."""
    marker = item.get_closest_marker("transfer_budget")
    if marker is None:
        return (yield)
    with _kit().transfer_budget(*marker.args, **marker.kwargs):
        return (yield)


def parametrize_checks(
    estimators: Iterable[Any],
    devices: Iterable[str],
    failures: Mapping[str, str],
    options: Mapping[str, Any],
) -> Callable[[Any], Any]:
    """Build the decorator that ``parametrize_with_devices`` returns."""
    cases = []
    for estimator, name in itertools.product(
        estimators, _kit().present_devices(devices)
    ):
        marks = []
        if name in failures:
            marks.append(pytest.mark.xfail(reason=failures[name], strict=True))
        check = functools.partial(_kit().check_y_follows_X, devices=[name], **options)
        label = f"{type(estimator).__name__}-{name}"
        cases.append(pytest.param(estimator, check, id=label, marks=marks))
    return pytest.mark.parametrize(("estimator", "check"), cases)
