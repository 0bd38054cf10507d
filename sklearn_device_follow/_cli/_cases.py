"""A cross-section of moves, estimators and workflows.

Each case takes a place, and returns results that must not depend on it.
"""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.cluster import HDBSCAN, AgglomerativeClustering, KMeans
from sklearn.compose import make_column_transformer
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from .. import (
    FollowXTransformer,
    MoveTo,
    config_context,
    move_estimator_to,
    move_labels_to,
    move_to,
)
from .._arrays._move import move
from .._arrays._placement import HOST, Placement, locate

Case = Callable[[Placement], list[Any]]

_RNG = np.random.default_rng(0)
_CODES = np.arange(300) % 3
# Exact in float32, and with classes so far apart that no rounding changes a label.
_X = np.round(256 * (_RNG.normal(size=(300, 6)) + 5 * np.eye(3, 6)[_CODES])) / 256
_X *= [1, 1.5, 2, 0.75, 0.5, 0.25]
_LABELS = np.array(["owl", "cat", "eel"])[_CODES]
_TARGET = _X @ np.arange(1.0, 7.0) + _RNG.normal(size=300)
_WEIGHTS = 1.0 + np.arange(300) % 4


def _on(place: Placement, result: Any) -> Any:
    if locate(result) is not place:
        raise AssertionError(f"The result is on {locate(result)}, not on {place}.")
    return result


def _round_trips(place: Placement) -> list[Any]:
    """Return bytes, since a move must be exact."""
    floats = np.array([[0.1, -0.0, np.inf], [np.nan, 1e-30, 3e38]], "float32")
    integers = np.array([-(2**31), 2**24 + 1], "int32")
    arrays = [floats, floats.T[::-1], integers, floats > 0]
    moved = [_on(place, move_to(place, array)) for array in arrays]
    return [np.frombuffer(move_to(HOST, array).tobytes(), np.uint8) for array in moved]


def _casts(place: Placement) -> list[Any]:
    X, codes = move_to(place, _X, _CODES)
    return [move_to(place, X, dtype="float32"), move_to(place, codes, dtype="int8")]


def _containers(place: Placement) -> list[Any]:
    rows = list(move_to(place, _X[0], _X[1]))
    sparse = scipy.sparse.csr_array(np.where(_X > 1, _X, 0))
    dense = move(sparse, place, "X", densify=True)
    return [_on(place, a) for a in (*move_to(place, [1, None, 3], rows), dense)]


def _labels(place: Placement) -> list[Any]:
    on_device = move_to(place, 7 * _CODES)
    return [*move_labels_to(place, _LABELS), *move_labels_to(place, on_device)]


def _estimator(estimator: Any, y: Any, method: str, place: Placement) -> list[Any]:
    X = move_to(place, _X)
    model = clone(estimator).fit(X, y)
    results = [_on(place, getattr(model, method)(X))]
    if method == "predict_proba":
        results += [model.classes_, model.predict(X)]
    return results


def _long_product(place: Placement) -> list[Any]:
    """Return a covariance whose product is as long as those that some GPUs spoil."""
    X = np.random.default_rng(0).standard_normal((8 * 33_000, 16), dtype="float32")
    return [EmpiricalCovariance().fit(move_to(place, X)).covariance_]


def _metrics(place: Placement) -> list[Any]:
    values, codes = move_to(place, _TARGET + _X[:, 0], np.maximum(_CODES, 1))
    return [
        float(metrics.r2_score(_TARGET, values, sample_weight=_WEIGHTS)),
        float(metrics.accuracy_score(_CODES, codes)),
    ]


def _pipeline(place: Placement) -> list[Any]:
    X = np.c_[_CODES, _X]
    columns = make_column_transformer((OneHotEncoder(), [0]), remainder="passthrough")
    steps = columns, MoveTo(place.namespace, place.device), Ridge(solver="svd")
    model = FollowXTransformer(make_pipeline(*steps))
    model.fit(X, _TARGET, ridge__sample_weight=_WEIGHTS)
    return [_on(HOST, model.predict(X)), model.score(X, _TARGET)]


def _search(place: Placement) -> list[Any]:
    model = make_pipeline(StandardScaler(), Ridge(solver="svd"))
    search = GridSearchCV(model, {"ridge__alpha": [1, 100]}, cv=3, error_score="raise")
    X = move_to(place, _X)
    search.fit(X, _TARGET)
    return [search.cv_results_["mean_test_score"], _on(place, search.predict(X))]


def _cross_validation(place: Placement) -> list[Any]:
    model, X = LinearDiscriminantAnalysis(), move_to(place, _X)
    return [cross_val_score(model, X, _LABELS, cv=3, error_score="raise")]


def _offloading(place: Placement) -> list[Any]:
    model = make_pipeline(StandardScaler(), Lasso(0.1))
    mebibytes = _X.nbytes / 2**20  # of working memory, too little for X all at once
    with config_context(
        offload_to=place, offload_min_bytes=0, working_memory=mebibytes
    ):
        predictions = model.fit(_X, _TARGET).predict(_X)
    return [_on(HOST, predictions), _on(HOST, model[-1].coef_)]


def _storage(place: Placement) -> list[Any]:
    X = move_to(place, _X)
    model = pickle.loads(pickle.dumps(Ridge(solver="svd").fit(X, _TARGET)))
    on_device = _on(place, model.predict(X))
    return [on_device, _on(HOST, move_estimator_to(HOST, model).predict(_X))]


_ESTIMATORS = [
    (StandardScaler(), None, "transform"),
    (MinMaxScaler(), None, "transform"),
    (PCA(3, svd_solver="full"), None, "transform"),
    (PCA(3, svd_solver="covariance_eigh"), None, "transform"),
    (Ridge(solver="svd"), _TARGET, "predict"),
    (LogisticRegression(C=0.01, tol=1e-6), _LABELS, "predict_proba"),
    (LinearDiscriminantAnalysis(), _LABELS, "predict_proba"),
    (GaussianNB(), _LABELS, "predict_proba"),
    (KMeans(3, random_state=0), None, "transform"),
    (KNeighborsClassifier(), _LABELS, "predict_proba"),
    (SVC(C=0.1, tol=1e-6), _LABELS, "decision_function"),
    (KernelRidge(kernel="rbf"), _TARGET, "predict"),
    (GaussianMixture(3, random_state=0), None, "score_samples"),
    (AgglomerativeClustering(3), None, "fit_predict"),
    (HDBSCAN(copy=True), None, "fit_predict"),
    (RandomForestClassifier(5, random_state=0), _LABELS, "predict_proba"),
]
CASES: dict[str, Case] = {
    "moves there and back": _round_trips,
    "casts": _casts,
    "lists and sparse matrices": _containers,
    "labels": _labels,
    **{repr(row[0]): partial(_estimator, *row) for row in _ESTIMATORS},
    "a matrix product over 33,000 rows": _long_product,
    "metrics": _metrics,
    "pipeline with MoveTo and weights": _pipeline,
    "grid search": _search,
    "cross-validation with text labels": _cross_validation,
    "offloading, in batches": _offloading,
    "pickling, and serving on the host": _storage,
}
