#!/usr/bin/env python3
"""Set up .venv with what a task needs, and run the task in it."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TORCH = "torch==2.13.0"
TORCH_FOR_CUDA_12 = "torch==2.10.0"  # later releases on PyPI need a CUDA 13 driver

# For each task: what to install, and the arguments to Python.
TASKS = {
    "demo": (["-e", ".[examples]"], ["examples/compare_models.py"]),
    "test": (["-e", ".[test]", "skorch"], ["-m", "pytest", "-q", "-n", "auto"]),
    "bench": (["-e", ".[examples,jax,testing]"], ["-m", "benchmarks"]),
    "upstream": (["-e", ".[test]"], ["-m", "tests.upstream"]),
    "gallery": (["-e", ".[gallery]"], ["-m", "tests.gallery"]),
    "doc": (["-e", ".[doc]"], ["doc/build.py"]),
}


def python(*arguments, **options):
    """Run the environment's Python, and return its exit status."""
    command = [PYTHON, *arguments]
    return subprocess.run(command, cwd=ROOT, check=False, **options).returncode


def install(*requirements, **options):
    """Install with pip, and tell whether that worked."""
    return not python("-m", "pip", "install", "-qq", *requirements, **options)


def install_torch():
    """Install torch, without gigabytes of CUDA if there is no GPU to use them."""
    if not python("-c", "import torch", capture_output=True):
        return True
    if sys.platform != "linux" or shutil.which("nvidia-smi"):
        return install(TORCH_FOR_CUDA_12 if cuda_version() == 12 else TORCH)
    if install(f"{TORCH}+cpu", capture_output=True):
        return True
    # pip has not been told where PyTorch publishes its CPU build, but uv knows.
    uv = "-m", "uv", "pip", "install", "--python", PYTHON, "--torch-backend", "cpu"
    return install("uv") and not python(*uv, TORCH)


def cuda_version():
    """Return the newest major version of CUDA that this machine's driver runs, or 0."""
    if not shutil.which("nvidia-smi"):
        return 0
    report = subprocess.run(["nvidia-smi"], capture_output=True, text=True, check=False)
    driver = re.search(r"CUDA (?:UMD )?Version: *(\d+)", report.stdout)
    return int(driver[1]) if driver else 0


def gpu_requirements():
    """Return the builds of CuPy and JAX for the same CUDA as torch's, if any."""
    major = min(cuda_version(), 13)
    if major < 12:
        return []
    jax = [f"jax[cuda{major}]"] if sys.platform == "linux" else []  # its only platform
    return [f"cupy-cuda{major}x[ctk]", *jax]  # ctk stands in for a CUDA toolkit


def main():
    """Parse the command line, and hand what follows the task on to it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the task")
    options = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        parser.error("this needs Python 3.11 or later")
    requirements, command = TASKS[options.task]
    if options.task in ("test", "bench"):
        requirements = [*requirements, *gpu_requirements()]
    print(f"Preparing {VENV.name}. The first time takes a few minutes.", flush=True)
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True)
    wanted = (ROOT / "pyproject.toml").read_text() + " ".join(requirements)
    stamp = VENV / f"{options.task}.installed"
    if not stamp.exists() or stamp.read_text() != wanted:  # pip takes seconds to agree
        if not (install_torch() and install(*requirements)):
            sys.exit(
                f"Installation failed. Mend the error above, or delete {VENV.name}."
            )
        stamp.write_text(wanted)
    # JAX would otherwise take most of a GPU's memory, in each process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if options.task in ("test", "upstream"):  # they run in parallel, on small arrays
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if options.task == "demo":
        print("\n== y follows X\n", flush=True)
        if status := python("examples/main_job.py"):
            sys.exit(status)
        print("== The accelerator, on a script that is left as it is\n", flush=True)
    sys.exit(python(*command, *options.arguments))


if __name__ == "__main__":
    main()
