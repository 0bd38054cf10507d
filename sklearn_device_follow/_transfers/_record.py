"""The record of one transfer."""

import os
import uuid
from dataclasses import dataclass, field
from typing import Any

from .._by_id import ById, keep_for
from ._callers import Caller


@dataclass(frozen=True, slots=True)
class Transfer:
    """One move of one array. It holds no reference to the array.

    Attributes
    ----------
    origin_namespace, target_namespace : str
        The array libraries, such as ``"numpy"`` and ``"torch"``.
    origin_device, target_device : str
        The devices, such as ``"cpu"`` and ``"cuda:0"``.
    shape : tuple of int
        The array's shape.
    dtype : str
        The dtype in which the values crossed.
    nbytes : int
        The bytes that crossed.
    route : str
        ``"asarray"``, ``"from_dlpack"`` or ``"host"`` for our moves. For those of
        other code, the function that it called.
    name : str or None
        The argument's name, where known.
    estimator : str or None
        The class of the estimator at work, where known.
    caller : tuple of (filename, lineno)
        The user's line. It prints as ``filename:lineno``.

    Examples
    --------
    >>> from sklearn_device_follow import Placement, move_to, record_transfers
    >>> with record_transfers() as log:
    ...     _ = move_to(Placement("array_api_strict", "device1"), [1.0, 2.0])
    >>> log[0].target_device, log[0].nbytes, log[0].route
    ('device1', 16, 'asarray')
    """

    origin_namespace: str
    origin_device: str
    target_namespace: str
    target_device: str
    shape: tuple[int, ...]
    dtype: str
    nbytes: int
    route: str
    name: str | None
    estimator: str | None
    caller: Caller
    _source: str | None = field(default=None, repr=False, compare=False)

    @property
    def origin(self) -> str:
        """The library and device that the array left."""
        return f"{self.origin_namespace}/{self.origin_device}"

    @property
    def target(self) -> str:
        """The library and device that the array reached."""
        return f"{self.target_namespace}/{self.target_device}"

    @property
    def subject(self) -> str:
        """The argument and its estimator, as far as they are known."""
        name = self.name or "an array"
        return f"{name} in {self.estimator}" if self.estimator else name

    def __str__(self) -> str:
        return (
            f"{self.subject} from {self.origin} to {self.target}: {self.nbytes} bytes "
            f"({self.dtype}, shape {self.shape}) by route {self.route}"
        )


_IDENTITIES: ById[str] = {}


def identity_of(source: Any) -> str | None:
    """Return a token for this very object which, unlike its id, is never reused."""
    if id(source) not in _IDENTITIES:
        try:
            keep_for(source, _IDENTITIES, uuid.uuid4().hex)
        except TypeError:  # lists and scalars
            return None
    return f"{os.getpid()}:{_IDENTITIES[id(source)][0]}"
