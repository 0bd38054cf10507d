"""An offloaded call on a data frame gives scikit-learn's values and dtypes.

Each class that we cover meets each kind of frame. Nulls are drawn in any row, by a seed
that is the name of the case.
"""

import zlib

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_regressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sklearn_device_follow as sdf
from tests.helpers import need, offloaded

from .models import CLASSES, MODELS
from .test_properties import agree, arrays_in, outcome

pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def in_pandas(*dtypes):
    return lambda columns: pd.DataFrame(
        {
            k: pd.Series(v, dtype=dtypes[i % len(dtypes)])
            for i, (k, v) in enumerate(columns.items())
        }
    )


def in_polars(*dtypes):
    return lambda columns: pl.DataFrame(
        [
            pl.Series(k, v).cast(dtypes[i % len(dtypes)])
            for i, (k, v) in enumerate(columns.items())
        ]
    )


FRAMES = {
    "polars-float32": in_polars(pl.Float32),
    "pandas-Int64": in_pandas("Int64"),
    "pandas-Float32": in_pandas("Float32"),
    "pandas-category": in_pandas("category", "float32"),
    "pandas-arrow": in_pandas("int32[pyarrow]", "float[pyarrow]"),
    "polars-int64": in_polars(pl.Int64),
    "polars-int16-float32": in_polars(pl.Int16, pl.Float32),
    "polars-boolean": in_polars(pl.Boolean, pl.Int32),
    "arrow": pa.table,
}
TAKE_NULLS = {
    "most_frequent": SimpleImputer(strategy="most_frequent"),
    "constant": SimpleImputer(strategy="constant", fill_value=7),
    "median": SimpleImputer(strategy="median", add_indicator=True),
    "variance": VarianceThreshold(),
    "scaler": StandardScaler(),
    "ridge": Ridge(),  # which refuses them
}
ONLY_FITTED = "DBSCAN", "PLSRegression", "QuadraticDiscriminantAnalysis"
USES = "predict", "decision_function", "transform", "score_samples", "kneighbors"


def draw(name, n_rows, n_nulls=0):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    columns = {key: rng.integers(0, 9, n_rows).tolist() for key in "abcd"}
    for _ in range(n_nulls):
        columns[str(rng.choice(list("abcd")))][rng.integers(1, n_rows)] = None
    return columns


def run(model, X, y, X_new):
    """Return the fitted arrays and the results of each method, or the errors."""
    model = clone(model)
    found = {"fit": outcome(model.fit, X, y)}
    if isinstance(found["fit"][0], Exception):
        return found
    arrays = {k: v for k, v in vars(model).items() if isinstance(v, np.ndarray)}
    found["fit"] = (
        tuple(
            v
            for k, v in sorted(arrays.items())
            if k[-1] == "_" and v.dtype.kind in "fi"
        ),
        found["fit"][1],
    )
    for method in filter(lambda name: hasattr(model, name), USES):
        found[method] = outcome(getattr(model, method), X_new)
    return found


def assert_same_offloaded(model, X, y, X_new, **config):
    expected = run(model, X, y, X_new)
    with offloaded(**config):
        actual = run(model, X, y, X_new)
    assert actual.keys() == expected.keys()
    for method, (want, warned) in expected.items():
        got = actual[method][0]
        assert actual[method][1] == warned
        if isinstance(want, Exception):
            assert repr(got) == repr(want)
            continue
        is_objects = getattr(want, "dtype", None) == object  # noqa: E721
        pairs = (
            [(got, want)]
            if is_objects
            else zip(arrays_in(got), arrays_in(want), strict=True)
        )
        for mine, theirs in pairs:
            assert mine.dtype == theirs.dtype, method
            if method == "fit":  # whose values the methods show, where they matter
                continue
            mine, theirs = (
                (pd.DataFrame(a).astype(float) for a in (mine, theirs))
                if is_objects
                else (mine, theirs)
            )
            assert agree(mine, theirs, 5e-3), method


@pytest.mark.parametrize("kind", ["polars-float32", "any other"])
@pytest.mark.parametrize("name", [*MODELS, *ONLY_FITTED])
def test_each_model_reads_a_frame_as_scikit_learn_does(name, kind):
    model = clone(MODELS[name]) if name in MODELS else CLASSES[name]()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    if "Cs" in model.get_params():  # with no penalty, rounding decides where it stops
        model.set_params(Cs=[0.01, 0.1])
    if kind == "any other":
        kind = list(FRAMES)[1 + zlib.crc32(name.encode()) % (len(FRAMES) - 1)]
    columns = draw(name, 4 if "KernelCenterer" in name else 60)
    y = (np.array(columns["a"]) + columns["b"] > 8) + (np.array(columns["c"]) > 5) * 1
    y = y + 1.0 + np.array(columns["d"]) / 9 if is_regressor(model) else y
    y = np.c_[y, -y] if "MultiTask" in name else y
    X = FRAMES[kind](columns)
    assert_same_offloaded(model, X, y, X)


@pytest.mark.parametrize("nulls", ["in both", "only in transform"])
@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize("name", TAKE_NULLS)
def test_nulls_in_any_row(name, kind, nulls):
    X = FRAMES[kind](draw(name + kind, 40, 3 * (nulls == "in both")))
    X_new = FRAMES[kind](draw(kind + name, 40, 2))
    # The batches are a few rows each, so most have no null.
    assert_same_offloaded(
        TAKE_NULLS[name], X, np.arange(40), X_new, working_memory=0.002
    )


@pytest.mark.parametrize("kind", ["pandas-Int64", "polars-int64"])
def test_a_null_is_imputed_on_the_device(kind):
    X = FRAMES[kind]({"a": [1, 1, None, 4, 2, 5], "b": [1, 2, 3, 3, 9, 0]})
    with offloaded(), sdf.profile() as report:
        filled = SimpleImputer(strategy="most_frequent").fit(X).transform(X)
    assert (filled[2].tolist(), filled.dtype) == ([1, 3], np.float64)
    assert {row.placement for row in report} == {need("torch-cpu")}


@pytest.mark.parametrize(
    "selector", [SelectKBest(f_regression, k=3), VarianceThreshold()]
)
def test_a_selector_leaves_each_column_of_a_frame_its_dtype(selector):
    X = pd.DataFrame(draw("selector", 50)).astype({"a": "category", "b": "float32"})
    y = X["a"].astype(float) + X["b"] + X["c"]
    selector = clone(selector).set_output(transform="pandas")
    expected = clone(selector).fit_transform(X, y)
    encode = (
        OneHotEncoder(sparse_output=False),
        make_column_selector(dtype_include="category"),
    )
    with offloaded():
        pd.testing.assert_frame_equal(selector.fit_transform(X, y), expected)
        encoded = make_pipeline(
            selector, make_column_transformer(encode)
        ).fit_transform(X, y)
    assert encoded.shape[1] == X["a"].nunique()


@pytest.mark.filterwarnings("ignore::sklearn_device_follow.HostFallbackWarning")
@pytest.mark.parametrize(
    ("columns", "output"), [([0, 1], "default"), (["a", "b"], "pandas")]
)
def test_a_column_transformer_after_move_to_takes_columns_in_any_order(
    columns, output, device1
):
    X, y = pd.DataFrame(draw("order", 30), dtype=float), np.arange(30.0)
    steps = make_column_transformer((StandardScaler(), columns)), Ridge()
    expected = make_pipeline(*clone(steps)).fit(X, y).predict(X)
    model = make_pipeline(sdf.MoveTo(device1), *steps).set_output(transform=output)
    model = sdf.FollowXTransformer(model).fit(X, y)
    np.testing.assert_allclose(model.predict(X[list("dcba")].assign(e=1)), expected)
    other = sdf.FollowXTransformer(make_pipeline(sdf.MoveTo(device1), Ridge())).fit(
        X, y
    )
    with pytest.raises(ValueError, match="same order"):
        other.predict(X[list("dcba")])
