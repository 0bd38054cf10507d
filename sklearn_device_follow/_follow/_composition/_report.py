"""The rows that ``explain`` and ``profile`` give, and their table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, overload

from ..._arrays._placement import HOST, Placement
from ..._arrays._transfers._log import html_table, make_frame, text_table


@dataclass(frozen=True, slots=True)
class Row:
    """One call of one step. See :class:`Report` for the fields."""

    step: str
    method: str
    placement: Placement | None
    reason: str
    remedy: str = ""
    seconds: float | None = None
    nbytes: int | None = None
    batches: int | None = None
    peak_memory: int | None = None
    estimator: str = ""
    # What a step on a device has left to a solver on the host, or to its ties.
    _host_seconds: float = field(default=0.0, repr=False, compare=False)


class Report(Sequence[Row]):
    """Where each step runs: the rows from :func:`explain` or :func:`profile`.

    It prints as a table, in which calls that are alike share a line, and renders as
    HTML in a notebook. A profile's lines are sorted by their time.
    A row has these fields:

    ``step``
        The step's name in its pipeline, or else the name of its class.
    ``method``
        The method, such as ``"fit"``.
    ``placement``
        The :class:`Placement` where it computes, or ``None`` if :func:`explain` cannot
        know.
    ``reason``, ``remedy``
        Why there, and what to change. The remedy is empty if there is nothing to do.
    ``seconds``, ``nbytes``
        How long it took and how many bytes it moved, less what the other rows inside
        it account for. They are ``None`` in the rows of :func:`explain`.
    ``batches``
        In how many batches it reads X on a device, and ``None`` on the host.
    ``peak_memory``
        In the rows of :func:`explain`, the bytes that it is expected to need on its
        device. An X that is there already is not counted.
    ``estimator``
        In the rows of :func:`profile`, the name of the step's class.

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

    def __init__(self, rows: list[Row], notes: Iterable[str] = ()) -> None:
        self._rows, self._notes = rows, list(notes)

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
        names = [one.name for one in fields(Row) if one.repr]
        rows = [[getattr(row, name) for name in names] for row in self]
        return make_frame("Report", rows, names)

    def __repr__(self) -> str:
        return text_table(*self._table()) if self else self._empty()

    def _repr_html_(self) -> str:
        return html_table(*self._table()) if self else f"<p>{self._empty()}</p>"

    def _empty(self) -> str:
        return " ".join(self._notes) or _EMPTY

    @property
    def device_share(self) -> float:
        """The share of the profiled time that was spent off the host, from 0 to 1."""
        total = sum(row.seconds or 0 for row in self)
        on_device = sum(
            max((row.seconds or 0) - row._host_seconds, 0)
            for row in self
            if row.placement is not HOST
        )
        return on_device / total if total else 0.0

    def _table(self) -> tuple[list[list[str]], str, list[str]]:
        groups: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        for row in self:
            place = str(row.placement or "unknown")
            groups[row.step, row.method, place, row.reason].append(row)
        notes = [*dict.fromkeys(f"{r.step}: {r.remedy}" for r in self if r.remedy)]
        is_profile = self[0].seconds is not None
        columns = dict(_PROFILED if is_profile else {})
        if any((row.batches or 1) > 1 for row in self):
            columns["batches"] = _BATCHES[is_profile]
        if any(row.peak_memory for row in self):
            columns.update({"batches": _BATCHES[is_profile], "peak bytes": _peak_bytes})
        table = [["step", "method", "placement", *columns, "reason"]]
        lines = _by_time(groups) if is_profile else groups
        for (*names, reason), rows in lines.items():
            table.append([*names, *(cell(rows) for cell in columns.values()), reason])
        if is_profile:
            notes += [*self._notes, self._verdict(list(groups.values()))]
        return table, f"<<<{'>' * len(columns)}<", notes

    def _verdict(self, groups: list[list[Row]]) -> str:
        """Say how much time was on a device, and what most of the rest went on."""
        text = f"{self.device_share:.0%} of the time was on the device."
        on_host = [rows for rows in groups if rows[0].placement is HOST]
        if not on_host:
            return text
        rows = max(on_host, key=_seconds)
        row = rows[0]
        return (
            f"{text} The costliest step on the host was {row.step}.{row.method} "
            f"({_seconds(rows):.3g} s): {row.reason}. {row.remedy}"
        ).strip()


def by_estimator(report: Report) -> Report:
    """Return a profile with a line for each class, method and place, costliest first.

    Calls that differ in their reasons get that of the longest.
    """
    groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in report:
        groups[row.estimator or row.step, row.method, row.placement].append(row)
    rows = []
    for (name, *_), group in sorted(groups.items(), key=lambda g: -_seconds(g[1])):
        longest = max(group, key=lambda row: row.seconds or 0)
        why: dict[str, Any] = {"reason": longest.reason, "remedy": longest.remedy}
        rows += [replace(row, step=name, **why) for row in group]
    return Report(rows, report._notes)


def _by_time(
    groups: Mapping[tuple[str, ...], list[Row]],
) -> dict[tuple[str, ...], list[Row]]:
    """Sort the lines of a profile, and fold those under 1% of its time into one."""
    lines = dict(sorted(groups.items(), key=lambda line: -_seconds(line[1])))
    least = sum(map(_seconds, lines.values())) / 100
    quick = [key for key, rows in lines.items() if _seconds(rows) < least]
    if len(quick) > 1:
        rows = [row for key in quick for row in lines.pop(key)]
        lines[f"{len(quick)} others", "", "", "each took under 1% of the time"] = rows
    return lines


def _seconds(rows: list[Row]) -> float:
    return sum(row.seconds or 0 for row in rows)


def _count(number: int) -> str:
    return f"{number:,}" if number else ""


def _peak_bytes(rows: list[Row]) -> str:
    return _count(max(row.peak_memory or 0 for row in rows))


# The cells of the columns of numbers, each from the rows that share a line.
_Cell = Callable[[list[Row]], str]
_PROFILED: Mapping[str, _Cell] = {
    "calls": lambda rows: str(len(rows)),
    "seconds": lambda rows: f"{_seconds(rows):.4f}",
    "bytes": lambda rows: f"{sum(row.nbytes or 0 for row in rows):,}",
}
# For `explain`, whose rows are alternatives, and for `profile`, whose rows add up.
_BATCHES: tuple[_Cell, _Cell] = (
    lambda rows: _count(max(row.batches or 0 for row in rows)),
    lambda rows: _count(sum(row.batches or 0 for row in rows)),
)
_EMPTY = "No calls were followed. That needs offload_to, y_follows_X or a wrapper."
