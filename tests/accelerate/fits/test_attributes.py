"""A fit from a summary leaves scikit-learn's attributes, warnings and errors."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from sklearn.naive_bayes import ComplementNB, GaussianNB, MultinomialNB
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms._specs import SPECS, find_fit
from sklearn_device_follow._follow._policy._precision import PrecisionError
from tests.accelerate.fits.cases import CASES, HEAVY_CASES, ONE_OF_EACH, Case, data
from tests.accelerate.fits.compare import (
    assert_fits_alike,
    assert_same_model,
    batches,
    fit_beside,
    outcome,
)
from tests.helpers import GPUS, has_dtype, host, need

KINDS = [
    *("plain", "weights", "constant", "duplicate", "offset", "negative", "nan", "inf"),
    *("float32", "int64", "uint8", "bool"),
]
# Where the result on NumPy is no standard, by class and kind of data.
_BLAS = "the rounding of one BLAS call decides which of two equal columns is picked"
_PATH = "rounding decides the whole path, so the host must fit"
_OVERFLOW = "NumPy multiplies the small integers in their own dtype, which overflows"
DIFFERENCES = {
    ("Lars", "duplicate"): _PATH,
    ("LassoLars", "duplicate"): _PATH,
    ("OrthogonalMatchingPursuit", "duplicate"): _BLAS,
    ("ShrunkCovariance", "uint8"): _OVERFLOW,
    ("ShrunkCovariance", "bool"): _OVERFLOW,
    ("NearestCentroid", "bool"): "scikit-learn cannot subtract booleans",
    ("TruncatedSVD", "bool"): "arpack refuses booleans",
}


def _name(case):
    return type(case.estimator).__name__


def test_each_registered_class_has_a_case():
    others = "_dbscan", "_kmeans._fit", "_neighbors._fit"  # which have their own tests
    names = {
        name
        for name, model in SPECS.items()
        if any(not fit.run.__module__.endswith(others) for fit in model.fits.values())
    }
    others = {type(model).__name__ for model, _ in HEAVY_CASES}
    assert names - others == set(map(_name, CASES)) - others


@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_kind_of_data(case):
    place = need("strict-device1")
    for kind in KINDS:
        X, y, arguments = data(case, kind)
        if (_name(case), kind) in DIFFERENCES:  # the tests below take these
            continue
        tol = 1e-3 if kind == "float32" else 1e-6
        assert_fits_alike(case.estimator, X, y, arguments, place, tol=tol)


@pytest.mark.parametrize(("name", "kind"), DIFFERENCES)
def test_where_numpy_is_no_standard_the_model_is_right(name, kind, device1):
    for case in (case for case in CASES if _name(case) == name):
        X, y, _ = data(case, kind)
        want, _ = outcome(lambda: clone(case.estimator).fit(X * 1.0, y))  # noqa: B023
        rows = batches(X, device1)
        if DIFFERENCES[name, kind] is _PATH:
            with pytest.raises(PrecisionError, match="collinear"):
                fit_beside(clone(case.estimator), rows, y)
            continue
        got, _ = outcome(lambda: fit_beside(clone(case.estimator), rows, y))  # noqa: B023
        if kind == "duplicate":
            np.testing.assert_allclose(got.predict(X), want.predict(X), atol=1e-8)
        else:
            assert_same_model(got, want)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_in_batches_without_float64(case):
    place = need("strict-no_float64")
    size = None if getattr(case.estimator, "strategy", "") == "most_frequent" else 70
    for kind in "weights", "offset", "nan":
        assert_fits_alike(case.estimator, *data(case, kind), place, size, tol=1e-3)


@pytest.mark.parametrize("case", ONE_OF_EACH, ids=_name)
@pytest.mark.parametrize("device", ["torch-cpu", "jax-cpu1", *GPUS])
def test_each_library(case, device):
    place = need(device)
    tol = 1e-6 if has_dtype(place, "float64") else 1e-3
    assert_fits_alike(case.estimator, *data(case, "weights"), place, tol=tol)


@pytest.mark.parametrize(
    "estimator",
    [
        StandardScaler(),
        StandardScaler(with_mean=False, with_std=False),
        StandardScaler(with_std=False),
        MinMaxScaler(),
        MaxAbsScaler(),
        GaussianNB(var_smoothing=0.01),
        MultinomialNB(),
        ComplementNB(),
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["weights", "nan", "float32"])
def test_partial_fit(estimator, kind, device1):
    is_classifier = hasattr(estimator, "predict")
    X, y, arguments = data(Case(estimator, "classes"), kind)
    X = np.nan_to_num(X) if is_classifier else X
    got, want = clone(estimator), clone(estimator)
    for rows in np.arange(100, 300), np.flatnonzero(y == "a")[-9:], np.arange(50):
        more = {name: value[rows] for name, value in arguments.items()}
        more.update({"classes": [*"abcd"]} if is_classifier else {})
        part = batches(X[rows], device1, 64)
        outcome(lambda: want.partial_fit(X[rows], y[rows], **more))  # noqa: B023
        outcome(lambda: fit_beside(got, part, y[rows], "partial_fit", **more))  # noqa: B023
        assert_same_model(got, want, 1e-5 if kind == "float32" else 1e-9)
    with pytest.raises(ValueError, match="X has 2 features, but"):
        fit_beside(got, batches(X[:, :2], device1), y, "partial_fit")


X, Y, _ = data(Case(None, "number"))


@pytest.mark.parametrize(
    ("estimator", "y", "weights"),
    [
        (Ridge(alpha=-1), Y, None),
        (Ridge(solver="lbfgs"), Y, None),
        (Ridge(np.ones(3)), Y, None),
        (Ridge(), None, None),
        (Ridge(), Y[1:], None),
        (Ridge(), np.where(Y > 0, np.nan, 1), None),
        (Ridge(), Y, np.ones(3)),
        (Ridge(), Y, np.zeros(300)),
        (Ridge(), Y, 2.5),
        (Ridge(), Y.tolist(), [1, 2] * 150),
        (LinearRegression(), Y, -np.ones(300)),
        (Lasso(0.0, max_iter=2), Y, None),
        (Lasso(1e-4, max_iter=2), Y, 3),
        (LassoCV(), np.c_[Y, Y], None),
        (LassoCV(cv=301), Y, None),
        (RidgeCV([1.0, -1.0]), Y, None),
        (PCA(7), None, None),
        (RobustScaler(quantile_range=(60, 40)), None, None),
        (VarianceThreshold(100), None, None),
        (SelectKBest(k=9), Y > 0, None),
        (GaussianNB(priors=[0.5, 0.6]), Y > 0, None),
        (GaussianNB(), Y.round() / 4, None),
        (LinearDiscriminantAnalysis(), Y.round() / 4, None),
        (LinearDiscriminantAnalysis(shrinkage=0.1), Y > 0, None),
        (LinearDiscriminantAnalysis(priors=[1, 3]), Y > 0, None),
    ],
)
def test_bad_and_unusual_input(estimator, y, weights, device1):
    arguments = {} if weights is None else {"sample_weight": weights}
    assert_fits_alike(estimator, X, y, arguments, device1)


@pytest.mark.parametrize("cv", [None, 3])
def test_ridge_cv_keeps_tiny_singular_values(cv, device1, switch):
    want = RidgeCV([1.0], cv=cv).fit(X * 1e-20, Y)
    got = RidgeCV([1.0], cv=cv).fit(sdf.move_to(device1, X * 1e-20), Y)
    np.testing.assert_allclose(host(got.coef_), want.coef_, rtol=1e-6)


def test_nystroem_keeps_no_rounded_integers():
    integers, model = (X * 1e8).astype("int64"), Nystroem(n_components=5)
    fit_beside(model, batches(integers, need("strict-no_float64")))
    np.testing.assert_array_equal(model.components_, integers[model.component_indices_])


def test_nan_that_is_assumed_away_is_left_to_scikit_learn(device1):
    with config_context(assume_finite=True), pytest.raises(PrecisionError):
        fit_beside(Ridge(), batches(X * np.nan, device1), Y)


def test_a_warm_start_goes_on_from_the_last_coefficients(device1):
    single = X.astype("float32")
    got, want = (Lasso(0.5, warm_start=True, tol=1e-6) for _ in range(2))
    for alpha in 0.5, 0.4, 0.4:
        fit_beside(got.set_params(alpha=alpha), batches(single, device1), Y)
        assert_same_model(got, want.set_params(alpha=alpha).fit(single, Y), 1e-3)
    assert got.n_iter_ <= 1


@pytest.mark.parametrize("load", [load_digits, load_wine])
def test_the_discriminants_have_scikit_learns_signs(load, device1):
    assert_fits_alike(LinearDiscriminantAnalysis(), *load(return_X_y=True), {}, device1)


def test_tied_scores_select_the_same_columns(device1):
    rng = np.random.default_rng(0)
    flags, labels = rng.integers(2, size=(40, 60)) * 1.0, np.arange(40) % 2
    flags[:, 30:] = flags[np.r_[2:40, 0, 1], :30]  # other rows, with the same counts
    for k in range(1, 12):
        got = fit_beside(SelectKBest(k=k), batches(flags, device1), labels)
        assert (got.scores_[:30] == got.scores_[30:]).all()
        assert got.get_support()[30:].sum() >= got.get_support()[:30].sum()


@pytest.mark.parametrize(
    ("estimator", "shape", "reason"),
    [
        (Ridge(), (10, 10), "X has too few rows for its number of columns"),
        (Ridge(solver="sag"), (99, 2), "solver='sag' visits the rows one by one"),
        (Lasso(precompute=np.eye(2)), (99, 2), "precompute is a Gram matrix"),
        (LassoCV(cv=iter([])), (99, 2), "cv may read X, or can be read only once"),
        (RidgeCV(scoring="r2"), (99, 2), "its parameter scoring has no device version"),
        (SelectKBest(max), (99, 2), "score_func is none of"),
    ],
)
def test_what_is_not_covered_has_a_reason(estimator, shape, reason):
    assert find_fit(estimator, "fit", shape, {}).startswith(reason)
