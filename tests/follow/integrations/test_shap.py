"""SHAP reads fitted attributes with NumPy, and calls models with NumPy's arrays."""

import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import sklearn_device_follow as sdf
from tests.helpers import assert_same, classification

pytestmark = pytest.mark.slow

X, Y, _ = classification(n_classes=2)


@pytest.fixture
def shap():
    return pytest.importorskip("shap")


@pytest.mark.parametrize(
    "make", [lambda: Ridge(solver="svd"), lambda: LogisticRegression(tol=1e-10)]
)
def test_linear_explainer(make, shap, place, follow):
    expected = shap.LinearExplainer(make().fit(X, Y), X)(X[:5])
    with sdf.config_context(fitted_attributes="host"):
        model = follow(make()).fit(sdf.move_to(place, X), Y)
    found = shap.LinearExplainer(model, X)(X[:5])
    assert_same(found.values, expected.values, tol=1e-5)
    assert_same(found.base_values, expected.base_values, tol=1e-5)


def test_kernel_explainer(shap, place, follow):
    def explained(model):
        return shap.KernelExplainer(model.predict, X[:5]).shap_values(
            X[5:7], silent=True
        )

    model = follow(Ridge(solver="svd")).fit(sdf.move_to(place, X), Y)
    assert_same(explained(model), explained(Ridge(solver="svd").fit(X, Y)))
