"""Models that a release pickled load whole, and predict what they predicted."""

import gzip
import pickle

import numpy as np
import pytest

import sklearn_device_follow as sdf
from tests.compatibility.models import CODES, FOLDER, MODELS, SKLEARN, X
from tests.helpers import HOST, assert_same, need

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"  # another bug-fix release
)


@pytest.fixture(params=["52ea1dd"])
def load(request, torch, jax):
    path = FOLDER / f"{request.param}-sklearn-{SKLEARN}.pkl.gz"
    if not path.exists():
        pytest.skip(f"{request.param} has no pickles for scikit-learn {SKLEARN}")
    stored = pickle.loads(gzip.decompress(path.read_bytes()))
    return lambda name: pickle.loads(stored[name])


@pytest.mark.parametrize("name", MODELS)
def test_predicts_as_it_did(name, load, device1):
    model, expected = load(name)
    policy = "allow" if name in ("fallback", "subclass on JAX") else "raise"
    with sdf.config_context(y_follows_X="wrapper" not in name, host_fallback=policy):
        assert_same(model.predict(X), expected, HOST)
        assert_same(model.predict(sdf.move_to(device1, X)), expected)
        assert_same(sdf.move_estimator_to(HOST, model).predict(X), expected, HOST)


@pytest.mark.parametrize("name", MODELS)
def test_exports_what_it_predicted_or_refuses(name, load):
    model, expected = load(name)
    if name in ("third party", "subclass on JAX"):
        with pytest.raises(ValueError, match="fitted on integer codes"):
            sdf.to_sklearn(model)
    else:
        assert_same(sdf.to_sklearn(model).predict(X), expected, HOST)


def test_training_goes_on(load, switch):
    model, _ = load("labels as values")
    model[-1].partial_fit(X, CODES * 2 - 1)
    assert_same(model[-1].class_count_, 2.0 * np.bincount(CODES), tol=0)


def test_placement(load):
    assert load("placement") is need("strict-device1")
