"""Each estimator, metric and function that runs on a device, and how to call it."""

import functools
import inspect
import warnings

import numpy as np
import scipy.sparse
from sklearn import metrics, preprocessing
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import pairwise
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import has_fit_parameter

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._hooks import accelerator
from sklearn_device_follow._follow._policy._kinds import Kind, tags_of, traits_of
from sklearn_device_follow._follow._sklearn_compat import dispatch
from tests.follow import catalogue
from tests.follow.dtypes.data import latent, values_of
from tests.helpers import HOST, host, need

covers = accelerator(need("strict-device1")).covers  # nothing, if it is off
METHODS = (
    "decision_function",
    "kneighbors",
    "mahalanobis",
    "predict",
    "predict_proba",
    "score",
    "score_samples",
    "transform",
)
_STEPS = {"tol": 0, "max_iter": 4}  # or rounding may decide when to stop
_VARIANTS = {
    "PCA-full": ("PCA", {"svd_solver": "full"}),
    "PCA-sketch": ("PCA-randomized", {"power_iteration_normalizer": "QR"}),
    "GaussianMixture-random": ("GaussianMixture-random", _STEPS),
    "GaussianMixture-diag": (
        "GaussianMixture-random",
        {**_STEPS, "covariance_type": "diag"},
    ),
    "MinMaxScaler-clip": ("MinMaxScaler", {"clip": True}),
    "Normalizer-l1": ("Normalizer", {"norm": "l1"}),
    "Nystroem-laplacian": ("Nystroem", {"kernel": "laplacian"}),
    "Nystroem-poly": ("Nystroem", {"kernel": "poly"}),
    "Binarizer-threshold": ("Binarizer", {"threshold": 1_700_000_000.5}),
    "PolynomialFeatures-cubic": ("PolynomialFeatures", {"degree": 3}),
    "RidgeCV-svd": ("RidgeCV", {"gcv_mode": "svd"}),
}
# These draw no more from the dtypes than the estimators inside them.
_META = ("ColumnTransformer", "FeatureUnion", "GridSearchCV", "Pipeline")
_META += ("CalibratedClassifierCV-temperature", "TransformedTargetRegressor")
# A prediction is a score rounded, and ties may fall either way.
_ROUNDED = ("predict", "score")
# The solver's own business: its steps, and the basis in which it states the model.
_UNCOMPARED = {"n_iter_", "lower_bounds_", "converged_", "solver_", "scalings_"}
_UNCOMPARED |= {"lower_bound_", "coefs_paths_", "scores_", "normalization_"}
_UNCOMPARED |= {"alpha_", "best_index_", "refit_time_"}  # candidates may tie


def build(name):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return clone(_prototype(name))


@functools.cache
def _prototype(name):
    case, parameters = _VARIANTS.get(name, (name, {}))
    estimator = catalogue.build(case)
    return estimator.set_params(**parameters) if parameters else estimator


class Estimator:
    """One of scikit-learn's estimators. Unless ``fits``, NumPy's fit is applied."""

    def __init__(self, name, fits):
        self.name, self.fits = name, fits

    def __str__(self):
        return self.name if self.fits else f"{self.name}-fitted"

    def is_quick(self, kind):
        is_simple = self.fits and self.name not in (
            *_META,
            "KernelCenterer",
            "LogisticRegressionCV",
        )
        is_slow = self.name == "LogisticRegression" and kind.offset > 1000
        return kind.n_rows < 1000 or (is_simple and not is_slow)

    def data(self, kind):
        estimator = build(self.name)
        tags = tags_of(estimator)
        Z, labels, target = latent(kind.n_rows)
        if tags.input_tags.pairwise:
            Z = Z @ Z.T / 4
        positive = tags.input_tags.positive_only or "Chi2" in self.name
        X = values_of(kind, Z, positive)
        if self.name.startswith("Label"):
            return {"y": np.sort(X[:7, 0])[latent(kind.n_rows)[1] * 3]}
        y = labels
        if is_regressor(estimator) or self.name == "Pipeline":
            is_count = tags.target_tags.positive_only or not self.fits
            y = np.exp(target / 2).round() + 1 if is_count else target
            y = y.astype(int) if is_count else values_of(kind, y)
            y = y if tags.target_tags.single_output else np.c_[y, y[::-1]]
        data = {"X": X, "y": y}
        if has_fit_parameter(estimator, "sample_weight"):
            data["sample_weight"] = 1 + np.arange(kind.n_rows) % 3
        return data

    def fit(self, data, kind, method="fit"):
        estimator = build(self.name)
        # On unscaled columns L-BFGS does not converge, and magnifies rounding: with the
        # rows in another order, NumPy's own probabilities move by up to 0.7.
        is_lbfgs = getattr(estimator, "solver", None) == "lbfgs"
        if self.fits and is_lbfgs and kind.scale == "mixed":
            estimator.set_params(**_STEPS)
        weights = {k: v for k, v in data.items() if k == "sample_weight"}
        arrays = [v for k, v in data.items() if k not in weights]
        return getattr(estimator, method)(*arrays, **weights)

    def run(self, data, kind, fitted=None):
        """Return the results of each method, and the fitted attributes."""
        model = self.fit(data, kind) if fitted is None else fitted
        first = data.get("X", data["y"])
        results = {}
        for method in METHODS:
            if not hasattr(model, method) or (
                method in _ROUNDED and is_classifier(model)
            ):
                continue
            if self.fits or covers(model, method):
                targets = [data["y"]] if method == "score" else []
                results[method] = _dense(getattr(model, method)(first, *targets))
        if "kneighbors" in results:  # whose indices may tie
            results["kneighbors"] = results["kneighbors"][0]
        if not hasattr(model, "score"):
            results.pop("predict", None)
        if is_classifier(model) and not results:
            results["predict"] = model.predict(first)
        if self.fits:
            results |= self._of_fits(model, data, kind)
        # Repeated rows make a kernel singular, which in float32 gives only noise.
        is_singular = kind.dtype == "bool" and self.name.startswith("Nystroem")
        if self.fits and kind.scale == "plain" and "X" in data and not is_singular:
            results |= self._with_float32(model, data, kind)
        if self.name.startswith("LinearDiscriminant") and self.fits:
            for method in "transform", "fit_transform":  # the SVD picks the signs
                results[method] = abs(results[method])
        return results

    def _with_float32(self, model, data, kind):
        """Apply each of two models to the X of the other, which is float32."""
        names = "decision_function", "predict", "transform", "mahalanobis"
        method = next(name for name in names if hasattr(model, name))
        narrow = sdf.move_to(data["X"], host(data["X"]).astype("float32"))
        other = self.fit({**data, "X": narrow}, kind)
        return {
            "of float32": getattr(model, method)(narrow),
            "fitted on float32": getattr(other, method)(data["X"]),
        }

    def _of_fits(self, model, data, kind):
        results = _attributes(model)
        if hasattr(model, "fit_transform"):
            results["fit_transform"] = self.fit(data, kind, "fit_transform")
        if hasattr(model, "partial_fit"):
            again = build(self.name)
            more = {"classes": [0, 1, 2]} if is_classifier(again) else {}
            for rows in slice(None, 40), slice(40, None):
                again.partial_fit(**{k: v[rows, ...] for k, v in data.items()}, **more)
            method = "transform" if hasattr(again, "transform") else "predict_proba"
            results["partial_fit"] = getattr(again, method)(data["X"])
        return results


class AfterMove(Estimator):
    """An estimator after a step that moves X, which is float64 on the host."""

    def __str__(self):
        return f"MoveTo-{super().__str__()}"

    def run(self, data, kind, fitted=None, place=HOST):
        step = build(self.name) if fitted is None else fitted
        model = make_pipeline(sdf.MoveTo(place), step)
        X, y, results = data["X"], data["y"], {}
        if fitted is None:
            results = _attributes(model.fit(X, y)[-1])
        for method in METHODS:
            is_rounded = method in _ROUNDED and is_classifier(model)
            if hasattr(model, method) and not is_rounded:
                result = getattr(model, method)(X, *[y] * (method == "score"))
                results[method] = _dense(result)
        if not hasattr(model, "score"):
            results.pop("predict", None)
        if self.name.startswith("LinearDiscriminant") and "transform" in results:
            results["transform"] = abs(results["transform"])
        return results


def _dense(result):
    return result.toarray() if scipy.sparse.issparse(result) else result


def _attributes(model):
    state = dict(vars(model))
    if state.get("shrinkage_") in (0, 1):  # which scikit-learn may leave as an int
        state["shrinkage_"] = float(state["shrinkage_"])
    return {
        name: value
        for name, value in state.items()
        if name.endswith("_") and name[0] != "_" and name not in _UNCOMPARED
        if isinstance(value, float) or hasattr(value, "dtype")
    }


class Function:
    """A function of X and maybe Y, or a metric."""

    fits = True

    def __init__(self, name, **options):
        modules = pairwise, preprocessing, metrics
        self.function = next(getattr(m, name) for m in modules if hasattr(m, name))
        self.name, self.options = name, options
        self.parameters = inspect.signature(self.function).parameters

    def __str__(self):
        return "-".join(map(str, [self.name, *self.options.values()]))

    def is_quick(self, kind):
        return True

    def data(self, kind):
        Z = latent(kind.n_rows)[0]
        X = values_of(kind, Z, positive="chi2" in self.name)
        if self.name == "accuracy_score":
            labels, other = np.sort(X[:7, 0])[::3], latent(kind.n_rows)[1]
            X = labels[np.c_[other, np.where(Z[:, 0] > 1, 0, other)]]
            X = X[:, 0], X[:, 1]
        elif "y_true" in self.parameters:
            X = X, values_of(kind, Z + 0.3 * Z[::-1])
        elif "Y" in self.parameters:
            return {"X": X, "Y": X[:7].copy(), "few": X[:30].copy()}
        else:
            return {"X": X}
        weights = 1 + np.arange(kind.n_rows) % 3
        return {"y_true": X[0], "y_pred": X[1], "sample_weight": weights}

    def run(self, data, kind, fitted=None):
        call = functools.partial(self.function, **self.options)
        if "Y" in data:
            X, Y, few = data.values()
            floats = np.array(host(Y), dtype="float32")
            return {"X, Y": call(X, Y), "X": call(few), "X, float32": call(few, floats)}
        if "X" in data:
            return {"X": call(data["X"])}
        results = {"weighted": call(**data), "plain": call(*list(data.values())[:2])}
        if "multioutput" in self.parameters:
            results["raw_values"] = call(**data, multioutput="raw_values")
        return results


def _estimators():
    for name in dict.fromkeys([*catalogue.CASES, *_VARIANTS]):
        estimator = build(name)
        computes = traits_of(type(estimator)).kind is Kind.COMPUTES
        if name in _META or (computes and tags_of(estimator).array_api_support):
            yield Estimator(name, fits=True)
        follows_X = any(covers(estimator, method) for method in METHODS)
        if follows_X and name not in _VARIANTS:
            yield Estimator(name, fits=False)


_ESTIMATORS = list(_estimators())
SUBJECTS = [
    *_ESTIMATORS,
    *(AfterMove(e.name, e.fits) for e in _ESTIMATORS if not e.name.startswith("Label")),
    *map(Function, sorted(dispatch.FUNCTIONS_ON_DEVICE | dispatch.METRICS_ON_DEVICE)),
    Function("pairwise_distances", metric="l1"),
    Function("pairwise_distances", metric="chebyshev"),
    Function("pairwise_kernels", metric="rbf"),
    Function("normalize", norm="max", axis=0),
]
