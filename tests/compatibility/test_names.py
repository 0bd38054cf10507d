"""The public names and arguments of each release still work.

A ``names-RELEASE.txt`` file has a line for each name, with its signature if it has one.
It lists what that release's manual added. Of ``Backend``, the manual shows only a part.
"""

import inspect
import math
import operator
from pathlib import Path

import pytest

import sklearn_device_follow as sdf
from sklearn_device_follow import testing

LINES = sorted(
    {
        line
        for path in Path(__file__).parent.glob("names-*.txt")
        for line in path.read_text().splitlines()
    }
)
DEFAULTS = {"inf": math.inf, "UNCHANGED": sdf.set_config.__kwdefaults__["offload_to"]}


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.partition("(")[0])
def test_a_released_call_still_binds(line):
    name, _, parameters = line.partition("(")
    thing = operator.attrgetter(name)(sdf)
    if not parameters:
        return
    released = eval(f"lambda {parameters[:-1]}: None", DEFAULTS)
    old, new = (inspect.signature(f).parameters for f in (released, thing))
    for position, (key, was) in enumerate(old.items()):
        assert (new[key].kind, new[key].default) == (was.kind, was.default)
        if was.kind <= was.VAR_POSITIONAL:
            assert list(new).index(key) == position
    for key in new.keys() - old.keys():
        is_optional = new[key].default is not new[key].empty
        assert is_optional or new[key].kind is new[key].VAR_KEYWORD, f"{key} is needed"


def test_warnings_and_errors_keep_their_bases():
    assert issubclass(sdf.DeviceTransferError, ValueError)
    assert issubclass(testing.DeviceUnavailableError, RuntimeError)
    for name in "DeviceTransfer", "HostFallback", "PrecisionLoss":
        assert issubclass(getattr(sdf, f"{name}Warning"), UserWarning)
