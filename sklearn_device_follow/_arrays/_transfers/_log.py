"""The sequence of recorded transfers, and its reports."""

import html
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, overload

from ._observers import Transfer

_SIDES = {"<": "left", ">": "right"}

Table = Sequence[Sequence[str]]


def text_table(table: Table, sides: str, notes: Sequence[str]) -> str:
    """Return aligned columns, with the notes below."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join(
            f"{cell:{side}{width}}"
            for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in table
    ]
    return "\n".join([*lines, *notes])


def html_table(table: Table, sides: str, notes: Sequence[str]) -> str:
    """Return the same as HTML, in which every cell and note is text."""

    def line(tag: str, row: Sequence[str]) -> str:
        cells = (
            f'<{tag} style="text-align: {_SIDES[side]}; padding: 0.1em 0.6em">'
            f"{html.escape(cell)}</{tag}>"
            for cell, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    header, *rows = table
    body = "".join(line("td", row) for row in rows)
    below = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    head = f"<thead>{line('th', header)}</thead>"
    return f"<table>{head}<tbody>{body}</tbody></table>{below}"


def make_frame(owner: str, rows: Sequence[Sequence[Any]], names: Sequence[str]) -> Any:
    """Return a pandas DataFrame for the ``to_frame`` method of a class."""
    try:
        import pandas
    except ImportError as error:
        raise ImportError(
            f"{owner}.to_frame needs pandas. Run `pip install pandas`, or iterate over "
            "the rows."
        ) from error
    return pandas.DataFrame(rows, columns=names)


_HEADER = ("line", "what", "from", "to", "count", "bytes")
_MAX_ROWS = 12
_MAX_FINDINGS = 5


class TransferLog(Sequence[Transfer]):
    """The transfers that :func:`record_transfers` saw, oldest first.

    It prints as a table with a row for each line and argument, most bytes first.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_device_follow import Placement, move_to, record_transfers
    >>> y = np.ones(100)
    >>> with record_transfers() as log:
    ...     for _ in range(3):
    ...         _ = move_to(Placement("array_api_strict", "device1"), y)
    >>> len(log), log.nbytes, len(log.repeats())
    (3, 2400, 1)
    """

    def __init__(self, transfers: list[Transfer]) -> None:
        self._transfers = transfers

    def __len__(self) -> int:
        return len(self._transfers)

    @overload
    def __getitem__(self, index: int) -> Transfer: ...
    @overload
    def __getitem__(self, index: slice) -> "TransferLog": ...
    def __getitem__(self, index: int | slice) -> "Transfer | TransferLog":
        if isinstance(index, slice):
            return TransferLog(self._transfers[index])
        return self._transfers[index]

    @property
    def nbytes(self) -> int:
        """The bytes of all transfers together."""
        return sum(transfer.nbytes for transfer in self)

    def round_trips(self) -> list[tuple[Transfer, Transfer]]:
        """Return the pairs of transfers that took an array somewhere and back.

        The data has usually been computed on in between, so a pair is matched by
        devices, shape and name. Scalars are left out.
        """
        away: dict[Any, list[Transfer]] = defaultdict(list)
        trips = []
        for back in self:
            if set(back.shape) <= {1}:
                continue
            origin = _memory(back.origin_namespace, back.origin_device)
            target = _memory(back.target_namespace, back.target_device)
            waiting = away[target, origin, back.shape]
            name = waiting[-1].name if waiting else None
            if waiting and (None in (name, back.name) or name == back.name):
                trips.append((waiting.pop(), back))
            elif origin != target:
                away[origin, target, back.shape].append(back)
        return trips

    def repeats(self) -> list[list[Transfer]]:
        """Return the groups of transfers that sent one array to one place again."""
        groups: dict[Any, list[Transfer]] = defaultdict(list)
        for transfer in self:
            if transfer._source is not None:
                groups[transfer._source, transfer.target].append(transfer)
        return [group for group in groups.values() if len(group) > 1]

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row for each transfer."""
        names = [field.name for field in fields(Transfer) if field.repr]
        rows = [[getattr(transfer, name) for name in names] for transfer in self]
        frame = make_frame("TransferLog", rows, names)
        return frame.assign(caller=[str(transfer.caller) for transfer in self])

    def __repr__(self) -> str:
        return text_table(*self._report()) if self else "No transfers."

    def _repr_html_(self) -> str:
        return html_table(*self._report()) if self else "<p>No transfers.</p>"

    def _report(self) -> tuple[list[tuple[str, ...]], str, list[str]]:
        groups: dict[Any, list[Transfer]] = defaultdict(list)
        for t in self:
            groups[t.caller, t.subject, t.origin, t.target].append(t)
        logs = sorted(map(TransferLog, groups.values()), key=lambda log: -log.nbytes)
        rows: list[tuple[str, ...]] = [
            (_line(t), t.subject, t.origin, t.target, str(len(log)), f"{log.nbytes:,}")
            for log in logs[:_MAX_ROWS]
            for t in log[:1]
        ]
        total = f"Total: {len(self)} transfer(s), {self.nbytes:,} bytes"
        if len(logs) > _MAX_ROWS:
            total += f"; {len(logs) - _MAX_ROWS} smaller rows are not shown"
        return [_HEADER, *rows], "<<<<>>", [total + ".", *self._findings()]

    def _findings(self) -> list[str]:
        wasted: dict[str, int] = defaultdict(int)
        for out, back in self.round_trips():
            wasted[
                f"Round trip: shape {out.shape} leaves {out.origin} at {_line(out)} "
                f"and returns at {_line(back)}."
            ] += out.nbytes + back.nbytes
        for first, *again in self.repeats():
            wasted[
                f"Repeat: {first.subject} is sent to {first.target} "
                f"{len(again) + 1} times, first at {_line(first)}."
            ] += first.nbytes * len(again)
        return sorted(wasted, key=lambda note: -wasted[note])[:_MAX_FINDINGS]


def _line(transfer: Transfer) -> str:
    return os.path.basename(str(transfer.caller))


def _memory(namespace: str, device: str) -> str:
    return "host" if device in ("cpu", "CPU_DEVICE") else f"{namespace}/{device}"
