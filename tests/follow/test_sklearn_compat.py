"""Each thing that _sklearn_compat assumes about scikit-learn."""

import inspect
import os
import pickle
import warnings

import joblib
import numpy as np
import pytest
import scipy.sparse
import sklearn
from sklearn import metrics, model_selection
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import available_if

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._sklearn_compat import (
    classes,
    outputs,
    patch_targets,
    runtime,
)
from tests.follow.catalogue import CLASSES, build, data_for
from tests.helpers import since


def test_one_function_checks_the_environment_for_dispatch(monkeypatch):
    assert "SCIPY_ARRAY_API" not in os.environ
    with pytest.raises(RuntimeError, match="SCIPY_ARRAY_API"):
        sklearn.set_config(array_api_dispatch=True)
    monkeypatch.setattr(*patch_targets.find(patch_targets.DISPATCH_CHECK), bool)
    with sklearn.config_context(array_api_dispatch=True):
        assert sklearn.get_config()["array_api_dispatch"]


def test_the_class_names_exist():
    names = {base.__name__ for cls in CLASSES.values() for base in cls.__mro__}
    assert names >= {classes.PIPELINE, *classes.UNIONS, *classes.META_ESTIMATORS}
    assert names >= {classes.FROZEN, classes.FUNCTION_TRANSFORMER}
    assert names >= {*classes.MIXIN_PARTS, *classes.LINEAR_BASES}


@pytest.mark.parametrize("path", patch_targets.JOINERS)
def test_unions_join_in_one_method(path):
    join = patch_targets.resolve(path)
    assert list(inspect.signature(join).parameters)[:2] == ["self", "Xs"]


def test_rows_are_selected_with_an_ellipsis():
    class Spy:
        shape = (3, 1)

        def __getitem__(self, key):
            return key

    rows, rest = _safe_indexing(Spy(), np.array([0, 2]))
    assert (rows.tolist(), rest) == ([0, 2], ...)


@pytest.mark.filterwarnings("ignore")
def test_meta_estimators_have_the_helpers_named():
    cases = ["StackingClassifier", "VotingClassifier", "OneVsRestClassifier"]
    cases += ["TransformedTargetRegressor", "CalibratedClassifierCV"]
    fitted = [build(case).fit(*data_for(build(case))[:2]) for case in cases]
    fitted += fitted[-1].calibrated_classifiers_
    assert {key for model in fitted for key in vars(model)} >= {*classes.TARGET_HELPERS}


def test_available_if_can_be_given_another_function():
    attribute = available_if(lambda self: hasattr(self[-1], "predict"))(lambda self: 0)
    assert inspect.isfunction(patch_targets.function_in(attribute))

    class Changed(Pipeline):
        predict = patch_targets.with_function(attribute, lambda self: "changed")

    assert Changed([("a", PoissonRegressor())]).predict() == "changed"
    assert not hasattr(Changed([("a", StandardScaler())]), "predict")


def test_public_functions_have_a_body_to_wrap(monkeypatch):
    functions = [
        scorer._score_func
        for scorer in map(metrics.get_scorer, metrics.get_scorer_names())
    ]
    functions = [f for f in functions if f.__name__ in metrics.__all__]
    functions += [
        getattr(model_selection, name) for name in patch_targets.CROSS_VALIDATORS
    ]
    assert all(map(patch_targets.body_cell, functions))
    cell = patch_targets.body_cell(metrics.r2_score)
    monkeypatch.setattr(cell, "cell_contents", lambda y_true, y_pred: 7)
    assert metrics.r2_score([1, 2], [1, 2]) == 7


def test_scorers_are_called_through_two_classes():
    single, several = patch_targets.scorer_classes()
    assert isinstance(metrics.make_scorer(max), single)
    assert isinstance(metrics.check_scoring(None, ["r2", "accuracy"]), several)


def test_set_output_goes_through_one_function(monkeypatch):
    scaler = StandardScaler()
    assert not outputs.outputs_frames(scaler)
    assert outputs.outputs_frames(scaler.set_output(transform="pandas"))
    monkeypatch.setattr(
        *patch_targets.find(patch_targets.FRAME_MAKER), lambda *args: args
    )
    method, data, X, estimator = scaler.fit([[0], [2]]).transform([[2]])
    assert (method, data.tolist(), X, estimator) == ("transform", [[1]], [[2]], scaler)


@pytest.mark.parametrize("path", patch_targets.IMPORTANCE_READERS)
def test_selectors_read_weights_through_one_function(path):
    read = patch_targets.resolve(path)
    assert list(inspect.signature(read).parameters)[:2] == ["estimator", "getter"]
    assert read(StandardScaler(), lambda estimator: "weights") == "weights"


@since("1.9", "PoissonRegressor on a device")
def test_a_glm_on_a_device_holds_a_module(device1):
    with sdf.config_context(array_api_dispatch=True):
        model = PoissonRegressor().fit(
            *sdf.move_to(device1, [[0.0], [1.0]], [1.0, 2.0])
        )
    with pytest.raises(TypeError, match="module"):
        pickle.dumps(model)
    runtime.drop_namespace(model)
    assert pickle.loads(pickle.dumps(model)).n_features_in_ == 1


def test_the_threads_settings_can_be_set_directly(monkeypatch):
    monkeypatch.setitem(runtime.thread_config(), "working_memory", 7)
    assert sklearn.get_config()["working_memory"] == 7


@pytest.mark.parametrize(
    ("X", "y", "alpha"),
    [
        ([[np.nan]], [1], 1),
        ([[np.inf]], [1], 1),
        ([[1]], [1, 2], 1),
        ([1], [1], 1),
        (np.empty((0, 1)), [], 1),
        (np.array([[1j]]), [1], 1),
        ([[1]], [1], -1),
    ],
)
def test_bad_input_is_told_by_its_error(X, y, alpha):
    with pytest.raises(ValueError) as raised:  # noqa: PT011
        PoissonRegressor(alpha=alpha).fit(X, y)
    assert runtime.is_bad_input(raised.value)
    assert not runtime.is_bad_input(ValueError(*raised.value.args))


@pytest.mark.parametrize("name", ["PoissonRegressor", "GammaRegressor"])
def test_a_glm_is_scored_from_its_predictions(name):
    X, y, keywords = data_for(build(name))
    glm, weights = build(name).fit(X, y), keywords["sample_weight"]
    owner = next(c for c in type(glm).__mro__ if "score" in vars(c))
    assert runtime.is_glm_score(owner, "score")
    found = runtime.glm_score(type(glm), glm, glm.predict(X), y, weights)
    assert found == pytest.approx(glm.score(X, y, weights))


@pytest.mark.parametrize(
    "case", ["OneHotEncoder", "KBinsDiscretizer", "MaxAbsScaler", "TruncatedSVD"]
)
def test_sparse_output_is_foretold(case):
    X = data_for(build(case))[0]
    X = X if "Encoder" in case or "Bins" in case else scipy.sparse.csr_array(X)
    with warnings.catch_warnings(action="ignore"):
        found = scipy.sparse.issparse(CLASSES[case]().fit_transform(X))
    assert outputs.outputs_sparse(CLASSES[case](), scipy.sparse.issparse(X)) == found


def test_the_choices_of_parameters_can_be_listed():
    choices = classes.parameter_choices(CLASSES["PCA"])
    assert "full" in choices["svd_solver"]
    assert (choices["whiten"], None in choices["n_components"]) == ([False, True], True)


def test_the_default_estimators():
    for (case, name), path in classes.DEFAULT_ESTIMATORS.items():
        if case == "RidgeCV":  # which has no such parameter, and keeps no estimator
            continue
        meta = build(case).set_params(**{name: None})
        meta.fit(*data_for(meta)[:2])
        holder = getattr(meta, "calibrated_classifiers_", [meta])[0]
        inner = getattr(holder, f"{name}_", None) or getattr(holder, name)
        assert type(inner) is patch_targets.resolve(path)


def test_joblib_tells_whether_it_pickles():
    cases = [("loky", 2), ("loky", 1), ("threading", 2)]
    found = [
        runtime.count_processes(joblib.Parallel(n, backend)) for backend, n in cases
    ]
    assert found == [2, 1, 1]
