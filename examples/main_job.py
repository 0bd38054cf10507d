"""
The main job
============

A data frame goes through a ``ColumnTransformer``, moves to a device, and meets a
``Ridge``. ``y`` and the weights start on the host. The pipeline fails with scikit-learn
alone. We then fit it in each of the three ways, and compare the score with NumPy's.
"""

import math

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import sklearn_device_follow as sdf

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X["sex"] = X["sex"].astype("category")
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
weights = np.where(X_train["age"] >= 60, 2.0, 1.0)


def pipeline(move, ridge):
    columns = make_column_transformer(
        (OneHotEncoder(), ["sex"]), remainder=StandardScaler()
    )
    return Pipeline([("columns", columns), ("move", move), ("ridge", ridge)])


def score(model):
    model.fit(X_train, y_train, ridge__sample_weight=weights)
    return model.score(X_test, y_test)


# Without a GPU, array-api-strict's device stands in. It is just as strict.
device = sdf.Placement("torch", "auto")
if device == sdf.Placement("torch", "cpu"):
    device = sdf.Placement("array_api_strict", "device1")
expected = score(pipeline("passthrough", Ridge(solver="svd")))
print(f"On NumPy: R2 = {expected:.6f}\n")

# %%
# With its default settings, scikit-learn cannot fit the pipeline once X has moved.

to_device = FunctionTransformer(lambda X: sdf.move_to(device, X))
try:
    score(pipeline(to_device, Ridge(solver="svd")))
except (RuntimeError, TypeError) as error:
    print(f"On {device}, with scikit-learn alone:\n{type(error).__name__}: {error}\n")
else:
    raise SystemExit("The pipeline was expected to fail.")


def show(way, model):
    # "raise" makes sure that the ridge really runs on the device.
    with sdf.config_context(host_fallback="raise"), sdf.record_transfers() as log:
        found = score(model)
    assert math.isclose(found, expected, rel_tol=1e-4)
    print(f"{way}: R2 = {found:.6f}\n{log}\n")


# %%
# The wrapper makes ``y`` follow X in one pipeline.

model = pipeline(sdf.MoveTo(device), Ridge(solver="svd"))
show("1. FollowXTransformer", sdf.FollowXTransformer(model))

# %%
# The switch does that for all of scikit-learn, so the pipeline is left as it is.

with sdf.config_context(y_follows_X=True):
    show("2. y_follows_X=True", model)

# %%
# ``move_to`` does the same by hand, inside an estimator of your own. One that builds on
# scikit-learn's code also asks for its dispatch, so that its users need not.


class FollowingRidge(Ridge):
    def fit(self, X, y, sample_weight=None):
        y, sample_weight = sdf.move_to(X, y, sample_weight)
        with sdf.config_context(array_api_dispatch=True):
            return super().fit(X, y, sample_weight)

    def score(self, X, y, sample_weight=None):
        y, sample_weight = sdf.move_to(X, y, sample_weight)
        with sdf.config_context(array_api_dispatch=True):
            return super().score(X, y, sample_weight)


show("3. move_to in fit", pipeline(to_device, FollowingRidge(solver="svd")))
