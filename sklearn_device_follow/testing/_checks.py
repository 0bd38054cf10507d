"""Compare an estimator on each device with itself on NumPy."""

import math
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.datasets import make_blobs
from sklearn.utils.validation import has_fit_parameter

from .._arrays._config import check_flag
from .._arrays._move import move
from .._arrays._placement import HOST, Placement, has_float64, locate
from .._arrays._transfers._observers import Observer
from .._arrays._utils._reversible import NOTHING
from .._arrays._watch import observing
from .._follow._policy._kinds import tags_of
from .._follow._settings import config_context
from ._devices import DEVICES, available_devices, get_device

_METHODS = ("predict", "predict_proba", "decision_function", "transform")
_INDEXERS = {"argmax", "argmin", "argsort", "nonzero", "searchsorted"}
# Dask lacks much of the standard, so it holds y but is not asked to hold X.
_FOR_X = tuple(name for name in DEVICES if name != "dask")


def assert_close(
    actual: Any,
    expected: Any,
    *,
    place: Placement | None = None,
    tol: float | None = None,
) -> None:
    """Assert that an array has the expected values, and is in the expected place.

    Parameters
    ----------
    actual, expected : array-like
        Arrays of any library and device.
    place : Placement, default=None
        Where ``actual`` must be, if that matters.
    tol : float, default=None
        The error allowed in floats, relative to the largest expected value. By default
        1e-6 if both are float64, and otherwise 1e-3. Other dtypes must be equal.

    Examples
    --------
    >>> from sklearn_device_follow import move_to
    >>> from sklearn_device_follow.testing import assert_close, get_device
    >>> device = get_device("strict-no_float64")
    >>> assert_close(move_to(device, [0.1, 0.2]), [0.1, 0.2], place=device)
    """
    if place is not None and locate(actual) is not place:
        raise AssertionError(f"The result is on {locate(actual)}, not on {place}.")
    got, want = (
        np.asarray(move(a, HOST, "result", warn=False)) for a in (actual, expected)
    )
    if got.shape != want.shape:
        raise AssertionError(f"The result has shape {got.shape}, not {want.shape}.")
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want)
        return
    if tol is None:
        tol = 1e-6 if got.dtype == want.dtype == np.float64 else 1e-3
    scale = np.max(np.abs(want), where=np.isfinite(want), initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=tol * scale)


def check_y_follows_X(
    estimator: Any,
    *,
    devices: Iterable[str] | None = None,
    X: Any = None,
    y: Any = None,
    tol: float | None = None,
    strict: bool = False,
) -> None:
    """Check that an estimator works wherever X is, with ``y`` and weights elsewhere.

    For X on each device, a clone is fitted with ``y`` and ``sample_weight`` on each
    device present. Its predictions, transforms and score must be those that it gives
    on NumPy, and the arrays must be beside X. The estimator gets no help: the switch
    is off, there is no fallback, and scikit-learn's dispatch is on, unless the check
    is strict.

    Parameters
    ----------
    estimator : estimator
        The estimator. Any ``random_state`` of ``None`` is set to 0 in the clones.
    devices : list of str, default=None
        The devices for X, each of which must be present. By default, all that are,
        except Dask, and except ``strict-no_x64`` for an estimator that calls ``argmin``
        or the like, which array-api-strict cannot run there.
    X, y : array-like, default=None
        Numeric data to use instead of the built-in 60 rows.
    tol : float, default=None
        See :func:`assert_close`.
    strict : bool, default=False
        With ``True``, the estimator runs as its users run it: without dispatch. It must
        then also score with an inherited ``score``, take string labels if it is a
        classifier, predict on another device than that of its fit, and never copy X to
        the host.

    Raises
    ------
    AssertionError
        For the first case that fails, with both devices named.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_device_follow import FollowXTransformer
    >>> from sklearn_device_follow.testing import check_y_follows_X
    >>> model = FollowXTransformer(Ridge(solver="svd"))
    >>> check_y_follows_X(model, devices=["strict-device1", "strict-no_float64"])
    """
    check_flag("strict", strict)
    present = available_devices()
    is_default = devices is None
    if devices is None:
        # On any other device, these mistakes can pass unnoticed.
        get_device("strict-device1")
        devices = [name for name in _FOR_X if name in present]
    places = [get_device(name) for name in devices]
    if not places:
        raise ValueError("devices is empty, so nothing would be checked. Name one.")
    if X is None:
        if y is not None:
            raise ValueError("y was given without X. Pass both, or neither.")
        X, y = _data_for(estimator)
    X, y = move(X, HOST, "X"), move(y, HOST, "y")
    weights = None
    if has_fit_parameter(estimator, "sample_weight"):
        weights = 1.0 + np.arange(len(X)) % 3

    settings: dict[str, Any] = {"y_follows_X": False, "host_fallback": "raise"}
    with config_context(array_api_dispatch=not strict, **settings):
        check = _Check(estimator, X, y, weights, tol, strict)
        if is_default and _cannot_index(check, present.get("strict-no_x64")):
            places.remove(present["strict-no_x64"])
        for place in places:
            for elsewhere in present.values():
                check.run(place, targets=elsewhere)
            for other in dict.fromkeys([HOST, *places]) if strict else ():
                check.run(place, later=other)
        if strict and tags_of(estimator).estimator_type == "classifier" and y.ndim == 1:
            classes, codes = np.unique(y, return_inverse=True)
            names = np.array([f"class {i:06}" for i in range(len(classes))])[codes]
            with _blamed(estimator, "fit", "string labels on the host"):
                check = _Check(estimator, X, names, weights, tol, strict)
            for place in places:
                check.run(place)


@contextmanager
def _blamed(estimator: Any, method: str, case: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AssertionError(
            f"{type(estimator).__name__}.{method} failed with {case}. "
            f"{type(error).__name__}: {error}"
        ) from error


class _Check:
    """An estimator with its data, and the results that it gives on NumPy."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, weights: Any, tol: Any, strict: bool
    ) -> None:
        self._estimator, self._tol, self._strict = estimator, tol, strict
        self._data = X, y, weights
        self._expected = dict(_results(estimator, X, y, weights, X, strict))

    def run(
        self, place: Placement, targets: Placement = HOST, later: Any = None
    ) -> None:
        """Fit with X in a place, and use the model there or in a ``later`` place."""
        X, y, weights = self._data
        later = later or place
        is_text = y is not None and y.dtype.kind == "U"
        case = f"X on {place} and {'string labels' if is_text else 'y'} on {targets}"
        if later is not place:
            case += f" in the fit, and then X on {later}"
        with _blamed(self._estimator, "fit", case):
            results = _results(
                self._estimator,
                move(X, place, "X"),
                move(y, targets, "y"),
                move(weights, targets, "weights"),
                move(X, later, "X"),
                self._strict,
            )
        tol = self._tol or _tolerance(place, targets, later)
        watched = self._strict and targets is HOST and later is place is not HOST
        for method, expected in self._expected.items():
            guard = _X_kept_on(place, X) if watched and method != "score" else NOTHING
            with _blamed(self._estimator, method, case):
                with guard:
                    _, result = next(results)
                # A transform's output may stay where the model is.
                anywhere = (method == "transform" and later is not place) or (
                    method == "predict" and is_text
                )
                # A score near 0 is compared on a scale of 1.
                if method == "score":
                    assert_close([float(result), 1], [float(expected), 1], tol=tol)
                elif method != "fit":
                    where = None if anywhere else later
                    assert_close(result, expected, place=where, tol=tol)


def _cannot_index(check: _Check, place: Placement | None) -> bool:
    """Tell whether a check fails on a device without int64 by no fault of its own.

    In array-api-strict 2.6, the functions that return indices make int64 even there,
    and then raise. Delete this once they use the device's own integers.
    """
    try:
        if place is not None:
            check.run(place)
    except AssertionError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        names = {frame.name for frame in traceback.extract_tb(cause.__traceback__)}
        return "does not support dtype" in str(cause) and bool(names & _INDEXERS)
    return False


@contextmanager
def _X_kept_on(place: Placement, X: Any) -> Iterator[None]:
    """Fail a block that takes as much as X off its device, at once or in pieces."""
    recorder = Observer()
    with warnings.catch_warnings():  # of libraries that cannot be watched
        warnings.filterwarnings("ignore", "Transfers made directly through")
        with observing(recorder):
            yield
    pieces = [
        transfer
        for transfer in recorder.transfers
        if transfer.origin == str(place)
        and ("float" in transfer.dtype or X.dtype.kind != "f")
        and _is_of_X(transfer.shape, X)
    ]
    if sum(math.prod(transfer.shape) for transfer in pieces) >= X.size:
        raise AssertionError(
            f"It copied X to {pieces[0].target}, at {pieces[0].caller}. Compute on X's "
            "device, with placement_of(X).xp."
        )


def _is_of_X(shape: tuple[int, ...], X: Any) -> bool:
    """Tell X, a column or a batch of rows from a solver's gradients, by the shape."""
    is_batch = shape[1:] == X.shape[1:] and len(shape) > 1 and shape[0] > X.shape[1]
    return is_batch or math.prod(shape) in (len(X), X.size)


def _tolerance(*places: Placement) -> float | None:
    narrow = not all(map(has_float64, places))
    return 1e-3 if narrow else None


def _data_for(estimator: Any) -> tuple[Any, Any]:
    tags = tags_of(estimator)
    binary = tags.classifier_tags is not None and not tags.classifier_tags.multi_class
    X, labels = make_blobs(60, n_features=4, centers=2 if binary else 3, random_state=0)
    X = (X - X.min(axis=0)) / X.std(axis=0)
    if tags.estimator_type == "classifier":
        return X, labels
    return X, 1 + X @ np.arange(1, 5) / 10 + labels


def _results(
    estimator: Any, X: Any, y: Any, weights: Any, later_X: Any, strict: bool
) -> Iterator[tuple[str, Any]]:
    model = clone(estimator)
    unseeded = {
        name: 0
        for name, value in model.get_params().items()
        if name.endswith("random_state") and value is None
    }
    extra = {} if weights is None else {"sample_weight": weights}
    yield "fit", model.set_params(**unseeded).fit(X, y, **extra)
    for name in _METHODS:
        if hasattr(model, name):
            yield name, getattr(model, name)(later_X)
    # A score inherited from a mixin is scikit-learn's metric on `predict`, done above.
    mixins = ClassifierMixin.score, RegressorMixin.score
    is_inherited = getattr(type(model), "score", None) in mixins
    if hasattr(model, "score") and (strict or not is_inherited):
        yield "score", float(model.score(later_X, y))


def parametrize_with_devices(
    estimators: Iterable[Any],
    *,
    expected_failures: Mapping[str, str] | None = None,
    **options: Any,
) -> Callable[[Any], Any]:
    """Make a pytest test of :func:`check_y_follows_X` for each estimator and device.

    A device that is missing is skipped, with the reason.

    Parameters
    ----------
    estimators : list of estimators
        The estimators to check.
    expected_failures : dict, default=None
        Names of devices on which the check must fail, each with the reason.
    **options
        Passed to :func:`check_y_follows_X`.

    Returns
    -------
    decorator : callable
        For a test with the arguments ``estimator`` and ``check``.

    Examples
    --------
    >>> from sklearn.preprocessing import MinMaxScaler
    >>> from sklearn_device_follow.testing import parametrize_with_devices
    >>> @parametrize_with_devices([MinMaxScaler()])
    ... def test_devices(estimator, check):
    ...     check(estimator)
    """
    from _sklearn_device_follow_pytest import parametrize_checks

    failures = dict(expected_failures or {})
    if unknown := failures.keys() - _FOR_X:
        raise ValueError(
            f"expected_failures names {sorted(unknown)}, which are not among {_FOR_X}."
        )
    return parametrize_checks(list(estimators), _FOR_X, failures, options)
