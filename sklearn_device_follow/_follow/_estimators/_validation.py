"""The calls with which an estimator of your own starts and ends its methods."""

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ..._arrays._config import check_flag
from ..._arrays._dtypes import DTYPES, dtype_name, in_numpy
from ..._arrays._labels import fits_exactly, labels_on_host, move_labels_to
from ..._arrays._move import move
from ..._arrays._operations import dtype_of, is_sparse
from ..._arrays._placement import (
    HOST,
    Placement,
    locate,
    locate_items,
    nearest_dtype,
    placement_of,
)
from .._execution._context import CONTEXT, DISPATCH_IN_CALLS, CallContext
from .._execution._labels import labels_at
from .._execution._validation import refuse_complex, validate_X, without_names
from .._policy._kinds import is_estimator, tags_of
from .._sklearn_compat.runtime import checked_weights


def validate_fit(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    classes: Any = None,
    reset: bool = True,
    **check_params: Any,
) -> tuple[Any, Any, Any]:
    """Validate the arguments of ``fit`` as scikit-learn does, and put them beside X.

    It sets ``n_features_in_``, ``feature_names_in_`` if X has names, and ``classes_``
    for a classifier. If the arguments are bad, it sets nothing.

    Parameters
    ----------
    estimator : estimator
        The estimator being fitted. Its tags say whether it is a classifier, needs
        ``y``, takes several outputs, and allows NaN in X.
    X : array-like of shape (n_samples, n_features)
        The data, on any device. It stays there.
    y : array-like of shape (n_samples,), default=None
        The targets, anywhere. A classifier's may be strings.
    sample_weight : array-like of shape (n_samples,) or float, default=None
        The weights, anywhere.
    classes : array-like of shape (n_classes,), default=None
        Every possible label, as ``partial_fit`` is given at its first call.
    reset : bool, default=True
        With ``False``, as for a later call of ``partial_fit``, X and ``y`` are checked
        against the features and the classes of the first.
    **check_params
        Passed to :func:`sklearn.utils.check_array` for X, such as
        ``ensure_min_samples``.

    Returns
    -------
    X : array of shape (n_samples, n_features)
        In float32 if it was, and else in float64 or the device's widest float.
    y : array of shape (n_samples,) or None
        Beside X. For a classifier, each label's index in ``classes_``. For any other
        estimator that needs ``y``, in X's dtype. If the estimator's tags say that it
        needs none, ``y`` is returned as it was given.
    sample_weight : array of shape (n_samples,)
        Beside X and in its dtype. Ones, if none were given.

    See Also
    --------
    validate_predict : The call for the top of ``predict``.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn_device_follow import validate_fit
    >>> model, X = DummyClassifier(), xp.ones((3, 2), device=xp.Device("device1"))
    >>> X, codes, weights = validate_fit(model, X, ["owl", "cat", "owl"])
    >>> model.classes_.tolist(), codes.device
    (['cat', 'owl'], array_api_strict.Device('device1'))
    """
    _check_estimator(estimator, "validate_fit(self, X, y)")
    check_flag("reset", reset)
    tags, given = tags_of(estimator), X
    if y is None and tags.target_tags.required:
        validate_data(estimator, X, None, reset=False)  # for scikit-learn's own error
    X = _checked_X(estimator, X, reset, check_params)
    place, dtype = locate(X), _dtype_of(X)
    if not reset and is_classifier(estimator):
        _check_same_classes(estimator, classes)
        classes = getattr(estimator, "classes_", classes)
    elif classes is not None:
        classes = np.unique(labels_on_host(classes, "classes"))

    if tags.target_tags.required:
        y = _checked_y(estimator, y)
        check_consistent_length(range(X.shape[0]), range(y.shape[0]))
        if is_classifier(estimator):
            if locate(y) is HOST:
                check_classification_targets(y)
            classes, y = move_labels_to(place, y, classes=classes)
            check_classification_targets(np.resize(classes, 2 * len(classes)))
        else:
            y = move(y, place, "y", dtype if _is_float(dtype) else None)
    sample_weight = _checked_weights(sample_weight, X)

    if reset:
        named = given if hasattr(given, "columns") else X
        validate_data(estimator, named, skip_check_array=True)
    if is_classifier(estimator) and (reset or not hasattr(estimator, "classes_")):
        estimator.classes_ = classes
    return X, y, sample_weight


def validate_predict(
    estimator: Any, X: Any, *attributes: str, **check_params: Any
) -> Any:
    """Validate X against a fitted estimator, and put fitted arrays beside it.

    This is for ``predict``, ``transform`` and the like. The estimator is not changed.

    Parameters
    ----------
    estimator : estimator
        The estimator, which must be fitted.
    X : array-like of shape (n_samples, n_features)
        The data, on any device. It stays there.
    *attributes : str
        The names of the fitted arrays that the method needs.
    **check_params
        Passed to :func:`sklearn.utils.check_array` for X.

    Returns
    -------
    X, *arrays : array or tuple of arrays
        X alone if no name was given. Otherwise X, and then each array on its device.
        The floats among them have one dtype, the widest of theirs that the device has.

    See Also
    --------
    validate_fit : The call for the top of ``fit``.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_device_follow import validate_predict
    >>> model = Ridge().fit([[0.0], [1.0]], [0.0, 1.0])
    >>> X = xp.ones((3, 1), device=xp.Device("device1"))
    >>> X, coef = validate_predict(model, X, "coef_")
    >>> (X @ coef).device
    array_api_strict.Device('device1')
    """
    _check_estimator(estimator, "validate_predict(self, X)")
    for name in attributes:
        if not isinstance(name, str):
            raise TypeError(
                f"attributes must be names, not {name!r:.60}. Call it as "
                "validate_predict(self, X, 'coef_')."
            )
    check_is_fitted(estimator, list(attributes) or None)
    X = _checked_X(estimator, X, False, check_params)
    if not attributes:
        return X
    place = locate(X)
    names = "X", *attributes
    arrays = [X, *(move(getattr(estimator, n), place, n) for n in attributes)]
    dtypes = list(map(_dtype_of, arrays))
    widest = max(filter(_is_float, dtypes), key=lambda d: DTYPES[d].size, default=None)
    return tuple(
        move(array, place, name, widest) if _is_float(dtype) else array
        for name, array, dtype in zip(names, arrays, dtypes, strict=True)
    )


def decode_labels(X_ref: Any, codes: Any, classes: Any) -> Any:
    """Turn codes back into labels, beside a reference if its device can hold them.

    Parameters
    ----------
    X_ref : array-like or Placement
        The reference, usually the X that ``predict`` was given.
    codes : array of integers
        Each label's index in ``classes``, on any device.
    classes : array-like of shape (n_classes,)
        The labels, usually ``classes_``.

    Returns
    -------
    labels : array of the shape of ``codes``
        Beside ``X_ref``. Labels that its device cannot hold exactly, such as strings,
        are a NumPy array.

    See Also
    --------
    move_labels_to : Turns labels into codes.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn_device_follow import decode_labels
    >>> codes = xp.asarray([1, 0], device=xp.Device("device1"))
    >>> decode_labels(codes, codes, ["cat", "owl"]).tolist()
    ['owl', 'cat']
    >>> decode_labels(codes, codes, [-1, 1]).device
    array_api_strict.Device('device1')
    """
    place = placement_of(X_ref)
    classes = labels_on_host(classes, "classes")
    codes = move(codes, placement_of(codes), "codes")
    dtype = _dtype_of(codes)
    if not dtype.startswith(("int", "uint", "bool")) or classes.ndim != 1:
        raise ValueError(
            f"codes must be integers and classes must be 1-D, but codes has dtype "
            f"{dtype} and classes has shape {classes.shape}. Call it as "
            "decode_labels(X, codes, self.classes_)."
        )
    if dtype not in ("int32", "int64"):  # the only index dtypes that all libraries take
        codes = move(codes, locate(codes), "codes", "int64")
    labels = labels_at(classes, codes, place)
    return (
        move(labels, place, "predictions") if fits_exactly(classes, place) else labels
    )


def default_score(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Return a classifier's accuracy or a regressor's R², wherever the data is.

    The ``score`` that an estimator inherits reads the predictions with NumPy, which
    fails on a GPU. Write ``score = default_score`` in the class to use this instead.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier or regressor.
    X : array-like of shape (n_samples, n_features)
        The data, on any device. It stays there.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The true targets, anywhere.
    sample_weight : array-like of shape (n_samples,), default=None
        The weights, anywhere.

    Returns
    -------
    score : float
        The score, computed on the host.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn_device_follow import default_score
    >>> model = DummyClassifier().fit([[0.0]], [1])
    >>> y = xp.asarray([1, 0], device=xp.Device("device1"))
    >>> default_score(model, [[0.0], [1.0]], y)
    0.5
    """
    _check_estimator(estimator, "default_score(self, X, y)")
    if not (is_classifier(estimator) or is_regressor(estimator)):
        raise TypeError(
            f"estimator must be a classifier or a regressor, but the tags of "
            f"{type(estimator).__name__} say neither. Inherit from ClassifierMixin or "
            "RegressorMixin, or write its score yourself."
        )
    metric = accuracy_score if is_classifier(estimator) else r2_score
    given = {"y": y, "predictions": estimator.predict(X), "weights": sample_weight}
    y, predicted, weights = (move(v, HOST, name) for name, v in given.items())
    with _checks_at(HOST):
        return float(metric(y, predicted, sample_weight=weights))


def _check_estimator(estimator: Any, usage: str) -> None:
    if not is_estimator(estimator):
        raise TypeError(
            f"estimator must be an estimator instance, not {estimator!r:.60}. It comes "
            f"first: {usage}."
        )


@contextmanager
def _checks_at(place: Placement) -> Iterator[None]:
    """Open a block in which scikit-learn's checks leave an array in this place."""
    context = CallContext(CONTEXT.get(), suspended=True, dispatch=place is not HOST)
    with DISPATCH_IN_CALLS.held(), context:
        yield


def _dtype_of(array: Any) -> str:
    return dtype_of(array) or dtype_name(getattr(array, "dtype", "object"))


def _is_float(dtype: str) -> bool:
    return dtype in DTYPES and DTYPES[dtype].kind == "f"


def _as_array(value: Any, name: str) -> Any:
    """Make one array of device data. Host data is left for scikit-learn to read."""
    place = locate_items(value) if isinstance(value, list | tuple) else locate(value)
    if place is HOST:
        return value
    return move(value, HOST if is_sparse(value) else place, name)


def _checked_X(estimator: Any, X: Any, reset: bool, options: dict[str, Any]) -> Any:
    X = _as_array(X, "X")
    place = locate(X)
    finite = "allow-nan" if tags_of(estimator).input_tags.allow_nan else True
    dtype: Any = [np.float64, np.float32]
    if place is not HOST:
        refuse_complex(_dtype_of(X))
        dtype = None
        if "dtype" not in options:
            is_single = _is_float(_dtype_of(X)) and in_numpy(_dtype_of(X)) == "float32"
            X = move(X, place, "X", "float32" if is_single else "float64")
        if options.keys() <= {"ensure_all_finite"}:
            checked = without_names(estimator) if reset else estimator  # a copy
            finite = options.get("ensure_all_finite", finite)
            validate_X(checked, X, finite=finite, reset=reset)
            return X
    options = {"dtype": dtype, "ensure_all_finite": finite, **options}
    with _checks_at(place):
        if reset:
            return check_array(X, estimator=estimator, input_name="X", **options)
        return validate_data(estimator, X, reset=False, **options)


def _checked_y(estimator: Any, y: Any) -> Any:
    y = _as_array(y, "y")
    dtype = None if is_classifier(estimator) or locate(y) is not HOST else "numeric"
    with _checks_at(locate(y)):
        y = check_array(
            y, ensure_2d=False, dtype=dtype, input_name="y", estimator=estimator
        )
        if not tags_of(estimator).target_tags.multi_output:
            y = column_or_1d(y, warn=True)
    return y


def _checked_weights(weights: Any, X: Any) -> Any:
    place, dtype = locate(X), _dtype_of(X)
    dtype = dtype if _is_float(dtype) else "float64"
    weights = _as_array(weights, "sample_weight")
    if isinstance(weights, numbers.Number | None):  # they are made where X is
        with _checks_at(HOST):
            (weight,) = checked_weights(weights, range(1))
        dtype = getattr(place.xp, nearest_dtype(place, dtype))
        return place.xp.full(
            X.shape[0], float(weight), dtype=dtype, device=place.device
        )
    if locate(weights) is HOST:  # and are checked there, so as not to wait for a device
        with _checks_at(HOST):
            weights = checked_weights(weights, range(X.shape[0]))
    else:
        weights = move(weights, place, "sample_weight", dtype)
        with _checks_at(place):
            weights = checked_weights(weights, X, weights.dtype)
    return move(weights, place, "sample_weight", dtype)


def _check_same_classes(estimator: Any, classes: Any) -> None:
    if classes is not None and hasattr(estimator, "classes_"):
        known = labels_on_host(estimator.classes_, "classes_")
        if not np.array_equal(np.unique(labels_on_host(classes, "classes")), known):
            raise ValueError(
                f"classes={classes!r:.60} is not the same as at the first call, which "
                f"gave {known!r:.60}. Pass the same classes, or none."
            )
