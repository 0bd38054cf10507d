"""Run a method whose model and X are in one place and dtype, with nothing to undo."""

import math
from typing import Any

import numpy as np

from ..._arrays._devices import exact_arithmetic, made_current
from ..._arrays._placement import Placement
from ..._sklearn_compat.runtime import thread_config
from .._call import Call
from .._context import CallContext


def run_directly(call: Call, place: Placement) -> Any:
    """Run the method on X, as it is."""
    config = thread_config()
    assumed = config["assume_finite"]
    with (
        CallContext(call.parent, suspended=True, dispatch=True),
        made_current(place),
        exact_arithmetic(place),
        np.errstate(all="ignore"),
    ):
        try:
            # A sum finds NaN and infinity ten times as fast as scikit-learn's test.
            config["assume_finite"] = assumed or math.isfinite(place.xp.sum(call.X))
            return call.method.function(call.estimator, call.X)
        finally:
            config["assume_finite"] = assumed
