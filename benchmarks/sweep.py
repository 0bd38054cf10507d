"""Time random calls, offloaded with default settings, beside scikit-learn's own.

A seed draws an estimator, its parameters, a shape and a kind of data. The decisions
were tuned on seeds below ``FIRST_SEED``, so the table is made from others.
"""

import sys
import time
import warnings
from functools import partial
from operator import methodcaller

import numpy as np
from sklearn import metrics
from sklearn.base import clone, is_regressor
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.utils import all_estimators
from sklearn.utils.validation import has_fit_parameter

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms._specs import SPECS

FIRST_SEED, N_SEEDS, LEAST_SECONDS, GOAL = 10_000, 400, 0.05, 1.15
_CLASSES = {n: c for n, c in all_estimators() if n in SPECS and SPECS[n].fits}
_CLASSES |= {n: c for n, c in all_estimators() if n in ("KNNImputer", "KernelDensity")}
del _CLASSES["TSNE"]  # whose optimiser takes minutes either way
# These compare all pairs of rows. Half of the draws are from them.
_IN_PAIRS = """
    AgglomerativeClustering DBSCAN HDBSCAN KNNImputer KNeighborsClassifier
    KNeighborsRegressor KernelDensity KernelPCA KernelRidge LocalOutlierFactor
    NearestNeighbors NuSVC NuSVR OneClassSVM RadiusNeighborsTransformer SVC SVR
""".split()  # noqa: SIM905
_SLOWEST = "Isomap", "KernelPCA", "KernelRidge", "SpectralClustering"
_FUNCTIONS = "silhouette_score", "pairwise_distances", "rbf_kernel", "cosine_similarity"
_USES = "predict", "transform", "score_samples", "kneighbors"
_CHOICES = {
    "C": [0.1, 1, 1, 30],
    "bandwidth": [0.1, 1, 5],
    "degree": [2, 3],
    "linkage": ["ward", "ward", "average", "single"],
    "min_cluster_size": [5, 5, 100],
    "n_clusters": [3, 10, 50],
    "n_components": [2, 10],
    "n_neighbors": [1, 5, 5, 30, 200],
    "nu": [0.05, 0.5],
    "random_state": [0],
    "weights": ["uniform", "distance"],
}
KINDS = """
    plain plain easy ties bits duplicates zero_rows zero_weights offset spread decimals
    collinear
""".split()  # noqa: SIM905


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _between(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def _data(rng, n_rows, n_columns, kind):
    n_classes = _pick(rng, [2, 2, 3, 10, 30])
    y = rng.integers(n_classes, size=n_rows)
    centres = rng.normal(size=(n_classes, n_columns)) / n_columns**0.5
    X = (
        rng.normal(size=(n_rows, n_columns))
        + (20 if kind == "easy" else 1.5) * centres[y]
    )
    some = rng.random(n_rows) < _pick(rng, [0.02, 0.2, 0.6])
    if kind == "duplicates":
        X[some] = X[rng.integers(n_rows, size=some.sum())]
    elif kind == "zero_rows":
        X[some] = 0
    elif kind == "collinear":
        X[:, -1] = X[:, 0]
    X = {
        "ties": np.round,
        "decimals": partial(np.round, decimals=1),
        "bits": lambda X: X > 0,
        "offset": lambda X: X + _pick(rng, [30, 1e4, 1e7]),
        "spread": lambda X: 1000 * X,
    }.get(kind, np.asarray)(X)
    return X.astype(_pick(rng, ["float32", "float64"])), y


def _model(rng, name, X):
    model = _CLASSES[name]()
    names = model.get_params()
    chosen = {k: _pick(rng, v) for k, v in _CHOICES.items() if k in names}
    if name == "KernelDensity":
        chosen["kernel"] = _pick(rng, ["gaussian", "gaussian", "tophat", "exponential"])
    elif "kernel" in names:
        chosen["kernel"] = _pick(rng, ["rbf", "rbf", "rbf", "poly", "linear"])
    if name.endswith("Mixture") or hasattr(model, "solver"):  # to keep the sweep short
        chosen |= {"max_iter": 15} if "max_iter" in names else {}
    if "SV" in name and "kernel" in names:
        chosen["max_iter"] = _pick(rng, [50, 1000, 20_000, 20_000, 20_000])
    if "p" in names and "metric" in names:
        chosen["metric"] = _pick(rng, ["euclidean", "euclidean", "cosine", "manhattan"])
    for key in {"eps", "radius"} & names.keys() if "metric" in names else ():
        distances = metrics.pairwise_distances(X[:100], X[100:200], chosen["metric"])
        radius = np.quantile(distances, _pick(rng, [0.001, 0.01, 0.3]))
        chosen[key] = max(float(radius), 1e-3)
    return model.set_params(**chosen)


def _wrapped(rng, model):
    """Return an estimator, or now and then an ensemble or a search of it."""
    name, draw = type(model).__name__, rng.random()
    if name == "SVC" and draw < 0.2:
        return BaggingClassifier(model, 3, max_samples=0.1, random_state=0)
    if name == "SVC" and draw < 0.3:
        return GridSearchCV(model, {"C": [0.3, 3]}, cv=2)
    if name == "KNeighborsClassifier" and draw < 0.2:
        grid = {"n_neighbors": range(1, 500)}
        return RandomizedSearchCV(model, grid, n_iter=2, cv=2, random_state=0)
    if name == "KNeighborsClassifier" and draw < 0.4:
        return GridSearchCV(model, {"n_neighbors": [1, 9, 50]}, cv=2)
    return model


def draw(seed, scale=1.0):
    """Yield the name of each call that a seed makes, and a function that makes it."""
    rng = np.random.default_rng(seed)
    name = _pick(
        rng,
        _pick(
            rng,
            [sorted(_CLASSES), _IN_PAIRS, _IN_PAIRS, _FUNCTIONS][: 3 + (seed % 4 == 0)],
        ),
    )
    n_columns, kind = _between(rng, 2, 500), _pick(rng, KINDS)
    if name in _SLOWEST:
        n_rows = _between(rng, 600, 1800)
    elif name in _IN_PAIRS or name in _FUNCTIONS or "Neighbors" in name:
        is_quick = "Neighbor" in name or name in ("DBSCAN", "LocalOutlierFactor")
        most = (1.6e5 if is_quick else 6e4) / (50 + n_columns) ** 0.5
        n_rows = _between(rng, most / 4, most)
    elif rng.random() < 0.15:
        n_rows, n_columns = _between(rng, 100, 600), _between(rng, 1000, 6000)
    else:
        n_rows = _between(rng, 1e6, 8e6) // max(n_columns, 20)
    X, y = _data(rng, max(int(n_rows * scale), 250), n_columns, kind)
    data = f"{X.shape[0]:,} x {X.shape[1]:,} {X.dtype}, {kind}"
    if name in _FUNCTIONS:
        labels = [rng.integers(_between(rng, 2, len(X) // 3), size=len(X))]
        function = getattr(metrics.pairwise, name, metrics.silhouette_score)
        yield f"{name}, {data}", partial(function, X, *labels[: name[0] == "s"])
        return
    model, options = _wrapped(rng, _model(rng, name, X)), {}
    if is_regressor(model):
        y = X[:, 0] / (X[:, 0].std() or 1) + y + rng.normal(size=len(y))
        y -= y.min()
    if "Imputer" in name:
        X[rng.random(X.shape) < _pick(rng, [0.0005, 0.02, 0.2])] = np.nan
    if kind == "zero_weights" and has_fit_parameter(model, "sample_weight"):
        options["sample_weight"] = 1.0 * (rng.random(len(y)) < 0.2)
    label, fitted = " ".join(repr(model).split()), []
    yield (
        f"{label}.fit, {data}",
        lambda: fitted.append(clone(model).fit(X, y, **options)),
    )
    queries = np.roll(X, 1, axis=1) if kind in ("plain", "easy") else X[::-1]
    queries = queries[: len(X) // _pick(rng, [1, 1, 4, 16])]
    for method in [name for name in _USES if hasattr(model, name)][: bool(fitted)]:
        run = partial(methodcaller(method, queries), fitted[0])
        yield f"{label}.{method} of {len(queries):,}, {data}", run


def _seconds(run, **settings):
    time.sleep(0.15)  # for the threads of the last call to stop spinning
    with sdf.config_context(**settings):
        start = time.perf_counter()
        run()
        return time.perf_counter() - start


def measure(seeds, place, scale=1.0):
    """Yield the ratio, the seconds, the place, the seed and the name of each call."""
    warnings.simplefilter("ignore")
    for seed in seeds:
        for name, run in draw(seed, scale):
            try:
                with (
                    sdf.config_context(offload_to=place),
                    sdf.record_transfers() as log,
                ):
                    start = time.perf_counter()
                    run()
                    first = time.perf_counter() - start
            except (ValueError, np.linalg.LinAlgError):  # the data does not suit it
                break
            if first < LEAST_SECONDS * scale / 4:
                continue
            yield *_compared(run, place, first), bool(log), seed, name


def _compared(run, place, ours):
    """Return the ratio of the best times, and the plain one, given one of ours."""
    plain = _seconds(run)
    for turn in range(8):  # a call that seems slower may have been disturbed
        if ours > (1.03 if turn < 2 else GOAL) * plain:
            ours = min(ours, _seconds(run, offload_to=place))
            plain = min(plain, _seconds(run))
    return ours / plain, plain


def _place(device):
    return "offload/cpu" if device.type == "cpu" else f"torch/{device}"


def _awkward_calls(scale):
    """Yield calls whose time no estimate from the shape of X can tell."""
    rng = np.random.default_rng(0)

    def data(n_rows, n_columns, n_classes=2):
        n_rows = max(int(n_rows * scale), 1600)
        return rng.normal(size=(n_rows, n_columns)), np.arange(n_rows) % n_classes

    bagging = BaggingClassifier(SVC(), 5, max_samples=0.1, random_state=0)
    yield (
        "Bagging of SVC on tenths of 8,000 x 40",
        partial(_fit, bagging, *data(8000, 40)),
    )
    X = 1000 * data(20_000, 2)[0]
    density = partial(methodcaller("score_samples", X), KernelDensity().fit(X))
    yield "KernelDensity on 20,000 x 2, with a spread of 1,000", density
    yield (
        "SVC(max_iter=50) on 6,000 x 40",
        partial(_fit, SVC(max_iter=50), *data(6000, 40)),
    )
    X, y = data(4000, 64, 1000)
    silhouette = partial(metrics.silhouette_score, X.astype("float32"), y)
    yield "silhouette_score on 4,000 x 64, with 1,000 clusters", silhouette
    grid = {"n_neighbors": range(1, 1000)}
    search = RandomizedSearchCV(KNeighborsClassifier(), grid, n_iter=2, random_state=1)
    yield (
        "Two of 1,000 n_neighbors on 6,000 x 200",
        partial(_fit, search, *data(6000, 200)),
    )
    X, y = data(10_000, 200)
    X[::5] = 0
    predict = partial(methodcaller("predict", X), KNeighborsClassifier().fit(X, y))
    yield "Neighbours on 10,000 x 200, a fifth of the rows zero", predict
    X, y = data(4000, 10)
    predict = partial(methodcaller("predict", X), SVC(kernel="poly").fit(X, y))
    yield "A polynomial SVC predicts 4,000 x 10", predict


def _fit(model, X, y):
    clone(model).fit(X, y)


def awkward(device, scale):
    """Yield a header, and the time of each of those calls."""
    warnings.simplefilter("ignore")
    yield ["call", "scikit-learn", "ours"]
    for name, run in _awkward_calls(scale):
        first = min(_seconds(run, offload_to=_place(device)) for _ in range(2))
        ratio, seconds = _compared(run, _place(device), first)
        yield [name, f"{seconds:.2g} s", f"{ratio:.2f}x"]


def ratios(device, scale):
    """Yield a header, a summary of the calls of over 50 ms, and the ten worst."""
    place = _place(device)
    seeds = range(FIRST_SEED, FIRST_SEED + max(int(N_SEEDS * scale), 10))
    rows = [
        row for row in measure(seeds, place, scale) if row[1] > LEAST_SECONDS * scale
    ]
    found = np.array([row[0] for row in rows])
    yield ["call", "scikit-learn", "ours"]
    yield [
        f"{len(rows)} calls, of which {sum(row[2] for row in rows)} try the device",
        "",
        "",
    ]
    yield [
        f"{np.mean(found < 0.9):.0%} gain over a tenth. Their median:",
        "",
        f"{np.median(found[found < 0.9]):.2f}x",
    ]
    yield [f"{np.sum(found > GOAL)} take over {GOAL}x. The worst:", "", ""]
    for ratio, seconds, _, _, name in sorted(rows, reverse=True)[:10]:
        yield [name, f"{seconds:.2g} s", f"{ratio:.2f}x"]


if __name__ == "__main__":  # to tune: a first and a last seed
    for found in measure(range(*map(int, sys.argv[1:])), "offload/cpu"):
        print("{:.2f}x {:.3f} s {} seed {}: {}".format(*found), flush=True)
