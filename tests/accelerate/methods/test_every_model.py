"""Each method of each covered class, against NumPy."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.utils import get_tags

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms import (
    supports,
    transform_equals_fit_transform,
)
from tests.accelerate.methods.models import METHODS
from tests.helpers import assert_same, has_dtype, host, need

from .compare import assert_equal, check, in_numpy, run
from .models import CLASSES, MODELS, X_TEST, calls, fitted, training_data

every_model = pytest.mark.parametrize("name", MODELS)
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@every_model
def test_equals_numpy(name, place):
    model = fitted(name)
    for method, X in calls(model, X_TEST):
        assert supports(MODELS[name], method)
        check(model, method, X, place, 1e-9 if has_dtype(place, "float64") else 1e-4)


@pytest.mark.parametrize(
    "name", [n for n, m in MODELS.items() if is_classifier(m) and "priors" not in n]
)
def test_two_classes(name, device1):
    model = fitted(name, n_classes=2)
    for method, X in calls(model, X_TEST):
        check(model, method, X, device1, 1e-7)


@every_model
@pytest.mark.parametrize("fit_dtype", ["float32", "float64"])
def test_dtypes(name, fit_dtype):
    place, model = need("torch-cpu"), fitted(name, fit_dtype)
    for dtype in "bool", "int64", "uint8", "float16", "float32", "float64":
        for method, X in calls(model, X_TEST):
            X = X > 2 if dtype == "bool" else X.astype(dtype)
            is_integer = X.dtype.kind != "f"
            if "Mixture" in name and is_integer:
                continue  # has a test of its own
            is_kmeans = isinstance(model, KMeans | MiniBatchKMeans)
            if is_kmeans and (dtype == "float32") != (fit_dtype == "float32"):
                method = "transform"  # NumPy's other methods refuse a mixture
            if is_integer and "Neighbors" in name:
                X = np.ones_like(X)  # so that no two neighbours tie
            check(model, method, X, place, 2e-2 if dtype == "float16" else 2e-4)


@every_model
def test_bfloat16_counts_as_float32(name, torch):
    model = fitted(name, "float32")
    for method, X in calls(model, X_TEST):
        X = torch.asarray(X).to(torch.bfloat16)
        want = in_numpy(model, method, X.float().numpy())
        assert_equal(run(model, method, X), want, sdf.placement_of(X), 2e-4)


@every_model
def test_gradients(name, torch):
    model = fitted(name)
    for method, X in calls(model, X_TEST[:2]):
        X = torch.tensor(X, requires_grad=True)
        result = run(model, method, X)
        is_constant = name.startswith("Binarizer") or (
            name.startswith("KNeighbors") and "distance" not in name
        )
        if not isinstance(result, torch.Tensor) or not result.is_floating_point():
            continue
        if is_constant or not result.isfinite().all():
            continue
        (gradient,) = torch.autograd.grad((result**2).sum(), X)
        step = np.random.default_rng(0).normal(size=X.shape) * 1e-6
        up, down = (in_numpy(model, method, host(X) + s) ** 2 for s in (step, -step))
        slope = (gradient.numpy() * step).sum()
        assert slope == pytest.approx((up - down).sum() / 2, rel=1e-3, abs=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
@pytest.mark.parametrize(
    "name",
    [
        "LogisticRegression()",
        "StandardScaler()",
        "PolynomialFeatures()",
        "SelectKBest(k=2)",
        "SimpleImputer()",
        "GaussianNB()",
        "KMeans(n_clusters=3)",
        "KNeighborsClassifier()",
    ],
)
def test_rows_stay_sharded(name, axis_type, jax):
    devices = need("jax-mesh").device.mesh.devices
    kinds = (jax.sharding.AxisType[axis_type],)
    mesh = jax.sharding.Mesh(devices, ("rows",), axis_types=kinds)
    by_rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
    model = fitted(name)
    for method, X in calls(model, X_TEST):
        X_there = jax.device_put(X.astype("float32"), by_rows)
        got = run(model, method, X_there)
        assert_equal(got, in_numpy(model, method, X), sdf.placement_of(X_there), 1e-4)
        for array in got if isinstance(got, tuple) else [got] * (method != "score"):
            assert array.addressable_shards[0].data.shape[0] == len(X) // 2, method


@pytest.mark.parametrize("name", [n for n in MODELS if hasattr(MODELS[n], "transform")])
def test_transform_equals_fit_transform(name):
    model = fitted(name)
    if transform_equals_fit_transform(model):
        X, y = training_data(model)
        want = clone(model).fit_transform(X, y)
        assert_same(model.transform(X), want, tol=1e-9)
    else:
        is_inexact = name.startswith(("PCA(n_components", "KernelPCA("))
        assert not supports(model, "transform") or is_inexact


def test_every_estimator_with_array_api_support_is_covered():
    declared = set()
    for name, cls in CLASSES.items():
        try:
            tags = get_tags(cls())
        except (TypeError, AttributeError, ValueError, IndexError):
            continue  # a meta-estimator
        if tags.array_api_support and tags.input_tags.two_d_array:
            declared.add(name)
    assert "Ridge" in declared
    assert declared <= METHODS.keys()


def test_registered_names_are_scikit_learns():
    removed = {"PassiveAggressiveClassifier", "PassiveAggressiveRegressor"}
    assert METHODS.keys() - CLASSES.keys() <= removed
