"""What surrounds a device method: the checks and casts of X and of the result."""

import functools
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._arrays._dtypes import DTYPES
from ..._arrays._errors import is_final
from ..._arrays._operations import (
    Array,
    astype,
    copy_of,
    detach,
    dtype_of,
    has_graph,
    has_values,
    is_sharded,
)
from ..._arrays._placement import is_immutable, locate, wait_for
from ..._follow.interface import (
    CENTRE,
    RESCALE,
    Dtypes,
    PrecisionError,
    cast_X,
    parameters_of,
    thread_config,
    validate_X,
)
from ._prepared import prepared
from ._resources._search_cache import SHARED_PARAMETERS
from ._resources._trial import is_optional, require_gain
from ._specs import Answer, DeviceMethod, spec_of
from ._ties import MANY_TIES, as_given, has_host_model, host_model, settle_ties


@np.errstate(all="ignore")  # some libraries compute with NumPy
def apply_method(
    device_method: DeviceMethod,
    estimator: Any,
    method: str,
    X: Array,
    arguments: Mapping[str, Any],
    dtypes: Dtypes,
    names_checked: bool,
) -> Any:
    """Validate X, apply the prepared model to it, and return what NumPy would."""
    finite = (
        device_method.finite(estimator)
        if callable(device_method.finite)
        else device_method.finite
    )
    width = device_method.width(estimator) if device_method.width else None
    cast = cast_X(X, dtypes)
    validate_X(
        estimator, cast, finite=finite, n_features=width, names_checked=names_checked
    )
    model = functools.cache(
        lambda: prepared(device_method.preparation, estimator, X, dtypes)
    )
    options = {k: v for k, v in arguments.items() if k not in ("y", "copy")}

    def apply(rows: Array) -> Answer:
        answer = device_method.apply(locate(X).xp, model(), rows, **options)
        return answer if isinstance(answer, Answer) else Answer(answer)

    may_try = is_optional() and has_host_model(estimator)
    if may_try and (share := spec_of(estimator).trial_share(estimator)):
        _try_out(model, apply, estimator, method, cast, options, dtypes, share)
    answer = apply(cast)
    is_pair = isinstance(answer.result, tuple)
    results = list(answer.result) if is_pair else [answer.result]
    if has_values(results[0]) and _review(answer, results[0], method, dtypes, finite):
        results = settle_ties(
            estimator, method, X, arguments, dtypes, results, answer.tied
        )
    if answer.warning:
        warnings.warn(answer.warning, stacklevel=1)
    if method == "score":
        score = results[0]
        return (
            device_method.score_type(float(detach(score)))
            if has_values(score)
            else score
        )
    results = [_finished(result, X, dtypes) for result in results]
    if device_method.in_place and _overwrite(estimator, X, results[0], arguments):
        return X
    return tuple(results) if is_pair else results[0]


def _try_out(
    prepare: Callable[[], Any],
    apply: Callable[[Array], Answer],
    estimator: Any,
    method: str,
    X: Array,
    options: Mapping[str, Any],
    dtypes: Dtypes,
    share: float,
) -> None:
    """Raise if scikit-learn's own method would be as fast."""

    def theirs(rows: Any) -> None:
        model = host_model(estimator)
        getattr(model, method)(as_given(model, rows, dtypes), **options)

    def ours(rows: Array) -> float:
        answer = apply(rows)
        wait_for(locate(X), answer.result)
        if answer.tied is None:
            return 0
        tied = int(locate(X).xp.count_nonzero(answer.tied)) / rows.shape[0]
        return 1 if tied > MANY_TIES else tied

    def key() -> Any:
        parameters = parameters_of(estimator).items()
        shared = SHARED_PARAMETERS if share < 1 else ()
        return (
            method,
            type(estimator),
            repr([p for p in parameters if p[0] not in shared]),
        )

    require_gain(X, key, theirs, ours, share, prepare)


def _is_float(array: Array) -> bool:
    return DTYPES[str(dtype_of(array))].kind == "f"


def _review(
    answer: Answer, result: Array, method: str, dtypes: Dtypes, finite: bool | str
) -> bool:
    """Raise if float32 was not enough, and tell whether any rows are tied.

    If all is well, the host waits for the device once at the most.
    """
    xp, faults = locate(result).xp, {}
    if answer.imprecise is not None:
        faults[f"X is too far from zero for {dtypes.compute}", CENTRE] = (
            answer.imprecise
        )
    if dtypes.narrowed and finite and _is_float(result):
        # A probability of zero has an infinite logarithm on the host too.
        values = xp.exp(result) if method == "predict_log_proba" else result
        is_bad = xp.isinf(values) if finite == "allow-nan" else ~xp.isfinite(values)
        if not thread_config()["assume_finite"]:
            faults[f"the result overflows {dtypes.compute}", RESCALE] = xp.any(is_bad)
    flags = [*faults.values(), *([] if answer.tied is None else [xp.any(answer.tied)])]
    if not (flags and functools.reduce(operator.or_, flags)):
        return False
    for (reason, remedy), flag in faults.items():
        if flag:
            raise PrecisionError(reason, remedy)
    return True


def _finished(result: Array, X: Array, dtypes: Dtypes) -> Array:
    """Give a result NumPy's dtype, memory of its own, and the sharding of X."""
    if _is_float(result):
        result = astype(result, dtypes.result or dtypes.compute)
    if result is X:
        return copy_of(result)
    if is_sharded(X):  # adding zeros is the standard's only way to shard alike
        column = X[:, 0] if result.ndim == 1 else X[:, :1]
        return result + locate(X).xp.zeros_like(column, dtype=result.dtype)
    return result


def _overwrite(
    estimator: Any, X: Array, result: Array, arguments: Mapping[str, Any]
) -> bool:
    """Write a result into X if scikit-learn would, and tell whether that was done."""
    copy = arguments.get("copy")
    if getattr(estimator, "copy", True) if copy is None else copy:
        return False
    if is_immutable(locate(X)) or has_graph(X) or not has_values(X):
        return False
    if result.dtype != X.dtype or result.shape != X.shape:
        return False
    try:
        X[...] = result
    except (RuntimeError, ValueError) as error:  # scikit-learn copies a read-only X too
        if is_final(error):
            raise
        return False
    return True
