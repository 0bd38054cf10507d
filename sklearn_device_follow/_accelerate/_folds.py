"""Keep what has been computed from a fold, for the later candidates of a search."""

import functools
import hashlib
import weakref
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import joblib
import numpy as np
from sklearn.pipeline import Pipeline

from .._arrays._frames import library_of
from .._arrays._move import move
from .._arrays._operations import dtype_of
from .._arrays._placement import HOST
from .._follow.interface import (
    GRID_PARAMETERS,
    Call,
    Selection,
    SharedSource,
    Source,
    describe,
    flattened,
    state_of,
    traits_of,
)
from ._algorithms._batches import Batches, padded_rows_of
from ._algorithms._resources._search_cache import current_search

_MAX_FOLDS = 200  # whose summaries are kept. Leave-one-out has two for each row.
_MAX_TRANSFORMS = 64  # of one fold, whose summaries are kept
# For a call of fit_transform on a fold, a digest of what its fit has just learnt.
_FIT_DIGESTS: weakref.WeakKeyDictionary[Call, str] = weakref.WeakKeyDictionary()

Cache = dict[Hashable, Any]


def summaries(call: Call) -> Cache | None:
    """Return the summaries that a search keeps of X, if X is one of its folds."""
    if isinstance(call.X, Batches):
        return call.X.cache if call.X.is_fold else None
    call.source = match_cached_fold(call.source)
    return None if call.source.fold is None else _cache_of(*call.source.fold)


def _cache_of(whole: SharedSource, selection: Selection) -> Cache:
    """Return the dict in which all the fits on a fold keep what they compute."""
    key = tuple(hashlib.sha256(part.tobytes()).digest() for part in selection)
    if key not in whole.cache and len(whole.cache) >= _MAX_FOLDS:
        return {}
    cache: Cache = whole.cache.setdefault(key, {})
    return cache


def match_cached_fold(source: Source) -> Source:
    """Treat a host X as a fold, since the next candidate may get an equal one."""
    X, search = source.value, current_search()
    is_new = source.whole is None and source.fetch is None and not source.too_large
    if not (search and search.n_candidates > 1 and is_new and source.place is HOST):
        return source
    if library_of(X) and describe(X, HOST).is_matrix:
        X = move(X, HOST, source.name)
    if not (
        type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
    ):
        return source
    seen = search.reused(("X", X.shape[1]), [X], lambda X: SharedSource(Source.of(X)))
    if seen is None:
        return source
    return replace(source, fetch=seen.fetching_copies(), whole=seen, fold=(seen, ()))


def note_fit(call: Call, fitted: Any) -> None:
    """Note what the first half of a pipeline's fit_transform has learnt from a fold."""
    both = call.enclosing and call.enclosing.call
    is_followed = call.pipeline and call.pipeline.calls_after(call.estimator)
    if both and is_followed and summaries(call) is not None:
        _FIT_DIGESTS[both] = joblib.hash(fitted)


def fit_digest(call: Call) -> str | None:
    """Return what ``note_fit`` has noted, for the second half of that call."""
    both = call.pipeline and call.enclosing and call.enclosing.call
    return _FIT_DIGESTS.get(both) if both else None


def summaries_after(call: Call, cache: Cache) -> Cache:
    """Return the summaries of a fold as this call of ``transform`` leaves it."""
    if (digest := fit_digest(call)) is None:
        return {}
    transforms = cache.setdefault("transforms", {})
    if digest not in transforms and len(transforms) >= _MAX_TRANSFORMS:
        return {}
    found: Cache = transforms.setdefault(digest, {})
    return found


def deferred_fold(whole: SharedSource, selection: Selection) -> Batches | None:
    """Return a fold that has been summarised, to be gathered only if a fit reads it."""
    is_plain = whole.ndim == 2 and len(selection) == 1
    if not (is_plain and (cache := _cache_of(whole, selection))):
        return None
    fold = functools.cache(lambda: whole.gather(whole.value, selection))
    n_rows = len(selection[0])
    return Batches(
        whole.place,
        whole.place,
        fetch=lambda place, _: whole.at(HOST)[selection] if place is HOST else None,
        is_fold=True,
        cache=cache,
        read=lambda rows: padded_rows_of(fold(), rows),
        shape=(n_rows, whole.shape[1]),
        dtype=str(dtype_of(whole.value)),
        batch_size=n_rows,
    )


def takes_deferred_folds(call: Call) -> bool:
    """Tell whether a search's training folds reach only code that we follow."""
    traits = traits_of(type(call.estimator))
    if not (traits.is_search and traits.is_sklearns) or call.narrowed:
        return False
    state = state_of(call.estimator)
    if state["return_train_score"]:
        return False
    first = state["estimator"]
    if type(first) is Pipeline and first.memory is None and first.steps:
        first = first.steps[0][-1]
    if not traits_of(type(first)).is_plain:
        return False
    parts = state["estimator"].get_params()
    grids = [state.get(key) for key in GRID_PARAMETERS]
    replaced = (parts.get(name) for grid in flattened(grids) for name in grid)
    return not any(part is first or isinstance(part, list) for part in replaced)
