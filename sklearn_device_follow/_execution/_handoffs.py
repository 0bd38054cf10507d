"""What the steps of one pipeline call tell each other about the arrays they pass."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .._arrays._placement import Placement
from .._policy._kinds import step_calls


class Handoff(NamedTuple):
    """A note on a step's output, for the step that gets it.

    The output need not be where it counts as being. That of a host step waits on the
    host until a later step wants it on the device. That of an offloaded step counts as
    host data, and waits on the device.
    """

    place: Placement  # where it counts as being
    layout: Any = None  # how its rows are to be sharded there
    # Computes the same output on the device, from an input that is there already.
    recompute: Callable[[], Any] | None = None
    original: Any = None  # the float64 host data that a device has rounded
    too_large: bool = False  # it waits on the host since it would not fit whole


class PipelineState:
    """What the steps of one pipeline call share. It ends with the call.

    Attributes
    ----------
    defers : bool
        Whether a step's output may wait outside its place.
    joins : bool
        Whether the steps are the branches of a union, which joins them on a device.
    narrowed : bool
        Whether the float32 arrays on a device would be float64 in NumPy.
    moved : dict
        Targets that have crossed, as ``{(id, place): (source, result)}``.
    last_fit : tuple
        The step that was last fitted on a fold, and a digest of what it learnt.
    """

    __slots__ = (
        "_handoffs",
        "defers",
        "joins",
        "last_fit",
        "method",
        "moved",
        "narrowed",
        "pipeline",
    )

    def __init__(
        self,
        defers: bool,
        outer: "PipelineState | None" = None,
        pipeline: Any = None,
        method: str = "",
    ) -> None:
        self.pipeline, self.method = pipeline, method
        self.defers, self.joins = defers, False
        self.narrowed: bool = outer.narrowed if outer else False
        self.moved: dict[Any, tuple[Any, Any]] = outer.moved if outer else {}
        self.last_fit: tuple[Any, Hashable] = None, None
        self._handoffs: list[tuple[weakref.ref[Any], Handoff]] = (
            list(outer._handoffs) if outer and defers else []
        )

    @property
    def has_handoffs(self) -> bool:
        """Whether a step may be given an array that has a note."""
        return bool(self._handoffs)

    def hand_off(self, array: Any, handoff: Handoff | None) -> None:
        """Leave a note on a step's output, or with None take it away."""
        self._handoffs = [
            entry
            for entry in self._handoffs
            if (other := entry[0]()) is not None and other is not array
        ]
        if handoff is not None:
            self._handoffs.append((weakref.ref(array), handoff))

    def handoff_for(self, array: Any) -> Handoff | None:
        """Return the note on an array, if any."""
        for reference, handoff in self._handoffs:
            if reference() is array:
                return handoff
        return None

    def calls(self) -> list[tuple[str, Any, str]]:
        """Return the name, the estimator and the method of each step, in order."""
        return [] if self.pipeline is None else step_calls(self.pipeline, self.method)

    def calls_from(self, estimator: Any) -> list[tuple[str, Any, str]]:
        """Return a step's call and those that follow, unless it has none or several."""
        calls = self.calls()
        found = [i for i, call in enumerate(calls) if call[1] is estimator]
        if not (found or self.defers):  # a pipeline with a cache fits clones
            alike = [i for i, c in enumerate(calls) if type(c[1]) is type(estimator)]
            found = [i for i in alike if repr(calls[i][1]) == repr(estimator)]
        return calls[found[0] :] if len(found) == 1 else []

    def calls_after(self, estimator: Any) -> list[tuple[str, Any, str]] | None:
        """Return the calls that follow a step's, or None if they are unknown."""
        calls = self.calls_from(estimator)
        return calls[1:] if calls else None
