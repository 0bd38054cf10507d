"""Random parameters and awkward data, for each kernel, against NumPy.

Values, dtypes, warnings and errors are compared, through the public methods. Each case
is seeded by its name. ``PROPERTY_ROUNDS=20`` draws that many for each model.
"""

import os
import warnings
import zlib

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone, is_regressor

import sklearn_device_follow as sdf
from sklearn_device_follow._follow._sklearn_compat.classes import parameter_choices
from tests.accelerate.methods.models import METHODS
from tests.helpers import dtype_of, has_dtype, host, need

from .models import CLASSES, MODELS

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
ROUNDS = int(os.environ.get("PROPERTY_ROUNDS", "1"))
RADIUS_MODELS = {name: CLASSES[name](radius=3) for name in METHODS if "Radius" in name}
DEVICES = ["torch-cpu", "strict-device1", "strict-no_float64"]
# These make a fit slow, print, or read their input in another way.
FIXED = {"verbose", "random_state", "n_jobs", "cv", "scoring", "kernel", "warm_start"}
FIXED |= {"copy", "copy_X", "copy_x", "solver", "prefit", "max_iter"}
DATA = {
    "plain": lambda rng, shape: rng.uniform(0, 4, shape),
    "ties": lambda rng, shape: rng.integers(2, size=shape),
    "zeros": lambda rng, shape: rng.uniform(0, 4, shape) * (rng.random(shape) < 0.4),
    "constant column": lambda rng, shape: rng.uniform(0, 4, shape) * [1, 1, 0, 1],
    "offset": lambda rng, shape: 1000 + rng.uniform(0, 4, shape),
}
EDITED = "coef_", "intercept_", "scale_", "class_log_prior_", "mean_", "components_"


def random_model(rng, prototype):
    model = clone(prototype)
    choices = parameter_choices(type(model))
    for name in sorted(choices.keys() & model.get_params().keys() - FIXED):
        if choices[name] and rng.random() < 0.3:
            model.set_params(**{name: choices[name][rng.integers(len(choices[name]))]})
    if "n_neighbors" in model.get_params():
        model.set_params(n_neighbors=int(rng.integers(1, 9)))
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    return model


def random_fit(rng, prototype):
    """Return a fitted model, rows like its own, and what is awkward about them."""
    for _ in range(20):
        model, kind = random_model(rng, prototype), str(rng.choice(list(DATA)))
        n_rows = 4 if type(model).__name__ == "KernelCenterer" else 40
        dtype = rng.choice(["float32", "float64"])
        X = DATA[kind](rng, (n_rows + 12, 4)).astype("float32").astype(dtype)
        y = np.arange(n_rows) % rng.integers(2, 5)
        if is_regressor(model):
            y = 1 + X[:n_rows] @ rng.random(4) + y
            y = np.c_[y, -y] if "MultiTask" in type(model).__name__ else y
        as_frame = rng.random() < 0.2
        rows = pd.DataFrame(X, columns=list("abcd")) if as_frame else X
        if not isinstance(outcome(model.fit, rows[:n_rows], y)[0], Exception):
            break
    else:
        pytest.fail("No draw could be fitted.")
    names = [name for name in EDITED if isinstance(vars(model).get(name), np.ndarray)]
    if names and rng.random() < 0.15:
        name = str(rng.choice(names))
        setattr(model, name, getattr(model, name).copy())
        getattr(model, name).flat[:1] = -np.inf
        kind += f", infinity in {name}"
    return model, np.vstack([X[n_rows:], X[:2]]), kind


def outcome(function, *args):
    """Return a result or an error, and the warnings that are not about arithmetic."""
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except Exception as error:
            result = error
    ours = sdf.HostFallbackWarning, sdf.PrecisionLossWarning
    return result, {str(w.message) for w in caught if not issubclass(w.category, ours)}


def arrays_in(result):
    if isinstance(result, tuple):
        return [array for part in result for array in arrays_in(part)]
    if scipy.sparse.issparse(result):
        return [result.toarray()]
    if dtype_of(np.asarray(result) if np.isscalar(result) else result) == "object":
        return [np.array([len(row) for row in result]), np.concatenate(result)]
    return [np.float64(result) if np.isscalar(result) else result]


def agree(got, want, tolerance):
    got, want = np.asarray(host(got), float), np.asarray(want, float)
    scale = np.max(np.abs(want), where=np.isfinite(want), initial=1)
    return got.shape == want.shape and np.allclose(
        got, want, 0, tolerance * scale, equal_nan=True
    )


def widened(model):
    """Return the same model in float64."""
    twin = object.__new__(type(model))
    for name, value in vars(model).items():
        if isinstance(value, np.ndarray) and value.dtype == np.float32:
            value = value.astype(float)
        vars(twin)[name] = widened(value) if name == "estimator_" else value
    return twin


def compare(model, method, X, place):
    """Assert that a call gives NumPy's outcome, and return in what sense it does."""
    want, wanted_warnings = outcome(getattr(model, method), X.copy())
    there = sdf.move_to(place, X, copy=True)
    got, got_warnings = outcome(getattr(model, method), there)
    if "Buffer dtype mismatch" in str(want):  # k-means, for float32 and float64
        exact, _ = outcome(getattr(widened(model), method), X.astype(float))
        assert agree(got, exact, 2e-3)
        return "an answer, where NumPy fails on a mixture of dtypes"
    if isinstance(want, Exception):
        assert type(got) is type(want)
        return "the same error"
    if isinstance(got, Exception):
        raise got
    assert got_warnings == wanted_warnings
    pairs = list(zip(arrays_in(got), arrays_in(want), strict=True))
    for mine, theirs in pairs:
        dtypes = {theirs.dtype.name}
        if not has_dtype(place, "float64") and theirs.dtype == float:
            dtypes.add("float32")
        assert dtype_of(mine) in dtypes
    is_wide = has_dtype(place, "float64") and X.dtype == float
    tolerance = 1e-6 if is_wide else 2e-3
    if all(agree(*pair, tolerance) for pair in pairs):
        return "the same answer"
    # A formula of ours may round less than NumPy's. Its rounding shows in float64, or
    # when the last digits of X change.
    nudged = X * (1 + 4 * np.finfo(X.dtype).eps * np.resize([1, -1, 0], X.shape))
    exact = outcome(getattr(widened(model), method), X.astype(float))[0]
    if not isinstance(exact, Exception) and all(
        agree(*pair, tolerance)
        for pair in zip(arrays_in(got), arrays_in(exact), strict=True)
    ):
        return "NumPy's answer in float64, from which its float32 one differs"
    other = outcome(getattr(model, method), nudged.astype(X.dtype))[0]
    is_unsteady = [
        theirs.dtype.kind == "f" and not agree(again, theirs, tolerance / 4)
        for again, (_, theirs) in zip(arrays_in(other), pairs, strict=True)
    ]
    assert any(is_unsteady), f"{host(pairs[0][0])[:3]} is not {pairs[0][1][:3]}"
    return "floats that NumPy's own rounding decides"


@pytest.mark.parametrize("turn", range(ROUNDS))
@pytest.mark.parametrize("name", [*MODELS, *RADIUS_MODELS])
def test_random_parameters_and_awkward_data(name, turn, following, record_property):
    rng = np.random.default_rng([zlib.crc32(name.encode()), turn])
    model, X, kind = random_fit(rng, {**MODELS, **RADIUS_MODELS}[name])
    place = need(str(rng.choice(DEVICES)))
    X = X if has_dtype(place, "float64") else X.astype("float32")
    for method in METHODS[type(model).__name__]:
        if not hasattr(model, method):
            continue
        rows = X
        if method == "inverse_transform":
            rows = outcome(model.transform, X)[0]
            if not isinstance(rows, np.ndarray) or not np.isfinite(rows).all():
                continue
            rows = rows.astype("float32").astype(X.dtype)
        try:
            record_property("comparisons", compare(model, method, rows, place))
        except AssertionError as error:
            error.add_note(f"{model}.{method} of {kind} {X.dtype} on {place}")
            raise
