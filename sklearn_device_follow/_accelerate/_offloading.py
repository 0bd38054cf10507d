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

from .._arrays._config import OVERRIDES, setting
from .._arrays._dtypes import DTYPES
from .._arrays._errors import Refusal
from .._arrays._labels import labels_on_host, some_labels
from .._arrays._placement import (
    HOST,
    Placement,
    compiles_shapes,
    locate,
    shares_host_memory,
    uses_numpys_threads,
)
from .._arrays._utils._reversible import assigned
from .._follow._policy._facts import Data, Facts
from .._follow._policy._kinds import is_sklearns_own, tags_of
from .._follow._policy._support import unfitted
from .._follow._sklearn_compat.classes import FITS, TRANSFORMS
from .._follow._sklearn_compat.outputs import output_width
from .._follow._sklearn_compat.runtime import n_threads
from . import _algorithms
from ._algorithms._search_cache import SEARCH
from ._algorithms._specs import Fit, find_fit, spec_of
from ._algorithms._work import Size, Work

# Nanoseconds. The first two compare a machine that has a GPU with the core of `Work`.
_HOST_SPEED, _DEVICE_SPEED = 4, 100
_UPLOAD, _DOWNLOAD = 1 / 8, 1 / 3  # for each byte
_FIXED, _COMPILATION = 2e6, 1.3e8
# The threads of NumPy's BLAS spin for this long after a product. Meanwhile, they take
# the cores that another library's threads need.
_SPINNING = 1.3e8
_MOST_SHARE = 0.8

TOO_SMALL = "X is smaller than offload_min_bytes"
TOO_QUICK = "it is too quick to gain from a device"


def as_offloaded(X: Data, target: Placement | None = None) -> Data:
    """Return host data as a call that may be offloaded sees it."""
    target = target or setting("offload_to")
    if target is None or X.place is not HOST:
        return X
    if X.sparse or X.subclass or not X.is_matrix:
        kind = (
            "a masked array, or another subclass"
            if X.subclass
            else "no dense matrix of numbers"
        )
        return X._replace(unsent=f"X is {'sparse' if X.sparse else kind}")
    return X._replace(place=target, arrived=False, on_host=False, offloaded=True)


def offloading_to(place: Placement) -> AbstractContextManager[None]:
    """Return a block in which each call on host data goes to a device if it can."""
    forced = {"offload_to": place, "offload_as_given": place, "offload_min_bytes": 0}
    return assigned(OVERRIDES, {**OVERRIDES.get(), **forced})


def may_gain(estimator: Any, method: str, shape: Any) -> bool:
    """Tell quickly whether a call on an X of this shape is worth deciding on."""
    if not isinstance(shape, tuple):
        return True
    if (least := setting("offload_min_bytes")) is not None:
        return bool(8 * math.prod(shape) >= least)
    work = _work(estimator, method, Size(*shape)) if len(shape) == 2 else None
    return work is not None and work.theirs > _FIXED


def _work(estimator: Any, method: str, size: Size) -> Work | None:
    with suppress(AttributeError, TypeError, ValueError, ZeroDivisionError):
        return spec_of(estimator).work(estimator, method, size)
    return None  # a bad parameter, which scikit-learn will report


def why_not_worth_it(facts: Facts) -> str | None:
    """Say why a call that could run on the device had better not, if so."""
    X, search = facts.X, SEARCH.get()
    assert X is not None
    repeats = search.n_candidates if search and facts.method in FITS else 1
    size = Size(*X.shape, X.dtype == "float32", _n_targets(facts), repeats)  # type: ignore[call-arg, arg-type]
    # The later steps of a pipeline can use the same upload, and so may pay for it.
    steps: list[tuple[Work, int]] = []
    for step, method in (facts.estimator, facts.method), *facts.later_steps:
        is_covered = not steps or _runs_on_device(step, method, size[:2])
        if not is_covered or (work := _work(step, method, size)) is None:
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
    is_there = X.arrived or X.batch_size
    if least == 0 or (least is not None and is_there):
        return None
    if least is not None and X.nbytes < least:
        return TOO_SMALL
    if least is None and not (is_there or (steps and steps[0][0].theirs > _FIXED)):
        return TOO_QUICK  # as `may_gain` has it
    fixed = _FIXED if least is None else 0  # for which the user's own threshold stands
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
