"""How much memory a call needs on a device, and so how many rows it takes at once."""

import math

import sklearn

from .._arrays._dtypes import DTYPES
from .._arrays._placement import compiles_shapes, free_memory
from .._follow._policy._facts import Data, Decision, Facts, Route
from .._follow._policy._support import unfitted
from .._follow._sklearn_compat.classes import FITS, ROW_WISE
from .._follow._sklearn_compat.outputs import output_width, outputs_sparse
from . import _algorithms
from ._algorithms._specs import spec_of

# The share of the free memory that a call plans to use. The rest covers the model, the
# targets and fragmentation.
_USABLE = 0.8
_MOST_DOUBLED_ROWS = 4096


def fits_whole(X: Data, free: int | None) -> bool:
    """Tell whether X is on its device, or could go there and leave room to work."""
    return X.arrived or free is None or X.nbytes <= _USABLE * free


def rows_that_fit(row_bytes: float, free: float | None) -> int:
    """Return the rows for which both ``working_memory`` and the device have room."""
    budget = sklearn.get_config()["working_memory"] * 2**20
    if free is not None:
        budget = min(budget, _USABLE * free)
    return max(1, int(budget // row_bytes))


def padded_rows(n_rows: int) -> int:
    """Round a number of rows up to one of a few, each of which is compiled once."""
    if n_rows <= _MOST_DOUBLED_ROWS:
        return 1 << (n_rows - 1).bit_length()
    step = 1 << (n_rows.bit_length() - 3)  # at most a quarter is added
    return math.ceil(n_rows / step) * step


def with_batches(facts: Facts, decision: Decision) -> Decision:
    """Add the batch size and the expected memory to a decision for a device."""
    X = facts.X
    if X is None or not X.is_matrix or decision.route is Route.PARTS:
        return decision
    free = free_memory(decision.place)
    if X.place is not decision.place:
        X = X._replace(arrived=False)
    n_rows, row_bytes = X.shape[0], _row_bytes(facts, decision)
    whole = int(n_rows * row_bytes) + (0 if X.arrived else X.nbytes)
    streams = X.batch_size is None and not fits_whole(X, free)
    uploaded = 0 if X.arrived or streams or X.batch_size else X.nbytes
    if streams:
        row_bytes += X.nbytes / n_rows
    rows = rows_that_fit(row_bytes, None if free is None else free - uploaded)
    rows = min(rows, X.batch_size or n_rows, n_rows)
    pads = compiles_shapes(decision.place) and facts.method not in FITS
    pads = pads and padded_rows(n_rows) != n_rows
    is_split = rows < n_rows or X.batch_size or streams or pads
    # A batch of a sharded X would be gathered from the devices.
    if is_split and not X.sharded and _can_batch(facts, decision):
        peak = int(uploaded + rows * row_bytes)
        output = 2 * n_rows * _output_bytes(facts, decision)  # in parts, and joined
        spills = free is not None and peak + output > free
        return decision._replace(
            batch_size=rows, streams=streams, spills=spills, peak_memory=peak
        )
    return decision._replace(peak_memory=whole)


def _row_bytes(facts: Facts, decision: Decision) -> float:
    """Estimate the memory that a call needs for each row, beyond the row itself."""
    assert facts.X is not None
    estimator, method = facts.estimator, facts.method
    # scikit-learn's own fit on a device holds about as many copies as a transform.
    is_its_own_fit = method in FITS and decision.route is not Route.FIT
    memory = spec_of(estimator).memory
    numbers = memory(
        estimator, "transform" if is_its_own_fit else method, facts.X.shape
    )
    return _item_size(facts.X, decision) * numbers


def _output_bytes(facts: Facts, decision: Decision) -> int:
    """Estimate the size of one row of a call's output."""
    assert facts.X is not None
    n_columns = facts.X.shape[1]
    width = output_width(facts.estimator, facts.method, n_columns) or n_columns
    return _item_size(facts.X, decision) * width


def _item_size(X: Data, decision: Decision) -> int:
    return DTYPES[decision.dtypes.compute or X.dtype or "float64"].size


def _can_batch(facts: Facts, decision: Decision) -> bool:
    """Tell whether a call is known to give the same result for any split of X."""
    X, estimator = facts.X, facts.estimator
    if X is None or not X.is_matrix or X.traced:
        return False
    if decision.route is Route.FIT:
        return not spec_of(estimator).needs_all_rows
    if facts.method not in ROW_WISE or facts.third_party:
        return False
    if facts.method == "transform" and outputs_sparse(estimator, False):
        return False
    if facts.overwrites and X.arrived:  # a retry would work on the first rows twice
        return False
    # Each kernel of these methods works row by row, and so the method does too.
    return decision.route is Route.KERNEL or _algorithms.supports(
        unfitted(estimator), facts.method, facts.arguments
    )


def with_smaller_batches(facts: Facts, decision: Decision) -> Decision | None:
    """Halve the batches of a call that has run out of memory, if that is possible."""
    if facts.X is None or not _can_batch(facts, decision):
        return None
    rows = decision.batch_size or facts.X.shape[0]
    if rows == 1:
        return None
    route = Route.METHOD if decision.route is Route.DIRECT else decision.route
    size = (rows + 1) // 2
    return decision._replace(route=route, batch_size=size, streams=True, spills=True)


def lack_of_memory(needed: int | None, free: int | None) -> tuple[str, str]:
    """Return the reason and the remedy for a fallback that saves memory."""
    reason = "the device ran out of memory"
    if needed is not None:
        amount = "over" if free is not None and needed <= free else "about"
        needed = max(needed, free or 0)
        reason += f": it needs {amount} {needed:,} bytes"
    if free is not None:
        reason += f"{':' if needed is None else ', and'} {free:,} bytes are free"
    return reason, "Free some of the device's memory, or use a device that has more."
