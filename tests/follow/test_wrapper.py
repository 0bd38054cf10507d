"""FollowXTransformer and MoveTo as estimators."""

import copy
import pickle

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingRegressor, RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import estimator_html_repr, get_tags
from sklearn.utils.estimator_checks import check_estimator, parametrize_with_checks
from sklearn.utils.validation import has_fit_parameter

import sklearn_device_follow as sdf
from sklearn_device_follow import FollowXTransformer, MoveTo
from tests.helpers import HOST, assert_same, need, regression, run_python

X, y, _ = regression()
METHODS = ["predict", "predict_proba", "transform", "fit_transform", "partial_fit"]
METHODS += ["score", "fit_predict", "set_output", "get_feature_names_out", "__len__"]


def on_device1(*steps):
    return make_pipeline(MoveTo("array_api_strict", "device1"), *steps)


class TestEstimatorChecks:
    # Built for each test, since a living wrapper keeps the hooks in place.
    @pytest.mark.filterwarnings("ignore")
    @pytest.mark.parametrize(
        "inner",
        [
            Ridge(solver="svd"),
            LogisticRegression(),
            GaussianNB(),
            StandardScaler(),
            PCA(),
            KMeans(2, n_init=1, random_state=0),
            make_pipeline(StandardScaler(), Ridge()),
        ],
        ids=lambda inner: type(inner).__name__,
    )
    def test_wrapper_passes_what_its_estimator_passes(self, inner):
        def failures(estimator):
            results = check_estimator(estimator, on_fail=None)
            assert len(results) > 30
            return {
                r["check_name"]: r["exception"]
                for r in results
                if r["status"] == "failed"
            }

        ours = failures(FollowXTransformer(inner))
        assert ours.keys() <= failures(inner).keys(), ours

    @parametrize_with_checks([MoveTo("numpy")])
    @pytest.mark.filterwarnings("ignore")
    def test_move_step(self, estimator, check):
        check(estimator)


@pytest.mark.parametrize(
    "inner",
    [
        Ridge(),
        GaussianNB(),
        KMeans(),
        make_pipeline(PCA()),
        make_pipeline(PCA(), LogisticRegression()),
    ],
)
def test_offers_just_what_it_wraps(inner):
    wrapper = FollowXTransformer(inner)
    assert [hasattr(wrapper, m) for m in METHODS] == [
        hasattr(inner, m) for m in METHODS
    ]
    assert get_tags(wrapper) == get_tags(inner)
    assert is_classifier(wrapper) == is_classifier(inner)
    assert has_fit_parameter(wrapper, "sample_weight") == has_fit_parameter(
        inner, "sample_weight"
    )


def test_fits_a_clone_and_shows_its_attributes(device1):
    pipeline = on_device1(StandardScaler(), Ridge(solver="svd"))
    wrapper = FollowXTransformer(pipeline)
    assert wrapper[-1] is wrapper.named_steps["ridge"] is pipeline[-1]
    assert not hasattr(wrapper, "n_features_in_")
    with pytest.raises(NotFittedError):
        wrapper.predict(X)
    assert wrapper.fit(X, y) is wrapper
    assert not hasattr(pipeline[-1], "coef_")
    assert wrapper["ridge"] is wrapper.named_steps.ridge is wrapper.estimator_[-1]
    assert (len(wrapper), wrapper.n_features_in_) == (3, 5)
    assert "named_steps" in dir(wrapper)
    assert sdf.placement_of(wrapper[:-1].transform(X)) == device1
    assert "StandardScaler" in estimator_html_repr(wrapper)
    assert not hasattr(clone(wrapper), "estimator_")
    assert_same(pickle.loads(pickle.dumps(wrapper.predict))(X), wrapper.predict(X))


@pytest.mark.parametrize("last", [Ridge(solver="svd"), Lasso()])
def test_output(last, device1):
    given, computed = need("strict-device2"), HOST if type(last) is Lasso else device1
    X_given = sdf.move_to(given, X)
    with sdf.config_context(host_fallback="allow"):
        for output, predictions, transforms in [
            ("X", given, device1),
            ("host", HOST, HOST),
            ("unchanged", computed, HOST),
        ]:
            model = FollowXTransformer(
                on_device1(PowerTransformer(), last), output=output
            )
            if output == "unchanged" and computed is device1:
                assert sdf.placement_of(model.fit(X, y).predict(X)) == device1
            assert (
                sdf.placement_of(model.fit(X_given, y).predict(X_given)) == predictions
            )
            assert sdf.placement_of(model[:-1].transform(X_given)) == transforms


@pytest.mark.parametrize("name", ["ridge__alpha", "estimator__ridge__alpha"])
def test_the_prefix_is_optional_in_a_grid(name, device1):
    wrapper = FollowXTransformer(on_device1(Ridge(solver="svd")))
    search = GridSearchCV(wrapper, {name: [1e4, 0.5]}).fit(X, y)
    assert search.best_estimator_[-1].alpha == 0.5


def test_an_estimator_with_its_own_estimator():
    wrapper = FollowXTransformer(BaggingRegressor(DecisionTreeRegressor()))
    wrapper.set_params(
        estimator__max_depth=2, estimator__max_features=3, n_estimators=4
    )
    bagging = wrapper.estimator
    assert (
        bagging.estimator.max_depth,
        bagging.max_features,
        bagging.n_estimators,
    ) == (2, 3, 4)
    with pytest.raises(ValueError, match="Invalid parameter 'nope'"):
        wrapper.set_params(output="host", nope=1)
    assert wrapper.output == "X"


def test_warm_start():
    wrapper = FollowXTransformer(RandomForestRegressor(2, warm_start=True)).fit(X, y)
    first = wrapper.estimators_[0]
    wrapper.set_params(n_estimators=3).fit(X, y)
    assert (wrapper.estimators_[0] is first, len(wrapper.estimators_)) == (True, 3)


def test_requests_go_to_the_wrapped_estimator():
    with sklearn.config_context(enable_metadata_routing=True):
        wrapper = FollowXTransformer(Ridge())
        assert wrapper.set_fit_request(sample_weight=True) is wrapper
        assert clone(wrapper).get_metadata_routing().fit.requests == {
            "sample_weight": True
        }


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (
            lambda: FollowXTransformer(Ridge(), output="gpu"),
            ValueError,
            "output must be",
        ),
        (lambda: FollowXTransformer(Ridge), TypeError, "estimator instance"),
        (lambda: FollowXTransformer("ridge"), TypeError, "estimator instance"),
        (lambda: MoveTo("troch"), ValueError, "namespace='troch'"),
        (lambda: MoveTo("numpy", "cuda"), ValueError, "device='cuda'"),
        (lambda: MoveTo("numpy", dtype="float31"), ValueError, "dtype='float31'"),
    ],
)
def test_bad_parameters_leave_it_unfitted(model, error, message):
    estimator = model()
    with pytest.raises(error, match=message):
        estimator.fit(X, y)
    assert not [name for name in vars(estimator) if name.endswith("_")]


def test_a_wrapper_does_not_turn_the_rule_on_for_others(device1):
    wrapper = FollowXTransformer(Lasso())
    with pytest.raises(RuntimeError, match="Can't convert|Can't extract"):
        wrapper.estimator.fit(sdf.move_to(device1, X), y)


def test_hooks_leave_with_the_last_wrapper():
    run_python("""
        from sklearn.linear_model import Ridge
        from sklearn_device_follow import FollowXTransformer
        fit = vars(Ridge)["fit"]
        wrapper = FollowXTransformer(Ridge()).fit([[0], [1]], [0, 1])
        assert vars(Ridge)["fit"] is not fit
        del wrapper
        assert vars(Ridge)["fit"] is fit
    """)


def test_move_step_devices(torch):
    lazy = sdf.move_to(need("torch-lazy"), X)
    assert MoveTo("torch").fit_transform(lazy) is lazy
    assert clone(MoveTo(need("torch-lazy"))).fit_transform(X).device == lazy.device
    step = MoveTo("torch", "auto", "float32")
    moved = step.fit_transform(X)
    best = torch.accelerator.current_accelerator(check_available=True)
    assert (moved.device.type, moved.dtype) == (
        best.type if best and best.type != "sim" else "cpu",
        torch.float32,
    )
    assert type(step.inverse_transform(moved)) is np.ndarray


def test_a_warm_start_takes_any_parameter():
    wrapper = FollowXTransformer(RandomForestRegressor(warm_start=True))
    counts = [
        len(wrapper.set_params(n_estimators=n).fit(X, y).estimators_)
        for n in np.arange(5, 20, 5)
    ]
    assert counts == [5, 10, 15]
    wrapper = FollowXTransformer(LogisticRegression(warm_start=True)).fit(X, y > 8)
    wrapper.set_params(class_weight={True: 9}).fit(X, y > 8)
    assert wrapper.estimator_.class_weight == {True: 9}


@pytest.mark.parametrize("last", [Ridge(solver="svd"), RandomForestRegressor(2)])
def test_a_fitted_step_works_by_itself(last):
    with sdf.config_context(host_fallback="allow"):
        fitted = FollowXTransformer(on_device1(StandardScaler(), last)).fit(X, y)
    for model in fitted, pickle.loads(pickle.dumps(fitted)):
        assert model[-1] is model.estimator_[-1]
        found = model[-1].predict(model[:-1].transform(X))
        assert_same(found, model.predict(X), need("strict-device1"))


def sgd(**params):
    return SGDRegressor(max_iter=2, tol=None, random_state=0, warm_start=True, **params)


def shift(model):
    model[-1].intercept_ += 100


EDITS = {
    "same class": lambda m: m.set_params(last=sgd(alpha=0.1)),
    "another class": lambda m: m.set_params(last=Lasso(0.1, warm_start=True)),
    "earlier step": lambda m: m.set_params(first=StandardScaler(with_std=False)),
    "passthrough": lambda m: m.set_params(first="passthrough"),
    "all steps": lambda m: m.set_params(steps=[("only", sgd())]),
    "the list of steps": lambda m: m.steps.insert(0, ("pca", PCA())),
    "a step in the list": lambda m: m.steps.__setitem__(1, ("last", sgd(alpha=1))),
    "set_params of a step": lambda m: m[-1].set_params(alpha=1.0),
    "attribute of a step": lambda m: setattr(m.named_steps.last, "alpha", 1.0),
    "through a slice": lambda m: m[:1].set_params(first__with_std=False),
    "cold again": lambda m: m[-1].set_params(warm_start=False),
    "fitted attribute": shift,
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("then", [None, "pickle", "clone"])
@pytest.mark.parametrize("warm", [True, False])
def test_an_edit_reaches_the_next_fit(edit, then, warm):
    plain = Pipeline([("first", StandardScaler()), ("last", sgd())])
    plain.set_params(last__warm_start=warm)
    results = []
    for model in FollowXTransformer(clone(plain)), plain:
        edit(model.fit(X, y))
        if then:
            model = (
                clone(model) if then == "clone" else pickle.loads(pickle.dumps(model))
            )
        results.append(model.fit(X, y).predict(X))
    assert_same(*results, tol=0)


def test_an_edit_reaches_the_next_prediction(device1):
    given = sdf.move_to(device1, X)
    wrapper = FollowXTransformer(Ridge(solver="svd")).fit(given, y)
    before = wrapper.predict(X)
    wrapper.intercept_ += 100
    assert_same(wrapper.predict(X), before + 100)
    wrapper.alpha = 1e3
    assert_same(wrapper.fit(given, y).predict(X), Ridge(1e3).fit(X, y).predict(X))
    del wrapper.coef_
    assert not hasattr(wrapper.estimator_, "coef_")
    wrapper.set_params(estimator=KNeighborsRegressor())
    with pytest.raises(NotFittedError):
        wrapper.predict(X)
    assert_same(wrapper.fit(X, y).set_params(n_neighbors=1).predict(X), y)


def test_edits_in_place_and_of_the_output():
    wrapper = FollowXTransformer(LogisticRegression(class_weight={True: 1}))
    wrapper.fit(X, y > 8).class_weight[True] = 9
    assert wrapper.fit(X, y > 8).class_weight == {True: 9}
    wrapper = FollowXTransformer(make_pipeline(PCA(1))).fit(X)
    wrapper[0].set_output(transform="pandas")
    assert list(wrapper.fit_transform(X).columns) == ["pca0"]


def test_an_estimator_that_was_given_is_edited_for_the_next_fit_only():
    pipeline = Pipeline([("last", sgd())])
    wrapper = FollowXTransformer(pipeline).fit(X, y)
    before = wrapper.predict(X)
    pipeline.set_params(last=sgd(alpha=1))
    assert "alpha=1" in repr(wrapper)
    assert_same(wrapper.predict(X), before, tol=0)
    assert_same(wrapper.fit(X, y).predict(X), sgd(alpha=1).fit(X, y).predict(X), tol=0)


def test_a_part_predicts_when_copied_or_in_a_new_process(tmp_path):
    place, labels = need("sim-0"), np.array(["low", "high"])[(y > 8) * 1]
    given, linear = sdf.move_to(place, X), LogisticRegression()
    steps = make_pipeline(MoveTo(place), StandardScaler(), linear)
    search = FollowXTransformer(GridSearchCV(steps, {}, cv=2)).fit(X, labels)
    calibrated = FollowXTransformer(CalibratedClassifierCV(linear, cv=2))
    parts = [
        search.best_estimator_,
        search.best_estimator_[-1],
        search.estimator_,
        FollowXTransformer(OneVsRestClassifier(linear))
        .fit(given, labels)
        .estimators_[0],
        calibrated.fit(given, labels).calibrated_classifiers_[0].estimator,
    ]
    expected = [part.predict(X).tolist() for part in parts]
    assert [copy.deepcopy(part).predict(X).tolist() for part in parts] == expected
    joblib.dump((parts, X), tmp_path / "parts")
    source = """
        import sys, joblib
        parts, X = joblib.load(sys.argv[1])
        print([part.predict(X).tolist() for part in parts])
    """
    assert run_python(source, tmp_path / "parts") == str(expected)
    on_host = FollowXTransformer(linear).fit(X, labels).estimator_
    assert b"sklearn_device_follow" not in pickle.dumps(on_host)


@pytest.mark.parametrize("yes", [True, np.True_])
def test_a_warm_start_takes_numpys_true(yes):
    rows = np.random.default_rng(0).normal(size=(20, 2))
    model = SGDRegressor(warm_start=yes, max_iter=1, tol=None, random_state=0)
    wrapper = sdf.FollowXTransformer(clone(model))
    for estimator in model, wrapper, model, wrapper:
        estimator.fit(rows, rows[:, 0])
    np.testing.assert_array_equal(wrapper.coef_, model.coef_)
