"""Let the cache of ``Pipeline(memory=...)`` know a device array by its values."""

from contextlib import AbstractContextManager
from typing import Any

from joblib.hashing import NumpyHasher

from .._arrays._move import move
from .._arrays._operations import is_array
from .._arrays._placement import HOST, locate
from .._execution._context import is_following
from .._reversible import replaced
from ._descriptors import MethodPatch


def device_arrays_by_value() -> AbstractContextManager[None]:
    """Patch joblib's hashing. It would hash a pickle, where torch puts an address."""
    save = vars(NumpyHasher)["save"]

    def following(hasher: Any, value: Any) -> None:
        if is_array(value) and (place := locate(value)) is not HOST:
            value = str(place), str(value.dtype), move(value, HOST, "cache key")
        save(hasher, value)

    patch = MethodPatch(save, lambda: following, lambda _: is_following())
    return replaced(NumpyHasher, "save", patch)
