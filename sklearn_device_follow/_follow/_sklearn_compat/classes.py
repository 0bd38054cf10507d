"""What scikit-learn's classes do with X, and how their methods are named.

Classes are matched by name, so that asking about one imports none.
"""

from typing import Any

FITS = frozenset({"fit", "partial_fit", "fit_transform", "fit_predict", "fit_resample"})
TRANSFORMS = frozenset(
    {"transform", "fit_transform", "inverse_transform", "fit_resample"}
)
PREDICTIONS = frozenset(
    {
        "decision_function",
        "fit_predict",
        "predict",
        "predict_log_proba",
        "predict_proba",
        "score_samples",
    }
)
# Each row of the result of these may depend on one row of X alone.
ROW_WISE = (PREDICTIONS | TRANSFORMS | {"kneighbors", "mahalanobis"}) - FITS
# Methods that use the fitted arrays, or an array that is not called X.
METHODS_WITHOUT_X = frozenset(
    {
        "correct_covariance",
        "error_norm",
        "get_covariance",
        "get_precision",
        "get_submatrix",
        "gibbs",
        "log_marginal_likelihood",
        "restrict",
        "reweight_covariance",
        "sample",
        "sparsify",
    }
)
# Users call these methods. scikit-learn's other methods do not, except as CALLS says.
ENTRY_POINTS = (
    ROW_WISE | FITS | {"get_feature_names_out", "get_params", "score", "set_params"}
)
CALLS = {
    "decision_function": {"kneighbors", "score_samples", "transform"},
    "fit": {"fit_predict", "fit_transform", "kneighbors", "partial_fit"},
    "fit_transform": {"fit"},
    "predict": {
        "decision_function",
        "kneighbors",
        "predict_proba",
        "score_samples",
        "transform",
    },
    "predict_log_proba": {"decision_function", "predict_proba", "transform"},
    "predict_proba": {
        "decision_function",
        "kneighbors",
        "predict_log_proba",
        "transform",
    },
    "score": {"predict", "score_samples"},
    "score_samples": {"decision_function", "kneighbors"},
    "transform": {"kneighbors"},
    "kneighbors_graph": {"kneighbors"},
}

PIPELINE = "Pipeline"
SEARCH = "BaseSearchCV"
ENSEMBLE = "BaseEnsemble"
FROZEN = "FrozenEstimator"
FUNCTION_TRANSFORMER = "FunctionTransformer"
UNIONS = ("FeatureUnion", "ColumnTransformer")
# These only count the rows of X, select some as `X[rows, ...]` (or by `np.ix_` for a
# kernel matrix), and hand them to other estimators.
META_ESTIMATORS = (
    SEARCH,
    "BaseThresholdClassifier",
    "CalibratedClassifierCV",
    "OneVsRestClassifier",
    "TransformedTargetRegressor",
    "_BaseStacking",
    "_BaseVoting",
    "_MultiOutputEstimator",
)
# During a fit, a meta-estimator lends each part this attribute. It leads to a node for
# each task of the whole search, and is no state of the part's.
CALLBACK_CONTEXT = "_parent_callback_ctx"
# The attributes of those that hold estimators which see y or predictions, but not X.
TARGET_HELPERS = (
    "_label_encoder",
    "calibrators",
    "final_estimator_",
    "label_binarizer_",
    "le_",
    "transformer_",
)
# The parameters that hold the estimators which do see X.
X_CONSUMERS = ("estimator", "regressor", "estimators")
# A class with one of these parameters may be given an estimator of the user's.
NESTING_PARAMETERS = frozenset({*X_CONSUMERS, "init"})
GRID_PARAMETERS = ("param_grid", "param_distributions")
# With one of these False, as a parameter or an argument, X may be overwritten.
COPY_FLAGS = ("copy", "copy_X", "copy_x")
# The parameters that hold the estimators which see only y or predictions.
TARGET_CONSUMERS = ("final_estimator", "transformer")
# The estimator that a meta-estimator makes when a parameter is None.
DEFAULT_ESTIMATORS = {
    ("CalibratedClassifierCV", "estimator"): "svm.LinearSVC",
    ("RidgeCV", "estimator"): "linear_model.Ridge",
    ("StackingClassifier", "final_estimator"): "linear_model.LogisticRegression",
    ("StackingRegressor", "final_estimator"): "linear_model.RidgeCV",
    ("TransformedTargetRegressor", "regressor"): "linear_model.LinearRegression",
}

# The one method of each of these mixins calls these methods, and reads no X itself.
MIXIN_PARTS = {
    "ClassifierMixin": ("predict",),
    "ClusterMixin": ("fit",),
    "OutlierMixin": ("fit", "predict"),
    "RegressorMixin": ("predict",),
    "TransformerMixin": ("fit", "transform"),
}
# The `score` of these only calls the mixin's.
SCORED_BY_MIXIN = ("KNeighborsClassifier", "RadiusNeighborsClassifier")
# The predictions of these need nothing but `coef_` and `intercept_`, wherever they are.
LINEAR_BASES = ("LinearModel", "LinearClassifierMixin")
# LogisticRegressionCV's dicts, whose keys are labels.
KEYED_BY_LABEL = ("scores_", "coefs_paths_")
# Private methods that the base class calls, and that a subclass overrides for reasons
# other than to compute.
BOOKKEEPING = ("_get_param_names", "_more_tags", "_validate_params")


def sklearn_class(estimator: Any) -> type:
    """Return the nearest of an estimator's classes that is scikit-learn's."""
    for cls in type(estimator).__mro__:
        if is_sklearns(cls):
            return cls
    return object


def is_sklearns(thing: Any) -> bool:
    """Tell whether a class or function belongs to scikit-learn proper."""
    module = thing.__module__
    return bool(module.startswith("sklearn.") and ".tests." not in module)


def is_learnt(name: str) -> bool:
    """Tell whether an attribute is made by a fit, as opposed to a parameter."""
    return name[0] == "_" or name[-1] == "_"


def fits_by_search(estimator: Any, method: str) -> bool:
    """Tell a fit that only runs a grid search, and copies its best model's arrays."""
    if method != "fit" or sklearn_class(estimator).__name__ != "RidgeCV":
        return False
    return estimator.cv is not None


def is_selector(estimator: Any) -> bool:
    """Tell a feature selector, which uses y if it gets one, whatever its tags say."""
    return hasattr(estimator, "get_support")


def parameter_choices(cls: type) -> dict[str, list[Any]]:
    """Return the strings, booleans and None that each parameter of a class accepts."""
    choices: dict[str, list[Any]] = {}
    for name, constraints in getattr(cls, "_parameter_constraints", {}).items():
        for constraint in constraints if isinstance(constraints, list) else ():
            found = choices.setdefault(name, [])
            if constraint is None:
                found.append(None)
            elif isinstance(constraint, str) and constraint == "boolean":
                found += [False, True]
            elif type(constraint).__name__ == "StrOptions":
                found += sorted(constraint.options - constraint.deprecated)
    return choices


def is_sklearns_code(function: Any) -> bool:
    """Tell whether a function was written in scikit-learn, whatever it wraps."""
    module = getattr(function, "__globals__", {}).get("__name__", "")
    return bool(module.startswith("sklearn."))
