"""Patches that only scikit-learn 1.7 needs. Delete this file once it is unsupported."""

import functools
from contextlib import AbstractContextManager
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse

from ..._arrays._move import move
from ..._arrays._operations import is_array, take
from ..._arrays._placement import HOST, locate
from ..._arrays._utils._reversible import replaced
from .._execution._context import CONTEXT, CallContext, is_following
from .._execution._nested import on_host
from .._sklearn_compat import patch_targets as targets
from ._descriptors import FunctionPatch, MethodPatch

Patch = AbstractContextManager[Any]


def array_indexer() -> Patch:
    """Patch the selection of a device array's rows or columns, for any kind of key."""
    select = targets.resolve(targets.ARRAY_INDEXER)

    def following(array: Any, key: Any, key_dtype: Any, axis: int) -> Any:
        if not is_array(array) or (place := locate(array)) is HOST:
            with CallContext(CONTEXT.get(), suspended=True, dispatch=False):
                return select(array, key, key_dtype, axis)
        if isinstance(key, Integral | slice):
            return array[key, ...] if axis == 0 else array[:, key]
        key = np.asarray(on_host(key, "indices"), bool if key_dtype == "bool" else int)
        indices = np.arange(array.shape[axis])[key]
        return take(array, move(indices, place, "indices"), axis)

    patch = FunctionPatch(select, following, is_following)
    return replaced(*targets.find(targets.ARRAY_INDEXER), patch)


def branch_runner() -> Patch:
    """Patch a ColumnTransformer's fit, so that it finds NumPy beside a sparse block."""
    cls, name = targets.find(targets.BRANCH_RUNNER)
    run = vars(cls)[name]

    @functools.wraps(run)
    def following(*args: Any, **kwargs: Any) -> Any:
        found = run(*args, **kwargs)
        if any(
            type(pair) is tuple and scipy.sparse.issparse(pair[0]) for pair in found
        ):
            return [(on_host(block, "X"), fitted) for block, fitted in found]
        return found

    patch = MethodPatch(run, lambda: following, lambda _: is_following())
    return replaced(cls, name, patch)


PATCHES = {targets.ARRAY_INDEXER: array_indexer, targets.BRANCH_RUNNER: branch_runner}
