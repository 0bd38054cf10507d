"""An offloaded call raises and warns as scikit-learn does."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import KernelDensity, KNeighborsClassifier, LocalOutlierFactor

from tests.helpers import offloaded

X = np.random.default_rng(0).normal(size=(60, 20))
FRAME = pd.DataFrame(X).add_prefix("x")
y = np.arange(60) % 2


def outliers(fitted_on, used_on):
    return LocalOutlierFactor(novelty=True).fit(fitted_on).predict(used_on)


CALLS = {
    "gamma": lambda: pairwise_distances(X, gamma=1),
    "squared cosine": lambda: pairwise_distances(X, metric="cosine", squared=True),
    "no jobs": lambda: pairwise_distances(X, n_jobs=0),
    "no jobs in a fit": lambda: DBSCAN(n_jobs=0, algorithm="kd_tree").fit(X),
    "no jobs in a search": lambda: KNeighborsClassifier(n_jobs=0).fit(X, y).predict(X),
    "outliers in a frame": lambda: outliers(FRAME, FRAME),
    "outliers in other columns": lambda: outliers(FRAME, FRAME.add_suffix("y")),
    "zero weights": lambda: KernelDensity().fit(X, sample_weight=y).score_samples(X),
}


def outcome(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            call()
        except (TypeError, ValueError) as error:
            return repr(error)
    return {(w.category, str(w.message)) for w in caught}


@pytest.mark.parametrize("name", CALLS)
def test_the_outcome_is_sklearns(name):
    expected = outcome(CALLS[name])
    assert expected
    with offloaded("offload-cpu"):
        assert outcome(CALLS[name]) == expected


def test_outliers_in_a_frame_give_no_warning_of_ours():
    with offloaded("offload-cpu"):
        assert not outcome(lambda: outliers(X, FRAME))
