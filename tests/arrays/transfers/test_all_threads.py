"""Blocks that cover every thread."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from sklearn.linear_model import Ridge

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import present_devices
from tests.helpers import need, regression

X, Y, _ = regression()


@pytest.fixture
def in_thread():
    """Run functions in one other thread, which is older than any block."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield lambda function, *args: pool.submit(function, *args).result()


def test_settings_and_their_ranks(in_thread):
    def seen():
        return in_thread(sdf.get_config)["host_fallback"]

    with sdf.config_context(host_fallback="raise"):
        assert seen() == "warn"
    with sdf.config_context(host_fallback="raise", all_threads=True):
        sdf.set_config(host_fallback="allow")
        assert seen() == "raise"
        with contextlib.ExitStack() as stack:
            in_thread(stack.enter_context, sdf.config_context(host_fallback="warn"))
            assert seen() == "warn"
            in_thread(stack.close)
    assert seen() == "allow"


def test_the_switch_and_a_profile(in_thread, device1):
    data, before = sdf.move_to(device1, X), vars(Ridge)["fit"]
    with sdf.config_context(y_follows_X=True, all_threads=True):
        with sdf.profile(all_threads=True) as report:
            in_thread(lambda: Ridge(solver="svd").fit(data, Y))
    assert [(row.step, row.placement) for row in report] == [("Ridge", device1)]
    assert report[0].nbytes >= Y.nbytes
    assert not in_thread(sdf.get_config)["y_follows_X"]
    assert vars(Ridge)["fit"] is before


def test_each_transfer_is_recorded_once(in_thread, device1):
    def send():
        return sdf.move_to(device1, Y).shape

    with sdf.record_transfers() as mine, sdf.record_transfers(all_threads=True) as log:
        send()
        in_thread(send)
        joblib.Parallel(2, prefer="threads")(joblib.delayed(send)() for _ in range(3))
    in_thread(send)
    assert (len(mine), len(log)) == (4, 5)


def test_a_thread_that_is_in_a_block_of_its_own(in_thread, device1):
    stack = contextlib.ExitStack()
    own = in_thread(stack.enter_context, sdf.record_transfers())
    with sdf.record_transfers(all_threads=True) as log:
        in_thread(sdf.move_to, device1, Y)
    in_thread(stack.close)
    assert len(own) == len(log) == 1


@pytest.mark.parametrize("device", present_devices(["sim-0", "torch-lazy"]))
def test_torchs_own_transfers(device, in_thread, torch):
    place, before = need(device), dict(vars(torch.Tensor))

    def work():
        return float(torch.ones(3).to(place.device).cpu().sum())

    with sdf.record_transfers(all_threads=True) as log:
        assert work() == in_thread(work) == 3
    assert [t.route for t in log] == ["to", "cpu"] * 2
    assert dict(vars(torch.Tensor)) == before


def test_the_guard_fails_the_block_though_the_thread_hides_the_error(device1):
    with pytest.raises(sdf.DeviceTransferError, match="forbid_transfers"):
        with sdf.forbid_transfers(all_threads=True), ThreadPoolExecutor(1) as pool:
            future = pool.submit(sdf.move_to, device1, Y)
    assert isinstance(future.exception(), sdf.DeviceTransferError)


@pytest.mark.parametrize(
    "block",
    [sdf.config_context, sdf.record_transfers, sdf.forbid_transfers, sdf.profile],
)
def test_the_option_must_be_a_boolean(block):
    with pytest.raises(TypeError, match="all_threads must be"), block(all_threads="no"):
        pass


def test_scikit_learns_settings_are_refused():
    with pytest.raises(ValueError, match="cannot cover assume_finite"):
        with sdf.config_context(assume_finite=True, all_threads=True):
            pass
