"""What a running call tells the calls that it makes."""

import itertools
import uuid
import weakref
from contextvars import ContextVar
from typing import Any, Literal, TypeAlias

from .._arrays._placement import Placement

# Where predictions go: to a place, to where X was (None), or nowhere.
Answers: TypeAlias = Placement | Literal["unchanged"] | None

_JOBS = itertools.count(uuid.uuid4().int)  # distinct from other processes' too


class Flow:
    """What the steps of one pipeline call share. It ends with the call."""

    __slots__ = ("debts", "defers", "framed", "moved")

    def __init__(self, defers: bool, outer: "Flow | None" = None) -> None:
        # Targets that have crossed, as {(id, place): (source, result)}.
        self.moved: dict[Any, tuple[Any, Any]] = outer.moved if outer else {}
        # A step that fell back owes its output to X's device. If the pipeline defers,
        # the output waits on the host until a step wants it there.
        self.defers = defers
        self.debts: dict[int, tuple[weakref.ref[Any], Placement]] = {}
        # The output of a MoveTo, and the data frame that it was made of.
        self.framed: tuple[Any, Any] | None = None
        if outer is not None and defers:
            self.debts, self.framed = dict(outer.debts), outer.framed

    def owe(self, array: Any, place: Placement) -> None:
        """Note that a host array stands for one on a device."""
        self.debts[id(array)] = weakref.ref(array), place

    def owed_to(self, array: Any) -> Placement | None:
        """Return the device that an array has yet to return to, if any."""
        debt = self.debts.get(id(array))
        return debt[1] if debt and debt[0]() is array else None


class Scope:
    """One running call. While there is one, the rule is on."""

    __slots__ = ("answers", "flow", "job", "owner", "suspended")

    def __init__(
        self,
        parent: "Scope | None",
        owner: Any = None,
        answers: Answers = None,
        flow: Flow | None = None,
        suspended: bool = False,
    ) -> None:
        self.job: int = parent.job if parent else next(_JOBS)  # the outermost call
        self.owner = owner  # its calls of its own methods are not followed again
        self.answers = answers
        self.flow = flow
        self.suspended = suspended


SCOPE: ContextVar[Scope | None] = ContextVar(
    "sklearn_device_follow.scope", default=None
)

# Inside one of scikit-learn's plain estimators, whose helpers are its own business.
SUSPENDED = Scope(None, suspended=True)
