"""to_sklearn leaves nothing of ours, and changes no prediction."""

import functools
import operator
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
)

import sklearn_device_follow as sdf
from sklearn_device_follow import FollowXTransformer as Follow
from sklearn_device_follow.testing import present_devices
from tests.compatibility.models import Nearest
from tests.helpers import HOST, assert_same, classification, need, run_python

X, CODES, _ = classification()
NAMES = np.array(["owl", "cat", "elk"])[CODES]
FRAME = pd.DataFrame(X, columns=list("abcde"))


@pytest.fixture(params=present_devices(["strict-device1", "sim-0"]))
def place(request):
    with sdf.config_context(host_fallback="allow"):
        yield need(request.param)


def exported(model, **options):
    result = sdf.to_sklearn(model, **options)
    stored = pickle.dumps(result)
    for word in b"device_follow", b"torch", b"array_api_strict":
        assert word not in stored
    return pickle.loads(stored)


def on(place, *steps, **options):
    return make_pipeline(sdf.MoveTo(place, **options), *steps)


MODELS = {
    "pipeline": lambda p: Follow(on(p, StandardScaler(), LDA())),
    "wrapped step": lambda p: on(p, Follow(LDA())),
    "wrapper in a wrapper": lambda p: Follow(Follow(on(p, LDA()))),
    "union": lambda p: Follow(
        make_pipeline(
            make_union(on(p, MinMaxScaler()), sdf.MoveTo(p)), LogisticRegression()
        )
    ),
    "columns": lambda p: Follow(
        make_pipeline(
            make_column_transformer(
                (on(p, StandardScaler()), [0, 1]), remainder=sdf.MoveTo(p)
            ),
            LDA(),
        )
    ),
    "voting": lambda p: VotingClassifier(
        [("a", Follow(on(p, LDA()))), ("b", Follow(on(p, LogisticRegression())))],
        voting="soft",
    ),
    "calibration": lambda p: CalibratedClassifierCV(Follow(on(p, LDA())), cv=2),
    "frozen": lambda p: FrozenEstimator(Follow(on(p, LDA())).fit(X, NAMES)),
    "search": lambda p: Follow(GridSearchCV(on(p, LDA()), {}, cv=2)),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("data", [X, FRAME], ids=["array", "frame"])
def test_at_any_depth(name, data, place):
    data = X if name == "frozen" else data
    model = MODELS[name](place).fit(data, NAMES)
    before = pickle.dumps(model)
    plain = exported(model)
    assert pickle.dumps(model) == before
    assert_same(plain.predict_proba(data), model.predict_proba(data), HOST)
    assert_same(plain.predict(data), model.predict(data))
    assert_same(clone(plain).fit(data, NAMES).predict(data), model.predict(data))


def test_a_model_fitted_under_the_switch(place):
    with sdf.config_context(y_follows_X=True):
        model = LDA().fit(sdf.move_to(place, X), NAMES)
        plain = exported(model)
    assert vars(plain).keys() == vars(LDA().fit(X, NAMES)).keys()
    assert_same(plain.predict(X), LDA().fit(X, NAMES).predict(X))


def test_a_search_gets_the_names_of_its_new_estimator(place):
    pipeline = Pipeline([("move", sdf.MoveTo(place)), ("last", LDA())])
    grid = [
        {"estimator__last__tol": [1e-3], "move__dtype": [place.xp.float32]},
        {"last__tol": [1e-2], "output": ["host"], "move": [sdf.MoveTo(place)]},
        {
            "last": [Follow(LogisticRegression())],
            "last__estimator__fit_intercept": [False],
        },
    ]
    search = GridSearchCV(Follow(pipeline), grid, cv=2).fit(X, NAMES)
    plain = exported(search)
    keys = [{"last__tol"}, {"last__tol", "move"}, {"last", "last__fit_intercept"}]
    assert [set(grid) for grid in plain.param_grid] == keys
    assert [set(setting) for setting in plain.cv_results_["params"]] == keys
    assert plain.cv_results_["param_last__tol"].tolist() == [1e-3, 1e-2, None]
    columns = {key[6:] for key in plain.cv_results_ if key.startswith("param_")}
    assert columns == set.union(*keys)
    assert plain.best_params_.keys() == keys[search.best_index_]
    again = clone(plain).fit(X, NAMES).cv_results_["mean_test_score"]
    assert_same(again, search.cv_results_["mean_test_score"])


def test_an_estimator_parameter_of_the_wrapped_estimator_keeps_its_name(place):
    wrapper = Follow(CalibratedClassifierCV(LogisticRegression(), cv=2))
    grid = [{"estimator__C": [1]}, {"estimator__estimator__C": [2]}]
    search = GridSearchCV(wrapper, [*grid, {"estimator__cv": [3]}])
    expected = [{"estimator__C": [1]}, {"estimator__C": [2]}, {"cv": [3]}]
    assert exported(search).param_grid == expected


def test_the_resource_of_a_halving_search():
    search = HalvingGridSearchCV(
        Follow(LogisticRegression()), {"C": [1]}, resource="estimator__max_iter"
    )
    assert exported(search).resource == "max_iter"


@pytest.mark.filterwarnings("ignore::sklearn_device_follow.PrecisionLossWarning")
@pytest.mark.parametrize("dtype", ["float16", "float32", "int32", "bool"])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, np.ndarray.tolist])
def test_a_cast_is_repeated(dtype, container, torch):
    data = X * 9.001 if "float" in dtype else 1.0 * (X > 0)
    data = container(data)
    step = sdf.MoveTo("torch", "cpu", getattr(torch, dtype)).fit(data)
    expected = step.transform(data).numpy()
    result = np.asarray(exported(step).transform(data))
    np.testing.assert_array_equal(result, expected, strict=True)
    np.testing.assert_array_equal(exported(step, cast=False).transform(data), data)


def test_the_cast_of_a_device_without_float64_is_repeated():
    place = need("strict-no_float64")
    steps = StandardScaler(), KMeans(3, random_state=0)
    with sdf.config_context(host_fallback="allow"):
        model = Follow(on(place, *steps)).fit(X)
        assert_same(exported(model).predict(X), model.predict(X))


def test_bfloat16_warns(torch):
    with pytest.warns(UserWarning, match="NumPy has no bfloat16"):
        plain = exported(sdf.MoveTo("torch", dtype="bfloat16").fit(X))
    assert plain.transform(X).dtype == np.float32


@pytest.mark.parametrize("densify", [True, False])
def test_sparse_X(densify, place):
    sparse = scipy.sparse.csr_array(np.maximum(X, 0))
    last = LDA() if densify else LogisticRegression()
    model = Follow(on(place, last, dtype="float32", densify=densify)).fit(sparse, NAMES)
    plain = exported(model)
    assert scipy.sparse.issparse(plain[0].transform(sparse)) != densify
    assert_same(plain.predict_proba(sparse), model.predict_proba(sparse))


def test_a_frame_keeps_its_checks_names_and_missing_values(place):
    frame = FRAME.mask(FRAME > 2)
    steps = StandardScaler(), HistGradientBoostingClassifier(max_iter=2)
    model = Follow(on(place, *steps, dtype="float32")).fit(frame, NAMES)
    plain = exported(model)
    assert_same(plain.predict_proba(frame), model.predict_proba(frame))
    assert list(plain[:-1].get_feature_names_out()) == list("abcde")
    with sklearn.config_context(transform_output="pandas"):
        assert type(plain[0].transform(frame)) is np.ndarray
    with pytest.raises(ValueError, match="same order"):
        plain.predict(frame[list("edcba")])


def test_a_frame_of_large_integers_without_names(place):
    frame = pd.DataFrame(2**60 + np.c_[CODES, CODES])
    first = FunctionTransformer(operator.itemgetter((slice(None), slice(1))))
    model = Follow(on(place, first, OneHotEncoder(), LogisticRegression()))
    assert_same(exported(model.fit(frame, NAMES)).predict(frame), NAMES)


def test_a_step_that_outputs_frames(place):
    model = Follow(on(place, StandardScaler()).set_output(transform="pandas")).fit(
        FRAME
    )
    pd.testing.assert_frame_equal(
        exported(model).transform(FRAME), model.transform(FRAME)
    )


class OwnMove(sdf.MoveTo):
    pass


def _to_the_host(X):
    return sdf.move_to(HOST, X)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(OwnMove("numpy"), Ridge()), "Pipeline cannot.*OwnMove"),
        (FunctionTransformer(functools.partial(sdf.move_to, X)), "move_to"),
        (FunctionTransformer(sdf.MoveTo("numpy").transform), "MoveTo"),
        (FunctionTransformer(_to_the_host), "_to_the_host calls move_to"),
        (GridSearchCV(Follow(Ridge()), {"estimator": [LDA()]}), "best_estimator_"),
    ],
)
def test_what_needs_this_package_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        sdf.to_sklearn(model)


def test_a_classifier_that_holds_codes_is_refused(place):
    coded = sdf.register_estimator(type("Coded", (Nearest,), {}), labels="codes")
    model = Follow(on(place, coded())).fit(X, NAMES)
    with pytest.raises(ValueError, match="Coded cannot be exported.*integer labels"):
        sdf.to_sklearn(model)
    assert_same(model.predict(X), NAMES)


def test_bad_arguments():
    with pytest.raises(TypeError, match="estimator must be an estimator instance"):
        sdf.to_sklearn(Ridge)
    with pytest.raises(TypeError, match="cast must be True or False"):
        sdf.to_sklearn(Ridge(), cast="float32")


@pytest.mark.slow
def test_it_loads_where_we_are_not_installed(tmp_path):
    place = need("torch-cpu")
    model = Follow(on(place, StandardScaler(), LDA(), dtype="float32")).fit(
        FRAME, NAMES
    )
    (tmp_path / "model").write_bytes(pickle.dumps((sdf.to_sklearn(model), FRAME)))
    source = """
        import pathlib, pickle, sys, warnings

        class Missing:
            def find_spec(self, name, path=None, target=None):
                if name in ("sklearn_device_follow", "torch", "array_api_strict"):
                    raise ModuleNotFoundError(name)

        sys.meta_path.insert(0, Missing())
        warnings.simplefilter("error", UserWarning)
        model, X = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
        print(model.predict(X).tolist())
    """
    assert run_python(source, tmp_path / "model") == str(model.predict(FRAME).tolist())
