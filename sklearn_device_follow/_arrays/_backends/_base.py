"""What we ask of an array library, answered from the standard alone."""

import os
from collections.abc import Hashable, Iterator, Set
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

import numpy as np

from .._dtypes import DTYPES, STANDARD, dtype_name, dtype_on
from .._errors import Refusal, is_final, summary
from .._utils._reversible import NOTHING, SharedPatch, undone_by

Array: TypeAlias = Any

HOST_MEMORY = "host"
_DLPACK_CPU = 1


@contextmanager
def _without_preallocation() -> Iterator[None]:
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    is_users = name in os.environ
    with undone_by(lambda: is_users or os.environ.pop(name, None)):
        os.environ.setdefault(name, "false")
        yield


# While this is held, a JAX that starts does not take most of each GPU for its process.
SHARING_DEVICES = SharedPatch(_without_preallocation)


class Backend:
    """What we know about one array library.

    This class uses the array API standard alone, and serves any library that follows
    it. To say what a library does differently, override methods in a subclass. Then
    name an instance in your package's entry points, under the library's import name::

        [project.entry-points."sklearn_device_follow.backends"]
        mylib = "my_package.backend:BACKEND"

    It is loaded when the library is first met. Dtypes are passed by NumPy's names.

    Parameters
    ----------
    name : str
        The library's import name.
    xp : module
        Its array API namespace.

    Attributes
    ----------
    immutable : bool
        Whether its arrays never change, like JAX's.
    lazy : bool
        Whether its arrays are plans that DLPack cannot carry, like Dask's.
    plain_device : bool
        Whether two arrays with equal ``device`` attributes are in the same place.
    compiles_shapes : bool
        Whether it compiles each operation for each new shape, like JAX.

    Examples
    --------
    >>> import array_api_strict as xp
    >>> from sklearn_device_follow import Backend
    >>> class NoDoubles(Backend):
    ...     def dtypes(self, device):
    ...         return super().dtypes(device) - {"float64", "complex128"}
    >>> backend = NoDoubles("array_api_strict", xp)
    >>> backend.nearest_dtype(backend.default_device(), "float64")
    'float32'
    """

    immutable = False
    lazy = False
    plain_device = False
    compiles_shapes = False
    watchable = False  # `watch_process` or `watch_thread` sees its transfers

    def __init__(self, name: str, xp: Any) -> None:
        self.name = name
        self.xp = xp
        self.places: dict[Any, Any] = {}
        self.is_inherited = False  # this process is a fork of one that had started it
        self.watch = SharedPatch(self.watch_process)
        self._dtype_names: dict[Any, str] = {}

    # Devices

    def device_of(self, array: Array) -> Any:
        """Return an array's device."""
        return getattr(array, "device", None)

    def devices(self) -> list[Any]:
        """Return the devices present."""
        info = getattr(self.xp, "__array_namespace_info__", None)
        return list(info().devices()) if info else [self.default_device()]

    def default_device(self) -> Any:
        """Return the device on which the library makes new arrays."""
        return self.device_of(self.xp.asarray(0))

    def _best_device(self) -> Any:
        """Return the device that ``"auto"`` means."""
        return self.default_device()

    def device_name(self, device: Any) -> str:
        """Name a device, in the same way in every process."""
        return str(device)

    def _portable_device(self, device: Any) -> Any:
        """Return something picklable that ``resolve_device`` maps to this device."""
        if type(self) is not Backend:
            return self.device_name(device)
        # An unknown library's devices need neither pickle nor print alike twice.
        devices = self.devices()
        return devices.index(device) if device in devices else device

    def find_device(self, spec: Any) -> Any:
        """Return the device that a name, an index or a device object stands for."""
        devices = self.devices()
        if isinstance(spec, str):
            return devices[[self.device_name(d) for d in devices].index(spec)]
        if isinstance(spec, int):
            return devices[spec]
        return self.device_of(self.xp.asarray(0, device=spec))

    def _resolve_device(self, spec: Any) -> Any:
        """Return the device that the user means, as the library's arrays report it."""
        if spec is None:
            return self.default_device()
        if isinstance(spec, str) and spec == "auto":
            return self._best_device()
        try:
            return self.find_device(spec)
        except Exception as error:
            if is_final(error):
                raise
            present = ", ".join(repr(self.device_name(d)) for d in self.devices())
            raise ValueError(
                f"device={spec!r} is not a {self.name} device on this machine "
                f"({summary(error)}). Use one of {present}, or 'auto' for the best."
            ) from error

    def memory(self, device: Any) -> Hashable:
        """Name the memory behind a device, or return None if that is unknown.

        Arrays can be shared only between places whose memory is equal.
        """
        return None

    def _simulate_devices(self, name: str) -> None:
        """Enable an off-host device that this library offers without a GPU."""

    def _foreseen_devices(self) -> list[str] | None:
        """Name the devices that are sure to exist, if a look would start the library.

        Return None if looking costs nothing, or the library has started already.
        """
        return None

    def _start_for_tests(self) -> None:
        """Start the library so that other libraries and processes can share a GPU."""

    # Computing

    def entered(self, device: Any) -> AbstractContextManager[Any]:
        """Return a block in which the library works on this device by default."""
        return NOTHING

    def synchronize(self, device: Any, result: Any = None) -> None:
        """Wait for the work queued on a device, or at least for ``result``'s arrays."""

    def exact_arithmetic(self, device: Any) -> AbstractContextManager[Any]:
        """Return a block in which no mode, such as autocast, changes a result."""
        return NOTHING

    def missing_operations(self, device: Any) -> frozenset[str]:
        """Name the functions of ``linalg`` that raise on a device, such as "eigh"."""
        return frozenset()

    # Dtypes

    def _mode(self) -> Hashable:
        """Return whatever global state ``dtypes`` depends on."""
        return None

    def dtypes(self, device: Any) -> Set[str]:
        """Name the dtypes that a device has."""
        info = getattr(self.xp, "__array_namespace_info__", None)
        if info is None:
            return {name for name in STANDARD if hasattr(self.xp, name)}
        return set(info().dtypes(device=device)) & set(DTYPES)

    def nearest_dtype(self, device: Any, name: str) -> str:
        """Return a dtype if the device has it, and else the one to use instead."""
        return dtype_on(self.dtypes(device), name)

    def _dtype_name(self, dtype: Any) -> str:
        """Return NumPy's name for one of the library's dtypes."""
        try:
            return self._dtype_names[dtype]
        except KeyError:
            return self._dtype_names.setdefault(dtype, self._find_dtype_name(dtype))
        except TypeError:
            return self._find_dtype_name(dtype)

    def _find_dtype_name(self, dtype: Any) -> str:
        name = dtype_name(dtype)
        if name not in DTYPES:
            for candidate in DTYPES:
                known = getattr(self.xp, candidate, None)
                if type(known) is type(dtype) and known == dtype:
                    return candidate
        return name

    def astype(self, array: Array, dtype: str) -> Array:
        """Return a new array of a dtype, without checking the values."""
        return self.xp.astype(array, getattr(self.xp, dtype))

    # Arrays

    def is_array(self, value: Any) -> bool:
        """Tell whether a value, of a class that the library defines, is an array."""
        return hasattr(type(value), "__array_namespace__")

    def _shape(self, array: Array) -> tuple[int, ...]:
        """Return an array's shape, as integers."""
        return tuple(int(length or 0) for length in array.shape)

    def _is_traced(self, array: Array) -> bool:
        """Tell whether an array stands for any input, as under ``jit`` or ``vmap``."""
        return False

    def _has_values(self, array: Array, exact: bool = False) -> bool:
        """Tell whether values can be read. Refuse if they must be, for ``exact``."""
        traced = self._is_traced(array)
        if traced and exact:
            raise Refusal(
                "its values are being traced, so the cast cannot be shown to keep "
                "them. Cast it before the jit, or with .astype or .to."
            )
        return not traced

    def _inspectable(self, array: Array) -> tuple[Any, Array]:
        """Return a namespace, and the values in a form that it can do arithmetic on."""
        return self.xp, array

    def _is_model(self, value: Any) -> bool:
        """Tell whether an object manages arrays that must not be taken out of it."""
        return False

    def copy(self, array: Array) -> Array:
        """Return a copy on the same device."""
        return self.xp.asarray(array, copy=True)

    def _laid_out(self, device: Any, layout: Any, shape: tuple[int, ...]) -> Any:
        """Return the device argument that gives this shape a layout, if it fits."""
        return device

    def to_device(self, array: Array, device: Any, copy: bool | None) -> Array:
        """Move one of the library's arrays to another of its devices."""
        return self.xp.asarray(array, device=device, copy=copy)

    def from_host(self, array: Array, device: Any, copy: bool | None) -> Array:
        """Upload a well-behaved NumPy array, which a result on the host may alias."""
        dtype = getattr(self.xp, array.dtype.name)
        copy = False if copy is False else None
        return self.xp.asarray(array, dtype=dtype, device=device, copy=copy)

    def to_host(self, array: Array) -> tuple[Array, bool]:
        """Return the values in NumPy, and whether they were copied.

        An alias of memory that must not be written is read-only.
        """
        failures = []
        for attempt in self._downloads(array):
            try:
                result = attempt()
            except Exception as error:
                if is_final(error):
                    raise
                failures.append(summary(error))
            else:
                return result, False
        raise RuntimeError("; ".join(dict.fromkeys(failures)))

    def _downloads(self, array: Array) -> Iterator[Any]:
        yield lambda: np.from_dlpack(array, device="cpu")
        yield lambda: _read_on_host(array)
        # The standard does not say which device is the host.
        for device in self.devices():
            yield lambda device=device: _read_on_host(array.to_device(device))

    def _export(self, array: Array) -> tuple[Array, bool]:
        """Return an array that is safe to export by DLPack, and whether it is a copy.

        torch aborts on negative strides and ignores the read-only flag.
        """
        on_host = array.__dlpack_device__()[0] == _DLPACK_CPU
        if on_host and _is_tame(np.from_dlpack(array)):
            return array, False
        array = self.copy(array)
        if on_host and not _is_tame(np.from_dlpack(array)):
            raise BufferError("even a copy is read-only or has negative strides")
        return array, True

    def from_dlpack(self, array: Array, device: Any, copy: bool | None) -> Array:
        """Import another library's array, which is in the same memory."""
        copy = False if copy is False else None
        return self.xp.from_dlpack(array, device=device, copy=copy)

    # Sparse matrices

    def _is_sparse(self, value: Any) -> bool:
        """Tell whether a value of this library is a sparse matrix.

        A library for which this can be true defines ``_to_dense(matrix)``, and
        ``_sparse_entries(matrix)``. That returns "coo", "csr" or "csc", the values, and
        the indices in SciPy's order.
        """
        return False

    # Watching

    def watch_process(self) -> AbstractContextManager[Any]:
        """Patch the library to announce its transfers."""
        return NOTHING

    def _watch_thread(self) -> AbstractContextManager[Any]:
        """Have the library announce the transfers of this thread."""
        return NOTHING

    def _watch_other_threads(self) -> AbstractContextManager[Any]:
        """Make up for ``watch_thread`` in the threads that have not entered it."""
        return NOTHING


def _read_on_host(array: Array) -> Array:
    if hasattr(array, "__array__"):
        return np.asarray(array)
    return np.from_dlpack(array)


def _is_tame(view: Array) -> bool:
    strides = view.strides
    repeats = not view.flags.forc and not all(strides)
    return view.flags.writeable and not repeats and min(strides, default=0) >= 0
