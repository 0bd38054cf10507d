"""Fit from a summary, and compare all that happens with scikit-learn on NumPy."""

import functools
import warnings

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, clone

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms._batches import (
    Batches,
    padded_rows_of,
)
from sklearn_device_follow._accelerate._algorithms._specs import Fit, find_fit


def batches(X, place, batch_size=None):
    read = functools.partial(padded_rows_of, sdf.move_to(place, X))
    sizes = {"shape": X.shape, "batch_size": batch_size or len(X)}
    return Batches(place, place, read=read, dtype=X.dtype.name, **sizes)


def fit_beside(estimator, X, y=None, method="fit", **arguments):
    """Fit on a ``Batches``, with no other route to fall back on."""
    fit = find_fit(estimator, method, X.shape, arguments)
    assert isinstance(fit, Fit), fit
    fit.run(estimator, X, y=y, **arguments)
    return estimator


def outcome(call):
    """Return a call's result or error, and its warnings other than NumPy's."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
        except (ValueError, TypeError, NotImplementedError) as error:
            result = error
    kept = [w for w in caught if w.category is not RuntimeWarning]
    return result, {(w.category, str(w.message)[:60]) for w in kept}


def assert_fits_alike(estimator, X, y, arguments, place, batch_size=None, tol=1e-6):
    want, warned = outcome(lambda: clone(estimator).fit(X, y, **arguments))
    rows = batches(X, place, batch_size)
    got, warns = outcome(lambda: fit_beside(clone(estimator), rows, y, **arguments))
    if isinstance(want, Exception) or isinstance(got, Exception):
        assert type(got) is type(want)
        assert str(got).splitlines()[0] in str(want)  # which may be a search's report
    else:
        assert warns == warned
        assert_same_model(got, want, tol)


def assert_same_model(got, want, tol=1e-6):
    assert vars(got).keys() == vars(want).keys()
    for name, value in vars(want).items():
        if name not in want.get_params():
            _assert_same(getattr(got, name), value, name, tol, want)


def _assert_same(got, want, name, tol, model):
    if isinstance(want, BaseEstimator):
        assert_same_model(got, want, tol)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), name
        for pair in zip(got, want, strict=True):
            _assert_same(*pair, name, tol, model)
    elif getattr(getattr(want, "dtype", None), "names", None):  # HDBSCAN's tree
        for field in want.dtype.names:
            _assert_same(got[field], want[field], name, tol, model)
    elif type(want).__name__.endswith(("Loss", "LossIdentity", "Tree")):
        assert type(got) is type(want)
    elif scipy.sparse.issparse(want):
        _assert_same(got.toarray(), want.toarray(), name, tol, model)
    elif np.asarray(want).dtype.kind == "f":
        if isinstance(want, np.ndarray | np.generic):
            assert np.asarray(got).dtype == want.dtype, name
        assert np.shape(got) == np.shape(want), name
        if (
            name in ("rotations_", "scalings_")
            and np.ndim(want) == 2
            and _rounding_gives_signs(model)
        ):
            got = got * np.sign(np.sum(got * want, axis=0))
        scale = np.max(np.abs(want), where=np.isfinite(want), initial=0)
        # These are small differences of large sums.
        if name in ("dual_gap_", "noise_variance_", "shrinkage_"):
            scale = max(scale, 1)
        np.testing.assert_allclose(got, want, 0, tol * float(scale), err_msg=name)
    elif name != "n_iter_" or tol <= 1e-6:
        assert np.asarray(got).dtype == np.asarray(want).dtype, name
        assert repr(np.asarray(got).tolist()) == repr(np.asarray(want).tolist()), name


def _rounding_gives_signs(model):
    """Tell whether even the order of the rows changes scikit-learn's signs."""
    floor = getattr(model, "reg_param", np.nan)  # the variance in a null direction
    return model.solver == "eigen" or np.isclose(np.min(model.scalings_), floor)
