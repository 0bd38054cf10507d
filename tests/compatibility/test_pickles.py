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


STORED = {
    path.name.partition("-")[0]: pickle.loads(gzip.decompress(path.read_bytes()))
    for path in sorted(FOLDER.glob(f"*-sklearn-{SKLEARN}.pkl.gz"))
}
each_release = pytest.mark.parametrize("release", STORED)
each_model = pytest.mark.parametrize(
    ("release", "name"),
    [
        (release, name)
        for release in STORED
        for name in MODELS
        if name in STORED[release]
    ],
)


@pytest.fixture
def load(release, torch, jax):
    return lambda name: pickle.loads(STORED[release][name])


def test_each_release_has_pickles():
    names = FOLDER.parent.glob("names-*.txt")
    assert set(STORED) == {path.stem.removeprefix("names-") for path in names}


@each_model
@pytest.mark.covers(key=lambda release, name: (release, name))
def test_predicts_as_it_did(release, name, load, device1):
    model, expected = load(name)
    # All but the first release left its strings on the host, where it must use them.
    needs_host = name == "third party" and release != "52ea1dd"
    needs_host |= name in ("fallback", "subclass on JAX")
    policy = "allow" if needs_host else "raise"
    with sdf.config_context(y_follows_X="wrapper" not in name, host_fallback=policy):
        assert_same(model.predict(X), expected, HOST)
        assert_same(model.predict(sdf.move_to(device1, X)), expected)
        assert_same(sdf.move_estimator_to(HOST, model).predict(X), expected, HOST)


@each_model
@pytest.mark.covers(key=lambda release, name: (release, name))
def test_exports_what_it_predicted_or_refuses(release, name, load):
    model, expected = load(name)
    if release == "52ea1dd" and name in ("third party", "subclass on JAX"):
        with pytest.raises(ValueError, match="fitted on integer codes"):
            sdf.to_sklearn(model)
    else:
        assert_same(sdf.to_sklearn(model).predict(X), expected, HOST)


@each_release
def test_training_goes_on(load, switch):
    model, _ = load("labels as values")
    model[-1].partial_fit(X, CODES * 2 - 1)
    assert_same(model[-1].class_count_, 2.0 * np.bincount(CODES), tol=0)


@each_release
def test_placement(load):
    assert load("placement") is need("strict-device1")
