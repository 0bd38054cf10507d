"""
Write an estimator, and check it without a GPU
==============================================

A nearest-centroid classifier for any array library. It moves what it needs by itself,
so its users need neither the switch nor the wrapper.
"""

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_iris

from sklearn_device_follow import Placement, move_labels_to, move_to, placement_of
from sklearn_device_follow.testing import check_y_follows_X


class Centroids(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        place = placement_of(X)
        xp = place.xp
        self.classes_, codes = move_labels_to(X, y)
        every_code = xp.arange(len(self.classes_), device=place.device)
        members = xp.astype(every_code[:, None] == codes, X.dtype)
        if sample_weight is not None:
            members = members * self.weights_beside(X, sample_weight)
        self.centroids_ = members @ X / xp.sum(members, axis=1, keepdims=True)
        return self

    def weights_beside(self, X, sample_weight):
        return move_to(X, sample_weight, dtype=X.dtype)

    def predict(self, X):
        xp = placement_of(X).xp
        gaps = X[:, None, :] - move_to(X, self.centroids_)
        nearest = move_to(self.classes_, xp.argmin(xp.sum(gaps**2, axis=2), axis=1))
        labels = self.classes_[nearest]
        return move_to(X, labels) if labels.dtype.kind in "biuf" else labels


iris = load_iris()
X = move_to(Placement("torch", "auto"), iris.data)
print(Centroids().fit(X, iris.target_names[iris.target]).predict(X)[::50])

# %%
# The check fits with X on each device, and ``y`` and the weights on every other, and
# compares the results with NumPy's. These two refuse to mix with the host, and the
# second has no float64.

devices = ["strict-device1", "strict-no_float64"]
check_y_follows_X(Centroids(), devices=devices)

# %%
# On a CPU tensor, forgetting to move the weights would go unnoticed. Here it does not.


class Forgetful(Centroids):
    def weights_beside(self, X, sample_weight):
        return sample_weight


try:
    check_y_follows_X(Forgetful(), devices=devices)
except AssertionError as error:
    print(error)
else:
    raise SystemExit("The check missed the mistake.")
