import pytest

from tests.helpers import count_outcomes, need


@pytest.fixture
def narrow():
    """A device without float64."""
    return need("strict-no_float64")


def pytest_terminal_summary(terminalreporter):
    count_outcomes(terminalreporter, "comparisons", "random comparisons with NumPy")
