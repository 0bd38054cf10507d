"""Each family's peak memory, offloaded to the CPU and plain, at two sizes.

Each figure comes from a process of its own: how far its resident size rose above what
it was with X in memory. That reads Linux's ``/proc``.
"""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.utils import all_estimators

import sklearn_device_follow as sdf

from .heavy_cases import classes

# A class, its parameters, the usual rows and columns, and the method that follows fit.
JOBS = [
    ("StandardScaler", {}, 20_000, 100, "transform"),
    ("LinearRegression", {}, 20_000, 100, "predict"),
    ("LassoCV", {}, 20_000, 100, "predict"),
    ("LogisticRegression", {}, 20_000, 100, "predict"),
    ("LinearDiscriminantAnalysis", {}, 20_000, 100, "predict"),
    ("GaussianNB", {}, 20_000, 100, "predict"),
    ("LedoitWolf", {}, 20_000, 100, "mahalanobis"),
    ("PCA", {"n_components": 0.9}, 100, 10_000, "transform"),
    ("KMeans", {"n_clusters": 20, "max_iter": 10}, 20_000, 100, "predict"),
    ("GaussianMixture", {"n_components": 5, "max_iter": 5}, 10_000, 32, "predict"),
    ("SVC", {}, 1500, 64, "predict"),
    ("SVR", {}, 1000, 64, "predict"),
    ("KernelRidge", {"kernel": "rbf"}, 600, 64, "predict"),
    ("KNeighborsClassifier", {}, 4000, 200, "predict"),
    ("DBSCAN", {"eps": 17.5}, 4000, 200, ""),
    ("KernelDensity", {"bandwidth": 5}, 800, 32, "score_samples"),
    ("KNNImputer", {}, 1000, 32, "transform"),
    ("HDBSCAN", {"copy": True}, 1000, 64, ""),
    ("AgglomerativeClustering", {}, 1000, 64, ""),
    ("SpectralClustering", {"affinity": "nearest_neighbors"}, 300, 64, ""),
]


def _megabytes(name):
    return (
        int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
        / 1e3
    )


def _peak(index, scale, device):
    name, parameters, n_rows, n_columns, method = JOBS[int(index)]
    model = dict(all_estimators())[name](**parameters)
    X, y = classes(max(int(n_rows * float(scale)), 50), n_columns, dtype="float64")
    if "Imputer" in name:
        X[np.random.default_rng(0).random(X.shape) < 0.02] = np.nan
    warnings.simplefilter("ignore")
    sdf.set_config(offload_to=device or None, offload_min_bytes=0)
    model.fit(X[:50], y[:50] % 2)  # which imports what the fit needs
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before = _megabytes("VmRSS")
    model.fit(X, y)
    if method:
        getattr(model, method)(X)
    return _megabytes("VmHWM") - before


def peaks(scale):
    """Yield a header, and each job's megabytes."""
    yield ["estimator", "X", "plain", "offloaded", "plain at 10x", "offloaded at 10x"]
    for index, (name, _, n_rows, n_columns, _) in enumerate(JOBS):
        commands = (
            [sys.executable, "-m", __spec__.name, str(index), str(size), device]
            for size in (scale, 10 * scale)
            for device in ("", "cpu")
        )
        root = Path(__file__).parents[1]
        found = (subprocess.check_output(c, cwd=root, text=True) for c in commands)
        yield [name, f"{int(n_rows * scale):,} x {n_columns:,}", *map(str.strip, found)]


if __name__ == "__main__":
    print(round(_peak(*sys.argv[1:])))
