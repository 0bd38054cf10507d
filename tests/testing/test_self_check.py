"""``python -m sklearn_device_follow check``, and the demo, on a limited device."""

import re
import sys
import warnings

import pytest

from sklearn_device_follow._cli import _check
from sklearn_device_follow._cli._command import main
from sklearn_device_follow.testing import SimulatedAccelerator
from tests.helpers import ROOT, need, run_python


@pytest.fixture
def check(monkeypatch, capsys):
    monkeypatch.setattr(_check, "_SMALL", (4000, 40))  # no time is asserted

    def run(*options):
        monkeypatch.setattr(sys, "argv", ["", "check", *options])
        with pytest.raises(SystemExit) as stop:
            sys.exit(main())
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.slow
def test_it_passes_without_float64_or_eigh_and_says_so(check, torch):
    need("sim-0")
    with SimulatedAccelerator(missing_operators=["eigh"]):
        status, report = check("--device", "sim-no_float64")
    assert status == 0, report
    assert f"torch {torch.__version__}" in report
    assert "Missing dtypes: float64\n  Missing linear algebra: eigh" in report
    assert re.search(r"covariance_eigh'\) +ok\n +\[", report)  # the host solves
    assert re.search(r"RandomForest.* ok\n +Ran on the host: ", report)
    assert re.search(r"size from which offloading pays.* MB", report)
    assert report.count("speed-up") == 8


@pytest.mark.slow
def test_it_fails_on_a_device_that_lies(check, torch):
    class WrongProducts(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            is_product = "matmul" in function.__name__
            return result * 1.001 if is_product and not result.is_cpu else result

    need("sim-0")
    with WrongProducts():
        status, report = check("--device", "torch/sim:1")
    assert status == 1
    assert re.search(r"moves there and back +ok", report)
    assert re.search(r"Ridge\(solver='svd'\) +WRONG", report)
    assert "torch/sim:1: FAILED" in report


def test_it_stops_when_the_device_is_lost(check, torch):
    place = need("sim-0")

    class Losing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ == "cpu":
                sim.sticky_error = "CUDA error: device-side assert triggered"
            return function(*args, **(kwargs or {}))

    with SimulatedAccelerator() as sim, Losing():
        status, report = check("--device", str(place))
    assert (status, report.count("ERROR")) == (1, 1)
    assert "Restart the process" in report


@pytest.mark.parametrize("how", ["raises", "warns"])
def test_it_fails_if_a_driver_does(check, torch, monkeypatch, how):
    def is_available():
        message = "CUDA initialization: The NVIDIA driver on your system is too old"
        if how == "raises":
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=1)
        return False

    need("sim-0")
    monkeypatch.setattr(_check, "ACCELERATORS", ["torch"])
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    status, report = check()
    assert status == 1
    assert re.search("torch: .*too old\n\ntorch: FAILED to start", report)


@pytest.mark.parametrize("name", ["gpu", "torch/tpu:7", "troch/cpu"])
def test_a_device_that_is_not_there(check, name):
    status, report = check("--device", name)
    assert status == 2
    assert re.search("--device: .*Use ", report)


def test_it_needs_no_optional_package():
    report = run_python("""
        import runpy, sys
        from importlib.machinery import PathFinder

        absent = "pytest pandas torch jax cupy dpnp dask array_api_strict".split()
        find = PathFinder.find_spec
        PathFinder.find_spec = lambda n, *a: None if n in absent else find(n, *a)
        sys.argv[1:] = ["check"]
        runpy.run_module("sklearn_device_follow", run_name="__main__")
    """)
    assert "No accelerator was found, so numpy/cpu is checked instead." in report
    assert "steps agree with NumPy" in report


def test_the_demo_runs_without_float64_or_eigh(capsys, torch):
    need("sim-0")
    source = (ROOT / "examples/main_job.py").read_text()
    with SimulatedAccelerator(missing_operators=["eigh"]):
        exec(source.replace('"auto"', '"sim:2"'), {"__name__": "__main__"})
    assert "On torch/sim:2" in capsys.readouterr().out
