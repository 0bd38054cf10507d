"""Labels stay the caller's."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.model_selection import cross_val_predict
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._sklearn_compat.runtime import RELEASE
from sklearn_device_follow.testing import present_devices
from tests.compatibility.models import Nearest
from tests.helpers import (
    HOST,
    assert_same,
    classification,
    has_dtype,
    host,
    need,
    since,
    tolerance,
)

X, CODES, WEIGHTS = classification()
NAMES = np.array(["owl", "cat", "elk"])[CODES]
LABELS = {
    "strings": NAMES,
    "objects": NAMES.astype(object),
    "list": NAMES.tolist(),
    "pandas": pd.Series(NAMES, index=np.arange(len(X))[::-1]),
    "category": pd.Series(NAMES, dtype="category"),
    "polars": pl.Series(NAMES),
    "polars-category": pl.Series(NAMES, dtype=pl.Categorical),
    "booleans": CODES == 1,
    "huge": CODES + 2**40,
    "signed": CODES * 2 - 1,
    "unsigned": CODES.astype("uint32") * 7,
    "floats": CODES + 2.0**30,
    "nullable": pd.Series(CODES, dtype="Int64"),
}
CLASSIFIERS = [
    LinearDiscriminantAnalysis(),
    GaussianNB(),
    LogisticRegression(tol=1e-8),
    RidgeClassifierCV(),
]


@pytest.fixture(
    params=present_devices(
        ["strict-device1", "strict-no_float64", "torch-cpu", "cuda", "cupy"]
    )
)
def place(request):
    return need(request.param)


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=lambda e: type(e).__name__)
def test_fits_on_the_device_and_answers_in_labels(
    estimator, kind, place, follow, request
):
    is_ridge = isinstance(estimator, RidgeClassifierCV)
    if (
        RELEASE == (1, 8)
        and kind == "unsigned"
        and is_ridge
        and has_dtype(place, "float64")
    ):
        reason = "on NumPy, scikit-learn 1.8 casts the target -1 to an unsigned integer"
        request.applymarker(pytest.mark.xfail(reason=reason))
    y, X_device = LABELS[kind], sdf.move_to(place, X)
    with sdf.config_context(y_follows_X=False):
        expected = clone(estimator).fit(X, y)
        predictions, score = expected.predict(X), expected.score(X, y)
    model = follow(clone(estimator)).fit(X_device, y)
    assert type(model.classes_) is np.ndarray
    assert model.classes_.tolist() == expected.classes_.tolist()
    assert host(model.predict(X_device)).tolist() == predictions.tolist()
    assert model.score(X_device, y) == pytest.approx(score)
    on_host = model.predict(X)
    assert (type(on_host), on_host.dtype) == (np.ndarray, model.classes_.dtype)
    if kind in ("booleans", "signed"):
        assert sdf.placement_of(model.predict(X_device)) == place


@pytest.mark.parametrize("kind", ["strings", "huge", "booleans", "signed"])
def test_class_weight(kind, place, follow):
    y = LABELS[kind]
    weights = {y.max().item() if kind != "strings" else "owl": 20.0}
    estimator = LogisticRegression(tol=1e-8, class_weight=weights)
    model = follow(clone(estimator)).fit(sdf.move_to(place, X), y)
    assert_same(
        model.predict_proba(X),
        estimator.fit(X, y).predict_proba(X),
        HOST,
        5 * tolerance(place),
    )
    assert model.class_weight == weights


@pytest.mark.parametrize("kind", ["booleans", "signed", "unsigned"])
def test_labels_that_start_on_the_device(kind, place, follow):
    X_device, y = sdf.move_to(place, X, LABELS[kind])
    model = follow(LinearDiscriminantAnalysis()).fit(X_device, y)
    expected = LinearDiscriminantAnalysis().fit(X, LABELS[kind])
    assert_same(model.classes_, expected.classes_, HOST)
    assert_same(model.predict(X_device), expected.predict(X), place)


@pytest.mark.parametrize("kind", ["strings", "signed"])
def test_warm_start(kind, place, follow):
    model, y = follow(LogisticRegression(warm_start=True)), LABELS[kind]
    first = host(model.fit(sdf.move_to(place, X), y).n_iter_)
    assert host(model.fit(X, y).n_iter_) < first
    assert_same(model.predict(X), LogisticRegression().fit(X, y).predict(X))


def test_float_labels_are_not_rounded_on_the_way_back(follow):
    X_narrow, y = sdf.move_to(need("strict-no_float64"), X), LABELS["floats"]
    model = make_pipeline(LinearDiscriminantAnalysis())
    expected = clone(model).fit(X, y).predict(X), cross_val_predict(model, X, y)
    model = follow(model)
    found = (
        model.fit(X_narrow, y).predict(X_narrow),
        cross_val_predict(model, X_narrow, y),
    )
    assert_same(found, expected, HOST, tol=0)


def test_class_weight_with_a_wrong_label_gives_the_usual_error(device1):
    model = LogisticRegression(class_weight={"dog": 2})
    with sdf.config_context(y_follows_X=True), pytest.raises(ValueError, match="'cat'"):
        model.fit(sdf.move_to(device1, X), NAMES)
    assert model.class_weight == {"dog": 2}


@pytest.mark.parametrize("kind", ["strings", "huge", "signed"])
def test_partial_fit_with_batches_that_lack_classes(kind, place, follow):
    y = LABELS[kind]
    model, expected = follow(GaussianNB()), GaussianNB()
    for batch, rows in enumerate([CODES == 2, CODES != 2, CODES == 0]):
        classes = np.unique(y)[::-1] if batch != 1 else None
        model.partial_fit(sdf.move_to(place, X[rows]), y[rows], classes=classes)
        expected.partial_fit(X[rows], y[rows], classes=classes)
    assert_same(model.predict(X), expected.predict(X))
    assert_same(model.theta_, expected.theta_)


@since("1.8", "GaussianNB on a device")
def test_partial_fit_with_a_new_label_fails_and_changes_nothing(device1):
    X_device = sdf.move_to(device1, X)
    with sdf.config_context(y_follows_X=True):
        model = GaussianNB().partial_fit(X_device, NAMES, classes=np.unique(NAMES))
        before = model.predict(X_device)
        with pytest.raises(ValueError, match=r"'dog'.*do not exist"):
            model.partial_fit(X_device, ["dog"] * len(X))
        assert_same(model.predict(X_device), before)
    assert sdf.placement_of(model.theta_) == device1


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (MultiOutputClassifier(GaussianNB()), np.c_[NAMES, NAMES[::-1]]),
        (MultiOutputClassifier(GaussianNB()), np.c_[CODES == 0, CODES == 1]),
        (RidgeClassifierCV(), np.c_[CODES == 0, CODES == 1].astype(int)),
    ],
)
def test_several_outputs(estimator, y, place, follow):
    model = follow(clone(estimator)).fit(sdf.move_to(place, X), y)
    expected = clone(estimator).fit(X, y)
    assert_same(model.predict(X), expected.predict(X))
    assert_same(model.classes_, expected.classes_)


def test_another_authors_classifier_sees_values_where_it_can(device1, follow):
    declared = sdf.register_estimator(type("Declared", (Nearest,), {}), labels="codes")
    model = follow(declared()).fit(sdf.move_to(device1, X), LABELS["signed"])
    assert host(model.y_).tolist() == LABELS["signed"].tolist()
    model.fit(sdf.move_to(device1, X), NAMES)
    assert model.predict(X).tolist() == NAMES.tolist()
    assert sdf.move_estimator_to(HOST, model).predict(X).tolist() == NAMES.tolist()


@pytest.mark.parametrize(
    "y", [X[:, 0], CODES.astype(object)], ids=["continuous", "objects"]
)
def test_what_numpy_rejects_as_labels_is_rejected(y, device1):
    with sdf.config_context(y_follows_X=True):
        with pytest.raises(ValueError, match="Unknown label type"):
            LinearDiscriminantAnalysis().fit(sdf.move_to(device1, X), y)
