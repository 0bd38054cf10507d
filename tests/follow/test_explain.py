"""explain foretells a fit, and profile tells of it."""

import logging
import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import HuberRegressor, LogisticRegression, Ridge, RidgeCV
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    OneHotEncoder,
    PowerTransformer,
    StandardScaler,
)

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.follow.catalogue import CASES, DEVICE_CASES, build, data_for
from tests.helpers import (
    ACCELERATE,
    HOST,
    MAIN_DEVICES,
    WHY_OFF,
    assert_same,
    need,
    need_device_code,
    needs_accelerator,
    regression,
    since,
)

X, y, _ = regression()
TO_DEVICE = sdf.MoveTo("array_api_strict", "device1")


def places(report):
    return [(row.step, row.placement) for row in report]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("case", "device"),
    [
        (case, device)
        for case in CASES
        if case != "FrozenEstimator"  # whose fit does nothing
        for device in (MAIN_DEVICES if case in DEVICE_CASES else MAIN_DEVICES[:1])
    ],
)
def test_agrees_with_the_fit(case, device, following, request):
    if (case, device) == ("LogisticRegressionCV", "strict-no_float64"):
        reason = (
            "its scorer makes a default float, which only here is one the device lacks"
        )
        request.applymarker(
            pytest.mark.xfail(reason=reason)
        )  # a case of 1.10 and later
    estimator = build(case)
    X, y, _ = data_for(estimator)
    data = sdf.move_to(need(device), X), y
    foretold = sdf.explain(estimator, *data)
    with sdf.profile() as report:
        estimator.fit(*data[: 1 + (y is not None)])
    steps = {row.step for row in foretold}
    done = [row for row in report if "fit" in row.method and row.step in steps]
    assert set(places(done)) == set(places(foretold))
    assert {row.reason for row in done} & {row.reason for row in foretold}


@pytest.mark.parametrize(
    ("estimator", "remedy"),
    [
        (LogisticRegression(solver="saga"), 'solver="lbfgs"'),
        (Ridge(solver="sag"), 'solver="svd"'),
    ],
)
def test_the_remedy_is_named_and_works(estimator, remedy, device1, switch):
    need_device_code(estimator)
    X_device, labels = sdf.move_to(device1, X), y > 8
    (row,) = sdf.explain(estimator, X_device, labels)
    assert (row.placement, remedy in row.remedy) == (HOST, True)
    with (
        sdf.config_context(host_fallback="warn"),
        warnings.catch_warnings(record=True) as w,
    ):
        warnings.simplefilter("always")
        clone(estimator).fit(X_device, labels)
    (message,) = [str(m.message) for m in w if m.category is sdf.HostFallbackWarning]
    assert row.reason in message
    assert row.remedy in message
    for choice in re.findall(r'(\w+)="([\w-]+)"', row.remedy):
        followed = clone(estimator).set_params(**dict([choice])).fit(X_device, labels)
        assert_same(followed.coef_, clone(estimator).fit(X, labels).coef_, tol=1e-2)


@pytest.mark.parametrize(
    "estimator",
    [
        GaussianMixture(init_params="k-means++"),  # another would give another model
        LogisticRegression(solver="saga", l1_ratio=1),
        LogisticRegression(solver="liblinear"),
        PowerTransformer(),
    ],
)
def test_no_remedy_changes_the_model(estimator, device1):
    (row,) = sdf.explain(estimator, sdf.move_to(device1, X), y > 8)
    assert row.placement is HOST
    assert row.remedy == "" or (not ACCELERATE and WHY_OFF in row.reason)
    assert '="' not in row.remedy


def test_a_column_transformer_that_may_give_sparse_output_is_said_to(device1):
    frame = pd.DataFrame({"a": X[:, 0], "b": (np.arange(90) % 40).astype(str)})
    columns = make_column_transformer((OneHotEncoder(), ["b"]), remainder="passthrough")
    model = make_pipeline(columns, clone(TO_DEVICE), Ridge())
    *_, move, last = sdf.explain(model, frame, y)
    assert "may be sparse" in move.reason
    assert "may be sparse" in last.reason
    assert "densify=True" in move.remedy
    for change in {"moveto__densify": True}, {"columntransformer__sparse_threshold": 0}:
        last = sdf.explain(clone(model).set_params(**change), frame, y)[-1]
        assert (last.placement, "sparse" in last.reason) == (device1, False)


@since("1.8", "RidgeCV on a device")
def test_a_missing_operator_is_foreseen(switch):
    X_device = sdf.move_to(need("sim-0"), X)
    model = RidgeCV(store_cv_results=True)  # which scikit-learn's own code fits
    with SimulatedAccelerator(missing_operators=["eigh"]):
        (row,) = sdf.explain(model, X_device, y)
        assert (row.placement, "eigh" in row.reason) == (HOST, True)
        assert 'gcv_mode="svd"' in row.remedy
        model.set_params(gcv_mode="svd").fit(X_device, y)


def test_steps_are_named_and_nothing_is_touched(device1, following):
    steps = (
        SimpleImputer(),
        TO_DEVICE,
        "passthrough",
        PowerTransformer(),
        Ridge(solver="svd"),
    )
    model = sdf.FollowXTransformer(clone(make_pipeline(*steps)))
    before = pickle.dumps(model)
    with sdf.forbid_transfers():
        report = sdf.explain(model, pd.DataFrame(X), y)
    assert pickle.dumps(model) == before
    assert places(report) == [
        ("simpleimputer", HOST),
        ("moveto", device1),
        ("powertransformer", HOST),
        ("ridge", device1),
    ]
    assert [row.method for row in report] == ["fit_transform"] * 3 + ["fit"]
    assert {(row.seconds, row.nbytes) for row in report} == {(None, None)}
    with sdf.profile() as done:
        model.fit(X, y)
    assert [(r.step, r.placement, r.reason) for r in done] == [
        (r.step, r.placement, r.reason) for r in report
    ]


def test_no_row_is_read():
    huge = np.broadcast_to(np.nan, (10**15, 5))
    report = sdf.explain(
        make_pipeline(TO_DEVICE, LogisticRegression()), huge, huge[:, 0]
    )
    assert len(report) == 2


def test_a_search_has_a_row_for_each_outcome(device1):
    grid = {"ridge__solver": ["svd", "sag"], "ridge__alpha": [1, 2, 3]}
    search = GridSearchCV(make_pipeline(TO_DEVICE, Ridge()), grid)
    report = sdf.explain(search, X, y)
    assert places(report) == [("moveto", device1), ("ridge", device1), ("ridge", HOST)]
    assert not report[0].remedy
    search.estimator = make_pipeline(SimpleImputer(), TO_DEVICE, Ridge())
    assert "each fold" in sdf.explain(search, X, y)[1].reason


def test_sparse_output_is_foreseen(device1):
    model = make_pipeline(OneHotEncoder(), clone(TO_DEVICE), Ridge())
    report = sdf.explain(model, X, y)
    assert [row.placement for row in report] == [HOST] * 3
    assert "densify=True" in report[1].remedy
    model.set_params(moveto__densify=True)
    assert sdf.explain(model[1:], scipy.sparse.csr_array(X))[1].placement == device1


def test_a_subclass_is_judged_by_what_it_calls(device1, following):
    class Weighted(HuberRegressor):
        def fit(self, X, y):
            return super().fit(X, y)

    X_device = sdf.move_to(device1, X)
    with sdf.profile() as report:
        Weighted().fit(X_device, y)
    assert places(report) == places(sdf.explain(Weighted(), X_device))
    assert places(report) == [("Weighted", HOST)]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((X, Ridge()), TypeError, "estimator must be an estimator instance"),
        ((Ridge, X), TypeError, "estimator must be an estimator instance"),
        ((Ridge(), None), TypeError, "X must be an array"),
        ((sdf.MoveTo("troch"), X), ValueError, "namespace='troch'"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        sdf.explain(*arguments)


def test_a_pipeline_that_holds_itself_is_refused():
    loop = make_pipeline(Ridge())
    loop.steps.insert(0, ("loop", loop))
    with pytest.raises(ValueError, match="nested over 50 deep"):
        sdf.explain(loop, X)


def test_a_report_shows_names_as_text():
    step = LogisticRegression(solver="saga")
    report = sdf.explain(Pipeline([("m", TO_DEVICE), ("<b>", step)]), X, y)
    assert "<b>" in repr(report)
    assert "<b>" not in report._repr_html_()
    assert report._repr_html_().count("&lt;b&gt;") == 2  # its row, and its remedy
    frame = report.to_frame()
    fields = ["step", "method", "placement", "reason", "remedy", "seconds", "nbytes"]
    fields += ["batches", "peak_memory", "estimator"]
    assert (list(frame), frame["step"].tolist()) == (fields, ["m", "<b>"])
    assert type(report[1:]) is sdf.Report


@since("1.8", "StandardScaler on a device")
@pytest.mark.parametrize("n_jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_profile_accounts_for_every_byte(n_jobs, device1, following):
    model = make_pipeline(StandardScaler(), PowerTransformer(), Ridge(solver="svd"))
    X_device = sdf.move_to(device1, X)
    with sdf.profile() as outer, sdf.record_transfers() as log, sdf.profile() as report:
        cross_val_score(model, X_device, y, cv=3, n_jobs=n_jobs)
    assert list(outer) == list(report)
    assert sum(row.nbytes for row in report) == log.nbytes
    assert places(r for r in report if "fit" in r.method) == 3 * [
        ("standardscaler", device1),
        ("powertransformer", HOST),
        ("ridge", device1),
    ]
    assert all(row.seconds > 0 for row in report if row.step in model.named_steps)
    assert "calls" in repr(report)


def test_a_forest_is_one_row(device1, following):
    with sdf.profile() as report:
        forest = RandomForestRegressor(3).fit(sdf.move_to(device1, X), y)
        forest.score(X, y)
    assert [(r.method, r.nbytes) for r in report] == [("fit", X.nbytes), ("score", 0)]


def test_a_profile_sees_only_what_is_followed():
    with sdf.profile() as report:
        Ridge().fit(X, y)
    assert not report
    assert "No calls were followed" in repr(report)


@pytest.mark.slow
@needs_accelerator
def test_a_profile_waits_for_the_device(following):
    X_device = sdf.move_to(need("jax-cpu1"), X)
    with sdf.profile():
        model = RidgeCV().fit(X_device, y)
    assert model.coef_.is_ready()


@since("1.8", "StandardScaler on a device")
@pytest.mark.parametrize("n_jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_decisions_are_logged(n_jobs, device1, following, caplog):
    model = make_pipeline(StandardScaler(), HuberRegressor())
    with caplog.at_level(logging.DEBUG, "sklearn_device_follow"):
        cross_val_score(model, sdf.move_to(device1, X), y, cv=2, n_jobs=n_jobs)
    found = [(r.levelname, r.getMessage().partition(":")[0]) for r in caplog.records]
    assert found.count(("INFO", "HuberRegressor.fit runs on numpy/cpu")) == 2
    assert ("DEBUG", f"StandardScaler.fit runs on {device1}") in found


def test_a_warning_comes_once_for_each_reason_and_always_as_an_error(
    device1, following
):
    class Fussy(BaseEstimator):
        def fit(self, X, y=None):
            if not isinstance(X, np.ndarray):
                raise TypeError(f"no device, with {X.shape[0]} rows")

    X_device = sdf.move_to(device1, X)
    with sdf.config_context(host_fallback="warn"):
        with pytest.warns(sdf.HostFallbackWarning) as caught:
            for rows in 80, 90:
                Fussy().fit(X_device[:rows, :])
                Ridge(solver="sag").fit(X_device, y)
                Ridge(solver="saga").fit(X_device, y)
        assert len(caught) == 3
        for _ in range(2):
            warnings.simplefilter("error", sdf.HostFallbackWarning)
            with pytest.raises(sdf.HostFallbackWarning):
                Ridge(solver="sag").fit(X_device, y)
