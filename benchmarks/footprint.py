"""The bytes that cross to and from a device, and the most that are held on it."""

import gc
import tracemalloc

from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import SimulatedAccelerator, get_device

from . import crossings
from .work import RNG, switch


def following():
    return sdf.config_context(y_follows_X=True, host_fallback="allow")


def _ridge(*steps):
    return make_pipeline(*steps, Ridge(solver="svd"))


def bytes_crossed(scale):
    """Yield a header, and each workflow's transfers as a multiple of X's bytes."""
    w = crossings.setting(
        get_device("strict-device1"), rows=max(100, int(2000 * scale))
    )
    yield ["work", "bytes / X's", "goal"]
    for name, (goal, _) in crossings.CASES.items():
        with following():
            ratio = crossings.crossed(name, w)[1]
        verdict = (
            "" if goal is None else f"{goal} {'met' if ratio <= goal else 'missed'}"
        )
        yield [name, f"{ratio:.3g}", verdict]


def device_memory(scale):
    """Yield a header, and each fit and prediction's peak as a multiple of X's bytes."""
    place, rows = get_device("sim-0"), max(100, int(2000 * scale))
    cases = {
        "Ridge": _ridge(),
        "StandardScaler, PCA, Ridge": _ridge(
            StandardScaler(), PCA(10, svd_solver="full")
        ),
        "a slice by FunctionTransformer, Ridge": _ridge(
            FunctionTransformer(lambda X: X[:, :3])
        ),
        "search, 10 x 5": GridSearchCV(_ridge(StandardScaler()), crossings.GRID),
        "nearest neighbours": KNeighborsRegressor(algorithm="brute"),
    }
    yield ["fit and predict", f"peak / X, {rows:.0e}", f"peak / X, {10 * rows:.0e}"]
    for name, model in cases.items():
        peaks = []
        for count in rows, 10 * rows:
            X, y = sdf.move_to(place, RNG.random((count, 100))), RNG.random(count)
            gc.collect()
            with following(), SimulatedAccelerator() as sim:
                model.fit(X, y).predict(X)
            peaks.append(f"{sim.peak_memory / X.nbytes:.3g}")
        yield [name, *peaks]


def _streamed(place):
    """Return the workflows for a host X that the device cannot hold."""
    move = sdf.MoveTo(place)
    return {
        "StandardScaler, PCA, Ridge": make_pipeline(
            move, StandardScaler(), PCA(10), Ridge()
        ),
        "Nystroem(200), Ridge": make_pipeline(
            move, Nystroem(gamma=0.01, n_components=200, random_state=0), Ridge()
        ),
        "KMeans, 3 iterations": make_pipeline(
            move, KMeans(8, init="random", n_init=1, max_iter=3, random_state=0)
        ),
    }


def large_data(scale):
    """Yield a header, and the peak MB on each side for an X too large to upload."""
    place, rows = get_device("sim-0"), max(2000, int(20_000 * scale))
    sizes = rows, 10 * rows
    yield [
        "fit and predict",
        *(f"{side}, {n:.0e}" for side in ("device", "host") for n in sizes),
    ]
    for name, model in _streamed(place).items():
        on_device, on_host = [], []
        with switch():  # so that what the first call imports is not counted
            model.fit(RNG.random((1000, 100)), RNG.random(1000))
        for count in sizes:
            X, y = RNG.random((count, 100)), RNG.random(count)
            gc.collect()
            tracemalloc.start()
            with switch(), SimulatedAccelerator(memory_limit=rows * 800 / 4) as sim:
                model.fit(X, y).predict(X)
            on_host.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
            on_device.append(sim.peak_memory)
        yield [name, *(f"{peak / 1e6:.1f}" for peak in on_device + on_host)]


TABLES = {
    "bytes": bytes_crossed,
    "device_memory": device_memory,
    "large_data": large_data,
}
