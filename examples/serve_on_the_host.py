"""
Train on a device, serve on the host
====================================

``to_sklearn`` makes a plain scikit-learn copy of a fitted model. The server then needs
no GPU, no torch and not even this package.
"""

import pickle

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_device_follow import FollowXTransformer, MoveTo, to_sklearn

cancer = load_breast_cancer()
X_train, X_test, y_train, y_test = train_test_split(
    cancer.data, cancer.target_names[cancer.target], random_state=0
)

pipeline = make_pipeline(
    MoveTo("torch", "auto", "float32"), StandardScaler(), LogisticRegression()
)
grid = {"estimator__logisticregression__fit_intercept": [True, False]}
search = GridSearchCV(FollowXTransformer(pipeline), grid, cv=3).fit(X_train, y_train)

# %%
# The pickle of the copy mentions neither torch nor this package.

stored = pickle.dumps(to_sklearn(search))
assert b"torch" not in stored
assert b"sklearn_device_follow" not in stored

# %%
# The wrapper is gone, also from the names of the parameters. The step that moved X now
# only casts it to float32.

served = pickle.loads(stored)
assert (served.predict(X_test) == search.predict(X_test)).all()
print(served.best_params_)
print(served.best_estimator_)
print(f"Accuracy: {served.score(X_test, y_test):.3f}")
