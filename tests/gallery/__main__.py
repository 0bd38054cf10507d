"""Run scikit-learn's gallery plain and offloaded, and compare the variables.

Start this with ``python -m tests.gallery``. The examples and their plain runs are kept
under ``build/gallery``, with the output of each run.
"""

import argparse
import collections
import os
import sys
from pathlib import Path

for _name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":
    os.environ.setdefault(_name, "1")  # before NumPy is loaded
os.environ |= {"MPLBACKEND": "Agg", "PLOTLY_RENDERER": "json"}

import sklearn  # noqa: E402

from tests.gallery import source  # noqa: E402
from tests.gallery.expected import DIFFERENCES, FAMILIES, SAMPLE  # noqa: E402
from tests.gallery.runs import CUT_OFF, run  # noqa: E402
from tests.gallery.variables import differences  # noqa: E402

FOLDER = Path(__file__).parents[2] / "build" / "gallery" / sklearn.__version__
_SLOWER = 5  # the simulated accelerator takes longer than NumPy


def parse():
    parser = argparse.ArgumentParser(prog="python dev.py gallery", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="parts of the examples' paths; by default, all")
    add("--sample", action="store_true", help="those that CI runs")
    add("--device", default="sim-0", help="as for offload_to")
    add("--min-bytes", type=int, default=0, help="as for offload_min_bytes")
    add("--limit", type=int, default=120, help="CPU seconds for each plain run")
    add("--resume", action="store_true", help="keep the earlier offloaded runs")
    return parser.parse_args()


def check(example, name, options):
    """Return a verdict, its details, and the offloaded run if there was one."""
    if reason := source.obstacle(example):
        return reason, [], None
    stored = FOLDER / "plain" / f"{name}.pickle"
    plain = run(example, stored, options.limit)
    if plain.error == CUT_OFF and plain.cpu_seconds < options.limit:
        stored.unlink()
        plain = run(example, stored, options.limit)
    if plain.error:
        return f"{CUT_OFF if plain.error == CUT_OFF else 'fails'} without us", [], None
    result = FOLDER / "offloaded" / f"{name}.pickle"
    if not options.resume:
        result.unlink(missing_ok=True)
    settings = {"offload_to": options.device, "offload_min_bytes": options.min_bytes}
    ours = run(example, result, _SLOWER * options.limit, settings)
    if ours.error:
        return (
            (CUT_OFF, [], None)
            if ours.error == CUT_OFF
            else ("FAILS", [ours.error], None)
        )
    found = differences(plain.variables, ours.variables)
    if found:  # timings and unseeded draws differ between two plain runs as well
        again = run(example, FOLDER / "again" / f"{name}.pickle", 2 * options.limit)
        unstable = () if again.error else differences(plain.variables, again.variables)
        found = {key: text for key, text in found.items() if key not in unstable}
    details = [f"{key} {text}" for key, text in found.items()]
    if name in DIFFERENCES and found:
        prefixes, reason = DIFFERENCES[name]
        details = [line for line in details if not line.startswith(prefixes)]
        if not details:
            return "differs as expected", [reason], ours
    return "DIFFERS" if found else "agrees", details, ours


def cost(name):
    stored = FOLDER / "plain" / f"{name}.pickle"
    return run(None, stored, 0).cpu_seconds if stored.exists() else 0


def main():
    options = parse()
    root = source.unpacked(FOLDER)
    examples = {p.relative_to(root).as_posix()[:-3]: p for p in root.rglob("plot_*.py")}
    wanted = SAMPLE if options.sample else options.names or [""]
    names = sorted(name for name in examples if any(part in name for part in wanted))
    if not names:
        sys.exit(f"No example under {root} matches {wanted}.")
    verdicts, runs = collections.Counter(), collections.defaultdict(list)
    for name in sorted(names, key=cost):
        verdict, details, ours = check(examples[name], name, options)
        verdicts[verdict] += 1
        print(f"{name}: {verdict}", *details[:8], sep="\n    ", flush=True)
        if ours and ours.estimator_seconds:
            print(f"    {ours.estimator_seconds:.2g} s. {ours.last_line}", flush=True)
            runs[name.partition("/")[0]].append(ours)
    print("\nEstimator time on the device: the share of all, and examples over half")
    for family in filter(runs.__contains__, FAMILIES):
        total = sum(one.estimator_seconds for one in runs[family])
        shares = [one.device_seconds / one.estimator_seconds for one in runs[family]]
        share = sum(one.device_seconds for one in runs[family]) / total
        print(
            f"  {family}: {share:.0%}, {sum(s > 0.5 for s in shares)} of {len(shares)}"
        )
    print("; ".join(f"{verdict}: {count}" for verdict, count in verdicts.most_common()))
    unchecked = options.sample and len(names) - verdicts["agrees"]
    return int(bool(verdicts["FAILS"] or verdicts["DIFFERS"] or unchecked))


if __name__ == "__main__":
    sys.exit(main())
