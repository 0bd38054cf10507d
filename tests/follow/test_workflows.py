"""Model selection, inspection and composition, each against the same code on NumPy.

A workflow takes ``w``, which has ``X``, ``y``, ``labels``, ``weights`` and ``groups``.
``w.model(*steps)`` makes a pipeline that follows X, and ``w.follow`` makes any
estimator do so.
"""

import logging
import re
import tempfile
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.stats import loguniform
from sklearn import (
    calibration,
    compose,
    ensemble,
    inspection,
    metrics,
    multiclass,
    multioutput,
    preprocessing,
)
from sklearn import model_selection as ms
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import (
    RFE,
    SelectKBest,
    SequentialFeatureSelector,
    f_regression,
)
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._sklearn_compat.runtime import RELEASE
from sklearn_device_follow.testing import present_devices
from tests.follow.catalogue import as_seen_on
from tests.helpers import (
    GPUS,
    HOST,
    MAIN_DEVICES,
    WHY_OFF,
    assert_same,
    classification,
    has_dtype,
    host,
    need,
    regression,
    tolerance,
)

WORKFLOWS = {}
GRID = {"ridge__alpha": [0.1, 30.0]}


def workflow(function):
    WORKFLOWS[function.__name__] = function
    return function


def ridge():
    return Ridge(solver="svd")


def searched(search, w, y, **params):
    search.fit(w.X, y, **params)
    return (
        search.cv_results_["mean_test_score"],
        search.predict(w.X),
        search.score(w.X, y),
    )


def answers(model, w, y, **params):
    model.fit(w.X, y, **params)
    methods = [m for m in ("predict", "predict_proba") if hasattr(model, m)]
    return [getattr(model, m)(w.X) for m in methods], model.score(w.X, y)


def drawn(display):
    data = [line.get_xydata() for ax in display.figure_.axes for line in ax.lines]
    data += [
        np.asarray(im.get_array()) for ax in display.figure_.axes for im in ax.images
    ]
    data += [
        np.asarray(c.get_offsets())
        for ax in display.figure_.axes
        for c in ax.collections
    ]
    plt.close(display.figure_)
    assert data
    return data


@workflow
def cross_val_score(w):
    return ms.cross_val_score(w.model(StandardScaler(), ridge()), w.X, w.y)


@workflow
def cross_validate_with_weights(w):
    params = {"ridge__sample_weight": w.weights}
    found = ms.cross_validate(
        w.model(ridge()), w.X, w.y, params=params, return_train_score=True
    )
    return found["test_score"], found["train_score"]


@workflow
def cross_val_predict(w):
    return [
        ms.cross_val_predict(w.model(ridge()), w.X, w.y),
        *(
            ms.cross_val_predict(w.model(LDA()), w.X, w.labels, method=method)
            for method in ("predict", "predict_proba", "decision_function")
        ),
    ]


@workflow
def cross_val_predict_with_a_class_missing_from_a_fold(w):
    rows = np.arange(90)
    rare = classification()[1] == 2
    folds = [(rows[~rare], rows[rare]), (rows[:80], rows[~rare])]
    with pytest.warns(RuntimeWarning, match="Number of classes"):
        return ms.cross_val_predict(
            w.model(LDA()), w.X, w.labels, cv=folds, method="predict_proba"
        )


@workflow
def splitters(w):
    plain = [ms.StratifiedShuffleSplit(2, random_state=0), ms.TimeSeriesSplit(2)]
    plain += [ms.RepeatedStratifiedKFold(n_splits=2, n_repeats=1, random_state=0)]
    grouped = [ms.GroupKFold(2), ms.StratifiedGroupKFold(2), ms.LeaveOneGroupOut()]
    return [
        ms.cross_val_score(w.model(LDA()), w.X, w.labels, groups=groups, cv=cv)
        for cv, groups in [(c, None) for c in plain] + [(c, w.groups) for c in grouped]
    ]


@workflow
def grid_search_outside(w):
    return searched(ms.GridSearchCV(w.model(PCA(3), ridge()), GRID, cv=2), w, w.y)


@workflow
def grid_search_inside(w):
    search = w.follow(ms.GridSearchCV(w.pipeline(ridge()), GRID, cv=2))
    return searched(search, w, w.y, ridge__sample_weight=w.weights)


@workflow
def search_over_steps_with_labels(w):
    grid = {"lineardiscriminantanalysis": [LDA(), GaussianNB(), KNeighborsClassifier()]}
    scoring = ["accuracy", "roc_auc_ovr"]
    search = ms.GridSearchCV(
        w.model(LDA()), grid, cv=2, scoring=scoring, refit="accuracy"
    )
    search.fit(w.X, w.labels)
    return (
        search.cv_results_["mean_test_roc_auc_ovr"],
        search.predict(w.X),
        search.classes_,
    )


@workflow
def randomized_and_halving_searches(w):
    ranges = {"ridge__alpha": loguniform(0.1, 100)}
    options = {"cv": 2, "random_state": 0}
    return [
        searched(search, w, w.y)
        for search in (
            ms.RandomizedSearchCV(w.model(ridge()), ranges, n_iter=2, **options),
            ms.HalvingGridSearchCV(w.model(ridge()), GRID, **options),
            ms.HalvingRandomSearchCV(
                w.model(ridge()), ranges, min_resources=30, **options
            ),
        )
    ]


@workflow
def nested_search(w):
    return ms.cross_val_score(
        ms.GridSearchCV(w.model(ridge()), GRID, cv=2), w.X, w.y, cv=2
    )


@workflow
def search_as_a_step(w):
    search = ms.GridSearchCV(ridge(), {"alpha": [0.1, 30]}, cv=2)
    return answers(w.model(StandardScaler(), search), w, w.y)


@workflow
def precomputed_kernel(w):
    X = host(w.X)
    kernel = sdf.move_to(w.X, np.round(X @ X.T))
    model = KernelRidge(kernel="precomputed", alpha=500)
    pipeline = w.follow(make_pipeline(preprocessing.KernelCenterer(), model))
    return ms.cross_val_score(pipeline, kernel, w.y, cv=2)


@workflow
def curves(w):
    options = {"train_sizes": [0.7, 1.0], "cv": 2}
    return [
        ms.learning_curve(w.model(LDA()), w.X, w.labels, **options),
        ms.learning_curve(
            w.follow(GaussianNB()),
            w.X,
            w.labels,
            exploit_incremental_learning=True,
            **options,
        ),
        ms.validation_curve(
            w.model(ridge()),
            w.X,
            w.y,
            param_name="ridge__alpha",
            param_range=[1, 9],
            cv=2,
        ),
    ]


@workflow
def permutation_test(w):
    return ms.permutation_test_score(
        w.model(LDA()),
        w.X,
        w.labels,
        groups=w.groups,
        n_permutations=2,
        cv=ms.GroupKFold(2),
    )


@workflow
def permutation_importance(w):
    model = w.model(LDA()).fit(w.X, w.labels)
    return inspection.permutation_importance(
        model, w.X, w.labels, n_repeats=1, random_state=0, sample_weight=w.weights
    ).importances


@workflow
def partial_dependence(w):
    model = w.model(ridge()).fit(w.X, w.y)
    return inspection.partial_dependence(model, w.X, [0, 1], grid_resolution=3)[
        "average"
    ]


@workflow
def metric_displays(w):
    model = w.model(LDA()).fit(w.X, w.binary)
    displays = [
        metrics.RocCurveDisplay,
        metrics.PrecisionRecallDisplay,
        metrics.DetCurveDisplay,
    ]
    displays += [metrics.ConfusionMatrixDisplay]
    found = [
        drawn(display.from_estimator(model, w.X, w.binary)) for display in displays
    ]
    curve = calibration.CalibrationDisplay.from_estimator(
        model, w.X, w.binary, n_bins=3, strategy="uniform"
    )
    found.append(drawn(curve))
    folds = ms.cross_validate(
        w.model(LDA()), w.X, w.binary, cv=2, return_estimator=True, return_indices=True
    )
    options = {"pos_label": "yes"} if RELEASE < (1, 8) else {}
    curves = metrics.RocCurveDisplay.from_cv_results(folds, w.X, w.binary, **options)
    found.append(drawn(curves))
    regressor = w.model(ridge()).fit(w.X, w.y)
    return found, drawn(
        metrics.PredictionErrorDisplay.from_estimator(regressor, w.X, w.y)
    )


@workflow
def other_displays(w):
    model, plane = w.model(ridge()), w.X[:, :2]
    found = [
        ms.LearningCurveDisplay.from_estimator(
            model, w.X, w.y, cv=2, train_sizes=[0.5, 1]
        ),
        ms.ValidationCurveDisplay.from_estimator(
            model, w.X, w.y, param_name="ridge__alpha", param_range=[1, 9], cv=2
        ),
        inspection.PartialDependenceDisplay.from_estimator(
            model.fit(w.X, w.y), w.X, [0], grid_resolution=3
        ),
    ]
    boundary = inspection.DecisionBoundaryDisplay.from_estimator(
        w.model(LDA()).fit(plane, w.binary), plane, grid_resolution=4
    )
    plt.close(boundary.figure_)
    return [drawn(display) for display in found], boundary.response


@workflow
def nested_pipelines_and_slices(w):
    inner = make_pipeline(
        StandardScaler(),
        make_pipeline(preprocessing.QuantileTransformer(n_quantiles=9)),
    )
    model = w.model(inner, "passthrough", PCA(3), make_pipeline(ridge()))
    found = answers(model, w, w.y)
    reduced = model[:-1].transform(w.X)
    return (
        found,
        host(reduced),
        host(model[-1:].predict(reduced)),
        host(model[-2:-1].inverse_transform(reduced)),
    )


@workflow
def cached_pipeline(w):
    with tempfile.TemporaryDirectory() as folder:
        model = w.model(SelectKBest(f_regression, k=3), StandardScaler(), ridge())
        model.set_params(memory=folder)
        return answers(model, w, w.y), answers(model, w, w.y)


@workflow
def feature_union(w):
    union = make_union(PCA(2), SelectKBest(f_regression, k=1), "passthrough")
    union.set_params(transformer_weights={"pca": 2.0})
    sparse = make_union(
        StandardScaler(), preprocessing.KBinsDiscretizer(n_bins=2, strategy="uniform")
    )
    return answers(w.model(union, ridge()), w, w.y), w.model(sparse).fit_transform(w.X)


@workflow
def moves_inside_branches(w):
    union = make_union(w.pipeline(StandardScaler()), preprocessing.PowerTransformer())
    columns = compose.make_column_transformer(
        (w.pipeline(StandardScaler()), [0, 1]),
        (preprocessing.KBinsDiscretizer(n_bins=2, strategy="uniform"), [2]),
        ("drop", [3]),
        remainder="passthrough",
    )
    return [
        answers(w.follow(make_pipeline(step, ridge())), w, w.y)
        for step in (union, columns)
    ]


@workflow
def numpy_function_as_a_step(w):
    step = FunctionTransformer(lambda X: np.sort(np.asarray(X), axis=1))
    return answers(w.model(step, ridge()), w, w.y)


@workflow
def calibrated(w):
    return [
        answers(
            calibration.CalibratedClassifierCV(
                w.model(LDA()), method=method, cv=2, ensemble=together
            ),
            w,
            w.labels,
        )
        for method, together in [
            ("sigmoid", True),
            ("isotonic", False),
            *[("temperature", True)] * (RELEASE >= (1, 8)),
        ]
    ]


@workflow
def frozen(w):
    model = FrozenEstimator(w.model(LDA()).fit(w.X, w.labels))
    scaler = FrozenEstimator(w.model(StandardScaler()).fit(w.X))
    return [
        answers(calibration.CalibratedClassifierCV(model), w, w.labels),
        answers(w.follow(make_pipeline(scaler, ridge())), w, w.y),
    ]


@workflow
def thresholds(w):
    scoring = metrics.make_scorer(metrics.f1_score, pos_label="no")
    return [
        answers(
            ms.TunedThresholdClassifierCV(
                w.model(LDA()), scoring=scoring, cv=2, thresholds=9
            ),
            w,
            w.binary,
        ),
        answers(
            ms.FixedThresholdClassifier(w.model(LDA()), threshold=0.9, pos_label="no"),
            w,
            w.binary,
        ),
    ]


@workflow
def voting_and_stacking(w):
    parts = [
        ("a", w.model(LDA())),
        ("b", w.model(GaussianNB())),
        ("c", KNeighborsClassifier()),
    ]
    regressors = [("a", w.model(ridge())), ("b", w.model(PCA(2), ridge()))]
    return [
        answers(ensemble.VotingClassifier(parts, voting="soft"), w, w.labels),
        answers(ensemble.VotingClassifier(parts), w, w.labels),
        answers(ensemble.StackingClassifier(parts, cv=2), w, w.labels),
        answers(ensemble.VotingRegressor(regressors), w, w.y),
        answers(
            ensemble.StackingRegressor(regressors, ridge(), cv=2, passthrough=True),
            w,
            w.y,
        ),
    ]


@workflow
def multiclass_strategies(w):
    return [
        answers(multiclass.OneVsRestClassifier(w.model(LDA())), w, w.labels),
        answers(multiclass.OneVsOneClassifier(w.model(LDA())), w, w.labels),
        answers(
            multiclass.OutputCodeClassifier(w.model(LDA()), random_state=0), w, w.labels
        ),
    ]


@workflow
def several_outputs(w):
    y = sdf.move_to(w.y, np.c_[host(w.y), host(w.y) ** 2])
    return [
        answers(model, w, y)
        for model in (
            w.model(ridge()),
            multioutput.MultiOutputRegressor(w.model(ridge())),
            multioutput.RegressorChain(w.model(ridge())),
        )
    ]


@workflow
def transformed_target(w):
    logged = compose.TransformedTargetRegressor(
        w.model(ridge()), func=np.log, inverse_func=np.exp, check_inverse=False
    )
    scaled = compose.TransformedTargetRegressor(ridge(), transformer=StandardScaler())
    return answers(logged, w, w.y), answers(w.model(scaled), w, w.y)


@workflow
def bagging_and_boosting(w):
    options = {"n_estimators": 3, "random_state": 0}
    return [
        answers(ensemble.BaggingRegressor(w.model(ridge()), **options), w, w.y),
        answers(
            ensemble.AdaBoostClassifier(w.follow(GaussianNB()), **options), w, w.labels
        ),
    ]


@workflow
def feature_selection(w):
    by_search = SequentialFeatureSelector(
        w.model(ridge()), n_features_to_select=1, cv=2
    )
    by_weight = RFE(w.model(ridge()), importance_getter="named_steps.ridge.coef_")
    return [
        selector.fit(w.X, w.y).transform(w.X) for selector in (by_search, by_weight)
    ]


@workflow
def metadata_routing(w):
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        last = (
            ridge()
            .set_fit_request(sample_weight="other")
            .set_score_request(sample_weight=True)
        )
        params = {"sample_weight": w.weights, "other": w.y}
        search = ms.GridSearchCV(w.model(scaler, last), GRID, cv=ms.GroupKFold(2))
        return [
            answers(w.model(scaler, last), w, w.y, **params),
            # In 1.7, a search cannot route weights to a pipeline's score.
            RELEASE >= (1, 8) and searched(search, w, w.y, groups=w.groups, **params),
            ms.cross_val_score(w.follow(last), w.X, w.y, params=params, cv=2),
        ]


@workflow
def frame_output(w):
    model = w.model(StandardScaler(), PCA(2)).set_output(transform="pandas")
    union = w.model(make_union(PCA(1), "passthrough")).set_output(transform="polars")
    frame, joined = model.fit_transform(w.X), union.fit_transform(w.X)
    return (
        frame.to_numpy(),
        list(frame),
        model.get_feature_names_out(),
        joined.to_numpy(),
        joined.columns,
    )


def run(name, follow, place, layout=None):
    X, y, weights = regression()
    X = as_seen_on(place, X)
    codes = classification()[1]
    w = SimpleNamespace(X=X, follow=follow, groups=np.arange(90) % 3)
    w.y, w.weights = pd.Series(y, index=np.arange(90)[::-1]), weights.tolist()
    w.labels = pd.Series(np.array(["owl", "cat", "elk"])[codes])
    # With noise, so that float32 does not round probabilities to a tie.
    w.binary = np.where((codes == 0) ^ (np.arange(90) % 7 == 0), "yes", "no")
    first = []
    if layout in ("moved-inside", "y-on-device"):
        first = [sdf.MoveTo(place.namespace, place.device)]
    if layout in ("X-on-device", "both-on-device"):
        w.X = sdf.move_to(place, X)
    if layout in ("y-on-device", "both-on-device"):
        w.y, w.weights, w.groups = sdf.move_to(place, y, weights, w.groups)
    w.pipeline = lambda *steps: make_pipeline(*sklearn.clone(first), *steps)
    w.model = lambda *steps: follow(w.pipeline(*steps))
    return WORKFLOWS[name](w)


EXPECTED = {}
# What falls back in each workflow: always, and also if X starts on the device. Every
# other step must run on the device.
FALLBACKS = {
    "bagging_and_boosting": ("", "AdaBoostClassifier BaggingRegressor"),
    "feature_selection": ("", "RFE SequentialFeatureSelector"),
    "feature_union": ("KBinsDiscretizer", ""),
    "moves_inside_branches": ("", "KBinsDiscretizer PowerTransformer"),
    "multiclass_strategies": ("", "OneVsOneClassifier OutputCodeClassifier"),
    "nested_pipelines_and_slices": ("QuantileTransformer", ""),
    "numpy_function_as_a_step": ("FunctionTransformer", ""),
    "other_displays": ("", "DecisionBoundaryDisplay PartialDependenceDisplay"),
    "partial_dependence": ("", "partial_dependence"),
    "permutation_importance": ("", "permutation_importance"),
    "precomputed_kernel": ("", "KernelRidge"),
    "several_outputs": ("", "RegressorChain"),
    "voting_and_stacking": ("", "StackingRegressor"),
}
LAYOUTS = ["moved-inside", "X-on-device", "y-on-device", "both-on-device"]


def cases():
    """Yield each layout on one device, and one on each other, in alternating ways."""
    for index, name in enumerate(WORKFLOWS):
        for shift, device in enumerate([*MAIN_DEVICES, *present_devices(["sim-0"])]):
            for turn in range(4 if device in ("strict-device1", *GPUS) else 1):
                layout = LAYOUTS[(index + shift + turn) % 4]
                by_switch = (index // 4 + shift + turn // 2) % 2 == 0
                marks = () if shift == turn == 0 else pytest.mark.slow
                yield pytest.param(name, device, layout, by_switch, marks=marks)


@pytest.mark.parametrize(("name", "device", "layout", "by_switch"), list(cases()))
def test_workflow(name, device, layout, by_switch, caplog):
    place = need(device)
    key = name, has_dtype(place, "float64")
    if key not in EXPECTED:
        EXPECTED[key] = run(name, lambda estimator: estimator, place)
    follow = (lambda estimator: estimator) if by_switch else sdf.FollowXTransformer
    with sdf.config_context(y_follows_X=by_switch, host_fallback="allow"):
        with caplog.at_level(logging.INFO, "sklearn_device_follow"):
            results = run(name, follow, place, layout)
    assert_same(results, EXPECTED[key], tol=10 * tolerance(place))

    fell_back = {re.match(r"\w+", message)[0] for message in caplog.messages}
    always, with_device_X = (
        set(names.split()) for names in FALLBACKS.get(name, ("", ""))
    )
    expected = always | with_device_X if layout in LAYOUTS[1::2] else always
    if name == "numpy_function_as_a_step" and device == "torch-cpu":
        expected = set()  # NumPy can read it
    if place.namespace != "jax":  # which most of scikit-learn's fits cannot use
        ours = (m for m in caplog.messages if WHY_OFF in m)
        assert (
            expected <= fell_back <= expected | {re.match(r"\w+", m)[0] for m in ours}
        )


def test_train_test_split_and_splitters(place, switch):
    X, y, _ = classification()
    names = pd.Series(y).astype(str)
    X_device, y_device = sdf.move_to(place, X, y)
    parts = ms.train_test_split(
        X_device, y_device, names, stratify=y_device, random_state=0
    )
    expected = ms.train_test_split(X, y, names, stratify=y, random_state=0)
    assert_same(parts[:4], expected[:4], place)
    assert parts[5].equals(expected[5])
    cv = ms.StratifiedGroupKFold(2)
    groups = np.arange(90) % 4
    folds = cv.split(X_device, y_device, sdf.move_to(place, groups))
    assert_same(list(folds), list(cv.split(X, y, groups)))


def test_predefined_split(place, switch):
    test_fold = np.arange(90) % 4 - 1
    cv = ms.PredefinedSplit(sdf.move_to(place, test_fold))
    expected = ms.PredefinedSplit(test_fold)
    assert_same(list(cv.split()), list(expected.split()), HOST)
    assert repr(cv) == repr(expected)


def test_names_and_index_survive_a_move(device1, follow):
    X = pd.DataFrame(regression()[0], columns=list("abcde"), index=np.arange(90) * 2)
    steps = [
        ("scale", StandardScaler()),
        ("square", preprocessing.PolynomialFeatures()),
    ]
    moved = [("move", sdf.MoveTo("array_api_strict", "device1")), *steps]
    expected = (
        sklearn.clone(Pipeline(steps)).set_output(transform="pandas").fit_transform(X)
    )
    model = follow(sklearn.clone(Pipeline(moved))).fit(X)
    assert model.get_feature_names_out().tolist() == expected.columns.tolist()
    with sdf.config_context(host_fallback="allow"):
        model.set_output(transform="pandas").fit(X)
        pd.testing.assert_frame_equal(model.transform(X), expected)
    with pytest.raises(ValueError, match="same order"):
        model.transform(X[list("edcba")])
