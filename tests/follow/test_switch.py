"""The settings, and what turning the switch on and off does to scikit-learn."""

import inspect
import os

import numpy as np
import pytest
import sklearn
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow._arrays._config import is_switched_on, setting
from tests.helpers import ACCELERATE, regression, run_python, since

X, y, _ = regression()


def test_defaults_and_round_trip():
    config = sdf.get_config()
    ours = {"y_follows_X": False, "warn_on_move": False, "host_fallback": "warn"}
    ours["fitted_attributes"] = "device"
    ours |= {"offload_to": None, "offload_min_bytes": None}
    assert config == {**sklearn.get_config(), **ours, "accelerate": ACCELERATE}
    sdf.set_config(**config)
    assert sdf.get_config() == config


def test_other_keywords_go_to_scikit_learn_and_ours_do_not():
    with sdf.config_context(y_follows_X=True, assume_finite=True):
        assert sklearn.get_config()["assume_finite"]
        assert "y_follows_X" not in sklearn.get_config()
    assert not sdf.get_config()["assume_finite"]
    sdf.set_config(working_memory=7)
    assert sklearn.get_config()["working_memory"] == 7


def test_a_context_outranks_set_config_and_ends_on_error():
    def fail():
        with sdf.config_context(host_fallback="raise"):
            sdf.set_config(host_fallback="allow")
            raise KeyError(sdf.get_config()["host_fallback"])

    with pytest.raises(KeyError, match="raise"):
        fail()
    assert sdf.get_config()["host_fallback"] == "allow"


@pytest.mark.parametrize(
    "apply", [sdf.set_config, lambda **kw: sdf.config_context(**kw).__enter__()]
)
@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"y_follows_x": True}, TypeError, "Did you mean 'y_follows_X'"),
        ({"zzz": 1}, TypeError, "'zzz' is not a setting.*Use one of"),
        ({"host_fallback": "no"}, ValueError, "host_fallback must be one of"),
        ({"y_follows_X": "yes"}, ValueError, "y_follows_X must be one of"),
        ({"offload_to": "gpu7"}, ValueError, "offload_to: 'gpu7' is no device's name"),
        ({"offload_to": "numpy/7"}, ValueError, "offload_to: numpy/7 is missing"),
        ({"offload_to": True}, ValueError, "offload_to must be 'auto'"),
        ({"offload_min_bytes": -1}, ValueError, "offload_min_bytes must be a number"),
        ({"offload_min_bytes": "1"}, ValueError, "offload_min_bytes must be a number"),
    ],
)
def test_a_bad_setting_changes_none(apply, bad, error, message):
    before = sdf.get_config()
    with pytest.raises(error, match=message):
        apply(warn_on_move=True, assume_finite=True, **bad)
    assert sdf.get_config() == before


@pytest.mark.parametrize("name", ["strict-device1", "array_api_strict/device1", None])
def test_offloading_is_kept_until_it_is_turned_off(device1, name):
    given = name or device1
    with sdf.config_context(offload_to=given, offload_min_bytes=0):
        with sdf.config_context(host_fallback="allow"):
            assert sdf.get_config()["offload_to"] == given
            assert (setting("offload_to"), setting("offload_min_bytes")) == (device1, 0)
            assert is_switched_on()
        with sdf.config_context(offload_to=None, offload_min_bytes=None):
            assert setting("offload_to") is setting("offload_min_bytes") is None
            assert not is_switched_on()
    assert not is_switched_on()


@since("1.9", "offloading")
def test_auto_says_once_that_there_is_no_accelerator():
    run_python("""
        import sys, warnings, numpy as np, sklearn_device_follow as sdf
        from sklearn.svm import SVC
        sys.modules.update(dict.fromkeys(["torch", "cupy", "jax", "dpnp"]))
        with warnings.catch_warnings(record=True, action="always") as caught:
            sdf.set_config(offload_to="auto")
            sdf.set_config(offload_to="auto")
        (warning,) = caught
        assert "found no accelerator (torch: not installed" in str(warning.message)
        (row,) = sdf.explain(SVC(), np.zeros((6000, 384)))
        assert str(row.placement) == "offload/cpu"
    """)


def test_turning_it_off_puts_back_every_object():
    run_python("""
        import os, joblib, sklearn, sklearn_device_follow as sdf
        from sklearn.utils.discovery import all_displays, all_estimators, all_functions
        from sklearn_device_follow._follow._sklearn_compat.patch_targets import (
            body_cell
        )

        classes = [cls for _, cls in all_estimators() + all_displays()]
        classes += [joblib.Parallel, sklearn.model_selection.KFold]
        classes = {base for cls in classes for base in cls.__mro__}
        cells = [cell for _, f in all_functions() if (cell := body_cell(f))]

        def state():
            bodies = [cell.cell_contents for cell in cells]
            return [dict(vars(c)) for c in classes], bodies, dict(os.environ)

        before = state()
        for _ in range(2):
            sdf.set_config(y_follows_X=True)
            assert state() != before
            sdf.set_config(y_follows_X=False)
            assert state() == before
    """)


def test_signatures_and_available_if_are_kept():
    signature, doc = inspect.signature(Ridge.fit), Pipeline.predict.__doc__
    with sdf.config_context(y_follows_X=True):
        assert (inspect.signature(Ridge.fit), Pipeline.predict.__doc__) == (
            signature,
            doc,
        )
        assert not hasattr(make_pipeline(PCA()), "predict")
        assert Ridge().get_metadata_routing().fit.requests == {"sample_weight": None}


def test_a_host_step_runs_under_the_users_dispatch_setting(device1, switch):
    seen = []

    def note(X):
        seen.append(sklearn.get_config()["array_api_dispatch"])
        return X

    steps = [FunctionTransformer(note), sdf.MoveTo("array_api_strict", "device1")]
    steps += [FunctionTransformer(note), sdf.MoveTo("numpy"), FunctionTransformer(note)]
    make_pipeline(*steps).fit_transform(X)
    assert seen == [False, True, False]
    assert not sklearn.get_config()["array_api_dispatch"]
    assert "SCIPY_ARRAY_API" not in os.environ


@pytest.mark.parametrize(
    "container",
    [np.asarray, pytest.param(list, marks=since("1.9", "a list under dispatch"))],
)
def test_with_the_users_own_dispatch_on(container, device1):
    with sdf.config_context(y_follows_X=True, array_api_dispatch=True):
        model = make_pipeline(StandardScaler(), Ridge(solver="svd"))
        scores = sklearn.model_selection.cross_val_score(
            model, sdf.move_to(device1, X), container(y)
        )
    np.testing.assert_allclose(
        scores, sklearn.model_selection.cross_val_score(model, X, y)
    )
