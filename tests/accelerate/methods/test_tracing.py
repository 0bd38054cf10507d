"""Fitted models inside ``jit``, ``vmap``, ``grad``, ``export`` and ``compile``."""

import copy

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import RadiusNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler

import sklearn_device_follow as sdf

from .compare import assert_equal, in_numpy, run
from .models import LABELS, MODELS, TARGETS, X_TEST, X_TRAIN, calls, fitted

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning"
)
EXAMPLE, X = X_TRAIN[:5].astype("float32"), X_TEST.astype("float32")
HEAD = make_pipeline(StandardScaler(), PCA(3), Ridge())


def network(torch, function):
    class Network(torch.nn.Module):
        def forward(self, X):
            return function(X + 0)

    return Network()


def traced(tracer, function, X, example):
    """Trace a function with one input, and return its result for another."""
    if tracer.startswith("jax"):
        jax = pytest.importorskip("jax")
        by_row = jax.vmap(lambda row: function(row[None])[0])
        return (jax.jit(function) if tracer == "jax.jit" else by_row)(
            jax.numpy.array(X)
        )
    torch = pytest.importorskip("torch")
    X, example, module = (
        torch.asarray(X),
        torch.asarray(example),
        network(torch, function),
    )
    if tracer == "vmap":
        return torch.vmap(lambda row: function(row[None])[0])(X)
    if tracer == "jit.trace":
        return torch.jit.trace(module, example, check_trace=False)(X)
    if tracer == "export":
        shapes = ({0: torch.export.Dim.DYNAMIC},)
        return torch.export.export(module, (example,), dynamic_shapes=shapes).module()(
            X
        )
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    compiled(example)
    return compiled(X)


TRACERS = ["jax.jit", "jax.vmap", "vmap", "jit.trace", "export", "compile"]


@pytest.mark.parametrize("name", [name for name in MODELS if name != "KNNImputer()"])
def test_every_kernel_can_be_traced(name, torch):
    model = copy.deepcopy(fitted(name, "float32"))
    for method, rows in calls(model, X):
        if method in ("score", "kneighbors"):
            continue
        example, want = EXAMPLE[:, : rows.shape[1]], in_numpy(model, method, rows)
        for tracer in "jit.trace", "vmap":
            got = traced(tracer, lambda X, m=method: run(model, m, X), rows, example)
            assert_equal(got, want, sdf.placement_of(got), 3e-4)


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize(
    ("model", "method"), [(HEAD, "predict"), (LogisticRegression(), "predict")]
)
def test_the_first_call_and_a_later_real_one(tracer, model, method, follow, torch):
    model = clone(model).fit(X_TRAIN, 7 * LABELS)
    want, function = getattr(model, method)(X), follow(model)
    got = traced(tracer, lambda X: getattr(function, method)(X), X, EXAMPLE)
    np.testing.assert_allclose(np.asarray(got), want, atol=1e-4)
    later = getattr(function, method)(torch.asarray(X))
    assert type(later) is torch.Tensor
    np.testing.assert_allclose(later, want, atol=1e-4)


@pytest.mark.parametrize("tracer", TRACERS[:-1])
def test_a_step_on_the_host_raises(tracer, following):
    model = make_pipeline(PowerTransformer(), Ridge()).fit(X_TRAIN, TARGETS)
    with pytest.raises(
        sdf.DeviceTransferError, match="PowerTransformer.transform cannot"
    ):
        traced(tracer, lambda X: model.predict(X), X, EXAMPLE)


def slopes(model):
    return model.predict(np.eye(4)) - model.predict(np.zeros((1, 4)))


def test_a_method_that_ends_on_the_host(torch, switch):
    model = RadiusNeighborsRegressor(3).fit(X_TRAIN, TARGETS)
    with pytest.raises(sdf.DeviceTransferError, match="cannot be traced"):
        traced("jit.trace", lambda X: model.predict(X), X, EXAMPLE)
    with pytest.raises(sdf.DeviceTransferError, match="gradient of X is cut"):
        model.predict(torch.tensor(X, requires_grad=True))


def test_jax_grad(jax, switch):
    model = clone(HEAD).fit(X_TRAIN, TARGETS)
    gradient = jax.grad(lambda X: model.predict(X).sum())(jax.numpy.array(X))
    np.testing.assert_allclose(gradient[0], slopes(model), rtol=1e-4)


@pytest.mark.slow
def test_compiled_code_has_gradients_and_sees_a_refit(torch, switch):
    torch.compiler.reset()
    model = clone(HEAD)
    compiled = torch.compile(
        lambda X: model.predict(X), fullgraph=True, backend="aot_eager", dynamic=True
    )
    for y in TARGETS, -TARGETS:
        model.fit(X_TRAIN, y)
        rows = torch.tensor(X_TEST, requires_grad=True)
        compiled(rows).sum().backward()
        np.testing.assert_allclose(rows.grad[0], slopes(model))
    model.fit(X_TRAIN, np.c_[TARGETS, TARGETS])
    with pytest.raises(RuntimeError, match="another width"):
        compiled(rows)


@pytest.mark.slow
def test_compiled_code_gets_what_is_no_tensor(torch, switch):
    model = LogisticRegression().fit(X_TRAIN, np.array(["a", "b", "c"])[LABELS])
    got = torch.compile(lambda X: model.predict(2 * X), backend="eager")(
        torch.asarray(X)
    )
    np.testing.assert_array_equal(got, model.predict(2 * X))


def test_imputation_from_neighbours_must_see_what_is_missing(torch):
    model = fitted("KNNImputer()", "float32")
    with pytest.raises(NotImplementedError, match="which values of X are missing"):
        traced("vmap", lambda X: run(model, "transform", X), X, EXAMPLE)
