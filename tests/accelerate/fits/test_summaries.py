"""The summaries themselves: their accuracy, and that any split of X gives the same."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_device_follow._accelerate._algorithms._summaries._columns import (
    column_extremes,
    column_moments,
)
from sklearn_device_follow._accelerate._algorithms._summaries._factor import factors
from sklearn_device_follow._accelerate._algorithms._summaries._order import (
    column_quantiles,
)
from sklearn_device_follow._follow._policy._precision import PrecisionError
from tests.accelerate.fits.compare import batches
from tests.helpers import need

RNG = np.random.default_rng(0)


@given(
    seed=st.integers(0, 1000),
    n_rows=st.integers(1, 1500),
    n_batches=st.integers(1, 7),
    n_values=st.sampled_from([2, 9, 10**6]),
    share_missing=st.sampled_from([0, 0.3, 0.98]),
)
@settings(max_examples=30)
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_quantiles(seed, n_rows, n_batches, n_values, share_missing):
    rng = np.random.default_rng(seed)
    X = rng.integers(n_values, size=(n_rows, 3)) * 1.0
    X[:, 0].sort()
    X[rng.random(X.shape) < share_missing] = np.nan
    quantiles = (0.0, float(rng.random()), 0.5, 1.0)
    rows = batches(X, need("strict-device1"), -(-n_rows // n_batches))
    found = column_quantiles(rows, quantiles, np.nan)
    np.testing.assert_allclose(found, np.nanquantile(X, quantiles, axis=0), 1e-12)


@pytest.mark.parametrize(("dtype", "smallest"), [("float64", 1e-12), ("float32", 1e-5)])
@pytest.mark.parametrize("batch_size", [None, 700, 3])
def test_the_factor_keeps_small_singular_values(dtype, smallest, batch_size, device1):
    left = np.linalg.qr(RNG.normal(size=(2000 if batch_size != 3 else 90, 6)))[0]
    right = np.linalg.qr(RNG.normal(size=(6, 6)))[0]
    X = (left * np.geomspace(1, smallest, 6) @ right).astype(dtype)
    (factor,) = factors(batches(X, device1, batch_size))
    want = np.linalg.svdvals(X - X.mean(axis=0, dtype=float))
    np.testing.assert_allclose(np.linalg.svdvals(factor.root), want, rtol=2e-3)


@pytest.mark.parametrize("scale", [1e-30, 1e-18, 1e25])
def test_the_factor_of_values_whose_squares_leave_float32(scale):
    X = (RNG.normal(size=(500, 3)) * [scale, 1, scale]).astype("float32")
    y = X[:, :1] * 2.0
    (factor,) = factors(batches(X, need("strict-no_float64")), y * 1.0)
    want = np.cov(np.c_[X, y].astype(float).T, bias=True)
    deviations = np.sqrt(np.diag(want))
    error = (factor.covariance() - want) / np.outer(deviations, deviations)
    assert np.abs(error).max() < 1e-5


def test_a_constant_column_has_no_variance_at_all():
    X, weights = np.c_[np.full(999, 0.1), RNG.random(999)], RNG.random(999)
    rows = batches(X.astype("float32"), need("strict-no_float64"), 100)
    assert column_moments(rows, weights)[0].variance[0] == 0
    assert not factors(rows, None, weights)[0].root[:, 0].any()


@pytest.mark.parametrize(
    "summarise",
    [column_moments, column_extremes, factors],
)
def test_integers_that_float32_blurs_are_refused(summarise):
    X = 1_700_000_000 + RNG.integers(50, size=(99, 2))
    with pytest.raises(PrecisionError, match="too far from zero"):
        summarise(batches(X, need("strict-no_float64")))


def test_the_cache_tells_targets_and_weights_apart(device1):
    rows, (a, b) = batches(RNG.random((50, 2)), device1), RNG.random((2, 50, 1))
    first = factors(rows, a)
    assert factors(rows, a.copy()) is first
    assert factors(rows, b)[0].mean[-1] == pytest.approx(b.mean())
    weighted = factors(rows, a, b[:, 0])
    assert weighted[0].weight == pytest.approx(b.sum())
