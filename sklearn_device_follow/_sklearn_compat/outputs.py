"""What a method will return, told without running it."""

import math
from numbers import Integral
from typing import Any

import sklearn

from .classes import FITS, TRANSFORMS, is_selector

# The first of these that is an integer gives the width of a transform's output.
_FITTED_WIDTHS = ("n_output_features_", "n_components_")
_ASKED_WIDTHS = ("n_components", "n_clusters", "n_features_to_select", "k")
_SAME_WIDTH = {"OneToOneFeatureMixin", "SimpleImputer", "FunctionTransformer"}
_VECTORIZERS = {"CountVectorizer", "FeatureHasher", "HashingVectorizer"}


def _class_names(estimator: Any) -> set[str]:
    return {base.__name__ for base in type(estimator).__mro__}


def outputs_frames(estimator: Any) -> bool:
    """Tell whether ``set_output`` or the config asks a transformer for data frames."""
    own = getattr(estimator, "_sklearn_output_config", {})
    kind = own.get("transform") or sklearn.get_config()["transform_output"]
    return kind != "default" and all(
        hasattr(estimator, name) for name in ("transform", "get_feature_names_out")
    )


def outputs_sparse(estimator: Any, is_sparse: bool) -> bool:
    """Foretell whether a transformer's output is sparse, given whether its input is."""
    state, names = getattr(estimator, "__dict__", {}), _class_names(estimator)
    if names & {*_VECTORIZERS, "KNeighborsTransformer", "RadiusNeighborsTransformer"}:
        return True
    if "KBinsDiscretizer" in names:
        return bool(state.get("encode") == "onehot")
    if "sparse_output" in state or "DictVectorizer" in names:
        return bool(state.get("sparse_output", state.get("sparse")))
    # What projects X gives dense output. What scales or selects columns keeps its kind.
    return is_sparse and "ClassNamePrefixFeaturesOutMixin" not in names


def output_widths(
    estimator: Any, method: str, n_columns: int
) -> tuple[int, int | None]:
    """Return the fewest and the most columns of a method's output. None is no limit."""
    state = getattr(estimator, "__dict__", {})
    if method not in TRANSFORMS:
        classes = getattr(state.get("classes_"), "shape", None) or (1,)
        return 1, classes[0]
    if method == "inverse_transform":
        return 1, state.get("n_features_in_")
    names = _class_names(estimator)
    if names & _SAME_WIDTH:
        return n_columns, n_columns
    for name in _ASKED_WIDTHS if method in FITS else _FITTED_WIDTHS + _ASKED_WIDTHS:
        if isinstance(state.get(name), Integral):
            width = min(state[name], n_columns) if name == "k" else int(state[name])
            return width, width
    if "PolynomialFeatures" in names and isinstance(state["degree"], Integral):
        degrees = range(not state["include_bias"], int(state["degree"]) + 1)
        repeats = not state["interaction_only"]
        width = sum(math.comb(n_columns + repeats * max(d - 1, 0), d) for d in degrees)
        return width, width
    if "PCA" in names and state["n_components"] is None:
        return n_columns, n_columns
    return 1, n_columns if is_selector(estimator) or "PCA" in names else None
