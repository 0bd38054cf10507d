"""Integers, half precision and values far from zero, each with the answer it needs."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import (
    Lars,
    PoissonRegressor,
    Ridge,
    RidgeCV,
)
from sklearn.metrics import accuracy_score, mean_absolute_error
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder, Normalizer, StandardScaler, normalize

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import assert_close, present_devices
from tests.helpers import (
    dtype_of,
    host,
    need,
    regression,
    run_python,
)

pytestmark = pytest.mark.usefixtures("switch")
TIMES = 1_700_000_000 + np.random.default_rng(0).integers(0, 60, (90, 2))


@pytest.fixture(params=present_devices(["strict-no_float64", "sim-no_float64"]))
def narrow(request):
    return need(request.param)


@pytest.fixture(params=present_devices(["torch-cpu", "sim-0", "torch-cuda"]))
def wide(request):
    return need(request.param)


def test_metric_of_large_integers(place):
    true, predicted = sdf.move_to(
        place, [1700000000, 1700000010], [1700000030, 1700000020]
    )
    assert mean_absolute_error(true, predicted) == 20


def test_accuracy_is_not_rounded_to_float32(wide):
    true, predicted = sdf.move_to(wide, [0, 1, 2], [0, 1, 1])
    assert accuracy_score(true, predicted) == 2 / 3


def test_half_precision_does_not_overflow(wide):
    X = sdf.move_to(wide, [[300, 0], [300, 300]], dtype="float16")
    assert_close(cosine_similarity(X), [[1, 0.5**0.5], [0.5**0.5, 1]], place=wide)
    assert_close(euclidean_distances(X), [[0.0, 300], [300, 0]], place=wide)
    assert_close(normalize(X), [[1, 0], [0.5**0.5, 0.5**0.5]], place=wide)
    assert dtype_of(Normalizer().fit_transform(X)) == "float16"


def test_distances_of_an_array_to_itself_have_a_zero_diagonal(wide):
    X = sdf.move_to(wide, TIMES)
    assert not host(euclidean_distances(X, X)).diagonal().any()


def test_second_array_may_be_a_list(wide):
    X = sdf.move_to(wide, [[0, 0], [3, 4]])
    assert_close(euclidean_distances(X, [[0, 0]]), [[0.0], [5.0]], place=wide)


def test_labels_keep_their_integers(wide):
    labels = np.array([2**60 + 1, 2**60, 2**60 + 1])
    encoder = LabelEncoder()
    codes = encoder.fit_transform(sdf.move_to(wide, labels))
    assert host(codes).tolist() == [1, 0, 1]
    assert host(encoder.inverse_transform(codes)).tolist() == labels.tolist()


def test_integers_that_float64_rounds_are_rounded_as_by_numpy(wide):
    nanoseconds = TIMES * 10**9 + 1
    steps = [("scaled", StandardScaler(), [0]), ("kept", "passthrough", [1])]
    expected = ColumnTransformer(steps).fit_transform(nanoseconds)
    result = ColumnTransformer(steps).fit_transform(sdf.move_to(wide, nanoseconds))
    np.testing.assert_allclose(host(result), expected, rtol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1e-60, 0), (1e-42, 0), (1, 1e9)])
@pytest.mark.parametrize("model", [Ridge(), RidgeCV(), Lars(), KNeighborsRegressor()])
@pytest.mark.parametrize("offloaded", [False, True])
def test_targets_that_float32_loses(offloaded, model, scale, offset, narrow):
    X, y, _ = regression()
    y = y.astype(float) * scale + offset
    settings = {"offload_to": narrow, "offload_min_bytes": 0} if offloaded else {}
    moved = make_pipeline(
        "passthrough" if offloaded else sdf.MoveTo(narrow), clone(model)
    )
    with sdf.config_context(host_fallback="allow", **settings):
        predicted, score = moved.fit(X, y).predict(X), moved.score(X, y)
    expected = clone(model).fit(X, y)
    np.testing.assert_allclose(predicted, expected.predict(X), 0, 1e-3 * scale)
    assert score == pytest.approx(expected.score(X, y), abs=1e-4)


def test_a_decision_is_not_reused_for_other_parameters(wide):
    X = regression()[0].astype("float32")
    given = sdf.move_to(wide, X)
    for kernel in "rbf", "laplacian":  # on NumPy, only the second gives float64
        model = Nystroem(kernel, n_components=5, random_state=0)
        expected = clone(model).fit(X).transform(X)
        result = model.fit(given).transform(given)
        assert dtype_of(result) == expected.dtype.name
        np.testing.assert_allclose(host(result), expected, atol=1e-4)


def test_bfloat16_without_jax(torch):
    source = """
        import sys, torch
        import sklearn_device_follow as sdf
        from sklearn.linear_model import Ridge
        sdf.set_config(y_follows_X=True, host_fallback="raise")
        X = torch.arange(4.0)[:, None]
        for train in X, X.double(), X.bfloat16():
            model = Ridge(alpha=0, solver="svd").fit(train, [0, 2, 4, 6])
            print(model.predict(X.bfloat16())[3].round().item(), end=" ")
        print(sdf.move_to([], X.bfloat16()).dtype, "ml_dtypes" in sys.modules)
    """
    assert run_python(source) == "6.0 6.0 6.0 float32 False"


@pytest.mark.parametrize(
    "call",
    [
        lambda X: StandardScaler().fit(X),
        lambda X: PCA().fit(X),
        cosine_similarity,
        normalize,
    ],
    ids=["StandardScaler", "PCA", "cosine_similarity", "normalize"],
)
def test_complex_is_refused(call, wide):
    with pytest.raises(ValueError, match="Complex data"):
        call(sdf.move_to(wide, np.eye(3) * 1j))


def test_complex_second_arrays_are_refused(wide):
    X, z = sdf.move_to(wide, np.eye(3), np.eye(3) * 1j)
    with pytest.raises(ValueError, match="Complex data"):
        Ridge(solver="svd").fit(X, z[0])
    with pytest.raises(ValueError, match="Complex data"):
        cosine_similarity(X, z)
    with pytest.raises(ValueError, match="Complex data"):
        mean_absolute_error(X, z)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_poisson_score_of_a_constant(wide):
    X, y, _ = regression()
    model = PoissonRegressor().fit(sdf.move_to(wide, X), y)
    with sdf.profile():
        assert model.score(*sdf.move_to(wide, X, np.ones(len(y)))) == -np.inf
