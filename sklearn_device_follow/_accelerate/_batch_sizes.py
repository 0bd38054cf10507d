"""How much memory a call needs on a device, and so how many rows it takes at once."""

import enum
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import sklearn

from .._arrays._dtypes import DTYPES
from .._arrays._placement import compiles_shapes, free_memory, shares_host_memory
from .._follow.interface import (
    FITS,
    ROW_WISE,
    Data,
    Decision,
    Facts,
    Offer,
    output_width,
    outputs_sparse,
    unfitted,
)
from . import _algorithms
from ._algorithms._batches import in_batches_of, staging_of
from ._algorithms._resources._memory import NEGLIGIBLE, room
from ._algorithms._specs import spec_of

# The share of the free memory that a call plans to use. The rest covers the model, the
# targets and fragmentation.
_USABLE = 0.8
_MOST_DOUBLED_ROWS = 4096


class Batching(NamedTuple):
    """How a call splits X."""

    batch_size: int | None = None  # None for all the rows at once
    streams: bool = False  # X is uploaded a batch at a time, and never whole
    spills: bool = False  # each batch's output goes to the host, for want of room


@dataclass(frozen=True, kw_only=True)
class BatchedOffer(Offer):
    """An offer that may split X. As it is, it stands for a move in batches."""

    batching: Batching = field(default_factory=Batching)

    def describe_output(self, output: Data) -> Data:
        return in_batches_of(output, self.batching.batch_size)

    def count_batches(self, n_rows: int) -> int:
        size = self.batching.batch_size
        return math.ceil(n_rows / size) if size else 1


def batching_of(decision: Decision) -> Batching:
    """Return how a decision splits X."""
    offer = decision.offer
    return offer.batching if isinstance(offer, BatchedOffer) else Batching()


class Code(enum.Enum):
    """Whose code makes a call."""

    OUR_FIT = enum.auto()  # which reads X on its device, and solves on the host
    OUR_METHOD = enum.auto()  # on a copy of a host model beside X
    SKLEARNS = enum.auto()  # the method itself, with dispatch


def decide_streaming(X: Data, decision: Decision) -> Decision | None:
    """Decide to move X in batches, if its device has no room for all of it."""
    free = free_memory(decision.place)
    if fits_whole(X._replace(arrived=False), free):
        return None
    row_bytes = X.nbytes // X.shape[0]
    rows = rows_that_fit(4 * row_bytes, free)  # the later steps need room too
    offer = BatchedOffer(batching=Batching(rows, streams=True))
    return decision._replace(offer=offer, peak_memory=rows * row_bytes)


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


def plan_batches(
    facts: Facts, decision: Decision, code: Code
) -> tuple[Batching, int | None]:
    """Return how a call on a device splits X, and the bytes that it then needs."""
    X = facts.X
    if X is None or not X.is_matrix:
        return Batching(), None
    free, given = free_memory(decision.place), staging_of(X).batch_size
    if X.place is not decision.place:
        X = X._replace(arrived=False)
    n_rows, row_bytes = X.shape[0], _row_bytes(facts, decision, code)
    whole = int(n_rows * row_bytes) + (0 if X.arrived else X.nbytes)
    streams = given is None and not fits_whole(X, free)
    uploaded = 0 if X.arrived or streams or given else X.nbytes
    if streams:
        row_bytes += X.nbytes / n_rows
    rows = rows_that_fit(row_bytes, None if free is None else free - uploaded)
    if shares_host_memory(decision.place) and n_rows * row_bytes > NEGLIGIBLE:
        rows = min(rows, max(1, int(max(room(), NEGLIGIBLE) // row_bytes)))
    rows = min(rows, given or n_rows, n_rows)
    pads = compiles_shapes(decision.place) and facts.method not in FITS
    pads = pads and padded_rows(n_rows) != n_rows
    is_split = rows < n_rows or given or streams or pads
    # A batch of a sharded X would be gathered from the devices.
    if is_split and not X.sharded and _can_batch(facts, code):
        peak = int(uploaded + rows * row_bytes)
        output = 2 * n_rows * _output_bytes(facts, decision)  # in parts, and joined
        return Batching(rows, streams, free is not None and peak + output > free), peak
    return Batching(), whole


def _row_bytes(facts: Facts, decision: Decision, code: Code) -> float:
    """Estimate the memory that a call needs for each row, beyond the row itself."""
    assert facts.X is not None
    estimator, method = facts.estimator, facts.method
    # scikit-learn's own fit on a device holds about as many copies as a transform.
    is_its_own_fit = method in FITS and code is not Code.OUR_FIT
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


def _can_batch(facts: Facts, code: Code) -> bool:
    """Tell whether a call is known to give the same result for any split of X."""
    X, estimator = facts.X, facts.estimator
    if X is None or not X.is_matrix or X.traced:
        return False
    if code is Code.OUR_FIT:
        return not spec_of(estimator).needs_all_rows
    if facts.method not in ROW_WISE or facts.third_party:
        return False
    if facts.method == "transform" and outputs_sparse(estimator, False):
        return False
    if facts.overwrites and X.arrived:  # a retry would work on the first rows twice
        return False
    # Our version of each of these works row by row, and so the method does too.
    return code is Code.OUR_METHOD or _algorithms.supports(
        unfitted(estimator), facts.method, facts.arguments
    )


def halved(facts: Facts, decision: Decision, code: Code) -> Batching | None:
    """Halve the batches of a call that has run out of memory, if that is possible."""
    if facts.X is None or not _can_batch(facts, code):
        return None
    rows = batching_of(decision).batch_size or facts.X.shape[0]
    return None if rows == 1 else Batching((rows + 1) // 2, streams=True, spills=True)
