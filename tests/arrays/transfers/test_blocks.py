"""The log, and the guard."""

import contextlib
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_device_follow as sdf
from tests.helpers import HOST, need, regression

X, y, _ = regression()


@pytest.mark.parametrize(
    "device", ["strict-device1", "torch-cpu", "torch-lazy", "cuda", "cupy"]
)
def test_three_steps_move_y_once_and_X_never(device, follow):
    X_device = sdf.move_to(need(device), X)
    model = follow(make_pipeline(StandardScaler(), PCA(3), Ridge(solver="svd")))
    with sdf.record_transfers() as log:
        model.fit(X_device, y)
    # The rest are summaries, fitted arrays, and scikit-learn's checks for NaN.
    moves = [(t.name, t.estimator, t.nbytes) for t in log if t.nbytes > X.nbytes / 10]
    assert moves == [("y", "Ridge", y.nbytes)]


def test_the_log_is_a_sequence(device1):
    with sdf.record_transfers() as log:
        assert (bool(log), repr(log), len(log.to_frame())) == (
            False,
            "No transfers.",
            0,
        )
        sdf.move_to(device1, y, X)
    sdf.move_to(device1, y)
    assert [t.name for t in reversed(log)] == ["X", "y"]
    assert (list(log[1:]), log.nbytes) == ([log[-1]], X.nbytes + y.nbytes)
    assert list(pickle.loads(pickle.dumps(log))) == list(log)
    frame = log.to_frame()
    assert frame[["name", "nbytes", "caller"]].iloc[0].tolist() == [
        "y",
        720,
        str(log[0].caller),
    ]


def test_the_report(device1):
    with sdf.record_transfers() as log:
        line = inspect.currentframe().f_lineno
        for _ in range(3):
            sdf.move_to(device1, y)
        X_device = sdf.move_to(device1, X)
        X_device.to_device(device1.xp.Device())
    header, *rows, total, trip, repeat = repr(log).splitlines()
    assert header.split() == ["line", "what", "from", "to", "count", "bytes"]
    assert [row.split()[-2:] for row in rows] == [["1", "3,600"]] * 2 + [["3", "2,160"]]
    assert total == "Total: 5 transfer(s), 9,360 bytes."
    here = "test_blocks.py"
    assert trip == (
        f"Round trip: shape (90, 5) leaves numpy/cpu at {here}:{line + 3} and returns "
        f"at {here}:{line + 4}."
    )
    assert repeat == (
        f"Repeat: y is sent to array_api_strict/device1 3 times, "
        f"first at {here}:{line + 2}."
    )


def test_innocent_moves_are_not_flagged(device1, switch):
    X_device = sdf.move_to(device1, X)
    with sdf.record_transfers() as log:
        for _ in range(5):  # a new array each time, though perhaps at the same address
            sdf.move_to(device1, np.ones(7))
        Ridge(solver="svd").fit(X_device, y).score(X_device, y)
    assert (log.repeats(), log.round_trips()) == ([], [])


def test_html_escapes_names(device1):
    columns = {"<b>": y}
    with sdf.record_transfers() as log:
        sdf.move_to(device1, columns["<b>"])
    assert "&lt;b&gt;" in log._repr_html_()
    assert "<b>" not in log._repr_html_()


def test_blocks_nest_and_keep_to_their_thread(device1):
    with sdf.record_transfers() as outer:
        sdf.move_to(device1, X)
        with sdf.record_transfers() as inner:
            sdf.move_to(device1, y)
        with sdf.forbid_transfers(), ThreadPoolExecutor(1) as pool:
            pool.submit(device1.xp.asarray, y, device=device1.device).result()
    assert ([t.name for t in outer], [t.name for t in inner]) == (["X", "y"], ["y"])


def test_allow_and_an_outer_guard(device1):
    with sdf.forbid_transfers(allow=lambda transfer: transfer.name == "y"):
        sdf.move_to(device1, y)
    with pytest.raises(sdf.DeviceTransferError, match="move of X"):
        with sdf.forbid_transfers(), sdf.forbid_transfers(max_bytes=1e9):
            sdf.move_to(device1, X)


def test_a_caught_violation_still_fails_the_block(device1):
    with pytest.raises(sdf.DeviceTransferError, match="move of y"):
        with sdf.forbid_transfers(), contextlib.suppress(Exception):
            sdf.move_to(device1, y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        Lasso(),
        Ridge(solver="svd"),
        GridSearchCV(Ridge(solver="svd"), {}, error_score=0),
    ],
)
def test_neither_fallback_nor_error_score_hides_a_violation(model, device1):
    X_device = sdf.move_to(device1, X)
    guard = sdf.forbid_transfers(8, allow=lambda transfer: transfer.name == "indices")
    with sdf.record_transfers() as log:
        with pytest.raises(sdf.DeviceTransferError, match="forbid_transfers"), guard:
            sdf.FollowXTransformer(model).fit(X_device, y)
    assert not [t for t in log if t.target == str(HOST) and t.nbytes > 8]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"max_bytes": -1}, ValueError),
        ({"max_bytes": "1kB"}, ValueError),
        ({"allow": "y"}, TypeError),
    ],
)
def test_bad_arguments(options, error):
    with pytest.raises(error, match=f"{next(iter(options))} must be"):
        sdf.forbid_transfers(**options).__enter__()
