"""Count the tests' workflows that give NumPy's answer on a device, without and with us.

It counts for the scikit-learn that is installed. Given a file, it writes that release's
row there. Run it as ``python -m benchmarks.workflows doc/figures/workflows.csv``.
"""

import csv
import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path

os.environ["SCIPY_ARRAY_API"] = "1"  # which scikit-learn's own dispatch insists on
os.environ["MPLBACKEND"] = "Agg"

import pytest
import sklearn

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import get_device
from tests.follow.test_workflows import LAYOUTS, WORKFLOWS, run
from tests.helpers import assert_same

HEADER = ["scikit-learn", "workflows", "with its dispatch alone", "with this library"]


def count(settings):
    """Return how many workflows give NumPy's answer in a block of settings."""
    place, n_right = get_device("strict-device1"), 0
    for name in WORKFLOWS:
        expected = run(name, lambda model: model, place)
        for layout in LAYOUTS:
            with suppress(Exception, pytest.fail.Exception), settings():
                found = run(name, lambda model: model, place, layout)
                assert_same(found, expected, tol=1e-5)
                n_right += 1
    return n_right


def main(*paths):
    warnings.simplefilter("ignore")
    row = [
        ".".join(sklearn.__version__.split(".")[:2]),
        len(WORKFLOWS) * len(LAYOUTS),
        count(lambda: sklearn.config_context(array_api_dispatch=True)),
        count(lambda: sdf.config_context(y_follows_X=True, accelerate=False)),
    ]
    print(dict(zip(HEADER, row, strict=True)))
    for path in map(Path, paths):
        lines = path.read_text().splitlines()[1:] if path.exists() else []
        rows = {cells[0]: cells for cells in (*csv.reader(lines), row)}
        order = sorted(rows, key=lambda release: tuple(map(int, release.split("."))))
        with path.open("w", newline="") as file:
            table = [HEADER, *map(rows.get, order)]
            csv.writer(file, lineterminator="\n").writerows(table)


if __name__ == "__main__":
    main(*sys.argv[1:])
