"""A data frame, a ColumnTransformer, a move and a Ridge, in each of the three ways."""

import contextlib
import inspect
import os

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import assert_close, present_devices
from tests.helpers import ACCELERATE, HOST, host, need, run_python

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X["sex"] = X["sex"].map({1: "a", 2: "b"})
WEIGHTS = pd.Series(1.0 + np.arange(len(y)) % 4)


class OwnRidge(Ridge):
    def fit(self, X, y, sample_weight=None):
        y, sample_weight = sdf.move_to(X, y, sample_weight)
        with sdf.config_context(array_api_dispatch=True):
            return super().fit(X, y, sample_weight)

    def predict(self, X):
        with sdf.config_context(array_api_dispatch=True):
            return host(super().predict(X))


def pipeline(mover, ridge=Ridge):
    columns = make_column_transformer(
        (OneHotEncoder(), ["sex"]), remainder=StandardScaler()
    )
    return Pipeline(
        [("columns", columns), ("move", mover), ("ridge", ridge(solver="svd"))]
    )


@pytest.mark.parametrize("way", ["move_to", "wrapper", "switch"])
@pytest.mark.parametrize("step", ["MoveTo", "FunctionTransformer"])
@pytest.mark.parametrize(
    "device",
    present_devices(
        [
            "torch-cpu",
            "strict-device1",
            "sim-0",
            "torch-lazy",
            "dpnp",
            "cuda",
            "mps",
            "cupy",
        ]
    ),
)
def test_equals_numpy(way, step, device):
    place = need(device)
    mover = sdf.MoveTo(place.namespace, place.device)
    if step == "FunctionTransformer":
        mover = FunctionTransformer(lambda X: sdf.move_to(place, X))
    model = pipeline(mover, OwnRidge if way == "move_to" else Ridge)
    model = sdf.FollowXTransformer(model) if way == "wrapper" else model
    expected = pipeline("passthrough").fit(X, y, ridge__sample_weight=WEIGHTS)

    with sdf.config_context(y_follows_X=way == "switch", host_fallback="raise"):
        with sdf.record_transfers() as log:
            model.fit(X, y, ridge__sample_weight=WEIGHTS)
        assert_close(model.predict(X), expected.predict(X), place=HOST)
        score = model.score(X, y, sample_weight=WEIGHTS)
    assert score == pytest.approx(expected.score(X, y, sample_weight=WEIGHTS), rel=1e-4)
    ours = [(t.name, t.target) for t in log if t.name and len(y) in t.shape]
    assert ours == [(name, str(place)) for name in ("X", "y", "sample_weight")]
    assert sum(t.nbytes for t in log if len(y) not in t.shape) < 5000  # the summary
    assert not [t for t in log if t.target == "numpy/cpu" and len(y) in t.shape]
    assert "SCIPY_ARRAY_API" not in os.environ


@pytest.mark.parametrize("by_switch", [True, False])
def test_each_move_warns_once_at_the_users_line(by_switch, device1):
    model = pipeline(sdf.MoveTo("array_api_strict", "device1"))
    model = model if by_switch else sdf.FollowXTransformer(model)
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            sdf.config_context(y_follows_X=by_switch, warn_on_move=True)
        )
        caught = stack.enter_context(pytest.warns(sdf.DeviceTransferWarning))
        log = stack.enter_context(sdf.record_transfers())
        line = inspect.currentframe().f_lineno + 1
        model.fit(X, y, ridge__sample_weight=WEIGHTS)
    moves = {
        (t.subject, t.origin, t.target) for t in log if t.name
    }  # repeats count once
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, line)] * len(moves)
    shape = (442, 1) if ACCELERATE else (442,)
    assert str(caught[1].message) == (
        "Moved y in Ridge from numpy/cpu to array_api_strict/device1: 3536 bytes "
        f"(float64, shape {shape}) by route asarray."
    )


@pytest.mark.parametrize("sklearn_first", [True, False])
def test_import_order_does_not_matter(sklearn_first):
    theirs = """
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
"""
    ours = """
import sklearn_device_follow as sdf
sdf.set_config(y_follows_X=True, host_fallback="raise")
"""
    job = """
X = sdf.move_to(sdf.Placement("array_api_strict", "device1"), [[i] for i in range(10)])
model = make_pipeline(Ridge(solver="svd"))
print(sdf.placement_of(cross_val_predict(model, X, list(range(10)))))
"""
    source = (theirs + ours if sklearn_first else ours + theirs) + job
    assert run_python(source) == "array_api_strict/device1"
