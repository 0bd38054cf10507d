"""The life of a model's device copies."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import RobustScaler, StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms import forget, forget_all
from sklearn_device_follow._accelerate._algorithms._prepared import copies_of
from tests.helpers import host, need

from .compare import check, run
from .models import LABELS, MODELS, TARGETS, X_TEST, X_TRAIN, calls, fitted


@pytest.fixture
def model():
    return LogisticRegression().fit(X_TRAIN, LABELS)


def uploads(model, method, X):
    with sdf.record_transfers() as log:
        run(model, method, X)
    return [transfer for transfer in log if transfer.origin_namespace == "numpy"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.slow
def test_every_model_crosses_once(device1):
    for name in MODELS:
        model = fitted(name)
        inputs = [(m, sdf.move_to(device1, X)) for m, X in calls(model, X_TEST)]
        for method, X in inputs:
            run(model, method, X)
        assert not any(uploads(model, method, X) for method, X in inputs), name


def test_only_what_is_needed_crosses_to_each_place(model, device1):
    X, elsewhere = (sdf.move_to(p, X_TEST) for p in (device1, need("strict-device2")))
    for array in X, elsewhere:
        nbytes = sum(transfer.nbytes for transfer in uploads(model, "predict", array))
        assert nbytes == model.coef_.nbytes + model.intercept_.nbytes
    assert not uploads(model, "predict_proba", X)
    assert uploads(copy.deepcopy(model), "predict", X)


def test_forgetting(model, device1):
    X = sdf.move_to(device1, X_TEST)
    run(model, "predict", X)
    forget(model)
    assert uploads(model, "predict", X)
    forget_all()
    assert uploads(model, "predict", X)


def test_copies_die_with_the_estimator(torch):
    model = Ridge().fit(X_TRAIN, TARGETS)
    run(model, "predict", torch.asarray(X_TEST))
    (copied,) = (weakref.ref(v.weights) for v in copies_of(model).values.values())
    gc.disable()
    try:
        del model
        assert copied() is None
    finally:
        gc.enable()


def swap_rows(array):
    array[[0, 1]] = array[[1, 0]]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.fit(X_TRAIN, LABELS[::-1]),
        lambda model: setattr(model, "coef_", -model.coef_),
        lambda model: setattr(model, "intercept_", 3.0),
        lambda model: model.coef_.__setitem__((0, 0), 0),
        lambda model: swap_rows(model.coef_),
    ],
    ids=["refit", "replace", "scalar", "edit", "swap"],
)
def test_a_change_is_noticed(change, model, place):
    check(model, "decision_function", X_TEST, place)
    change(model)
    check(model, "decision_function", X_TEST, place)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, np.flipud])
def test_an_edit_of_a_large_array_is_noticed(layout, device1):
    model = Ridge().fit(X_TRAIN, np.outer(TARGETS, np.arange(2000)))
    model.coef_ = layout(model.coef_)
    check(model, "predict", X_TEST, device1)
    assert not uploads(model, "predict", sdf.move_to(device1, X_TEST))
    model.coef_[-1, -1] *= -1
    check(model, "predict", X_TEST, device1)


def test_set_params_is_noticed(device1):
    for model, change in [
        (SelectKBest(k=2), {"k": 3}),
        (StandardScaler(), {"with_mean": False}),
    ]:
        check(model.fit(X_TRAIN, LABELS), "transform", X_TEST, device1)
        check(model.set_params(**change), "transform", X_TEST, device1)


def test_a_refit_uploads_once(device1):
    model, X = RobustScaler().fit(X_TRAIN), sdf.move_to(device1, X_TEST)
    run(model, "transform", X)
    assert len(uploads(model.fit(X_TEST), "transform", X)) == 2
    assert not uploads(model, "transform", X)


def test_copies_share_no_memory(torch):
    model, X = Ridge().fit(X_TRAIN, TARGETS), torch.asarray(X_TEST)
    run(model, "predict", X).zero_()
    old, model.coef_ = model.coef_, model.coef_.copy()
    old[:] = 0
    np.testing.assert_allclose(run(model, "predict", X), model.predict(X_TEST))


def test_threads_share_one_copy(device1):
    model, X = NearestNeighbors().fit(X_TRAIN), sdf.move_to(device1, X_TEST)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: run(model, "kneighbors", X)[1], range(16)))
    assert len(copies_of(model).values) == 1
    for indices in found:
        np.testing.assert_array_equal(host(indices), model.kneighbors(X_TEST)[1])


def test_gradients_after_inference_mode(torch):
    model = Ridge().fit(X_TRAIN, TARGETS)
    with torch.inference_mode():
        run(model, "predict", torch.asarray(X_TEST))
    X = torch.tensor(X_TEST, requires_grad=True)
    run(model, "predict", X).sum().backward()
    np.testing.assert_allclose(X.grad[0], model.coef_)


def test_nothing_outlives_a_jax_trace(jax):
    model = Ridge().fit(X_TRAIN, TARGETS)
    X = jax.numpy.asarray(X_TEST, dtype="float32")
    with sklearn.config_context(assume_finite=True), jax.checking_leaks():
        traced = jax.jit(lambda X: run(model, "predict", X))(X)
        closed_over = jax.jit(lambda: run(model, "predict", X))()
    for got in traced, closed_over, run(model, "predict", X):
        np.testing.assert_allclose(got, model.predict(X_TEST), rtol=1e-5)
