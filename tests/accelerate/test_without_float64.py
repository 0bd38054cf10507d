"""Our fits keep float64 data on a device that lacks it, if float32 is enough."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import (
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import assert_close, present_devices
from tests.follow.dtypes.test_values import TIMES
from tests.helpers import (
    HOST,
    classification,
    need,
)

pytestmark = pytest.mark.usefixtures("switch")
YEARS = np.random.default_rng(0).integers(2000, 2021, (50_000, 1)).astype("float32")


@pytest.fixture(params=present_devices(["strict-no_float64", "sim-no_float64"]))
def narrow(request):
    return need(request.param)


@pytest.mark.parametrize("method", ["fit", "fit_transform", "partial_fit"])
def test_years_are_not_taken_for_a_constant(method, narrow):
    constant, gaps = np.full_like(YEARS, 2010.1), np.where(YEARS == 2003, np.nan, YEARS)
    X = np.c_[YEARS, constant, gaps]
    expected, scaler = StandardScaler().fit(X), StandardScaler()
    for batch in np.split(X, 5 if method == "partial_fit" else 1):
        result = getattr(scaler, method)(sdf.move_to(narrow, batch))
    assert expected.scale_[:2] == pytest.approx([6.05, 1], abs=0.02)
    assert_close(scaler.scale_, expected.scale_, place=narrow)
    assert_close(scaler.mean_, expected.mean_, place=narrow, tol=1e-6)
    if method == "fit_transform":
        assert_close(result, expected.transform(X), place=narrow)


def test_a_bad_batch_leaves_the_scaler_as_it_was(narrow):
    scaler = StandardScaler().fit(sdf.move_to(narrow, YEARS[:50]))
    with pytest.raises(ValueError, match="infinity"):
        scaler.partial_fit(sdf.move_to(narrow, np.float32([[np.inf], [2000]])))
    assert_close(scaler.mean_, YEARS[:50].mean(axis=0))


def test_timestamps_go_to_the_host_with_a_reason(narrow):
    X, y = sdf.move_to(narrow, TIMES), (TIMES[:, 0] - TIMES[:, 1]) / 8
    message = "X is too far from zero.*float32\\. .*Subtract each column's offset"
    with pytest.raises(sdf.DeviceTransferError, match=message):
        Ridge(solver="svd").fit(X, y)
    with sdf.config_context(host_fallback="warn"):
        with pytest.warns(sdf.HostFallbackWarning, match=message):
            model = Ridge(solver="svd").fit(X, y)
    assert_close(model.predict(X), Ridge().fit(TIMES, y).predict(TIMES), place=narrow)

    centred = sdf.move_to(narrow, TIMES - TIMES.min())
    assert_close(Ridge(solver="svd").fit(centred, y).coef_, model.coef_, tol=1e-5)


def test_timestamps_as_targets_are_not_rounded_silently(narrow):
    X = sdf.move_to(narrow, classification()[0])
    got, want = (Ridge().fit(rows, TIMES[:, 0]) for rows in (X, classification()[0]))
    assert_close(got.coef_, want.coef_, tol=1e-3)
    with pytest.raises(sdf.DeviceTransferError, match="the detail of y"):
        PoissonRegressor().fit(sdf.move_to(narrow, TIMES % 7), TIMES[:, 0])


def test_large_integers_that_spread_widely_stay_on_the_device(narrow):
    X = (classification()[0] * 1e8).astype(int) + 1
    scaled = StandardScaler().fit_transform(sdf.move_to(narrow, X))
    assert_close(scaled, StandardScaler().fit_transform(X), place=narrow)


def test_one_step_on_the_host_does_not_take_the_next_there(narrow):
    pipeline = make_pipeline(StandardScaler(), StandardScaler())
    with sdf.config_context(host_fallback="allow"), sdf.profile() as report:
        pipeline.fit(sdf.move_to(narrow, TIMES))
    assert [row.placement for row in report] == [HOST, narrow]


@pytest.mark.parametrize(
    "model",
    [Ridge(solver="svd"), LinearDiscriminantAnalysis(), LogisticRegression()],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("device", present_devices(["sim-no_float64", "torch-mps"]))
def test_float16_stays_on_a_device_without_float64(model, device):
    X, y, _ = classification()
    X, place = X.astype("float16"), need(device)
    fitted = clone(model).fit(sdf.move_to(place, X), y)
    assert_close(fitted.coef_, clone(model).fit(X, y).coef_, place=place, tol=1e-2)
