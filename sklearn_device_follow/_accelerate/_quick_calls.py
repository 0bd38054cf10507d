"""Tell in microseconds that a call on host data is too quick to be worth a decision."""

import math
from collections.abc import Callable
from typing import Any

from sklearn.pipeline import Pipeline

from .._arrays._config import setting
from .._follow.interface import (
    FITS,
    GRID_PARAMETERS,
    PLAIN_CLASSES,
    flattened,
    output_width,
    traits_of,
)
from ._algorithms._specs import is_covered
from ._algorithms._work import Size
from ._offloading import FEW_ROWS, FIXED, work_of


def may_gain(estimator: Any, method: str, X: Any) -> bool:
    """Tell quickly whether a call on a host X is worth deciding on."""
    shape = getattr(X, "shape", ())
    if not isinstance(shape, tuple):
        return True
    if (least := setting("offload_min_bytes")) is not None:
        return bool(8 * math.prod(shape) >= least)
    return len(shape) == 2 and _is_slow(estimator, method, *shape)


def _is_slow(estimator: Any, method: str, n_rows: int, n_columns: int) -> bool:
    if n_rows <= FEW_ROWS or not n_columns or not is_covered(estimator):
        return False
    work = work_of(estimator, method, Size(n_rows, n_columns))
    return work is not None and work.theirs > FIXED


def find_offloaded(whole: Any, method: str, X: Any) -> Callable[[Any], bool]:
    """Return a test for the parts of an estimator that may gain in its call."""
    shape = getattr(X, "shape", None)
    if type(shape) is not tuple or setting("offload_min_bytes") is not None:
        return _may_be_sent
    if shape[:1] <= (FEW_ROWS,):
        return lambda part: False
    if method not in FITS:  # each part knows its columns, unless it is only a template
        return lambda part: _is_slow(
            part, method, shape[0], vars(part).get("n_features_in_", 0)
        )
    inner = whole.estimator if _varies_only_reals(whole) else whole
    if len(shape) != 2 or not (type(inner) is Pipeline or type(inner) in PLAIN_CLASSES):
        return _may_be_sent

    def may_gain_or_widen(part: Any) -> bool:
        if type(part) not in PLAIN_CLASSES:
            return part is not whole and type(part) is not Pipeline
        if may_gain(part, method, X):
            return True
        width = output_width(part, "fit_transform", shape[1])
        return hasattr(type(part), "transform") and not 0 < (width or 0) <= shape[1]

    return may_gain_or_widen


def _varies_only_reals(search: Any) -> bool:
    """Tell a search whose parameters, such as ``alpha``, leave all sizes alone."""
    if not traits_of(type(search)).is_search:
        return False
    grids = flattened([vars(search).get(name) for name in GRID_PARAMETERS])
    return all(
        hasattr(values, "__len__") and any(isinstance(v, float) for v in values)
        for grid in grids
        for values in grid.values()
    )


def _may_be_sent(estimator: Any) -> bool:
    if is_covered(estimator):
        return True
    # For None, an ensemble makes trees, but a meta-estimator may make a linear model.
    state, names = vars(estimator), ("estimator", "final_estimator", "regressor")
    has_default = any(name in state and state[name] is None for name in names)
    return has_default and not traits_of(type(estimator)).is_ensemble
