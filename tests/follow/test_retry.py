"""A retry starts from exactly the caller's state, or does not happen."""

import random
import threading

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator, present_devices
from tests.helpers import HOST, assert_same, need, need_device_code, regression

X, y, _ = regression()
BIG = np.random.default_rng(0).random((2000, 50))


@pytest.fixture(autouse=True)
def _following():
    with sdf.config_context(y_follows_X=True, host_fallback="allow"):
        yield


@pytest.fixture(
    params=present_devices(["torch-cpu", "strict-device1", "sim-0", "cuda"])
)
def device(request):
    return need(request.param)


class Shift(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        X -= 10
        return X.astype(np.float64)


class ShiftedScaler(StandardScaler):
    def transform(self, X):
        X[:, :2] -= 10
        return super().transform(X).astype(np.float64)


@pytest.mark.parametrize(
    "make", [Shift, ShiftedScaler, lambda: FunctionTransformer(Shift().transform)]
)
def test_a_write_to_X_is_never_made_twice(make, device):
    need_device_code(make())
    model = make().fit(sdf.move_to(device, X, copy=True))
    there = sdf.move_to(device, X, copy=True)
    with pytest.raises(sdf.DeviceTransferError, match=r"register_estimator\("):
        model.transform(there)
    assert_same(there[:, :2], X[:, :2] - 10)


def test_code_that_writes_to_X_runs_once_it_is_declared(device):
    declared = sdf.register_estimator(type("Declared", (Shift,), {}), runs_on="host")
    found = declared().fit_transform(sdf.move_to(device, X, copy=True))
    assert_same(found, X - 10, device)


class Resumes(RegressorMixin, BaseEstimator):
    def __init__(self, warm_start=True, rate=0):
        self.warm_start, self.rate = warm_start, rate

    def fit(self, X, y):
        self.mean_ = X.astype(np.float64).mean()  # which only NumPy can do
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


def test_the_tasks_of_a_large_search_are_no_state_of_its_candidates(device1):
    search = GridSearchCV(Resumes(), {"rate": range(60)}, error_score="raise")
    search.fit(sdf.move_to(device1, X), y)
    assert search.best_estimator_.mean_ == X.mean()


class Noise(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.first_ = X[0, :]
        self.rng_, self.calls_, self.log_ = np.random.default_rng(0), 0, []
        self.more_ = {"legacy": np.random.RandomState(0), "plain": random.Random(0)}
        return self

    def transform(self, X):
        self.calls_ += 1
        self.log_.append(len(self.log_))
        draws = [rng.random() for rng in (self.rng_, *self.more_.values(), random)]
        return (X - self.first_ + sum(draws) + self.calls_ + sum(self.log_)).astype(
            float
        )


def test_draws_and_counts_of_a_transform_are_undone(device):
    def twice(place):
        random.seed(0)
        data = sdf.move_to(place, X)
        model = Noise().fit(data)
        return model.transform(data), model.transform(data)

    assert_same(twice(device), twice(HOST), device)


def test_folds_from_a_generator(place):
    expected = RidgeCV(cv=KFold(3).split(X)).fit(X, y)
    folds = KFold(3).split(X)
    model = RidgeCV(cv=folds).fit(sdf.move_to(place, X), y)
    assert model.cv is folds
    served = sdf.move_estimator_to(HOST, model)
    assert_same(served.predict(X), expected.predict(X), HOST, 1e-4)


def test_a_wrapper_shares_what_cannot_be_copied(device):
    model = sdf.FollowXTransformer(RidgeCV(cv=KFold(3).split(X)))
    model.fit(sdf.move_to(device, X), y).estimator_.lock_ = threading.Lock()
    served = sdf.move_estimator_to(HOST, model)
    assert_same(served.predict(X), RidgeCV(cv=3).fit(X, y).predict(X), HOST)


def test_an_iterator_is_never_read_twice(device):
    class Consumer(BaseEstimator):
        def __init__(self, source):
            self.source = source

        def fit(self, X, batches):
            self.taken_ = next(self.source) if self.source else None
            X.astype(float)
            self.batches_ = list(batches)
            return self

    there = sdf.move_to(device, X)
    model = Consumer(None).fit(there, batches=(i for i in range(3)))
    assert model.batches_ == [0, 1, 2]
    with pytest.raises(sdf.DeviceTransferError, match=r"register_estimator\(Consumer"):
        Consumer(iter([1, 2])).fit(there, batches=[])


class Collector(BaseEstimator):
    def partial_fit(self, X, y=None, fail=False):
        vars(self).setdefault("batches_", []).append(X[0, :] * 1)
        return X.astype(float) if fail else self

    fit = partial_fit


def test_a_growing_state_is_not_copied_for_each_batch():
    X_device = sdf.move_to(need("sim-0"), X)

    def operators(count):
        model = Collector()
        with SimulatedAccelerator() as sim:
            for _ in range(count):
                model.partial_fit(X_device)
        return sim.n_operators

    assert operators(200) <= 2.5 * operators(100)


def test_a_state_too_large_to_save_is_not_retried(device):
    model, X_device = Collector(), sdf.move_to(device, X)
    for _ in range(100):
        model.partial_fit(X_device)
    with pytest.raises(sdf.DeviceTransferError, match=r"register_estimator\(Collector"):
        model.partial_fit(X_device, fail=True)


def test_a_view_needs_no_copy_of_X():
    X_device = sdf.move_to(need("sim-0"), BIG)
    with SimulatedAccelerator(memory_limit=BIG.nbytes / 2) as sim:
        result = FunctionTransformer(lambda X: X[:, :3]).fit_transform(X_device)
    assert_same(result, BIG[:, :3], need("sim-0"))
    assert sim.peak_memory < BIG.nbytes / 20


class Total(BaseEstimator):
    def partial_fit(self, X, y=None, fail=False):
        if not hasattr(self, "total_"):
            self.total_ = X * 0
        self.total_ += X
        return X.astype(float) if fail else self

    fit = partial_fit


def test_without_memory_for_a_copy_no_batch_counts_twice():
    X_device = sdf.move_to(need("sim-0"), BIG[:500])
    model = Total().partial_fit(X_device)
    with SimulatedAccelerator(memory_limit=1000):
        model.partial_fit(X_device)
        assert_same(model.total_, 2 * BIG[:500])
        with pytest.raises(sdf.DeviceTransferError, match="not run again on the host"):
            model.partial_fit(X_device, fail=True)


def test_a_function_that_works_in_place_has_the_memory_to_itself():
    def shift_and_double(X):
        X -= 1
        return X * 2

    X_device = sdf.move_to(need("sim-0"), BIG)
    step = FunctionTransformer(shift_and_double)
    with SimulatedAccelerator(memory_limit=1.5 * BIG.nbytes):
        result = step.fit_transform(X_device)
    assert_same(result, 2 * (BIG - 1))


@pytest.mark.parametrize("estimator", [RidgeCV(), Collector()])
def test_a_sticky_error_asks_for_a_restart(estimator):
    X_device = sdf.move_to(need("sim-0"), X)
    with SimulatedAccelerator(sticky_error="CUDA error: device-side assert triggered"):
        with pytest.raises(RuntimeError, match="Restart the process") as raised:
            estimator.fit(X_device, y)
    assert not isinstance(raised.value, sdf.DeviceTransferError)
