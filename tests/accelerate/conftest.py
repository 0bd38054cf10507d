from functools import partial

import pytest

from tests.helpers import HOST, need


@pytest.fixture(autouse=True)
def card(monkeypatch):
    """Give the strict device a fast card's speeds. The result can give it others."""
    from sklearn_device_follow._accelerate._speeds import MEASURED
    from tests.accelerate.speeds import FAST_CARD, FOUR_CORES

    monkeypatch.setitem(MEASURED, HOST, FOUR_CORES)
    supply = partial(monkeypatch.setitem, MEASURED, need("strict-device1"))
    supply(FAST_CARD)
    return supply
