"""A fit keeps no graph, and what is applied on a device passes gradients."""

import copy

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_squared_error
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler, StandardScaler, normalize

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import assert_close, present_devices
from tests.follow.dtypes.subjects import build
from tests.helpers import (
    ACCELERATE,
    classification,
    has_dtype,
    host,
    need,
    need_device_code,
    needs_accelerator,
    since,
)

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("switch")
X, LABELS, _ = classification()
CASES = {
    "GaussianMixture-random": "score_samples",
    "GaussianNB": "predict_proba",
    "LinearDiscriminantAnalysis": "predict_proba",
    "LogisticRegression": "predict_proba",
    "MinMaxScaler": "transform",
    "Normalizer": "transform",
    "Nystroem": "transform",
    "PCA-whiten": "transform",
    "PoissonRegressor": "predict",
    "PolynomialFeatures": "transform",
    "Ridge": "predict",
    "RidgeCV": "predict",
    "RidgeClassifierCV": "decision_function",
    "StandardScaler": "transform",
}


# Without float64, only our own code keeps these calls on the device.
DEVICES = ["torch-cpu", *["sim-no_float64"] * ACCELERATE, "torch-cuda"]


@pytest.fixture(params=present_devices(DEVICES))
def leaf(request):
    return sdf.move_to(need(request.param), X, copy=True).requires_grad_()


def assert_gradient(output, leaf, function):
    """Compare the gradient along one direction with NumPy's finite difference."""
    rng, place = np.random.default_rng(0), sdf.placement_of(leaf)
    direction, weights = rng.normal(size=X.shape), rng.normal(size=output.shape)
    assert_close(output, function(X), place=place)
    (output * sdf.move_to(place, weights)).sum().backward()
    change = function(X + 1e-6 * direction) - function(X - 1e-6 * direction)
    expected = np.sum(change * weights) / 2e-6
    tolerance = 1e-4 if has_dtype(place, "float64") else 1e-2
    assert np.sum(host(leaf.grad) * direction) == pytest.approx(expected, rel=tolerance)
    assert_close(leaf, X, tol=0)


def on_numpy(model, method):
    return getattr(sdf.move_estimator_to(X, model), method)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("case", CASES)
def test_fit_detaches_and_a_later_call_passes_gradients(case, leaf):
    need_device_code(build(case))
    model = build(case).fit(leaf * 1, LABELS)
    assert not [k for k, v in vars(model).items() if getattr(v, "requires_grad", False)]
    output = getattr(copy.deepcopy(model), CASES[case])(leaf)
    assert_gradient(output, leaf, on_numpy(model, CASES[case]))


@pytest.mark.parametrize(
    "model",
    [
        *(build(case) for case, method in CASES.items() if method == "transform"),
        StandardScaler(copy=False),
        *(
            pytest.param(model, marks=needs_accelerator)
            for model in (
                RobustScaler(),
                TruncatedSVD(random_state=0),
                make_pipeline(RobustScaler(), StandardScaler(), build("PCA")),
            )
        ),
        ColumnTransformer([("a", StandardScaler(), [0, 1])], remainder="passthrough"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_fit_transform_passes_gradients(model, leaf):
    need_device_code(model)
    model = clone(model)
    with sdf.config_context(host_fallback="allow"):
        output = model.fit_transform(leaf)
    served = on_numpy(model, "transform")
    assert_gradient(output, leaf, lambda X: served(X.copy()))


@pytest.mark.parametrize(
    "function",
    [
        normalize,
        lambda A: normalize(A * 1, copy=False),
        lambda A: cosine_similarity(A, X[:3]),
        lambda A: euclidean_distances(A, X[:3] + 1),
        lambda A: rbf_kernel(A, X[:3]),
    ],
    ids=["normalize", "normalize-in-place", "cosine", "euclidean", "rbf"],
)
def test_functions_pass_gradients(function, leaf):
    assert_gradient(function(leaf), leaf, function)


@since("1.8", "StandardScaler on a device")
def test_partial_fit_keeps_no_batch_alive(leaf):
    scaler = StandardScaler()
    for batch in (leaf * 2).split(30):
        scaler.partial_fit(batch, sample_weight=batch[:, 0] ** 2)
    assert not scaler.mean_.requires_grad
    assert not scaler.n_samples_seen_.requires_grad
    assert_close(scaler.mean_, np.average(2 * X, axis=0, weights=X[:, 0] ** 2))


def test_scores_of_tensors_with_a_graph(leaf):
    assert mean_squared_error(leaf[:, 0], leaf[:, 0] + 2) == pytest.approx(4)
    scores = cross_val_score(LogisticRegression(), leaf * 1, LABELS, cv=2)
    assert_close(scores, cross_val_score(LogisticRegression(), X, LABELS, cv=2))


class Centre(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.mean_, self.rows_, self.parts_ = X.mean(0), X, {"first": [X[0]]}
        return self

    def transform(self, X):
        return X - self.mean_


def test_third_party_fit_keeps_no_graph(leaf):
    model = Centre()
    output = model.fit_transform(leaf)
    kept = model.mean_, model.rows_, model.parts_["first"][0]
    assert not any(array.requires_grad for array in kept)
    assert_gradient(output, leaf, lambda A: A - X.mean(0))


class OneStep(BaseEstimator):
    """It trains its own weights, and whatever made X."""

    def partial_fit(self, X, y=None):
        if not hasattr(self, "weights_"):
            self.weights_ = torch.ones_like(X[0], requires_grad=True)
        self.loss_ = (X @ self.weights_).sum()
        self.loss_.backward()
        return self

    fit = partial_fit


def test_third_party_training_is_not_broken(leaf):
    model = OneStep().partial_fit(leaf).partial_fit(leaf)
    assert_close(leaf.grad, np.full(X.shape, 2.0))
    assert_close(model.weights_.grad, 2 * X.sum(axis=0))
    assert not model.loss_.requires_grad
