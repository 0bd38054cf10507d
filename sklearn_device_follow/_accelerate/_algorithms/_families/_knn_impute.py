"""Imputation from the nearest rows that have the missing value."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...._arrays._operations import (
    Array,
    has_values,
    replicated,
    smallest,
    take,
    take_in_rows,
    take_rows,
)
from ...._follow.interface import TRAINING_X, Dtypes, any_float, promoted
from .._distances import host_error, product_error, require_range
from .._math import Selection, in_chunks, rows_per_product, tie_tolerance
from .._precision import UNNOTICED
from .._prepared import positions
from .._resources._threads import one_thread
from .._resources._trial import TO_SEE_TIES, HostIsFasterError, is_optional
from .._specs import Answer, always, declare, prepares, register
from .._ties import MANY_TIES
from .._work import Size, Work


def _work(model: Any, method: str, size: Size) -> Work:
    n_rows = len(getattr(model, TRAINING_X, range(size.n_rows)))
    pairs, d = size.n_rows * n_rows, size.n_columns
    ours = pairs * (24 + 0.4 * d) + 1800 * size.values
    return Work(pairs * (35 + 2 * d), ours, 60 * n_rows * d)


declare(
    """
    KNNImputer: add_indicator copy keep_empty_features metric missing_values n_neighbors
        weights
    """,
    work=_work,
    model_copies=lambda model: 6,
    asks_for_floats=always,
    only_keeps_X=True,
)

_MOST_CANDIDATES = 256


class _Donors(NamedTuple):
    """The training rows, with zeros where they have no value."""

    values: Array  # as seen from `origin`
    present: Array  # ones and zeros
    squares: Array
    origin: Array
    sizes: Array  # the largest absolute value of each column
    largest: float  # of the rows' squared norms
    host_eps: float  # of scikit-learn's distances
    n_neighbors: int
    n_candidates: int  # enough rows that most columns have their neighbours among them
    by_distance: bool
    kept: Array | None  # the columns of the output, if some are empty and dropped
    has_values: Array  # ones for the columns that are not empty
    indicated: Array | None  # the columns for which `add_indicator` adds one


def _indicated(model: Any) -> Array | None:
    return model.indicator_.features_ if model.add_indicator else None


@prepares(TRAINING_X, "n_neighbors weights keep_empty_features", indicated=_indicated)
def _donors(model: Any, dtypes: Dtypes) -> _Donors:
    rows, k = getattr(model, TRAINING_X), model.n_neighbors
    present = ~np.isnan(rows)
    counts = present.sum(axis=0)
    origin = (np.nansum(rows, axis=0, dtype=float) / counts.clip(1)).astype(
        dtypes.compute
    )
    values = np.where(present, rows - origin.astype(float), 0)
    require_range(float(np.abs(values).max()), str(dtypes.compute))
    rarest = counts.min(where=counts > 0, initial=len(rows)) / len(rows)
    wanted = max(min((2 * k + 8) / rarest, _MOST_CANDIDATES), k + 1)
    keeps_all = model.keep_empty_features or counts.all()
    return _Donors(
        values,
        present,
        values**2,
        origin,
        np.max(np.abs(rows), axis=0, where=present, initial=0),
        float(np.sum(values**2, axis=1).max()),
        float(np.finfo(str(dtypes.in_numpy)).eps),
        k,
        min(math.ceil(wanted), len(rows)),
        model.weights == "distance",
        None if keeps_all else positions(np.flatnonzero(counts)),
        counts > 0,
        None if model.indicated is None else positions(model.indicated),
    )


def _candidates(xp: Any, model: _Donors, X: Array, own: Array) -> tuple[Array, Array]:
    """Return the rows that seem nearest, and a bound on the distance of all others.

    A distance here is the mean squared difference in the columns that both rows have.
    """
    sums = (X * X) @ model.present.T
    sums += own @ model.squares.T
    sums += (-2 * X) @ model.values.T
    sums -= product_error(X) * (xp.sum(X * X, axis=1, keepdims=True) + model.largest)
    counts = own @ model.present.T
    bounds = xp.where(counts > 0, sums / counts, math.inf)
    chosen = smallest(bounds, model.n_candidates)
    return chosen, xp.max(take_in_rows(bounds, chosen), axis=1, keepdims=True)


def _imputed(xp: Any, model: _Donors, X: Array) -> tuple[Array, Array]:
    """Return a value for each column of some rows, and which rows are in doubt."""
    is_missing, k = xp.isnan(X), model.n_neighbors
    own = xp.astype(~is_missing, X.dtype)
    X = xp.where(is_missing, 0.0, X - model.origin)
    chosen, beyond = _candidates(xp, model, X, own)
    shared = take_rows(model.present, chosen) * own[:, None, :]
    offsets = (take_rows(model.values, chosen) - X[:, None, :]) * shared
    counts = xp.sum(shared, axis=2)
    exact = xp.where(counts > 0, xp.sum(offsets * offsets, axis=2) / counts, math.inf)
    # scikit-learn also squares the values that only one of the two rows has.
    reach = xp.where(is_missing, model.sizes, xp.abs(X + model.origin))
    error = host_error(xp, reach, model.host_eps)
    error = error / xp.clip(xp.min(counts, axis=1, keepdims=True), 1.0, None)
    order = xp.argsort(exact, axis=1, stable=True)
    exact, chosen = take_in_rows(exact, order)[:, :, None], take_in_rows(chosen, order)

    present = take_rows(model.present, chosen)
    ranks = xp.cumulative_sum(present, axis=1) * present  # zero for a row without it
    first, last, following = (
        xp.min(xp.where(ranks == rank, exact, math.inf), axis=1)
        for rank in (1, k, k + 1)
    )
    if model.n_candidates < model.values.shape[0]:
        following = xp.minimum(following, beyond)
    is_clear = last * (1 + 8 * tie_tolerance(X)) + error < following
    weights = xp.astype((ranks > 0) & (ranks <= k), X.dtype)
    if model.by_distance:  # scikit-learn's rounding decides the weight of an equal row
        is_clear &= first > tie_tolerance(X) * model.largest
        is_clear &= error < max(UNNOTICED, 1e4 * model.host_eps) * first
        weights = weights / xp.sqrt(xp.where(weights > 0, exact, 1.0))
    means = xp.sum(weights * take_rows(model.values, chosen), axis=1)
    means = means / xp.sum(weights, axis=1) + model.origin
    return means, xp.any(is_missing & ~is_clear & (model.has_values > 0), axis=1)


def _is_covered(model: Any, arguments: Mapping[str, Any]) -> bool:
    is_nan = isinstance(model.missing_values, float) and math.isnan(
        model.missing_values
    )
    is_plain = model.metric == "nan_euclidean" and model.weights in (
        "uniform",
        "distance",
    )
    return is_nan and is_plain and model.copy


@register(
    "KNNImputer",
    "transform",
    _donors,
    promoted(TRAINING_X, any_float),
    result=any_float,
    when=_is_covered,
    finite="allow-nan",
)
def _impute(xp: Any, model: _Donors, X: Array) -> Answer:
    if not has_values(X):
        raise NotImplementedError("It must look at which values of X are missing.")
    X = replicated(X)
    is_missing, is_empty = xp.isnan(X), model.has_values == 0
    tied = xp.any(is_missing & ~is_empty, axis=1)
    if (incomplete := Selection(tied)).count:
        if is_optional():
            _require_few_ties(xp, model, incomplete.take(X))
        width = 6 * (model.values.shape[0] + model.n_candidates * X.shape[1])
        means, unsure = in_chunks(
            lambda rows: _imputed(xp, model, rows),
            rows_per_product(X, width),
            incomplete.take(X),
        )
        X = xp.where(is_missing, incomplete.put(means, X), X)
        tied = incomplete.put(unsure, tied)
    X = xp.where(is_empty, 0.0, X)
    X = X if model.kept is None else take(X, model.kept, 1)
    if model.indicated is not None:
        flags = xp.astype(take(is_missing, model.indicated, 1), X.dtype)
        X = xp.concat([X, flags], axis=1)
    return Answer(X, tied)


def _require_few_ties(xp: Any, model: _Donors, X: Array) -> None:
    """Raise unless X has many rows, and the host would have to redo few of them."""
    if X.shape[0] < 8 * TO_SEE_TIES:
        raise HostIsFasterError("the number of incomplete rows")
    with one_thread():
        _, unsure = _imputed(xp, model, X[:: X.shape[0] // TO_SEE_TIES, :])
    if xp.count_nonzero(unsure) > MANY_TIES / 2 * unsure.shape[0]:
        raise HostIsFasterError
