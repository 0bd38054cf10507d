"""Parse the command line."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .. import set_config
from .._accelerate._script import run
from .._arrays._config import setting
from .._arrays._names import device_named
from .._follow._hooks import why_no_accelerator
from .._follow._sklearn_compat.runtime import NEWEST_KNOWN, RELEASE

_NAMES = "such as cpu, cuda, mps, cupy, jax-gpu or torch/cuda:1"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Bad arguments exit with 2."""
    parser = argparse.ArgumentParser(prog="python -m sklearn_device_follow")
    commands = parser.add_subparsers(dest="command", required=True)
    check, runner = _add_check(commands), _add_run(commands)
    ours, program = _split(list(sys.argv[1:] if arguments is None else arguments))
    options = parser.parse_args(ours)
    if options.command == "run":
        if program in ([], ["-m"], ["-c"]):
            runner.error("name a script, a module after -m, or code after -c")
        _offload(runner, options)
        return run(program, options.profile)
    try:
        devices = list(map(device_named, options.device))
    except ValueError as error:
        check.error(f"--device: {error}")
    from ._check import check_machine

    return check_machine(devices)


def _add_check(commands: Any) -> argparse.ArgumentParser:
    purpose = "compare results and times on this machine's devices with NumPy's"
    parser: argparse.ArgumentParser = commands.add_parser(
        "check", help=purpose, description=purpose
    )
    parser.add_argument(
        "--device",
        action="append",
        default=[],
        metavar="NAME",
        help=f"{_NAMES}; may be repeated; by default, each library's best accelerator",
    )
    return parser


def _add_run(commands: Any) -> argparse.ArgumentParser:
    purpose = "run a script, with its scikit-learn calls on a device where that pays"
    parser: argparse.ArgumentParser = commands.add_parser(
        "run",
        help=purpose,
        description=purpose,
        usage="%(prog)s [--device NAME] [--min-bytes N] [--profile] "
        "(script.py | -m module | -c code | -) [args ...]",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--device",
        default="auto",
        metavar="NAME",
        help=f"{_NAMES}; by default, the best accelerator, or else the CPU",
    )
    parser.add_argument(
        "--min-bytes",
        type=_size,
        metavar="N",
        help="a smaller X stays on the host; 0 sends all that can go",
    )
    parser.add_argument(
        "--profile",
        action="store_true",
        help="print to standard error, at the end, where each estimator ran",
    )
    return parser


def _size(text: str) -> float:
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"give a number of bytes, 0 or more, not {text!r}")


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Part our arguments from the program's, which argparse must not see."""
    if arguments[:1] != ["run"]:
        return arguments, []
    end = 1
    while end < len(arguments) and arguments[end].startswith("-"):
        if arguments[end] == "--":
            return arguments[:end], arguments[end + 1 :]
        if (flag := arguments[end][:2]) in ("-", "-c", "-m"):
            joined = [arguments[end][2:]] if arguments[end] != flag else []
            return arguments[:end], [flag, *joined, *arguments[end + 1 :]]
        end += 2 if arguments[end] in ("--device", "--min-bytes") else 1
    return arguments[:end], arguments[end:]


def _offload(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    # A warning would point at a line of runpy, and -W error would stop the script.
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            set_config(offload_to=options.device, offload_min_bytes=options.min_bytes)
        except ValueError as error:
            parser.error(str(error).replace("offload_to", "--device"))
    for warning in caught:
        if warning.category is UserWarning:
            print(warning.message, file=sys.stderr)
    if (why := why_no_accelerator()) and RELEASE <= NEWEST_KNOWN:  # or else said above
        print(f"Nothing is offloaded, since {why[0]}. {why[1]}", file=sys.stderr)
    if options.profile and setting("offload_to") is None:
        set_config(y_follows_X=True)  # so that calls on the host are timed
