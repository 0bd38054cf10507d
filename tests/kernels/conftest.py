import pytest

from tests.helpers import need


@pytest.fixture
def narrow():
    """A device without float64."""
    return need("strict-no_float64")
