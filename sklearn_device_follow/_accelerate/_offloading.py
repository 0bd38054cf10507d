"""Whether a call on host data gains by going to a device.

Each model estimates its time with scikit-learn's code and with ours. We add what the
device costs: a fixed time for each call, the transfers, and any compiling. A call goes
if all that saves a fifth of scikit-learn's time, which leaves room for the estimate's
error. On the CPU, only our algorithms can gain, and the transfers are free.
"""

import math
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._arrays._config import OVERRIDES, setting
from .._arrays._dtypes import DTYPES
from .._arrays._errors import Refusal
from .._arrays._labels import labels_on_host, some_labels
from .._arrays._placement import (
    HOST,
    Placement,
    compiles_shapes,
    dtypes_at,
    locate,
    nearest_dtype,
    shares_host_memory,
    uses_numpys_threads,
)
from .._arrays._utils._reversible import assigned
from .._follow.interface import (
    FITS,
    TRANSFORMS,
    Call,
    Data,
    Decision,
    Facts,
    Route,
    is_selector,
    is_sklearns_own,
    output_width,
    outputs_frames,
    tags_of,
    telling_rows,
    unfitted,
)
from . import _algorithms
from ._algorithms._batches import Batches, Staging, is_offloaded, staging_of
from ._algorithms._resources._search_cache import current_search
from ._algorithms._sklearn_fits import n_threads
from ._algorithms._specs import Fit, find_fit, spec_of
from ._algorithms._work import Size, Work

# Nanoseconds. The first two compare a machine that has a GPU with the core of `Work`.
_HOST_SPEED, _DEVICE_SPEED = 4, 100
_UPLOAD, _DOWNLOAD = 1 / 8, 1 / 3  # for each byte
FIXED, _COMPILATION = 2e6, 1.3e8
# The threads of NumPy's BLAS spin for this long after a product. Meanwhile, they take
# the cores that another library's threads need.
_SPINNING = 1.3e8
_MOST_SHARE = 0.8
FEW_ROWS = 4  # on which no call gains, whatever its model

TOO_SMALL = "X is smaller than offload_min_bytes"
TOO_QUICK = "it is too quick to gain from a device"


def why_never_sent(X: Data) -> str | None:
    """Say why host data of this kind cannot be offloaded, if so."""
    if X.sparse:
        return "X is sparse"
    if X.subclass:
        return "X is a masked array, or another subclass"
    return None if X.is_matrix else "X is no dense matrix of numbers"


def as_offloaded(X: Data, call: Call | None = None) -> Data:
    """Describe host data as it would be on the device, if it may be offloaded."""
    staging, target = staging_of(X), setting("offload_to")
    if X.place is not HOST or not (target or staging.held_at):
        return X
    arrived = bool(staging.held_at) and X.arrived
    if call is not None and not isinstance(call.X, Batches):
        target = target if call.source.place is HOST else call.source.place
        arrived = call.source.place is target or call.source.has_copy_at(target)
        X = as_read_by(call.estimator, call.method.name, X, call.X)
    if why_never_sent(X):
        return X
    return X._replace(
        place=staging.held_at or target,
        arrived=arrived,
        on_host=False,
        staging=Staging(staging.batch_size, offloaded=True),
    )


def as_caller_sees(X: Data) -> Data:
    """Undo ``as_offloaded``, for a description that is to leave the accelerator."""
    if not is_offloaded(X):
        return X
    staging = Staging(staging_of(X).batch_size, held_at=X.place)
    return X._replace(place=HOST, staging=staging)


def as_read_by(estimator: Any, method: str, X: Data, frame: Any) -> Data:
    """Describe a host frame with the dtype that scikit-learn would give it.

    It reads a dtype only from a pandas frame of NumPy columns. A method that asks for
    floats makes float64 of any other frame, even of one that holds float32.
    """
    if not (X.frame and X.is_matrix):
        return X
    dtypes = list(frame.dtypes) if hasattr(frame, "iloc") else [None]
    has_dtype = all(isinstance(dtype, np.dtype) for dtype in dtypes)
    if not has_dtype and spec_of(estimator).asks_for_floats(estimator, method):
        return X._replace(dtype="float64")
    try:
        rows = check_array(telling_rows(frame), dtype=None, ensure_all_finite=False)
    except (TypeError, ValueError):  # which the method itself will report
        return X._replace(dtype=None)
    return X._replace(dtype=rows.dtype.name if rows.dtype.kind in "biuf" else None)


def offloading_to(place: Placement) -> AbstractContextManager[None]:
    """Return a block in which each call on host data goes to a device if it can."""
    forced = {"offload_to": place, "offload_as_given": place, "offload_min_bytes": 0}
    return assigned(OVERRIDES, {**OVERRIDES.get(), **forced})


def work_of(estimator: Any, method: str, size: Size) -> Work | None:
    with suppress(AttributeError, TypeError, ValueError, ZeroDivisionError):
        return spec_of(estimator).work(estimator, method, size)
    return None  # a bad parameter, which scikit-learn will report


def if_worthwhile(facts: Facts, decision: Decision) -> Decision:
    """Keep a call on host data there, unless it gains and the caller cannot tell."""
    if facts.method == "fit" and spec_of(facts.estimator).only_keeps_X:
        return Decision(HOST, "its fit only keeps X", is_trivial=True)
    if decision.place is HOST:
        return decision
    if facts.overwrites:
        return Decision(HOST, "it may work in place, which needs X on the host")
    if decision.route is Route.PARTS and facts.method == "score":
        return decision
    if _selects_from_frame(facts):
        return Decision(HOST, "it selects columns of a frame, which keep their dtypes")
    reason = _why_not_worth_it(facts)
    return decision if reason is None else Decision(HOST, reason)


def changes_dtype(facts: Facts, decision: Decision) -> bool:
    """Tell whether a transform keeps a dtype of X that the device has replaced."""
    assert facts.X is not None
    given, dtypes = str(facts.X.dtype), decision.dtypes
    if facts.method not in TRANSFORMS or decision.route is Route.PARTS:
        return False
    if given == "float64" or given in dtypes_at(decision.place):
        return False
    return (dtypes.result or dtypes.compute) == nearest_dtype(decision.place, given)


def _selects_from_frame(facts: Facts) -> bool:
    assert facts.X is not None
    is_selection = facts.method not in FITS and is_selector(facts.estimator)
    return is_selection and facts.X.frame and outputs_frames(facts.estimator)


def _why_not_worth_it(facts: Facts) -> str | None:
    """Say why a call that could run on the device had better not, if so."""
    X, search = facts.X, current_search()
    assert X is not None
    repeats = search.n_candidates if search and facts.method in FITS else 1
    size = Size(*X.shape, X.dtype == "float32", _n_targets(facts), repeats)  # type: ignore[call-arg, arg-type]
    # The later steps of a pipeline can use the same upload, and so may pay for it.
    steps: list[tuple[Work, int]] = []
    for step, method in (facts.estimator, facts.method), *facts.later_steps:
        can_go = not steps or _runs_on_device(step, method, size[:2])
        if not can_go or (work := work_of(step, method, size)) is None:
            break
        used = "fit_transform" if method in FITS else method  # for the next step
        width = output_width(step, used, size.n_columns) or size.n_columns
        is_output = method in TRANSFORMS or method not in FITS
        steps.append((work, size.n_rows * width * is_output))
        size = size._replace(n_columns=width)
    return why_not_sent(X, steps)


def _n_targets(facts: Facts) -> int:
    """Count the columns of y, or the classes in a sample of a classifier's labels."""
    y = facts.arguments.get("y")
    last = facts.later_steps[-1][0] if facts.later_steps else facts.estimator
    if facts.method in FITS and locate(y) is HOST and tags_of(last).classifier_tags:
        with suppress(Refusal, TypeError):  # bad labels, which scikit-learn will report
            return len(set(np.ravel(labels_on_host(some_labels(y), "y")))) or 1
    return math.prod(getattr(y, "shape", ())[1:])


def _runs_on_device(step: Any, method: str, shape: tuple[Any, ...]) -> bool:
    if not is_sklearns_own(step):
        return False
    if method not in FITS:
        return _algorithms.supports(step, method)
    has_fit = isinstance(find_fit(step, "fit", shape, {}), Fit)
    is_used = method == "fit" or _algorithms.supports(unfitted(step), "transform")
    return has_fit and is_used and not spec_of(step).only_keeps_X


def why_not_sent(X: Data, steps: list[tuple[Work, int]]) -> str | None:
    """Say why no first few steps gain, given the work and the output's size of each."""
    least = setting("offload_min_bytes")
    is_there = X.arrived or staging_of(X).batch_size
    if least == 0 or (least is not None and is_there):
        return None
    if least is not None and X.nbytes < least:
        return TOO_SMALL
    is_slow = steps and steps[0][0].theirs > FIXED and X.shape[0] > FEW_ROWS
    if least is None and not (is_there or is_slow):
        return TOO_QUICK  # as `may_gain` has it
    fixed = FIXED if least is None else 0  # for which the user's own threshold stands
    is_cpu = least is None and shares_host_memory(X.place)
    item_size = DTYPES[str(X.dtype)].size
    # An X that is on the device already would have to come back.
    theirs = 0.0 if is_cpu or not X.arrived else X.nbytes * _DOWNLOAD * 0.5
    ours = 0.0 if is_cpu or is_there else X.nbytes * _UPLOAD
    compiling = 0.0
    for work, n_output in steps[:1] if is_cpu else steps:
        if is_cpu:
            theirs, ours, output = work.theirs, work.ours + work.solver + fixed, 0.0
            if uses_numpys_threads(X.place):
                ours += work.on_one_thread * (n_threads() - 1)
            else:
                ours += _SPINNING
        else:
            theirs += work.theirs / _HOST_SPEED
            ours += work.ours / _DEVICE_SPEED + work.solver / _HOST_SPEED + fixed
            ours += work.downloads * _DOWNLOAD
            output = n_output * item_size * _DOWNLOAD
        if compiles_shapes(X.place) and least is None:
            compiling += work.compilations * _COMPILATION
        if ours + output + compiling < _MOST_SHARE * theirs:
            return None
    if not steps or theirs < 2 * fixed:
        return TOO_QUICK
    if compiling and ours + output < _MOST_SHARE * theirs:
        return "compiling its operators would take longer than they save"
    if is_cpu:
        return "scikit-learn's own code is as fast on a CPU"
    return "moving X and the results would take as long as the device saves"
