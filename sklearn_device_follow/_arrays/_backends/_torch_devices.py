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


@functools.cache
def probe(device: Any) -> frozenset[str]:
    """Name the functions that raise on a device.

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
    return frozenset(missing)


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
