"""Mocks, trackers and the modes of array libraries work as they do without us."""

import inspect
from unittest import mock

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import resample

import sklearn_device_follow as sdf
from tests.helpers import (
    assert_same,
    classification,
    host,
    need,
    needs_accelerator,
    run_python,
)

X, y, _ = classification()


@pytest.fixture(params=["switch", "offloading", "an idle wrapper"])
def patched(request):
    settings = {
        "switch": {"y_follows_X": True},
        "offloading": {"offload_to": "cpu", "offload_min_bytes": 0},
    }.get(request.param)
    wrapper = None if settings else sdf.FollowXTransformer(Ridge())
    with sdf.config_context(**settings or {}):
        yield wrapper


@pytest.mark.parametrize("name", ["fit", "predict", "score"])
def test_a_method_with_autospec_gets_self(name, patched):
    model, arguments = Ridge(), (X, y)[: 1 + (name != "predict")]
    with mock.patch.object(Ridge, name, autospec=True) as method:
        getattr(model, name)(*arguments)
    method.assert_called_once_with(model, *arguments)
    assert Ridge().fit(X, y).score(X, y) > 0


def test_an_instance_with_autospec_has_the_signatures(patched):
    model = mock.create_autospec(Ridge, instance=True)
    model.fit(X, y)
    model.fit.assert_called_once_with(X, y)
    with pytest.raises(TypeError, match="missing a required argument: 'y'"):
        model.fit(X)


def test_a_class_holds_what_a_lookup_gives(patched):
    assert inspect.getattr_static(Ridge, "fit") == Ridge.fit
    assert inspect.isfunction(inspect.getattr_static(Ridge, "fit"))
    assert inspect.getattr_static(Pipeline, "predict").check


def test_a_spy_under_our_patch_gets_the_callers_X():
    fit, shapes = Lasso.fit, []

    def spy(self, X, y):
        shapes.append(X.shape)
        return fit(self, X, y)

    with mock.patch.object(Lasso, "fit", spy):
        with sdf.config_context(offload_to="cpu", offload_min_bytes=0):
            Lasso().fit(X, y)
    assert shapes == [X.shape]


@pytest.mark.parametrize("ours_first", [True, False])
def test_mlflow_logs_a_fit(ours_first, tmp_path):
    pytest.importorskip("mlflow")
    steps = [
        "sdf.set_config(offload_to='cpu', offload_min_bytes=0)",
        "mlflow.sklearn.autolog(log_models=False)",
    ][:: 1 if ours_first else -1]
    source = f"""
        import os, sys
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        import mlflow, sklearn_device_follow as sdf
        from sklearn.datasets import load_diabetes
        from sklearn.linear_model import Ridge

        X, y = load_diabetes(return_X_y=True)
        mlflow.set_tracking_uri(sys.argv[1])
        {"; ".join(steps)}
        Ridge(alpha=2).fit(X, y)
        data = mlflow.last_active_run().data
        print(data.params["alpha"], data.metrics["training_score"])
    """
    alpha, score = run_python(source, (tmp_path / "runs").as_uri()).split()
    data = load_diabetes(return_X_y=True)
    assert alpha == "2"
    assert float(score) == pytest.approx(Ridge(alpha=2).fit(*data).score(*data))


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_rows_of_unsigned_tensors_are_selected(dtype, torch, switch):
    labels = np.iinfo(dtype).max - y.astype(dtype)
    for select in train_test_split, resample:
        found = select(torch.asarray(X), torch.asarray(labels), random_state=0)
        np.testing.assert_array_equal(
            host(found[-1]), select(X, labels, random_state=0)[-1]
        )
        assert found[-1].dtype == getattr(torch, dtype)


@needs_accelerator
@pytest.mark.parametrize(
    "last", [Ridge(), LogisticRegression(), KNeighborsClassifier()], ids=repr
)
def test_jax_may_forbid_promotion(last, jax, switch):
    model = make_pipeline(StandardScaler(), last)
    rows = sdf.move_to(need("jax-cpu0"), X.astype("float32"))
    expected = model.fit(X.astype("float32"), y).predict(X.astype("float32"))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        model.fit(rows, y)
        assert_same(model.predict(rows), expected, tol=1e-4)
        assert_same(jax.jit(model.predict)(rows), expected, tol=1e-4)


@needs_accelerator
def test_two_subclasses_of_tensor_mix(torch, switch):
    first, second = (type(name, (torch.Tensor,), {}) for name in "AB")
    rows = torch.asarray(X)
    model = KNeighborsClassifier().fit(rows.as_subclass(first), y)
    expected = KNeighborsClassifier().fit(X, y).predict(X)
    assert_same(model.predict(rows.as_subclass(second)), expected)
