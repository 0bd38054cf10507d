"""The examples of the installed scikit-learn, from its source distribution."""

import ast
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import sklearn

_DOWNLOADS = re.compile(
    r"\bfetch_\w+\(|\bfetch_\w+\n|urlopen|urlretrieve|scipy\.datasets|pooch|read_csv\("
)


def unpacked(folder):
    """Return the folder of the examples, after downloading them once."""
    examples = folder / "examples"
    if examples.exists():
        return examples
    wanted = f"scikit-learn=={sklearn.__version__}"
    # pip unpacks a source distribution and then compiles it, which takes many minutes.
    # Without build isolation it lacks the tools, stops, and leaves the files.
    options = ["--no-deps", "--no-binary=:all:", "--no-build-isolation", "--no-clean"]
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, wanted],
            cwd=scratch,
            env={**os.environ, "TMPDIR": scratch},
            capture_output=True,
            text=True,
            check=False,
        )
        found = next(Path(scratch).glob("*/*/examples"), None)
        if found is None:
            sys.exit(f"pip did not get the source of {wanted}:\n{done.stderr}")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.move(found, examples)
    return examples


def obstacle(path):
    """Say why an example cannot run here, or return None."""
    tree = ast.parse(path.read_text())
    if _DOWNLOADS.search(ast.unparse(tree)):  # which has no comments
        return "needs a download"
    for node in ast.walk(tree):
        names = [node.module] if isinstance(node, ast.ImportFrom) else []
        names += [a.name for a in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            if node in tree.body and not importlib.util.find_spec(name.split(".")[0]):
                return f"needs {name}"
    return None
