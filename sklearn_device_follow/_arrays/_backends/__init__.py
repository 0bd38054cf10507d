"""One module for each array library, named after it and loaded when it is first met.

A module defines ``BACKEND``. A library without a module gets the plain ``Backend``,
which uses the standard alone, unless another package offers one as an entry point.
"""

import functools
import importlib
import importlib.metadata
import os
import pkgutil
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any, TypeVar

import array_api_compat
import numpy as np

from ._base import HOST_MEMORY, Array, Backend

__all__ = ["HOST_MEMORY", "Array", "Backend"]

F = TypeVar("F", bound=Callable[..., Any])

KNOWN = frozenset(
    module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"
)
ENTRY_POINTS = "sklearn_device_follow.backends"
BY_NAME: dict[str, Backend] = {}
BY_TYPE: dict[type, Backend | None] = {}
# Array types of which two instances are in one place if their `.device` is equal.
HAS_PLAIN_DEVICE: set[type] = set()
# Types that are no arrays, yet hold data on a device, and the back end that reads them.
DEVICE_CONTAINERS: dict[type, Backend] = {}
_CONTAINER_LIBRARIES = {"cudf": "cupy", "cupyx": "cupy"}
# Extends the innermost open recorder to a library that is loaded inside it.
LATE_WATCH: ContextVar[Callable[[Backend], None] | None] = ContextVar(
    "sklearn_device_follow.late_watch", default=None
)


def _note_fork() -> None:
    for backend in BY_NAME.values():
        backend.is_inherited = bool(backend.places)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def backend_of(value: Any) -> Backend | None:
    """Return the back end of an array, or None for a container or anything else."""
    cls = type(value)
    if cls not in BY_TYPE:
        backend = None
        if isinstance(value, np.ndarray | np.generic):
            # Masks must be read, and scalars made arrays.
            if not isinstance(value, np.ma.MaskedArray | np.generic):
                backend = backend_named("numpy")
        elif library := _known_library(value):
            backend = backend_named(library)
        elif library := _container_library(value):
            DEVICE_CONTAINERS[cls] = backend_named(library)
        # Ask the class: a data frame answers for any column, "device" too.
        elif hasattr(cls, "__array_namespace__"):
            backend = backend_named(value.__array_namespace__())
        BY_TYPE[cls] = backend
        if backend is not None and backend.plain_device:
            HAS_PLAIN_DEVICE.add(cls)
    return BY_TYPE[cls]


def overridable(default: F) -> F:
    """Let a back end replace a function of an array or of a place.

    It does so with a method of the same name behind an underscore, which gets the
    place's device. The function itself serves every other library, and each call for
    which the method returns ``NotImplemented``.
    """
    name = f"_{default.__name__}"

    @functools.wraps(default)
    def call(first: Any, *args: Any) -> Any:
        is_place = type(first).__name__ == "Placement"
        own = getattr(first._backend if is_place else backend_of(first), name, None)
        if own is not None:
            result = own(first.device if is_place else first, *args)
            if result is not NotImplemented:
                return result
        return default(first, *args)

    return call  # type: ignore[return-value]


def owner_of(value: Any) -> Backend | None:
    """Return the back end of an array, or of a frame or sparse matrix on a device."""
    return backend_of(value) or DEVICE_CONTAINERS.get(type(value))


def _container_library(value: Any) -> str | None:
    for base in type(value).__mro__:
        # cudf.pandas gives its proxies pandas' names, so they count as host data.
        library = _CONTAINER_LIBRARIES.get(base.__module__.partition(".")[0])
        if library and (hasattr(base, "to_cupy") or hasattr(base, "tocoo")):
            return library
    return None


def _known_library(value: Any) -> str | None:
    """Recognise the arrays and tracers whose class has no ``__array_namespace__``."""
    for base in type(value).__mro__:
        library = base.__module__.partition(".")[0]
        is_array = getattr(array_api_compat, f"is_{library}_array", None)
        if library in KNOWN and is_array and is_array(value):
            return library
        if library in _plugins() and backend_named(library).is_array(value):
            return library
    return None


@functools.cache
def _plugins() -> dict[str, importlib.metadata.EntryPoint]:
    found = importlib.metadata.entry_points(group=ENTRY_POINTS)
    return {entry.name: entry for entry in found if entry.name not in KNOWN}


def backend_named(namespace: str | ModuleType) -> Backend:
    """Return the back end of a library, given by name or as a module."""
    name = (
        namespace if isinstance(namespace, str) else getattr(namespace, "__name__", "")
    )
    if name in BY_NAME:
        return BY_NAME[name]
    name = name.rpartition("array_api_compat.")[2].replace("-", "_")
    root = name.partition(".")[0]
    name = root if root in KNOWN or root in _plugins() else name
    if name not in BY_NAME:
        backend = _load(name, namespace)
        if BY_NAME.setdefault(name, backend) is backend and (watch := LATE_WATCH.get()):
            watch(backend)
    return BY_NAME[name]


def backends_in_use() -> list[Backend]:
    """Return the back end of each known library that has been imported."""
    # Dask serves joblib and data frames too, and may lack what its arrays need.
    names = [*sorted(KNOWN), *_plugins()]
    modules = {name: "dask.array" if name == "dask" else name for name in names}
    return [
        backend_named(n) for n, module in modules.items() if sys.modules.get(module)
    ]


def is_model(value: Any) -> bool:
    """Tell whether an object, such as a torch module, must keep the arrays it has."""
    return any(backend._is_model(value) for backend in backends_in_use())


def _load(name: str, namespace: Any) -> Backend:
    if name in KNOWN:
        try:
            backend: Backend = importlib.import_module(f"{__name__}.{name}").BACKEND
        except ImportError as error:
            raise ImportError(
                f"namespace={name!r} needs {name}, which cannot be imported ({error}). "
                f"Run `pip install {name}`, or use namespace='numpy'."
            ) from error
        return backend
    if name in _plugins():
        return _load_plugin(_plugins()[name])
    module, cause = namespace, "is no array API library"
    if isinstance(namespace, str):
        try:
            module = importlib.import_module(name)
        except (ImportError, ValueError, TypeError):
            cause = "cannot be imported"
    if not hasattr(module, "asarray"):
        raise ValueError(
            f"namespace={namespace!r} {cause}. Use one of {', '.join(sorted(KNOWN))}, "
            "or another installed library that follows the array API standard."
        )
    return Backend(name, module)


def _load_plugin(entry: importlib.metadata.EntryPoint) -> Backend:
    origin = f"The entry point {entry.name} = {entry.value!r} in {ENTRY_POINTS!r}"
    remedy = f"Mend or uninstall {entry.dist.name if entry.dist else 'its package'}."
    try:
        backend = entry.load()
    except Exception as error:
        raise ImportError(f"{origin} cannot be loaded ({error}). {remedy}") from error
    if not isinstance(backend, Backend) or backend.name != entry.name:
        raise TypeError(
            f"{origin} must be an instance of Backend whose name is {entry.name!r}, "
            f"not {backend!r}. {remedy}"
        )
    return backend
