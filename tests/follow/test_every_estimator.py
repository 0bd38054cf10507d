"""Each of scikit-learn's estimators, through each method, against NumPy."""

import functools
import itertools
import pickle
import warnings

import pytest

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import present_devices
from tests.follow.catalogue import (
    CASES,
    DEVICE_CASES,
    as_seen_on,
    build,
    computes,
    data_for,
    exercise,
)
from tests.helpers import (
    ACCELERATE,
    GPUS,
    HOST,
    MAIN_DEVICES,
    assert_same,
    has_dtype,
    need,
    need_device_code,
    tolerance,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Class PassiveAggressive:FutureWarning"),
]

WRITABLE_GPUS = [name for name in GPUS if name != "jax-gpu"]


@functools.cache
def reference(case, place=HOST):
    with sdf.config_context(y_follows_X=False):
        X, y, keywords = data_for(build(case))
        return exercise(lambda: build(case), as_seen_on(place, X), y, keywords)[1]


def run_on(place, case, follow=lambda estimator: estimator):
    def to_device(X):
        return sdf.move_to(place, X)

    return exercise(lambda: follow(build(case)), *data_for(build(case)), to_device)


def expected_on(place, case):
    return reference(
        case, HOST if has_dtype(place, "float64") else need("strict-no_float64")
    )


@pytest.mark.parametrize("case", sorted({*CASES} - {*DEVICE_CASES}))
def test_estimators_of_the_host(case, device1):
    with sdf.config_context(host_fallback="allow"):
        compare(run_on(device1, case, sdf.FollowXTransformer)[1], device1, case)


@pytest.mark.parametrize(
    ("case", "device"),
    [
        *itertools.product(DEVICE_CASES, MAIN_DEVICES),
        # It is slow, and the workflows run the meta-estimators on it.
        *itertools.product(filter(computes, DEVICE_CASES), present_devices(["sim-0"])),
    ],
)
def test_estimators_with_device_code(case, device):
    by_switch = (DEVICE_CASES.index(case) + len(device)) % 2 == 0
    wrap = (lambda estimator: estimator) if by_switch else sdf.FollowXTransformer
    with sdf.config_context(y_follows_X=by_switch, host_fallback="allow"):
        compare(run_on(need(device), case, wrap)[1], need(device), case)


def as_subclass(estimator):
    estimator.__class__ = type(type(estimator).__name__, (type(estimator),), {})
    return estimator


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "device", present_devices(["torch-cpu", "strict-device1", "jax-cpu1"])
)
def test_an_empty_subclass(case, device):
    place = need(device)
    X, y, _ = data_for(build(case))
    with sdf.config_context(y_follows_X=True, host_fallback="allow"):
        compare(run_on(place, case, as_subclass)[1], place, case)
    X = sdf.move_to(place, X)
    plans = [sdf.explain(e, X, y) for e in (build(case), as_subclass(build(case)))]
    assert [row.placement for row in plans[0]] == [row.placement for row in plans[1]]


def compare(results, place, case):
    expected = expected_on(place, case)
    assert results.keys() == expected.keys()
    for method, result in results.items():
        where = None if "get_" in method else place  # these are given no X
        where = (
            HOST if method in ("classes_", "cost_complexity_pruning_path") else where
        )
        try:
            assert_same(result, expected[method], where, 10 * tolerance(place))
        except AssertionError as error:
            raise AssertionError(f"{method}: {error}") from None


@pytest.mark.parametrize(
    "device",
    present_devices(["strict-no_x64", "jax-mesh", "torch-lazy", "dpnp", "dask"]),
)
@pytest.mark.parametrize(
    "case",
    [
        "GaussianMixture-random",
        "GridSearchCV",
        "LogisticRegression",
        "FeatureUnion",
        "KMeans",
    ],
)
def test_less_usual_devices(case, device, switch):
    with sdf.config_context(host_fallback="allow"):
        compare(run_on(need(device), case)[1], need(device), case)


@pytest.mark.parametrize("case", CASES)
def test_host_X_with_targets_on_a_device(case, device1, switch):
    X, y, keywords = data_for(build(case))
    keywords = {name: sdf.move_to(device1, value) for name, value in keywords.items()}
    _, results = exercise(lambda: build(case), X, sdf.move_to(device1, y), keywords)
    assert_same(results, reference(case), HOST)


@pytest.mark.parametrize("case", CASES)
def test_host_results_are_bit_for_bit(case, switch):
    model, results = run_on(HOST, case)
    assert_same(results, reference(case), tol=0)
    assert b"device_follow" not in pickle.dumps(model)


@pytest.mark.parametrize("case", CASES)
def test_moved_estimator_answers_the_same(case):
    device = need("torch-cpu")
    X, _, _ = data_for(build(case))
    with sdf.config_context(y_follows_X=True, host_fallback="allow"):
        fitted, _ = run_on(device, case)
    served = sdf.move_estimator_to(HOST, fitted)
    assert b"torch" not in pickle.dumps(served)
    sent = sdf.move_estimator_to(need("strict-device1"), served)
    expected = reference(case)
    with warnings.catch_warnings(action="ignore"):
        for method in expected.keys() & {"predict", "predict_proba", "transform"}:
            on_host = getattr(served, method)(X)
            unsigned = method == "transform" and case.startswith("LinearDiscriminant")
            assert_same(
                abs(on_host) if unsigned else on_host, expected[method], HOST, 1e-5
            )
            with sdf.config_context(y_follows_X=True, host_fallback="allow"):
                result = getattr(sent, method)(sdf.move_to(need("strict-device1"), X))
            assert_same(result, on_host, need("strict-device1"), 1e-5)


@pytest.mark.parametrize(
    "case",
    [
        "Ridge",
        "LogisticRegression",
        "LinearDiscriminantAnalysis",
        "GaussianNB",
        "PoissonRegressor",
        "PCA",
        "StandardScaler",
        "MinMaxScaler",
        "Pipeline",
        "ColumnTransformer",
        "FeatureUnion",
        "GridSearchCV",
        "HalvingGridSearchCV",
        "CalibratedClassifierCV",
        "TunedThresholdClassifierCV",
        "VotingClassifier",
        "StackingRegressor",
        "OneVsRestClassifier",
        "MultiOutputRegressor",
        "TransformedTargetRegressor",
    ],
)
@pytest.mark.parametrize("wrap", [sdf.FollowXTransformer, as_subclass])
@pytest.mark.parametrize(  # not JAX, whose arrays scikit-learn cannot assign into
    "device", [*present_devices(["strict-no_float64", "torch-cpu"]), *WRITABLE_GPUS]
)
def test_stays_on_the_device(case, device, wrap, switch):
    need_device_code(build(case))
    if device == "strict-no_float64" and not ACCELERATE:
        pytest.skip("scikit-learn's own scalers need float64")
    place = need(device)
    X, _, _ = data_for(build(case))
    with sdf.record_transfers() as log:
        _, results = run_on(place, case, wrap)
    assert results
    downloads = [t for t in log if t.target == "numpy/cpu" and t.shape == X.shape]
    assert not downloads, log
