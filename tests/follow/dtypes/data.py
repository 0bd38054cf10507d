"""Seeded data of each dtype and scale, in NumPy and on a device."""

import functools
from typing import NamedTuple

import numpy as np

import sklearn_device_follow as sdf
from tests.helpers import has_dtype

N_FEATURES = 5


class Kind(NamedTuple):
    """Values of about ``offset + spread * N(0, 1)``."""

    dtype: str
    scale: str
    offset: float = 0.0
    spread: float = 1.0
    n_rows: int = 90

    def __str__(self):
        return f"{self.dtype}-{self.scale}"


_MANY = 50_000
KINDS = [
    Kind("bool", "plain"),
    Kind("uint8", "plain", 6, 2),
    Kind("uint8", "huge", 128, 40),  # whose differences and products wrap around
    Kind("int32", "offset", 2010, 6),
    Kind("int64", "plain", 0, 3),
    Kind("int64", "offset", 1.7e9, 20),
    Kind("int64", "wide", 0, 1e9),
    Kind("int64", "huge", 0, 1e18),
    Kind("int64", "mixed", 0, 3),  # each column is ten times the one before
    Kind("int64", "many", 2010, 6, _MANY),
    Kind("float16", "plain"),
    Kind("float16", "offset", 300, 6),
    Kind("float16", "tiny", 0, 1e-4),
    Kind("float16", "huge", 0, 300),
    Kind("float16", "many", 2, 1, _MANY),
    Kind("bfloat16", "plain"),
    Kind("bfloat16", "huge", 0, 1e6),
    Kind("float32", "plain"),
    Kind("float32", "offset", 1e5, 6),
    Kind("float32", "tiny", 0, 1e-25),
    Kind("float32", "huge", 0, 1e20),
    Kind("float32", "mixed"),
    Kind("float32", "many", 2010, 6, _MANY),
    Kind("float64", "plain"),
    Kind("float64", "offset", 1.7e9, 20),
    Kind("float64", "tiny", 0, 1e-60),
    Kind("float64", "huge", 0, 1e60),
]


def is_held(kind, place):
    return has_dtype(place, kind.dtype) or (
        kind.dtype == "int64" and abs(kind.offset) + 5 * kind.spread < 2**31
    )


@functools.cache
def latent(n_rows):
    """Return values of about unit scale, with three classes and a linear target."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(n_rows) % 3
    Z = rng.normal(size=(n_rows, N_FEATURES)) * np.linspace(0.5, 1.1, N_FEATURES)
    Z += 0.5 * rng.normal(size=(3, N_FEATURES))[labels]
    target = Z @ np.linspace(-0.6, 0.6, N_FEATURES) + 0.3 * rng.normal(size=n_rows)
    return Z, labels, target


def values_of(kind, Z, positive=False):
    """Return the NumPy array that stands for ``Z``. For bfloat16, that is float32."""
    if kind.dtype == "bool":
        return Z > 0
    values = kind.offset + kind.spread * np.clip(Z, -3, 3)
    if kind.scale == "mixed" and Z.shape[1:] == (N_FEATURES,):
        values = values * 10 ** np.arange(N_FEATURES)
    values = abs(values) if positive else values
    if kind.dtype == "bfloat16":
        return (values.astype("f4").view("u4") & 0xFFFF0000).view("f4")
    return (values.round() if "int" in kind.dtype else values).astype(kind.dtype)


def on_device(kind, place, array):
    is_bfloat16 = kind.dtype == "bfloat16" and array.dtype == np.float32
    return sdf.move_to(
        place, array, dtype="bfloat16" if is_bfloat16 else None, copy=True
    )
