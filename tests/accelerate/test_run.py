"""``python -m sklearn_device_follow run``, compared with Python itself, and IPython."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

import sklearn_device_follow as sdf
from sklearn_device_follow._cli._command import main
from tests.helpers import ROOT, run_python

FORCED = "--device", "strict-device1", "--min-bytes", "0"
FITS = """
    import numpy as np
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import Pipeline
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = X @ [1.0, 2.0, 3.0]
"""
SHOWS_ITSELF = """
    import atexit, pickle, sys
    class Own: pass
    atexit.register(lambda: print(len(pickle.dumps(Own()))))
    print(__name__, globals().get("__file__"), __package__, __spec__ and __spec__.name)
    print(sorted(globals()))
    print(sys.argv, sys.path, sys.modules["__main__"].Own is Own)
    sys.exit(3)
"""


@pytest.fixture
def python(tmp_path):
    def run(source, *arguments, offloaded=None):
        (tmp_path / "job").mkdir(exist_ok=True)
        (tmp_path / "job" / "__main__.py").write_text(textwrap.dedent(source))
        ours = () if offloaded is None else ("-m", sdf.__name__, "run", *offloaded)
        done = subprocess.run(
            [sys.executable, *ours, *(arguments or ["job/__main__.py"])],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(ROOT)},
            input=textwrap.dedent(source),
            capture_output=True,
            text=True,
            check=False,
        )
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [["job/__main__.py"], ["-m", "job"], ["job"], ["-c", "CODE"], ["-"]],
    ids=" ".join,
)
def test_a_program_sees_what_python_shows_it(python, program):
    program = [textwrap.dedent(SHOWS_ITSELF) if p == "CODE" else p for p in program]
    arguments = *program, "--profile", "--dev", "-m", "--", "-h"
    plain = python(SHOWS_ITSELF, *arguments)
    assert plain[0] == 3
    assert python(SHOWS_ITSELF, *arguments, offloaded=FORCED) == plain


@pytest.mark.slow
@pytest.mark.parametrize("source", ["1 +", "raise KeyboardInterrupt"])
def test_it_ends_as_python_does(python, source):
    assert python(source, offloaded=FORCED) == python(source)


@pytest.mark.slow
def test_workers_a_profile_and_an_error(python):
    source = f"""{FITS}
    model = Pipeline([("first name", Ridge())]).fit(X, y)
    print(type(Ridge().fit(X, y).coef_), model.predict(X[:1]).round(6))
    print(cross_val_score(model, X, y, cv=2, n_jobs=2).round(6))
    cross_val_score(Ridge(-1), X, y, n_jobs=2, error_score="raise")
    """
    plain = python(source)
    status, printed, errors = python(source, offloaded=(*FORCED, "--profile"))
    assert (status, printed) == plain[:2]
    assert errors.count("must be a float") == plain[2].count("must be a float") > 0
    assert sdf.__name__ not in errors
    assert re.search(r"\nRidge +fit +array_api_strict/device1 +[4-9] ", errors)
    assert "first name" not in errors
    assert "% of the time was on the device" in errors.splitlines()[-1]


@pytest.mark.slow
def test_without_an_accelerator_it_says_so_once(python):
    source = f"""{FITS}
    print(Ridge().fit(X, y).coef_.tolist(), Ridge().fit(X, y).coef_.tolist())
    """
    status, printed, errors = python(source, offloaded=["--profile"])
    if "Ridge  fit     numpy/cpu" not in errors and "no accelerator" not in errors:
        pytest.skip("a machine without a GPU is missing")
    assert (status, printed) == python(source)[:2]
    assert errors.count("found no accelerator") == 1
    assert "gain on the CPU" in errors


@pytest.mark.slow
def test_the_cpu_needs_no_array_library(python):
    source = f"""{FITS}
    import sys
    print(Ridge().fit(X, y).coef_.round(6), {{"jax", "torch"}} & sys.modules.keys())
    """
    options = ["--device", "cpu", "--min-bytes", "0", "--profile"]
    status, printed, errors = python(source, offloaded=options)
    assert (status, printed) == python(source)[:2]
    assert re.search(r"\nRidge +fit +offload/cpu ", errors)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "gpu", __file__], "--device: 'gpu' is no device's name"),
        (["--min-bytes", "-1", __file__], "--min-bytes: give a number of bytes"),
        (["--profil", __file__], "unrecognized arguments: --profil"),
        (["--profile"], "name a script"),
        (["-m"], "name a script"),
    ],
)
def test_bad_arguments_are_refused_first(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", *arguments])
    assert message in capsys.readouterr().err
    assert sdf.get_config()["offload_to"] is None


@pytest.mark.slow
def test_the_ipython_extension():
    pytest.importorskip("IPython")
    printed = run_python("""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.run_cell("%load_ext sklearn_device_follow").raise_error()
        shell.run_cell("from sklearn_device_follow import get_config, set_config")
        shell.run_cell("print(get_config()['offload_to'])")
        shell.run_cell("set_config(offload_to='device1', offload_min_bytes=0)")
        shell.run_cell("%reload_ext sklearn_device_follow").raise_error()
        fit = "m = Ridge().fit([[0], [1]], [0, 1])"
        shell.run_cell("from sklearn.linear_model import Ridge")
        print(shell.run_cell_magic("sklearn_profile", "", fit)[0].step)
        shell.run_cell("print(get_config()['offload_to'], m.alpha)")
        shell.run_cell("%unload_ext sklearn_device_follow").raise_error()
        shell.run_cell("print(get_config()['offload_to'])")
    """)
    assert printed.split() == ["auto", "Ridge", "device1", "1.0", "None"]
