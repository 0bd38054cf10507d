"""The training rows that a neighbours model keeps, on a device or on the host."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import sklearn
from sklearn.utils import check_array

from ..._arrays._utils._reversible import NOTHING
from ..._follow.interface import TRAINING_X, build_tree
from ._resources._threads import n_threads
from ._sklearn_fits import with_options

_SEARCHES = [
    f"metrics._pairwise_distances_reduction._dispatcher.{name}.compute"
    for name in ("ArgKmin", "RadiusNeighbors")
]


def training_rows(model: Any) -> Any:
    """Return the rows that a neighbours model searches. A tree may have its own."""
    tree = getattr(model, "_tree", None)
    return getattr(model, TRAINING_X, None) if tree is None else np.asarray(tree.data)


def keep_rows(model: Any, rows: Any) -> None:
    """Give a model its training rows, on a device, and leave its tree to be built."""
    vars(model).pop("_tree", None)
    model._fit_X, model._fit_method = rows, "brute"
    model.n_features_in_ = rows.shape[1]


def keep_host_rows(model: Any, X: Any) -> None:
    """Give a model that was fitted beside a copy of X the rows of X itself."""
    if hasattr(model, TRAINING_X):
        keep_rows(model, check_array(X, order="C", ensure_all_finite=False))
        build_tree(model)
    elif len(core := getattr(model, "core_sample_indices_", ())):
        model.components_ = check_array(X, order="C", ensure_all_finite=False)[core]


def as_in_whole_search(model: Any, n_rows: int) -> AbstractContextManager[None]:
    """Return a block in which a few queries order ties as ``n_rows`` of them do.

    A search by brute force divides the queries among its threads if they are many, and
    otherwise the training rows. The two ways order equal distances differently.
    """
    if getattr(model, "_fit_method", None) != "brute":
        return NOTHING
    chunk = sklearn.get_config()["pairwise_dist_chunk_size"]
    if n_rows <= min(model.n_samples_fit_, 4 * chunk * n_threads()):
        return NOTHING
    return with_options(_SEARCHES, strategy="parallel_on_X")
