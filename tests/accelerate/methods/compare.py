"""Run a method on a device and in NumPy, and compare the two."""

import pickle

import numpy as np
from sklearn.base import is_classifier

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate import _algorithms
from sklearn_device_follow._arrays._dtypes import dtype_on
from tests.helpers import dtype_of, host


def run(model, method, X, **arguments):
    with sdf.config_context(array_api_dispatch=True):
        return _algorithms.run(model, method, X, arguments)


def in_numpy(model, method, X, **arguments):
    with np.errstate(divide="ignore"):
        result = getattr(model, method)(X.copy(), **arguments)
    if method == "predict" and is_classifier(model):
        return np.searchsorted(model.classes_, result)
    return result


def assert_equal(got, want, place, tol):
    if isinstance(want, tuple):
        for pair in zip(got, want, strict=True):
            assert_equal(*pair, place, tol)
    elif isinstance(want, float | np.floating):
        assert isinstance(got, float)
        np.testing.assert_allclose(got, want, rtol=tol)
    else:
        assert sdf.placement_of(got) == place
        available = place._backend.dtypes(place.device)
        assert dtype_of(got) == dtype_on(available, want.dtype.name)
        assert tuple(got.shape) == want.shape
        if want.dtype.kind == "f":
            scale = float(np.max(np.abs(want), where=np.isfinite(want), initial=0))
            np.testing.assert_allclose(host(got), want, rtol=0, atol=tol * scale)
        else:
            np.testing.assert_array_equal(host(got), want)


def check(model, method, X, place, tol=1e-4, **arguments):
    """Assert that a call gives NumPy's values, shape and dtype, and leaves X alone."""
    assert _algorithms.supports(model, method, arguments)
    X_there = sdf.move_to(place, X, copy=True)
    before = pickle.dumps(model)
    got = run(model, method, X_there, **arguments)
    assert pickle.dumps(model) == before
    assert got is not X_there
    want = in_numpy(model, method, X, **arguments)
    try:
        assert_equal(got, want, place, tol)
    except AssertionError as error:
        error.add_note(f"{model}.{method} of {X.dtype} on {place}")
        raise
    np.testing.assert_array_equal(host(X_there), X)
