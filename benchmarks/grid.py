"""Time each covered estimator on a grid of shapes, offloaded with default settings.

A call that stays on the host is scikit-learn's own, so only those that go are timed.
"""

import time
import warnings
from functools import partial

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.utils import all_estimators, get_tags

import sklearn_device_follow as sdf
from sklearn_device_follow._accelerate._algorithms._specs import SPECS

# The rows and columns, and the number of targets, classes or clusters.
SHAPES = {
    "tall": (40_000, 40, 2),
    "tall, many": (20_000, 100, 30),
    "oblong": (5000, 400, 5),
    "square": (1500, 800, 3),
    "wide": (200, 8000, 3),
}
MOST_ROWS_IN_PAIRS = 2000  # for the models that compare all pairs of rows
_IN_PAIRS = "SV Kernel Agglom HDBSCAN KNN Neighbors Outlier DBSCAN Isomap TSNE Spectral"
_USES = "predict", "transform", "score_samples"


def _data(model, shape, dtype, scale):
    n_rows, n_columns, n_groups = shape
    name, rng = type(model).__name__, np.random.default_rng(0)
    if any(word in name for word in _IN_PAIRS.split()) and "SVD" not in name:
        n_rows = min(n_rows, MOST_ROWS_IN_PAIRS)
    n_rows = max(int(n_rows * scale), 3 * n_groups, 20)
    y = np.arange(n_rows) % n_groups
    X = (
        rng.normal(size=(n_rows, n_columns))
        + 0.2 * rng.normal(size=(n_groups, n_columns))[y]
    )
    if is_regressor(model):
        y = X[:, :n_groups] + rng.normal(size=(n_rows, n_groups))
        y = y if n_groups > 3 and get_tags(model).target_tags.multi_output else y[:, 0]
    if "Imputer" in name:
        X[rng.random(X.shape) < 0.05] = np.nan
    return X.astype(dtype), y


def _estimators(n_groups):
    for name, cls in all_estimators():
        if name in SPECS and not name.startswith(("RFE", "SelectFrom", "Sequential")):
            model = cls()
            if "n_clusters" in model.get_params():
                model.set_params(n_clusters=n_groups)
            yield model.set_params(kernel="rbf") if name == "KernelRidge" else model


def _seconds(run, block):
    times = []
    with block():
        while len(times) < 3 and sum(times) < 0.5:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
    return min(times)


def _goes(model, method, X, y, offloaded):
    with offloaded():
        (row, *_) = sdf.explain(model, X, y, method=method)
    return str(row.placement) != "numpy/cpu"


def ratios(device, scale):
    """Yield a header, and each call that goes to a device, the worst first."""
    warnings.simplefilter("ignore")
    places = ["offload/cpu"] * (device.type == "cpu") + [f"torch/{device}"]
    blocks = [partial(sdf.config_context, offload_to=place) for place in places]
    rows, n_calls = [], 0
    for label, model, method, X, y in _calls(scale):
        n_calls += 1
        goes = [_goes(model, method, X, y, block) for block in blocks]
        if not any(goes):
            continue
        run = partial(lambda model, *data: clone(model).fit(*data), model, X, y)
        if method != "fit":
            with blocks[0]():
                run = partial(getattr(run(), method), X)
        plain = _seconds(run, sdf.config_context)
        found = [
            g and _seconds(run, b) / plain for g, b in zip(goes, blocks, strict=True)
        ]
        name = f"{type(model).__name__}.{method}, {label}, {X.dtype}"
        cells = [f"{ratio:.2f}x" if ratio else "stays" for ratio in found]
        rows.append((max(found), [name, f"{plain:.3g} s", *cells]))
    yield [f"call: {len(rows)} of {n_calls} go", "scikit-learn", *places]
    yield from (cells for _, cells in sorted(rows, reverse=True))


def _calls(scale):
    """Yield each estimator's fit and first other method, for each shape."""
    dtypes = "float64", "float32", "float64", "float64", "float32"
    for (label, shape), dtype in zip(SHAPES.items(), dtypes, strict=True):
        for model in _estimators(shape[2]):
            X, y = _data(model, shape, dtype, scale)
            uses = [name for name in _USES if hasattr(model, name)]
            for method in "fit", *uses[:1]:
                yield label, model, method, X, y
