"""
Comparing models on embeddings
==============================

A comparison of an SVM, nearest neighbours and HDBSCAN is ordinary scikit-learn code. We
run it as it is, and then with offloading on. That uses a GPU if there is one, and else
the CPU, where these three models gain too.
"""

# %%
# The embeddings are 384 numbers for each of 3,000 items, in ten overlapping classes.
import time
import warnings

import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from sklearn_device_follow import config_context

rng = np.random.default_rng(0)
y = rng.integers(10, size=3000)
X = 0.15 * rng.normal(size=(10, 384))[y] + rng.normal(size=(3000, 384))
X = X.astype("float32")
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)


def svm():
    return SVC().fit(X_train, y_train).score(X_test, y_test)


def neighbours():
    grid = {"n_neighbors": [5, 15, 45], "weights": ["uniform", "distance"]}
    search = GridSearchCV(KNeighborsClassifier(), grid, cv=3)
    return search.fit(X_train, y_train).score(X_test, y_test)


def hdbscan():
    return np.mean(HDBSCAN(copy=True).fit_predict(X_train) == -1)  # the share of noise


def timed(job):
    start = time.perf_counter()
    return job(), time.perf_counter() - start


# %%
# Each job gives the same result both ways. For a whole script, the command
# ``python -m sklearn_device_follow run`` does what this block does.
warnings.filterwarnings("ignore", "offload_to='auto' found no accelerator")
print(f"{'':12}{'result':>8}{'plain':>10}{'offloaded':>11}")
for job in svm, neighbours, hdbscan:
    result, plain = timed(job)
    with config_context(offload_to="auto"):
        same_result, offloaded = timed(job)
    assert same_result == result
    print(f"{job.__name__:12}{result:8.3f}{plain:8.1f} s{offloaded:9.1f} s")
