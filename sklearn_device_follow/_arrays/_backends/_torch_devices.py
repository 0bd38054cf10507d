"""What one of torch's accelerators lacks, and how much memory it has free."""

import functools
import warnings
from typing import Any

import torch

from .._errors import is_final
from ._torch_tracing import outside_trace

# The operator behind each function, for which a device needs a kernel.
OPERATORS = {
    "cholesky": "linalg_cholesky_ex",
    "det": "_linalg_det",
    "eig": "linalg_eig",
    "eigh": "_linalg_eigh",
    "eigvalsh": "_linalg_eigh",
    "inv": "linalg_inv_ex",
    "lstsq": "linalg_lstsq",
    "pinv": "linalg_pinv",
    "qr": "linalg_qr",
    "slogdet": "_linalg_slogdet",
    "solve": "_linalg_solve_ex",
    "svd": "_linalg_svd",
    "svdvals": "_linalg_svd",
}
# These run on any device, but only hand the work to another operator.
_DELEGATES = {"linalg_lstsq": "linalg_lstsq.out", "linalg_pinv": "_linalg_svd"}


@functools.cache
def probe(device: Any) -> tuple[frozenset[str], frozenset[str]]:
    """Name the functions that raise on a device, and those that it leaves to the CPU.

    Each is tried, since each release of torch adds kernels for MPS and XPU.
    """
    missing = set()
    # A fallback to the CPU warns.
    with warnings.catch_warnings(action="ignore"), outside_trace():
        matrix = torch.eye(2, dtype=torch.float32, device=device)
        for name in OPERATORS:
            n_arguments = 2 if name in ("lstsq", "solve") else 1
            try:
                getattr(torch.linalg, name)(*[matrix] * n_arguments)
            except RuntimeError as error:  # NotImplementedError is one
                if is_final(error):
                    raise
                missing.add(name)
    key = torch._C._dispatch_key_for_device(device.type)
    on_cpu = {name for name, op in OPERATORS.items() if not _has_kernel(op, key)}
    return frozenset(missing), frozenset(on_cpu - missing)


def _has_kernel(operator: str, key: str) -> bool:
    # Each line gives a dispatch key and a source file. MPS and XPU register their
    # fallbacks to the CPU in files with "Fallback" in the name.
    lines = torch._C._dispatch_dump(f"aten::{_DELEGATES.get(operator, operator)}")
    return any(
        line.startswith(f"{key}:") and "Fallback" not in line
        for line in lines.splitlines()
    )


def free_memory(device: Any) -> int | None:
    """Return the bytes that are free on a device, or unused in torch's cache."""
    if device.type == "mps":
        limit = torch.mps.recommended_max_memory()
        return int(limit - torch.mps.current_allocated_memory())
    if device.type not in ("cuda", "xpu"):
        return None
    module = getattr(torch, device.type)
    free, total = module.mem_get_info(device)
    stats = module.memory_stats_as_nested_dict(device)  # quicker than flat ones
    reserved = stats["reserved_bytes"]["all"]["current"]
    used = stats["allocated_bytes"]["all"]["current"]
    fraction = getattr(module, "get_per_process_memory_fraction", lambda _: 1)
    return int(min(free + reserved, total * fraction(device)) - used)
