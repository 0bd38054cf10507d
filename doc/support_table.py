"""Write the tables of doc/support.rst by running every estimator.

With ``--check``, fail if the page is not current. Run it from the repository's root, as
``python -m doc.support_table``.
"""

import collections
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


def table(title, found):
    """Write a row for each outcome, with all the estimators that have it."""
    groups = collections.defaultdict(list)
    for case, outcome in found.items():
        groups[outcome].append(case)
    lines = [f".. list-table:: {title}", "   :header-rows: 1", "   :widths: 1 1 4", ""]
    rows = [(*outcome, ", ".join(cases)) for outcome, cases in sorted(groups.items())]
    for row in ("Fit", "Predict", "Estimators"), *rows:
        for start, text in zip(["   * - ", "     - ", "     - "], row, strict=True):
            lines += textwrap.wrap(
                text,
                100,
                initial_indent=start,
                subsequent_indent=" " * 7,
                break_on_hyphens=False,
            )
    return "\n".join(lines)


def outcomes(accelerate):
    """Return the cells of each estimator that does anything on a device."""
    first, *others = map(get_device, DEVICES.values())
    found = {}
    with sdf.config_context(accelerate=accelerate):
        for case in sorted(CASES):
            if "device" in (usual := cells(case, first)):  # no device does more
                rest = (cells(case, place) for place in others)
                found[case] = tuple(map(cell, zip(usual, *rest, strict=True)))
    return found


def generated():
    plain, accelerated = outcomes(False), outcomes(True)
    gains = {k: v for k, v in accelerated.items() if v != plain.get(k)}
    on_host = sorted({*CASES} - {*accelerated})
    version = ".".join(sklearn.__version__.split(".")[:2])
    parts = [
        table(f"With the code of scikit-learn {version} alone", plain),
        table("With the accelerator", gains),
        textwrap.fill(
            f"These {len(on_host)} run on the host: {', '.join(on_host)}.", 100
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
