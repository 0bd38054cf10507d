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

# Each goal is a multiple of intelex's time, or of scikit-learn's where it has none.
GOALS = {
    "SVC.fit, 6,000 rows": 0.55,
    "SVC.fit, 30,000 rows": 1.0,
    "SVC.predict, 20,000 rows": 0.3,
    "Search of SVC, 3 C x 2 gamma, 3,000 rows": 0.5,
    "Search of neighbours, 12 candidates, 8,000 rows": 0.4,
    "Neighbours of 5,000 among 35,000": 1.1,
    "DBSCAN(25), 15,000 rows": 0.8,
    "KMeans(50), 20 iterations, 40,000 rows": 2.0,
    "HDBSCAN, 6,000 rows": 0.15,
    "Ward, 6,000 rows": 0.3,
    "PCA(0.9), 500 x 20,000 float64": 0.3,
}
# intelex lacks the first two, and its PCA decomposes the covariance of all the columns.
# scikit-learn takes minutes for the large SVC.
SKIPPED = {"intelex": ("HDBSCAN", "Ward", "PCA"), "scikit-learn": "SVC.fit, 30,000"}


def classes(n_rows, n_columns=384, distance=0.12, dtype="float32"):
    """Return rows in ten classes, which overlap at the default distance."""
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(10, n_columns)), rng.integers(10, size=n_rows)
    X = distance * centres[y] + rng.normal(size=(n_rows, n_columns))
    return X.astype(dtype), y


def jobs(scale=1.0):
    """Yield a function for each goal, which prepares its job and returns it."""
    from sklearn import cluster, decomposition, neighbors, svm

    def fit(model, n_rows, **options):
        X, y = classes(max(100, int(scale * n_rows)), **options)
        return lambda: clone(model).fit(X, y)

    def use(model, method, n_train, n_test):
        X, y = classes(max(200, int(scale * (n_train + n_test))))
        split = n_train * len(X) // (n_train + n_test)
        model.fit(X[:split], y[:split])
        return lambda: getattr(model, method)(X[split:])

    search = partial(GridSearchCV, cv=3)
    kernels = {"C": [0.3, 1, 10], "gamma": [1e-3, 3e-3]}
    votes = {"n_neighbors": [1, 3, 5, 9, 15, 25], "weights": ["uniform", "distance"]}
    wide = {"n_columns": max(200, int(scale * 20_000)), "dtype": "float64"}
    yield partial(fit, svm.SVC(), 6000)
    yield partial(fit, svm.SVC(), 30_000)
    yield partial(use, svm.SVC(), "predict", 3000, 20_000)
    yield partial(fit, search(svm.SVC(), kernels), 3000)
    yield partial(fit, search(neighbors.KNeighborsClassifier(), votes), 8000)
    yield partial(use, neighbors.NearestNeighbors(), "kneighbors", 35_000, 5000)
    yield partial(fit, cluster.DBSCAN(25), 15_000)
    yield partial(fit, cluster.KMeans(50, max_iter=20, random_state=0), 40_000)
    yield partial(fit, cluster.HDBSCAN(copy=True), 6000, distance=1)
    yield partial(fit, cluster.AgglomerativeClustering(10), 6000)
    yield partial(fit, decomposition.PCA(0.9), 500, **wide)


def seconds(library, scale, only=""):
    """Return the time of each job: the best of three, or of those that 4 s allow."""
    if library == "intelex":
        importlib.import_module("sklearnex").patch_sklearn(verbose=False)
    elif library != "scikit-learn":
        importlib.import_module("sklearn_device_follow").set_config(offload_to=library)
    found = {}
    for name, prepare in zip(GOALS, jobs(scale), strict=True):
        if only in name and not name.startswith(SKIPPED.get(library, ())):
            run, times = prepare(), []
            while len(times) < 3 and sum(times) < 4:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            found[name] = min(times)
    return found


if __name__ == "__main__":
    print(json.dumps(seconds(sys.argv[1], float(sys.argv[2]), *sys.argv[3:])))
