"""The public surface, and what importing it does."""

import doctest
import inspect
import warnings

import pytest

import sklearn_device_follow as sdf
from sklearn_device_follow import testing
from tests.helpers import need, run_python

PUBLIC = [getattr(module, name) for module in (sdf, testing) for name in module.__all__]
PUBLIC = [thing for thing in PUBLIC if callable(thing)]


@pytest.mark.parametrize("module", [sdf, testing])
def test_all_lists_what_is_public(module):
    offered = {
        name
        for name in dir(module)
        if name[0] != "_" and not inspect.ismodule(getattr(module, name))
    }
    offered -= {"load_ipython_extension", "unload_ipython_extension"}  # for IPython
    assert offered == set(module.__all__)


@pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__name__)
def test_each_public_name_has_an_example_that_runs(thing):
    if thing is testing.SimulatedAccelerator:
        need("sim-0")
    test = doctest.DocTestParser().get_doctest(thing.__doc__, {}, thing.__name__, "", 0)
    with warnings.catch_warnings():
        result = doctest.DocTestRunner().run(test)
    assert result.attempted
    assert not result.failed


def test_importing_changes_nothing_and_loads_no_array_library():
    run_python("""
        import os, sys
        import joblib, sklearn
        from sklearn.linear_model import Ridge

        def state():
            methods = Ridge.fit, joblib.Parallel.__call__
            return dict(os.environ), sklearn.get_config(), methods

        before = state()
        import sklearn_device_follow, sklearn_device_follow.testing
        assert state() == before
        heavy = {"torch", "jax", "cupy", "dpnp", "dask", "array_api_strict", "pytest"}
        assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
    """)


def test_missing_torch_names_the_remedy():
    message = run_python("""
        import sys
        from sklearn_device_follow import MoveTo
        sys.modules["torch"] = None
        try:
            MoveTo("torch").fit([[1.0]])
        except ImportError as error:
            print(error)
    """)
    assert "pip install torch" in message


def test_a_move_loads_only_the_arrays_tier():
    run_python("""
        import sys
        import array_api_strict as xp
        from sklearn_device_follow import move_labels_to, move_to

        X = xp.ones(2, device=xp.Device("device1"))
        move_to(X, [1, 2], [None, 0.5]), move_labels_to(X, ["a", "b"])
        assert not {"sklearn", "scipy", "joblib", "psutil"} & sys.modules.keys()
        ours = [m for m in sys.modules if m.startswith("sklearn_device_follow")]
        assert len(ours) <= 45, ours
    """)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'move_too'"):
        _ = sdf.move_too
