"""
Write an estimator, and check it without a GPU
==============================================

A nearest-centroid classifier for any array library. It moves what it needs by itself,
so its users need neither the switch nor the wrapper.
"""

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_iris
from sklearn.utils.estimator_checks import check_estimator

from sklearn_device_follow import (
    Placement,
    decode_labels,
    default_score,
    move_to,
    placement_of,
    validate_fit,
    validate_predict,
)
from sklearn_device_follow.testing import check_y_follows_X


class Centroids(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        X, codes, weights = validate_fit(self, X, y, sample_weight)
        xp = placement_of(X).xp
        every_code = xp.arange(len(self.classes_), device=placement_of(X).device)
        members = xp.astype(every_code[:, None] == codes, X.dtype) * weights
        totals = xp.sum(members, axis=1, keepdims=True)
        centroids = members @ X / xp.where(totals > 0, totals, 1.0)
        self.centroids_ = xp.where(totals > 0, centroids, xp.inf)
        return self

    def predict(self, X):
        X, centroids = validate_predict(self, X, "centroids_")
        xp = placement_of(X).xp
        distances = xp.sum((X[:, None, :] - centroids) ** 2, axis=2)
        return decode_labels(X, xp.argmin(distances, axis=1), self.classes_)

    score = default_score


iris = load_iris()
X, y = move_to(Placement("torch", "auto"), iris.data), iris.target_names[iris.target]
model = Centroids().fit(X, y)
print(model.predict(X)[::50], f"accuracy {model.score(X, y):.3f}")

# %%
# It passes scikit-learn's checks, and ours. Ours fit with X on each device, and ``y``
# and the weights on every other, and compare the results with NumPy's. These two
# devices refuse to mix with the host, and the second has no float64.

check_estimator(Centroids(), on_skip=None)
devices = ["strict-device1", "strict-no_float64"]
check_y_follows_X(Centroids(), devices=devices, strict=True)

# %%
# The ``score`` that a classifier inherits reads its predictions with NumPy. On a CPU
# tensor that goes unnoticed, and on a GPU it raises. The check finds it.


class Forgetful(Centroids):
    score = ClassifierMixin.score


try:
    check_y_follows_X(Forgetful(), devices=devices, strict=True)
except AssertionError as error:
    print(error)
else:
    raise SystemExit("The check missed the mistake.")
