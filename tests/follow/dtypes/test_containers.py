"""Lists of tensors and sparse tensors, wherever an array is taken."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, f1_score, mean_squared_error, roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import (
    GridSearchCV,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
    train_test_split,
)
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import assert_close, present_devices
from tests.helpers import HOST, classification, need

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta state|invariant)")
X, LABELS, WEIGHTS = classification(2)
SPARSE = np.where(abs(X) > 1, X, 0)
LOGISTIC = LogisticRegression(tol=1e-7)
name_of = lambda thing: getattr(thing, "__name__", type(thing).__name__)  # noqa: E731


@pytest.fixture(params=present_devices(["torch-cpu", "sim-0", "torch-cuda"]))
def place(request):
    with sdf.config_context(y_follows_X=True, host_fallback="allow"):
        yield need(request.param)


def rows(place, array):
    return list(sdf.move_to(place, array))


@pytest.mark.parametrize(
    "model",
    [
        LOGISTIC,
        DecisionTreeClassifier(random_state=0),
        make_pipeline(StandardScaler(), LOGISTIC),
        make_pipeline(make_union(StandardScaler(), MaxAbsScaler()), LOGISTIC),
        GridSearchCV(LOGISTIC, {"fit_intercept": [True, False]}, cv=2),
        sdf.FollowXTransformer(LOGISTIC),
    ],
    ids=name_of,
)
@pytest.mark.parametrize("lists", ["X", "y", "X y"])
def test_lists_in_estimators(model, lists, place):
    A = rows(place, X) if "X" in lists else sdf.move_to(place, X)
    y = rows(place, LABELS) if "y" in lists else LABELS
    fitted, expected = clone(model).fit(A, y), clone(model).fit(X, LABELS)
    assert_close(fitted.predict_proba(A), expected.predict_proba(X), place=place)
    assert fitted.score(A, y) == pytest.approx(expected.score(X, LABELS))


def test_lists_move_once(place):
    lists = [rows(place, array) for array in (X, LABELS, WEIGHTS)]
    with sdf.record_transfers() as log:
        tree = DecisionTreeClassifier(random_state=0).fit(*lists)
    assert [t.shape for t in log] == [X.shape, LABELS.shape, WEIGHTS.shape]
    expected = clone(tree).fit(X, LABELS, WEIGHTS)
    assert_close(tree.feature_importances_, expected.feature_importances_)


@pytest.mark.parametrize(
    "metric", [accuracy_score, f1_score, mean_squared_error, roc_auc_score], ids=name_of
)
def test_lists_in_metrics(metric, place):
    guess = (X[:, 0] > 0).astype(int)
    expected = metric(LABELS, guess, sample_weight=WEIGHTS)
    true, predicted, weights = (rows(place, a) for a in (LABELS, guess, WEIGHTS))
    for y in true, LABELS:
        with sdf.record_transfers() as log:
            assert metric(y, predicted, sample_weight=weights) == pytest.approx(
                expected
            )
        assert len(log) < 30


def test_lists_in_cross_validation(place):
    A, y, weights = (rows(place, array) for array in (X, LABELS, WEIGHTS))
    expected = cross_val_predict(
        LOGISTIC, X, LABELS, method="predict_proba", params={"sample_weight": WEIGHTS}
    )
    result = cross_val_predict(
        LOGISTIC, A, y, method="predict_proba", params={"sample_weight": weights}
    )
    assert_close(result, expected, place=place)
    with sdf.record_transfers() as log:
        folds = list(StratifiedKFold().split(A, y))
    assert len(log) == 1
    assert_close(folds[0][1], next(StratifiedKFold().split(X, LABELS))[1])


def test_lists_in_train_test_split(place):
    y = rows(place, LABELS)
    train, _ = train_test_split(rows(place, X), stratify=y, random_state=0)
    expected, _ = train_test_split(X, stratify=LABELS, random_state=0)
    assert sdf.placement_of(train) is place
    assert_close(train, expected)


def test_batches_of_unequal_length_are_refused_as_numpys_are(place):
    batches = list(sdf.move_to(place, LABELS).split(50))
    for given in batches, np.split(LABELS, [50]):
        with pytest.raises(ValueError, match="unknown is not supported"):
            accuracy_score(given, given)


@pytest.fixture(params=["to_sparse_coo", "to_sparse_csr"])
def sparse(request, place):
    if place.device.type == "sim":
        pytest.skip("the simulated accelerator has no sparse tensors")
    return getattr(sdf.move_to(place, SPARSE), request.param)()


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (Ridge(), "predict"),
        (TruncatedSVD(random_state=0), "transform"),
        (make_pipeline(MaxAbsScaler(), LOGISTIC), "predict_proba"),
        (make_pipeline(TruncatedSVD(random_state=0), LOGISTIC), "predict_proba"),
        (GridSearchCV(Ridge(), {"alpha": [1, 100]}, cv=2), "predict"),
    ],
    ids=name_of,
)
def test_sparse_tensors_in_estimators(model, method, sparse, place):
    matrix = scipy.sparse.csr_array(SPARSE)
    expected = getattr(clone(model).fit(matrix, LABELS), method)(matrix)
    result = getattr(clone(model).fit(sparse, LABELS), method)(sparse)
    assert_close(result, expected, place=place)


def test_sparse_tensors_in_cross_validation_and_functions(sparse):
    matrix = scipy.sparse.csr_array(SPARSE)
    expected = cross_val_score(Ridge(), matrix, LABELS)
    assert_close(cross_val_score(Ridge(), sparse, LABELS), expected)
    assert_close(cosine_similarity(sparse), cosine_similarity(matrix))
    assert_close(
        cosine_similarity(sparse.to_dense(), sparse), cosine_similarity(matrix)
    )
    train, _ = train_test_split(sparse, random_state=0)
    assert_close(train.toarray(), train_test_split(SPARSE, random_state=0)[0])


def test_sparse_tensor_says_why_it_is_on_the_host(sparse):
    with sdf.profile() as report:
        Ridge().fit(sparse, LABELS)
    assert [(row.placement, row.reason) for row in report] == [(HOST, "X is sparse")]
