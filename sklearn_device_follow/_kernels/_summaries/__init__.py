"""Small functions of X, y and the weights that decide a fit.

The device reduces each batch of rows. The host merges the results in float64, so the
device needs no float64. A summary is cached with X, and must not be written to.
"""

from ._blocks import (
    Block,
    Group,
    NotFiniteError,
    computes_in,
    is_narrowed,
    map_blocks,
    reduce_blocks,
    require_finite,
    some_rows,
)
from ._columns import Moments, column_extremes, column_moments, column_sums
from ._factor import NO_SMALLER, Accuracy, Factor, factors, square_root
from ._order import column_modes, column_quantiles
from ._passes import Passes

__all__ = [
    "NO_SMALLER",
    "Accuracy",
    "Block",
    "Factor",
    "Group",
    "Moments",
    "NotFiniteError",
    "Passes",
    "column_extremes",
    "column_modes",
    "column_moments",
    "column_quantiles",
    "column_sums",
    "computes_in",
    "factors",
    "is_narrowed",
    "map_blocks",
    "reduce_blocks",
    "require_finite",
    "some_rows",
    "square_root",
]
