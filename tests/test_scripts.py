"""The README, the examples and the benchmarks run."""

import re

import pytest

from tests.helpers import ROOT, need, run_python

RUN = (
    "import runpy, sys; del sys.argv[0]; runpy.run_{}(sys.argv[0], run_name='__main__')"
)


def test_readme(torch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    assert run_python("\n".join(blocks)).startswith("0.4")


@pytest.mark.parametrize(
    "script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem
)
def test_example(script, torch):
    assert run_python(RUN.format("path"), script)


def test_benchmarks_run_off_the_host(tmp_path):
    need("sim-0")
    options = [
        "--device",
        "sim:0",
        "--scale",
        "0.002",
        "--rounds",
        "2",
        "--output",
        tmp_path,
    ]
    report = run_python(RUN.format("module"), "benchmarks", *options)
    assert "against NumPy" in report
    assert (tmp_path / "speed.png").stat().st_size
