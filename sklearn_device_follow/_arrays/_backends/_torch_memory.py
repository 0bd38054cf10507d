"""The free memory of torch's accelerators, and uploads beside the computation."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def free_memory(device: Any) -> int | None:
    """Return the bytes that are free on a device, or unused in torch's cache."""
    if device.type == "mps":
        limit = torch.mps.recommended_max_memory()
        return int(limit - torch.mps.current_allocated_memory())
    if device.type not in ("cuda", "xpu"):
        return None
    module = getattr(torch, device.type)
    with suppress(RuntimeError, KeyError):  # Intel's integrated GPUs cannot tell
        free, total = module.mem_get_info(device)
        stats = module.memory_stats_as_nested_dict(device)  # quicker than flat ones
        reserved = stats["reserved_bytes"]["all"]["current"]
        used = stats["allocated_bytes"]["all"]["current"]
        fraction = getattr(module, "get_per_process_memory_fraction", lambda _: 1)
        return int(min(free + reserved, total * fraction(device)) - used)
    return None


@functools.cache
def _upload_stream(device: Any) -> Any:
    # Always the same one, since torch caches memory for each stream.
    return torch.cuda.Stream(device)


def start_upload(device: Any, function: Callable[[], Any]) -> Callable[[], Any]:
    """Queue a function's uploads on a side stream. Return a getter of its result."""
    stream = _upload_stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))  # it may read device arrays
    with torch.cuda.stream(stream):
        result = function()
    done = stream.record_event()

    def get() -> Any:
        current = torch.cuda.current_stream(device)
        current.wait_event(done)
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor) and leaf.is_cuda:
                leaf.record_stream(current)  # or its memory could be reused too soon
        return result

    return get


def upload(tensor: Any, device: Any) -> Any:
    """Copy a CPU tensor to a device. Within ``start_upload``, do not wait for it."""
    is_cuda = device.type == "cuda"
    if is_cuda and torch.cuda.current_stream(device) == _upload_stream(device):
        # Always a new buffer, so that the source may change once we return.
        pinned = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        return pinned.to(device, non_blocking=True)
    return tensor.to(device)
