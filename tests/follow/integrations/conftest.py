import pytest

from sklearn_device_follow.testing import present_devices
from tests.helpers import need


def pytest_generate_tests(metafunc):
    # Not at import, which can come before the simulated accelerator is turned on.
    if "place" in metafunc.fixturenames:
        devices = present_devices(["torch-cpu", "sim-0"])
        metafunc.parametrize("place", devices, indirect=True)


@pytest.fixture
def place(request):
    return need(request.param)
