"""An exported model goes through skops, and through ONNX."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_device_follow as sdf
from tests.helpers import assert_same, classification

pytestmark = pytest.mark.slow

X, CODES, _ = classification()
NAMES = np.array(["owl", "cat", "elk"])[CODES]
FRAME = pd.DataFrame(X, columns=list("abcde"))
CASES = [
    (X, {}),
    (FRAME, {}),
    (FRAME, {"dtype": "float32"}),
    (scipy.sparse.csr_array(X), {"dtype": "float32", "densify": True}),
]


def wrapper(place, **options):
    steps = sdf.MoveTo(place, **options), StandardScaler(), LogisticRegression()
    return sdf.FollowXTransformer(make_pipeline(*steps))


@pytest.mark.parametrize(("data", "options"), CASES)
def test_skops_needs_no_trusted_types(data, options, place):
    skops = pytest.importorskip("skops.io")
    model = wrapper(place, **options).fit(data, NAMES)
    loaded = skops.loads(skops.dumps(sdf.to_sklearn(model)))
    assert_same(loaded.predict_proba(data), model.predict_proba(data))
    assert_same(loaded.predict(data), model.predict(data))


@pytest.mark.parametrize("searched", [False, True])
@pytest.mark.parametrize(("data", "options"), CASES)
def test_onnx(data, options, searched, place):
    skl2onnx = pytest.importorskip(
        "skl2onnx",
        reason="needs a skl2onnx that imports with this scikit-learn",
        exc_type=ImportError,
    )
    onnxruntime = pytest.importorskip("onnxruntime")
    model = wrapper(place, **options)
    if searched:
        model = GridSearchCV(model, {"logisticregression__tol": [1e-3]}, cv=2)
    exported = sdf.to_sklearn(model.fit(data, NAMES), cast="dtype" not in options)
    rows = X.astype("float32")
    graph = skl2onnx.to_onnx(exported, rows[:1], options={"zipmap": False})
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    labels, probabilities = session.run(None, {"X": rows})
    assert labels.tolist() == model.predict(data).tolist()
    assert_same(probabilities, model.predict_proba(data), tol=1e-5)
