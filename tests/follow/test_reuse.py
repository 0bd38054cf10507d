"""X crosses once for a whole call, and the fitted model follows X."""

import gc

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, ShuffleSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import LinearSVR

import sklearn_device_follow as sdf
from benchmarks import crossings
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.helpers import ACCELERATE, HOST, assert_same, need, regression, since

X, y, _ = regression()
BIG = crossings.setting(None, rows=1000, columns=50)


def ridge():
    return Ridge(solver="svd")


def bytes_of_X(log):
    return sum(t.nbytes for t in log if t.name == "X")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in crossings.CASES if "worker" not in name]
)
def test_the_bytes_that_cross(name, device1, follow):
    result, multiple = crossings.crossed(name, crossings.setting(device1, follow))
    # These two count on our code to repeat a host step's transform on the device.
    if ACCELERATE or not ("SimpleImputer first" in name or "two host steps" in name):
        assert multiple <= crossings.CASES[name][0]
    with sdf.config_context(y_follows_X=False), joblib.parallel_config("sequential"):
        assert_same(
            result, crossings.crossed(name, crossings.setting(None))[0], tol=1e-5
        )


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("dtype", [None, "float32"])
def test_a_wrapped_search_uploads_once(container, dtype, device1):
    model = make_pipeline(sdf.MoveTo(device1, dtype=dtype), ridge())
    search = sdf.FollowXTransformer(GridSearchCV(model, {"ridge__alpha": [1, 9]}))
    with sdf.record_transfers() as log:
        search.fit(container(X), y)
    assert bytes_of_X(log) == X.astype(dtype).nbytes
    expected = GridSearchCV(ridge(), {"alpha": [1, 9]}).fit(X, y)
    assert search.best_score_ == pytest.approx(expected.best_score_)


def test_a_few_rows_cross_by_themselves(device1, switch):
    cv = ShuffleSplit(1, train_size=9, test_size=9, random_state=0)
    with sdf.record_transfers() as log:
        cross_val_score(make_pipeline(sdf.MoveTo(device1), ridge()), X, y, cv=cv)
    assert bytes_of_X(log) == X[:18].nbytes


def negate(X):
    X *= -1
    return X


def blank_first_column(estimator, X, y):
    X[:, 0] = 0
    return estimator.score(X, y)


@pytest.mark.parametrize("scoring", [None, blank_first_column])
@pytest.mark.parametrize(
    "first", [StandardScaler(copy=False), FunctionTransformer(negate), "passthrough"]
)
def test_a_fold_that_was_written_to_is_not_taken_from_the_copy(
    first, scoring, device1, following
):
    def scores(X, *steps):
        model = make_pipeline(
            *clone([first], safe=False), *steps, Ridge(1e3, solver="svd")
        )
        return cross_val_score(model, X, y, scoring=scoring)

    assert_same(scores(X, sdf.MoveTo(device1)), scores(X))
    on_device = scores(sdf.move_to(device1, X), PowerTransformer())
    assert_same(on_device, scores(X, PowerTransformer()))


def test_X_changed_between_calls_is_not_stale(device1, switch):
    model, data = make_pipeline(sdf.MoveTo(device1), ridge()), X.copy()
    cross_val_score(model, data, y)
    data[:, :4] = 0
    assert_same(cross_val_score(model, data, y), cross_val_score(ridge(), data, y))


def test_a_search_of_host_models_keeps_them_on_the_host(device1, following):
    model = make_pipeline(sdf.MoveTo(device1), LinearSVR(C=0.001))
    grid = {"linearsvr__epsilon": [0, 1]}
    with sdf.record_transfers() as log:
        GridSearchCV(model, grid).fit(X, y)
    assert not log


@since("1.8", "StandardScaler on a device")
def test_copies_die_with_the_call_and_give_way_to_it(following):
    model = make_pipeline(sdf.MoveTo(need("sim-0")), StandardScaler(), GaussianNB())
    expected = cross_val_score(model[1:], BIG.X, BIG.labels)
    gc.disable()
    try:
        with SimulatedAccelerator() as roomy:
            cross_val_score(model, BIG.X, BIG.labels)
    finally:
        gc.enable()
    assert roomy.memory_used == 0
    with SimulatedAccelerator() as alone:
        clone(model).fit(BIG.X[:800], BIG.labels[:800])
    limit = alone.peak_memory + BIG.X.nbytes / 4
    assert roomy.peak_memory > limit
    with SimulatedAccelerator(memory_limit=limit):
        scores = cross_val_score(model, BIG.X, BIG.labels, error_score="raise")
    assert_same(scores, expected)


def test_a_move_that_waits_leaves_no_cycle(following):
    model = make_pipeline(sdf.MoveTo(need("sim-0")), RobustScaler(), ridge())
    gc.disable()
    try:
        with SimulatedAccelerator() as sim:
            cross_val_score(model, X, y)
    finally:
        gc.enable()
    assert sim.memory_used == 0 < sim.peak_memory


def test_only_edited_columns_are_sent_for_a_host_X(device1, switch):
    model = make_pipeline(sdf.MoveTo(device1), ridge()).fit(BIG.X, BIG.y)
    options = {"n_repeats": 2, "random_state": 0}
    with sdf.record_transfers() as log:
        found = permutation_importance(model, BIG.X, BIG.y, **options)
    assert bytes_of_X(log) == 3 * BIG.X.nbytes
    expected = permutation_importance(
        ridge().fit(BIG.X, BIG.y), BIG.X, BIG.y, **options
    )
    assert_same(found.importances, expected.importances)


@pytest.mark.slow
@pytest.mark.parametrize("moved_inside", [False, True])
def test_workers_get_X_once_and_in_plain_sight(moved_inside, torch, switch):
    steps = [sdf.MoveTo("torch", "cpu")] if moved_inside else []
    search = GridSearchCV(
        make_pipeline(*steps, ridge()), crossings.GRID, cv=2, n_jobs=2
    )
    data = X if moved_inside else torch.tensor(X)
    with sdf.record_transfers() as log:
        search.fit(data, y)
    uploads = [t for t in log if t.name == "X" and t.target == "torch/cpu"]
    assert 1 <= len(uploads) <= 2 + moved_inside  # and one for the refit
    assert bytes_of_X(log) <= 3 * X.nbytes
    with pytest.raises(sdf.DeviceTransferError, match="stopped the move of X"):
        with sdf.forbid_transfers(allow=lambda transfer: transfer.name != "X"):
            search.set_params(error_score="raise").fit(data, y)


def test_a_worker_lets_go_of_X_when_idle(monkeypatch, device1):
    from sklearn_device_follow._follow._patching import _joblib

    monkeypatch.setattr(_joblib, "_IDLE_SECONDS", 0)
    memory = type(_joblib._MEMORY)()
    packed = _joblib.Packer(()).pack(sdf.move_to(device1, X))
    assert memory.unpack(packed, []) is memory.unpack(packed, [])
    memory.end_task()
    memory._timer.join()
    assert not memory._sources


def test_a_move_that_is_put_off_still_casts(device1, following):
    seen = make_pipeline(sdf.MoveTo(device1, dtype="float32"), PowerTransformer())
    assert seen.fit(X)[-1].lambdas_.dtype == np.float32
    assert sdf.placement_of(seen.transform(X)) == device1
    with sdf.config_context(host_fallback="raise"):
        with pytest.raises(sdf.DeviceTransferError, match="ExtraTreesRegressor cannot"):
            make_pipeline(sdf.MoveTo(device1), ExtraTreesRegressor(2)).fit(X, y)


def test_sparse_X_passes_a_move_or_is_made_dense_there(place, follow):
    frame = pd.DataFrame({"kind": np.arange(600) % 30, "size": np.arange(600) / 600})
    target = frame["kind"] % 4 + frame["size"]
    columns = make_column_transformer(
        (OneHotEncoder(), ["kind"]), remainder="passthrough"
    )
    model = make_pipeline(columns, sdf.MoveTo(place), Ridge(tol=1e-10))
    expected = make_pipeline(columns, model[-1]).fit(frame, target).predict(frame)
    with sdf.config_context(host_fallback="warn"), sdf.forbid_transfers():
        with pytest.warns(sdf.HostFallbackWarning, match="densify=True") as caught:
            found = follow(clone(model)).fit(frame, target).predict(frame)
    assert len(caught) == 1
    assert_same(found, expected, HOST)

    matrix = columns.transform(frame)
    assert scipy.sparse.issparse(matrix)
    step = follow(sdf.MoveTo(place, densify=True))
    with sdf.record_transfers() as log:
        dense = step.fit_transform(matrix)
    assert_same(dense, matrix.toarray(), place)
    assert log.nbytes <= 10 * matrix.nnz


def test_a_row_sharded_X_keeps_its_sharding(jax, following):
    need("jax-mesh")
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("rows",))
    by_rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
    X_sharded = jax.device_put(X.astype("float32"), by_rows)
    for model in (
        StandardScaler(),
        PowerTransformer(),
        make_pipeline(PowerTransformer(), StandardScaler()),
    ):
        for result in model.fit_transform(X_sharded), model.transform(X_sharded):
            assert [s.data.shape for s in result.addressable_shards] == [(45, 5)] * 2
            assert_same(result, clone(model).fit_transform(X), tol=1e-3)


FITS = []


class Counting(StandardScaler):
    def fit(self, X, y=None):
        FITS.append(1)
        return super().fit(X, y)


def test_a_cached_pipeline_hits_its_cache(torch, switch, tmp_path):
    def fits(*steps):
        FITS.clear()
        model = make_pipeline(*steps, Counting(), ridge(), memory=str(tmp_path))
        search = GridSearchCV(model, {"ridge__alpha": [1, 2, 3, 4]}, cv=3).fit(X, y)
        return len(FITS), search.best_score_

    assert fits(sdf.MoveTo("torch", "cpu")) == pytest.approx(fits())
    assert len(FITS) == 4
