"""The free memory of torch's accelerators."""

from typing import Any

import torch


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
