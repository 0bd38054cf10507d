"""Give the arrays of a call on a device the dtypes that NumPy would compute in."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils import check_array

from ..._arrays._backends import Array, backend_of
from ..._arrays._dtypes import DTYPES, in_numpy
from ..._arrays._errors import is_final
from ..._arrays._move import move
from ..._arrays._placement import HOST, Placement, locate
from ..._kernels._precision import (
    Dtypes,
    require_conditioning,
    require_finite,
    require_like_scales,
    require_little_cancellation,
    require_precision,
)
from ..._policy._arithmetic import dtypes_for
from ..._policy._kinds import learnt_state, state_of, tags_of, traits_of
from ..._sklearn_compat import arithmetic as known
from ..._sklearn_compat.arithmetic import KeptDtypes, Sensitivity
from ...exceptions import DeviceTransferError
from .._call import Call
from .._context import CallContext
from .._gradients import passing_gradients
from .._nested import device_arrays, mapped

_WIDE = ("float32", "float64")
_LONG_INTEGERS = ("int32", "int64", "uint32", "uint64")  # which float32 may round


def _name(value: Any, place: Placement) -> str | None:
    backend = place._backend
    return backend.dtype_name(value.dtype) if backend_of(value) is backend else None


def _cast(value: Any, place: Placement, dtype: str | None) -> Any:
    """Cast as NumPy would, which rounds large integers without a word."""
    if dtype is None or _name(value, place) in (None, dtype):
        return value
    return place._backend.astype(value, dtype)


def _is_rounded(value: Any, place: Placement) -> bool:
    """Tell whether a device's widest float may round the integers of an array."""
    if _name(value, place) not in _LONG_INTEGERS:
        return False
    return "float64" not in place._backend.dtypes(place.device)


def _refuse_complex(dtypes: Iterable[str | None]) -> None:
    """Raise scikit-learn's own error, which it gives only for NumPy's arrays."""
    if any(dtype and dtype.startswith("complex") for dtype in dtypes):
        check_array(np.empty((0, 0), complex))


def _finished(result: Any, place: Placement, dtypes: Dtypes, checks: bool) -> Any:
    if checks:
        require_finite(device_arrays((result,)))
    if dtypes.result is None:
        return result
    return mapped(lambda array, _: _cast(array, place, dtypes.result), result, "")


class MethodDtypes:
    """The casts and checks around one of scikit-learn's methods on a device."""

    def __init__(self, call: Call, place: Placement, X: Any) -> None:
        self._call, self._place = call, place
        base = traits_of(type(call.estimator)).sklearn_base
        self._class = getattr(base, "__name__", "")
        self._X, self._given = X, _name(X, place)
        if call.fits and _name(call.X, HOST) == "float64":  # it may be narrowed by now
            self._given = "float64"
        shape = getattr(X, "shape", ())
        state = state_of(call.estimator)
        self._arithmetic = known.arithmetic_of(self._class, state, shape)
        if call.method.name in known.FLOAT64_METHODS:
            self._arithmetic = self._arithmetic._replace(kept=KeptDtypes.FLOAT64)
        self._dtypes = dtypes_for(self._arithmetic, (self._given,), place)

    def prepare(self, values: dict[str, Any]) -> None:
        """Cast the arguments, having checked that the device's floats will do."""
        call, place, dtypes = self._call, self._place, self._dtypes
        state = state_of(call.estimator)
        targets = ["sample_weight"] if "sample_weight" in values else []
        if call.fits and tags_of(call.estimator).estimator_type == "regressor":
            targets.append(call.y_key)
        targets = [name for name in targets if _name(values.get(name), place)]
        _refuse_complex(_name(values[name], place) for name in targets)
        reads_X = call.transforms if self._class in known.STATELESS else call.fits
        if dtypes.narrowed and reads_X:
            groups = {call.X_key: ([values[call.X_key]], self._arithmetic.sensitivity)}
            if call.y_key in targets:
                groups[call.y_key] = [values[call.y_key]], Sensitivity.CENTRES
            require_precision(groups, state)
        elif dtypes.narrowed and not call.fits and self._given in _LONG_INTEGERS:
            require_precision({call.X_key: ([self._X], Sensitivity.DIFFERENCES)}, state)
        elif call.y_key in targets and _is_rounded(values[call.y_key], place):
            # X may be float32 only because an earlier step had nothing wider.
            require_precision(
                {call.y_key: ([values[call.y_key]], Sensitivity.CENTRES)}, state
            )
        if dtypes.compute is None:
            return
        if call.fits or not known.multiplies_as_given(self._class, state):
            values[call.X_key] = _cast(self._X, place, dtypes.compute)
        for name in targets:
            if _name(values[name], place) not in _WIDE:
                values[name] = _cast(values[name], place, dtypes.compute)

    def run(self, values: dict[str, Any], context: CallContext) -> Any:
        """Run the method, mend or check what it gives, and give that NumPy's dtype."""
        call, dtypes = self._call, self._dtypes
        if call.transforms and self._arithmetic.kept is KeptDtypes.FLOATS:
            # Its work in place keeps the dtype of X, except on immutable arrays.
            immutable = self._place._backend.immutable
            dtypes = dtypes._replace(result=dtypes.compute) if immutable else dtypes
        checks = dtypes.narrowed and self._given != "float32"
        if not call.fits:
            with passing_gradients(values.values()):
                result = call.run(values, context)
            checks &= call.method.name != "predict_log_proba"  # log 0 is infinite
        elif known.standardizes(self._class):
            result = self._standardize(values, context)
        else:
            result = call.run(values, context)
            self._review(state_of(context.estimator), values[call.X_key], checks)
        return _finished(result, self._place, dtypes, checks)

    def _review(self, state: dict[str, Any], X: Array, was_float64: bool) -> None:
        """Check what a fit has learnt, where only that shows a loss of precision."""
        name, xp = self._class, self._place.xp
        if was_float64 and (root := known.inverse_root(name, state)) is not None:
            require_conditioning(root)
        if was_float64 and (ratios := known.cancellation(xp, name, state)) is not None:
            require_little_cancellation(ratios)
        variances = known.eigenvalues(name, state)
        if variances is not None and self._dtypes.compute == "float32":
            require_like_scales(variances, X)
        as_in_numpy = "float32" if self._given == "bfloat16" else None
        known.restore_rows(xp, name, state, self._X, as_in_numpy)

    def _standardize(self, values: dict[str, Any], context: CallContext) -> Any:
        call, estimator = self._call, context.estimator
        X, key = values[call.X_key], call.X_key
        if self._dtypes.narrowed:
            with _centred(
                vars(estimator), values, key, call.method.name == "partial_fit"
            ):
                result = call.run(values, context)
        elif self._given == "float16":  # which it would multiply by float64 weights
            result = call.run(
                {**values, key: _cast(X, self._place, "float64")}, context
            )
        else:
            return call.run(values, context)
        with context:
            return estimator.transform(X) if call.transforms else result


@contextmanager
def _centred(
    state: dict[str, Any], values: dict[str, Any], key: str, continues: bool
) -> Iterator[None]:
    """Fit a ``StandardScaler`` on X less a value near its mean, so sums stay small."""
    X = values[key]
    place = locate(X)
    xp = place.xp
    if X.ndim != 2 or 0 in X.shape or not (state["with_mean"] or state["with_std"]):
        yield
        return
    X = _cast(X, place, "float32")
    earlier = state.get("mean_") if continues else None
    if earlier is None:
        centre = _near_mean(xp, X)
    elif earlier.shape == X.shape[1:]:
        centre = xp.where(xp.isfinite(earlier), earlier, 0.0)
        state["mean_"] = earlier - centre
    else:  # for scikit-learn to refuse
        centre = 0.0
    values[key] = X - centre
    try:
        yield
    except BaseException:
        if earlier is not None:
            state["mean_"] = earlier
        raise
    offset = state["mean_"]
    state["mean_"] = offset + centre
    if state["with_std"]:
        noise = 8 * float(np.finfo(np.float32).eps) * offset**2
        state["scale_"] = known.standard_scale(xp, state, noise)


def _near_mean(xp: Any, X: Array) -> Array:
    """Return about the mean of each column's finite values, and a constant exactly."""
    is_finite = xp.isfinite(X)
    count = xp.clip(xp.sum(xp.astype(is_finite, X.dtype), axis=0), 1.0, None)
    mean = xp.sum(xp.where(is_finite, X, 0.0), axis=0) / count
    return mean + xp.sum(xp.where(is_finite, X - mean, 0.0), axis=0) / count


def promoted(estimator: Any, X: Any, place: Placement) -> tuple[dict[str, Any], Any]:
    """Give X and a linear model's arrays the dtype that NumPy would multiply them in.

    Other libraries refuse to multiply float32 by float64, or by integers.
    """
    state = state_of(estimator)
    weights: Any = next((state[k] for k in known.WEIGHTS if k in state), None)
    if locate(weights) is not place or weights.dtype == X.dtype:
        return {}, X
    names = [in_numpy(place._backend.dtype_name(a.dtype)) for a in (weights, X)]
    if "coef_" not in state and names[0] not in _WIDE:  # rows of X, as they were given
        names[0] = "float64"
    dtype = place._backend.nearest_dtype(place.device, np.result_type(*names).name)
    changes = {
        name: _cast(value, place, dtype)
        for name, value in learnt_state(estimator).items()
        if locate(value) is place and value.dtype == weights.dtype
    }
    return changes, _cast(X, place, dtype)


def side_by_side(blocks: list[Any], place: Placement, dtype: str) -> Array | None:
    """Join blocks in NumPy's dtype, unless the device's would round their integers."""
    backend, device = place._backend, place.device
    with backend.entered(device), backend.exact_arithmetic(device):
        try:
            if dtype in backend.dtypes(device):
                blocks = [_cast(move(b, place, "X"), place, dtype) for b in blocks]
            else:
                blocks = [move(block, place, "X", dtype) for block in blocks]
        except DeviceTransferError as error:
            if is_final(error):
                raise
            return None
        return place.xp.concat(blocks, axis=1)


class FunctionDtypes:
    """The casts and checks around one of scikit-learn's functions on a device."""

    def __init__(self, name: str, place: Placement, values: Mapping[str, Any]) -> None:
        self._function, self._place = name, place
        self._given = {
            key: dtype
            for key, value in values.items()
            if key in known.DATA_ARGUMENTS and (dtype := _name(value, place))
        }
        self._arithmetic = known.arithmetic_of(name, values, ())
        self._dtypes = dtypes_for(self._arithmetic, (*self._given.values(),), place)

    def prepare(self, values: dict[str, Any]) -> None:
        """Cast the arguments, having checked that the device's floats will do."""
        place, dtypes = self._place, self._dtypes
        _refuse_complex(self._given.values())
        data = [key for key in self._given if key != "sample_weight"]
        if dtypes.narrowed and data:
            group = [values[key] for key in data], self._arithmetic.sensitivity
            require_precision({data[0]: group}, values)
        if known.averages_in_default_float(self._function) and data:
            self._weigh(values, values[data[0]])
        # scikit-learn zeroes the diagonal if Y is X, so one array must stay one.
        cast: dict[int, Any] = {}
        for key, value in list(values.items()):
            dtype = _name(value, place)
            if key in self._given or (dtype and DTYPES[dtype].kind == "f"):
                if id(value) not in cast:
                    cast[id(value)] = _cast(value, place, dtypes.compute)
                values[key] = cast[id(value)]

    def _weigh(self, values: dict[str, Any], y: Array) -> None:
        place, weights = self._place, values.get("sample_weight")
        if weights is None and y.ndim:
            weights = place.xp.ones(y.shape[0], device=place.device)
        widest = place._backend.nearest_dtype(place.device, "float64")
        values["sample_weight"] = _cast(weights, place, widest)

    def finish(self, result: Any) -> Any:
        """Give a result NumPy's dtype."""
        return _finished(result, self._place, self._dtypes, self._dtypes.narrowed)
