"""Every scorer gives the score that it gives on NumPy."""

import itertools

import numpy as np
import pytest
from sklearn import feature_selection, isotonic, metrics, preprocessing, svm
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge, RidgeClassifierCV
from sklearn.model_selection import cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline

import sklearn_device_follow as sdf
from tests.follow.catalogue import as_seen_on
from tests.helpers import (
    MAIN_DEVICES,
    assert_same,
    classification,
    need,
    regression,
    tolerance,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.UndefinedMetricWarning"
)


def problem_for(name):
    if any(word in name for word in ("error", "deviance", "r2", "variance")):
        return Ridge(solver="svd"), *regression()
    if name.endswith("_samples"):
        X, y, weights = classification()
        return RidgeClassifierCV(), X, np.c_[y == 0, y < 2].astype(int), weights
    several = name.endswith(("micro", "macro", "weighted", "ovr", "ovo", "accuracy"))
    X, y, weights = classification(3 if several else 2)
    y = np.array(["owl", "cat", "elk"])[y] if several else y
    return LinearDiscriminantAnalysis(), X, y, weights


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "device"),
    [*zip(metrics.get_scorer_names(), itertools.cycle(MAIN_DEVICES))],
)
def test_every_scorer(name, device, follow):
    place = need(device)  # a scorer works on the host, so the device matters little
    estimator, X, y, weights = problem_for(name)
    scorer = metrics.get_scorer(name)
    options = {}
    if scorer._accept_sample_weight() and "ovo" not in name:
        options["sample_weight"] = weights
    seen = as_seen_on(place, X)  # log loss clips at the dtype's epsilon
    expected = scorer(clone(estimator).fit(seen, y), seen, y, **options)
    X_device = sdf.move_to(place, X)
    with sdf.config_context(host_fallback="allow"):
        model = follow(estimator).fit(X_device, y)
        scores = [
            scorer(model, X_device, y, **options),
            scorer(model, seen, y, **options),
        ]
        if y.dtype.kind != "U":
            options = {key: sdf.move_to(place, value) for key, value in options.items()}
            scores.append(scorer(model, X_device, sdf.move_to(place, y), **options))
    assert scores == pytest.approx([expected] * len(scores), rel=tolerance(place))


def numpy_only(estimator, X, y):
    return np.mean(estimator.predict(X) == y)


@pytest.mark.parametrize("moved_inside", [True, False])
@pytest.mark.filterwarnings("ignore::sklearn_device_follow.HostFallbackWarning")
def test_custom_and_several_scorers(moved_inside, place, follow):
    X, codes, _ = classification(2)
    y = np.array(["owl", "cat"])[codes]
    scoring = {
        "auc": "roc_auc",
        "loss": "neg_log_loss",
        "f1": metrics.make_scorer(metrics.f1_score, pos_label="cat"),
        "brier": metrics.make_scorer(
            metrics.brier_score_loss, response_method="predict_proba", pos_label="cat"
        ),
        "own": metrics.make_scorer(lambda y, p: np.sum(np.char.equal(y, p))),
        "callable": numpy_only,
    }
    model = LinearDiscriminantAnalysis()
    given = X if moved_inside else as_seen_on(place, X)
    expected = cross_validate(model, given, y, scoring=scoring)
    if moved_inside:
        model = make_pipeline(sdf.MoveTo(place.namespace, place.device), model)
    else:
        X = sdf.move_to(place, X)
    with sdf.config_context(host_fallback="warn"):
        results = cross_validate(follow(model), X, y, scoring=scoring)
        alone = cross_val_score(follow(model), X, y, scoring=numpy_only)
    for name in scoring:
        assert_same(
            results[f"test_{name}"], expected[f"test_{name}"], tol=tolerance(place)
        )
    assert_same(alone, expected["test_callable"])


@pytest.mark.parametrize(
    "metric",
    [
        metrics.accuracy_score,
        metrics.confusion_matrix,
        metrics.classification_report,
        metrics.cohen_kappa_score,
        metrics.mean_squared_error,
        metrics.median_absolute_error,
        metrics.roc_curve,
        metrics.r2_score,
    ],
)
def test_metrics_take_arrays_from_anywhere(metric, place, switch):
    _, y, _ = classification(2)
    predictions = np.roll(y, 1)
    for truth in y, y.tolist(), sdf.move_to(place, y):
        result = metric(truth, sdf.move_to(place, predictions))
        assert_same(result, metric(y, predictions), tol=tolerance(place))


def test_functions_of_X(place, switch):
    X, y, _ = classification()
    X_device = sdf.move_to(place, X)
    assert_same(
        metrics.silhouette_score(X_device, y), metrics.silhouette_score(X, y), tol=1e-4
    )
    for function in metrics.pairwise.rbf_kernel, metrics.pairwise.manhattan_distances:
        with sdf.config_context(host_fallback="allow"):
            assert_same(function(X_device, X[:4]), function(X, X[:4]), place)


@pytest.mark.parametrize(
    "function",
    [
        lambda X, y: preprocessing.minmax_scale(X),
        lambda X, y: preprocessing.normalize(X),
        lambda X, y: feature_selection.f_classif(X, y),
        lambda X, y: next(metrics.pairwise_distances_chunked(X)),
        lambda X, y: isotonic.isotonic_regression(X[:, 0]),
        lambda X, y: svm.l1_min_c(X, y),
    ],
)
def test_functions_answer_beside_X(function, place):
    X, y, _ = classification()
    with sdf.config_context(y_follows_X=True, host_fallback="allow"):
        assert_same(function(sdf.move_to(place, X), y), function(X, y), place)


def test_functions_obey_host_fallback(device1, switch):
    X = sdf.move_to(device1, classification()[0])
    assert sdf.placement_of(preprocessing.normalize(X)) == device1
    with pytest.raises(sdf.DeviceTransferError, match="robust_scale cannot run"):
        with sdf.config_context(host_fallback="raise"):
            preprocessing.robust_scale(X)


def test_a_score_moves_one_vector_at_most(device1, switch):
    X, y, _ = regression()
    X, y_device = sdf.move_to(device1, X, y)
    model = Ridge(solver="svd").fit(X, y)
    for target, moves in (y, 1), (y_device, 0):
        with sdf.record_transfers() as log:
            model.score(X, target)
        assert len([t for t in log if t.nbytes > 64]) == moves
