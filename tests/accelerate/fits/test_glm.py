"""Logistic and Poisson regression take the steps of scikit-learn's solver."""

import threading

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.helpers import assert_same, classification, has_dtype, need, offloaded

X, CODES, WEIGHTS = classification()
NAMES = np.array(["owl", "cat", "eel"])[CODES]
CASES = {
    "binary": (LogisticRegression(), NAMES == "owl", None),
    "multinomial": (LogisticRegression(C=0.1, fit_intercept=False), NAMES, WEIGHTS),
    "class weights": (LogisticRegression(class_weight={"cat": 3}), NAMES, WEIGHTS),
    "poisson": (PoissonRegressor(alpha=0.1), CODES * 2, WEIGHTS),
}
pytestmark = pytest.mark.usefixtures("switch")


@pytest.mark.filterwarnings("ignore:.*C.* deprecated:FutureWarning")  # from 1.10 on
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("working_memory", [1024, 0.0005])
def test_the_model_is_scikit_learns(case, place, working_memory):
    model, y, weights = CASES[case]
    theirs = clone(model).fit(X, y, weights)
    with sdf.config_context(working_memory=working_memory):
        ours = clone(model).fit(sdf.move_to(place, X), y, weights)
    is_wide = has_dtype(place, "float64")
    for name in "coef_", "intercept_", *["n_iter_"] * is_wide:
        assert_same(
            getattr(ours, name), getattr(theirs, name), tol=1e-9 if is_wide else 5e-3
        )
    assert_same(ours.predict(X), theirs.predict(X), tol=5e-3)


def test_y_crosses_once_and_an_evaluation_is_one_move_each_way():
    there = sdf.move_to(need("sim-0"), X)
    with sdf.config_context(fitted_attributes="host"), sdf.record_transfers() as log:
        with SimulatedAccelerator() as sim:
            LogisticRegression().fit(there, NAMES)
    names = [transfer.name for transfer in log]
    assert names.count("y") == 1
    assert names.count("the model") + 1 == names.count("a summary of X")
    assert sim.n_syncs == len(log)


def test_warm_starts_warnings_and_errors_are_scikit_learns():
    def train():
        model = LogisticRegression(max_iter=2, warm_start=True)
        for _ in range(2):
            with pytest.warns(ConvergenceWarning):
                model.fit(X, NAMES)
        with pytest.raises(ValueError, match="at least 2 classes"):
            LogisticRegression().fit(X, np.zeros(len(X)))
        with pytest.raises(ValueError, match="out of the valid range"):
            PoissonRegressor().fit(X, -CODES)
        with pytest.raises(ValueError, match="y contains NaN"):
            PoissonRegressor().fit(X, CODES * np.nan)
        return model.coef_

    expected = train()
    with offloaded("strict-device1"):
        np.testing.assert_allclose(train(), expected)


def test_a_fit_in_another_thread_keeps_its_own_loss():
    from sklearn_device_follow._accelerate._algorithms._sklearn_fits import redirected

    model = LogisticRegression()
    thread = threading.Thread(target=model.fit, args=(X, CODES))
    path = "linear_model._linear_loss.LinearModelLoss.loss_gradient"
    ours = redirected({path: lambda *args: pytest.fail("the other thread came here")})
    with pytest.raises(ArithmeticError, match="does not call our version"), ours:
        _ = thread.start(), thread.join()
    np.testing.assert_array_equal(model.coef_, clone(model).fit(X, CODES).coef_)
