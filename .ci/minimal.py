"""Use the package with no optional library, on a device that NumPy cannot read."""

import importlib.util

import numpy as np
import sklearn
import stranger
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import sklearn_device_follow as sdf
import sklearn_device_follow.testing

for name in "torch", "pandas", "pytest", "array_api_strict":
    assert importlib.util.find_spec(name) is None, name

iris = load_iris()
X, y = iris.data, iris.target_names[iris.target]
far = sdf.Placement(stranger, stranger.Device(False))
classes, codes = sdf.move_labels_to(far, y)
assert (classes[sdf.move_to(X, codes)] == y).all()

model = make_pipeline(sdf.MoveTo(stranger, far.device), KNeighborsClassifier())
with sdf.config_context(host_fallback="allow"):
    scores = cross_val_score(sdf.FollowXTransformer(model), X, y, n_jobs=2)
np.testing.assert_array_equal(scores, cross_val_score(KNeighborsClassifier(), X, y))

# Offloading on the CPU needs no array library, but a newer scikit-learn.
with sdf.config_context(offload_to="cpu", offload_min_bytes=0), sdf.profile() as report:
    predictions = SVC().fit(X, y).predict(X)
assert {str(row.placement) for row in report} == {
    "numpy/cpu" if sklearn.__version__.startswith("1.7.") else "offload/cpu"
}
np.testing.assert_array_equal(predictions, SVC().fit(X, y).predict(X))
assert "numpy" in sklearn_device_follow.testing.available_devices()
