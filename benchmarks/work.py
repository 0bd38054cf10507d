"""The work that is timed. Each function yields rows, building its data when reached."""

import gc
import importlib.util
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

# The one private import in the project: it is what we are compared with.
from sklearn.utils._array_api import get_namespace_and_device
from sklearn.utils._array_api import move_to as their_move_to

import sklearn_device_follow as sdf
from sklearn_device_follow import move_to

from .timing import Version, Work

RNG = np.random.default_rng(0)
dispatch = partial(sdf.config_context, array_api_dispatch=True)
switch = partial(sdf.config_context, y_follows_X=True, host_fallback="raise")


def waiter(device):
    """Return a function that waits for a torch device to finish."""
    return partial(sdf.Placement("torch", device)._backend.synchronize, device)


def widest_float(device):
    """Return float64, or float32 on a device that lacks it."""
    return move_to(sdf.Placement("torch", device), 1.0).dtype


def uploader(device):
    """Return the hand-written upload of NumPy floats."""
    dtype = widest_float(device)
    return lambda array: torch.from_numpy(array).to(dtype).to(device)


def _move(name, goal, reference, value, by_hand, wait):
    def theirs():
        xp, _, device = get_namespace_and_device(reference)
        return their_move_to(value, xp=xp, device=device)

    versions = {
        "hand": by_hand,
        "ours": lambda: move_to(reference, value),
        "scikit-learn": Version(theirs, dispatch),
    }
    return Work(name, goal, versions, wait)


def small_moves(device):
    wait = waiter(device)
    a = RNG.random(100, dtype="float32")
    t = torch.as_tensor(a, device=device)
    X = t[:, None]
    yield _move("tensor already in place", 3, X, t, lambda: t.to(t.device), wait)
    yield _move(
        "100 values, NumPy to torch",
        3,
        X,
        a,
        lambda: torch.as_tensor(a, device=device),
        wait,
    )
    yield _move(
        "100 values, torch to NumPy", 3, a, t, lambda: t.detach().cpu().numpy(), wait
    )
    if importlib.util.find_spec("jax"):
        import jax

        j = jax.device_put(a)
        target = j.device
        yield _move(
            "100 values, NumPy to JAX",
            1.5,
            j,
            a,
            lambda: jax.device_put(a, target),
            wait,
        )
        wide = RNG.random(100)
        yield _move(
            "100 float64 values to JAX without x64",
            1.5,
            j,
            wide,
            lambda: jax.device_put(wide, target),
            wait,
        )


def large_moves(device, scale):
    wait, X = waiter(device), torch.ones(1, device=device)
    up = uploader(device)
    s = pd.Series(RNG.random(int(1e7 * scale)))
    yield _move(
        f"Series of {len(s):.0e} to torch",
        1.1,
        X,
        s,
        lambda: up(s.to_numpy(copy=True)),
        wait,
    )
    values = RNG.random(int(1e6 * scale)).tolist()
    yield _move(
        f"list of {len(values):.0e} to torch",
        1.1,
        X,
        values,
        lambda: up(np.asarray(values)),
        wait,
    )
    labels = string_labels(len(values))
    versions = {
        "hand": lambda: torch.from_numpy(np.unique(labels, return_inverse=True)[1]).to(
            device
        ),
        "ours": lambda: sdf.move_labels_to(X, labels),
    }
    yield Work(f"{len(labels):.0e} string labels", 0.1, versions, wait)
    few = string_labels(len(values), n_classes=3)
    versions = {
        "hand": lambda: torch.from_numpy(pd.factorize(few, sort=True)[0]).to(device),
        "ours": lambda: sdf.move_labels_to(X, few),
    }
    yield Work(
        f"{len(few):.0e} labels of 3 classes, against pandas", 1.1, versions, wait
    )


def string_labels(count, n_classes=100):
    """Return labels, each a string object of its own."""
    return np.array(
        [f"class {i}" for i in RNG.integers(n_classes, size=count).tolist()], object
    )


def host_calls():
    X, y = RNG.random((100, 10)), RNG.random(100)
    predict = partial(
        lambda model: model.predict(X),
        make_pipeline(StandardScaler(), Ridge()).fit(X, y),
    )
    versions = {
        "hand": predict,
        "ours": Version(predict, switch),
        "scikit-learn": Version(predict, dispatch),
    }
    yield Work("host predict, 100 x 10, switch on", 1.10, versions)

    @contextmanager
    def wrapper_alive():
        wrapper = sdf.FollowXTransformer(Ridge())
        yield wrapper

    versions = {"hand": predict, "ours": Version(predict, wrapper_alive)}
    yield Work("the same, switch off, an idle wrapper", None, versions)


def frame(rows, columns=100):
    """Return the README's kind of data: numbers, and one column of categories."""
    X = pd.DataFrame(RNG.random((rows, columns - 1))).add_prefix("x")
    y = X.to_numpy() @ RNG.random(columns - 1)
    X["kind"] = pd.Categorical(RNG.choice(["a", "b"], rows))
    return X, pd.Series(y), RNG.random(rows)


def _columns():
    return make_column_transformer(
        (OneHotEncoder(drop="first"), ["kind"]), remainder=StandardScaler()
    )


def followed_job(device, X, y, weights):
    model = make_pipeline(_columns(), sdf.MoveTo("torch", device), Ridge(solver="svd"))
    return model.fit(X, y, ridge__sample_weight=weights).predict(X)


def workflows(device, scale):
    wait, up = waiter(device), uploader(device)
    X, y, weights = frame(int(1e5 * scale))

    def job_by_hand():
        columns = _columns()
        Xt = up(columns.fit_transform(X))
        with dispatch():
            ridge = Ridge(solver="svd").fit(Xt, up(y.to_numpy(copy=True)), up(weights))
        Xt = up(columns.transform(X))
        with dispatch():
            return ridge.predict(Xt).cpu().numpy()

    job = partial(followed_job, device, X, y, weights)
    with switch():
        np.testing.assert_allclose(job(), job_by_hand(), rtol=1e-4)
    versions = {"hand": job_by_hand, "ours": Version(job, switch)}
    yield Work(f"README's pipeline, {len(X):.0e} x 100", 1.05, versions, wait)

    rows = int(2e4 * scale)
    features, target = up(RNG.random((rows, 100))), RNG.random(rows)
    model = make_pipeline(StandardScaler(), Ridge(solver="svd"))
    search = GridSearchCV(
        model,
        {"ridge__alpha": np.logspace(-2, 2, 10)},
        cv=KFold(5),
        error_score="raise",
    )
    versions = {
        "hand": Version(lambda: search.fit(features, up(target)), dispatch),
        "ours": Version(lambda: search.fit(features, target), switch),
    }
    yield Work(f"search, 5 folds x 10, {rows:.0e} x 100", 1.05, versions, wait)


def batches(device, scale):
    """Time a pipeline in batches against the same on all the rows at once."""
    rows = int(2e5 * scale)
    X, y = RNG.random((rows, 100)), RNG.random(rows)
    steps = sdf.MoveTo("torch", device), StandardScaler(), PCA(10), Ridge()
    model = make_pipeline(*steps)
    in_batches = partial(switch, working_memory=X.nbytes / 4 / 2**20)
    with switch():
        model.fit(X, y)
    for name, run in (
        ("fit", lambda: model.fit(X, y)),
        ("predict", lambda: model.predict(X)),
    ):
        versions = {"hand": Version(run, switch), "ours": Version(run, in_batches)}
        yield Work(
            f"{name} in batches, {rows:.0e} x 100", 1.3, versions, waiter(device), 7
        )


def one_row(device):
    wait, up = waiter(device), uploader(device)
    X, y = RNG.random((1000, 100)), RNG.random(1000)
    steps = StandardScaler(), Ridge(solver="svd")
    with dispatch():
        plain = clone(make_pipeline(*steps)).fit(up(X), up(y))
    row, alive = X[:1], []

    @contextmanager
    def wrapper_alive():  # only for our turn, since its patches would slow the other
        model = make_pipeline(sdf.MoveTo("torch", device), *steps)
        alive.append(sdf.FollowXTransformer(model).fit(X, y))
        yield
        alive.clear()
        gc.collect()

    versions = {
        "hand": Version(lambda: plain.predict(up(row)).cpu().numpy(), dispatch),
        "ours": Version(lambda: alive[0].predict(row), wrapper_alive),
    }
    yield Work("one row through MoveTo, a scaler and Ridge", 1.15, versions, wait)

    with wrapper_alive():
        exported = sdf.to_sklearn(alive[0])
    versions = {**versions, "hand": lambda: exported.predict(row)}
    yield Work("that row, against the exported model", None, versions, wait)


def off_host(device, scale):
    """The rows that mean something only when the device is not the host."""
    wait, X = waiter(device), torch.ones(1, device=device)
    a = RNG.random(int(2**26 * scale), dtype="float32")
    staged = (
        torch.from_numpy(a).pin_memory() if device.type == "cuda" else torch.tensor(a)
    )
    versions = {"hand": lambda: staged.to(device), "ours": lambda: move_to(X, a)}
    source = "pinned" if device.type == "cuda" else "pageable"
    yield Work(
        f"upload of {a.nbytes / 1e6:.0f} MB, against {source} memory",
        None,
        versions,
        wait,
    )

    features = RNG.random((int(1e5 * scale), int(1e3 * scale**0.5)), dtype="float32")
    y, on_device = features[:, 0].copy(), move_to(X, features)
    versions = {
        "hand": lambda: Ridge(solver="svd").fit(features, y),
        "ours": Version(
            lambda: float(Ridge(solver="svd").fit(on_device, y).intercept_), switch
        ),
    }
    yield Work(
        f"Ridge on {features.shape} float32, against NumPy", None, versions, wait
    )

    if device.type == "cuda" and importlib.util.find_spec("cupy"):
        import cupy

        other = cupy.empty(1)
        yield from _exchange("CuPy", cupy.from_dlpack, other, on_device, wait)
    elif importlib.util.find_spec("array_api_strict"):
        import array_api_strict as xp

        yield from _exchange(
            "array-api-strict",
            xp.from_dlpack,
            xp.empty(1),
            torch.from_numpy(features),
            wait,
        )


def _exchange(library, from_dlpack, other, tensor, wait):
    """Time a hand-over within one memory, once it is shown to copy nothing."""
    with sdf.record_transfers() as log:
        array = move_to(other, tensor)
        back = move_to(tensor, array)
    assert [transfer.route for transfer in log] == ["from_dlpack"] * 2
    assert back.data_ptr() == tensor.data_ptr()
    yield _move(
        f"torch to {library}", None, other, tensor, lambda: from_dlpack(tensor), wait
    )
    yield _move(
        f"{library} to torch",
        None,
        tensor,
        array,
        lambda: torch.from_dlpack(array),
        wait,
    )
