"""What the higher layers ask of a place. Its back end answers."""

from collections.abc import Hashable, Set
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

from ._backends import BY_NAME, Backend, backend_named
from ._backends._base import SHARING_DEVICES
from ._errors import is_sticky
from ._placement import HOST, Placement

__all__ = ["SHARING_DEVICES", "Backend"]


def dtypes_at(place: Placement) -> Set[str]:
    """Name the dtypes that a place has."""
    return place._backend.dtypes(place.device)


def has_float64(place: Placement) -> bool:
    """Tell whether a place has float64."""
    return "float64" in place._backend.dtypes(place.device)


def nearest_dtype(place: Placement, name: str) -> str:
    """Return a dtype if a place has it, and else its widest of that kind."""
    return place._backend.nearest_dtype(place.device, name)


def dtype_mode(place: Placement) -> Hashable:
    """Return the state on which a place's dtypes depend, to key a cache with."""
    return place._backend.mode()


def is_lazy(place: Placement) -> bool:
    """Tell whether the arrays of a place are plans, as Dask's are."""
    return place._backend.lazy


def is_immutable(place: Placement) -> bool:
    """Tell whether the arrays of a place cannot be written to, as JAX's cannot."""
    return place._backend.immutable


def missing_operations(place: Placement) -> frozenset[str]:
    """Name the functions of ``linalg`` that raise in a place."""
    return place._backend.missing_operations(place.device)


def host_operations(place: Placement) -> frozenset[str]:
    """Name the functions of ``linalg`` that a place leaves to the CPU."""
    return place._backend.host_operations(place.device)


def made_current(place: Placement) -> AbstractContextManager[Any]:
    """Return a block in which the library makes new arrays in this place."""
    return place._backend.entered(place.device)


def exact_arithmetic(place: Placement) -> AbstractContextManager[Any]:
    """Return a block in which no mode, such as autocast, changes a result."""
    return place._backend.exact_arithmetic(place.device)


def wait_for(place: Placement, result: Any = None) -> None:
    """Wait for the work queued in a place, or at least for ``result``'s arrays."""
    place._backend.synchronize(place.device, result)


def outside_trace(place: Placement) -> AbstractContextManager[Any]:
    """Return a block for work on constants, whose results outlive any trace."""
    return place._backend.outside_trace()


def compiles_shapes(place: Placement) -> bool:
    """Tell whether each new shape costs a compilation, as it does in JAX."""
    return place._backend.compiles_shapes


def free_memory(place: Placement) -> int | None:
    """Return the bytes that can still be allocated, or None if that is unknown.

    Asking opens a context on a GPU, so ask only for a call that is to run there.
    """
    try:
        free = place._backend.free_memory(place.device)
    except Exception as error:  # Intel's integrated GPUs cannot tell, nor a full one
        if is_sticky(error):
            raise
        return None
    return None if free is None else max(free, 0)


def is_lost_in_fork(place: Placement) -> bool:
    """Tell whether this process is a forked child that cannot compute in a place."""
    backend = place._backend
    return backend.is_inherited and not backend.survives_fork(place.device)


def release_cached_memory() -> None:
    """Give back the memory that libraries hold unused, in each place used so far."""
    for backend in list(BY_NAME.values()):
        for place in list(backend.places.values()):
            backend.release_cached_memory(place.device)


def library_name(namespace: str | ModuleType) -> str:
    """Return the name that a ``Placement`` has for a library."""
    return backend_named(namespace).name


def same_library(place: Placement, namespace: str | ModuleType) -> bool:
    """Tell whether a place belongs to a library, given by name or as a module."""
    return place._backend is backend_named(namespace)


def shares_host_memory(place: Placement) -> bool:
    """Tell whether the arrays of a place are in the host's own memory."""
    return place._memory == HOST._memory
