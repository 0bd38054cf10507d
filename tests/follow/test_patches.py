"""Bystanders notice no patch, and each patch fails alone."""

import inspect
import os
import pickle
import warnings

import cloudpickle
import joblib
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer, r2_score
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._patching import _table
from sklearn_device_follow._follow._sklearn_compat import patch_targets
from tests.helpers import assert_same, regression, run_python

X, y, _ = regression()


class Old(RegressorMixin, BaseEstimator):
    def fit(self, X, y, flag=False):
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return self


@pytest.fixture
def wrapper():
    return sdf.FollowXTransformer(Ridge())


def test_a_bystanders_warning_keeps_its_line(wrapper):
    with pytest.warns(DeprecationWarning, match="old") as caught:
        Old().fit(X, y)
    assert caught[0].filename == __file__


def test_no_frame_of_ours_is_under_a_bystander(wrapper):
    class Spy(list):
        def __len__(self):
            files.extend(frame.filename for frame in inspect.stack(0))
            return super().__len__()

    files = []
    sdf.set_config(accelerate=True)  # any other value must reach joblib's workers
    r2_score(Spy(y), y)
    list(KFold(2).split(Spy(y)))
    joblib.Parallel()([joblib.delayed(len)(Spy())])
    make_pipeline(Ridge()).fit(Spy(X), y)
    assert files
    assert not [name for name in files if "sklearn_device_follow/" in name]


@pytest.mark.parametrize("on", [False, True])
def test_introspection_and_pickling(on, wrapper):
    with sdf.config_context(y_follows_X=on):
        assert inspect.getfullargspec(Old.fit).args == ["self", "X", "y", "flag"]
        assert inspect.getfullargspec(Old().fit).defaults == (False,)
        assert inspect.isfunction(Pipeline.predict)
        for cv in KFold(2), GroupKFold(2):
            for dumps in pickle.dumps, cloudpickle.dumps:
                split = pickle.loads(dumps(cv.split))
                assert len(list(split(X, y, None if type(cv) is KFold else y))) == 2
        assert pickle.loads(pickle.dumps(get_scorer("r2")))._score_func is r2_score


def test_a_class_saved_by_value_holds_nothing_of_ours(device1, switch):
    class Local(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.coef_ = y @ X
            return self

    saved = cloudpickle.dumps(Local())
    assert b"sklearn_device_follow" not in saved
    assert_same(
        pickle.loads(saved).fit(sdf.move_to(device1, X), y).coef_, y @ X, device1
    )


def test_an_abstract_method_stays_abstract(switch):
    from abc import ABC, abstractmethod

    class Base(BaseEstimator, ABC):
        @abstractmethod
        def fit(self, X): ...

    with pytest.raises(TypeError, match="abstract"):
        Base()


@pytest.mark.parametrize(
    "path",
    [
        *patch_targets.JOINERS,
        *patch_targets.IMPORTANCE_READERS,
        *patch_targets.FOLD_MAKERS,
        *patch_targets.INSPECTORS,
        patch_targets.FRAME_MAKER,
    ],
)
def test_a_patch_whose_target_is_gone_fails_alone(path, monkeypatch):
    monkeypatch.delattr(*patch_targets.find(path))
    monkeypatch.setattr(_table, "_FAILED", set())
    table = {k: _table.SKLEARN_PATCHES[k] for k in (path, "PredefinedSplit")}
    splitter = patch_targets.resolve("model_selection.PredefinedSplit")
    before = vars(splitter)["__init__"]
    with pytest.warns(RuntimeWarning, match=f"Could not patch {path}") as caught:
        for _ in range(2):
            with _table.applied(table):
                assert vars(splitter)["__init__"] is not before
    assert len(caught) == 1


@pytest.mark.slow
def test_every_way_in_survives_a_missing_target():
    assert hasattr(FeatureUnion, "_hstack")
    found = run_python("""
        import pickle, warnings, sklearn_device_follow as sdf
        from sklearn.linear_model import Ridge
        from sklearn.pipeline import FeatureUnion
        saved = pickle.dumps(sdf.FollowXTransformer(Ridge(solver="svd")))
        del FeatureUnion._hstack
        X = sdf.move_to(sdf.Placement("array_api_strict", "device1"), [[0.0], [1.0]])
        with warnings.catch_warnings(record=True, action="always") as caught:
            sdf.set_config(y_follows_X=True)
            sdf.set_config(y_follows_X=False)
            sdf.FollowXTransformer(Ridge())
            print(pickle.loads(saved).fit(X, [0.0, 1.0]).coef_.shape, len(caught))
    """)
    assert found == "(1,) 1"


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_a_fork_during_set_config():
    run_python("""
        import os, signal, threading, time, sklearn_device_follow as sdf
        from sklearn.linear_model import Ridge
        X = sdf.move_to(sdf.Placement("array_api_strict", "device1"), [[0.0], [1.0]])

        def toggle():
            while True:
                sdf.set_config(y_follows_X=True)
                sdf.set_config(y_follows_X=False)

        threading.Thread(target=toggle, daemon=True).start()
        for _ in range(12):  # the first forks meet the thread importing modules
            time.sleep(0.005)
            if (child := os.fork()) == 0:
                signal.alarm(30)
                sdf.set_config(y_follows_X=True)
                Ridge(solver="svd").fit(X, [0.0, 1.0])
                sdf.set_config(y_follows_X=False)
                os._exit(type(vars(Ridge)["fit"]).__name__ != "function")
            assert os.waitpid(child, 0)[1] == 0
    """)
