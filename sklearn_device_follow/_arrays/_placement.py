"""Where an array lives, and what the higher layers ask of that place."""

import functools
from collections.abc import Hashable, Set
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, cast

import numpy as np

from ..exceptions import DeviceTransferError
from ._backends import (
    BY_NAME,
    BY_TYPE,
    DEVICE_CONTAINERS,
    HAS_PLAIN_DEVICE,
    Backend,
    backend_named,
    backend_of,
    overridable,
)
from ._backends._base import SHARING_DEVICES
from ._errors import Refusal, is_sticky
from ._nesting import first_leaf, leaves
from ._utils._reversible import NOTHING


class Placement:
    """An array library and one of its devices.

    Placements compare equal if they name one place, pickle by name, and are accepted
    wherever a reference array is.

    Parameters
    ----------
    namespace : str or module
        ``"numpy"``, ``"torch"``, ``"jax"``, ``"cupy"``, ``"dpnp"``, ``"dask"``,
        ``"array_api_strict"``, or any other library that follows the standard.
    device : str or device, default=None
        A device of that library, or its name. ``None`` is the library's default and
        ``"auto"`` is its best device present.

    Attributes
    ----------
    namespace : str
        The library's name.
    device : device
        The library's device object. ``None`` for an array that JAX is tracing.

    Examples
    --------
    >>> from sklearn_device_follow import Placement
    >>> place = Placement("array_api_strict", "device1")
    >>> place
    Placement('array_api_strict', 'device1')
    >>> place.xp.ones(2, device=place.device).device
    array_api_strict.Device('device1')
    """

    # There is one object for each place, so identity serves for == and hash, even
    # where the devices themselves are unhashable.
    __slots__ = ("_backend", "_device_name", "_memory", "device", "namespace")
    namespace: str
    device: Any
    _backend: Backend
    _device_name: str
    _memory: Hashable

    def __new__(cls, namespace: str | ModuleType, device: Any = None) -> "Placement":
        backend = backend_named(namespace)
        if backend.is_inherited and isinstance(device, str):
            # A forked child must not ask a GPU's driver, so it goes by the name.
            for known in list(backend.places.values()):
                if known._device_name in (device, f"{device}:0"):
                    return cast(Placement, known)
        return place(backend, backend._resolve_device(device))

    @property
    def xp(self) -> Any:
        """The library's array API namespace."""
        return self._backend.xp

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Placement cannot be changed. Make a new one instead.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Placement, portable(self)

    def __repr__(self) -> str:
        return f"Placement({self.namespace!r}, {self._device_name!r})"

    def __str__(self) -> str:
        return f"{self.namespace}/{self._device_name}"


def portable(placement: Placement) -> tuple[str, Any]:
    """Return picklable arguments from which ``Placement`` finds this place again."""
    return placement.namespace, placement._backend._portable_device(placement.device)


def place(backend: Backend, device: Any) -> Placement:
    """Return the one ``Placement`` of a device, as the library's arrays report it."""
    places: dict[Any, Placement] = backend.places
    try:
        return places[device]
    except (KeyError, TypeError):
        pass
    if found := _first_equal(places, device):
        return found
    new = object.__new__(Placement)
    for name, value in {
        "namespace": backend.name,
        "device": device,
        "_backend": backend,
        "_device_name": backend.device_name(device),
        "_memory": backend.memory(device),
    }.items():
        object.__setattr__(new, name, value)
    # setdefault gives racing threads the same object. A lock could stay held in a fork.
    places.setdefault(device if isinstance(device, Hashable) else object(), new)
    return _first_equal(places, device) or new


def _first_equal(places: dict[Any, Placement], device: Any) -> Placement | None:
    for found in list(places.values()):
        if type(found.device) is type(device) and found.device == device:
            return found
    return None


HOST = Placement("numpy")


def locate(value: Any) -> Placement:
    """Return the place of an array or other device data, and else the host."""
    try:
        backend = BY_TYPE[type(value)]
    except KeyError:
        backend = backend_of(value)
    if backend is None:
        backend = DEVICE_CONTAINERS.get(type(value))
    if backend is None or backend is HOST._backend:
        return HOST
    return place(backend, backend.device_of(value))


def locate_items(items: list[Any] | tuple[Any, ...]) -> Placement:
    """Return the one place of all the items of nested lists, and else the host."""
    found = locate(first_leaf(items)[0])
    if found is HOST or any(locate(item) is not found for item in leaves(items)):
        return HOST
    return found


def placement_of(X: Any) -> Placement:
    """Return the library and device of an array.

    Parameters
    ----------
    X : array-like or Placement
        A pandas frame, a SciPy sparse matrix or a list of numbers is on the host, with
        NumPy. A list of arrays is on their device, and a cuDF frame on CuPy's.

    Returns
    -------
    placement : Placement
        Where ``X`` lives. For an array sharded over JAX devices, all those devices.

    Examples
    --------
    >>> from sklearn_device_follow import placement_of
    >>> placement_of([[1, 2]])
    Placement('numpy', 'cpu')
    """
    cls = type(X)
    if cls is Placement:
        return X  # type: ignore[no-any-return]
    if cls is np.ndarray:
        return HOST
    if cls in HAS_PLAIN_DEVICE and (backend := BY_TYPE[cls]):
        return place(backend, X.device)
    found = locate(X)
    if found is HOST and isinstance(X, list | tuple):
        try:
            return locate_items(X)
        except Refusal as refusal:
            raise DeviceTransferError(f"X is not an array: {refusal}") from None
    if found is HOST and not _is_host_data(X):
        library = X.__name__ if isinstance(X, ModuleType) else "torch"
        raise TypeError(
            f"The reference X must be an array, a data frame or a Placement, not "
            f"{X!r:.60}. To name a device, pass Placement({library!r}, 'auto') or the "
            "like."
        )
    return found


_SIGNS_OF_DATA = (
    "shape",
    "__len__",
    "__iter__",
    "real",
    "__array__",
    "__array_interface__",
)


def _is_host_data(X: Any) -> bool:
    # A library, a class or a dtype may have such attributes too.
    if isinstance(X, str | ModuleType | type | np.dtype):
        return False
    return any(hasattr(X, name) for name in _SIGNS_OF_DATA)


__all__ = ["SHARING_DEVICES", "Backend"]


def dtypes_at(place: Placement) -> Set[str]:
    """Name the dtypes that a place has."""
    return _dtypes_at(place, place._backend._mode())


@functools.cache  # the standard's way to ask takes longer than a small move
def _dtypes_at(place: Placement, mode: Hashable) -> Set[str]:
    return place._backend.dtypes(place.device)


def has_float64(place: Placement) -> bool:
    """Tell whether a place has float64."""
    return "float64" in dtypes_at(place)


def nearest_dtype(place: Placement, name: str) -> str:
    """Return a dtype if a place has it, and else its widest of that kind."""
    return _nearest_dtype(place, place._backend._mode(), name)


@functools.cache
def _nearest_dtype(place: Placement, mode: Hashable, name: str) -> str:
    return place._backend.nearest_dtype(place.device, name)


def dtype_mode(place: Placement) -> Hashable:
    """Return the state on which a place's dtypes depend, to key a cache with."""
    return place._backend._mode()


def is_lazy(place: Placement) -> bool:
    """Tell whether the arrays of a place are plans, as Dask's are."""
    return place._backend.lazy


def is_immutable(place: Placement) -> bool:
    """Tell whether the arrays of a place cannot be written to, as JAX's cannot."""
    return place._backend.immutable


def missing_operations(place: Placement) -> frozenset[str]:
    """Name the functions of ``linalg`` that raise in a place."""
    return place._backend.missing_operations(place.device)


def made_current(place: Placement) -> AbstractContextManager[Any]:
    """Return a block in which the library makes new arrays in this place."""
    return place._backend.entered(place.device)


def exact_arithmetic(place: Placement) -> AbstractContextManager[Any]:
    """Return a block in which no mode, such as autocast, changes a result."""
    return place._backend.exact_arithmetic(place.device)


def wait_for(place: Placement, result: Any = None) -> None:
    """Wait for the work queued in a place, or at least for ``result``'s arrays."""
    place._backend.synchronize(place.device, result)


@overridable
def outside_trace(place: Placement) -> AbstractContextManager[Any]:
    """Return a block for work on constants, whose results outlive any trace."""
    return NOTHING


def compiles_shapes(place: Placement) -> bool:
    """Tell whether each new shape costs a compilation, as it does in JAX."""
    return place._backend.compiles_shapes


@overridable
def free_bytes(place: Placement) -> int | None:
    """Ask a library how much memory a device has free. It may raise."""
    return None


@overridable
def survives_fork(place: Placement) -> bool:
    """Tell whether a forked child can use a device that its parent has started."""
    return place.namespace in ("numpy", "dask", "array_api_strict")


@overridable
def uses_numpys_threads(place: Placement) -> bool:
    """Tell whether a place computes with NumPy, and not with threads of its own."""
    return False


@overridable
def release_cache(place: Placement) -> None:
    """Give the memory that a library holds unused back to the device."""


@overridable
def device_model(place: Placement) -> str | None:
    """Name the hardware, such as the model of a GPU, for reports."""
    return None


def free_memory(place: Placement) -> int | None:
    """Return the bytes that can still be allocated, or None if that is unknown.

    Asking opens a context on a GPU, so ask only for a call that is to run there.
    """
    try:
        free = free_bytes(place)
    except Exception as error:  # Intel's integrated GPUs cannot tell, nor a full one
        if is_sticky(error):
            raise
        return None
    return None if free is None else max(free, 0)


def is_lost_in_fork(place: Placement) -> bool:
    """Tell whether this process is a forked child that cannot compute in a place."""
    return place._backend.is_inherited and not survives_fork(place)


def release_cached_memory() -> None:
    """Give back the memory that libraries hold unused, in each place used so far."""
    for backend in list(BY_NAME.values()):
        for place in list(backend.places.values()):
            release_cache(place)


def library_name(namespace: str | ModuleType) -> str:
    """Return the name that a ``Placement`` has for a library."""
    return backend_named(namespace).name


def same_library(place: Placement, namespace: str | ModuleType) -> bool:
    """Tell whether a place belongs to a library, given by name or as a module."""
    return place._backend is backend_named(namespace)


def shares_host_memory(place: Placement) -> bool:
    """Tell whether the arrays of a place are in the host's own memory."""
    return place._memory == HOST._memory
