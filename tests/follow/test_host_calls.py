"""A call that is all on the host is not followed inside, unless a part may leave."""

import sys
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import BaggingRegressor, RandomForestRegressor, VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import sklearn_device_follow as sdf
from tests.helpers import need

RNG = np.random.default_rng(0)
X, y = RNG.normal(size=(60, 4)), RNG.normal(size=60)
RIDGE = Ridge(solver="svd")
PIPELINE = Pipeline([("first", StandardScaler()), ("ridge", RIDGE)])


def count_followed(run):
    """Return how many of the calls that a function makes reach our patches."""
    names = []
    sys.setprofile(lambda frame, event, _: names.append((event, frame.f_code.co_name)))
    try:
        run()
    finally:
        sys.setprofile(None)
    return names.count(("call", "following_X"))


@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(9),
        make_pipeline(StandardScaler(), RandomForestRegressor(9)),
        make_pipeline(FunctionTransformer(np.tanh), RIDGE),
        GridSearchCV(PIPELINE, {"ridge__alpha": [0.1, 1]}),
    ],
    ids=["forest", "its-pipeline", "numpy-function", "search"],
)
@pytest.mark.parametrize("settings", [{"y_follows_X": True}, {"offload_to": "cpu"}])
def test_only_the_outermost_call_is_looked_at(model, settings):
    model = clone(model)
    with sdf.config_context(**settings):
        model.fit(X, y)
        assert count_followed(lambda: model.predict(X)) == 1
        if "y_follows_X" in settings:
            assert count_followed(lambda: model.fit(X, y)) == 1


def test_a_profile_has_one_row_for_a_forest():
    forest = RandomForestRegressor(9)
    with sdf.config_context(offload_to="cpu"), sdf.profile() as report:
        assert count_followed(lambda: forest.fit(X, y)) == 1
    assert [row.step for row in report] == ["RandomForestRegressor"]


def moving_models(place):
    moving = clone(PIPELINE).set_params(first=sdf.MoveTo(place))
    by_function = FunctionTransformer(partial(sdf.move_to, place))
    by_method = FunctionTransformer(make_pipeline(sdf.MoveTo(place)).fit(X).transform)

    def scorer(model, X, y):
        return model.score(sdf.move_to(place, X), y)

    return {
        "ensemble": BaggingRegressor(moving, 2),
        "named-parts": VotingRegressor([("a", RIDGE), ("b", moving)]),
        "partial": clone(PIPELINE).set_params(first=by_function),
        "bound-method": clone(PIPELINE).set_params(first=by_method),
        "grid": GridSearchCV(PIPELINE, {"first": ["passthrough", sdf.MoveTo(place)]}),
        "scorer": GridSearchCV(RIDGE, {"alpha": [1, 2]}, scoring=scorer),
    }


@pytest.mark.parametrize(
    "name", ["ensemble", "named-parts", "partial", "bound-method", "grid", "scorer"]
)
def test_a_part_that_moves_X_is_still_followed(name):
    model = moving_models(need("strict-device1"))[name]
    with sdf.config_context(y_follows_X=True), sdf.record_transfers() as log:
        assert np.isfinite(model.fit(X, y).score(X, y))
    assert any(transfer.target.endswith("device1") for transfer in log)
