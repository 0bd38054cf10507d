"""Why a move stops, and when it must not be tried another way."""

from ..exceptions import (
    DeviceTransferWarning,
    ForbiddenTransferError,
    HostFallbackWarning,
    PrecisionLossWarning,
)

# Our warnings are raised only where the user has made errors of them.
_FINAL = (
    MemoryError,
    ForbiddenTransferError,
    DeviceTransferWarning,
    HostFallbackWarning,
    PrecisionLossWarning,
)
_OUT_OF_MEMORY = (
    "outofmemory",  # the classes of torch and CuPy
    "out of memory",
    "can't allocate memory",  # torch on the host
    "resource_exhausted",  # JAX
    "alloc_failed",  # cuBLAS and cuSOLVER
    "usmallocationerror",  # dpnp
)


class Refusal(Exception):
    """A cause and a remedy, to which the mover adds the argument and the places."""


def needs_copy(why: str) -> Refusal:
    """Return the refusal for a move under ``copy=False`` that has to copy."""
    return Refusal(f"copy=False was given, but {why}. Pass copy=None to allow a copy.")


def is_final(error: BaseException) -> bool:
    """Tell whether an error must reach the user instead of prompting a second try."""
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        text = f"{type(link).__name__} {link}".lower()
        if isinstance(link, _FINAL) or any(sign in text for sign in _OUT_OF_MEMORY):
            return True
        seen.add(id(link))
        link = link.__cause__
    return False


def summary(error: BaseException) -> str:
    """Return an error's class and first line."""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line[:300]}"
