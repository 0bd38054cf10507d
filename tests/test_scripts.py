"""The README, the demo and the benchmarks run."""

import itertools
import re

from tests.helpers import ROOT, need, run_python

RUN = (
    "import runpy, sys; del sys.argv[0]; runpy.run_{}(sys.argv[0], run_name='__main__')"
)


def test_readme(torch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    assert run_python("\n".join(blocks)).startswith("0.4")


def test_the_main_example(torch):
    """The build of the manual runs every example."""
    assert "R2" in run_python(RUN.format("path"), ROOT / "examples" / "main_job.py")


def test_benchmarks_run_off_the_host(tmp_path):
    need("sim-0")
    options = [
        "--device",
        "sim:0",
        "--scale",
        "0.002",
        "--only",
        "against",
        "--rounds",
        "2",
        "--output",
        tmp_path,
    ]
    report = run_python(RUN.format("module"), "benchmarks", *options)
    assert "against NumPy" in report
    assert (tmp_path / "speed.png").stat().st_size


def test_each_draw_of_the_sweep_is_the_same():
    from benchmarks import sweep

    first, again = (
        [next(sweep.draw(seed, 0.01))[0] for seed in range(30)] for _ in "12"
    )
    assert first == again
    assert len(set(first)) == 30


def test_the_table_of_device_memory():
    need("sim-0")
    from benchmarks import footprint  # which imports torch

    header, ridge = itertools.islice(footprint.device_memory(0.5), 2)
    assert (len(header), ridge[0]) == (3, "Ridge")
    assert 0 < float(ridge[2]) < 0.5
