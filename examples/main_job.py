"""
The main job
============

A data frame goes through a ``ColumnTransformer``, moves to the best torch device, and
meets a ``Ridge``. ``y`` and the weights start on the host. We fit it in each of the
three ways, and compare the score with NumPy's.
"""

import math

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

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


device = "auto"  # or "cuda", "mps", "cpu"
to_device = sdf.MoveTo("torch", device)
scores = {"NumPy": score(pipeline("passthrough", Ridge(solver="svd")))}

# %%
# The wrapper turns the rule on for one pipeline. ``host_fallback="raise"`` makes sure
# that the ridge really runs on the device.

with sdf.config_context(host_fallback="raise"), sdf.record_transfers() as log:
    model = sdf.FollowXTransformer(pipeline(to_device, Ridge(solver="svd")))
    scores["FollowXTransformer"] = score(model)

# %%
# The switch turns it on for all, so the pipeline is scikit-learn's own.

with sdf.config_context(y_follows_X=True, host_fallback="raise"):
    scores["y_follows_X=True"] = score(pipeline(to_device, Ridge(solver="svd")))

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


scores["move_to in fit"] = score(pipeline(to_device, FollowingRidge(solver="svd")))

# %%

print(f"Device: {sdf.Placement('torch', device)}\n")
for way, value in scores.items():
    print(f"{way:<20} R2 = {value:.6f}")
    assert math.isclose(value, scores["NumPy"], rel_tol=1e-4)
print(f"\nMoves made by the wrapper's fit and score:\n{log}")
