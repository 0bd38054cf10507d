"""The warning for a pipeline that has a MoveTo, but neither wrapper nor switch."""

import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import sklearn_device_follow as sdf
from tests.helpers import assert_same, regression

X, Y, _ = regression()
pytestmark = pytest.mark.usefixtures("torch")


def move():
    return sdf.MoveTo("torch", "cpu")


class OwnRidge(Ridge):
    def fit(self, X, y):
        with sdf.config_context(array_api_dispatch=True):
            return super().fit(X, sdf.move_to(X, y))


class Plain(BaseEstimator):
    def fit(self, X, y):
        self.coef_ = X.sum(0)
        return self


@pytest.mark.parametrize(
    "steps",
    [
        [move(), Ridge()],
        [make_pipeline(StandardScaler(), move()), "passthrough", Ridge()],
        [move(), FunctionTransformer(), make_pipeline(Ridge())],
    ],
)
def test_it_warns_once_at_the_users_line(steps):
    model = make_pipeline(*steps)
    with sdf.config_context(host_fallback="raise"):
        with pytest.warns(
            UserWarning, match="Ridge will.*FollowXTransformer"
        ) as caught:
            scores = cross_val_score(model, X, Y)
    assert [w.filename for w in caught] == [__file__]
    assert scores.min() > 0.9


@pytest.mark.parametrize(
    ("steps", "settings"),
    [
        ([move(), Ridge(solver="svd")], {"y_follows_X": True}),
        ([move(), Ridge(solver="svd")], {"array_api_dispatch": True}),
        ([move(), sdf.FollowXTransformer(Ridge(solver="svd"))], {}),
        ([sdf.MoveTo("numpy"), Ridge()], {}),
        ([move(), sdf.MoveTo("numpy"), Ridge()], {}),
        ([move(), OwnRidge(solver="svd")], {}),
        ([move(), Plain()], {}),
    ],
)
def test_who_is_not_warned(steps, settings, recwarn):
    with sdf.config_context(**settings):
        make_pipeline(*steps).fit(X, Y)
    assert not recwarn.list


def test_alone_or_as_the_last_step(recwarn):
    assert_same(move().fit_transform(X), X)
    make_pipeline(StandardScaler(), move()).fit_transform(X)
    assert not recwarn.list
