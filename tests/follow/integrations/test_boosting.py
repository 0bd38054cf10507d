"""XGBoost and LightGBM give what they give on NumPy."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_device_follow as sdf
from tests.helpers import HOST, assert_same, classification

pytestmark = pytest.mark.slow

X, CODES, WEIGHTS = classification()
NAMES = np.array(["owl", "cat", "elk"])[CODES]


@pytest.fixture(autouse=True)
def _allowed(follow):
    with sdf.config_context(host_fallback="allow"):
        yield


def booster(library, kind="Classifier"):
    options = {"n_estimators": 4, "n_jobs": 1, "random_state": 0, "subsample": 0.8}
    module = pytest.importorskip(library)
    if library == "xgboost":
        return getattr(module, f"XGB{kind}")(**options)
    return getattr(module, f"LGBM{kind}")(min_child_samples=5, verbose=-1, **options)


def history(model):
    return (
        model.evals_result() if hasattr(model, "evals_result") else model.evals_result_
    )


@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
@pytest.mark.parametrize("eval_on_device", [True, False])
@pytest.mark.parametrize(
    ("library", "kind", "y"),
    [
        ("xgboost", "Classifier", CODES),
        ("xgboost", "Regressor", CODES / 2),
        ("lightgbm", "Classifier", NAMES),
        ("lightgbm", "Classifier", CODES * 2 - 1),
        ("lightgbm", "Regressor", CODES / 2),
    ],
)
def test_eval_set(library, kind, y, eval_on_device, place, follow):
    def fitted(model, X, held_out):
        return model.fit(
            X[:60], y[:60], sample_weight=WEIGHTS[:60], eval_set=[held_out]
        )

    expected = fitted(booster(library, kind), X, (X[60:], y[60:]))
    data, held_out = sdf.move_to(place, X), (X[60:], y[60:])
    if eval_on_device:
        held_out = data[60:], y[60:] if y is NAMES else sdf.move_to(place, y[60:])
    model = fitted(follow(booster(library, kind)), data, held_out)
    assert history(model) == history(expected)
    assert_same(model.predict(data), expected.predict(X), place)
    assert_same(model.predict(X), expected.predict(X), HOST)
    assert model.score(data, y) == pytest.approx(expected.score(X, y))
    if kind == "Classifier":
        assert_same(model.classes_, expected.classes_, HOST)
        assert_same(model.predict_proba(data), expected.predict_proba(X), place)


def test_xgboost_refuses_string_labels_as_it_does_on_numpy(place, follow):
    for data in X, sdf.move_to(place, X):
        with pytest.raises(ValueError, match="Invalid classes.*'cat' 'elk' 'owl'"):
            follow(booster("xgboost")).fit(data, NAMES)


@pytest.mark.parametrize(("library", "y"), [("xgboost", CODES), ("lightgbm", NAMES)])
def test_in_a_pipeline_and_exported(library, y, place, follow):
    plain = make_pipeline(StandardScaler(), booster(library))
    model = follow(make_pipeline(sdf.MoveTo(place), *clone(plain)))
    options = {"cv": 2, "scoring": "neg_log_loss"}
    scores = cross_val_score(model, X, y, **options)
    assert_same(scores, cross_val_score(plain, X, y, **options))
    exported = sdf.to_sklearn(model.fit(X, y))
    assert_same(exported.predict_proba(X), plain.fit(X, y).predict_proba(X), HOST)
    assert_same(exported.predict(X), plain.predict(X))
