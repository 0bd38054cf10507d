"""What the fits from a summary share: checking input, and calling scikit-learn."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import sklearn
from sklearn.utils.validation import check_X_y, validate_data

from ..._arrays._dtypes import in_numpy
from ..._arrays._operations import Array
from ..._arrays._placement import HOST, has_float64
from ..._arrays._transfers._observers import timed_as_host
from ..._follow.interface import (
    PrecisionError,
    checked_weights,
    refuse_complex,
    sklearn_class,
)
from ._batches import Batches
from ._resources._threads import threads_for
from ._sklearn_fits import validate_parameters
from ._specs import Obstacle, register_fit
from ._summaries._blocks import NotFiniteError, require_finite
from ._summaries._factor import NO_SMALLER

Function = Callable[..., Any]
WEIGHTS = ("sample_weight",)


def fits(
    classes: str,
    method: str = "fit",
    accepts: Iterable[str] = (),
    obstacle: Obstacle | None = None,
    wide: bool = False,
) -> Callable[[Function], Function]:
    """Register a function of an estimator, X, y and the accepted arguments.

    Around it, the parameters and X are checked as scikit-learn would check them.
    """

    def find_obstacle(estimator: Any, shape: tuple[int, ...]) -> str | None:
        if getattr(estimator, "_skl_callbacks", None):
            return "its callbacks are given X"
        return obstacle(estimator, shape) if obstacle else None

    def decorate(function: Function) -> Function:
        def run(estimator: Any, X: Batches, y: Any = None, **arguments: Any) -> Any:
            validate_parameters(estimator, method)
            refuse_complex(X.dtype)
            arguments = {name: arguments[name] for name in accepts if name in arguments}
            try:
                with sklearn.config_context(skip_parameter_validation=True):
                    return function(estimator, X, y, **arguments)
            except NotFiniteError as error:
                row = error.row[None].astype(in_numpy(X.dtype))
                finite = "allow-nan" if error.allow_nan else True
            validate_data(estimator, row, ensure_all_finite=finite)
            raise PrecisionError("X is not finite", "Turn assume_finite off.")

        register_fit(classes, method, accepts, find_obstacle, wide)(run)
        return function

    return decorate


def too_wide(estimator: Any, shape: tuple[int, ...]) -> str | None:
    """Say so if a factor would be as large as X."""
    if shape[1] > shape[0]:
        return "X has more columns than rows"
    return NO_SMALLER if shape[0] <= shape[1] + 1 else None


def blank(X: Batches, n_rows: int | None = None) -> Array:
    """Return zeros that have X's dtype and columns, and by default all its rows."""
    shape = (n_rows or X.shape[0], X.shape[1])
    return np.broadcast_to(np.zeros((), in_numpy(X.dtype)), shape)


def one_column(X: Batches) -> Array:
    """Return a stand-in for X in the checks of y and of the weights."""
    return np.zeros((X.shape[0], 1))


def check_y(estimator: Any, X: Batches, y: Any, **options: Any) -> Array:
    """Return y as ``validate_data`` would with these options, or raise its error."""
    if y is None:
        validate_data(estimator, blank(X, 1), y)
    is_plain = (
        type(y) is np.ndarray and y.shape == X.shape[:1] and y.dtype.kind in "iuf"
    )
    if is_plain and np.isfinite(y).all():  # a search would check it for each candidate
        return y
    return check_X_y(one_column(X), y, estimator=estimator, **options)[1]


def check_weights(
    X: Batches, sample_weight: Any, non_negative: bool = False
) -> Array | None:
    """Return the weights in float64, or None if there are none."""
    if sample_weight is None:
        return None
    weights = checked_weights(sample_weight, one_column(X), np.float64, non_negative)
    if weights.min() < 0:
        raise PrecisionError("some weights are negative", "Use weights of 0 or more.")
    return weights


def rows_by_class(y: Array) -> tuple[Array, list[Array]]:
    """Return the sorted labels, and the positions of each one's rows."""
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(classes) > max(len(y) / 3, 100):
        raise PrecisionError(NO_SMALLER, "Use more rows of each class.")
    return classes, np.split(np.argsort(codes, kind="stable"), counts.cumsum()[:-1])


def solve(
    estimator: Any, X: Array, *args: Any, method: str = "fit", **kwargs: Any
) -> Any:
    """Call scikit-learn's own method. A subclass's override has run already."""
    with threads_for(X.size):
        return getattr(sklearn_class(estimator), method)(estimator, X, *args, **kwargs)


def fit_on_host(estimator: Any, X: Batches, *args: Any, method: str = "fit") -> Any:
    """Call scikit-learn's own method with X on the host, to check and to keep it.

    The caller has redirected the method's heavy part to the device.
    """
    with timed_as_host():
        result = getattr(sklearn_class(estimator), method)(estimator, X.at(HOST), *args)
    return None if method == "fit" else np.asarray(result)


def zeros_like(X: Batches) -> Array:
    """Return a stand-in for X, which takes no memory while nothing touches it."""
    return np.zeros(X.shape, np.float32 if is_single(X) else np.float64)


def in_float64(X: Batches) -> Batches:
    """Have X summarised in float64 if possible, as some fits cast any X to that."""
    return dataclasses.replace(X, dtype="float64") if has_float64(X.place) else X


def is_single(X: Batches) -> bool:
    """Tell whether scikit-learn would fit in float32."""
    return in_numpy(X.dtype) == "float32"


def cast(estimator: Any, names: str, dtype: Any) -> None:
    """Cast those of some attributes that are NumPy's floats, or lists of them."""

    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return [convert(item) for item in value]
        is_float = (
            isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f"
        )
        return value.astype(dtype) if is_float else value

    state = vars(estimator)
    state.update(
        {name: convert(state[name]) for name in names.split() if name in state}
    )


def narrow(estimator: Any, X: Batches, names: str, half: bool = False) -> None:
    """Give attributes the dtype of a float32 X, and with ``half`` of a float16 X."""
    if is_single(X) or (half and X.dtype == "float16"):
        cast(estimator, names, in_numpy(X.dtype))


def fit_from_shape(estimator: Any, X: Batches, y: Any) -> None:
    """Fit a model that needs only the shape of X, and that X is finite."""
    require_finite(X)
    zero = np.float32(0) if is_single(X) else 0.0  # which no check would cast and copy
    with sklearn.config_context(assume_finite=True):
        solve(estimator, np.broadcast_to(zero, X.shape))
