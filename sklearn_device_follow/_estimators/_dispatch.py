"""Turn scikit-learn's array API dispatch on for just the calls that need it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import sklearn

from .._reversible import SharedPatch, assigned
from ._internals import SCIPY_FLAG


@contextmanager
def _flag_set() -> Iterator[None]:
    before = os.environ.get(SCIPY_FLAG)
    os.environ[SCIPY_FLAG] = "1"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(SCIPY_FLAG, None)
        else:
            os.environ[SCIPY_FLAG] = before


ENVIRONMENT = SharedPatch(_flag_set)

# The user's own setting while ours replaces it, and otherwise None.
USERS_DISPATCH: ContextVar[bool | None] = ContextVar(
    "sklearn_device_follow.users_dispatch", default=None
)


def users_dispatch() -> bool:
    """Return the setting that would hold without us."""
    saved = USERS_DISPATCH.get()
    return bool(sklearn.get_config()["array_api_dispatch"]) if saved is None else saved


@contextmanager
def dispatch(on: bool | None) -> Iterator[None]:
    """Set dispatch for a block. ``None`` brings back the user's own setting.

    Host calls get the user's setting, since dispatch is slower and can change results.
    """
    users = users_dispatch()
    wanted = users if on is None else on
    with ExitStack() as stack:
        stack.enter_context(
            assigned(USERS_DISPATCH, None if wanted == users else users)
        )
        if wanted != sklearn.get_config()["array_api_dispatch"]:
            stack.enter_context(ENVIRONMENT.held())
            stack.enter_context(sklearn.config_context(array_api_dispatch=wanted))
        yield
