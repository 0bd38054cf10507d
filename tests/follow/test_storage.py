"""Saving models, and moving them."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import present_devices
from tests.helpers import (
    ACCELERATE,
    GPUS,
    HOST,
    assert_same,
    classification,
    need,
    run_python,
    since,
)

X, CODES, _ = classification()
NAMES = np.array(["owl", "cat", "elk"])[CODES]


@pytest.mark.parametrize("device", [*present_devices(["torch-cpu", "jax-cpu1"]), *GPUS])
def test_a_dump_predicts_the_same_in_a_fresh_process(device, follow, tmp_path):
    place = need(device)
    mover = sdf.MoveTo(place.namespace, place.device)
    cases = [(LinearDiscriminantAnalysis(), NAMES), (PoissonRegressor(), CODES)]
    with sdf.config_context(host_fallback="allow"):
        models = [follow(make_pipeline(mover, last)).fit(X, y) for last, y in cases]
    joblib.dump((models, X, [m.predict(X) for m in models]), tmp_path / "models")
    source = """
        import sys, joblib, numpy as np, sklearn_device_follow as sdf
        if sys.argv[3] == "jax":
            import jax
            jax.config.update("jax_num_cpu_devices", 2)
        sdf.set_config(y_follows_X=sys.argv[2] == "True")
        sdf.set_config(accelerate=sys.argv[4] == "True")
        models, X, expected = joblib.load(sys.argv[1])
        print([np.array_equal(m.predict(X), e) for m, e in zip(models, expected)])
    """
    by_switch = sdf.get_config()["y_follows_X"]
    assert (
        run_python(source, tmp_path / "models", by_switch, place.namespace, ACCELERATE)
        == "[True, True]"
    )


def test_a_model_fitted_under_the_switch_holds_no_class_of_ours(device1, switch):
    search = GridSearchCV(
        make_pipeline(LogisticRegression()), {"logisticregression__tol": [1e-3]}
    )
    assert b"sklearn_device_follow" not in pickle.dumps(
        search.fit(sdf.move_to(device1, X), NAMES)
    )


def test_the_stored_format(device1, switch):
    """Old pickles depend on these names and values."""
    model = LinearDiscriminantAnalysis().fit(sdf.move_to(device1, X), NAMES)
    assert model._device_follow == {
        "place": ("array_api_strict", "device1"),
        "resident": True,
        "labels": "codes",
    }
    step = sdf.MoveTo("array_api_strict", "device1").fit(X)
    assert step._source == ("numpy", "cpu")
    wrapper = sdf.FollowXTransformer(step).fit(X)
    assert wrapper.__getstate__().keys() == {"estimator", "estimator_", "output"}
    assert b"sklearn_device_follow._" not in pickle.dumps((wrapper, device1))


@pytest.mark.parametrize("device", present_devices(["torch-cpu", "torch-lazy", "cuda"]))
def test_served_from_the_host_without_torch(device, torch, switch, tmp_path):
    place, frame = need(device), pd.DataFrame(X, columns=list("abcde"))
    columns = make_column_transformer(
        (StandardScaler(), ["a"]), remainder="passthrough"
    )
    mover = sdf.MoveTo(torch, place.device, torch.float32)
    pipeline = make_pipeline(columns, mover, StandardScaler(), LogisticRegression())
    with sdf.config_context(host_fallback="allow"):
        search = GridSearchCV(
            pipeline, {"logisticregression__tol": [1e-3, 1e-4]}, cv=2
        ).fit(frame, NAMES)
        joblib.dump((sdf.move_estimator_to(HOST, search), frame), tmp_path / "model")
        expected = search.predict(frame).tolist()
    assert search.best_estimator_[1].namespace == "torch"
    source = """
        import sys

        class NoTorch:
            def find_spec(self, name, path=None, target=None):
                if name == "torch":
                    raise ModuleNotFoundError(name)

        sys.meta_path.insert(0, NoTorch())
        import joblib
        model, X = joblib.load(sys.argv[1])
        print(model.predict(X).tolist())
    """
    assert run_python(source, tmp_path / "model") == str(expected)


@since("1.8", "StandardScaler on a device")
def test_from_the_host_to_a_device(device1):
    frame = pd.DataFrame(X, columns=list("abcde"))
    steps = StandardScaler(), sdf.MoveTo("numpy"), StandardScaler(), Ridge(solver="svd")
    model = make_pipeline(*steps).fit(frame, CODES)
    before = pickle.dumps(model)
    moved = sdf.move_estimator_to(device1, model)
    assert pickle.dumps(model) == before
    arrays = moved[0].mean_, moved[2].mean_, moved[3].coef_
    assert list(map(sdf.placement_of, arrays)) == [HOST, device1, device1]
    assert_same(
        sdf.FollowXTransformer(moved).predict(frame), model.predict(frame), HOST
    )


def test_column_names_are_still_checked_on_a_device(device1, switch):
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = Ridge(solver="svd").fit(frame, CODES)
    moved = sdf.move_estimator_to(device1, model)
    assert_same(moved.predict(frame), model.predict(frame))
    with pytest.raises(ValueError, match="same order"):
        moved.predict(frame[list("edcba")])


class Box:
    def __init__(self, content):
        self.content = content


class Nested(BaseEstimator):
    def fit(self, X, y=None):
        row = X[0, :]
        self.parts_ = {"list": [row], "tuple": (row * 2, "text"), "box": Box(row * 3)}
        self.parts_["cycle"] = self.parts_
        return self


def test_nested_arrays_move_and_share_nothing(torch):
    model = Nested().fit(X.copy())
    moved = sdf.move_estimator_to(torch.ones(1), model)
    for place, copy in (
        (need("torch-cpu"), moved),
        (HOST, sdf.move_estimator_to(X, moved)),
    ):
        parts = copy.parts_
        found = [parts["list"][0], parts["tuple"][0], parts["box"].content]
        assert_same(found, [X[0], X[0] * 2, X[0] * 3], place)
        assert parts["cycle"] is parts
    moved.parts_["list"][0][:] = 0
    assert_same(model.parts_["list"][0], X[0], HOST)


def test_a_module_keeps_its_tensors_before_any_tensor_has_moved(torch):
    source = """
        import torch, sklearn_device_follow as sdf
        from sklearn.base import BaseEstimator

        class Net(BaseEstimator):
            def fit(self):
                self.module_ = torch.nn.Linear(1, 1)
                return self

        print(type(sdf.move_estimator_to([], Net().fit()).module_.weight).__name__)
    """
    assert run_python(source) == "Parameter"


def test_swapped_arguments():
    with pytest.raises(TypeError, match="reference comes first"):
        sdf.move_estimator_to(Ridge(), X)
