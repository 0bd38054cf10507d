"""How much host memory our code needs for a call, beyond what scikit-learn's would."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from .._arrays._placement import shares_host_memory
from .._follow.interface import Data, Facts
from ._algorithms._specs import spec_of
from ._algorithms._work import Size
from ._offloading import n_targets

_COPIES_OF_GRAM = 8  # a wide fit holds the matrix, its factor, and the solver's copies


def bytes_for_fit(facts: Facts) -> float:
    """Return what our fit holds for as long as it runs."""
    assert facts.X is not None
    spec, (n_rows, n_columns) = spec_of(facts.estimator), facts.X.shape
    if n_columns > n_rows and spec.wide_fits:
        return _COPIES_OF_GRAM * 8 * n_rows**2
    size = Size(n_rows, n_columns, facts.X.dtype == "float32", n_targets(facts))
    copies = spec.fit_copies * shares_host_memory(facts.device)
    with suppress(TypeError):  # a bad parameter, which scikit-learn will report
        return spec.host_memory(facts.estimator, size) + copies * 8 * size.values
    return 0


def bytes_for_method(facts: Facts) -> float:
    """Return what preparing a fitted model takes."""
    state = vars(facts.estimator)
    sizes = [value.nbytes for value in state.values() if isinstance(value, np.ndarray)]
    if (rows := getattr(state.get("tree_"), "data", None)) is not None:  # of a density
        sizes.append(rows.nbytes)
    return spec_of(facts.estimator).model_copies(facts.estimator) * sum(sizes)


def bytes_for_function(X: Data, arguments: Mapping[str, Any]) -> float:
    """Return the size of three float64 copies of the rows that X is compared with."""
    shape = getattr(arguments.get("Y"), "shape", X.shape)
    return 3 * 8 * math.prod(shape) * shares_host_memory(X.place)
