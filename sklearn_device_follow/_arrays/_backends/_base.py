"""What we ask of an array library, answered from the standard alone."""

import math
import os
from collections.abc import Hashable, Iterator, Set
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

import numpy as np

from ..._reversible import NOTHING, SharedPatch, undone_by
from .._dtypes import DTYPES, STANDARD, dtype_name, dtype_on
from .._errors import Refusal, is_final, summary

Array: TypeAlias = Any

HOST_MEMORY = "host"
_DLPACK_CPU = 1
_BLOCK = 1 << 18  # elements built at once, so that temporaries stay small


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

    def best_device(self) -> Any:
        """Return the device that ``"auto"`` means."""
        return self.default_device()

    def device_name(self, device: Any) -> str:
        """Name a device, in the same way in every process."""
        return str(device)

    def device_model(self, device: Any) -> str | None:
        """Name the hardware, such as the model of a GPU, for reports."""
        return None

    def portable_device(self, device: Any) -> Any:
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

    def resolve_device(self, spec: Any) -> Any:
        """Return the device that the user means, as the library's arrays report it."""
        if spec is None:
            return self.default_device()
        if isinstance(spec, str) and spec == "auto":
            return self.best_device()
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

    def free_memory(self, device: Any) -> int | None:
        """Return the bytes that can still be allocated, or None if that is unknown."""
        return None

    def release_cached_memory(self, device: Any) -> None:
        """Give the memory that the library holds unused back to the device."""

    def survives_fork(self, device: Any) -> bool:
        """Tell whether a forked child can use a device that its parent has started."""
        return False

    def simulate_devices(self, name: str) -> None:
        """Enable an off-host device that this library offers without a GPU."""

    def foreseen_devices(self) -> list[str] | None:
        """Name the devices that are sure to exist, if a look would start the library.

        Return None if looking costs nothing, or the library has started already.
        """
        return None

    def start_for_tests(self) -> None:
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

    def outside_trace(self) -> AbstractContextManager[Any]:
        """Return a block in which constants are real arrays, even during a trace."""
        return NOTHING

    def missing_operations(self, device: Any) -> frozenset[str]:
        """Name the functions of ``linalg`` that raise on a device, such as "eigh"."""
        return frozenset()

    def host_operations(self, device: Any) -> frozenset[str]:
        """Name the functions of ``linalg`` that a device leaves to the CPU."""
        return frozenset()

    # Dtypes

    def mode(self) -> Hashable:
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

    def dtype_name(self, dtype: Any) -> str:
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

    def shape(self, array: Array) -> tuple[int, ...]:
        """Return an array's shape, as integers."""
        return tuple(int(length or 0) for length in array.shape)

    def is_traced(self, array: Array) -> bool:
        """Tell whether an array stands for any input, as under ``jit`` or ``vmap``."""
        return False

    def has_values(self, array: Array, exact: bool = False) -> bool:
        """Tell whether values can be read. Refuse if they must be, for ``exact``."""
        traced = self.is_traced(array)
        if traced and exact:
            raise Refusal(
                "its values are being traced, so the cast cannot be shown to keep "
                "them. Cast it before the jit, or with .astype or .to."
            )
        return not traced

    def inspectable(self, array: Array) -> tuple[Any, Array]:
        """Return a namespace, and the values in a form that it can do arithmetic on."""
        return self.xp, array

    def is_model(self, value: Any) -> bool:
        """Tell whether an object manages arrays that must not be taken out of it."""
        return False

    def copy(self, array: Array) -> Array:
        """Return a copy on the same device."""
        return self.xp.asarray(array, copy=True)

    def detach(self, array: Array) -> Array:
        """Return the array without its autograd graph, or itself if it has none."""
        return array

    def differentiable_writes(self) -> AbstractContextManager[Any]:
        """Return a block in which writing to an array spoils no later gradient."""
        return NOTHING

    def is_result(self, array: Array) -> bool:
        """Tell whether an array comes from an operation that autograd has recorded."""
        return False

    def layout_of(self, array: Array) -> Any:
        """Return how an array's rows are split over devices, if they are."""
        return None

    def row_shards(self, array: Array) -> list[Array]:
        """Return an array's rows in order, as arrays that are each on one device."""
        return [array]

    def laid_out(self, device: Any, layout: Any, shape: tuple[int, ...]) -> Any:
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

    def export(self, array: Array) -> tuple[Array, bool]:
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

    def is_sparse(self, value: Any) -> bool:
        """Tell whether a value of this library is a sparse matrix."""
        return False

    def sparse_entries(self, matrix: Any) -> tuple[str, Array, list[Array]]:
        """Return "coo", "csr" or "csc", the values, and the indices in SciPy's order.

        Only a library for which ``is_sparse`` can be true needs this and ``to_dense``.
        """
        raise NotImplementedError

    def to_dense(self, matrix: Any) -> Array:
        """Return a sparse matrix as an array on its device."""
        raise NotImplementedError

    def scatter(
        self, values: Array, positions: Array, shape: tuple[int, ...], device: Any
    ) -> Array:
        """Return zeros of a shape, with values at distinct, sorted, flat positions."""
        # The standard cannot assign by index, so each position looks its value up.
        xp, size, count = self.xp, math.prod(shape), values.shape[0]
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

    # Watching

    def watch_process(self) -> AbstractContextManager[Any]:
        """Patch the library to announce its transfers."""
        return NOTHING

    def watch_thread(self) -> AbstractContextManager[Any]:
        """Have the library announce the transfers of this thread."""
        return NOTHING

    def _watch_other_threads(self) -> AbstractContextManager[Any]:
        """Make up for ``watch_thread`` in the threads that have not entered it."""
        return NOTHING

    # Searching

    def for_gradients(self, array: Array) -> Array:
        """Return the array, or a copy if autograd could not use it as a constant."""
        return array

    def example_shape(self, array: Array) -> tuple[int, ...]:
        """Return the shape that a traced array has in the call that is being traced."""
        return tuple(size if isinstance(size, int) else 2 for size in array.shape)

    def take_rows(self, array: Array, rows: Array) -> Array:
        """Return ``array[rows]``, for indices of any shape."""
        flat = self.xp.take(array, self.xp.reshape(rows, (-1,)), axis=0)
        return self.xp.reshape(flat, (*rows.shape, *array.shape[1:]))

    def take_in_rows(self, array: Array, columns: Array) -> Array:
        """Return each row's own choice of columns, none of which is negative."""
        return self.xp.take_along_axis(array, columns, axis=1)

    def manhattan_distances(self, X: Array, Y: Array) -> Array | None:
        """Return those between all rows, if that takes no array of differences."""
        return None

    def sum_rows(self, values: Array) -> Array:
        """Add up the rows of a matrix of floats."""
        return self.xp.sum(values, axis=0)

    def sum_by_label(
        self, values: Array, labels: Array, n_labels: int, step: int
    ) -> Array:
        """Add up the rows that have each label, taking ``step`` labels at a time."""
        xp, sums = self.xp, []
        each = xp.arange(n_labels, device=self.device_of(labels))[:, None]
        for start in range(0, n_labels, step):
            some = each[start : min(start + step, n_labels), :]
            sums.append(xp.astype(some == labels, values.dtype) @ values)
        return xp.concat(sums) if sums[1:] else sums[0]

    def smallest(self, array: Array, k: int) -> Array:
        """Return the columns of the k smallest values of each row, in any order.

        They lie in the k groups of columns with the smallest minima. Sorting only
        those spares most of the time and the memory of a sort.
        """
        xp, device = self.xp, self.device_of(array)
        n_rows, n_columns = array.shape
        size = math.isqrt(n_columns // k)
        if size < 4:
            return xp.argsort(array, axis=1)[:, :k]
        n_groups = n_columns // size
        end = n_groups * size
        minima = xp.min(xp.reshape(array[:, :end], (n_rows, size, n_groups)), axis=1)
        groups = xp.argsort(minima, axis=1)[:, :k, None]
        members = groups + xp.arange(0, end, n_groups, device=device)
        rest = xp.arange(end, n_columns, device=device)
        rest = xp.broadcast_to(rest, (n_rows, n_columns - end))
        columns = xp.concat([xp.reshape(members, (n_rows, -1)), rest], axis=1)
        order = xp.argsort(xp.take_along_axis(array, columns, axis=1), axis=1)
        return xp.take_along_axis(columns, order[:, :k], axis=1)


def _read_on_host(array: Array) -> Array:
    if hasattr(array, "__array__"):
        return np.asarray(array)
    return np.from_dlpack(array)


def _is_tame(view: Array) -> bool:
    strides = view.strides
    repeats = not view.flags.forc and not all(strides)
    return view.flags.writeable and not repeats and min(strides, default=0) >= 0
