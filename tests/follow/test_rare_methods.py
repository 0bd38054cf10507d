"""Public methods whose arrays are not called X, or that take no data at all."""

import inspect
from types import FunctionType

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.cluster import SpectralCoclustering
from sklearn.covariance import EmpiricalCovariance, MinCovDet
from sklearn.feature_extraction import DictVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM
from sklearn.utils import all_estimators

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._sklearn_compat.patch_targets import function_in
from tests.follow.catalogue import as_seen_on
from tests.helpers import HOST, assert_same, classification, since, tolerance

X, CODES, _ = classification()
NAMES = np.array(["b", "a", "c"])[CODES]


def test_every_method_that_could_take_an_array_is_followed(switch):
    unfollowed = {  # a patch is no function
        name
        for _, cls in all_estimators()
        for name in dir(cls)
        if name[0] != "_" and not name.startswith("set_")
        if type(method := function_in(inspect.getattr_static(cls, name)))
        is FunctionType
        if len(inspect.signature(method).parameters) > 1
    }
    assert unfollowed == {  # these take text, a flag or a single number
        "dbscan_clustering",
        "decode",
        "get_feature_names_out",
        "get_indices",
        "get_params",
        "get_shape",
        "get_support",
    }


@pytest.mark.parametrize(
    ("estimator", "method", "array"),
    [
        (MinCovDet(random_state=0), "correct_covariance", X),
        (MinCovDet(random_state=0), "reweight_covariance", X),
        (EmpiricalCovariance(), "error_norm", np.eye(5)),
        (BernoulliRBM(3, random_state=0), "gibbs", X),
        (
            GaussianProcessRegressor(RBF(), alpha=0.1, optimizer=None),
            "log_marginal_likelihood",
            np.array([0.5]),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_array_under_another_name(estimator, method, array, place, follow):
    reference = clone(estimator).fit(as_seen_on(place, X), CODES)
    expected = getattr(reference, method)(as_seen_on(place, array))
    with sdf.config_context(host_fallback="allow"):
        model = follow(clone(estimator)).fit(sdf.move_to(place, X), CODES)
    result = getattr(model, method)(sdf.move_to(place, array))
    assert_same(result, expected, place, tolerance(place))


def test_submatrix(place, follow):
    reference = SpectralCoclustering(2, random_state=0).fit(abs(X))
    model = follow(clone(reference)).fit(abs(X))
    result = model.get_submatrix(1, sdf.move_to(place, X))
    assert_same(result, reference.get_submatrix(1, X), HOST)


def test_restrict(place, follow):
    model = follow(DictVectorizer()).fit([{"a": 1, "b": 2, "c": 3}])
    assert model.restrict(sdf.move_to(place, [True, False, True])) is model
    assert model.feature_names_ == ["a", "c"]


def test_sparsify_takes_the_model_to_the_host(place, follow):
    X_device = sdf.move_to(place, X)
    with sdf.config_context(host_fallback="allow"):
        model = follow(LogisticRegression()).fit(X_device, NAMES)
        expected = model.predict(X), model.predict_proba(X)
        assert model.sparsify() is model
    assert scipy.sparse.issparse(model.coef_)
    assert sdf.placement_of(model.intercept_) == HOST
    result = model.predict(X_device), model.predict_proba(X_device)
    assert_same(result, expected, place, tolerance(place))
    assert_same(model.densify().predict(X), expected[0], HOST)


@since("1.9", "LogisticRegression on a device")
def test_sparsify_is_a_fallback(device1, follow):
    X_device = sdf.move_to(device1, X)
    model = follow(LogisticRegression()).fit(X_device, NAMES)
    coef = model.coef_
    with pytest.raises(sdf.DeviceTransferError, match="sparse coefficients"):
        model.sparsify()
    assert model.coef_ is coef
    with sdf.config_context(host_fallback="warn"):
        with pytest.warns(sdf.HostFallbackWarning, match="sparse coefficients"):
            model.sparsify()
