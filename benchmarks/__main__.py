"""Time our moves beside hand-written ones and scikit-learn's, and print the ratios."""

import argparse
import csv
import itertools
import os
import platform
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import get_device

from . import (
    fits,
    footprint,
    growth,
    heavy,
    host_memory,
    neighbors,
    overhead,
    scripts,
    sweep,
    timing,
    work,
)


def duration(seconds):
    for unit, factor in ("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9):
        if seconds * factor >= 1 or unit == "ns":
            return f"{seconds * factor:.3g} {unit}"


def ratio(result):
    if result is None or "error" in result:
        return "" if result is None else "error"
    return f"{result['ratio']:.3g}x"


def row(name, goal, results):
    ours = results["ours"]
    spread = "{:.3g} to {:.3g}".format(*ours["quartiles"])
    verdict = (
        ""
        if goal is None
        else f"{goal}x {'met' if ours['ratio'] <= goal else 'missed'}"
    )
    theirs = ratio(results.get("scikit-learn"))
    return [
        name,
        duration(results["hand"]["seconds"]),
        ratio(ours),
        spread,
        theirs,
        verdict,
    ]


def show(cells, widths):
    print("".join(f"{c:<{w}}" for c, w in zip(cells, widths, strict=True)), flush=True)


def machine(device):
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    libraries = ", ".join(
        f"{n} {version(n)}" for n in ("scikit-learn", "numpy", "torch")
    )
    return (
        f"torch device: {name}. {os.cpu_count()} {platform.machine()} cores, "
        f"Python {platform.python_version()}, {libraries}."
    )


def plot(rows, path):
    import matplotlib.pyplot as plt

    figure, ax = plt.subplots(figsize=(8, 0.4 * len(rows) + 1.2), layout="constrained")
    series = {
        "sklearn_device_follow": ("o", [r["ours"]["ratio"] for _, _, r in rows]),
        "scikit-learn": (
            "x",
            [r.get("scikit-learn", {}).get("ratio") for *_, r in rows],
        ),
    }
    names = [name for name, _, _ in rows]
    ax.plot([goal for _, goal, _ in rows], names, "k|", markersize=16, label="goal")
    for label, (marker, ratios) in series.items():
        ax.plot(ratios, names, marker, label=label)
    ax.axvline(1, color="0.8", zorder=0)
    ax.set(xscale="log", xlabel="time, as a multiple of the hand-written call")
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.invert_yaxis()
    ax.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def save(name, table, folder):
    if folder:
        with open(folder / f"{name}.csv", "w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(table)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--device", default="cpu", help="a torch device: cpu, cuda, mps, sim:0"
    )
    parser.add_argument("--scale", type=float, default=1, help="a factor on the sizes")
    parser.add_argument("--rounds", type=int, default=15, help="2 or more")
    parser.add_argument(
        "--only",
        default="",
        help="run the rows whose name has this, or the table of this name",
    )
    parser.add_argument(
        "--output", type=Path, help="a folder for the tables and a plot"
    )
    parser.add_argument(
        "--intelex", help="the Python of an environment with scikit-learn-intelex"
    )
    options = parser.parse_args()
    if options.rounds < 2 or options.scale <= 0:
        parser.error("--rounds must be 2 or more, and --scale above 0")
    try:
        if options.device == "lazy":
            get_device("torch-lazy")
        device = sdf.Placement("torch", options.device).device
    except ValueError as error:
        parser.error(str(error))
    print(machine(device), end="\n\n")
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)
        (options.output / "machine.txt").write_text(machine(device) + "\n")

    groups = [
        work.small_moves(device),
        work.large_moves(device, options.scale),
        work.host_calls(),
        work.workflows(device, options.scale),
        work.batches(device, options.scale),
        work.one_row(device),
        neighbors.neighbors(device, options.scale),
        work.off_host(device, options.scale) if device.type != "cpu" else (),
    ]
    speed = [["work", "by hand", "ours", "quartiles", "scikit-learn", "goal"]]
    widths, rows = (48, 10, 9, 18, 14, 12), []
    show(speed[0], widths)
    for item in itertools.chain(*groups):
        if options.only in item.name:
            if sys.stderr.isatty():
                print(f"{item.name} ...", end="\r", file=sys.stderr, flush=True)
            rows.append((item.name, item.goal, timing.measure(item, options.rounds)))
            speed.append(row(*rows[-1]))
            show(speed[-1], widths)
    del groups, item
    if rows and options.output:
        save("speed", speed, options.output)
        plot(rows, options.output / "speed.png")

    memory = [["work", "size", "time", "time at 10x", "peak MB", "peak MB at 10x"]]
    if not options.only:
        print()
        show(memory[0], widths)
        for name, (small, large) in growth.measure(device, options.scale):
            times = duration(small["seconds"]), duration(large["seconds"])
            peaks = (f"{point['peak'] / 1e6:.0f}" for point in (small, large))
            memory.append([name, f"{small['size']:.0e}", *times, *peaks])
            show(memory[-1], widths)
        save("growth", memory, options.output)

    fit_times = partial(
        fits.times, device, rounds=options.rounds, intelex=options.intelex
    )
    # These come last: the simulated accelerator stays for the rest of the process.
    simulated = {
        **footprint.TABLES,
        "operators": fits.operators,
    }
    # These take minutes even at a small scale, so they run only when named.
    slow = {
        "heavy": partial(heavy.times, device, intelex=options.intelex),
        "sweep": partial(sweep.ratios, device),
        "awkward": partial(sweep.awkward, device),
        "overhead": partial(overhead.ratios, rounds=2 * options.rounds),
        "host_memory": host_memory.peaks,
        "scripts": partial(scripts.times, device),
        "heavy_counts": heavy.counts,
        "heavy_memory": heavy.memory,
    }
    for name, table in {"fits": fit_times, **slow, **simulated}.items():
        if options.only == name or not (options.only or name in slow):
            print()
            lines = []
            for cells in table(options.scale):
                lines.append(cells)
                show(cells, (56, *[18] * (len(cells) - 1)))
            save(name, lines, options.output)
            if name == "heavy" and options.output:
                heavy.plot(lines, options.output / "heavy.png")


if __name__ == "__main__":
    main()
