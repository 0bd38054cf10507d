"""Whether a call on host data gains by going to a device.

Each model estimates its time with scikit-learn's code and with ours. For a GPU, we
scale both by measured speeds, and add the launches, the waits, the transfers and any
compiling. A call goes if all that saves a fifth of scikit-learn's time. On the CPU,
only our algorithms can gain, and the transfers are free.
"""

import math
from collections.abc import Iterator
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
from ._algorithms._resources._trial import MOST_SHARE
from ._algorithms._specs import Fit, find_fit, spec_of
from ._algorithms._work import Size, Work
from ._speeds import speeds_of

# Nanoseconds: our own time for a call, and JAX's for an operator.
FIXED, _COMPILATION = 2e6, 1.3e8
# The threads of NumPy's BLAS spin for this long after a product. Meanwhile, they take
# the cores that another library's threads need.
_SPINNING = 1.3e8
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
    size = Size(*X.shape, X.dtype == "float32", n_targets(facts), repeats)  # type: ignore[call-arg, arg-type]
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


def n_targets(facts: Facts) -> int:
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
    if not steps:
        return TOO_QUICK
    if shares_host_memory(X.place):
        if least is not None:  # and there is no upload to outweigh
            return None
        theirs, ours, compiling = _on_cpu(X.place, steps[0][0])
        if ours + compiling < MOST_SHARE * theirs:
            return None
        reason = "scikit-learn's own code is as fast on a CPU"
    else:
        for theirs, ours, compiling in _on_gpu(X, steps, bool(is_there), least is None):
            if ours + compiling < MOST_SHARE * theirs:
                return None
        reason = "moving X and the results would take as long as the device saves"
    if least is None and theirs < 2 * FIXED:
        return TOO_QUICK
    if compiling and ours < MOST_SHARE * theirs:
        return "compiling its operators would take longer than they save"
    return reason


def _compiling(place: Placement, work: Work) -> float:
    return work.compilations * _COMPILATION * compiles_shapes(place)


def _on_cpu(place: Placement, work: Work) -> tuple[float, float, float]:
    """Return the time of scikit-learn's code, of ours, and of compiling that."""
    spinning = 0 if uses_numpys_threads(place) else _SPINNING
    ours = work.ours + work.solver + FIXED + spinning
    return work.theirs, ours, _compiling(place, work)


def _on_gpu(
    X: Data, steps: list[tuple[Work, int]], is_there: bool, counts_fixed: bool
) -> Iterator[tuple[float, float, float]]:
    """Yield those three times for the first step, then for the first two, and so on.

    A threshold of the user's stands for the costs that do not grow with X.
    """
    host, device = speeds_of(HOST), speeds_of(X.place)
    # An X that is on the device already would have to come back.
    theirs = X.nbytes * device.download * 0.5 if X.arrived else 0.0
    ours, compiling = 0.0 if is_there else X.nbytes * device.upload, 0.0
    for work, n_output in steps:
        # We take the host's better speed, and the device's worse.
        on_host = max(host.speed_ups(work.is_single))
        theirs += work.theirs / on_host
        ours += work.ours / min(device.speed_ups(work.is_single))
        ours += work.solver / on_host + work.downloads * device.download
        if counts_fixed:
            each_round = work.compilations * device.launch + device.wait
            ours += FIXED + work.rounds * each_round
            compiling += _compiling(X.place, work)
        output = n_output * DTYPES[str(X.dtype)].size * device.download
        yield theirs, ours + output, compiling
