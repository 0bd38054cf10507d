"""Bad input, further arguments and missing values are treated as in NumPy."""

import traceback

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.cluster import KMeans
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge

import sklearn_device_follow as sdf
from tests.helpers import host, need

from .compare import assert_equal, check, in_numpy, run
from .models import LABELS, MODELS, TARGETS, X_TEST, X_TRAIN, calls, fitted


def with_value(X, value):
    X = X.astype(type(value))
    X[1, 0] = value
    return X


BAD = {
    "NaN": lambda X: with_value(X, np.nan),
    "infinity": lambda X: with_value(X, np.inf),
    "complex": lambda X: with_value(X, 1j),
    "one axis": lambda X: X[0],
    "three axes": lambda X: X[None],
    "no rows": lambda X: X[:0],
    "too wide": lambda X: np.hstack([X, X]),
}


def outcome(function, *args):
    try:
        return function(*args)
    except ValueError as error:
        return error


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in MODELS if name.count("=") < 2])
def test_bad_input(name):
    model, place = fitted(name), need("torch-cpu")
    for method, good in calls(model, X_TEST):
        for kind, spoil in BAD.items():
            X = spoil(good)
            X_there = sdf.move_to(place, X)
            want = outcome(in_numpy, model, method, X)
            got = outcome(run, model, method, X_there)
            if isinstance(want, ValueError):
                assert isinstance(got, ValueError), (method, kind)
                if method != "inverse_transform":
                    assert str(got)[:15] == str(want)[:15], (method, kind)
                    frame = traceback.extract_tb(got.__traceback__)[-1]
                    assert frame.filename.endswith("validation.py")
            elif kind in ("NaN", "infinity"):
                assert_equal(got, want, place, 1e-9)


def test_nan_raises_everywhere(place):
    X = sdf.move_to(place, with_value(X_TEST, np.nan))
    with pytest.raises(ValueError, match="Ridge does not accept missing values"):
        run(fitted("Ridge()"), "predict", X)
    with sklearn.config_context(assume_finite=True):
        result = host(run(fitted("Ridge()"), "predict", X))
    assert np.flatnonzero(np.isnan(result)).tolist() == [1]


def test_a_sum_that_overflows_is_no_infinity(device1):
    check(fitted("SelectKBest(k=2)"), "transform", np.full((3, 4), 1e308), device1)


def test_feature_names(device1):
    model = Ridge().fit(pd.DataFrame(X_TRAIN, columns=list("abcd")), TARGETS)
    with pytest.warns(UserWarning, match="does not have valid feature names") as caught:
        run(model, "predict", sdf.move_to(device1, X_TEST))
    assert len(caught) == 1


def test_no_feature_selected(place):
    model = SelectKBest(k=0).fit(X_TRAIN, LABELS)
    with pytest.warns(UserWarning, match="No features were selected") as caught:
        check(model, "transform", X_TEST, place)
    assert len(caught) == 2
    assert str(caught[0].message) == str(caught[1].message)


def test_sample_weight(device1):
    model = KMeans(3, random_state=0).fit(X_TRAIN)
    check(model, "score", X_TEST, device1, y=None, sample_weight=np.arange(12))
    with pytest.raises(ValueError, match="sample_weight"):
        run(model, "score", sdf.move_to(device1, X_TEST), sample_weight=[1.0])


def with_gaps(X, marker):
    X = X.copy()
    X[::3, 1] = X[1::4, 3] = marker
    return X


@pytest.mark.parametrize("marker", [np.nan, -1])
@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent", "constant"])
def test_imputer(strategy, marker, place):
    model = SimpleImputer(missing_values=marker, strategy=strategy, add_indicator=True)
    model.fit(with_gaps(X_TRAIN, marker))
    X = with_gaps(X_TEST, marker)
    X[0, 0] = marker
    check(model, "transform", X, place)
    check(model, "inverse_transform", model.transform(X).astype("float32"), place)


@pytest.mark.parametrize("strategy", ["mean", "most_frequent", "constant"])
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_imputer_fitted_on_integers(strategy, dtype, narrow):
    model = SimpleImputer(missing_values=-1, strategy=strategy)
    model.fit(with_gaps(X_TRAIN * 10, -1).astype(int))
    check(model, "transform", with_gaps(X_TEST * 10, -1).astype(dtype), narrow)


@pytest.mark.parametrize("add_indicator", [False, True])
def test_imputer_with_an_empty_column(add_indicator, place):
    X, X_test = with_gaps(X_TRAIN, np.nan), with_gaps(X_TEST, np.nan)
    X[:, 0] = np.nan
    model = SimpleImputer(add_indicator=add_indicator, keep_empty_features=True)
    check(model.fit(X), "transform", X_test, place)
    model.set_params(keep_empty_features=False).fit(X)
    with pytest.warns(UserWarning, match="Skipping features") as caught:
        check(model, "transform", X_test, place)
    assert len(caught) == 2
    assert str(caught[0].message) == str(caught[1].message)
