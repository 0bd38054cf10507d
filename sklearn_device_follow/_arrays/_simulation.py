"""The conditions on the simulated accelerator, and its counts."""

from collections.abc import Iterable
from typing import Any, Self


class SimulatedAccelerator:
    """A block that sets conditions on the ``sim-*`` devices, and counts their work.

    It holds for all three devices together, in every thread of this process. Blocks
    nest. Each parameter is also an attribute, which can be changed inside the block.

    Parameters
    ----------
    memory_limit : int, default=None
        The most bytes that tensors made inside the block may hold at once. Beyond it,
        an operator raises ``torch.OutOfMemoryError``.
    missing_operators : list of str, default=()
        Operators that raise ``NotImplementedError``: functions of ``torch.linalg``,
        such as ``"eigh"``, or torch's basic operators, such as ``"cumsum"``.
    sticky_error : str, default=None
        The message of an error that every operator raises, as on a GPU after
        ``"CUDA error: device-side assert triggered"``.

    Attributes
    ----------
    memory_used, peak_memory : int
        The bytes held by tensors made inside the block: now, and at the most.
    n_operators : int
        The operators run.
    n_syncs : int
        The times that the host had to wait: for a value, as in ``float(tensor)``, or
        for an upload that blocks.

    Examples
    --------
    >>> from sklearn_device_follow import move_to
    >>> from sklearn_device_follow.testing import SimulatedAccelerator, get_device
    >>> X = move_to(get_device("sim-0"), [1.0, 2.0, 3.0])
    >>> with SimulatedAccelerator(memory_limit=1000) as sim:
    ...     float((X * X).sum())
    14.0
    >>> sim.peak_memory, sim.n_operators, sim.n_syncs
    (32, 3, 1)
    """

    def __init__(
        self,
        *,
        memory_limit: float | None = None,
        missing_operators: Iterable[str] = (),
        sticky_error: str | None = None,
    ) -> None:
        if memory_limit is not None and not memory_limit >= 0:
            raise ValueError(
                f"memory_limit must be a number of bytes or None, not {memory_limit!r}."
            )
        if isinstance(missing_operators, str):
            missing_operators = [missing_operators]
        self.memory_limit = memory_limit
        self.missing_operators = set(missing_operators)
        self.sticky_error = sticky_error
        self.memory_used = self.peak_memory = self.n_operators = self.n_syncs = 0

    def __enter__(self) -> Self:
        from ._backends import _torch_simulator

        _torch_simulator.register()
        for name in self.missing_operators:
            _torch_simulator.operator_named(name)
        self._open = _torch_simulator.OPEN
        self._open.append(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._open.remove(self)
