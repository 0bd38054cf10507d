"""A Sphinx extension that makes the support table by running every estimator."""

import re
from pathlib import Path

import sklearn
from sklearn_device_follow._estimators._fallback import NO_SUPPORT

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import available_devices

COLUMNS = [
    "torch-cpu",
    "torch-cuda",
    "cupy",
    "strict-device1",
    "strict-no_float64",
    "jax-cpu1",
]


def why_on_host(case, place):
    """Return why an estimator leaves the device in some method, or None."""
    from tests.estimators.catalogue import build, data_for, exercise

    data = data_for(build(case))
    try:
        with sdf.config_context(y_follows_X=True, host_fallback="raise"):
            exercise(lambda: build(case), *data, lambda X: sdf.move_to(place, X))
    except sdf.DeviceTransferError as error:
        reason = re.search(r"cannot run on \S+ (.*)\. host_fallback", str(error))[1]
        return re.split(r"\. ", reason)[0]
    return None


def write(app):
    if app.builder.name == "doctest":
        return
    present = available_devices()
    from tests.estimators.catalogue import CASES

    places = {name: present[name] for name in COLUMNS if name in present}
    notes, on_host = [], []
    lines = [
        f"This table was made with scikit-learn {sklearn.__version__}.\n",
        ".. list-table::\n   :header-rows: 1\n",
    ]

    def add_row(cells):
        lines.append("   * - " + "\n     - ".join(cells))

    def cell(reason):
        if reason is None:
            return "device"
        if reason not in notes:
            notes.append(reason)
        return f"host ({notes.index(reason) + 1})"

    add_row(["Estimator", *places])
    for case in sorted(CASES):
        reasons = [why_on_host(case, place) for place in places.values()]
        if set(reasons) == {NO_SUPPORT}:
            on_host.append(case)
        else:
            add_row([case, *map(cell, reasons)])
    lines.append("")
    lines += [f"{n}. ``{note.replace('`', '')}``" for n, note in enumerate(notes, 1)]
    lines.append(
        f"\nThese {len(on_host)} run on the host for every library, because their tags "
        f"declare no array API support: {', '.join(on_host)}.\n"
    )
    path = Path(app.srcdir, "generated", "support.rst")
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines))


def setup(app):
    available_devices()  # before an example makes JAX settle on one device
    app.connect("builder-inited", write)
    return {"parallel_read_safe": True}
