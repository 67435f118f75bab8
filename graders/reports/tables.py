"""Tables of text, and the formats that they are written in. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from graders.readers.cells import MISSING, guarded, writable

BOM = "\ufeff"
"""Without it at the start of a CSV file, Excel takes UTF-8 for the local code page."""

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"[\\`*<>|&~!#@$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])|:(?=//)")


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


Block = Table | str
"""A table, or a paragraph."""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def joined(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def printable(value: object) -> str:
    """On one line, with anything that a terminal would act on spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def markdown(title: str, blocks: Iterable[Block]) -> str:
    parts = [f"# {_escaped(title)}"]
    for block in blocks:
        if isinstance(block, str):
            parts.append(_escaped(block))
            continue
        lines = [block.headings, ["---"] * len(block.headings), *block.rows]
        parts.append(f"## {_escaped(block.title)}")
        parts.append("\n".join(f"| {' | '.join(map(_escaped, line))} |" for line in lines))
    return "\n\n".join(parts) + "\n"


def csv_lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """CSV, a row at a time. Text that a spreadsheet would run as a formula gets a leading '."""
    for row in rows:
        cells = [guarded(writable(cell)) if isinstance(cell, str) else cell for cell in row]
        # Quotes tell the text NA from a missing value, and keep leading spaces.
        quote = any(
            isinstance(cell, str) and (cell in MISSING or cell[:1] == " ") for cell in cells
        )
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_NONNUMERIC if quote else csv.QUOTE_MINIMAL).writerow(
            cells
        )
        yield line.getvalue()


def _escaped(value: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(value))
