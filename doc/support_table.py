"""Write the tables of doc/support.rst by running every estimator.

With ``--check``, fail if the page is not current. Run it from the repository's root, as
``python -m doc.support_table``.
"""

import difflib
import os
import sys
import textwrap
import warnings
from pathlib import Path

import sklearn

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import get_device
from tests.follow.catalogue import CASES, build, data_for

PAGE = Path(__file__).with_name("support.rst")
MARK = ".. What follows is written by support_table.py.\n"
DEVICES = {
    "on torch": "torch-cpu",
    "without float64": "strict-no_float64",
    "on JAX": "jax-cpu1",
}
USES = ("predict", "transform", "kneighbors", "score_samples", "score")


def where(report, place):
    """Tell where the steps that saw X computed."""
    rows = [row for row in report if row.placement is place or row.nbytes != 0]
    rows = [row for row in rows if "hands X" not in row.reason]
    return "device" if rows and all(row.placement is place for row in rows) else "host"


def cells(case, place):
    """Return where an estimator fits, and where it then predicts."""
    model = build(case)
    X, y, _ = data_for(model)
    data = [sdf.move_to(place, X), y][: 1 + (y is not None)]
    with sdf.profile() as report:
        model.fit(*data)
    fit = where(report, place) if report else "none"
    method = next((name for name in USES if hasattr(model, name)), None)
    with sdf.profile() as report:
        if method is not None:
            getattr(model, method)(data[0])
    return fit, where(report, place) if report else "none"


def cell(places):
    """Write where a method runs on torch, and name the devices that differ."""
    usual = places[0]
    others = [name for name, p in zip(DEVICES, places, strict=True) if p != usual]
    return f"{usual}, except {' and '.join(others)}" if others else usual


def table(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = " ".join("=" * width for width in widths)
    header, *body = (" ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join([rule, header, rule, *body, rule])


def generated():
    places = list(map(get_device, DEVICES.values()))
    rows, on_host = [["Estimator", "Fit", "Predict"]], []
    for case in sorted(CASES):
        if "device" not in (usual := cells(case, places[0])):
            on_host.append(case)  # the other devices can do no more than torch
            continue
        others = (cells(case, place) for place in places[1:])
        rows.append([case, *map(cell, zip(usual, *others, strict=True))])
    version = ".".join(sklearn.__version__.split(".")[:2])
    parts = [
        f"This is for scikit-learn {version}.",
        table(rows),
        textwrap.fill(
            f"These {len(on_host)} run on the host: {', '.join(on_host)}.", 88
        ),
    ]
    return "\n" + "\n\n".join(parts) + "\n"


def main():
    before = PAGE.read_text()
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # the arrays are tiny
    warnings.simplefilter("ignore")
    with sdf.config_context(y_follows_X=True, host_fallback="allow"):
        after = before.partition(MARK)[0] + MARK + generated()
    if "--check" not in sys.argv:
        PAGE.write_text(after)
    elif after != before:
        print(*difflib.unified_diff(before.split("\n"), after.split("\n")), sep="\n")
        sys.exit(f"{PAGE.name} is not current. Run `python -m doc.support_table`.")


if __name__ == "__main__":
    main()
