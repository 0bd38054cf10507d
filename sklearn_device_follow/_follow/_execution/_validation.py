"""Check an X on a device as scikit-learn checks one in NumPy.

scikit-learn's checks take longer than a small prediction. So we look for a fault
ourselves, and show it to scikit-learn in a NumPy array for the sake of its error. That
works with dispatch on or off.
"""

import math
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from ..._arrays._dtypes import DTYPES, in_numpy
from ..._arrays._move import move
from ..._arrays._operations import (
    Array,
    astype,
    detach,
    dtype_of,
    example_shape,
    has_values,
    replicated,
)
from ..._arrays._placement import HOST, locate
from ...exceptions import DeviceTransferError
from .._policy._precision import CENTRE, Dtypes, PrecisionError
from .._sklearn_compat.runtime import thread_config


def validate_X(
    estimator: Any,
    X: Array,
    *,
    finite: bool | str = True,
    reset: bool = False,
    n_features: int | None = None,
    names_checked: bool = False,
) -> None:
    """Raise or warn as ``validate_data`` would, waiting once for the device at most.

    Parameters
    ----------
    estimator : estimator
        Its ``n_features_in_`` and ``feature_names_in_`` are checked against X.
    X : array
        On any device. It is neither cast nor moved. If it is being traced, only its
        shape and dtype are checked.
    finite : bool or "allow-nan", default=True
        scikit-learn's ``ensure_all_finite``.
    reset : bool, default=False
        Whether to set those two attributes instead, as ``fit`` does.
    n_features : int, default=None
        The width of an X that is not made of the features seen in ``fit``. The
        estimator is then ignored.
    names_checked : bool, default=False
        Whether X came from a data frame whose column names have been checked.
    """
    refuse_complex(dtype_of(X))
    faulty = _with_same_fault(X, finite)
    shape = example_shape(X)
    if n_features is not None:
        if faulty is not None:
            check_array(faulty, ensure_all_finite=finite)
        if shape[1] != n_features:
            raise ValueError(f"X has {shape[1]} columns, not {n_features}.")
        return
    if names_checked and not reset:
        estimator = without_names(estimator)
    if faulty is not None:
        validate_data(estimator, faulty, reset=reset, ensure_all_finite=finite)
    width = shape[1]
    differs = width != getattr(estimator, "n_features_in_", width)
    if reset or differs or hasattr(estimator, "feature_names_in_"):
        row = np.empty((1, width))
        validate_data(estimator, row, reset=reset, skip_check_array=True)


def without_names(estimator: Any, cls: type | None = None) -> Any:
    """Return a shallow copy of an estimator, which will not warn of feature names."""
    copy: Any = object.__new__(cls or type(estimator))
    vars(copy).update(vars(estimator))
    vars(copy).pop("feature_names_in_", None)
    return copy


def refuse_complex(dtype: str | None) -> None:
    """Raise scikit-learn's error for complex data, which it gives only on NumPy."""
    if dtype and dtype.startswith("complex"):
        check_array(np.empty((0, 0), complex))


def is_finite(X: Array, finite: bool | str = True) -> bool:
    """Tell whether the values of X pass scikit-learn's ``ensure_all_finite``."""
    if not finite or thread_config()["assume_finite"] or not has_values(X):
        return True
    if DTYPES[str(dtype_of(X))].kind != "f":
        return True
    xp, X = locate(X).xp, detach(X)
    with np.errstate(all="ignore"):  # some libraries compute with NumPy
        if finite is True and math.isfinite(xp.sum(X)):
            return True
    return not xp.any(_is_refused(xp, X, finite))


def _is_refused(xp: Any, X: Array, finite: bool | str) -> Array:
    return xp.isinf(X) if finite == "allow-nan" else ~xp.isfinite(X)


def _with_same_fault(X: Array, finite: bool | str) -> Any:
    """Return a NumPy array that scikit-learn refuses as it would X, if it would."""
    if X.ndim < 2 and has_values(X):  # the error shows the values
        return move(detach(X), HOST, "X")
    if X.ndim != 2 or (has_values(X) and 0 in X.shape):
        return np.broadcast_to(0.0, example_shape(X))
    if is_finite(X, finite):
        return None
    xp = locate(X).xp
    values = xp.reshape(replicated(detach(X)), (-1,))
    first = int(xp.argmax(astype(_is_refused(xp, values, finite), "int32")))
    return np.full((1, X.shape[1]), float(values[first]), in_numpy(str(dtype_of(X))))


def cast_X(X: Array, dtypes: Dtypes) -> Array:
    """Return X in the dtype to compute in, unless it would lose what NumPy keeps."""
    if dtype_of(X) == dtypes.compute:
        return X
    if not (dtypes.narrowed and has_values(X)):  # NumPy rounds large integers too
        return astype(X, dtypes.compute)
    try:
        return move(X, locate(X), "X", dtypes.compute)
    except DeviceTransferError:
        reason = f"X holds integers that {dtypes.compute} would round"
        raise PrecisionError(reason, CENTRE) from None
