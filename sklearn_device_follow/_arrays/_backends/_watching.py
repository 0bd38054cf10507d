"""Announce the transfers that other code makes through an array library."""

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

from .._dtypes import DTYPES, dtype_name
from .._errors import Refusal
from .._nesting import first_leaf
from .._transfers._callers import find_caller
from .._transfers._observers import (
    ESTIMATOR,
    OBSERVERS,
    Transfer,
    announced,
    identity_of,
)
from .._utils._reversible import assigned, replaced
from . import owner_of

Where: TypeAlias = tuple[str, str]  # a library's name and a device's
# A transfer about to happen: the data, its origin and its target.
PendingTransfer: TypeAlias = tuple[Any, Where, Where]
TransferFinder: TypeAlias = Callable[..., Iterable[PendingTransfer]]

ON_HOST: Where = ("numpy", "cpu")


def describe(
    source: Any,
    origin: Where,
    target: Where,
    shape: tuple[int, ...],
    dtype: str,
    route: str,
    name: str | None = None,
) -> Transfer:
    """Return the record of a transfer that is about to happen."""
    nbytes = math.prod(shape) * (DTYPES[dtype].size if dtype in DTYPES else 8)
    return Transfer(
        *origin,
        *target,
        shape,
        dtype,
        nbytes,
        route,
        name,
        ESTIMATOR.get(),
        find_caller(),
        identity_of(source),
    )


def where(data: Any) -> Where:
    """Return the library and device of an array, and the host for anything else."""
    backend = owner_of(data)
    if backend is None:
        return ON_HOST
    return backend.name, backend.device_name(backend.device_of(data))


def _measure(data: Any) -> tuple[tuple[int, ...], str]:
    """Return shape and dtype without reading an array, which would be a transfer."""
    if isinstance(data, range):
        return (len(data),), "int64"
    if isinstance(data, list | tuple):
        first, lengths = first_leaf(data)
        shape, dtype = _measure(first) if all(lengths) else ((), "float64")
        return (*lengths, *shape), dtype
    if isinstance(data, numbers.Number):
        return (), dtype_name(type(data))
    if not hasattr(data, "shape"):
        try:
            data = memoryview(data)
        except TypeError:
            return (), "object"
    dtype = getattr(data, "dtype", getattr(data, "format", "float64"))
    sizes = (0 if math.isnan(length) else int(length) for length in data.shape)
    return tuple(sizes), dtype_name(dtype)


def call_watched(
    route: str,
    transfers_of: TransferFinder,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Call a library's function, announcing the transfers that it will make."""
    with assigned(OBSERVERS, ()):
        try:
            pending = [s for s in transfers_of(*args, **kwargs) if s[1] != s[2]]
            transfers = [describe(*s, *_measure(s[0]), route) for s in pending]
        except (TypeError, ValueError, AttributeError, RuntimeError, Refusal):
            transfers = []  # a bad call, which the library explains better
    if not transfers:
        return function(*args, **kwargs)
    with announced(*transfers):
        return function(*args, **kwargs)


@contextmanager
def watched(
    owner: Any, names: Iterable[str], transfers_of: TransferFinder
) -> Iterator[None]:
    """Patch functions of a module or class. ``transfers_of`` gets their arguments."""

    def watch(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def watching(*args: Any, **kwargs: Any) -> Any:
            if not OBSERVERS.get():
                return function(*args, **kwargs)
            return call_watched(name, transfers_of, function, args, kwargs)

        return watching

    with ExitStack() as stack:
        for name in names:
            if hasattr(owner, name):
                watching = watch(name, getattr(owner, name))
                stack.enter_context(replaced(owner, name, watching))
        yield


def read_to_host(array: Any, *args: Any, **kwargs: Any) -> list[PendingTransfer]:
    """Foresee the transfer of a method that reads an array to the host."""
    return [(array, where(array), ON_HOST)]


SCALAR_READS = ("__bool__", "__complex__", "__float__", "__index__", "__int__")
