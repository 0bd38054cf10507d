"""A pipeline in which the user's own code moves X, and the tools around it."""

import pickle
import warnings
from functools import partial

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import sklearn_device_follow as sdf
from tests.helpers import HOST, need, needs_accelerator, run_python

X, y = load_iris(return_X_y=True, as_frame=True)


def to_device(X):
    import array_api_strict as xp

    return xp.asarray(X, device=xp.Device("device1"))


class ToDevice(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X):
        return to_device(X)


def pipeline(move, last):
    columns = make_column_transformer((StandardScaler(), list(X)))
    return Pipeline([("columns", columns), ("move", move), ("last", last)])


@pytest.fixture(params=["function", "class"])
def move(request, device1):
    return FunctionTransformer(to_device) if request.param == "function" else ToDevice()


def test_wrapping_the_last_step_is_enough(move, device1):
    model = pipeline(move, sdf.FollowXTransformer(LDA())).fit(X, y)
    assert sdf.placement_of(model[-1].coef_) is device1
    assert model.score(X, y) == LDA().fit(X, y).score(X, y)
    with pytest.raises(ValueError, match="The step 'move'"):
        sdf.to_sklearn(model)


def test_export_names_the_step_and_its_remedy_works(move, follow):
    model = follow(pipeline(move, LDA())).fit(X, y)
    expected = model.predict(X)
    with pytest.raises(ValueError, match="'move'.*device1.*MoveTo.*'passthrough'"):
        sdf.to_sklearn(model)
    exported = sdf.to_sklearn(model.set_params(move="passthrough"))
    assert b"array_api_strict" not in pickle.dumps(exported)
    np.testing.assert_array_equal(exported.predict(X), expected)


def test_export_looks_inside_a_search(move, follow):
    search = GridSearchCV(pipeline(move, LDA()), {"last__tol": [1e-4]}, cv=2)
    with pytest.raises(ValueError, match="The step 'move'"):
        sdf.to_sklearn(follow(search).fit(X, y))


def test_a_step_that_no_longer_moves_is_exported(device1, switch):
    model = pipeline(FunctionTransformer(to_device), LDA()).fit(X, y)
    model.set_params(move__func=lambda X: 2 * X).fit(X, y)
    assert sdf.to_sklearn(model).score(X, y) == model.score(X, y)


def test_explain_does_not_know_the_place(move, device1):
    *_, mover, last = report = sdf.explain(pipeline(move, LDA()), X, y)
    assert (mover.placement, last.placement) == (HOST, None)
    assert "unknown after move" in last.reason
    assert "on a device, it runs there" in last.reason
    assert " unknown  " in repr(report)

    tree = sdf.explain(pipeline(move, DecisionTreeClassifier()), X, y)[-1]
    assert tree.placement is HOST
    assert "no device version" in tree.reason

    fitted = sdf.FollowXTransformer(pipeline(move, LDA())).fit(X, y)
    assert sdf.explain(fitted, X, method="predict")[-1].placement is device1


@pytest.mark.parametrize("function", [None, np.abs, partial(np.round, decimals=1)])
def test_numpys_functions_move_nothing(function):
    last = sdf.explain(pipeline(FunctionTransformer(function), LDA()), X, y)[-1]
    assert (last.placement, last.reason) == (HOST, "X is on the host")


def test_a_saved_wrapper_names_the_step_that_needs_the_device(move, tmp_path):
    model = sdf.FollowXTransformer(pipeline(move, LDA())).fit(X, y)
    (tmp_path / "model").write_bytes(pickle.dumps((model, X, y)))
    printed = run_python(
        """
        import pickle, sys
        import sklearn_device_follow as sdf
        import tests.follow.test_moving_steps
        from sklearn_device_follow._arrays._backends import BY_NAME

        BY_NAME.pop("array_api_strict", None)
        for name in list(sys.modules):
            if "array_api_strict" in name:
                del sys.modules[name]
        sys.modules["array_api_strict"] = None
        sdf.set_config(host_fallback="allow")
        with open(sys.argv[1], "rb") as file:
            model, X, y = pickle.load(file)
        try:
            model.predict(X)
        except sdf.DeviceTransferError as error:
            print(error)
        print(model.set_params(move="passthrough").score(X, y))
        """,
        tmp_path / "model",
    )
    assert "lacks the model's device. The step 'move'" in printed
    assert float(printed.split()[-1]) == model.score(X, y)


def moves_warned_of(last):
    need("strict-device1")
    model = sdf.FollowXTransformer(pipeline(FunctionTransformer(to_device), last))
    with (
        sdf.config_context(warn_on_move=True),
        sdf.record_transfers() as log,
        warnings.catch_warnings(record=True, action="default") as caught,
    ):
        model.fit(X, y).predict(X)
    assert {warning.filename for warning in caught} == {__file__}
    return [str(warning.message) for warning in caught], log


@needs_accelerator
def test_a_solvers_moves_are_warned_of_once_with_their_count():
    messages, log = moves_warned_of(LogisticRegression())
    steps = [transfer for transfer in log if transfer.name == "the model"]
    assert len(messages) < 8 < len(steps)
    (message,) = (text for text in messages if "the model" in text)
    assert f"{len(steps)} times: {sum(t.nbytes for t in steps)} bytes" in message


@needs_accelerator
def test_each_fitted_array_has_its_own_name():
    _, log = moves_warned_of(RidgeClassifier())
    sizes = {t.name.rpartition(".")[2]: np.prod(t.shape) for t in log if t.name}
    assert (sizes["coef_"], sizes["intercept_"]) == (4 * 3, 3)


def test_an_error_filter_stops_the_first_move(device1):
    model = LDA()
    with sdf.config_context(y_follows_X=True, warn_on_move=True):
        with pytest.raises(sdf.DeviceTransferWarning, match="Moved y"):
            model.fit(to_device(X.to_numpy()), y)
    assert not hasattr(model, "coef_")
