"""The bytes that cross to and from a device, and the most that are held on it."""

import gc

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score, learning_curve
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, RobustScaler, StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator, get_device

from .work import RNG


def following():
    return sdf.config_context(y_follows_X=True, host_fallback="allow")


def _ridge(*steps):
    return make_pipeline(*steps, Ridge(solver="svd"))


def _search(model, **options):
    grid = {"ridge__alpha": np.logspace(-2, 2, 10)}
    return GridSearchCV(model, grid, cv=5, error_score="raise", **options)


def bytes_crossed(scale):
    """Yield a header, and each workflow's transfers as a multiple of X's bytes."""
    place = get_device("strict-device1")
    X = RNG.random((max(100, int(2000 * scale)), 100))
    y, labels = X @ RNG.random(100), np.arange(len(X)) % 5
    D, up = sdf.move_to(place, X), sdf.MoveTo(place.namespace, place.device)
    classifier = make_pipeline(up, LogisticRegression(max_iter=1000))
    forest = make_pipeline(up, RandomForestRegressor(2, max_depth=2))
    robust = _ridge(RobustScaler(), VarianceThreshold())
    with following():
        fitted = _ridge().fit(D, y)
    cases = {
        "search, 10 x 5, MoveTo first": (1.7, lambda: _search(_ridge(up)).fit(X, y)),
        "cross_val_score, MoveTo first": (
            1.2,
            lambda: cross_val_score(_ridge(up), X, y),
        ),
        "learning_curve, MoveTo first": (2, lambda: learning_curve(_ridge(up), X, y)),
        "calibration, MoveTo first": (
            1.3,
            lambda: CalibratedClassifierCV(classifier).fit(X, labels % 2),
        ),
        "one-vs-rest, MoveTo first": (
            1.3,
            lambda: OneVsRestClassifier(classifier).fit(X, labels),
        ),
        "search, device X, SimpleImputer first": (
            2.5,
            lambda: _search(_ridge(SimpleImputer())).fit(D, y),
        ),
        "MoveTo, then a forest": (0, lambda: forest.fit(X, y).predict(X)),
        "device X, RobustScaler, VarianceThreshold, Ridge": (
            2.2,
            lambda: robust.fit(D, y).predict(D),
        ),
        "permutation_importance, one repeat": (
            4,
            lambda: permutation_importance(fitted, D, y, n_repeats=1),
        ),
        "partial_dependence, one feature": (
            3,
            lambda: partial_dependence(fitted, D, 0),
        ),
    }
    yield ["work", "bytes / X's", "goal"]
    for name, (goal, run) in cases.items():
        with following(), sdf.record_transfers() as log:
            run()
        ratio = log.nbytes / X.nbytes
        yield [name, f"{ratio:.3g}", f"{goal} {'met' if ratio <= goal else 'missed'}"]


def device_memory(scale):
    """Yield a header, and each fit and prediction's peak as a multiple of X's bytes."""
    place, rows = get_device("sim-0"), max(100, int(2000 * scale))
    cases = {
        "Ridge": _ridge(),
        "StandardScaler, PCA, Ridge": _ridge(
            StandardScaler(), PCA(10, svd_solver="full")
        ),
        "a slice by FunctionTransformer, Ridge": _ridge(
            FunctionTransformer(lambda X: X[:, :3])
        ),
        "search, 10 x 5": _search(_ridge(StandardScaler())),
        "nearest neighbours": KNeighborsRegressor(algorithm="brute"),
    }
    yield ["fit and predict", f"peak / X, {rows:.0e}", f"peak / X, {10 * rows:.0e}"]
    for name, model in cases.items():
        peaks = []
        for count in rows, 10 * rows:
            X, y = sdf.move_to(place, RNG.random((count, 100))), RNG.random(count)
            gc.collect()
            with following(), SimulatedAccelerator() as sim:
                model.fit(X, y).predict(X)
            peaks.append(f"{sim.peak_memory / X.nbytes:.3g}")
        yield [name, *peaks]


TABLES = {"bytes": bytes_crossed, "device_memory": device_memory}
