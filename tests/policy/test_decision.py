"""The decision, as a table of facts and outcomes. Nothing here is fitted."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import FunctionTransformer, Normalizer
from sklearn.utils._array_api import get_namespace

import sklearn_device_follow as sdf
from sklearn_device_follow._policy._decision import decide, last_resorts
from sklearn_device_follow._policy._facts import Data, Facts, Route
from sklearn_device_follow._policy._kinds import is_third_party, owner_of
from sklearn_device_follow.testing import present_devices
from tests.helpers import HOST, need


class Unknown(ClassifierMixin, TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def transform(self, X):
        return X


class AsksForNamespace(Unknown):
    def fit(self, X, y):
        get_namespace(X)


class Tagged(Unknown):
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        return tags


class TaggedForest(ExtraTreesRegressor):
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        return tags


class OwnFit(Lasso):
    def fit(self, X, y):
        return super().fit(X, y)


class ReadsLabels(GaussianNB):
    def _partial_fit(self, X, y, *args, **kwargs):
        return super()._partial_fit(X, y, *args, **kwargs)


def subclass(cls, **declaration):
    made = type("Sub", (cls,), {})
    return sdf.register_estimator(made, **declaration) if declaration else made


def facts(estimator, method="fit", device="strict-device1", X=None, **others):
    place = need(device)
    owner = owner_of(type(estimator), method)
    data = Data(place, **{"dtype": "float64", "shape": (100, 5), **(X or {})})
    if "fitted_device" in others:
        others["fitted_device"] = need(others["fitted_device"])
    return Facts(estimator, method, owner, is_third_party(owner), data, **others)


ON_HOST = {"fitted_device": "numpy"}
JAX = {"device": "jax-cpu1"}
# The estimator, the other facts, the outcome, and a part of the reason.
TABLE = [
    (Ridge(), {"device": "numpy"}, "host", "X is on the host"),
    (Ridge(), {}, "device", "supports it"),
    (Ridge(solver="lsqr"), {}, "fallback", 'for solver="lsqr"'),
    (Ridge(), JAX, "fallback", "assigns into arrays"),
    (Ridge(), {"device": "dask"}, "fallback", "lazy arrays"),
    (Ridge(), {"X": {"sparse": True}}, "fallback", "X is sparse"),
    (Ridge(), {"X": {"dtype": "complex128"}}, "host", "complex"),
    (Ridge(), {"failure": "TypeError: no"}, "fallback", "TypeError: no"),
    (Lasso(), {}, "fallback", "tags declare no"),
    (LogisticRegression(solver="saga"), {}, "fallback", 'for solver="saga"'),
    (LogisticRegression(), {"needs_codes": True}, "device", "supports it"),
    (PCA(), JAX, "fallback", "assigns into arrays"),
    (PCA(), {**JAX, "X": {"shape": (20, 5)}}, "device", "supports it"),
    (Normalizer(), {**JAX, "method": "fit_transform"}, "parts", "transform"),
    (
        PCA().set_output(transform="pandas"),
        {"method": "fit_transform", "X": {"frame": True}},
        "fallback",
        "data frame",
    ),
    # What has been fitted.
    (Lasso(), {"method": "predict", **ON_HOST}, "host", "fitted on the host"),
    (Lasso(), {"method": "predict", "follows_X": True, **ON_HOST}, "copy", "follows X"),
    (
        Lasso(),
        {"method": "predict", "follows_X": True, "X": {"on_host": True}, **ON_HOST},
        "host",
        "both on the host",
    ),
    (
        Ridge(),
        {"method": "predict", "device": "numpy", "fitted_device": "strict-device1"},
        "device",
        "supports it",
    ),
    (Ridge(), {"method": "score"}, "parts", "other methods"),
    # An inherited method is scikit-learn's, whatever the subclass declares.
    (subclass(Ridge)(), {}, "device", "supports it"),
    (subclass(ExtraTreesRegressor)(), {}, "fallback", "tags declare no"),
    (TaggedForest(), {}, "fallback", "tags declare no"),
    (subclass(Lasso, runs_on="device")(), {}, "fallback", "tags declare no"),
    (subclass(Ridge, runs_on="host")(), {}, "fallback", "registered"),
    # Third-party code.
    (OwnFit(), {}, "as it is", "declares nothing"),
    (Unknown(), {}, "as it is", "declares nothing"),
    (Unknown(), {"method": "fit_transform"}, "parts", "other methods"),
    (AsksForNamespace(), {}, "device", "declares nothing"),
    (Tagged(), {"needs_codes": True}, "device", "its tags declare array"),
    (subclass(Unknown, runs_on="device")(), {}, "device", "registered"),
    (subclass(Unknown, labels="codes")(), {}, "codes", "registered"),
    (subclass(Unknown, runs_on="host")(), {}, "fallback", "registered"),
    (FunctionTransformer(np.log), {}, "device", "its function is tried"),
    # Third-party code that scikit-learn would show codes to.
    (ReadsLabels(), {}, "device", "supports it"),
    (ReadsLabels(), {"needs_codes": True}, "fallback", "_partial_fit would see"),
    (RidgeClassifierCV(scoring=max), {"needs_codes": True}, "fallback", "its scorer"),
]


def outcome(decision):
    if decision.route is not Route.METHOD:
        return "parts" if decision.route is Route.PARTS else "copy"
    if decision.place is HOST:
        return "fallback" if decision.fallback else "host"
    return "codes" if decision.codes else "device" if decision.dispatch else "as it is"


@pytest.mark.parametrize(("estimator", "given", "expected", "reason"), TABLE)
def test_table(estimator, given, expected, reason):
    before = dict(vars(estimator))
    decision = decide(facts(estimator, **given))
    assert outcome(decision) == expected
    assert reason in decision.reason
    assert vars(estimator) == before


@pytest.mark.parametrize("device", present_devices(["sim-0", "torch-cuda", "cupy"]))
def test_a_cpu_tensor_foretells_a_gpu(device):
    for estimator, given, _, _ in TABLE:
        if not given.keys() & {"device", "fitted_device"}:
            cpu, gpu = (
                decide(facts(estimator, device=name, **given))
                for name in ("torch-cpu", device)
            )
            assert (outcome(cpu), cpu[1:]) == (outcome(gpu), gpu[1:])


def test_last_resorts_come_in_order_of_harm():
    call = facts(Unknown(), needs_codes=True)
    assert list(map(outcome, last_resorts(call, decide(call)))) == ["device", "codes"]
    call = facts(Lasso())
    assert last_resorts(call, decide(call)) == []


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"cls": Ridge()}, TypeError, r"cls must be.*type\(estimator\)"),
        ({"cls": Ridge, "runs_on": "gpu"}, ValueError, "runs_on must be one of"),
        ({"cls": Ridge, "labels": True}, ValueError, "labels must be one of"),
        ({"cls": Ridge, "runs_on": "host", "labels": "codes"}, ValueError, "needs"),
    ],
)
def test_a_bad_declaration_changes_nothing(arguments, error, message):
    with pytest.raises(error, match=message):
        sdf.register_estimator(**arguments)
    assert outcome(decide(facts(Ridge()))) == "device"
