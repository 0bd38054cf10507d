"""One call of a method: its input, its dtypes, and the model's arrays beside X."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Set
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn import get_config
from sklearn.utils.validation import check_array, validate_data

from .._arrays._backends import Array
from .._arrays._dtypes import DTYPES, NUMPY, dtype_on
from .._arrays._move import move
from .._arrays._placement import Placement, locate
from ..exceptions import DeviceTransferError
from ._cache import copies_of
from ._precision import CENTRE, PrecisionError

T = TypeVar("T")
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
_TOLERANCE = 1e-3  # of the scale of a result


class Split(NamedTuple):
    """Numbers held as a sum of two arrays, for twice the precision of their dtype."""

    high: Array
    low: Array | None  # None if `high` is exact

    def subtracted_from(self, X: Array) -> Array:
        difference = X - self.high
        return difference if self.low is None else difference - self.low

    def added_to(self, X: Array) -> Array:
        return (X if self.low is None else X + self.low) + self.high

    def map(self, function: Callable[[Array], Array]) -> "Split":
        """Select or reshape both parts alike."""
        low = None if self.low is None else function(self.low)
        return Split(function(self.high), low)


class Call:
    """What a registered function is given.

    The function calls ``validate`` to get X and settle the dtype, and then ``fitted``
    or ``cached`` to get the model's arrays.

    Attributes
    ----------
    input_dtype : numpy.dtype
        The dtype that X would have in NumPy.
    result_dtype : numpy.dtype
        The dtype of NumPy's result.
    dtype : str
        The dtype that the device computes in.
    narrowed : bool
        Whether NumPy would compute in a float that the device lacks.
    """

    def __init__(
        self, estimator: Any, method: str, X: Array, arguments: Mapping[str, Any]
    ) -> None:
        self.estimator, self.method, self.arguments = estimator, method, arguments
        self.input = X
        self.place = locate(X)
        self.backend, self.xp = self.place._backend, self.place.xp
        self._mode = self.backend.mode()
        self._available = _dtypes(self.place, self._mode)
        self.dtype = name = self.backend.dtype_name(X.dtype)
        if DTYPES[name].kind == "c":  # which check_array finds only in NumPy
            check_array(np.empty((0, 0), complex))
        self.result_dtype = self.input_dtype = np.dtype(
            name if name in NUMPY else "float32"
        )
        self.narrowed = self._traced = False
        self._finite: bool | str = True
        self._label = ""

    # Dtypes, by NumPy's rules

    @property
    def any_float(self) -> Any:
        """The dtype of X in a method that keeps all floats and converts the rest."""
        return self.input_dtype if self.input_dtype.kind == "f" else FLOAT64

    @property
    def wide_float(self) -> Any:
        """The dtype of X in a method that keeps only float32 and float64."""
        return FLOAT32 if self.input_dtype == FLOAT32 else FLOAT64

    def promote(self, *operands: Any) -> Any:
        """Return the dtype of arithmetic between X and NumPy operands."""
        dtype = np.result_type(self.input_dtype, *operands)
        return dtype if dtype.kind == "f" else FLOAT64

    def pairwise_dtype(self, points: Any) -> Any:
        """Return the dtype of pairwise distances or kernels between X and points."""
        return self.wide_float if points.dtype == FLOAT32 else FLOAT64

    def compute_in(self, dtype: Any) -> None:
        """Settle the dtype to compute in, given that of NumPy's result."""
        self.result_dtype = dtype
        is_float = dtype.kind == "f"
        if is_float and dtype.itemsize < 4:  # half precision overflows too easily
            dtype = FLOAT32
        self.dtype = _dtype_on(self._available, dtype)
        self.narrowed = is_float and DTYPES[self.dtype].size < dtype.itemsize

    def astype(self, array: Array, dtype: Any) -> Array:
        """Cast to a NumPy dtype, or to the device's widest of its kind."""
        name = _dtype_on(self._available, dtype)
        if self.backend.dtype_name(array.dtype) == name:
            return array
        return self.backend.astype(array, name)

    # Input

    def validate(
        self, dtype: Any, *, finite: bool | str = True, n_features: int | None = None
    ) -> Array:
        """Check X as scikit-learn does, and return it in the dtype to compute in.

        ``dtype`` is that of NumPy's result, and ``finite`` is scikit-learn's
        ``ensure_all_finite``. ``n_features`` is the width of an X that is not made of
        the features seen in ``fit``, as in ``inverse_transform``.
        """
        self.compute_in(dtype)
        self._finite = finite
        X, estimator = self.input, self.estimator
        if self.backend.dtype_name(X.dtype) != self.dtype:
            X = self._cast(X)

        # scikit-learn's checks take longer than a small prediction, so they run only
        # when they have something to say.
        valid = X.ndim == 2 and 0 not in X.shape
        if valid and self.input_dtype.kind == "f":
            valid = self._is_finite(X)
        if n_features is not None:
            if not valid:
                check_array(self.backend.inspectable(X)[1], ensure_all_finite=finite)
            if X.shape[1] != n_features:
                raise ValueError(f"X has {X.shape[1]} columns, not {n_features}.")
        elif not valid:
            values = self.backend.inspectable(X)[1]
            validate_data(estimator, values, reset=False, ensure_all_finite=finite)
        elif hasattr(estimator, "feature_names_in_") or X.shape[1] != getattr(
            estimator, "n_features_in_", X.shape[1]
        ):
            validate_data(estimator, X, reset=False, skip_check_array=True)
        return X

    def _cast(self, X: Array) -> Array:
        if not self.narrowed:  # NumPy rounds large integers too
            return self.backend.astype(X, self.dtype)
        try:
            return move(X, self.place, "X", self.dtype)
        except DeviceTransferError:
            reason = f"X holds integers that {self.dtype} would round"
            raise PrecisionError(reason, CENTRE) from None

    def _is_finite(self, X: Array) -> bool:
        xp = self.xp
        if not self._finite or get_config()["assume_finite"]:
            return True
        if self._finite == "allow-nan":
            return not xp.any(xp.isinf(X))
        return bool(xp.abs(xp.sum(X)) < math.inf) or bool(xp.all(xp.isfinite(X)))

    # The model's arrays

    def cached(self, build: Callable[..., T], *names: str, **sources: Any) -> T:
        """Return ``build(self, *values)``, which is made once for a place and dtype.

        The values are the named attributes, and then ``sources``. They must be all
        that the result depends on, and a keyword must mean one thing for a class.
        """
        if names:
            named = {name: getattr(self.estimator, name) for name in names}
            sources = named | sources
        key = build, self.place, self._mode, self.dtype, self.narrowed, *sources
        copies = copies_of(self.estimator)
        with copies.lock:
            copies.drop_if_changed(sources)
            if key in copies.values:
                found: T = copies.values[key]
                return found
            self._label = f"{type(self.estimator).__name__}.{next(iter(sources))}"
            # A tensor made in torch's inference mode could never serve a gradient.
            inference_mode = getattr(self.xp, "inference_mode", nullcontext)
            with inference_mode(False):
                value = build(self, *sources.values())
            if not self._traced:
                copies.values[key] = value
            return value

    def fitted(self, name: str) -> Array:
        """Return the device copy of an attribute."""
        return self.cached(Call.upload, name)

    def upload(self, values: Any) -> Array:
        """Copy numbers to the device in the dtype to compute in. For ``build``."""
        values = np.asarray(values)
        if values.dtype.kind == "f":
            values = self._rounded(values)
        return self._send(values, self.dtype)

    def upload_indices(self, indices: Any) -> Array:
        """Copy positions to the device. For ``build``."""
        return self._send(np.asarray(indices, dtype=np.int64), None)

    def upload_split(self, values: Any) -> Split:
        """Copy numbers with what rounding would lose of them. For ``build``."""
        values = np.asarray(values)
        high = self._rounded(values)
        low = None
        if high.dtype != values.dtype:
            lost = np.nan_to_num(values - high, posinf=0, neginf=0)
            low = self.upload(lost) if lost.any() else None
        return Split(self.upload(high), low)

    def _rounded(self, values: Any) -> Any:
        # `move` would warn of rounding, which is judged for data and not for weights.
        rounded = values.astype(self.dtype, copy=False)
        if rounded is not values and np.any(np.isinf(rounded) & np.isfinite(values)):
            raise PrecisionError(f"{self._label} has values that overflow {self.dtype}")
        return rounded

    def _send(self, values: Any, dtype: str | None) -> Array:
        array = move(values, self.place, self._label, dtype, copy=True)
        # What JAX makes while tracing must not outlive the trace.
        self._traced |= self.place.device is None or not self.backend.has_values(array)
        return array

    # Output

    def require_precision(self, terms: Array | float, scale: Array | float) -> None:
        """Raise if rounding terms of this size spoils a result of this scale.

        It is for a narrowed call, where NumPy would have had digits to spare.
        """
        spoiled = terms * float(np.finfo(self.dtype).eps) > _TOLERANCE * scale
        if self.backend.has_values(spoiled) and spoiled:
            raise PrecisionError(f"X is too far from zero for {self.dtype}", CENTRE)

    @property
    def is_sharded(self) -> bool:
        """Whether X is divided among several devices."""
        device = self.place.device
        return device is not None and getattr(self.input, "device", device) != device

    def finish(self, result: Any) -> Any:
        """Give a result NumPy's dtype and the sharding of X, and check its range."""
        xp = self.xp
        if isinstance(result, tuple):
            return tuple(map(self.finish, result))
        if isinstance(result, float):
            if self.narrowed and not math.isfinite(result):
                raise PrecisionError(f"the score overflows {self.dtype}")
            return result
        if DTYPES[self.backend.dtype_name(result.dtype)].kind == "f":
            # A probability of zero has an infinite logarithm on the host too.
            checked = xp.exp(result) if self.method == "predict_log_proba" else result
            if self.narrowed and not self._is_finite(checked):
                raise PrecisionError(f"the result overflows {self.dtype}")
            result = self.astype(result, self.result_dtype)
        if result is self.input:
            return self.backend.copy(result)
        if self.is_sharded:  # adding zeros is the standard's only way to shard alike
            column = self.input[:, 0] if result.ndim == 1 else self.input[:, :1]
            return result + xp.zeros_like(column, dtype=result.dtype)
        return result


@functools.cache
def _dtypes(place: Placement, mode: Hashable) -> Set[str]:
    return frozenset(place._backend.dtypes(place.device))


@functools.cache
def _dtype_on(available: Set[str], dtype: Any) -> str:
    return dtype_on(available, np.dtype(dtype).name)
