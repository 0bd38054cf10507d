"""Falling back to the host: when, how often, and with what trace."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone
from sklearn.cluster import FeatureAgglomeration, KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import VotingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import HuberRegressor, Lasso, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler
from sklearn.tree import ExtraTreeRegressor

import sklearn_device_follow as sdf
from tests.helpers import (
    HOST,
    assert_same,
    host,
    need,
    need_device_code,
    regression,
    since,
)

X, y, WEIGHTS = regression()


@pytest.fixture
def X_device(device1):
    with sdf.config_context(y_follows_X=True, host_fallback="allow"):
        yield sdf.move_to(device1, X)


def matrices(log):
    return [(t.estimator, t.target_device) for t in log if t.shape == X.shape]


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (HuberRegressor(), "no device version"),
        (Ridge(solver="sag", tol=0.1), 'solver="svd"'),
    ],
)
def test_warns_once_for_each_class_with_the_reason(estimator, reason, X_device):
    with sdf.config_context(host_fallback="warn"):
        with pytest.warns(sdf.HostFallbackWarning, match=reason) as caught:
            cross_val_score(estimator, X_device, y)
            clone(estimator).fit(X_device, y).predict(X_device)
    assert [w.filename for w in caught] == [__file__]


@pytest.mark.parametrize("estimator", [HuberRegressor(), Ridge(solver="sag")])
def test_raise_moves_no_X_and_leaves_the_estimator_unfitted(estimator, X_device):
    model = clone(estimator)
    with sdf.config_context(host_fallback="raise"), sdf.record_transfers() as log:
        with pytest.raises(
            sdf.DeviceTransferError, match="cannot run on.*host_fallback"
        ):
            model.fit(X_device, y)
    assert vars(model) == vars(estimator)
    assert not matrices(log)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_raise_is_not_turned_into_a_nan_score(X_device, n_jobs):
    search = GridSearchCV(Ridge(), {"solver": ["svd", "sag"]}, n_jobs=n_jobs)
    with sdf.config_context(host_fallback="raise"):
        with pytest.raises(sdf.DeviceTransferError, match="Ridge cannot run"):
            search.fit(X_device, y)


@pytest.mark.parametrize("policy", ["warn", "raise"])
def test_a_users_mistake_gets_the_usual_error(policy, X_device, device1):
    with sdf.config_context(host_fallback=policy):
        for data, target, message in [
            (X_device, y[:-1], "inconsistent numbers of samples"),
            (sdf.move_to(device1, X * np.nan), y, "Input X contains NaN"),
            (X_device, y * np.nan, "Input y contains NaN"),
            (X_device[:, 0], y, "Expected 2D array"),
        ]:
            with pytest.raises(ValueError, match=message) as raised:
                Ridge(solver="svd").fit(data, target)
            assert type(raised.value) is ValueError
        for unfitted in Ridge(), HuberRegressor():
            with pytest.raises(NotFittedError):
                unfitted.predict(X_device)
        with pytest.raises(ValueError, match="'alpha' parameter of Ridge"):
            Ridge(alpha=-1, solver="svd").fit(X_device, y)
        with pytest.raises(ValueError, match="X has 2 features"):
            Ridge(solver="svd").fit(X_device, y).predict(X_device[:, :2])


class Spoiler(RegressorMixin, BaseEstimator):
    """Changes all of its own state, and then fails off the host."""

    attempts = 0
    error = TypeError("NumPy only")

    def __init__(self, random_state=None, warm_start=False, alpha=0):
        self.random_state = random_state
        self.warm_start = warm_start
        self.alpha = alpha

    def fit(self, X, y):
        if not self.warm_start:
            vars(self).pop("total_", None)
        return self.partial_fit(X, y)

    def partial_fit(self, X, y):
        self.draw_ = (self.random_state or np.random).random()
        if not hasattr(self, "total_"):
            self.total_, self.history_ = X[0, :] * 0, []
        self.total_ += X[0, :] + y[0]
        self.history_.append(1)
        if not isinstance(X, np.ndarray) and len(self.history_) > self.alpha // 100:
            type(self).attempts += 1
            raise self.error
        return self

    def predict(self, X):
        return X @ self.total_


@pytest.mark.parametrize("device", ["strict-device1", "torch-cpu"])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "rng", [np.random.RandomState, np.random.default_rng, np.random.seed]
)
def test_a_failed_attempt_leaves_no_trace(device, method, rng, X_device):
    def train(place):
        model = Spoiler(rng(0), warm_start=True, alpha=100)  # the second call fails
        for _ in range(3):
            getattr(model, method)(sdf.move_to(place, X, copy=True), y.copy())
        return model.draw_, model.total_, model.history_

    assert_same(train(need(device)), train(HOST), HOST)


@since("1.8", "StandardScaler on a device")
def test_an_in_place_step_is_not_applied_twice(X_device):
    class Fussy(StandardScaler):
        def transform(self, X):
            return np.asarray(super().transform(X))

    model = Fussy(copy=False).fit(X_device)
    with pytest.raises(sdf.DeviceTransferError, match=r"register_estimator\(Fussy"):
        model.transform(X_device)
    assert_same(X_device, StandardScaler().fit_transform(X))


def test_an_interrupt_is_never_retried(X_device):
    class Stopped(Spoiler):
        attempts, error = 0, KeyboardInterrupt()

    with sdf.record_transfers() as log, pytest.raises(KeyboardInterrupt):
        Stopped().fit(X_device, y)
    assert Stopped.attempts == 1
    assert not matrices(log)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA out of memory.")])
def test_lack_of_memory_is_a_fallback(error, X_device):
    class Hungry(Spoiler):
        attempts = 0

    Hungry.error = error
    with (
        sdf.config_context(host_fallback="warn"),
        pytest.warns(sdf.HostFallbackWarning, match="Hungry .* ran out of memory"),
    ):
        Hungry().fit(X_device, y)
    assert Hungry.attempts == 1


def test_a_known_failure_is_not_tried_for_each_fold(X_device):
    Spoiler.attempts = 0
    GridSearchCV(Spoiler(), {"alpha": [1, 2, 3]}).fit(X_device, y)
    assert Spoiler.attempts == 1
    Spoiler().fit(X_device, y)  # another call may have other data
    assert Spoiler.attempts == 2


def test_consecutive_host_steps_bring_X_down_once(X_device):
    host_steps = (
        PowerTransformer(),
        make_pipeline(PowerTransformer()),
        FeatureAgglomeration(5),
    )
    model = make_pipeline(*host_steps, Ridge(solver="svd"))
    for call in (lambda: model.fit(X_device, y)), (lambda: model.predict(X_device)):
        with sdf.record_transfers() as log:
            call()
        assert matrices(log) == [("PowerTransformer", "cpu"), ("Ridge", "device1")]
    assert sdf.placement_of(model[:-1].transform(X_device)) == sdf.placement_of(
        X_device
    )


def test_X_does_not_visit_the_device_for_a_host_step(X_device):
    model = make_pipeline(
        sdf.MoveTo("array_api_strict", "device1"), ExtraTreeRegressor()
    ).fit(X, y)
    with sdf.record_transfers() as log:
        model.predict(X)
    assert [t.name for t in log] == []


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(
            HuberRegressor(), {"alpha": [1, 2], "fit_intercept": [True, False]}
        ),
        VotingRegressor(
            [
                ("a", HuberRegressor()),
                ("b", KNeighborsRegressor()),
                ("c", Ridge(solver="svd")),
            ]
        ),
    ],
)
def test_host_estimators_share_one_download(model, X_device):
    with sdf.record_transfers() as log:
        model.fit(X_device, y)
    assert [t.shape for t in log if t.name == "X"] == [X.shape]


class Supervised(TransformerMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.shift_ = (y * sample_weight) @ X
        return self

    def transform(self, X):
        return X - self.shift_


def test_targets_cross_once_for_all_steps(X_device):
    model = make_pipeline(Supervised(), Supervised(), Supervised())
    weights = {f"{name}__sample_weight": WEIGHTS for name in model.named_steps}
    with sdf.record_transfers() as log:
        model.fit(X_device, np.abs(y), **weights)
    assert [t.name for t in log if len(y) in t.shape] == ["y", "sample_weight"]


@pytest.mark.parametrize("model", [Ridge(solver="svd"), StandardScaler()])
def test_a_guard_that_stops_a_summary_gets_scikit_learns_own_fit(model, X_device):
    need_device_code(model)
    y_device, use = (
        sdf.move_to(X_device, y),
        "predict" if hasattr(model, "predict") else "transform",
    )
    with sdf.forbid_transfers(max_bytes=8):
        fitted = clone(model).fit(X_device, y_device)
    assert_same(getattr(fitted, use)(X_device), getattr(clone(model).fit(X, y), use)(X))
    with pytest.raises(sdf.DeviceTransferError), sdf.forbid_transfers(max_bytes=8):
        Lasso().fit(X_device, y_device)  # which has no other way


def test_a_summary_takes_each_target_once(X_device):
    with sdf.record_transfers() as log:
        Ridge().fit(X_device, y, WEIGHTS)
    for name in "y", "sample_weight":
        assert sum(t.shape[0] for t in log if t.name == name) == len(y)


def test_targets_changed_between_fits_are_not_stale(X_device):
    model, target = make_pipeline(Ridge(solver="svd")), y.copy()
    first = model.fit(X_device, target).predict(X)
    target *= 2
    assert_same(model.fit(X_device, target).predict(X), 2 * first)


def test_later_calls_go_home_and_answers_come_back(placement_pair, follow):
    home, elsewhere = placement_pair
    if "dask" in (home.namespace,) or home.namespace == "jax":
        home = need("strict-device2")
    model = follow(Ridge(solver="svd")).fit(sdf.move_to(home, X), y)
    expected = Ridge(solver="svd").fit(X, y).predict(X)
    assert_same(model.predict(sdf.move_to(elsewhere, X)), expected, elsewhere, 1e-4)


@pytest.mark.parametrize("fitted", ["float32", "float64"])
@pytest.mark.parametrize("given", ["float32", "float64", "int64"])
def test_X_of_another_dtype_stays_on_the_device(fitted, given, torch, switch):
    for estimator, method in (Ridge(solver="svd"), "predict"), (PCA(2), "transform"):
        expected = getattr(clone(estimator).fit(X.astype(fitted), y), method)(
            X.astype(given)
        )
        estimator.fit(torch.from_numpy(X.astype(fitted)), y)
        result = host(getattr(estimator, method)(X.astype(given)))
        assert_same(result, expected, tol=1e-4)
        assert result.dtype == expected.dtype


def test_what_comes_from_jax_can_be_written(follow):
    X_jax = sdf.move_to(need("jax-cpu1"), X)

    class Writer(Spoiler):
        def fit(self, X, y):
            X[...] *= 2
            return super().fit(X, y)

    with sdf.config_context(host_fallback="allow"):
        spoiled = follow(Writer()).fit(X_jax, y.copy())
        predictions = follow(RidgeCV()).fit(X_jax, y).predict(X)
    assert_same(spoiled.total_, 2 * X[0] + y[0], HOST)
    assert predictions.flags.writeable


def test_metadata_that_is_transformed_does_not_strand_X(X_device):
    class Validated(Ridge):
        def fit(self, X, y, X_val=None):
            self.places_ = sdf.placement_of(X), sdf.placement_of(X_val)
            return super().fit(X, y)

    with sdf.config_context(enable_metadata_routing=True):
        last = Validated(solver="svd").set_fit_request(X_val=True)
        model = make_pipeline(PowerTransformer(), last, transform_input=["X_val"])
        model.fit(X_device, y, X_val=X_device[:9, :])
    assert last.places_ == (sdf.placement_of(X_device),) * 2


def test_a_parameter_on_the_device_visits_the_host(X_device):
    start = X_device[:3, :]
    model = KMeans(3, init=start).fit(X_device)
    assert model.init is start
    assert_same(model.cluster_centers_, KMeans(3, init=X[:3]).fit(X).cluster_centers_)


def test_folds_given_as_device_indices(X_device):
    folds = [(np.arange(60), np.arange(60, 90))]
    model = Ridge(solver="svd")
    scores = cross_val_score(model, X_device, y, cv=[sdf.move_to(X_device, *folds[0])])
    assert_same(scores, cross_val_score(model, X, y, cv=folds))


def test_a_cast_after_a_fallback_keeps_the_device(X_device, device1):
    cast = sdf.MoveTo("array_api_strict", dtype="float32")
    result = make_pipeline(PowerTransformer(), cast).fit_transform(X_device)
    assert (sdf.placement_of(result), host(result).dtype) == (device1, "float32")
    to_host = make_pipeline(PowerTransformer(), sdf.MoveTo("numpy"))
    assert type(to_host.fit_transform(X_device)) is np.ndarray


def test_one_host_step_does_not_send_a_whole_search_to_the_host(X_device, device1):
    model = make_pipeline(PowerTransformer(), Ridge(solver="svd"))
    with sdf.record_transfers() as log:
        GridSearchCV(model, {"ridge__alpha": [1]}, cv=2).fit(X_device, y)
        cross_val_score(model, X_device, y, cv=2)
    assert [t.target for t in log if t.name == "y"] == [str(device1)] * 5


def test_refitting_on_the_host_forgets_the_device(X_device):
    model = Ridge(solver="svd").fit(X_device, y)
    with sdf.config_context(y_follows_X=False):
        model.fit(X, -y)
    with sdf.forbid_transfers():
        assert (model.predict(X) < 0).all()
    assert vars(model.fit(X, y)).keys() == vars(Ridge().fit(X, y)).keys()


def test_an_estimator_that_moves_its_own_data_is_left_alone(torch, switch):
    class Own(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.mean_ = torch.from_numpy(X).mean(0)
            return self

        def predict(self, X):
            return (torch.from_numpy(X) @ self.mean_).numpy()

    assert_same(Own().fit(X, y).predict(X), X @ X.mean(0), HOST)
    assert host(Own().fit(X, y).mean_).shape == (5,)
