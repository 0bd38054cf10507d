"""Show rows as text, as HTML or as a data frame.

A table is a header and rows of strings, a "<" or ">" to align each column, and notes.
"""

import html
from collections.abc import Sequence
from typing import Any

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
