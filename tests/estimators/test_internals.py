"""Each thing that _internals.py assumes about scikit-learn."""

import inspect
import os
import pickle

import numpy as np
import pytest
import sklearn
from sklearn import metrics, model_selection
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing

import sklearn_device_follow as sdf
from sklearn_device_follow._estimators import _function_rules, _internals
from tests.estimators.catalogue import CLASSES, build, data_for


def test_the_flag_is_read_when_dispatch_is_turned_on(monkeypatch):
    assert _internals.SCIPY_FLAG not in os.environ
    with pytest.raises(RuntimeError, match=_internals.SCIPY_FLAG):
        sklearn.set_config(array_api_dispatch=True)
    monkeypatch.setenv(_internals.SCIPY_FLAG, "1")
    with sklearn.config_context(array_api_dispatch=True):
        assert sklearn.get_config()["array_api_dispatch"]


def test_the_class_names_exist():
    names = {base.__name__ for cls in CLASSES.values() for base in cls.__mro__}
    assert names >= {_internals.PIPELINE, *_internals.UNIONS, *_internals.DRIVERS}


@pytest.mark.parametrize("name", _internals.UNIONS)
def test_unions_join_in_one_method(name):
    join = vars(CLASSES[name])[_internals.JOIN_METHOD]
    assert list(inspect.signature(join).parameters)[:2] == ["self", "Xs"]


def test_rows_are_selected_with_an_ellipsis():
    class Spy:
        shape = (3, 1)

        def __getitem__(self, key):
            return key

    rows, rest = _safe_indexing(Spy(), np.array([0, 2]))
    assert (rows.tolist(), rest) == ([0, 2], ...)


@pytest.mark.filterwarnings("ignore")
def test_drivers_have_the_helpers_named():
    cases = ["StackingClassifier", "VotingClassifier", "OneVsRestClassifier"]
    cases += ["TransformedTargetRegressor", "CalibratedClassifierCV"]
    fitted = [build(case).fit(*data_for(build(case))[:2]) for case in cases]
    fitted += fitted[-1].calibrated_classifiers_
    assert {key for model in fitted for key in vars(model)} >= {
        *_internals.DRIVERS_HELPERS
    }


def test_available_if_can_be_given_another_function():
    attribute = vars(Pipeline)["predict"]
    assert inspect.isfunction(_internals.function_in(attribute))

    class Changed(Pipeline):
        predict = _internals.with_function(attribute, lambda self: "changed")

    assert Changed([("a", PoissonRegressor())]).predict() == "changed"
    assert not hasattr(Changed([("a", StandardScaler())]), "predict")


def test_public_functions_have_a_body_to_wrap():
    functions = [
        scorer._score_func
        for scorer in map(metrics.get_scorer, metrics.get_scorer_names())
    ]
    functions = [f for f in functions if f.__name__ in metrics.__all__]
    functions += [getattr(model_selection, name) for name in _function_rules.WORKFLOWS]
    assert all(map(_internals.body_cell, functions))
    with _internals.body_wrapped(
        metrics.r2_score, lambda body: lambda y_true, y_pred: 7
    ):
        assert metrics.r2_score([1, 2], [1, 2]) == 7
    assert metrics.r2_score([1, 2], [1, 2]) == 1


def test_scorers_are_called_through_two_classes():
    single, several = _internals.scorer_classes()
    assert isinstance(metrics.make_scorer(max), single)
    assert isinstance(metrics.check_scoring(None, ["r2", "accuracy"]), several)


def test_set_output_goes_through_one_function(monkeypatch):
    scaler = StandardScaler()
    assert not _internals.outputs_frames(scaler)
    assert _internals.outputs_frames(scaler.set_output(transform="pandas"))
    monkeypatch.setattr(*_internals.frame_maker(), lambda *args: args)
    method, data, X, estimator = scaler.fit([[0], [2]]).transform([[2]])
    assert (method, data.tolist(), X, estimator) == ("transform", [[1]], [[2]], scaler)


@pytest.mark.parametrize(("module", "name"), _internals.importance_readers())
def test_selectors_read_weights_through_one_function(module, name):
    read = getattr(module, name)
    assert list(inspect.signature(read).parameters)[:2] == ["estimator", "getter"]
    assert read(StandardScaler(), lambda estimator: "weights") == "weights"


def test_a_glm_on_a_device_holds_a_module(device1):
    with sdf.config_context(array_api_dispatch=True):
        model = PoissonRegressor().fit(
            *sdf.move_to(device1, [[0.0], [1.0]], [1.0, 2.0])
        )
    with pytest.raises(TypeError, match="module"):
        pickle.dumps(model)
    _internals.drop_namespace(model)
    assert pickle.loads(pickle.dumps(model)).n_features_in_ == 1
