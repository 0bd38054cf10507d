"""
Tune a ridge on a mixed-type data frame
=======================================

Encoding is work for the host, and the rest is work for the device. One ``MoveTo``
step marks the border. The search, its scorer and ``y`` need no change.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

from sklearn_device_follow import FollowXTransformer, MoveTo, Placement

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X["sex"] = X["sex"].astype("category")
X["age"] = pd.cut(X["age"], [0, 40, 60, 100], labels=["young", "middle", "old"])

columns = make_column_transformer(
    (
        OneHotEncoder(sparse_output=False),
        make_column_selector(dtype_include="category"),
    ),
    remainder=StandardScaler(),
)
pipeline = make_pipeline(
    columns,
    MoveTo("torch", "auto", "float32"),
    PolynomialFeatures(),
    Ridge(),
)

# %%
# The grid is the one that the bare pipeline would take.

alphas = np.logspace(-1, 4, 11)
search = GridSearchCV(
    FollowXTransformer(pipeline),
    {"ridge__alpha": alphas},
    scoring="neg_mean_absolute_error",
).fit(X, y)
print(f"Best alpha: {search.best_params_['ridge__alpha']:.3g}")

# %%
# X was given on the host, so the predictions come back to it.

print(type(search.predict(X)))

results = search.cv_results_
plt.errorbar(alphas, -results["mean_test_score"], results["std_test_score"], marker="o")
plt.gca().set(xscale="log", xlabel="alpha", ylabel="mean absolute error")
plt.title(f"Ridge on {Placement('torch', 'auto')}")
plt.show()
