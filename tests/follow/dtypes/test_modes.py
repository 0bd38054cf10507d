"""No mode of torch changes a result."""

from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import mean_squared_error, r2_score
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

import sklearn_device_follow as sdf
from tests.helpers import dtype_of, host, regression

torch = pytest.importorskip("torch")
X, Y, WEIGHTS = (torch.tensor(array, dtype=torch.float32) for array in regression())
Y = 1000 + 50 * Y
RIDGE = Ridge(solver="svd")


@contextmanager
def setting(get, set_, value):
    before = get()
    set_(value)
    try:
        yield
        assert get() == value
    finally:
        set_(before)


MODES = {
    "autocast": lambda: torch.autocast("cpu"),
    "autocast-float16": lambda: torch.autocast("cpu", dtype=torch.float16),
    "default-float64": lambda: setting(
        torch.get_default_dtype, torch.set_default_dtype, torch.float64
    ),
    "default-float16": lambda: setting(
        torch.get_default_dtype, torch.set_default_dtype, torch.float16
    ),
    "inference": torch.inference_mode,
}


def wrapped(model):
    return sdf.FollowXTransformer(model).fit(X, Y).predict(X)


def joined():
    steps = [("a", MinMaxScaler(), [0]), ("b", MinMaxScaler(), [1])]
    return ColumnTransformer(steps).fit_transform(X.half())


CALLS = {
    "wrapper": lambda: wrapped(RIDGE),
    "pipeline": lambda: wrapped(make_pipeline(StandardScaler(), PCA(), RIDGE)),
    "search": lambda: wrapped(GridSearchCV(RIDGE, {"alpha": [1, 2]}, cv=2)),
    "host-model": lambda: wrapped(LinearRegression()),
    "integers": lambda: Ridge(solver="svd").fit(X.int(), Y.int()).predict(X.int()),
    "cross_val_predict": lambda: cross_val_predict(RIDGE, X, Y, cv=2),
    "union": joined,
    "list": lambda: MinMaxScaler().fit_transform(list(X.half())),
    "list-of-bfloat16": lambda: MinMaxScaler().fit_transform(list(X.bfloat16())),
    "linear_kernel": lambda: linear_kernel(X),
    "rbf_kernel": lambda: rbf_kernel(X, X[:3]),
    "metric": lambda: np.array(
        mean_squared_error(Y, Y + X[:, 0], sample_weight=WEIGHTS)
    ),
    "r2_score": lambda: np.array(r2_score(Y.int(), Y + X[:, 0])),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("call", CALLS)
def test_result_is_the_same_in_any_mode(call, mode):
    with sdf.config_context(y_follows_X=True, host_fallback="allow"):
        expected = CALLS[call]()
        with MODES[mode]():
            result = CALLS[call]()
    assert dtype_of(result) == dtype_of(expected)
    np.testing.assert_array_equal(host(result), host(expected))


def test_wrapped_ridge_under_autocast_has_numpys_predictions():
    expected = Ridge().fit(X.numpy(), Y.numpy()).predict(X.numpy())
    with torch.autocast("cpu"):
        np.testing.assert_allclose(host(wrapped(RIDGE)), expected, rtol=1e-5)


def test_users_function_keeps_its_autocast(switch):
    with torch.autocast("cpu"):
        result = FunctionTransformer(lambda X: X @ X.T).fit_transform(X)
    assert result.dtype == torch.bfloat16
