"""The models whose pickles are kept, one file for each release and scikit-learn.

To freeze a release, copy this folder into a checkout of it, and run there::

    python -m tests.compatibility.models RELEASE
"""

import gzip
import pickle
import sys
from pathlib import Path

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import sklearn_device_follow as sdf
from tests.helpers import classification, need

FOLDER = Path(__file__).parent / "pickles"
SKLEARN = ".".join(sklearn.__version__.split(".")[:2])
X, CODES, _ = classification(n_samples=30)
NAMES = np.array(["owl", "cat", "elk"])[CODES]


class Nearest(ClassifierMixin, BaseEstimator):
    """Keeps y itself, and answers from it rather than from classes_."""

    def fit(self, X, y):
        self.classes_ = sdf.placement_of(y).xp.unique_values(y)
        self.X_, self.y_ = X, y
        return self

    def predict(self, X):
        xp = sdf.placement_of(X).xp
        distances = xp.sum((X[:, None, :] - self.X_[None, :, :]) ** 2, axis=2)
        return xp.take(self.y_, xp.argmin(distances, axis=1))


class OwnPredict(LogisticRegression):
    def predict(self, X):
        return super().predict(X)


class Boosted(AdaBoostClassifier):
    pass


def _moved(*steps, namespace="array_api_strict", device="device1"):
    return make_pipeline(sdf.MoveTo(namespace, device), *steps)


# Each name has a function that makes the model, and its y.
MODELS = {
    "wrapper": (
        lambda: sdf.FollowXTransformer(_moved(StandardScaler(), Ridge(solver="svd"))),
        CODES,
    ),
    "wrapper on torch": (
        lambda: sdf.FollowXTransformer(
            _moved(LogisticRegression(), namespace="torch", device="cpu"), output="host"
        ),
        NAMES,
    ),
    "search": (
        lambda: GridSearchCV(_moved(Ridge(solver="svd")), {"ridge__alpha": [1, 9]}),
        CODES,
    ),
    "labels as codes": (lambda: _moved(LinearDiscriminantAnalysis()), NAMES),
    "labels as values": (lambda: _moved(GaussianNB()), CODES * 2 - 1),
    "GLM": (lambda: _moved(PoissonRegressor()), CODES),
    "fallback": (lambda: _moved(Lasso(0.1)), CODES),
    "third party": (lambda: _moved(Nearest()), NAMES),
    "subclass": (lambda: _moved(OwnPredict()), NAMES),
    "subclass on JAX": (
        lambda: _moved(
            Boosted(n_estimators=3, random_state=0), namespace="jax", device="cpu:0"
        ),
        NAMES,
    ),
    "wrapper without float64": (
        lambda: sdf.FollowXTransformer(
            _moved(StandardScaler(), KMeans(3, random_state=0), device="no_float64")
        ),
        CODES,
    ),
    "wrapper of a search": (
        lambda: sdf.FollowXTransformer(
            GridSearchCV(_moved(Ridge(solver="svd")), {"ridge__alpha": [1, 9]})
        ),
        CODES,
    ),
    "attributes on the host": (lambda: _moved(StandardScaler(), GaussianNB()), NAMES),
    "rows on the device": (lambda: _moved(KNeighborsClassifier(3)), NAMES),
    "wrapper of a kernel machine": (
        lambda: sdf.FollowXTransformer(_moved(StandardScaler(), SVC())),
        NAMES,
    ),
}


def freeze(release):
    stored = {"placement": pickle.dumps(need("strict-device1"))}
    with sdf.config_context(y_follows_X=True, host_fallback="allow"):
        for name, (make, y) in MODELS.items():
            where = "host" if name == "attributes on the host" else "device"
            with sdf.config_context(fitted_attributes=where):
                model = make().fit(X, y)
            stored[name] = pickle.dumps((model, model.predict(X)))
    path = FOLDER / f"{release}-sklearn-{SKLEARN}.pkl.gz"
    path.write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))


if __name__ == "__main__":
    from tests.compatibility import models  # so that the classes have their usual name

    models.freeze(sys.argv[1])
