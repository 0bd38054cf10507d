"""A fit is not kept if scikit-learn has stopped calling a helper that we replace."""

import pytest
from sklearn import linear_model
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor, _linear_loss
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import LocalOutlierFactor

import sklearn_device_follow as sdf
from tests.helpers import HOST, assert_same, classification, offloaded

X, y, _ = classification()
PLAIN_LOSS = _linear_loss.LinearModelLoss.loss_gradient


class OwnLoss(_linear_loss.LinearModelLoss):
    loss_gradient = PLAIN_LOSS


def assert_falls_back(model, attribute):
    expected = getattr(clone(model).fit(X, y), attribute)
    with offloaded("offload-cpu"), sdf.profile() as report:
        found = getattr(model.fit(X, y), attribute)
    assert_same(found, expected, tol=0)
    assert report[-1].placement is HOST
    assert "does not call our version" in report[-1].reason


@pytest.mark.parametrize(
    ("module", "model"),
    [
        (linear_model._logistic, LogisticRegression()),
        (linear_model._glm.glm, PoissonRegressor()),
    ],
    ids=["logistic", "poisson"],
)
def test_a_loss_of_its_own(module, model, monkeypatch):
    monkeypatch.setattr(module, "LinearModelLoss", OwnLoss)
    assert_falls_back(model, "coef_")


@pytest.mark.parametrize(
    ("model", "method", "attribute"),
    [
        (GaussianMixture(2, random_state=0), "_e_step", "means_"),
        (LocalOutlierFactor(), "kneighbors", "negative_outlier_factor_"),
    ],
    ids=["mixture", "outliers"],
)
def test_a_method_that_is_looked_up_on_the_class(model, method, attribute, monkeypatch):
    own = getattr(type(model), method)
    bound = property(lambda self: own.__get__(self))  # which outranks the instance's
    monkeypatch.setattr(type(model), method, bound, raising=False)
    expected = getattr(clone(model).fit(X), attribute)
    with offloaded("offload-cpu"), sdf.profile() as report:
        assert_same(getattr(model.fit(X), attribute), expected, tol=0)
    assert report[-1].placement is HOST
