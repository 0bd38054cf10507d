"""Each model that we cover, offloaded, on columns whose sizes are far apart.

The answer must be scikit-learn's, even where its own rounding has made it inaccurate.
It may differ only as far as one ulp of noise in X changes scikit-learn's.
"""

import warnings
import zlib

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.cluster import DBSCAN, AgglomerativeClustering
from sklearn.decomposition import PCA, KernelPCA
from sklearn.impute import KNNImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import pairwise_distances, silhouette_samples
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    RadiusNeighborsRegressor,
)
from sklearn.svm import SVC

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms._specs import SPECS
from tests.follow.catalogue import CASES, build, data_for
from tests.helpers import HOST, assert_same, offloaded


def timestamps(rng, X):
    X[:, 1] = rng.integers(1_700_000_000, 1_730_000_000, len(X))


def close_timestamps(rng, X):
    X[:, 1] = 1_700_000_000 + rng.integers(0, 4, len(X))


def sentinel(rng, X):
    X[rng.random(len(X)) < 0.3, 1] = 2**31 - 1


def scales(rng, X):
    X *= np.geomspace(1e-3, 1e6, X.shape[1])


def overflow(rng, X):
    X[3, 1] = 1e200


KINDS = timestamps, close_timestamps, sentinel, scales
SHAPES = {"narrow": (90, 5), "tall": (90, 20), "wide": (30, 60)}
MODELS = {
    **{case: build(case) for case in CASES if type(build(case)).__name__ in SPECS},
    "PCA-share": PCA(0.95),
    "PCA-one": PCA(1, svd_solver="full"),
    "cosine neighbours": KNeighborsClassifier(metric="cosine"),
    "weighted neighbours": KNeighborsRegressor(weights="distance"),
    "wide radius": RadiusNeighborsRegressor(6.0),
    "DBSCAN-wide": DBSCAN(5.0, min_samples=3),
    "single linkage": AgglomerativeClustering(3, linkage="single"),
    "weighted imputer": KNNImputer(weights="distance"),
    "KernelRidge-rbf": KernelRidge(kernel="rbf"),
    "KernelPCA-rbf": KernelPCA(2, kernel="rbf"),
    "SVC-auto": SVC(gamma="auto"),
}
# On such data, these take minutes in scikit-learn itself.
for name in "TSNE", "TheilSenRegressor", "SequentialFeatureSelector":
    del MODELS[name]


def data(name, kind, shape):
    model = MODELS[name]
    rng = np.random.default_rng(zlib.crc32(f"{name} {shape}".encode()))
    n_rows, n_columns = SHAPES[shape]
    small, y, _ = data_for(model)
    X = rng.normal(size=(2 * n_rows, n_columns))
    X[:n_rows, :5] += small[:n_rows, :5]
    X = X - X.min() if small.min() >= 0 else X
    kind(rng, X)
    if "Imputer" in type(model).__name__:
        X[rng.random(X.shape) < 0.05] = np.nan
    return X[:n_rows], y[:n_rows], X[n_rows:]


def outcomes(calls):
    """Return the numbers or the error of each call, and the kinds of the warnings."""
    found = {}
    with warnings.catch_warnings(record=True, action="always") as caught:
        for name, call in calls:
            try:
                value = call()
            except (ValueError, ArithmeticError, LookupError) as error:
                found[name] = type(error)
                continue
            for index, part in enumerate(value if type(value) is tuple else [value]):
                part = part.toarray() if scipy.sparse.issparse(part) else part
                if (
                    isinstance(part, np.ndarray | float)
                    and np.asarray(part).dtype.kind in "iuf"
                ):
                    found[f"{name}[{index}]"] = np.asarray(part, float)
    return found, {str(w.message)[:25] for w in caught}


def uses(model, X, y, queries):
    model, fitted = clone(model), []
    if isinstance(model.get_params().get("max_iter"), int) and model.max_iter < 0:
        model.max_iter = 10_000  # or libsvm may never converge
    yield "fit", lambda: fitted.append(model.fit(X.copy(), y))
    if not fitted:
        return
    for name, value in vars(model).items():
        if name[-1] == "_" != name[0] and name not in ("n_iter_", "dual_gap_"):
            yield name, lambda value=value: value
    for method in SPECS[type(model).__name__].methods:
        if hasattr(model, method) and method != "inverse_transform":
            yield method, lambda method=method: getattr(model, method)(queries.copy())


def gap(got, want):
    if (
        isinstance(want, type)
        or isinstance(got, type | None)
        or got.shape != want.shape
    ):
        return 0.0 if got is want else np.inf
    with np.errstate(all="ignore"):
        same = (got == want) | (np.isnan(got) & np.isnan(want))
        return np.nan_to_num(np.where(same, 0, abs(got - want)), nan=np.inf)


def assert_as_in_sklearn(run, *arrays):
    expected, warned = outcomes(run(*arrays))
    with offloaded("offload-cpu"):
        found, warns = outcomes(run(*arrays))
    rng, faults, others = np.random.default_rng(0), [], []
    for name, want in expected.items():
        errors = gap(found.get(name), want)
        size = (
            0
            if isinstance(want, type)
            else abs(np.nan_to_num(want, posinf=0, neginf=0))
        )
        # Small values are judged by the typical one, and not by the largest.
        typical = np.median(size) + 1e-7 * np.max(size) if np.size(size) else 0
        excess = np.max(errors - 1e-5 * (size + typical), initial=0)
        while excess > 0 and len(others) < 4:
            noisy = (
                np.nextafter(a, a + rng.choice([-1e300, 1e300], a.shape))
                for a in arrays
            )
            others.append(outcomes(run(*noisy))[0])
        noise = max(
            (np.max(gap(o.get(name), want), initial=0) for o in others), default=0
        )
        if excess / 10 > 1e-13 + noise:
            faults.append(
                f"{name} is off by {excess:.2g}, and with noise by {noise:.2g}"
            )
    assert not faults, "; ".join(faults)
    assert not {text for text in warns - warned if "encountered" in text}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.covers(key=lambda name, kind, shape: (name, kind))
def test_a_model(name, kind, shape):
    X, y, queries = data(name, kind, shape)
    assert_as_in_sklearn(lambda X, Z: uses(MODELS[name], X, y, Z), X, queries)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "name",
    [
        "AgglomerativeClustering",
        "single linkage",
        "HDBSCAN",
        "DBSCAN",
        "SVC-auto",
        "cosine neighbours",
    ],
)
def test_a_value_whose_square_overflows(name, shape):
    test_a_model(name, overflow, shape)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize(
    "function",
    [
        pairwise_distances,
        lambda X: pairwise_distances(X, metric="cosine"),
        rbf_kernel,
        lambda X: silhouette_samples(X, np.arange(len(X)) % 3),
    ],
    ids=["euclidean", "cosine", "rbf", "silhouettes"],
)
def test_a_function(function, kind):
    X, _, _ = data("PCA", kind, "tall")
    assert_as_in_sklearn(lambda X: [("result", lambda: function(X))], X)


def with_column(kind, n_rows, n_columns):
    rng = np.random.default_rng(0)
    kind(rng, X := rng.normal(size=(n_rows, n_columns)))
    return X


@pytest.mark.slow
def test_the_noise_variance_beside_timestamps():
    X = with_column(timestamps, 300, 3000)
    with offloaded("offload-cpu"):
        found = PCA(0.95).fit(X).noise_variance_
    assert found == pytest.approx(PCA(0.95).fit(X).noise_variance_)
    assert found == pytest.approx(10, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [timestamps, close_timestamps, sentinel])
def test_imputed_values(kind):
    X = with_column(kind, 1500, 40)
    X[np.random.default_rng(1).random(X.shape) < 0.05] = np.nan
    with offloaded("offload-cpu"):
        found = KNNImputer().fit_transform(X)
    np.testing.assert_allclose(found, KNNImputer().fit_transform(X), 1e-9, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_neighbours_beside_a_sentinel(dtype):
    X, y = with_column(sentinel, 11_000, 300).astype(dtype), np.arange(10_000) % 5
    model = KNeighborsClassifier().fit(X[:10_000], y)
    with offloaded("offload-cpu"), sdf.profile() as report:
        found = model.predict(X[10_000:])
    assert_same(found, model.predict(X[10_000:]), HOST)
    assert report
