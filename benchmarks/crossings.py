"""The bytes that cross between host and device, as a multiple of those of X.

A case takes ``w``, which has ``X`` on the host, ``X_device``, ``y``, ``labels``, a
``move`` step and the ``follow`` function. It prepares what it needs, and returns the
work whose bytes are counted. The work returns numbers, which must be NumPy's.
"""

from types import SimpleNamespace

import numpy as np
from sklearn import inspection
from sklearn import model_selection as ms
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, RobustScaler

import sklearn_device_follow as sdf

CASES = {}
GRID = {"ridge__alpha": np.logspace(-2, 2, 10)}


def case(name, goal):
    def add(function):
        CASES[name] = goal, function
        return function

    return add


def ridge():
    return Ridge(solver="svd")


def _search(w, X, *steps, **options):
    search = ms.GridSearchCV(w.follow(make_pipeline(*steps, ridge())), GRID, **options)
    return lambda: search.fit(X, w.y).cv_results_["mean_test_score"]


@case("search, 10 x 5 folds, MoveTo first", 1.7)
def search(w):
    return _search(w, w.X, w.move)


@case("cross_val_score, MoveTo first", 1.3)
def cross_val_score(w):
    model = w.follow(make_pipeline(w.move, ridge()))
    return lambda: ms.cross_val_score(model, w.X, w.y)


@case("learning_curve, MoveTo first", 2.4)
def learning_curve(w):
    model = w.follow(make_pipeline(w.move, ridge()))
    return lambda: ms.learning_curve(model, w.X, w.y, shuffle=True, random_state=0)[2]


def _classifier(w):
    return w.follow(make_pipeline(w.move, LinearDiscriminantAnalysis()))


@case("calibration, MoveTo first", 1.6)
def calibration(w):
    model = CalibratedClassifierCV(_classifier(w))
    return lambda: model.fit(w.X, w.labels).predict_proba(w.X[:5])


@case("one-vs-rest, MoveTo first", 1.6)
def one_vs_rest(w):
    model = OneVsRestClassifier(_classifier(w))
    return lambda: model.fit(w.X, w.labels).decision_function(w.X[:5])


@case("search, device X, SimpleImputer first", 2.5)
def imputed_search(w):
    return _search(w, w.X_device, SimpleImputer())


@case("MoveTo, then a forest: fit and predict", 0)
def forest(w):
    trees = ExtraTreesRegressor(2, max_depth=3, random_state=0)
    model = w.follow(make_pipeline(w.move, trees))
    return lambda: model.fit(w.X, w.y).predict(w.X)


@case("device X, two host steps, Ridge: fit and predict", 2.2)
def host_steps(w):
    model = w.follow(make_pipeline(RobustScaler(), VarianceThreshold(), ridge()))
    return lambda: model.fit(w.X_device, w.y).predict(w.X_device)


@case("permutation_importance, one repeat", 4)
def permutation_importance(w):
    model = w.follow(ridge()).fit(w.X_device, w.y)
    return lambda: inspection.permutation_importance(
        model, w.X_device, w.y, n_repeats=1, random_state=0
    )["importances"]


@case("partial_dependence, one feature", 3)
def partial_dependence(w):
    model = w.follow(ridge()).fit(w.X_device, w.y)
    return lambda: inspection.partial_dependence(model, w.X_device, [0])["average"]


@case("search, device X, two worker processes", None)
def parallel_search(w):
    return _search(w, w.X_device, n_jobs=2)


def setting(place, follow=lambda estimator: estimator, rows=2000, columns=100):
    """Return the ``w`` of the cases. With no place, it is plain scikit-learn's."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = X @ rng.normal(size=columns) + rng.normal(size=rows)
    labels = np.array(list("abcde"))[
        np.argmax(X[:, :5] + rng.normal(size=(rows, 5)), 1)
    ]
    w = SimpleNamespace(X=X, y=y, labels=labels, follow=follow)
    w.X_device = X if place is None else sdf.move_to(place, X)
    w.move = FunctionTransformer() if place is None else sdf.MoveTo(place)
    return w


def crossed(name, w):
    """Return a case's result, and the bytes that it moved as a multiple of X's."""
    with sdf.config_context(host_fallback="allow"):
        work = CASES[name][1](w)
        with sdf.record_transfers() as log:
            result = work()
    return result, log.nbytes / w.X.nbytes
