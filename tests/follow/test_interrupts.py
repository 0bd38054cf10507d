"""Ctrl-C at any moment leaves the settings, the patches and a wrapper sound."""

import contextvars
import gc
import itertools
import sys
import types
from contextlib import contextmanager

import pytest
from sklearn.linear_model import Ridge

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms._prepared import _COPIES, copies_of
from sklearn_device_follow._arrays._transfers._observers import _IDENTITIES, identity_of
from sklearn_device_follow._arrays._utils._reversible import (
    SharedPatch,
    assigned,
    replaced,
)
from sklearn_device_follow._follow._composition._entry import WRAPPED
from sklearn_device_follow._follow._estimators._followed import keep_followed
from sklearn_device_follow._follow._policy._kinds import _TRAITS, traits_of
from tests.helpers import assert_same, regression


def interrupted(work, files=("",)):
    """Run ``work`` once for each moment at which Python could handle a signal in it."""
    for moment in itertools.count():
        events, is_hit = itertools.count(), False

        def hook(frame, event, _, events=events, moment=moment):
            nonlocal is_hit
            code = frame.f_code
            is_finalizer = sys.exc_info()[0] is GeneratorExit
            if (
                event in ("call", "c_return")
                and code.co_filename.endswith(files)
                and not is_finalizer
                and next(events) == moment
            ):
                is_hit = True
                raise KeyboardInterrupt

        sys.setprofile(hook)
        try:
            work()
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        if not is_hit:
            assert moment > 10
            return
        gc.collect(1)
        yield moment


# Python prints an interrupt that arrives in a finalizer, and goes on.
pytestmark = pytest.mark.filterwarnings(
    "ignore::pytest.PytestUnraisableExceptionWarning"
)


def test_a_shared_patch():
    module, variable = types.SimpleNamespace(a=0, b=0), contextvars.ContextVar("v")
    variable.set(0)

    @contextmanager
    def apply():
        with replaced(module, "a", 1), replaced(module, "b", 1):
            yield

    patch = SharedPatch(apply)

    def work():
        with patch.held(), assigned(variable, 1):
            assert (module.a, module.b) == (1, 1)

    for moment in interrupted(work, ("_reversible.py", "contextlib.py")):
        assert (module.a, module.b, variable.get()) == (0, 0, 0), moment
        assert not patch._is_locked()


@pytest.mark.parametrize("all_threads", [False, True])
def test_the_settings(all_threads):
    before = sdf.get_config()

    def work():
        with sdf.config_context(host_fallback="raise", all_threads=all_threads):
            pass

    for moment in interrupted(
        work, ("_settings.py", "_reversible.py", "contextlib.py")
    ):
        assert sdf.get_config() == before, moment


def test_a_wrapper(device1):
    X, y, _ = regression()
    wrapper = sdf.FollowXTransformer(Ridge(solver="svd"))
    given, expected = sdf.move_to(device1, X), Ridge().fit(X, y).predict(X)
    wrapper.fit(given, y)
    files = "_wrapper.py", "_followed.py"
    for _ in interrupted(lambda: wrapper.fit(given, y), files):
        assert_same(wrapper.predict(given), expected, device1)
        assert not sdf.get_config()["array_api_dispatch"]


@pytest.mark.parametrize(
    ("by_id", "note", "make"),
    [
        (WRAPPED, keep_followed, Ridge),
        (_COPIES, copies_of, Ridge),
        (_IDENTITIES, identity_of, Ridge),
        (_TRAITS, traits_of, lambda: type("Own", (), {})),
    ],
    ids=["followed", "copies", "identity", "traits"],
)
def test_a_dead_object_leaves_nothing_to_the_next_that_gets_its_id(by_id, note, make):
    def hook(frame, event, _):
        if event == "call" and frame.f_code.co_filename.endswith(files):
            raise KeyboardInterrupt

    files = "weakref.py", sys.modules[note.__module__].__file__
    gc.collect()  # so that the interrupt meets the finalizers of this object alone
    owner = make()
    key = id(owner)
    note(owner)
    assert key in by_id
    sys.setprofile(hook)
    try:
        del owner
        gc.collect()
    finally:
        sys.setprofile(None)
    assert key not in by_id
