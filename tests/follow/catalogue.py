"""An instance of each of scikit-learn's estimators, with data that suits it."""

import inspect
import warnings

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils import all_estimators, get_tags
from sklearn.utils.validation import has_fit_parameter

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._policy._kinds import Kind, tags_of, traits_of
from sklearn_device_follow._follow._sklearn_compat.runtime import RELEASE
from tests.helpers import classification, has_dtype, host, regression

with warnings.catch_warnings(action="ignore"):  # some are stable in later versions
    from sklearn.experimental import enable_halving_search_cv, enable_iterative_imputer  # noqa: F401

CLASSES = dict(all_estimators())
# Their X is text or dicts, which no device can hold.
TEXT = {"CountVectorizer", "DictVectorizer", "FeatureHasher", "HashingVectorizer"}
TEXT |= {"TfidfVectorizer"}

_CLASSIFIER = LogisticRegression(tol=1e-8, max_iter=500)
_REGRESSOR = Ridge(solver="svd")
_SCALERS = [("a", StandardScaler()), ("b", MinMaxScaler())]
_NEED_LABELS = ("Select", "Generic", "Neighborhood", "Elliptic")
_GRID = {"alpha": [0.1, 10.0]}
_PARAMETERS = {
    "ColumnTransformer": {
        "transformers": [
            ("a", StandardScaler(), [0, 2]),
            ("b", MinMaxScaler(), slice(3, 5)),
        ],
        "remainder": "passthrough",
    },
    "FeatureUnion": {"transformer_list": _SCALERS},
    "Pipeline": {"steps": [*_SCALERS, ("c", _REGRESSOR)]},
    "GridSearchCV": {"estimator": _REGRESSOR, "param_grid": _GRID},
    "HalvingGridSearchCV": {"estimator": _REGRESSOR, "param_grid": _GRID},
    "RandomizedSearchCV": {"estimator": _REGRESSOR, "param_distributions": _GRID},
    "HalvingRandomSearchCV": {"estimator": _REGRESSOR, "param_distributions": _GRID},
    "CalibratedClassifierCV": {"estimator": _CLASSIFIER},
    "SelfTrainingClassifier": {"estimator": _CLASSIFIER},
    "TransformedTargetRegressor": {
        "regressor": _REGRESSOR,
        "transformer": StandardScaler(),
    },
    "LogisticRegression": _CLASSIFIER.get_params(),
    "LogisticRegressionCV": {"Cs": [0.01, 0.1], "tol": 1e-8},
    "PoissonRegressor": {"tol": 1e-8},
    "Ridge": {"solver": "svd"},
    "SparseCoder": {"dictionary": np.eye(5)},
    "GaussianRandomProjection": {"n_components": 3},
    "SparseRandomProjection": {"n_components": 3},
    "Nystroem": {"n_components": 8},
    "KBinsDiscretizer": {"encode": "ordinal", "quantile_method": "inverted_cdf"},
    "OneHotEncoder": {"sparse_output": False},
    "SelectKBest": {"k": 2},
    "TSNE": {"max_iter": 250, "perplexity": 5},
    "KernelPCA": {"n_components": 2},
}
_VARIANTS = {
    "Ridge-cholesky": ("Ridge", {"solver": "cholesky"}),
    "Ridge-auto": ("Ridge", {"solver": "auto"}),
    "PCA-randomized": ("PCA", {"svd_solver": "randomized", "n_components": 2}),
    "PCA-whiten": ("PCA", {"svd_solver": "covariance_eigh", "whiten": True}),
    "LinearDiscriminantAnalysis-eigen": (
        "LinearDiscriminantAnalysis",
        {"solver": "eigen"},
    ),
    "GaussianMixture-random": (
        "GaussianMixture",
        {"init_params": "random", "n_components": 2},
    ),
    "CalibratedClassifierCV-temperature": (
        "CalibratedClassifierCV",
        {"method": "temperature"},
    ),
    "StackingClassifier-passthrough": ("StackingClassifier", {"passthrough": True}),
}
if RELEASE < (1, 8):
    del _VARIANTS["CalibratedClassifierCV-temperature"]
CASES = [name for name in CLASSES if name not in TEXT] + list(_VARIANTS)


def build(case):
    name, extra = _VARIANTS.get(case, (case, {}))
    cls = CLASSES[name]
    signature = inspect.signature(cls).parameters
    inner = _CLASSIFIER if "Classifier" in name else _REGRESSOR
    small = {"random_state": 0, "n_estimators": 3, "n_iter": 2, "n_init": 1}
    options = {key: value for key, value in small.items() if key in signature}
    is_required = "estimator" in signature and (
        signature["estimator"].default is inspect._empty or name.endswith("Chain")
    )
    if is_required:
        options["estimator"] = inner
    if "estimators" in signature:
        options["estimators"] = [("a", inner), ("b", clone(inner).set_params(tol=1e-7))]
    if "cv" in signature and signature.keys() & {"estimator", "estimators"}:
        options["cv"] = 2
    if "Dictionary" in name or "SparsePCA" in name or "Dirichlet" in name:
        options["max_iter"] = 3
    options = clone({**options, **_PARAMETERS.get(name, {}), **extra}, safe=False)
    if name == "FrozenEstimator":
        options["estimator"].fit(*regression()[:2])
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return cls(**options)


def data_for(estimator):
    """Return X, y and the keywords of fit."""
    name, tags = type(estimator).__name__, get_tags(estimator)
    if is_classifier(estimator) or name.startswith(_NEED_LABELS):
        binary = is_classifier(estimator) and not tags.classifier_tags.multi_class
        binary |= name == "GaussianProcessClassifier"  # for latent_mean_and_variance
        X, y, weights = classification(2 if binary else 3)
    else:
        X, y, weights = regression()
    if (
        not tags.target_tags.single_output
        or "Chain" in name
        or "PLS" in name
        or name == "CCA"
    ):
        y = (
            np.c_[y == 0, y == 1].astype(int)
            if is_classifier(estimator)
            else np.c_[y, y**2]
        )
    if tags.input_tags.positive_only or name == "SkewedChi2Sampler":
        X = X - X.min()
    if tags.input_tags.categorical or "Encoder" in name:
        X = np.round(np.abs(X))
    if tags.input_tags.pairwise:
        X = np.round(X @ X.T * 1024) / 1024
    if name in ("LabelEncoder", "LabelBinarizer"):
        return classification()[1], None, {}
    if name == "MultiLabelBinarizer":
        return np.abs(X).astype(int), None, {}
    if name == "IsotonicRegression":
        X = X[:, 0]
    if name == "PatchExtractor":
        X = np.tile(X, (4, 4)).reshape(-1, 20, 20)
    weighted = has_fit_parameter(estimator, "sample_weight")
    return X, y, {"sample_weight": weights} if weighted else {}


def as_seen_on(place, array):
    """Return the NumPy array that holds what the device holds."""
    narrow = array.dtype == float and not has_dtype(place, "float64")
    return array.astype("float32") if narrow else array


def exercise(make, X, y, keywords, to_device=lambda array: array):
    """Call each public method that takes X, and return the results by name."""
    plain = make()
    plain = (
        getattr(plain, "estimator", plain)
        if isinstance(plain, sdf.FollowXTransformer)
        else plain
    )
    data = (to_device(X),) if y is None else (to_device(X), y)
    results = {}
    with warnings.catch_warnings():
        # What scikit-learn says of convergence and the like is not under test.
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", sdf.HostFallbackWarning)
        model = make().fit(*data, **keywords)
        for name in sorted(n for n in dir(plain) if n[0] != "_" and n != "fit"):
            is_method = inspect.isfunction(getattr(type(plain), name, None))
            if name == "path" or not (is_method and hasattr(plain, name)):
                continue  # path is a static function
            parameters = inspect.signature(getattr(plain, name)).parameters
            if name.startswith("fit_"):
                results[name] = getattr(make(), name)(*data, **keywords)
            elif name == "partial_fit":
                results[name] = _after_partial_fit(make(), data, parameters, keywords)
            elif name == "inverse_transform" and hasattr(model, "transform"):
                results[name] = _round_trip(model, data[0])
            elif name in ("get_precision", "get_covariance"):
                results[name] = getattr(model, name)()
            elif name == "radius_neighbors":  # whose order is otherwise unspecified
                results[name] = model.radius_neighbors(data[0], sort_results=True)
            elif _takes_only_data(parameters):
                takes_y = name.endswith(("score", "path")) and "y" in parameters
                result = getattr(model, name)(*data[: 1 + takes_y])
                results[name] = list(result) if inspect.isgenerator(result) else result
        if hasattr(model, "classes_") and is_classifier(model):
            results["classes_"] = model.classes_
    if type(plain).__name__ == "LinearDiscriminantAnalysis":
        # The sign of each axis is up to the library's SVD.
        for name in "transform", "fit_transform":
            results[name] = abs(results[name])
    return model, results


def _takes_only_data(parameters):
    required = [n for n, p in parameters.items() if p.default is p.empty and p.kind < 2]
    first = next(iter(parameters), None)
    return first in ("X", "K", "X_test", "y") and set(required) <= {first, "y"}


def _round_trip(model, X):
    try:
        return model.inverse_transform(model.transform(X))
    except (ValueError, AttributeError, NotImplementedError) as error:
        return type(error).__name__  # then NumPy must refuse in the same way


def _after_partial_fit(model, data, parameters, keywords):
    keywords = {k: v for k, v in keywords.items() if k in parameters}
    if "classes" in parameters:
        keywords["classes"] = np.unique(host(data[1]))
    for _ in range(2):
        model.partial_fit(*data, **keywords)
    methods = [name for name in ("predict", "transform") if hasattr(model, name)]
    return getattr(model, methods[0])(data[0])


def computes(case):
    return traits_of(CLASSES[_VARIANTS.get(case, [case])[0]]).kind is Kind.COMPUTES


# The others take the same path to the host from every device, so one device will do.
DEVICE_CASES = [
    case
    for case in CASES
    if not computes(case) or tags_of(build(case)).array_api_support
]
