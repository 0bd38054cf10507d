"""validate_fit, validate_predict and decode_labels, and the strict check."""

import doctest

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import (
    _check_sample_weight,
    check_is_fitted,
    validate_data,
)

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import check_y_follows_X, present_devices
from tests.helpers import (
    HOST,
    ROOT,
    assert_same,
    classification,
    dtype_of,
    host,
    need,
    need_device_code,
)

X, CODES, WEIGHTS = classification()
NAMES = np.array(["owl", "cat", "elk"])[CODES]
DEVICES = present_devices(
    ["numpy", "strict-no_float64", "torch-cpu", "sim-0", "jax-cpu1"]
)


def _from_the_manual(*wanted):
    names = {"__name__": __name__}
    text = (ROOT / "doc" / "authors.rst").read_text()
    for example in doctest.DocTestParser().get_examples(text):
        exec(example.source, names)
        if names.keys() >= set(wanted):
            return map(names.get, wanted)


Centroids, Slopes = _from_the_manual("Centroids", "Slopes")


class Line(RegressorMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        X, y, weights = sdf.validate_fit(self, X, y, sample_weight)
        xp = sdf.placement_of(X).xp
        ridge = 1e-6 * xp.eye(X.shape[1], dtype=X.dtype, device=X.device)
        self.coef_ = xp.linalg.solve(X.T * weights @ X + ridge, X.T @ (weights * y))
        return self

    def predict(self, X):
        X, coef = sdf.validate_predict(self, X, "coef_")
        return X @ coef

    score = sdf.default_score


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [Centroids(), Line()], ids=repr)
def test_scikit_learns_checks_and_ours(estimator):
    check_estimator(estimator, on_skip=None)
    devices = present_devices(["strict-no_float64", "sim-0"])
    check_y_follows_X(estimator, devices=devices, strict=True)


@pytest.mark.slow
def test_the_manuals_estimator_that_uses_only_move_to():
    check_estimator(Slopes(), on_skip=None)
    check_y_follows_X(Slopes(), devices=present_devices(["strict-device1", "sim-0"]))


@pytest.mark.slow
def test_the_manuals_classifier_on_every_device():
    check_y_follows_X(Centroids(), X=X[:12], y=CODES[:12])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("way", ["alone", "switch", "wrapper"])
@pytest.mark.parametrize("y", [NAMES, CODES * 2 - 1, CODES + 2**40, CODES > 0])
@pytest.mark.covers(key=lambda device, way, y: (device, way == "alone", str(y[0])))
def test_any_labels_in_each_way(device, way, y):
    place = need(device)
    data, expected = sdf.move_to(place, X), NearestCentroid().fit(X, y)
    model = sdf.FollowXTransformer(Centroids()) if way == "wrapper" else Centroids()
    with sdf.config_context(y_follows_X=way == "switch", host_fallback="raise"):
        model.fit(data, y)
        assert sdf.placement_of(model.centroids_) is place
        np.testing.assert_array_equal(model.classes_, expected.classes_, strict=True)
        where = place if y.dtype.kind == "b" or y[0] in (-1, 1, 3) else None
        assert_same(model.predict(data), expected.predict(X), where)
        assert_same(model.predict(X), expected.predict(X), HOST)
        assert model.score(data, y, WEIGHTS) == expected.score(X, y, WEIGHTS)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"X": X * np.nan}, "X contains NaN"),
        ({"X": X[:, 0]}, "Expected 2D array"),
        ({"X": X * 1j}, "Complex data"),
        ({"y": None}, "requires y"),
        ({"y": CODES[1:]}, "inconsistent numbers"),
        ({"y": CODES + 0.5}, "Unknown label type"),
        ({"y": CODES * np.nan}, "y contains NaN"),
        ({"y": np.c_[CODES, CODES]}, "1d array"),
        ({"sample_weight": WEIGHTS[1:]}, "sample_weight.shape"),
        ({"sample_weight": WEIGHTS * np.inf}, "sample_weight contains inf"),
        ({"classes": np.array([0, 1])}, "not among classes"),
    ],
)
def test_bad_input_leaves_the_estimator_untouched(bad, message, on_device, device1):
    place, model = device1 if on_device else HOST, Centroids()
    arguments = {
        k: sdf.move_to(place, v) for k, v in ({"X": X, "y": CODES} | bad).items()
    }
    with pytest.raises(ValueError, match=message):
        sdf.validate_fit(model, **arguments)
    assert not vars(model)


def test_dtypes_and_defaults(device1):
    integers = sdf.move_to(device1, X.astype(int))
    with sdf.forbid_transfers(max_bytes=8):
        results = sdf.validate_fit(Line(), integers, integers[:, 0])
    assert list(map(dtype_of, results)) == ["float64"] * 3
    assert_same(results[2], np.ones(len(X)), device1)
    single = sdf.move_to(device1, X, dtype="float32")
    with pytest.warns(DataConversionWarning):
        results = sdf.validate_fit(Line(), single, CODES[:, None], 2)
    assert list(map(dtype_of, results)) == ["float32"] * 3
    assert_same(Line().fit(X, CODES).predict(single), Line().fit(X, CODES).predict(X))
    assert sdf.validate_fit(StandardScaler(), single * np.nan, NAMES)[1] is NAMES


def test_batches(device1):
    model, data = Centroids(), sdf.move_to(device1, X[:2])
    classes = ["owl", "elk", "cat"]
    sdf.validate_fit(model, data, ["owl", "owl"], classes=classes)
    for again in None, classes:
        codes = sdf.validate_fit(
            model, data, ["elk", "owl"], classes=again, reset=False
        )
        assert_same(codes[1], np.array([1, 2]), device1)
    with pytest.raises(ValueError, match="not the same as at the first call"):
        sdf.validate_fit(model, data, ["owl", "owl"], classes=["owl"], reset=False)
    with pytest.raises(ValueError, match="has 2 features"):
        sdf.validate_fit(model, data[:, :2], ["owl", "owl"], reset=False)


def test_predict_checks_the_fit_and_the_names():
    frame = pd.DataFrame(X, columns=list("abcde"))
    with pytest.raises(NotFittedError):
        Centroids().predict(frame)
    model = Centroids().fit(frame, pd.Series(NAMES, dtype="category"))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("edcba")])
    with pytest.raises(TypeError, match="attributes must be names"):
        sdf.validate_predict(model, frame, model.centroids_)
    with pytest.raises(TypeError, match="It comes first"):
        sdf.validate_fit(frame, NAMES)
    with pytest.raises(ValueError, match="codes must be integers"):
        sdf.decode_labels(X, model.classes_, CODES)


class InheritsScore(Centroids):
    score = ClassifierMixin.score


class NumericLabels(Centroids):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, sdf.move_to(X, y, dtype="int64"), sample_weight)


class StaysPut(Line):
    def predict(self, X):
        return X @ self.coef_


class Downloads(Line):
    def predict(self, X):
        return sdf.move_to(X, super().predict(host(X)))


class DownloadsBatches(Line):
    def fit(self, X, y):
        batches = [host(X[i : i + 10, :]) for i in range(0, X.shape[0], 10)]
        return super().fit(np.concatenate(batches), y)


class NeedsDispatch(Line):
    def fit(self, X, y):
        return super().fit(check_array(X), y)


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        (InheritsScore, "score failed with X on array_api_strict/device1"),
        (NumericLabels, "fit failed with string labels"),
        (StaysPut, "predict failed .* and then X on numpy/cpu"),
        (Downloads, "predict failed .* copied X to numpy/cpu"),
        (DownloadsBatches, "fit failed .* copied X to numpy/cpu"),
        (NeedsDispatch, "fit failed with X on array_api_strict/device1"),
    ],
)
def test_only_the_strict_check_fails(cls, message):
    check_y_follows_X(cls(), devices=["strict-device1"])
    with pytest.raises(AssertionError, match=message):
        check_y_follows_X(cls(), devices=["strict-device1"], strict=True)


@pytest.mark.parametrize("estimator", [GaussianNB(), StandardScaler()], ids=repr)
@pytest.mark.slow
def test_a_wrapper_passes_the_strict_check(estimator):
    need_device_code(estimator)
    wrapper = sdf.FollowXTransformer(estimator)
    check_y_follows_X(wrapper, devices=["strict-device1"], strict=True)


@pytest.mark.parametrize("device", DEVICES)
def test_default_score(device):
    X_there, y, weights = sdf.move_to(need(device), X, X[:, 0] ** 2, WEIGHTS)
    for model, targets, base in (
        (Line(), y, RegressorMixin),
        (Centroids(), NAMES, ClassifierMixin),
    ):
        expected = base.score(model.fit(X, host(targets)), X, host(targets), WEIGHTS)
        assert model.score(X_there, targets, weights) == pytest.approx(expected, 1e-4)
    with pytest.raises(TypeError, match="StandardScaler say neither"):
        sdf.default_score(StandardScaler().fit(X), X, CODES)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_floats_that_numpy_lacks_become_float32(name, torch):
    given = torch.asarray([[1.0, 2.0], [3.0, 4.0]]).to(getattr(torch, name))
    checked = sdf.validate_fit(Line(), given, [0.0, 1.0])[0]
    assert (checked.dtype, checked.tolist()) == (torch.float32, [[1, 2], [3, 4]])


class MeanOfTargets(RegressorMixin, BaseEstimator):
    """It uses nothing of ours but ``move_to``, and declares nothing."""

    def fit(self, X, y, sample_weight=None):
        y, sample_weight = sdf.move_to(X, y, sample_weight)
        X, y = validate_data(self, X, y, y_numeric=True)
        weights = _check_sample_weight(sample_weight, X)
        self.mean_ = y @ weights / weights.sum()
        return self

    def predict(self, X):
        check_is_fitted(self)
        return np.full(validate_data(self, X, reset=False).shape[0], self.mean_)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        return tags


def test_move_to_first_in_a_fit_passes_sklearns_checks():
    results = check_estimator(MeanOfTargets(), on_skip=None)
    passed = {r["check_name"] for r in results if r["status"] == "passed"}
    assert "check_regressor_data_not_an_array" in passed


def test_an_author_who_calls_move_to_is_told_to_declare_support(device1):
    X = sdf.move_to(device1, [[0.0], [1.0]])
    with sdf.config_context(y_follows_X=True):
        with pytest.warns(sdf.HostFallbackWarning, match="array_api_support") as caught:
            MeanOfTargets().fit(X, [1.0, 2.0])
    assert "register_estimator" not in str(caught[0].message)
