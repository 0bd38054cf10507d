"""Run scikit-learn's own installed tests under the switch.

Start this with ``python -m tests.upstream``. Further arguments go to pytest.
"""

import os
import sys
from pathlib import Path

for _name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":
    os.environ.setdefault(_name, "1")  # before NumPy is loaded

import pytest  # noqa: E402
import sklearn  # noqa: E402

from tests.upstream.modules import ON_DEVICE, ON_HOST  # noqa: E402

if __name__ == "__main__":
    root = Path(sklearn.__file__).parent
    options = [
        *("-c", os.devnull, f"--rootdir={root}", f"--confcutdir={root}"),
        *("-p", "tests.upstream.plugin", "-p", "no:cacheprovider"),
        *("-n", "auto", "--dist=worksteal", "-q", "--disable-warnings"),
    ]
    paths = [str(root / module) for module in (*ON_HOST, *ON_DEVICE)]
    sys.exit(pytest.main([*options, *paths, *sys.argv[1:]]))
