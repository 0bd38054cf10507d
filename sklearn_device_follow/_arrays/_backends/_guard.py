"""Put back the values of arrays that a failed attempt may have overwritten."""

import math
from contextlib import ExitStack
from typing import Any, Self

from ..._reversible import assigned
from ..._transfers._observers import OBSERVERS
from .._dtypes import DTYPES
from .._errors import is_final, is_out_of_memory


class WriteGuard:
    """The guard of arrays that cannot change, and the interface of the others."""

    @property
    def nbytes(self) -> int:
        """The bytes of the copies held."""
        return 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        pass

    def restore(self) -> bool:
        """Put back the values of the block's start, and tell if that could be done."""
        return True


class JointGuard(WriteGuard):
    """The guards of several libraries, as one."""

    def __init__(self, guards: list[WriteGuard]) -> None:
        self._guards = guards

    @property
    def nbytes(self) -> int:
        return sum(guard.nbytes for guard in self._guards)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for guard in self._guards:
                stack.enter_context(guard)
            self._open = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._open.__exit__(*exception)

    def restore(self) -> bool:
        restored = [guard.restore() for guard in self._guards]  # even if one fails
        return all(restored)


class CopyingGuard(WriteGuard):
    """The guard for a library that gives no notice of a write."""

    def __init__(self, backend: Any, arrays: list[Any], copy: bool) -> None:
        self._backend = backend
        self._arrays = list({id(array): array for array in arrays}.values())
        self._may_copy = copy
        self._copies: list[Any] = []

    @property
    def nbytes(self) -> int:
        backend, total = self._backend, 0
        for copy in () if backend.lazy else self._copies:
            dtype = DTYPES.get(backend.dtype_name(copy.dtype))
            total += math.prod(copy.shape) * dtype.size if dtype else copy.nbytes
        return total

    def __enter__(self) -> Self:
        try:
            with assigned(OBSERVERS, ()):
                if self._may_copy:
                    self._copies = [self._backend.copy(a) for a in self._arrays]
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        return self

    def restore(self) -> bool:
        restored = len(self._copies) == len(self._arrays)
        backend = self._backend
        for array, copy in zip(self._arrays, self._copies, strict=False):
            try:
                with assigned(OBSERVERS, ()), backend.entered(backend.device_of(array)):
                    array[...] = copy
            except Exception as error:  # it was reshaped, or made read-only
                if is_final(error) and not is_out_of_memory(error):
                    raise
                restored = False
            else:
                restored &= backend.lazy or array.shape == copy.shape
        return restored
