"""Why a move stops, and when it must not be tried another way."""

import re
from collections.abc import Iterator

from ..exceptions import (
    DeviceTransferWarning,
    ForbiddenTransferError,
    HostFallbackWarning,
    PrecisionLossWarning,
)

# Our warnings are exceptions only under the user's error filter, so they are final.
_FINAL = (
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
    "invalid buffer size",  # MPS, for one array that is too large
)
# A sticky error leaves a device unusable: each later call fails in the same way.
_STICKY = re.compile(
    "|".join(
        [
            # torch's advice on any CUDA error speaks of "device-side assertions".
            "device-side assert(?!ions)",
            "illegal memory access",
            "an illegal instruction was encountered",
            "misaligned address",
            "unspecified launch failure",
            "launch timed out",
            "hardware stack error",
            "invalid program counter",
            "uncorrectable (ecc|nvlink)",
            "cuda_?error_?(assert|illegal|misaligned|launch_?(fail|timeout)|ecc_?unc)",
            "error_device_lost",  # SYCL
        ]
    )
)
_RESTART = (
    "This error leaves the device unusable, and every later call on it will fail too. "
    "Restart the process (in a notebook, the kernel). A device reports errors late, so "
    "the cause may be an earlier line: on CUDA, set CUDA_LAUNCH_BLOCKING=1 to find it."
)
NEVER_DENSE = (
    "it is sparse, and is never made dense silently. Use MoveTo(densify=True), which "
    "sends only the entries, or call .toarray() or .to_dense() first, or have the step "
    "before give dense output (sparse_threshold=0 in a ColumnTransformer, "
    "sparse_output=False in an encoder)."
)


class Refusal(Exception):
    """A cause and a remedy, to which the mover adds the argument and the places."""


def needs_copy(why: str) -> Refusal:
    """Return the refusal for a move under ``copy=False`` that has to copy."""
    return Refusal(f"copy=False was given, but {why}. Pass copy=None to allow a copy.")


def is_final(error: BaseException) -> bool:
    """Tell whether an error must reach the user instead of prompting a second try."""
    return (
        any(isinstance(link, _FINAL) for link in _chain(error))
        or is_out_of_memory(error)
        or is_sticky(error)
    )


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error, or its cause, is a failure to allocate in any library."""
    return any(
        isinstance(link, MemoryError) or any(s in _text(link) for s in _OUT_OF_MEMORY)
        for link in _chain(error)
    )


def is_sticky(error: BaseException) -> bool:
    """Tell whether an error, or its cause, has left a device unusable."""
    return any(_STICKY.search(_text(link)) for link in _chain(error))


def note_device_loss(error: BaseException) -> None:
    """Add to a sticky error, once, that the process must restart."""
    if is_sticky(error) and _RESTART not in getattr(error, "__notes__", ()):
        error.add_note(_RESTART)


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        yield link
        seen.add(id(link))
        link = link.__cause__


def _text(error: BaseException) -> str:
    return f"{type(error).__name__} {error}".lower()


def summary(error: BaseException) -> str:
    """Return an error's class and first line."""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line[:300]}"
