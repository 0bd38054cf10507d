"""The fits that have a goal. Run as a module, it times scikit-learn-intelex on them.

That library needs an environment of its own, so this file imports none of ours.
"""

import json
import sys

import numpy as np
from sklearn import cluster, decomposition, linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from . import timing

ALPHAS = np.logspace(-3, 1, 20)
MAX_ROUNDS = 9
PAUSE = 0.3


def cases(scale, linear=linear_model, cluster=cluster):
    """Yield the name, the goal, the estimator, X and y of each fit."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((max(1000, int(1e5 * scale)), 100))
    y = X @ rng.standard_normal(100) + rng.standard_normal(len(X))
    lasso = GridSearchCV(linear_model.Lasso(), {"alpha": ALPHAS})
    ridge = make_pipeline(StandardScaler(), linear.Ridge())
    ridge = GridSearchCV(ridge, {"ridge__alpha": ALPHAS})
    kmeans = cluster.KMeans(50, max_iter=20, tol=0, random_state=0)
    for name, goal, model, share, dtype in [
        ("LinearRegression", 0.2, linear.LinearRegression(), 1, "float64"),
        ("TruncatedSVD(10)", 0.3, decomposition.TruncatedSVD(10), 1, "float64"),
        ("Ridge", 1.5, linear.Ridge(), 1, "float64"),
        ("20 alphas x 5 folds, Lasso", 0.25, lasso, 0.3, "float64"),
        ("20 x 5, a scaler and Ridge", 0.35, ridge, 0.2, "float64"),
        ("KMeans(50), 20 iterations", 1.5, kmeans, 0.5, "float32"),
    ]:
        rows = int(share * len(X))
        label = f"{name}, {rows:.0e} x 100 {dtype}"
        yield label, goal, model, X[:rows].astype(dtype, copy=False), y[:rows]


def fitter(model, X, y):
    return lambda: clone(model).fit(X, y)


def intelex_ratios(scale, rounds):
    """Return the time of each fit as a multiple of scikit-learn's, if it has one."""
    import sklearnex.cluster
    import sklearnex.linear_model

    theirs, ratios = cases(scale, sklearnex.linear_model, sklearnex.cluster), {}
    for (name, _, model, X, y), (*_, other, _, _) in zip(
        cases(scale), theirs, strict=True
    ):
        if "TruncatedSVD" not in name and "Lasso" not in name:  # which it lacks
            versions = {"hand": fitter(model, X, y), "peer": fitter(other, X, y)}
            work = timing.Work(name, None, versions, max_rounds=MAX_ROUNDS, pause=PAUSE)
            ratios[name] = timing.measure(work, rounds)["peer"]["ratio"]
    return ratios


if __name__ == "__main__":
    print(json.dumps(intelex_ratios(float(sys.argv[1]), int(sys.argv[2]))))
