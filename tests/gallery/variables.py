"""Read the numbers that an example leaves in its variables, and compare two runs."""

import numbers
import re

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator

_MAX_DEPTH, _MAX_ITEMS = 6, 100
_DURATIONS = re.compile(r"time|duration|elapsed")
# The largest error, as a share of the variable's largest magnitude.
_TOLERANCES = {2: 1e-2, 4: 1e-3, 8: 1e-6}


def collect(namespace):
    """Map an expression, such as ``model.coef_``, to its type's name and its values."""
    found = {}
    for name, value in namespace.items():
        if not name.startswith("__"):
            _collect(name, value, found, 0)
    return found


def _collect(name, value, found, depth):
    if depth > _MAX_DEPTH or _DURATIONS.search(name) or isinstance(value, type):
        return
    kind = f"{type(value).__module__}.{type(value).__name__}"
    parts = {}
    if isinstance(value, numbers.Number | np.bool):
        found[name] = kind, np.asarray(value)
    elif scipy.sparse.issparse(value):
        found[name] = kind, np.array(value.shape)
        parts[" @ weights"] = value @ np.linspace(1, 2, value.shape[-1])
    elif isinstance(value, np.ndarray) and value.dtype != object:
        found[name] = kind, np.array(np.ma.filled(value))  # masked values are arbitrary
    elif hasattr(type(value), "columns") and hasattr(value, "to_numpy"):
        found[name] = kind, np.array(list(map(str, value.columns)))
        if len(set(value.columns)) == len(value.columns):
            parts = {f"[{c!r}]": value[c] for c in list(value.columns)[:_MAX_ITEMS]}
    elif hasattr(type(value), "to_numpy"):
        index = np.asarray(getattr(value, "index", ()))
        is_float = index.dtype.kind == "f" and index.size
        found[name] = (
            kind,
            index
            if is_float
            else np.array(list(map(str, getattr(value, "index", ())))),
        )
        parts[".values"] = value.to_numpy()
    elif isinstance(value, list | tuple | np.ndarray):
        items = value.ravel() if isinstance(value, np.ndarray) else value
        if len(items) and all(isinstance(i, numbers.Number | str) for i in items):
            found[name] = f"{kind} of {type(items[-1]).__name__}", np.array(list(items))
        else:
            parts = {f"[{i}]": item for i, item in enumerate(items[:_MAX_ITEMS])}
    elif isinstance(value, dict):
        plain = [key for key in value if isinstance(key, str | numbers.Number)]
        parts = {f"[{key!r}]": value[key] for key in plain[:_MAX_ITEMS]}
    elif isinstance(value, BaseEstimator):
        public = [key for key in vars(value) if not key.startswith("_")]
        parts = {f".{key}": vars(value)[key] for key in public}
    elif hasattr(type(value), "__dlpack__"):  # an array that should have come back
        found[name] = kind, np.array(value.shape)
    for suffix, part in parts.items():
        _collect(name + suffix, part, found, depth + 1)


def differences(plain, other):
    """Say, for each variable, how two runs differ by more than rounding."""
    found = dict.fromkeys(plain.keys() ^ other.keys(), "is in one run only")
    for name in plain:
        if name in other and (text := _difference(*plain[name], *other[name])):
            found[name] = text
    return found


def _difference(kind, expected, other_kind, actual):
    if kind != other_kind:
        return f"is {other_kind}, not {kind}"
    if expected.shape != actual.shape:
        return f"has shape {actual.shape}, not {expected.shape}"
    if expected.dtype != actual.dtype and expected.dtype.kind != "U":
        return f"has dtype {actual.dtype}, not {expected.dtype}"
    if expected.dtype.kind not in "fc":
        wrong = np.count_nonzero(actual != expected)
        return f"differs in {wrong} of {expected.size} values" if wrong else None
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = _TOLERANCES.get(expected.real.dtype.itemsize, 1e-6)
    allowed = tolerance * max(size, tolerance)  # so that rounded zeros agree
    wrong = ~np.isclose(actual, expected, rtol=0, atol=allowed, equal_nan=True)
    if not wrong.any():
        return None
    error = np.abs(actual[wrong] - expected[wrong]).max()
    return (
        f"differs in {wrong.sum()} of {wrong.size} values, by {error:.2g} in {size:.2g}"
    )
