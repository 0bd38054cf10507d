"""Our changes to scikit-learn, in force while the switch is on or a wrapper exists."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .._reversible import SharedPatch
from . import _functions, _methods


@contextmanager
def _installed() -> Iterator[None]:
    with ExitStack() as stack:
        for patch in _functions.patches():
            stack.enter_context(patch)
        stack.enter_context(_methods.hooked())
        yield


HOOKS = SharedPatch(_installed)
