"""A small array library that follows the standard and is unknown to the package.

Its devices offer only ``==``. NumPy cannot read the "far" one, which exports no DLPack.
"""

import sys

import numpy as np

_DTYPES = [
    "bool",
    "int8",
    "int32",
    "int64",
    "uint8",
    "float32",
    "float64",
    "complex128",
]
globals().update({name: np.dtype(name) for name in _DTYPES})


class Device:
    __hash__ = None

    def __init__(self, near):
        self._near = near

    def __eq__(self, other):
        return isinstance(other, Device) and self._near == other._near


class Array:
    def __init__(self, data, device):
        self._data, self._near = np.asarray(data), device._near
        self.shape, self.ndim, self.dtype = data.shape, data.ndim, data.dtype

    @property
    def device(self):
        return Device(self._near)

    def __array_namespace__(self, api_version=None):
        return sys.modules[__name__]

    def __dlpack__(self, **options):
        if not self._near:
            raise BufferError("the far device exports nothing")
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self):
        return (1, 0) if self._near else (12, 0)

    def to_device(self, device, stream=None):
        return Array(self._data.copy(), device)

    def __getitem__(self, key):
        return Array(self._data[key], self.device)

    def __setitem__(self, key, value):
        self._data[key] = value


class __array_namespace_info__:
    def devices(self):
        return [Device(False), Device(True)]

    def dtypes(self, device=None, kind=None):
        return {name: np.dtype(name) for name in _DTYPES}


def asarray(obj, /, *, dtype=None, device=None, copy=None):
    if isinstance(obj, Array):
        device, obj = device or obj.device, obj._data
    device = device or Device(True)
    data = np.asarray(obj, dtype=dtype, copy=copy if device._near else True)
    return Array(data, device)


def from_dlpack(obj, /, *, device=None, copy=None):
    return asarray(np.from_dlpack(obj), device=device, copy=copy)


def _lifted(function):
    def lifted(*args, **kwargs):
        arrays = args[0] if isinstance(args[0], list) else args
        device = next(a.device for a in arrays if isinstance(a, Array))
        plain = [getattr(a, "_data", a) for a in arrays]
        plain = [plain] if isinstance(args[0], list) else plain
        return Array(np.asarray(function(*plain, **kwargs)), device)

    return lifted


_FUNCTIONS = """abs all any astype floor full_like imag isfinite max maximum min
ones_like real stack take where zeros_like"""
_OPERATORS = "add and eq floordiv gt invert lt mul rmul sub truediv"
globals().update({name: _lifted(getattr(np, name)) for name in _FUNCTIONS.split()})
for _name in _OPERATORS.split():
    setattr(Array, f"__{_name}__", _lifted(getattr(np.ndarray, f"__{_name}__")))
for _name in "__bool__", "__float__", "__int__":
    setattr(Array, _name, lambda self, _name=_name: getattr(self._data, _name)())
