"""Compare an estimator on each device with itself on NumPy."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.datasets import make_blobs
from sklearn.utils.validation import has_fit_parameter

from .._arrays._move import move
from .._arrays._placement import HOST, Placement, locate
from .._policy._kinds import tags_of
from .._settings import config_context
from ._devices import DEVICES, available_devices, get_device

_METHODS = ("predict", "predict_proba", "decision_function", "transform")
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
) -> None:
    """Check that an estimator works wherever X is, with ``y`` and weights elsewhere.

    For X on each device, a clone is fitted with ``y`` and ``sample_weight`` on each
    device present. Its predictions, transforms and score must be those that it gives
    on NumPy, and the arrays must be beside X. The estimator gets no help: the switch
    is off, there is no fallback, and scikit-learn's dispatch is on.

    Parameters
    ----------
    estimator : estimator
        The estimator. Any ``random_state`` of ``None`` is set to 0 in the clones.
    devices : list of str, default=None
        The devices for X, each of which must be present. By default, all that are,
        except Dask.
    X, y : array-like, default=None
        Numeric data to use instead of the built-in 60 rows.
    tol : float, default=None
        See :func:`assert_close`.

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
    present = available_devices()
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
    with config_context(array_api_dispatch=True, **settings):
        expected = dict(_results(estimator, X, y, weights))
        for place in places:
            for elsewhere in present.values():
                step = "fit"
                try:
                    targets = (
                        move(y, elsewhere, "y"),
                        move(weights, elsewhere, "weights"),
                    )
                    results = _results(estimator, move(X, place, "X"), *targets)
                    for step in expected:
                        _, result = next(results)
                        if step != "fit":
                            where = None if step == "score" else place
                            limit = tol or _tolerance(place, elsewhere)
                            assert_close(result, expected[step], place=where, tol=limit)
                except Exception as error:
                    raise AssertionError(
                        f"{type(estimator).__name__}.{step} failed with X on {place} "
                        f"and y on {elsewhere}. {type(error).__name__}: {error}"
                    ) from error


def _tolerance(*places: Placement) -> float | None:
    narrow = any("float64" not in p._backend.dtypes(p.device) for p in places)
    return 1e-3 if narrow else None


def _data_for(estimator: Any) -> tuple[Any, Any]:
    tags = tags_of(estimator)
    binary = tags.classifier_tags is not None and not tags.classifier_tags.multi_class
    X, labels = make_blobs(60, n_features=4, centers=2 if binary else 3, random_state=0)
    X = (X - X.min(axis=0)) / X.std(axis=0)
    if tags.estimator_type == "classifier":
        return X, labels
    return X, 1 + X @ np.arange(1, 5) / 10 + labels


def _results(estimator: Any, X: Any, y: Any, weights: Any) -> Iterator[tuple[str, Any]]:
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
            yield name, getattr(model, name)(X)
    # A score inherited from a mixin is scikit-learn's metric on `predict`, done above.
    mixins = ClassifierMixin.score, RegressorMixin.score
    if hasattr(model, "score") and getattr(type(model), "score", None) not in mixins:
        yield "score", float(model.score(X, y))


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
