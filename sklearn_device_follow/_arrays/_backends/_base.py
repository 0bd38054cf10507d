"""What we ask of an array library, answered from the standard alone."""

import threading
from collections.abc import Callable, Hashable, Iterator, Set
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from ..._reversible import SharedPatch
from .._dtypes import DTYPES, STANDARD, dtype_name
from .._errors import is_final, summary

Array: TypeAlias = Any

HOST_MEMORY = "host"
_DLPACK_CPU = 1


class Backend:
    """A library that follows the standard. Subclasses hold each library's quirks."""

    immutable = False
    lazy = False  # its arrays are plans, which DLPack cannot carry
    plain_device = False  # equal `.device` attributes mean the same place
    watchable = False  # `watch_process` or `watch_thread` sees its transfers

    def __init__(self, name: str, xp: Any) -> None:
        self.name = name
        self.xp = xp
        self.places: dict[Any, Any] = {}
        self.lock = threading.RLock()
        self.watch = SharedPatch(self.watch_process)
        self._dtype_names: dict[Any, str] = {}

    # Devices

    def device_of(self, array: Array) -> Any:
        return getattr(array, "device", None)

    def devices(self) -> list[Any]:
        """Return the devices present."""
        info = getattr(self.xp, "__array_namespace_info__", None)
        return list(info().devices()) if info else [self.default_device()]

    def default_device(self) -> Any:
        return self.device_of(self.xp.asarray(0))

    def best_device(self) -> Any:
        return self.default_device()

    def device_name(self, device: Any) -> str:
        return str(device)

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

    def simulate_devices(self) -> None:
        """Enable the off-host devices that this library offers without a GPU."""

    def save_randomness(self) -> Callable[[], Any]:
        """Return a function that resets the library's global generator to now."""
        return lambda: None

    # Dtypes

    def mode(self) -> Hashable:
        """Return whatever global state ``dtypes`` depends on."""
        return None

    def dtypes(self, device: Any) -> Set[str]:
        info = getattr(self.xp, "__array_namespace_info__", None)
        if info is None:
            return {name for name in STANDARD if hasattr(self.xp, name)}
        return set(info().dtypes(device=device)) & set(DTYPES)

    def dtype_name(self, dtype: Any) -> str:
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
        return self.xp.astype(array, getattr(self.xp, dtype))

    # Arrays

    def shape(self, array: Array) -> tuple[int, ...]:
        return tuple(int(length or 0) for length in array.shape)

    def has_values(self, array: Array, exact: bool = False) -> bool:
        """Tell whether values can be read. Refuse if they must be, for ``exact``."""
        return True

    def inspectable(self, array: Array) -> tuple[Any, Array]:
        """Return a namespace, and the values in a form that it can do arithmetic on."""
        return self.xp, array

    def is_model(self, value: Any) -> bool:
        """Tell whether an object manages arrays that must not be taken out of it."""
        return False

    def copy(self, array: Array) -> Array:
        return self.xp.asarray(array, copy=True)

    def to_device(self, array: Array, device: Any, copy: bool | None) -> Array:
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
        copy = False if copy is False else None
        return self.xp.from_dlpack(array, device=device, copy=copy)

    # Watching

    def watch_process(self) -> AbstractContextManager[Any]:
        """Patch the library to announce its transfers."""
        return nullcontext()

    def watch_thread(self) -> AbstractContextManager[Any]:
        """Have the library announce the transfers of this thread."""
        return nullcontext()

    # Searching

    def smallest(self, array: Array, k: int) -> Array:
        """Return the columns of the k smallest values of each row, in any order."""
        return self.xp.argsort(array, axis=1, stable=False)[:, :k]


def _read_on_host(array: Array) -> Array:
    if hasattr(array, "__array__"):
        return np.asarray(array)
    return np.from_dlpack(array)


def _is_tame(view: Array) -> bool:
    strides = view.strides
    repeats = not view.flags.forc and not all(strides)
    return view.flags.writeable and not repeats and min(strides, default=0) >= 0
