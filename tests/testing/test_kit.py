"""The checks catch what they are meant to, and the plugin does as it says."""

import numpy as np
import pytest
from array_api_compat import array_namespace
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge

import sklearn_device_follow as sdf
from sklearn_device_follow import testing
from tests.helpers import HOST, need


class Slope(RegressorMixin, BaseEstimator):
    """Least squares on the first column, with a choice of mistakes."""

    def __init__(self, mistake=None):
        self.mistake = mistake

    def fit(self, X, y, sample_weight=None):
        xp = array_namespace(X)
        if self.mistake != "y":
            y = sdf.move_to(X, y, dtype=X.dtype)
        if self.mistake != "weights":
            sample_weight = sdf.move_to(X, sample_weight, dtype=X.dtype)
        device = None if self.mistake == "device" else sdf.placement_of(X).device
        dtype = xp.float64 if self.mistake == "float64" else X.dtype
        x = X[:, 0] * xp.ones(X.shape[0], dtype=dtype, device=device)
        self.slope_ = xp.sum(sample_weight * x * y) / xp.sum(sample_weight * x * x)
        return self

    def predict(self, X):
        result = X[:, 0] * self.slope_
        if self.mistake == "value" and not isinstance(X, np.ndarray):
            return result * 1.01
        return sdf.move_to(HOST, result) if self.mistake == "place" else result

    def score(self, X, y):
        return float(self.slope_)


@testing.parametrize_with_devices([Slope()])
def test_a_correct_estimator_passes(estimator, check):
    check(estimator)


@testing.parametrize_with_devices(
    [sdf.MoveTo("numpy")],
    expected_failures=dict.fromkeys(testing.DEVICES[1:-1], "it leaves X's device"),
)
def test_expected_failures(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_a_wrapped_estimator_passes():
    model = sdf.FollowXTransformer(Ridge(solver="svd"))
    testing.check_y_follows_X(model, devices=["strict-device1", "strict-no_float64"])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("y", "Slope.fit failed with X on"),
        ("weights", "Slope.fit failed with X on"),
        ("device", "X on array_api_strict/device1.*different devices"),
        ("float64", "X on array_api_strict/no_float64.*float64"),
        ("value", "(?s)Slope.predict failed.*Not equal"),
        ("place", "Slope.predict failed.*result is on numpy/cpu"),
    ],
)
def test_mistakes_are_caught_even_under_the_switch(mistake, message, switch):
    with pytest.raises(AssertionError, match=message):
        testing.check_y_follows_X(
            Slope(mistake), devices=["strict-device1", "strict-no_float64"]
        )


def test_the_default_devices_catch_a_mistake():
    with pytest.raises(AssertionError, match="no_float64"):
        testing.check_y_follows_X(Slope("float64"))


def test_a_check_of_nothing_is_an_error():
    with pytest.raises(ValueError, match="nothing would be checked"):
        testing.check_y_follows_X(Slope(), devices=[])
    with pytest.raises(ValueError, match="not a test device"):
        testing.check_y_follows_X(Slope(), devices=["gpu"])
    with pytest.raises(ValueError, match="needs max_bytes or max_transfers"):
        testing.transfer_budget().__enter__()


@pytest.mark.parametrize("limit", [{"max_bytes": 15}, {"max_transfers": 1}])
def test_budget(limit, transfer_budget, device1):
    with transfer_budget(**limit):
        sdf.move_to(device1, [1.0])
    with pytest.raises(AssertionError, match=r"(?s)Over the budget.*Total: 2"):
        with transfer_budget(**limit):
            sdf.move_to(device1, [1.0], [2.0])


def missing_device():
    return "torch-mps" if testing.present_devices(["torch-cuda"]) else "torch-cuda"


@pytest.mark.parametrize("options", [[], ["-n1", "--require-device=sim-0"]])
def test_plugin_in_another_project(pytester, options, torch):
    need("sim-0" if options else "strict-device1")
    pytester.makepyfile("""
        import pytest
        from sklearn_device_follow import move_to, placement_of
        from sklearn_device_follow.testing import get_device

        def test_each(placement):
            assert placement_of(move_to(placement, [1])) == placement

        @pytest.mark.transfer_budget(max_bytes=4)
        def test_over_budget():
            move_to(get_device("device1"), [1.0])
    """)
    result = pytester.runpytest_subprocess("--require-device=numpy,device1", *options)
    present = [n for n in testing.present_devices() if not n.startswith("sim-")]
    result.assert_outcomes(passed=len(present) + 3 * bool(options), failed=1)
    report = result.stdout.str()
    assert report.count(f"{missing_device()} is missing: ") == 1
    assert report.count("sim-1 is missing: ") == (not options)


def test_a_required_device_that_is_missing_fails_the_run(pytester):
    pytester.makepyfile("def test_nothing(): pass")
    result = pytester.runpytest_subprocess("--require-device", missing_device())
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*--require-device: {missing_device()} is missing*"])


def test_the_plugin_costs_nothing_until_used(pytester):
    pytester.makepyfile("""
        import sys, pytest

        @pytest.fixture
        def placement():
            return "the project's own"

        def test_idle(placement):
            assert placement == "the project's own"
            assert "_sklearn_device_follow_pytest" in sys.modules
            assert not {"sklearn", "sklearn_device_follow"} & sys.modules.keys()
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
