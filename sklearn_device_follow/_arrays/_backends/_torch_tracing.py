"""Recognise tensors under torch's tracers, and make constants beside them.

torch has no public way to do either. ``tests/arrays/test_tracing.py`` covers each
private function that is used here.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes

from ..._reversible import NOTHING

_FUNCTORCH = torch._C._functorch
_FAKE = torch._C._TorchDispatchModeKey.FAKE


def is_traced(array: Any) -> bool:
    """Tell whether ``compile``, ``export``, ``jit.trace`` or ``func`` has a tensor."""
    # `is_compiling` would also be true while another thread compiles.
    return bool(
        torch.compiler.is_dynamo_compiling()
        or torch._C._is_tracing()
        or _FUNCTORCH.is_functorch_wrapped_tensor(array)
        or (type(array) is not torch.Tensor and is_fake(array))
    )


def outside_trace() -> AbstractContextManager[Any]:
    """Return a block whose operations are run, and not recorded, faked or batched."""
    is_active = not torch.compiler.is_dynamo_compiling() and (
        torch._C._is_tracing()
        or _FUNCTORCH.maybe_current_level() is not None
        or torch._C._get_dispatch_mode(_FAKE) is not None
    )
    return _suspended() if is_active else NOTHING


@contextmanager
def _suspended() -> Iterator[None]:
    state = torch._C._get_tracing_state()
    try:
        torch._C._set_tracing_state(None)
        with (
            _disable_current_modes(),
            torch._C._DisableFuncTorch(),
            torch._C.DisableTorchFunction(),  # export records through a mode too
        ):
            yield
    finally:
        torch._C._set_tracing_state(state)
