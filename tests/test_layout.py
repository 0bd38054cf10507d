"""The rules of the layout that the contracts in setup.cfg cannot state."""

from pathlib import Path

import sklearn_device_follow

PACKAGE = Path(sklearn_device_follow.__file__).parent
FILES = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]


def test_a_folder_can_be_read_in_one_sitting():
    folders = [path.parent for path in FILES if path.parent.name != "_families"]
    assert not {folder for folder in folders if folders.count(folder) > 18}


def test_only_the_array_layer_talks_to_a_back_end():
    outside = [path for path in FILES if path.parts[0] != "_arrays"]
    assert outside
    assert not [p for p in outside if "._backend." in (PACKAGE / p).read_text()]
