"""The rows that ``explain`` and ``profile`` give, and their table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, overload

from .._arrays._placement import Placement
from .._transfers._tables import html_table, make_frame, text_table


@dataclass(frozen=True, slots=True)
class Row:
    """One call of one step. See :class:`Report` for the fields."""

    step: str
    method: str
    placement: Placement
    reason: str
    remedy: str = ""
    seconds: float | None = None
    nbytes: int | None = None


class Report(Sequence[Row]):
    """Where each step runs: the rows from :func:`explain` or :func:`profile`.

    It prints as a table, in which calls that are alike share a line, and renders as
    HTML in a notebook. A row has these fields:

    ``step``
        The step's name in its pipeline, or else the name of its class.
    ``method``
        The method, such as ``"fit"``.
    ``placement``
        The :class:`Placement` where it computes.
    ``reason``, ``remedy``
        Why there, and what to change. The remedy is empty if there is nothing to do.
    ``seconds``, ``nbytes``
        How long it took and how many bytes it moved, less what the other rows inside
        it account for. They are ``None`` in the rows of :func:`explain`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_device_follow import explain
    >>> report = explain(Ridge(), [[0.0], [1.0]], [0.0, 1.0])
    >>> report
    step   method  placement  reason
    Ridge  fit     numpy/cpu  X is on the host
    >>> report[0].placement
    Placement('numpy', 'cpu')
    """

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> "Report": ...
    def __getitem__(self, index: int | slice) -> "Row | Report":
        if isinstance(index, slice):
            return Report(self._rows[index])
        return self._rows[index]

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row for each of the report's."""
        names = [field.name for field in fields(Row)]
        rows = [[getattr(row, name) for name in names] for row in self]
        return make_frame("Report", rows, names)

    def __repr__(self) -> str:
        return text_table(*self._table()) if self else _EMPTY

    def _repr_html_(self) -> str:
        return html_table(*self._table()) if self else f"<p>{_EMPTY}</p>"

    def _table(self) -> tuple[list[tuple[str, ...]], str, list[str]]:
        groups: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        for row in self:
            groups[row.step, row.method, str(row.placement), row.reason].append(row)
        notes = [*dict.fromkeys(f"{r.step}: {r.remedy}" for r in self if r.remedy)]
        if self[0].seconds is None:
            return [("step", "method", "placement", "reason"), *groups], "<<<<", notes
        table = [("step", "method", "placement", "calls", "seconds", "bytes", "reason")]
        for (step, method, placement, reason), rows in groups.items():
            seconds = f"{sum(row.seconds or 0 for row in rows):.4f}"
            nbytes = f"{sum(row.nbytes or 0 for row in rows):,}"
            table.append(
                (step, method, placement, str(len(rows)), seconds, nbytes, reason)
            )
        return list(table), "<<<>>><", notes


_EMPTY = "No calls were followed. That needs the switch, or a FollowXTransformer."
