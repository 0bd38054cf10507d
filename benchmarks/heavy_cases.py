"""The jobs that people wait for. Run as a module, it times them with one library.

scikit-learn-intelex needs an environment of its own, so ours is imported only if asked.
"""

import importlib
import json
import sys
import time
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

GOALS = {
    "SVC.fit, 6,000 rows": 0.35,
    "SVC.predict, 10,000 rows": 0.2,
    "Search of SVC, 3 C x 2 gamma, 3,000 rows": 0.2,
    "Search of neighbours, 12 candidates, 8,000 rows": 0.2,
    "HDBSCAN, 6,000 rows": 0.15,
    "Ward, 6,000 rows": 0.3,
    "PCA(0.9), 500 x 20,000 float64": 0.3,
    "LogisticRegression, 40,000 rows": 1.0,
    "Search of LogisticRegression, 8 C, 40,000 rows": 1.0,
    "GaussianMixture(10), 20,000 x 64 float64": 1.0,
}
# It lacks the first three, and its PCA decomposes the covariance of all the columns.
NOT_IN_INTELEX = "HDBSCAN", "Ward", "GaussianMixture", "PCA"


def classes(n_rows, n_columns=384, distance=0.12, dtype="float32"):
    """Return rows in ten classes, which overlap at the default distance."""
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(10, n_columns)), rng.integers(10, size=n_rows)
    X = distance * centres[y] + rng.normal(size=(n_rows, n_columns))
    return X.astype(dtype), y


def jobs(scale=1.0):
    """Yield a function for each goal, which prepares its job and returns it."""
    from sklearn import cluster, decomposition, linear_model, mixture, neighbors, svm

    def fit(model, n_rows, **options):
        X, y = classes(max(100, int(scale * n_rows)), **options)
        return lambda: clone(model).fit(X, y)

    def predict():
        X, y = classes(max(200, int(scale * 16_000)))
        split = 3 * len(X) // 8
        model = svm.SVC().fit(X[:split], y[:split])
        return lambda: model.predict(X[split:])

    search = partial(GridSearchCV, cv=3)
    kernels = {"C": [0.3, 1, 10], "gamma": [1e-3, 3e-3]}
    votes = {"n_neighbors": [1, 3, 5, 9, 15, 25], "weights": ["uniform", "distance"]}
    logistic = linear_model.LogisticRegression()
    wide = {"n_columns": max(200, int(scale * 20_000)), "dtype": "float64"}
    narrow = {"n_columns": 64, "distance": 0.5, "dtype": "float64"}
    yield partial(fit, svm.SVC(), 6000)
    yield predict
    yield partial(fit, search(svm.SVC(), kernels), 3000)
    yield partial(fit, search(neighbors.KNeighborsClassifier(), votes), 8000)
    yield partial(fit, cluster.HDBSCAN(copy=True), 6000, distance=1)
    yield partial(fit, cluster.AgglomerativeClustering(10), 6000)
    yield partial(fit, decomposition.PCA(0.9), 500, **wide)
    yield partial(fit, logistic, 40_000)
    yield partial(fit, search(logistic, {"C": np.logspace(-4, 1, 8)}), 40_000)
    yield partial(fit, mixture.GaussianMixture(10, random_state=0), 20_000, **narrow)


def seconds(library, scale, only=""):
    """Return the time of each job: the best of three, or of those that 4 s allow."""
    if library == "intelex":
        importlib.import_module("sklearnex").patch_sklearn(verbose=False)
    elif library != "scikit-learn":
        importlib.import_module("sklearn_device_follow").set_config(offload_to=library)
    found = {}
    for name, prepare in zip(GOALS, jobs(scale), strict=True):
        if only in name and not (
            library == "intelex" and name.startswith(NOT_IN_INTELEX)
        ):
            run, times = prepare(), []
            while len(times) < 3 and sum(times) < 4:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            found[name] = min(times)
    return found


if __name__ == "__main__":
    print(json.dumps(seconds(sys.argv[1], float(sys.argv[2]), *sys.argv[3:])))
