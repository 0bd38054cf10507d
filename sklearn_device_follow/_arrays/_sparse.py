"""Move sparse matrices by their entries, and make them dense only on request."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ._backends import HOST_MEMORY, Array, overridable
from ._dtypes import DTYPES
from ._errors import NEVER_DENSE, Refusal, needs_copy
from ._placement import HOST, Placement, dtypes_at, locate
from ._transfers._observers import OBSERVERS
from ._utils._reversible import assigned

# Moves one dense array to a place, in a dtype or its own, under the matrix's name.
Mover = Callable[[Array, Placement, str | None], Array]

_BLOCK = 1 << 18  # elements built at once, so that temporaries stay small


def move_sparse(
    matrix: Any,
    target: Placement,
    dtype: str | None,
    copy: bool | None,
    move: Mover,
) -> Any:
    """Bring a sparse matrix to the host, as SciPy's."""
    if target is not HOST:
        raise Refusal(NEVER_DENSE)
    if locate(matrix) is not HOST:
        if copy is False:
            raise needs_copy("it must be converted to SciPy's format")
        matrix, copy = _download(matrix, move), None
    if dtype is None or dtype == matrix.dtype.name:
        return matrix.copy() if copy else matrix
    if copy is False:
        raise needs_copy(f"the values must be cast to {dtype}")
    result = matrix.tocsr(copy=True)
    result.data = move(result.data, HOST, dtype)
    return result.asformat(matrix.format)


def move_as_dense(
    matrix: Any, target: Placement, dtype: str | None, layout: Any, move: Mover
) -> Array:
    """Send a sparse matrix's entries, and build the dense array where they arrive."""
    source: Any = locate(matrix)
    backend = target._backend
    if source is not HOST and source._memory == target._memory:
        with source._backend.entered(source.device):
            return move(source._backend._to_dense(matrix), target, dtype)
    if source is not HOST:
        matrix = _download(matrix, move)
    if target is HOST or (backend.lazy and target._memory == HOST_MEMORY):
        return move(matrix.toarray(), target, dtype)

    shape = tuple(map(int, matrix.shape))
    rows = (matrix if matrix.ndim == 2 else matrix.reshape(1, -1)).tocsr(copy=True)
    rows.sum_duplicates()  # which sorts them too
    starts = np.arange(rows.shape[0], dtype=np.int64) * rows.shape[1]
    positions = np.repeat(starts, np.diff(rows.indptr)) + rows.indices
    narrow = _index_dtype(math.prod(shape), target)
    values = move(rows.data, target, dtype)
    positions = move(positions.astype(narrow), target, None)
    device = backend._laid_out(target.device, layout, shape)
    with assigned(OBSERVERS, ()), backend.entered(target.device):
        return scatter(values, positions, shape, device)


@overridable
def scatter(
    values: Array, positions: Array, shape: tuple[int, ...], device: Any
) -> Array:
    """Return zeros of a shape, with values at distinct, sorted, flat positions."""
    # The standard cannot assign by index, so each position looks its value up.
    xp, size, count = locate(values).xp, math.prod(shape), values.shape[0]
    if count == 0:
        return xp.zeros(shape, dtype=values.dtype, device=device)
    zero = xp.zeros((), dtype=values.dtype, device=device)
    blocks = []
    for start in range(0, size, _BLOCK):
        stop = min(start + _BLOCK, size)
        wanted = xp.arange(start, stop, dtype=positions.dtype, device=device)
        nearest = xp.searchsorted(positions[: count - 1], wanted)
        is_entry = xp.take(positions, nearest) == wanted
        blocks.append(xp.where(is_entry, xp.take(values, nearest), zero))
    return xp.reshape(xp.concat(blocks), shape)


def _index_dtype(size: int, place: Placement) -> str:
    """Return the narrowest dtype of a device that can count to ``size``."""
    available = dtypes_at(place)
    for name in "int8", "int16", "int32", "int64":
        if name in available and size <= DTYPES[name].high:
            return name
    raise Refusal(
        f"as a dense array it has {size} elements, more than the device's integers can "
        "count. Move it in batches of rows."
    )


def _download(matrix: Any, move: Mover) -> Any:
    source: Any = locate(matrix)
    backend, shape = source._backend, tuple(matrix.shape)
    with backend.entered(source.device):
        form, values, indices = backend._sparse_entries(matrix)
        narrow = _index_dtype(max(*shape, values.shape[0]), source)
        indices = [move(backend.astype(i, narrow), HOST, None) for i in indices]
    values = move(values, HOST, None)
    # SciPy has no float16, and sorts in place, so it must not share a tensor's memory.
    dtype = "float32" if values.dtype == "float16" else values.dtype
    values = values.astype(dtype, copy=source._memory == HOST_MEMORY)
    indices = [i.astype(np.promote_types(narrow, "int32"), copy=False) for i in indices]
    import scipy.sparse  # only here, so that other moves need no SciPy

    if form == "coo":
        return scipy.sparse.coo_array((values, tuple(indices)), shape=shape)
    return getattr(scipy.sparse, f"{form}_array")((values, *indices), shape=shape)
