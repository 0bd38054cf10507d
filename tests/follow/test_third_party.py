"""Subclasses and other people's estimators give the answers that they give on NumPy."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.ensemble import AdaBoostClassifier, ExtraTreesRegressor, VotingRegressor
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.validation import validate_data

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import present_devices
from tests.helpers import (
    HOST,
    assert_same,
    classification,
    host,
    need,
    need_device_code,
    regression,
    since,
)

X, CODES, _ = classification()
NAMES = np.array(["ham", "rare", "spam"])[CODES]
y = regression()[1]
WRITABLE = present_devices(["torch-cpu", "strict-device1", "sim-0", "cuda", "cupy"])


@pytest.fixture(params=WRITABLE)
def device(request):
    return need(request.param)


def plain(function):
    with sdf.config_context(y_follows_X=False):
        return function()


class Trees(ExtraTreesRegressor):
    pass


class CentredTrees(ExtraTreesRegressor):
    def fit(self, X, y):
        self.first_ = X[0, :]  # an array of its own, on the device
        return super().fit(X, y)


@pytest.mark.parametrize("cls", [Trees, CentredTrees])
def test_an_inherited_method_runs_where_scikit_learn_can(cls, place, following):
    X_device = sdf.move_to(place, X)
    expected = ExtraTreesRegressor(3, random_state=0).fit(X, y).predict(X)
    found = cls(3, random_state=0).fit(X_device, y).predict(X_device)
    assert_same(found, expected, place, 1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_balanced_forest(place, following):
    ensemble = pytest.importorskip("imblearn.ensemble", exc_type=ImportError)
    model = ensemble.BalancedRandomForestClassifier(5, random_state=0)
    expected = clone(model).fit(X, NAMES).predict_proba(X)
    X_device = sdf.move_to(place, X)
    assert_same(model.fit(X_device, NAMES).predict_proba(X_device), expected, place)


def test_a_moved_subclass_holds_no_codes(place, following):
    class Boosted(AdaBoostClassifier):
        pass

    model = Boosted(n_estimators=5, random_state=0)
    expected = clone(model).fit(X, NAMES).predict(X)
    served = sdf.move_estimator_to(HOST, model.fit(sdf.move_to(place, X), NAMES))
    assert_same(plain(lambda: served.predict(X)), expected)


class WeightsRare(LogisticRegression):
    def fit(self, X, y):
        return super().fit(X, y, sample_weight=np.where(y == "rare", 20.0, 1.0))


class IsSpam(LogisticRegression):
    def predict(self, X):
        return super().predict(X) == "spam"


class FavoursSpam(LogisticRegression):
    """scikit-learn's predict calls this, and must not show it codes."""

    def decision_function(self, X):
        bonus = sdf.move_to(X, 5.0 * (self.classes_ == "spam"))
        return super().decision_function(X) + bonus


class NamesTheBase(LogisticRegression):
    def fit(self, X, y):
        self.seen_ = sorted(set(y))
        return LogisticRegression.fit(self, X, y)


class Incremental(GaussianNB):
    def fit(self, X, y):
        for rows in slice(0, 40), slice(40, 90):
            self.partial_fit(X[rows, :], y[rows], classes=np.unique(y))
        return self


@pytest.mark.parametrize(
    "cls", [WeightsRare, IsSpam, FavoursSpam, NamesTheBase, Incremental]
)
def test_an_override_sees_labels_and_stays_on_the_device(cls, device, follow):
    need_device_code(cls())
    expected = plain(lambda: cls().fit(X, NAMES))
    X_device = sdf.move_to(device, X)
    model = follow(cls()).fit(X_device, NAMES)
    assert_same(model.classes_, expected.classes_, HOST)
    for data, where in (X_device, device), (X, HOST):
        assert_same(model.predict(data), expected.predict(X), where)
        assert_same(model.predict_proba(data), expected.predict_proba(X), where, 1e-3)
    assert sdf.placement_of(getattr(model, "coef_", X_device)) == device
    served = sdf.move_estimator_to(HOST, model)
    assert_same(plain(lambda: served.predict(X)), expected.predict(X), HOST)


class PrefersSpam(GaussianNB):
    def _joint_log_likelihood(self, X):
        return super()._joint_log_likelihood(X) + 5.0 * (self.classes_ == "spam")


@since("1.8", "GaussianNB on a device")
def test_a_private_override_is_not_shown_codes(device, following):
    X_device = sdf.move_to(device, X)
    expected = PrefersSpam().fit(X, NAMES).predict(X)
    assert_same(PrefersSpam().fit(X_device, NAMES).predict(X_device), expected)
    with sdf.config_context(host_fallback="raise"):
        with pytest.raises(
            sdf.DeviceTransferError, match="_joint_log_likelihood would"
        ):
            PrefersSpam().fit(X_device, NAMES)


class Centroids(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        xp = sdf.placement_of(X).xp
        self.classes_, codes = sdf.move_labels_to(X, y)
        means = [xp.mean(X[codes == k], axis=0) for k in range(len(self.classes_))]
        self.centroids_ = xp.stack(means)
        return self

    def predict(self, X):
        xp = sdf.placement_of(X).xp
        nearest = xp.argmin(
            xp.sum((X[:, None, :] - self.centroids_) ** 2, axis=2), axis=1
        )
        return self.classes_[sdf.move_to(self.classes_, nearest)]


@pytest.mark.parametrize("labels", [NAMES, CODES * 3])
def test_an_estimator_that_encodes_for_itself_is_left_to(labels, device, follow):
    X_device = sdf.move_to(device, X)
    model = follow(Centroids()).fit(X_device, labels)
    expected = plain(lambda: Centroids().fit(X, labels).predict(X))
    assert_same(model.predict(X_device), expected, device)
    moved = sdf.move_estimator_to(need("strict-device2"), model)
    assert_same(moved.predict(X), expected, HOST)


class SignOfFirstColumn(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        xp = sdf.placement_of(X).xp
        self.classes_ = xp.unique_values(y)
        return self

    def predict(self, X):
        xp = sdf.placement_of(X).xp
        return xp.take(self.classes_, xp.count_nonzero(X[:, :1] > 0, axis=1))

    def staged_predict(self, X):
        yield from (self.predict(X), self.predict(-X))

    def n_errors(self, X, y):
        return int(sdf.placement_of(X).xp.count_nonzero(self.predict(X) != y))


@pytest.mark.parametrize("classes", [["a", "b"], [3, 2**40], [3, 5]], ids=str)
def test_each_method_that_takes_or_gives_labels_gets_codes(classes, place, switch):
    cls = sdf.register_estimator(
        type("Coded", (SignOfFirstColumn,), {}), labels="codes"
    )
    X_host = np.array([[-1.0], [1.0], [1.0], [-1.0]])
    y, X_device = np.array(classes)[[0, 1, 1, 1]], sdf.move_to(place, X_host)
    model = cls().fit(X_device, y)
    assert model.n_errors(X_device, y) == 1
    stages = [sdf.move_to(HOST, stage) for stage in model.staged_predict(X_device)]
    np.testing.assert_array_equal(
        stages, np.array(classes)[[[0, 1, 1, 0], [1, 0, 0, 1]]]
    )


class Spread(RegressorMixin, BaseEstimator):
    """Counts on validate_data for NumPy. torch's std would divide by n - 1."""

    def fit(self, X, y):
        self.scale_ = validate_data(self, X).std(axis=0)
        return self

    def predict(self, X):
        return validate_data(self, X, reset=False) @ self.scale_


def test_code_written_for_numpy_gets_no_dispatch(place, following):
    X_device = sdf.move_to(place, X)
    found = Spread().fit(X_device, y).predict(X_device)
    assert_same(found, X @ X.std(axis=0), place, 1e-5)


def spread(array):
    return array.std(axis=0)


def test_a_helper_function_keeps_numpys_meaning(place, following):
    class Scaler(StandardScaler):
        def fit(self, X, y=None):
            self.spread_ = spread(validate_data(self, X))
            return super().fit(X, y)

    assert_same(Scaler().fit(sdf.move_to(place, X)).spread_, X.std(axis=0), tol=1e-5)


def test_statistics_keep_numpys_meaning(place, following):
    class Scaled(Ridge):
        def fit(self, X, y):
            self.spreads_ = validate_data(self, X).std(axis=0), y.std()
            return super().fit(X, y)

    found = Scaled(solver="svd").fit(sdf.move_to(place, X), y).spreads_
    assert_same(found, (X.std(axis=0), y.std()), tol=1e-5)
    with sdf.config_context(host_fallback="raise"):  # dispatch would give torch's
        with pytest.raises(sdf.DeviceTransferError, match="Scaled cannot run"):
            Scaled(solver="svd").fit(sdf.move_to(need("sim-0"), X), y)


def test_a_subclass_of_pipeline_falls_back_like_any_other(device, following):
    class Checked(Pipeline):
        def fit(self, X, y):
            self.total_ = np.asarray(X).sum()
            return super().fit(X, y)

    model = Checked([("scale", StandardScaler()), ("ridge", Ridge(solver="svd"))])
    X_device, expected = sdf.move_to(device, X), clone(model).fit(X, y).predict(X)
    assert_same(model.fit(X_device, y).predict(X_device), expected, device)


def test_dispatch_is_turned_on_once_both_other_ways_have_failed(device1, following):
    class First(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.first_ = validate_data(self, X)[0, :].to_device(device1.device)
            return self

        def predict(self, X):
            return validate_data(self, X, reset=False) @ self.first_

    there = sdf.move_to(device1, X)
    assert_same(First().fit(there, y).predict(X), X @ X[0], HOST)
    with sdf.config_context(host_fallback="raise"):  # the host may not be tried
        with pytest.raises(sdf.DeviceTransferError, match="First cannot run"):
            First().fit(there, y)


def test_code_that_needs_tensors_gets_codes_only_if_it_declares_that(torch, following):
    class Majority(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.classes_, counts = torch.unique(y, return_counts=True)
            self.best_ = counts.argmax()
            return self

        def predict(self, X):
            return self.classes_[self.best_].repeat(len(X))

    labels = np.where(CODES == 0, "ham", "spam")
    with pytest.raises((TypeError, AttributeError)):
        Majority().fit(torch.tensor(X), labels)
    sdf.register_estimator(Majority, labels="codes")
    model = Majority().fit(torch.tensor(X), labels)
    assert model.predict(X[:2]).tolist() == ["spam", "spam"]


class Witness(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, eval_set=None, options=None):
        self.seen_ = X, y, eval_set, options
        self.classes_ = sdf.placement_of(y).xp.unique_values(y)
        return self

    def predict(self, X):
        return self.seen_[1]


def test_declarations(device1, following):
    X_device = sdf.move_to(device1, X)
    coded = sdf.register_estimator(type("Coded", (Witness,), {}), labels="codes")
    model = coded().fit(X_device, NAMES)
    assert_same(model.seen_[:2], (X, CODES), device1)
    assert_same(model.predict(X_device), NAMES)

    hosted = sdf.register_estimator(type("Hosted", (Witness,), {}), runs_on="host")
    extra = {"eval_set": [(X_device, y)], "options": {"a": ([X_device], "text")}}
    seen = hosted().fit(X_device, NAMES, **extra).seen_
    assert_same(seen, (X, NAMES, [(X, y)], {"a": ([X], "text")}), HOST)
    assert type(seen[2][0]) is tuple


@pytest.mark.slow
def test_a_declaration_reaches_workers(torch, following):
    class NumPyOnly(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.right_ = isinstance(X, np.ndarray)
            return self

        def score(self, X, y):
            return float(self.right_)

    sdf.register_estimator(NumPyOnly, runs_on="host")
    model = sdf.FollowXTransformer(make_pipeline(StandardScaler(), NumPyOnly()))
    assert cross_val_score(model, torch.tensor(X), y, cv=2, n_jobs=2).tolist() == [1, 1]


def test_a_class_that_hands_X_on(device, switch):
    class Halves(RegressorMixin, BaseEstimator):
        def __init__(self, base):
            self.base = base

        def fit(self, X, y):
            halves = np.array_split(np.arange(len(X)), 2)
            self.parts_ = [clone(self.base).fit(X[rows], y[rows]) for rows in halves]
            return self

        def predict(self, X):
            return np.mean([part.predict(X) for part in self.parts_], axis=0)

    sdf.register_estimator(Halves, runs_on="sub_estimators")
    X_device, model = sdf.move_to(device, X), Halves(Ridge(solver="svd"))
    expected = clone(model).fit(X, y).predict(X)
    assert_same(model.fit(X_device, y).predict(X_device), expected, device)
    assert [(r.step, r.placement) for r in sdf.explain(model, X_device)] == [
        ("Ridge", device)
    ]


def test_a_subclass_of_a_meta_estimator_stays_on_the_device(device, switch):
    class Shifted(VotingRegressor):
        def predict(self, X):
            return super().predict(X) + 1

    model = Shifted([("a", Ridge(solver="svd")), ("b", RidgeCV())])
    X_device, expected = sdf.move_to(device, X), clone(model).fit(X, y).predict(X)
    assert_same(model.fit(X_device, y).predict(X_device), expected, device)


def test_a_sparse_tensor_reaches_code_that_can_take_it(torch, switch):
    model = make_pipeline(
        FunctionTransformer(lambda X: X.to_dense()), Ridge(solver="svd")
    )
    found = model.fit(torch.tensor(X).to_sparse(), y).predict(
        torch.tensor(X).to_sparse()
    )
    assert_same(found, Ridge().fit(X, y).predict(X), need("torch-cpu"))


def test_X_is_the_first_parameter_not_the_first_keyword(device, switch):
    X_device = sdf.move_to(device, X)
    with sdf.record_transfers() as log:
        kernel = rbf_kernel(gamma=0.1, Y=X[:3], X=X_device)
    assert_same(kernel, rbf_kernel(X, X[:3], gamma=0.1), device)
    assert not [t for t in log if t.shape == X.shape]
    model = Ridge(solver="svd").fit(sample_weight=None, y=y, X=X_device)
    assert sdf.placement_of(model.coef_) == device


def test_bad_input_is_not_tried_twice(device, following):
    calls = []

    class Counting(Ridge):
        def fit(self, X, y):
            calls.append(1)
            return super().fit(X, y)

    class CountingLasso(Lasso):
        def fit(self, X, y):
            calls.append(1)
            return super().fit(X, y)

    for model in Counting(solver="svd"), CountingLasso():
        with pytest.raises(ValueError, match="Input X contains NaN"):
            model.fit(sdf.move_to(device, X * np.nan), y)
    assert len(calls) == 2
    assert host(Counting(solver="svd").fit(sdf.move_to(device, X), y).coef_).shape == (
        5,
    )
