"""A pickled wrapper returns to its device, and runs on the host where that is gone."""

import copy
import io
import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow import FollowXTransformer as Follow
from sklearn_device_follow.testing import present_devices
from tests.compatibility.models import Nearest
from tests.helpers import HOST, assert_same, classification, need, run_python, since

X, CODES, _ = classification()
NAMES = np.array(["owl", "cat", "elk"])[CODES]
DEVICES = present_devices(["strict-no_float64", "torch-lazy", "sim-0", "jax-cpu1"])


@sdf.register_estimator
class Keeper(BaseEstimator):
    def fit(self, X, y=None):
        self.parts_ = {"rows": [X], "again": X, "on the host": np.ones(2)}
        self.parts_["cycle"], self.dtype_ = self.parts_, X.dtype
        return self


class Coded(Nearest):
    pass


sdf.register_estimator(Coded, labels="codes")


def fitted(place, *steps, y=NAMES, **options):
    with sdf.config_context(host_fallback="allow"):
        return Follow(make_pipeline(sdf.MoveTo(place, **options), *steps)).fit(X, y)


def renamed(stored, old, new):
    """Return a pickle that names another device, as one from another machine does."""
    assert len(old) == len(new)
    assert old in stored
    return stored.replace(old, new)


def load_without_device1(model):
    with pytest.warns(sdf.HostFallbackWarning, match="lacks the device") as caught:
        result = pickle.loads(renamed(pickle.dumps(model), b"device1", b"device9"))
    assert len(caught) == 1
    return result


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("by_joblib", [True, False])
def test_it_returns_to_its_device(device, by_joblib):
    place, file = need(device), io.BytesIO()
    model = fitted(place, StandardScaler(), GaussianNB(), dtype=place.xp.float32)
    (joblib.dump if by_joblib else pickle.dump)(model, file)
    file.seek(0)
    loaded = (joblib.load if by_joblib else pickle.load)(file)
    assert vars(loaded).keys() == vars(model).keys()
    for old, new in zip(model[1:].estimator, loaded[1:].estimator, strict=True):
        assert vars(old).keys() == vars(new).keys()
        for name, value in vars(old).items():
            if hasattr(value, "shape"):
                twin = getattr(new, name)
                assert twin.dtype == value.dtype
                assert_same(twin, value, tol=0)
                assert sdf.placement_of(twin) is sdf.placement_of(value)
    with sdf.config_context(host_fallback="allow"):
        assert_same(loaded.predict(X), model.predict(X))


def test_nested_arrays_and_dtypes_that_numpy_lacks(torch):
    data = torch.ones(2, 2, dtype=torch.bfloat16)
    stored = pickle.dumps(Follow(Keeper()).fit(data))
    loaded = pickle.loads(stored)
    parts = loaded.parts_
    assert parts["rows"][0] is parts["again"]
    assert parts["again"].dtype is loaded.dtype_ is torch.bfloat16
    assert type(parts["on the host"]) is np.ndarray
    assert parts["cycle"] is parts
    assert b"sklearn_device_follow._" not in stored


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, clone])
def test_copies_make_no_trip_through_the_host(duplicate, device1):
    model = fitted(device1, LDA())
    with sdf.forbid_transfers():
        twin = duplicate(model)
    if duplicate is not clone:
        assert (twin.estimator_ is model.estimator_) == (duplicate is copy.copy)
        assert sdf.placement_of(twin[-1].coef_) is device1
        assert_same(twin.predict(X), model.predict(X))


@since("1.8", "StandardScaler on a device")
@pytest.mark.parametrize("last", [LDA, Coded])
def test_without_the_device_and_then_with_it_again(last, device1):
    model = fitted(device1, StandardScaler(), last())
    away = load_without_device1(model)
    assert type(away[1].mean_) is np.ndarray
    with sdf.forbid_transfers():
        predicted = away.predict(X)
    assert_same(predicted, model.predict(X), HOST)
    stored = pickle.dumps(copy.deepcopy(away))
    back = pickle.loads(renamed(stored, b"device9", b"device1"))
    assert sdf.placement_of(back[1].mean_) is device1
    assert sdf.placement_of(back[:2].transform(X)) is device1
    assert back[-1]._device_follow == model[-1]._device_follow
    assert_same(back.predict(X), model.predict(X), HOST)


def test_a_new_fit_or_a_move_stays_on_the_host(device1):
    away = load_without_device1(fitted(device1, GaussianNB()))
    assert b"device9" not in pickle.dumps(sdf.move_estimator_to(HOST, away))
    assert b"device9" not in pickle.dumps(away.fit(X, CODES))
    assert_same(away[-1].theta_, GaussianNB().fit(X, CODES).theta_, HOST)


def test_one_of_two_devices_is_missing(device1):
    other = need("strict-device2")
    model = fitted(device1, StandardScaler(), sdf.MoveTo(other), LDA())
    away = load_without_device1(model)
    assert type(away[-1].coef_) is np.ndarray
    assert_same(away.predict(X), model.predict(X), HOST)


def test_the_host_gets_the_float32_that_a_narrow_device_made():
    model = fitted(need("strict-no_float64"), StandardScaler(), KMeans(3))
    stored = renamed(pickle.dumps(model), b"no_float64", b"no_float99")
    with sdf.config_context(host_fallback="allow"):
        assert_same(pickle.loads(stored).predict(X), model.predict(X))


def test_a_search_over_wrappers_warns_once(device1):
    wrapper = Follow(make_pipeline(sdf.MoveTo(device1), LDA()))
    search = GridSearchCV(wrapper, {"output": ["X"]}, cv=2).fit(X, NAMES)
    assert_same(load_without_device1([search, search])[0].predict(X), search.predict(X))


def test_host_fallback_raise_refuses_to_load(device1):
    stored = renamed(pickle.dumps(fitted(device1, LDA())), b"device1", b"device9")
    with sdf.config_context(host_fallback="raise"):
        with pytest.raises(sdf.DeviceTransferError, match="device9.*to_sklearn"):
            pickle.loads(stored)


@pytest.mark.slow
@pytest.mark.parametrize("device", present_devices(["torch-cpu", "sim-0"])[-1:])
def test_without_the_library(device, torch, tmp_path):
    place = need(device)
    model = fitted(place, StandardScaler(), LDA(), dtype=torch.float32)
    joblib.dump((model, X), tmp_path / "model")
    source = """
        import sys, warnings

        class NoTorch:
            def find_spec(self, name, path=None, target=None):
                if name == "torch":
                    raise ModuleNotFoundError(name)

        sys.meta_path.insert(0, NoTorch())
        import joblib, sklearn_device_follow
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model, X = joblib.load(sys.argv[1])
            print(model.predict(X).tolist(), [w.category.__name__ for w in caught])
        joblib.dump(model, sys.argv[1])
    """
    printed = run_python(source, tmp_path / "model")
    assert printed == f"{model.predict(X).tolist()} ['HostFallbackWarning']"
    back = joblib.load(tmp_path / "model")
    assert sdf.placement_of(back[-1].coef_) is place
    assert back[-1].coef_.dtype == torch.float32
    assert_same(back.predict(X), model.predict(X))
