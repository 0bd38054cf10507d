"""
Train on a device, serve on the host
====================================

``move_estimator_to`` makes a copy whose arrays are NumPy's. It needs no switch, no GPU
and no torch.
"""

import pickle

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_device_follow import MoveTo, Placement, config_context, move_estimator_to

cancer = load_breast_cancer()
X_train, X_test, y_train, y_test = train_test_split(
    cancer.data, cancer.target_names[cancer.target], random_state=0
)

model = make_pipeline(MoveTo("torch", "auto"), StandardScaler(), LogisticRegression())
with config_context(y_follows_X=True, host_fallback="raise"):
    expected = model.fit(X_train, y_train).predict(X_test)

# %%
# The copy's ``MoveTo`` step points at NumPy, and its pickle does not mention torch.

stored = pickle.dumps(move_estimator_to(Placement("numpy"), model))
assert b"torch" not in stored

served = pickle.loads(stored)
assert (served.predict(X_test) == expected).all()
print(served)
print(f"Accuracy: {served.score(X_test, y_test):.3f}")
