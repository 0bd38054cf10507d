"""The decision, as a table of facts and outcomes. Nothing here is fitted."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import (
    HuberRegressor,
    Lasso,
    LogisticRegression,
    Ridge,
    RidgeClassifierCV,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    PowerTransformer,
    StandardScaler,
)
from sklearn.utils._array_api import get_namespace

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._batch_sizes import Code, batching_of
from sklearn_device_follow._accelerate._choice import offer_retry
from sklearn_device_follow._follow._policy._decision import (
    after_lack_of_memory,
    decide,
    with_dispatch,
)
from sklearn_device_follow._follow._policy._facts import Data, Facts, Route
from sklearn_device_follow._follow._policy._kinds import is_third_party, owner_of
from sklearn_device_follow._follow._policy._precision import PrecisionError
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
WIDE = {"X": {"shape": (5, 100)}}
SQUARE = {"X": {"shape": (5, 5)}}
OFFLOADED = {"offloaded": True, "X": {"shape": (10**5, 100)}}
JAX = {"device": "jax-cpu1"}
# The estimator, the other facts, the outcome, and a part of the reason.
TABLE = [
    (Ridge(), {"device": "numpy"}, "host", "X is on the host"),
    (Ridge(), {}, "fit", "the host solves"),
    (Ridge(), JAX, "fit", "the host solves"),
    (Ridge(), {**JAX, **WIDE}, "fit", "the host solves"),
    (Ridge(), SQUARE, "device", "supports it"),
    (Ridge(), {**JAX, **SQUARE}, "fallback", "too few rows"),
    (Ridge(solver="sag"), {}, "fallback", 'for solver="sag"'),
    (Ridge(), {"device": "dask"}, "fallback", "lazy arrays"),
    (Ridge(), {"X": {"sparse": True}}, "fallback", "X is sparse"),
    (Ridge(), {"X": {"dtype": "complex128"}}, "host", "complex"),
    (Ridge(), {"failure": "TypeError: no"}, "fallback", "TypeError: no"),
    (HuberRegressor(), {}, "fallback", "no device version"),
    (LogisticRegression(solver="saga"), {}, "fallback", 'for solver="saga"'),
    (LogisticRegression(), {"needs_codes": True}, "fit", "the host solves"),
    (Ridge(), {**SQUARE, "device": "strict-no_float64"}, "fallback", "in float64"),
    (
        PCA(),
        {**JAX, "X": {"shape": (5, 5), "dtype": "float32"}},
        "device",
        "supports it",
    ),
    (PCA(), {"method": "fit_transform"}, "parts", "the host solves"),
    (Normalizer(), {**JAX, "method": "fit_transform"}, "parts", "the host solves"),
    (
        PCA().set_output(transform="pandas"),
        {"method": "fit_transform", "X": {"frame": True}},
        "fallback",
        "data frame",
    ),
    # What has been fitted.
    (
        ExtraTreesRegressor(),
        {"method": "predict", **ON_HOST},
        "host",
        "no device version",
    ),
    (Lasso(), {"method": "predict", **ON_HOST}, "ours", "follows X"),
    (
        Lasso(),
        {"method": "predict", "X": {"on_host": True}, **ON_HOST},
        "host",
        "both on the host",
    ),
    (
        PowerTransformer(),
        {"method": "transform", "X": {"wants_gradient": True}, **ON_HOST},
        "fallback",
        "gradient of X is cut",
    ),
    (
        Ridge(),
        {"method": "predict", "device": "numpy", "fitted_device": "strict-device1"},
        "device",
        "supports it",
    ),
    # Host data, with a device to offload to.
    (Ridge(), OFFLOADED, "fit", "the host solves"),
    (
        Ridge(),
        {"offloaded": True},
        "host",
        "too quick",
    ),
    (Ridge(), {**OFFLOADED, "overwrites": True}, "host", "in place"),
    (StandardScaler(), OFFLOADED, "host", "as long as the device saves"),
    (
        StandardScaler(),
        {**OFFLOADED, "later_steps": ((PCA(), "fit"),)},
        "fit",
        "solves",
    ),
    (ExtraTreesRegressor(), OFFLOADED, "host", "no device version"),
    (Unknown(), OFFLOADED, "host", "expects host data"),
    (Ridge(), {"method": "score"}, "parts", "other methods"),
    # An inherited method is scikit-learn's, whatever the subclass declares.
    (subclass(LogisticRegression)(), {}, "fit", "the host solves"),
    (subclass(ExtraTreesRegressor)(), {}, "fallback", "no device version"),
    (TaggedForest(), {}, "fallback", "no device version"),
    (subclass(HuberRegressor, runs_on="device")(), {}, "fallback", "no device version"),
    (subclass(Ridge, runs_on="host")(), {}, "fallback", "registered"),
    # Third-party code.
    (OwnFit(), {}, "as it is", "declares nothing"),
    (Unknown(), {}, "as it is", "declares nothing"),
    (Unknown(), {"method": "fit_transform"}, "parts", "other methods"),
    (AsksForNamespace(), {}, "as it is", "declares nothing"),
    (Tagged(), {"needs_codes": True}, "device", "declares support"),
    (subclass(Unknown, runs_on="device")(), {}, "device", "registered"),
    (subclass(Unknown, labels="codes")(), {}, "codes", "registered"),
    (subclass(Unknown, runs_on="host")(), {}, "fallback", "registered"),
    (FunctionTransformer(np.log), {}, "device", "its function is tried"),
    # Third-party code that scikit-learn would call.
    (ReadsLabels(), {}, "fallback", "_partial_fit would get"),
    (subclass(ReadsLabels, runs_on="device")(), {}, "device", "supports it"),
    (RidgeClassifierCV(scoring=max), {"needs_codes": True}, "fallback", "its scorer"),
]


def outcome(decision):
    if decision.offer is not None:
        return {Code.OUR_FIT: "fit", Code.OUR_METHOD: "ours"}[decision.offer.code]
    if decision.route is not Route.METHOD:
        return decision.route.name.lower()
    if decision.place is HOST:
        return "fallback" if decision.fallback else "host"
    return "codes" if decision.codes else "device" if decision.dispatch else "as it is"


@pytest.mark.parametrize(("estimator", "given", "expected", "reason"), TABLE)
def test_table(estimator, given, expected, reason):
    before = dict(vars(estimator))
    given, target = dict(given), None
    if given.pop("offloaded", False):
        given["device"], target = "numpy", need("strict-device1")
    with sdf.config_context(offload_to=target):
        decision = decide(facts(estimator, **given))
    assert outcome(decision) == expected
    assert reason in decision.reason
    assert vars(estimator) == before


@pytest.mark.parametrize("device", present_devices(["sim-0", "torch-cuda", "cupy"]))
def test_a_cpu_tensor_foretells_a_gpu(device):
    for estimator, given, _, _ in TABLE:
        # Offloading gains less on a CPU.
        if not given.keys() & {"device", "fitted_device", "offloaded"}:
            cpu, gpu = (
                decide(facts(estimator, device=name, **given))
                for name in ("torch-cpu", device)
            )
            assert outcome(cpu) == outcome(gpu)
            assert batching_of(cpu) == batching_of(gpu)
            assert cpu._replace(offer=None)[1:] == gpu._replace(offer=None)[1:]


@pytest.mark.parametrize(
    ("dtype", "device", "compute", "is_narrowed"),
    [
        ("float64", "strict-device1", "float64", False),
        ("float32", "strict-device1", "float32", False),
        ("int32", "strict-device1", "float64", False),
        ("float64", "strict-no_float64", "float32", True),
        ("float32", "strict-no_float64", "float32", False),
    ],
)
def test_the_decision_holds_the_dtype(dtype, device, compute, is_narrowed):
    decision = decide(facts(LogisticRegression(), device=device, X={"dtype": dtype}))
    assert decision.dtypes.compute == compute
    assert decision.dtypes.narrowed == is_narrowed


def test_batches_are_halved_down_to_one_row_and_then_fall_back(monkeypatch):
    call = facts(Ridge(), X={"arrived": False})
    monkeypatch.setattr(call.X.place._backend, "_free_bytes", lambda _: 2000, False)
    decision, sizes = decide(call), []
    while decision is not None:
        assert batching_of(decision).streams
        sizes.append(batching_of(decision).batch_size)
        last, decision = decision, offer_retry(call, None, decision, MemoryError())
    decision = after_lack_of_memory(call, last)
    assert sizes == [26, 13, 7, 4, 2, 1]
    assert decision.fallback
    assert "2,000 bytes are free" in decision.reason


def test_dispatch_is_what_is_left_for_undeclared_code():
    call = facts(Unknown(), needs_codes=True)
    assert outcome(with_dispatch(call, decide(call))) == "device"


def test_sklearns_own_fit_follows_ours_only_if_there_is_one():
    error = PrecisionError("float32 is not enough")
    for estimator, expected in (Ridge(), "device"), (Lasso(), None):
        call = facts(estimator)
        retry = offer_retry(call, None, decide(call), error)
        assert (retry and outcome(retry)) == expected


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
    assert outcome(decide(facts(Ridge()))) == "fit"
