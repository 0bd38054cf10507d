"""Whether it pays to send a call on host data to the device: the cost model.

A call on a device has a fixed cost, for its kernel launches and waits, and a cost for
each byte that it uploads. It saves the host's arithmetic. We send a call if that
arithmetic takes the host at least twice as long as the upload would. It then gains at
least the time of the upload, which outweighs the fixed cost once X has
``DEFAULT_MIN_BYTES``.
"""

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .._arrays._placement import HOST, Placement
from .._config import OVERRIDES, setting
from .._kernels._fits import find_fit
from .._reversible import assigned
from .._sklearn_compat.outputs import work_per_value
from ._facts import Data, Decision, Facts
from ._kinds import is_sklearns_own, tags_of

# Round figures for PCIe and a few CPU cores. `check` measures a machine's own.
FIXED_SECONDS = 2e-3
UPLOAD_BYTES_PER_SECOND = 8e9
HOST_PRODUCTS_PER_SECOND = 1e10
DEFAULT_MIN_BYTES = int(FIXED_SECONDS * UPLOAD_BYTES_PER_SECOND)

# Their work grows with the square of the rows, and their results do not.
OFFLOADED_FUNCTIONS = ("silhouette_samples", "silhouette_score")
TOO_SMALL = Decision(HOST, "X is smaller than offload_min_bytes")


def min_bytes() -> float:
    """Return the size below which a host X stays on the host."""
    size: float | None = setting("offload_min_bytes")
    return DEFAULT_MIN_BYTES if size is None else size


def may_be_large(shape: Any) -> bool:
    """Tell whether an X of this shape, in any dtype, could be worth offloading."""
    return not isinstance(shape, tuple) or 8 * math.prod(shape) >= min_bytes()


def is_array_subclass(X: Any) -> bool:
    """Tell a masked array, a matrix or the like, which scikit-learn must see itself."""
    return isinstance(X, np.ndarray) and type(X) not in (np.ndarray, np.memmap)


def as_offloaded(X: Data) -> Data:
    """Return host data as a call that may be offloaded sees it."""
    target = setting("offload_to")
    if target is None or X.place is not HOST or not X.is_matrix:
        return X
    return X._replace(place=target, arrived=False, on_host=False, offloaded=True)


def offloading_to(place: Placement) -> AbstractContextManager[None]:
    """Return a block in which each call on host data goes to a device if it can."""
    forced = {"offload_to": place, "offload_as_given": place, "offload_min_bytes": 0}
    return assigned(OVERRIDES, {**OVERRIDES.get(), **forced})


def why_not_worth_it(facts: Facts) -> str | None:
    """Say why a call that could run on the device had better not, if so."""
    X, least = facts.X, min_bytes()
    assert X is not None
    if least == 0 or X.arrived or X.batch_size:
        return None
    if X.nbytes < least:
        return TOO_SMALL.reason
    work = work_per_value(facts.estimator, facts.method, X.shape)
    for step in facts.later_steps:  # which will use the same upload
        if not _may_run_on_device(step):
            break
        work += work_per_value(step, facts.method, X.shape)
    host_seconds = work * X.shape[0] * X.shape[1] / HOST_PRODUCTS_PER_SECOND
    if host_seconds < 2 * X.nbytes / UPLOAD_BYTES_PER_SECOND:
        return "uploading X would take longer than the work"
    return None


def _may_run_on_device(step: Any) -> bool:
    if not is_sklearns_own(step):
        return False
    return find_fit(step, "fit", (2**31, 2), {}) is not None or bool(
        tags_of(step).array_api_support
    )
