"""Which functions of ``torch.linalg`` a device lacks."""

import os

import torch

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
# From native_functions.yaml and MPSFallback.mm, in torch 2.13.
_NOT_ON_MPS = frozenset({"eig", "eigh", "eigvalsh", "lstsq", "pinv", "svd", "svdvals"})
_MPS_LEAVES_TO_CPU = frozenset({"pinv", "svd"})


def without_mps_kernel() -> frozenset[str]:
    """Name the functions that do not run on Apple's GPU."""
    if not torch.backends.mps.is_built():
        return _NOT_ON_MPS
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return frozenset(
        name
        for name, operator in OPERATORS.items()
        if not has_kernel(f"aten::{_DELEGATES.get(operator, operator)}", "MPS")
    )


def left_to_cpu_by_mps() -> frozenset[str]:
    """Name those of them that run on the CPU instead of raising."""
    if os.environ.get("PYTORCH_ENABLE_MPS_FALLBACK", "0") != "0":
        return without_mps_kernel()
    return without_mps_kernel() & _MPS_LEAVES_TO_CPU
